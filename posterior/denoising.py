"""Conditioning on a noisy image, which white and correlated noise share."""

from functools import partial

import jax
import numpy as np

from .. import censoring, uncertainty
from ..correlated_noise import CorrelatedNoise
from ..likelihood_guidance import NoisyImage, bind_noise
from ..models.prior import Prior
from ..morphology import compute_box_mean
from ..sde_lib import VESDE, Denoiser, Image, Scalar
from . import one_step
from .base import ConditionedSampler, bind_sampler
from .options import SamplerOptions

_LOCAL_MEAN_SIZE = 5


def condition_on_image(
    prior: Prior,
    options: SamplerOptions,
    hu: np.ndarray,
    censored: np.ndarray,
    noise_hu: float,
    rng: np.random.Generator,
    noise: CorrelatedNoise | None = None,
    retained_variance: float = 0.0,
) -> ConditionedSampler:
    """Returns the sampler of p(x | y) for y = x + σ₀ n.

    An exact method's first network evaluation, D(y, σ₀), is the posterior mean. It is made here,
    once for all samples.

    Args:
        prior: The prior.
        options: A denoising method and its settings.
        hu: The noisy image y.
        censored: The pixels of `hu` that were clipped at the floor of the HU scale.
        noise_hu: The noise level σ₀.
        rng: Draws the imputed values of censored pixels.
        noise: The spectrum and level map of n. None stands for white noise.
        retained_variance: The fraction f of the noise's variance that the target keeps, for an
            exact method. The posterior mean is then f y + (1 - f) D(y, σ₀).
    """
    intensity, denoise_hu = prior.intensity, partial(_denoise_hu, prior, noise_hu, noise)
    uses_decoder = options.entry.uses_decoder
    # Only air and lung are censored. A local mean of them saves one_step three network evaluations.
    smooth = partial(compute_box_mean, size=_LOCAL_MEAN_SIZE) if uses_decoder else denoise_hu
    if noise is None:
        completed = censoring.impute_censored(smooth, hu, censored, noise_hu, rng)
    else:
        std_hu = noise_hu * np.asarray(noise.level)
        completed = censoring.impute_censored(smooth, hu, censored, std_hu, None)

    sde = restrict_sde(prior.sde, options)
    image = NoisyImage(
        intensity.to_model(completed),
        np.float32(intensity.normalize_std(noise_hu)),
        np.float32(max(sde.sigma_min, intensity.normalize_std(options.end_hu))),
        noise=noise,
        retained_variance=np.float32(retained_variance),
    )
    if not options.entry.is_exact:
        return ConditionedSampler(bind_sampler(options, image, sde), hu, completed)

    variance = None
    if uses_decoder:
        one_step.require_decoder(prior, noise_hu)
        assert prior.decoder is not None
        conditioned = one_step.condition_decoder(*prior.decoder, image.y, image.sigma, noise)
        mean_hu = intensity.to_hu(np.asarray(conditioned.conditioning.mean)[0])
        build_sampler = bind_sampler(options, image, conditioned)
    else:
        mean_hu = denoise_hu(completed)
        if noise is None and options.match_spread:
            variance = uncertainty.estimate_posterior_variance(
                denoise_hu, completed, mean_hu, noise_hu
            )
        if noise is None and prior.metadata.arch.mirrored_mean:
            mean_hu = (mean_hu + denoise_hu(completed[:, ::-1])[:, ::-1]) / 2
        build_sampler = bind_sampler(options, image._replace(mean=intensity.to_model(mean_hu)), sde)
    mean_hu += retained_variance * (completed - mean_hu)
    return ConditionedSampler(build_sampler, hu, completed, mean_hu, variance)


def restrict_sde(sde: VESDE, options: SamplerOptions) -> VESDE:
    """Returns the noise levels that both the prior and the method cover."""
    sigma_min, sigma_max = options.entry.sigma_range
    return VESDE(max(sde.sigma_min, sigma_min), min(sde.sigma_max, sigma_max))


def _denoise_hu(
    prior: Prior, noise_hu: float, noise: CorrelatedNoise | None, hu: np.ndarray
) -> np.ndarray:
    y, sigma = prior.intensity.to_model(hu), np.float32(prior.intensity.normalize_std(noise_hu))
    return prior.intensity.to_hu(np.asarray(evaluate_denoiser(prior.denoiser, y, sigma, noise)))


@jax.jit
def evaluate_denoiser(
    denoise: Denoiser, y: Image, sigma: Scalar, noise: CorrelatedNoise | None = None
) -> Image:
    """Returns D(y, σ) in model units. A `noise` of None stands for white noise."""
    return bind_noise(denoise, noise)(y, sigma)
