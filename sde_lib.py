"""The forward SDEs, the denoiser interface, and grids of noise levels.

Every SDE here has the marginals x_t = α (x₀ + σ z), with z ~ N(0, I). For each, x_t / α follows
the variance-exploding SDE up to a reparametrisation of time. The rest of the package therefore
works on x_t / α, and depends only on σ.

Song et al. 2021, https://arxiv.org/abs/2011.13456.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

type Image = Float[Array, "rows columns *channels"]
type Scalar = Float[Array, ""]
type Levels = Float[Array, " levels"]

type Denoiser = Callable[[Image, Scalar], Image]
"""D(x, σ) = E[x₀ | x₀ + σ z = x]. Every prior, learned or analytic, has this interface."""


def score(denoise: Denoiser, x: Image, sigma: Scalar) -> Image:
    """Returns the score by Tweedie's formula: ∇ log p_σ(x) = (D(x, σ) - x) / σ².

    Args:
        denoise: The denoiser D.
        x: A noisy image of shape (rows, columns, *channels).
        sigma: The scalar noise level of `x`.
    """
    return (denoise(x, sigma) - x) / sigma**2


class VESDE(NamedTuple):
    """The variance-exploding SDE dx = g(t) dw for t in [0, 1], with g² = dσ²/dt.

    σ(t) = sigma_min (sigma_max / sigma_min)^t, and α = 1.
    """

    sigma_min: float = 0.01
    sigma_max: float = 1.0

    def sigma(self, t: ArrayLike) -> Array:
        """Returns σ(t), the standard deviation of the noise at time t."""
        return self.sigma_min * (self.sigma_max / self.sigma_min) ** jnp.asarray(t)

    def time(self, sigma: ArrayLike) -> Array:
        """Returns the time t at which σ(t) = `sigma`."""
        return jnp.log(sigma / self.sigma_min) / jnp.log(self.sigma_max / self.sigma_min)

    def log_scale(self, sigma: ArrayLike) -> Array:
        """Returns ln α at the time when the noise level is `sigma`."""
        return jnp.zeros_like(sigma)

    def diffusion_squared(self, sigma: Array) -> Array:
        """Returns g² = dσ²/dt at the time when the noise level is `sigma`."""
        return 2 * sigma**2 * jnp.log(self.sigma_max / self.sigma_min)


@jax.tree_util.register_static
@dataclass(frozen=True)
class VPSDE:
    """The variance-preserving SDE dx = -β x/2 dt + √β dw, with β linear in t.

    α² = exp(-∫β dt), and the noise has variance 1 - α². Times with σ(t) < `sigma_min` are unused.
    """

    sigma_min: float = 0.001
    beta_min: float = 0.1
    beta_max: float = 20.0

    def sigma(self, t: ArrayLike) -> Array:
        return jnp.sqrt(jnp.expm1(self._integrate_beta(t)))

    def time(self, sigma: ArrayLike) -> Array:
        integral, slope = -2 * self.log_scale(sigma), self.beta_max - self.beta_min
        return 2 * integral / (self.beta_min + jnp.sqrt(self.beta_min**2 + 2 * slope * integral))

    def log_scale(self, sigma: ArrayLike) -> Array:
        return -jnp.log1p(jnp.square(sigma)) / 2

    def _integrate_beta(self, t: ArrayLike) -> Array:
        return jnp.asarray(t) * (self.beta_min + (self.beta_max - self.beta_min) * t / 2)


@jax.tree_util.register_static
class SubVPSDE(VPSDE):
    """The sub-VP SDE: the VP drift with g² = β (1 - α⁴). The noise's std is 1 - α²."""

    def sigma(self, t: ArrayLike) -> Array:
        return 2 * jnp.sinh(self._integrate_beta(t) / 2)

    def log_scale(self, sigma: ArrayLike) -> Array:
        return -jnp.arcsinh(sigma / 2)


@jax.tree_util.register_static
@dataclass(frozen=True)
class DDPMChain(VPSDE):
    """The DDPM Markov chain x ← √(1 - βᵢ) x + √βᵢ z, with step i at t = i / (steps - 1).

    Between two steps, ln σ is linear in t. Ho et al. 2020, https://arxiv.org/abs/2006.11239.
    """

    steps: int = 1000

    def sigma(self, t: ArrayLike) -> Array:
        return jnp.exp(jnp.interp(t, np.linspace(0, 1, self.steps), self._compute_log_sigmas()))

    def time(self, sigma: ArrayLike) -> Array:
        return jnp.interp(jnp.log(sigma), self._compute_log_sigmas(), np.linspace(0, 1, self.steps))

    def _compute_log_sigmas(self) -> np.ndarray:
        betas = np.linspace(self.beta_min, self.beta_max, self.steps) / self.steps
        return np.log(np.expm1(-np.log1p(-betas).cumsum())) / 2


type SDE = VESDE | VPSDE


@dataclass(frozen=True)
class Schedule:
    """The serialisable choice of a prior's SDE. `configs/default.py` documents each field."""

    sde: str = "vesde"
    beta_min: float = 0.1
    beta_max: float = 20.0
    continuous: bool = True
    num_scales: int = 1000

    def build(self, sigma_range: VESDE) -> SDE:
        """Returns the SDE. Only the VE SDE uses `sigma_range.sigma_max`."""
        if self.sde == "vesde":
            return sigma_range
        options = (sigma_range.sigma_min, self.beta_min, self.beta_max)
        if not self.continuous:
            return DDPMChain(*options, self.num_scales)
        return {"vpsde": VPSDE, "subvpsde": SubVPSDE}[self.sde](*options)

    def resolve_sigma_range(self, requested_range: VESDE) -> VESDE:
        """Returns the SDE's range of σ. β determines the maximum, and for DDPM the minimum too."""
        if self.sde == "vesde":
            return requested_range
        # Rounding makes the stored values independent of the backend.
        low, high = (float(f"{self.build(requested_range).sigma(t):.4g}") for t in (0.0, 1.0))
        return VESDE(requested_range.sigma_min if self.continuous else low, high)


def interpolate_sigma(sde: SDE, fraction: ArrayLike) -> Array:
    """Returns σ(t), with t at `fraction` of the interval from t(`sigma_min`) to 1."""
    start_time = sde.time(sde.sigma_min)
    return sde.sigma(start_time + fraction * (1 - start_time))


def build_time_grid(sde: SDE, level_count: int) -> Levels:
    """Returns `level_count` decreasing noise levels, evenly spaced in t, followed by 0.

    The step to σ = 0 only denoises. The shape is (level_count + 1,).
    """
    return jnp.append(interpolate_sigma(sde, jnp.linspace(1, 0, level_count)), 0.0)


def build_power_grid(
    sigma_start: ArrayLike, sigma_end: ArrayLike, level_count: int, power: float
) -> Levels:
    """Returns `level_count` noise levels, evenly spaced in σ^(1/power), followed by 0.

    σᵢ = (σ_start^(1/ρ) + i / (n - 1) · (σ_end^(1/ρ) - σ_start^(1/ρ)))^ρ, for i = 0, …, n - 1.
    The step to σ = 0 only denoises. Karras et al. 2022, https://arxiv.org/abs/2206.00364.

    Args:
        sigma_start: The first noise level.
        sigma_end: The last positive noise level.
        level_count: n, which is the number of network evaluations at one per level.
        power: ρ. Larger values concentrate the levels at small σ.
    """
    roots = jnp.linspace(sigma_start ** (1 / power), sigma_end ** (1 / power), level_count)
    return jnp.append(roots**power, 0.0)
