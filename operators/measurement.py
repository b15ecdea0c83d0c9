"""A measurement in the model's units, and the one place where a user's data turn into one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from ..errors import require
from ..sde_lib import Image, Scalar
from ..units import IntensityMap
from .base import LinearOperator
from .noise import Noise, PhotonNoise, numpy_generator
from .radon import Radon


class Measurement(NamedTuple):
    """y = H x + noise_std · z, with x in the model's units and z standard normal."""

    y: Array
    operator: LinearOperator
    noise_std: Array
    """One number, or one for each entry of y."""
    background: Scalar
    """The value of x that a plain reconstruction gives to whatever was not measured."""

    def misfit(self, x: Image) -> Array:
        return self.y - self.operator.apply(x)

    def residual(self, x: Image) -> Scalar:
        """The RMS of the misfit over the stated noise: near 1 for the truth and for exact draws."""
        squares = (self.misfit(x) / self.noise_std) ** 2
        return jnp.sqrt(jnp.mean(squares, where=self.operator.observed()))

    def reconstruct(self) -> Image:
        """The plain reconstruction: FBP for a sinogram, and otherwise the pseudo-inverse."""
        background = jnp.full(self.operator.shape, self.background)
        return background + self.operator.reconstruct(self.misfit(background))


@jax.jit
def _apply(operator: LinearOperator, x: Image) -> Array:
    return operator.apply(x)


def simulate(
    key: PRNGKeyArray, hu: ArrayLike, operator: LinearOperator, noise: Noise
) -> np.ndarray:
    """Noisy data of a clean image in HU, in the form that `measured` takes."""
    image = np.asarray(hu, np.float32)
    _check_pairing(operator, noise)
    require(
        image.shape == operator.shape,
        f"The image has shape {image.shape}, but the operator was made for {operator.shape}.",
    )
    clean = np.asarray(_apply(operator, image - operator.zero_hu))
    noisy = noise.corrupt(numpy_generator(key), clean)
    return np.where(operator.observed(), noisy, 0).astype(np.float32)


def measured(
    data: ArrayLike, operator: LinearOperator, noise: Noise, units: IntensityMap
) -> Measurement:
    """Checks data = H(HU - zero_hu) + noise, and restates them as linear in the model's x."""
    _check_pairing(operator, noise)
    values = _validate_data(np.asarray(data), operator)
    background = jnp.float32(units.to_model(operator.zero_hu))
    y = units.normalize_std(values) + _apply(operator, jnp.full(operator.shape, background))
    noise_std = jnp.asarray(units.normalize_std(noise.std_of(values)), jnp.float32)
    return Measurement(y, operator, noise_std, background)


def _check_pairing(operator: LinearOperator, noise: Noise) -> None:
    require(
        isinstance(operator, Radon) or not isinstance(noise, PhotonNoise),
        "Photon noise applies only to sinograms. Give this operator a Gaussian noise level.",
    )


def _validate_data(data: np.ndarray, operator: LinearOperator) -> np.ndarray:
    """The data as float32, with zeros wherever nothing was measured."""
    expected = operator.data_shape
    axes = "(views, detectors) = " * isinstance(operator, Radon)
    cause = "They look transposed." if data.shape[::-1] == expected else "Check its settings."
    require(
        data.shape == expected,
        f"The data have shape {data.shape}, but the operator gives {axes}{expected}. {cause}",
    )
    require(data.dtype.kind in "fiu", f"The data are of type {data.dtype}. Give real numbers.")
    values = np.where(operator.observed(), data, 0).astype(np.float32)
    bad = np.count_nonzero(~np.isfinite(values))
    require(not bad, f"{bad} measured values are NaN or infinite. Give finite ones.")
    return values
