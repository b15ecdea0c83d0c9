"""The noise decoder's objective: a proper scoring rule, which the true posterior minimises."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ..correlated_noise import CorrelatedNoise, interpolate_spectrum
from ..losses import ScoreMatching, pool_blocks
from ..models.network import Images, Params
from ..models.noise_decoder import NoiseDecoder, compute_typical_error

_BLOCK_SIZES = (1, 2, 4, 8, 16, 32)
_BLOCK_FREQUENCY = 0.35  # In cycles per block: where a block mean's noise is concentrated.
_SIZE_EXPONENT = 0.3  # Larger blocks are fewer, so their noisier scores get less weight.
_MIN_GAIN = 0.2  # Bounds the weight of frequencies at which correlated noise has no power.
_BAND_COUNT = 6
_FREQUENCY_RANGE = (0.02, 0.65)  # In cycles per pixel.
_RELATIVE_BANDWIDTH = 0.25
_VARIANCE_WEIGHT = 0.04
_MAX_DEVIATION = 6.0  # Otherwise a few pixels of metal would dominate the variance.


@dataclass(frozen=True)
class DecoderScoringRule:
    """The continuous ranked probability score (CRPS) of linear projections p of the samples.

    L = Σₚ wₚ (E|p(x′) - p(x)| - E|p(x′) - p(x″)| / 2), for the true image x and independent samples
    x′ and x″. The projections are block means at six scales, and the responses of random Gabor
    filters, which constrain the local power spectrum. The weights w do not depend on x, so L stays
    proper. Gneiting and Raftery 2007, https://doi.org/10.1198/016214506000001437.

    The CRPS fits absolute errors, which leaves the variance too low where errors have heavy tails.
    So L includes a quadratic score of each image's variance, which is proper too.

    Attributes:
        decoder: Draws the samples.
        noise_source: Draws the noise of each training image.
        sample_count: The samples of each image, at least 2.
    """

    decoder: NoiseDecoder
    noise_source: ScoreMatching
    sample_count: int = 4

    def loss(self, params: Params, keys: PRNGKeyArray, clean: Images) -> Array:
        """Returns an unbiased estimate of L for `clean`, given one key per image."""
        noise_keys, sample_keys = jax.vmap(jax.random.split)(keys).T
        sigma, noise_models, noise = jax.vmap(self.noise_source.sample_noise)(noise_keys, clean)
        noisy = clean + sigma[:, None, None] * noise
        return self.evaluate(params, sample_keys, clean, noisy, sigma, noise_models)[0]

    def evaluate(
        self,
        params: Params,
        keys: PRNGKeyArray,
        clean: Images,
        noisy: Images,
        sigma: Array,
        noise_models: CorrelatedNoise | None = None,
    ) -> tuple[Array, Images]:
        """Returns the loss, and one sample of each image."""
        count = self.sample_count
        subkeys = jax.vmap(partial(jax.random.split, num=count + 1))(keys).T
        conditioning = self.decoder.condition(params, noisy, sigma, noise_models)
        repeated = jax.tree.map(lambda leaf: jnp.concatenate([leaf] * count), conditioning)
        samples = self.decoder.draw(params, repeated, subkeys[1:].ravel())
        errors = samples.reshape(count, *clean.shape) - clean
        compute_loss = jax.vmap(_compute_image_loss, (0, 1, 0, 0))
        crps = compute_loss(subkeys[0], errors, sigma, noise_models).mean()
        deviations = (clean - conditioning.mean) / conditioning.scale
        variance_score = _compute_variance_score(
            errors / conditioning.scale + deviations, deviations
        )
        return crps + _VARIANCE_WEIGHT * variance_score, samples[: len(clean)]


def _compute_image_loss(
    key: PRNGKeyArray, errors: Images, sigma: Array, noise_model: CorrelatedNoise | None
) -> Array:
    """Returns L for one image. `errors` holds each sample minus the true image."""

    def compute_weight(size: Array | int) -> Array:
        """Normalises the mean of `size`² pixels by its typical error."""
        block_sigma = sigma / size
        if noise_model is not None:
            gain = interpolate_spectrum(noise_model.amplitude, jnp.asarray(_BLOCK_FREQUENCY / size))
            block_sigma *= jnp.where(size > 1, jnp.maximum(gain, _MIN_GAIN), 1)
        return size**-_SIZE_EXPONENT / compute_typical_error(block_sigma)

    if noise_model is not None:
        errors /= jnp.sqrt(noise_model.level)
    sizes = [size for size in _BLOCK_SIZES if size <= min(errors.shape[1:])]
    block_loss = sum(compute_weight(s) * _compute_crps(pool_blocks(errors, s)) for s in sizes)

    frequencies, filters = _draw_gabor_filters(key, errors.shape[1:])
    responses = jnp.fft.ifft2(jnp.fft.fft2(errors)[:, None] * filters)
    band_sizes = jnp.maximum(_BLOCK_FREQUENCY / frequencies, 1)
    band_scores = jax.vmap(_compute_crps, 1)(jnp.stack([responses.real, responses.imag], 2))
    band_loss = jnp.mean(compute_weight(band_sizes) / band_sizes * band_scores)
    return block_loss / len(sizes) + band_loss


def _draw_gabor_filters(key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Returns stratified random centre frequencies, and the DFTs of unit-norm filters."""
    offset, turn = jax.random.uniform(key, (2, _BAND_COUNT))
    quantile, (low, high) = (jnp.arange(_BAND_COUNT) + offset) / _BAND_COUNT, _FREQUENCY_RANGE
    frequency = low * (high / low) ** jnp.sqrt(quantile)
    bandwidth = jnp.maximum(_RELATIVE_BANDWIDTH * frequency, 1 / min(shape))

    def compute_profile(size: int, centre: Array) -> Array:
        distance = (np.fft.fftfreq(size) - centre[:, None] + 0.5) % 1 - 0.5
        profile = jnp.exp(-((distance / bandwidth[:, None]) ** 2) / 2)
        return profile / jnp.sqrt(jnp.mean(profile**2, 1, keepdims=True))

    rows = compute_profile(shape[0], frequency * jnp.sin(jnp.pi * turn))
    columns = compute_profile(shape[1], frequency * jnp.cos(jnp.pi * turn))
    return frequency, rows[:, :, None] * columns[:, None]


def _compute_variance_score(sampled: Array, true: Images) -> Array:
    """Returns (E v(x′) - v(x))², with v an image's mean squared deviation from D, in units of u(σ).

    Args:
        sampled: The deviations of independent samples along axis 0. Products of two different
            samples make the estimate unbiased.
        true: The deviations of the true images.
    """

    def compute_variance(deviations: Array) -> Array:
        return jnp.minimum(deviations**2, _MAX_DEVIATION**2).mean((-2, -1))

    excess = compute_variance(sampled) - compute_variance(true)
    return jnp.mean(excess * jnp.roll(excess, 1, 0))


def _compute_crps(errors: Array) -> Array:
    """Returns the mean CRPS, from the errors of independent samples along axis 0."""
    return jnp.mean(jnp.abs(errors) - jnp.abs(errors - jnp.roll(errors, 1, 0)) / 2)
