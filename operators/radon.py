"""The Radon transform in attenuation units, filtered back-projection, and a preconditioner."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import field
from jax.scipy.fft import dct, idct
from jaxtyping import Array
from scipy.fft import next_fast_len

from ..correlated_noise import interpolate_spectrum
from ..errors import require
from ..sde_lib import Image, Scalar
from .base import LinearOperator, Shape
from .geometry import Geometry
from .krylov import LinearMap
from .projector import Pencils, Sinogram, back_project, interpolate_back, project, rays

WATER_PER_MM = 0.02
"""The linear attenuation of water near 65 keV."""

_NOISE_BANDS = 4


class Radon(LinearOperator):
    """From HU above air to line integrals of attenuation, -ln(transmission)."""

    pencils: Pencils
    angular_weights: Sinogram
    pitch: Scalar
    """Pixels from one detector to the next, at the centre of rotation."""
    gain: Scalar
    """The line integral of 1 HU across one pixel."""
    image_shape: Shape = field(pytree_node=False)
    taps: int = field(pytree_node=False)

    zero_hu = -1000.0
    inner_iterations = 5

    @property
    def shape(self) -> Shape:
        return self.image_shape

    @property
    def data_shape(self) -> tuple[int, ...]:
        return self.angular_weights.shape

    def _steps(self) -> Sinogram:
        """The gain times each ray's length from one row, or column, to the next."""
        a, b, _ = rays(self.pencils, self.data_shape[1])
        return self.gain * jnp.hypot(a, b) / jnp.maximum(jnp.abs(a), jnp.abs(b))

    @jax.jit  # A solver calls it from several loops, which then share one trace.
    def apply(self, x: Image) -> Sinogram:
        return self._steps() * project(x, self.pencils, self.data_shape[1])

    @jax.jit
    def adjoint(self, y: Sinogram) -> Image:
        return back_project(self._steps() * y, self.pencils, self.shape, self.taps)

    def reconstruct(self, y: Sinogram) -> Image:
        """Filtered back-projection with the ramp filter (Kak and Slaney 1988, chapter 3)."""
        a, b, _ = rays(self.pencils, self.data_shape[1])
        filtered = _ramp_filter(self.angular_weights * y / jnp.hypot(a, b))
        return interpolate_back(filtered, self.pencils, self.shape) * self.pitch / self.gain

    def preconditioner(self, spectrum: Image, noise_variance: Array) -> LinearMap:
        """A filter along the detector, which follows each ray's own noise level.

        The sinogram is filtered for a few noise levels, and each ray blends the nearest two. That
        gives a root B of the inverse, and BᵀB is symmetric and positive.
        """
        log_noise = jnp.log(noise_variance * jnp.ones(self.data_shape) + 1e-12 * self.gain**2)
        levels = jnp.linspace(log_noise.min(), log_noise.max() + 1e-3, _NOISE_BANDS)[:, None, None]
        blend = jnp.maximum(1 - jnp.abs(log_noise - levels) / (levels[1] - levels[0]), 0)
        roots = (jnp.exp(levels) + self._sinogram_power(spectrum)) ** -0.5

        def precondition(y: Sinogram) -> Sinogram:
            # Not `jnp.sum`: under vmap, XLA's CPU backend (jax 0.10) miscompiles it here.
            whitened = reduce(jnp.add, blend * _cosine_filter(y, roots))
            return reduce(jnp.add, _cosine_filter(blend * whitened, roots))

        return precondition

    def _sinogram_power(self, spectrum: Image) -> Array:
        """The large eigenvalues of H C Hᵀ at each detector frequency, by the Fourier slice theorem.

        Each view sees a strip of frequencies 1/size wide. Near the origin the strips overlap.
        """
        (views, detectors), size = self.data_shape, max(self.shape)
        frequency = jnp.arange(detectors) / (2 * detectors * self.pitch)
        axis = np.fft.rfftfreq(max(self.shape[1], 2))
        power = interpolate_spectrum(spectrum[0, : len(axis)], frequency, axis[-1])
        overlap = jnp.clip(1 / (size * frequency * self.angular_weights.mean()), 1, views)
        return self.gain**2 * size * overlap * power / self.pitch


@jax.jit
def _cosine_filter(y: Array, gain: Array) -> Array:
    """Filters along the last axis, mirrored at its ends."""
    return idct(gain * dct(y, norm="ortho"), norm="ortho")


def _ramp_filter(sinogram: Sinogram) -> Sinogram:
    """Convolves each view with the band-limited ramp, sampled in space to leave no offset."""
    detectors = sinogram.shape[1]
    length = next_fast_len(2 * detectors, real=True)
    lag = np.minimum(np.arange(length), length - np.arange(length))
    kernel = np.where(lag == 0, 0.25, -(lag % 2) / (np.pi * np.maximum(lag, 1)) ** 2)
    ramp = np.fft.rfft(kernel).real
    return jnp.fft.irfft(jnp.fft.rfft(sinogram, length) * ramp, length)[:, :detectors]


def radon(geometry: Geometry, water_per_mm: float = WATER_PER_MM) -> Radon:
    """Line integrals of μ = water_per_mm (1 + HU/1000), as a sinogram of (views, detectors)."""
    require(
        0 < water_per_mm < 0.15,
        f"Water's attenuation is {water_per_mm} per mm. Give one in (0, 0.15): about 0.02 per mm, "
        "or 0.2 per cm, is usual.",
    )
    return Radon(
        pencils=jnp.asarray(geometry.pencils(), jnp.float32),
        angular_weights=jnp.asarray(geometry.angular_weights(), jnp.float32),
        pitch=jnp.float32(geometry.pitch_mm / geometry.pixel_mm),
        gain=jnp.float32(water_per_mm * geometry.pixel_mm / -Radon.zero_hu),
        image_shape=geometry.shape,
        taps=geometry.taps(),
    )
