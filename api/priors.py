"""Priors as denoisers in Hounsfield units: ours for the user's code, and the user's for ours."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike

from ..commands import priors
from ..commands.arguments import CommandArguments
from ..configs import loader
from ..errors import UserError, require
from ..models.architecture import Architecture
from ..models.prior import Prior, PriorMetadata
from ..posterior.denoising import evaluate_denoiser
from ..sde_lib import Image, Scalar
from ..storage import weights
from ..storage.hashes import compute_digest
from ..units import IntensityMap
from .inputs import PathInput

type DenoiserFunction = Callable[[Array, Array], Array]
"""A JAX function (hu, sigma_hu) -> hu: E[clean | clean + white noise of level sigma_hu = hu]."""

_UNITS = IntensityMap()


@dataclass(frozen=True, eq=False)
class HounsfieldDenoiser:
    """A prior's denoiser D(hu, σ), which `jax.jit`, `jax.vmap` and `jax.grad` can transform."""

    prior: Prior

    def __call__(self, hu: ArrayLike, sigma_hu: ArrayLike) -> Array:
        """Returns the posterior mean of an image of shape (rows, columns) with white noise."""
        intensity = self.prior.intensity
        x, sigma = (jnp.asarray(value, jnp.float32) for value in (hu, sigma_hu))
        require(
            (x.ndim, sigma.ndim) == (2, 0),
            f"hu has shape {x.shape} and sigma_hu {sigma.shape}, but they must be (rows, columns) "
            "and a scalar. Use jax.vmap for a stack.",
        )
        denoised = evaluate_denoiser(
            self.prior.denoiser, intensity.to_model(x), intensity.normalize_std(sigma)
        )
        return intensity.to_hu(denoised)

    def __repr__(self) -> str:
        return f"HounsfieldDenoiser({self.prior.name})"

    @property
    def sigma_range_hu(self) -> tuple[float, float]:
        """The lowest and the highest noise level that it was trained on."""
        return self.prior.sigma_range_hu


def load_prior(checkpoint: PathInput | None = None) -> HounsfieldDenoiser:
    """Returns the denoiser of a training workdir or a prior.npz, or else of the bundled prior."""
    arguments = CommandArguments.for_python(checkpoint)
    return HounsfieldDenoiser(priors.load_prior(loader.load_config("small", {}), arguments)[0])


def convert_prior(denoiser: DenoiserFunction, image_shape: tuple[int, ...]) -> Prior:
    """Returns the prior that `denoiser` represents.

    A user's function takes the bundled prior's range of σ, and its Gaussian fit of CT scans, from
    which reconstruction starts. Its id is a digest of its computation on `image_shape`.
    """
    if isinstance(denoiser, HounsfieldDenoiser):
        return denoiser.prior
    require(
        callable(denoiser),
        "prior must be a function (hu, sigma_hu) -> hu. For a path, use checkpoint=.",
    )
    try:
        program = jax.make_jaxpr(denoiser)(jnp.zeros(image_shape), jnp.ones(()))
    except TypeError as error:
        raise UserError(
            "prior must be a function (hu, sigma_hu) -> hu that JAX can trace, so written with "
            f"jax.numpy: {str(error).splitlines()[0]}"
        ) from error
    shapes = [output.shape for output in program.out_avals]
    require(
        shapes == [image_shape], f"prior returns shapes {shapes} for an image of {image_shape}."
    )
    text = re.sub(r" at 0x[0-9a-f]+", "", str(program))
    prior_id = compute_digest(text, *map(np.asarray, program.consts))
    bundled, _ = weights.load(weights.BUNDLED)
    metadata = PriorMetadata(Architecture(), _UNITS, bundled.sde, bundled.stationary, frozenset())
    function = Partial(_call_in_model_units, Partial(denoiser))
    return Prior(
        function, metadata, prior_id, f"the user's denoiser, id {prior_id}", is_learned=False
    )


def _call_in_model_units(denoiser: DenoiserFunction, x: Image, sigma: Scalar) -> Image:
    return _UNITS.to_model(denoiser(_UNITS.to_hu(x), _UNITS.denormalize_std(sigma))).astype(x.dtype)
