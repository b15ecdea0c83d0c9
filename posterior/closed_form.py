"""Runs a method on a prior whose posterior is known, and says whether it samples that posterior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from ..errors import require
from ..models.architecture import Architecture
from ..models.correlated import CorrelatedMixture
from ..models.prior import Prior, PriorMetadata
from ..models.stationary import Stationary
from ..operators.base import LinearOperator
from ..operators.measurement import simulate
from ..operators.noise import GaussianNoise, Noise, numpy_generator
from ..sde_lib import VESDE
from ..units import IntensityMap
from .base import MeasurementModel, Observations
from .linear import LinearModel
from .options import SamplerOptions
from .sample_slice import sample_slice
from .white_noise import WhiteNoiseModel

MAX_PIXELS = 32 * 32
MAX_MEASUREMENTS = 2**15
MIN_SAMPLES = 200
"""With fewer, chance alone could fail an exact sampler."""
MAX_BIAS = 0.1
MAX_STD_ERROR = 0.1
NOMINAL_COVERAGE = 0.9

_TRAINING_DRAWS = 200
_SDE = VESDE(sigma_min=0.005, sigma_max=5.0)
MIN_SIGMA_HU = IntensityMap().denormalize_std(_SDE.sigma_min)


class Check(NamedTuple):
    """How samples compare with the exact posterior, pixel by pixel."""

    bias: float
    """The RMS error of their mean, in posterior standard deviations, less sampling error."""
    std_ratio: float
    """The mean of their standard deviation over the posterior's."""
    std_error: float
    """The RMS distance of that ratio from 1, less sampling error: wide and narrow do not cancel."""
    coverage: float
    """The mean posterior probability of their central 90% intervals."""

    @property
    def passed(self) -> bool:
        return self.bias <= MAX_BIAS and self.std_error <= MAX_STD_ERROR


def check_sampler(
    options: SamplerOptions, operator: LinearOperator, noise: Noise, seed: int, scan_count: int
) -> list[Check]:
    """Measures `scan_count` draws of a correlated mixture prior, and scores `sample_slice` on each.

    A method's error depends on what was measured, so its verdict is that of `pool_checks`. A
    denoising method requires the identity operator and Gaussian noise.
    """
    sample_count = options.num_samples
    require(
        np.prod(operator.shape) <= MAX_PIXELS and np.prod(operator.data_shape) <= MAX_MEASUREMENTS,
        f"The check got an image of {operator.shape} and data of {operator.data_shape}, but takes "
        f"at most {MAX_PIXELS} pixels and {MAX_MEASUREMENTS} measurements. Use a smaller operator.",
    )
    require(
        sample_count >= 50 and scan_count * sample_count >= MIN_SAMPLES,
        f"The check got {scan_count} scans of {sample_count} samples. Give 50 or more for each, "
        f"and {MIN_SAMPLES} or more in all.",
    )
    mixture, units = CorrelatedMixture.tissues(operator.shape), IntensityMap()
    fit = Stationary.fit(mixture.draw(np.random.default_rng(0), _TRAINING_DRAWS))
    metadata = PriorMetadata(Architecture(), units, _SDE, fit, frozenset())
    prior = Prior(Partial(CorrelatedMixture.denoise, mixture), metadata)
    linear_model = LinearModel(operator, noise)
    model: MeasurementModel = linear_model
    if options.entry.is_denoising:
        assert isinstance(noise, GaussianNoise)
        model = WhiteNoiseModel(noise.std)

    data = []
    for key in jax.random.split(jax.random.key(seed), scan_count):
        truth_key, noise_key, _ = jax.random.split(key, 3)
        truth = units.to_hu(mixture.draw(numpy_generator(truth_key), 1)[0])
        data.append(simulate(noise_key, truth, operator, noise))
    observations = Observations(np.array(data), np.zeros((scan_count, *operator.shape), bool))
    matrix, checks = np.asarray(_build_dense_matrix(operator), float), []
    for index in range(scan_count):
        result = sample_slice(prior, model, options, observations, index, (seed, 0))
        measurement = linear_model.build_measurement(prior, result.data)
        y, std = np.broadcast_arrays(np.asarray(measurement.y, float), measurement.noise_std)
        posterior = mixture.posterior(matrix, y.ravel(), std.ravel())
        checks.append(score_samples(units.to_model(result.samples), posterior))
    return checks


def pool_checks(checks: list[Check]) -> Check:
    """Returns the same figures over the pixels of all scans."""
    bias, _, std_error, _ = np.sqrt(np.mean(np.square(checks), axis=0)).tolist()
    _, std_ratio, _, coverage = np.mean(checks, axis=0).tolist()
    return Check(bias, std_ratio, std_error, coverage)


def score_samples(draws: np.ndarray, posterior: CorrelatedMixture) -> Check:
    """Scores draws, stacked along the first axis. NaN in them fails the check."""
    count, scaled = len(draws), (draws - posterior.mean()) / posterior.std()
    ratio = scaled.std(axis=0, ddof=1)
    bias_squared = np.mean(scaled.mean(axis=0) ** 2 - ratio**2 / count)
    error_squared = np.mean((ratio - 1) ** 2 - ratio**2 / (2 * count))
    tail = (1 - NOMINAL_COVERAGE) / 2
    lower, upper = np.quantile(draws, [tail, 1 - tail], axis=0, method="weibull")
    return Check(
        bias=float(np.sqrt(np.maximum(bias_squared, 0))),
        std_ratio=float(ratio.mean()),
        std_error=float(np.sqrt(np.maximum(error_squared, 0))),
        coverage=float(np.mean(posterior.cdf(upper) - posterior.cdf(lower))),
    )


@jax.jit
def _build_dense_matrix(operator: LinearOperator) -> Array:
    """Returns H as a matrix, from pixels to measurements, both read row by row."""
    pixels = operator.shape[0] * operator.shape[1]
    columns = jax.vmap(operator.apply)(jnp.eye(pixels).reshape(pixels, *operator.shape))
    return columns.reshape(pixels, -1).T
