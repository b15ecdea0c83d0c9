"""The measurement under a stationary Gaussian prior: a start and a preconditioner for samplers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ..models.stationary import Stationary
from ..operators.base import fourier_filter
from ..operators.krylov import conjugate_gradients
from ..operators.measurement import Measurement
from ..sampling import State
from ..sde_lib import Image, Scalar

_SLACK = 0.05
"""The share of σ² by which the start may miss the data. The noise on it hides that much."""
_START_ITERATIONS = 30


class GaussianSystem:
    """Σ + H C Hᵀ, for the stationary covariance C whose eigenvalues are `spectrum`."""

    def __init__(self, measurement: Measurement, spectrum: Image) -> None:
        self.operator, self.spectrum = measurement.operator, spectrum
        self.noise_variance = measurement.noise_std**2
        self.precondition = self.operator.preconditioner(spectrum, self.noise_variance)

    def solve_image(self, misfit: Array) -> Image:
        """Roughly, C Hᵀ (Σ + H C Hᵀ)⁻¹ misfit: the likeliest image behind it."""

        def map_to_image(dual: Array) -> Image:
            return fourier_filter(self.operator.adjoint(dual), self.spectrum)

        def system(dual: Array) -> Array:
            return self.noise_variance * dual + self.operator.apply(map_to_image(dual))

        iterations = self.operator.inner_iterations
        return map_to_image(conjugate_gradients(system, misfit, iterations, self.precondition))


def gaussian_start(
    measurement: Measurement, fit: Stationary, sigma: Scalar
) -> Callable[[PRNGKeyArray], State]:
    """A draw from the posterior under the prior `fit`, plus noise of level σ.

    It moves a draw from the prior towards a noisy copy of y (Matheron's rule).
    """
    operator = measurement.operator
    spectrum = fit.spectrum(operator.shape)

    def start(key: PRNGKeyArray) -> State:
        image_key, data_key = jax.random.split(key)
        white, noise = jax.random.normal(image_key, (2, *operator.shape))
        x = jnp.asarray(fit.mean) + fourier_filter(white, jnp.sqrt(spectrum))
        error = measurement.noise_std * jax.random.normal(data_key, measurement.y.shape)
        misfit = measurement.misfit(x) + error
        move = _solve_regularized(measurement, spectrum, misfit, _SLACK * sigma**2)
        return State.at(x + move + sigma * noise)

    return start


def _solve_regularized(
    measurement: Measurement, spectrum: Image, misfit: Array, slack: Scalar
) -> Image:
    """The likeliest image to explain `misfit`, as if white noise of variance `slack` lay on it.

    The slack bounds the system's condition number, whatever the measurement's own noise. Solving
    for the image converges far faster than `GaussianSystem` does on a prior's steep spectrum.
    """
    operator = measurement.operator
    weigh = operator.preconditioner(jnp.full(operator.shape, slack), measurement.noise_std**2)
    precision = 1 / (spectrum + 1e-3 * slack)
    return conjugate_gradients(
        lambda x: fourier_filter(x, precision) + operator.adjoint(weigh(operator.apply(x))),
        operator.adjoint(weigh(misfit)),
        _START_ITERATIONS,
        lambda x: fourier_filter(x, 1 / (precision + 1 / slack)),
    )
