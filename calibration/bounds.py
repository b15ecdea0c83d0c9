"""Which of a row of candidate margins are safe, given one loss in [0, 1] for each patient."""

import bisect
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

RULES = ("crc", "hoeffding_bentkus", "betting")


def crc_bound(mean_loss: NDArray, n: int) -> NDArray:
    """(n R + 1) / (n + 1): the risk if the next patient were missed entirely.

    Conformal risk control (Angelopoulos et al. 2022).
    """
    return (n * mean_loss + 1) / (n + 1)


def hoeffding_bentkus_p_value(mean_loss: NDArray, n: int, risk: float) -> NDArray:
    """The p-value of "the expected loss exceeds `risk`" (Bates et al. 2021)."""
    capped = np.minimum(mean_loss, risk)
    divergence = special.rel_entr(capped, risk) + special.rel_entr(1 - capped, 1 - risk)
    counts = np.minimum(np.ceil(n * mean_loss), n).astype(int)
    return np.minimum(np.exp(-n * divergence), math.e * special.bdtr(counts, n, risk))


@dataclass
class Tally:
    """Running sums over patients: all that a rule needs, in memory that does not grow.

    `planned` is the number of patients to come. It only tunes the size of the bets.
    """

    rule: str
    risk: float
    delta: float
    planned: int
    n: int = 0
    total: Any = 0.0
    squares: Any = 0.0
    log_wealth: Any = 0.0
    best_log_wealth: Any = 0.0

    def add(self, losses: NDArray) -> Tally:
        """Takes (patients, candidates) losses, in an order that does not depend on them."""
        if self.rule == "betting":
            self._update_wealth(losses)
        self.n += len(losses)
        self.total = self.total + losses.sum(axis=0)
        return self

    def _update_wealth(self, losses: NDArray) -> None:
        """Wealth grows by 1 + ν (risk − loss), with ν set by the variance of earlier losses.

        If the expected loss exceeds `risk`, it ever passes 1/δ with probability at most δ
        (Waudby-Smith and Ramdas's bound, in the form of Bates et al. 2021).
        """
        seen = self.n + np.arange(1, len(losses) + 1)[:, None]
        deviations = (losses - (0.5 + self.total + losses.cumsum(axis=0)) / (seen + 1)) ** 2
        squares = self.squares + deviations.cumsum(axis=0)
        earlier_variance = (0.25 + squares - deviations) / seen
        bets = np.minimum(1, np.sqrt(-2 * math.log(self.delta) / (self.planned * earlier_variance)))
        path = self.log_wealth + np.log1p(bets * (self.risk - losses)).cumsum(axis=0)
        self.squares, self.log_wealth = squares[-1], path[-1]
        self.best_log_wealth = np.maximum(self.best_log_wealth, path.max(axis=0))

    def safe(self) -> NDArray:
        """For each candidate, whether the rule puts its risk at `risk` or less."""
        if self.rule == "betting":
            return self.best_log_wealth > -math.log(self.delta)
        if self.rule == "crc":
            return crc_bound(self.total / self.n, self.n) <= self.risk
        return hoeffding_bentkus_p_value(self.total / self.n, self.n, self.risk) <= self.delta

    def smallest_safe(self, candidates: NDArray) -> float:
        """The smallest of the rising `candidates` that is safe with all above it; else infinity."""
        if self.n == 0:
            return math.inf
        is_safe_onwards = np.logical_and.accumulate(self.safe()[::-1])[::-1]
        return float(candidates[is_safe_onwards].min(initial=math.inf))


def find_minimum_patient_count(rule: str, risk: float, delta: float) -> int:
    """How many patients `rule` needs even when none of them has any loss."""

    def is_sufficient(n: int) -> bool:
        return bool(Tally(rule, risk, delta, n).add(np.zeros((n, 1))).safe()[0])

    upper_limit = 1
    while not is_sufficient(upper_limit):
        upper_limit *= 2
    return bisect.bisect_left(range(upper_limit), True, lo=1, key=is_sufficient)


def compute_rate_upper_bound(count: int, trials: int, delta: float) -> float:
    """Clopper and Pearson's bound: a binomial rate exceeds it with probability at most δ."""
    if count == trials:
        return 1.0
    return float(special.betaincinv(count + 1, trials - count, 1 - delta))
