"""One-step sampling: one network evaluation, then a noise decoder for each sample."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from ..correlated_noise import CorrelatedNoise
from ..errors import require
from ..likelihood_guidance import NoisyImage
from ..models.network import Params
from ..models.noise_decoder import PARAMS_KEY, Conditioning, NoiseDecoder
from ..models.prior import Prior
from ..models.random_bits import draw_normal_noise
from ..sampling import Sampler, State
from ..sde_lib import Denoiser, Image, Scalar

_REMEDY = "Use sampling.method=multistep, which --config=small selects"


class ConditionedDecoder(NamedTuple):
    """A noise decoder, its generator's weights, and its conditioning on a batch of one image."""

    decoder: NoiseDecoder
    params: Params
    conditioning: Conditioning


def require_decoder(prior: Prior, noise_hu: float | None) -> None:
    """Refuses a prior without a decoder, and a noise level that its decoder was not trained on."""
    require(
        prior.decoder,
        f"one_step needs a noise decoder, and this prior has none. {_REMEDY}, or train a decoder "
        "with --mode=distill --checkpoint=PRIOR --input=SCANS.",
    )
    low, high = map(prior.intensity.denormalize_std, prior.metadata.decoder_sigma_range)
    require(
        noise_hu is None or noise_hu <= high,
        f"The noise level is {noise_hu or 0:g} HU, but the noise decoder of one_step covers "
        f"{low:g} to {high:g} HU. {_REMEDY}, or distill with a larger decoder.max_noise_hu.",
    )


@jax.jit
def condition_decoder(
    decoder: NoiseDecoder, params: Params, y: Image, sigma: Scalar, noise: CorrelatedNoise | None
) -> ConditionedDecoder:
    """Makes the one network evaluation that all samples of the noisy image `y` share."""
    conditioning = decoder.condition(params, *jax.tree.map(lambda x: x[None], (y, sigma, noise)))
    mean = decoder.network.restore_regional_means(y, conditioning.mean[0], noise)
    generator = {PARAMS_KEY: {"generator": params[PARAMS_KEY]["generator"]}}
    return ConditionedDecoder(decoder, generator, conditioning._replace(mean=mean[None]))


def build_one_step_sampler(
    denoise: Denoiser, image: NoisyImage, conditioned: ConditionedDecoder
) -> Sampler:
    """Returns a sampler without steps, whose start is the decoder's sample s of the clean image.

    A target that retains the fraction f of the noise's variance lies on the Brownian bridge from s
    to y: x = s + f (y - s) + √(f (1 - f)) σ₀ n, with n a new draw of the noise.
    """
    decoder, params, conditioning = conditioned

    def start(key: PRNGKeyArray) -> State:
        keys = jax.random.split(key)
        x = decoder.draw(params, conditioning, keys[:1])[0]
        if image.noise is not None:
            f = image.retained_variance
            noise = image.noise.shape_noise(draw_normal_noise(keys[1], x.shape))
            x += f * (image.y - x) + jnp.sqrt(f * (1 - f)) * image.sigma * noise
        return State.at(x)

    return Sampler(jnp.zeros(1), start, lambda key, state, sigma, sigma_next: state)
