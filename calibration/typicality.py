"""How typical an image is under a prior: the statistic behind the realism test."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ..sde_lib import Denoiser, Image
from ..units import IntensityMap

LEVELS_HU = (10.0, 80.0)


def typicality(
    denoise: Denoiser,
    x: Image,
    mask: Bool[Array, "rows columns"],
    key: PRNGKeyArray,
    units: IntensityMap,
) -> Float[Array, " 2"]:
    """The mean of |D(x + σ z, σ) − x| / σ over `mask`, at both `LEVELS_HU`. `x` is in model units.

    The squared error, integrated over σ, gives the negative log-likelihood; the absolute error
    is ruled less by bone edges. Scanner noise varies too widely for one level to serve both
    sides. At the low level every real slice is hard to denoise and a blurred one is easy. At the
    high level every real slice is easy, and one with added noise is hard.

    Give each image its own key, and a mask made from that image alone: the bound on the rate of
    flagged samples needs their values to be independent.
    """

    def error(key: PRNGKeyArray, sigma: Array) -> Array:
        denoised = denoise(x + sigma * jax.random.normal(key, x.shape, x.dtype), sigma)
        return jnp.sum(jnp.abs(denoised - x), where=mask) / (sigma * jnp.maximum(mask.sum(), 1))

    sigmas = units.normalize_std(jnp.array(LEVELS_HU, x.dtype))
    return jax.lax.map(lambda pair: error(*pair), (jax.random.split(key), sigmas))
