"""A mixture of correlated Gaussians: the ground truth for y = H x + z on small images."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special, stats

from ..sde_lib import Image, Scalar


class CorrelatedMixture(NamedTuple):
    """A Gaussian mixture over images, with pixels in row-major order.

    Component k has the covariance axes[k] diag(variances[k]) axes[k]ᵀ. `denoise` uses JAX. The
    other methods compute reference values, so they use NumPy in float64.
    """

    weights: Float[np.ndarray, " components"]
    means: Float[np.ndarray, "components rows columns"]
    variances: Float[np.ndarray, "components pixels"]
    axes: Float[np.ndarray, "components pixels pixels"]

    @classmethod
    def from_covariances(
        cls, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
    ) -> CorrelatedMixture:
        variances, axes = np.linalg.eigh(covariances)
        return cls(weights, means, np.maximum(variances, 0), axes)

    @classmethod
    def tissues(cls, shape: tuple[int, int]) -> CorrelatedMixture:
        """Returns three overlapping components with standard deviations of 50 to 130 HU.

        They differ in mean, correlation length and anisotropy. None is stationary, so a solver's
        stationary Gaussian approximation is not exact.
        """
        row, column = (axis.ravel() for axis in np.indices(shape))
        vertical, horizontal = row / shape[0] - 0.5, column / shape[1] - 0.5
        blob = np.exp(-10 * (vertical**2 + horizontal**2))
        means = np.stack([0.4 + 0.3 * blob, 0.5 + 0.3 * vertical, 0.6 - 0.3 * blob])
        stds = np.stack([0.15 + 0.15 * blob, 0.22 + 0.2 * horizontal, 0.3 - 0.15 * blob])
        lengths = np.array([[3.0, 3.0], [4.0, 2.0], [2.0, 3.0]]).T[..., None, None]
        distance = np.hypot(
            (row[:, None] - row) / lengths[0], (column[:, None] - column) / lengths[1]
        )
        covariances = stds[:, :, None] * np.exp(-distance) * stds[:, None, :]
        return cls.from_covariances(
            np.array([0.4, 0.35, 0.25]), means.reshape(3, *shape), covariances
        )

    def denoise(self, x: Image, sigma: Scalar) -> Image:
        """Returns E[x₀ | x₀ + σ z = x]."""
        offsets = (x - self.means).reshape(self.variances.shape)
        coordinates = jnp.einsum("kpq,kp->kq", self.axes, offsets, precision="highest")
        noisy_variances: Array = self.variances + sigma**2
        log_evidence = (
            -jnp.sum(coordinates**2 / noisy_variances + jnp.log(noisy_variances), axis=1) / 2
        )
        responsibilities = jax.nn.softmax(jnp.log(self.weights) + log_evidence)[:, None]
        shrunk = responsibilities * coordinates * self.variances / noisy_variances
        weighted_mean = jnp.sum(responsibilities[..., None] * self.means, axis=0)
        detail = jnp.einsum("kpq,kq->p", self.axes, shrunk, precision="highest")
        return weighted_mean + detail.reshape(x.shape)

    def posterior(self, matrix: np.ndarray, y: np.ndarray, std: np.ndarray) -> CorrelatedMixture:
        """Returns p(x | y) for y = H x + std ⊙ z, which is also a Gaussian mixture.

        Args:
            matrix: H, of shape (measurements, pixels). It multiplies `x.ravel()`.
            y: The measurement, of shape (measurements,).
            std: The noise's standard deviation, of shape (measurements,).
        """
        whitened = matrix / std[:, None]
        factors = self.axes * np.sqrt(self.variances)[:, None]
        residuals = y / std - self.means.reshape(self.variances.shape) @ whitened.T
        precisions = np.eye(matrix.shape[1]) + factors.mT @ (whitened.T @ whitened) @ factors
        information = factors.mT @ (residuals @ whitened)[..., None]
        shifts = np.linalg.solve(precisions, information)
        energies = np.sum(residuals**2, axis=1) - np.sum(information * shifts, axis=(1, 2))
        log_evidence = -(energies + np.linalg.slogdet(precisions).logabsdet) / 2
        return self.from_covariances(
            special.softmax(np.log(self.weights) + log_evidence),
            self.means + (factors @ shifts).reshape(self.means.shape),
            factors @ np.linalg.solve(precisions, factors.mT),
        )

    def _compute_pixel_variances(self) -> np.ndarray:
        return (self.axes**2 @ self.variances[..., None]).reshape(self.means.shape)

    def mean(self) -> np.ndarray:
        return np.tensordot(self.weights, self.means, 1)

    def std(self) -> np.ndarray:
        squares = self._compute_pixel_variances() + (self.means - self.mean()) ** 2
        return np.sqrt(np.tensordot(self.weights, squares, 1))

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """Returns each pixel's marginal cumulative distribution function at `x`."""
        probabilities = stats.norm.cdf(x, self.means, np.sqrt(self._compute_pixel_variances()))
        return np.tensordot(self.weights, probabilities, 1)

    def draw(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, "count rows columns"]:
        white = rng.normal(size=(count, self.variances.shape[1]))
        offsets = (white * np.sqrt(self.variances)[:, None]) @ self.axes.mT
        components = rng.choice(len(self.weights), count, p=self.weights)
        means = self.means[components]
        return means + offsets[components, np.arange(count)].reshape(means.shape)
