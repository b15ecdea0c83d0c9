"""Samples a posterior under your own denoiser: here, that of a stationary Gaussian prior."""

import jax
import jax.numpy as jnp
import numpy as np

import ctsde

SIZE, MEAN_HU = 64, 40.0
frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIZE)] * 2))
power = 150.0 / (frequency**2 + 0.02**2)


def denoise_wiener(hu: jax.Array, sigma_hu: jax.Array) -> jax.Array:
    """Returns E[clean | clean + white noise = hu]. A prior is any such JAX function."""
    return MEAN_HU + jnp.fft.ifft2(jnp.fft.fft2(hu - MEAN_HU) * power / (power + sigma_hu**2)).real


rng = np.random.default_rng(0)
clean = MEAN_HU + np.fft.ifft2(np.fft.fft2(rng.normal(size=power.shape)) * np.sqrt(power)).real
noisy = clean + rng.normal(0, 80, clean.shape)
result = ctsde.denoise(noisy, noise_hu=80, prior=denoise_wiener, reference=clean)

exact_std = np.sqrt(np.mean(power * 80**2 / (power + 80**2)))
print(f"Std of the samples: {result.metrics['std_hu']:.1f} HU. Exact: {exact_std:.1f} HU.")
print(f"Coverage of the 5 to 95% interval: {result.metrics['coverage']:.1%}")
