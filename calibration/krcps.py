"""The convex program of K-RCPS (Teneggi et al. 2023), which gives each group its own margin.

It only proposes: one shift of all margins is then calibrated on other patients, so no
guarantee depends on the subsample of pixels or on the solver's accuracy.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

GAMMAS = (0.3, 0.4, 0.5, 0.6, 0.7)


class Pixels(NamedTuple):
    """Pixels with intervals of half-width base + margin · unit. Weights add up to 1."""

    scores: NDArray
    bases: NDArray
    units: NDArray
    groups: NDArray  # 0, 1, ..., each present.
    weights: NDArray

    def compute_costs(self) -> NDArray:
        """What a unit of each group's margin adds to the mean half-width."""
        return np.bincount(self.groups, self.weights * self.units)

    def compute_shift(self, margins: NDArray, risk: float) -> float:
        """What must be added to all margins for just `risk` of these pixels to be missed."""
        excess = self.scores - margins[self.groups]
        return float(np.quantile(excess, 1 - risk, weights=self.weights, method="inverted_cdf"))


def compute_surrogate_risk(pixels: Pixels, margins: NDArray, gamma: float) -> tuple[float, NDArray]:
    """The mean of [(1 + q) |error| / half-width − q]₊, q = γ / (1 − γ), and its gradient.

    That is convex in the margins, and at least 1 wherever a pixel is missed.
    """
    q = gamma / (1 - gamma)
    half_widths = pixels.bases + margins[pixels.groups] * pixels.units
    ratios = (1 + q) * (pixels.bases + pixels.scores * pixels.units) / half_widths
    slopes = np.where(ratios > q, -ratios * pixels.units / half_widths, 0)
    value = pixels.weights @ np.maximum(ratios - q, 0)
    return float(value), np.bincount(pixels.groups, pixels.weights * slopes)


def solve(pixels: Pixels, risk: float, gamma: float) -> NDArray:
    """Minimises the mean length over margins ≥ 0, with the surrogate risk at most `risk`."""
    costs = pixels.compute_costs() / pixels.compute_costs().sum()
    # Margins are solved for in multiples of a typical error, since SLSQP expects values near 1.
    scale = max(pixels.weights @ (pixels.bases / pixels.units + pixels.scores), 1e-3)
    constraint = {
        "type": "ineq",
        "fun": lambda x: 1 - compute_surrogate_risk(pixels, scale * x, gamma)[0] / risk,
        "jac": lambda x: -scale * compute_surrogate_risk(pixels, scale * x, gamma)[1] / risk,
    }
    result = optimize.minimize(
        lambda x: (costs @ x, costs),
        np.full(len(costs), 2.0),
        jac=True,
        method="SLSQP",
        bounds=optimize.Bounds(1e-3, np.inf),
        constraints=constraint,
        options={"maxiter": 200},
    )
    return scale * result.x


def fit_group_offsets(pixels: Pixels, risk: float) -> NDArray:
    """The solution, over `GAMMAS`, that is shortest once shifted to `risk`; with mean 0."""
    costs = pixels.compute_costs()
    solutions = [solve(pixels, risk, gamma) for gamma in GAMMAS]
    best = min(
        solutions, key=lambda margins: costs @ (margins + pixels.compute_shift(margins, risk))
    )
    return best - np.average(best, weights=costs)
