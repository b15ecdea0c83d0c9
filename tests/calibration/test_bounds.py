import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mapie.risk_control import methods as mapie
from scipy import stats

from ctsde.calibration import bounds
from ctsde.calibration.bounds import Tally

GRID = np.linspace(0, 1, 101)


def falling_losses(n, seed=0):
    return np.random.default_rng(seed).uniform(0.7, 1, (n, 1)) * (1 - GRID) ** 3


@pytest.mark.parametrize("n", [22, 100, 5000])
@pytest.mark.parametrize("risk", [0.05, 0.1, 0.3])
def test_hoeffding_bentkus_agrees_with_mapie(n, risk):
    expected = mapie.compute_hoeffding_bentkus_p_value(GRID, n, risk)[:, 0]
    found = bounds.hoeffding_bentkus_p_value(GRID, n, risk)
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-300)  # Rounding only.


@pytest.mark.parametrize("n", [20, 200])
def test_crc_agrees_with_mapie(n):
    losses = falling_losses(n)
    mean, upper = mapie.get_r_hat_plus(losses, GRID, "crc", None, None, None)
    np.testing.assert_allclose(bounds.crc_bound(mean, n), upper)
    expected = mapie.find_best_predict_param(GRID, upper, np.array([0.1]))[0]
    assert Tally("crc", 0.1, 0.1, n).add(losses).smallest_safe(GRID) == expected


@pytest.mark.parametrize("n", [40, 300])
def test_betting_bound_agrees_with_mapie(n):
    # MAPIE adds the peak wealths of the two halves of the patients. That is the peak of the
    # whole only if wealth peaks at the end of each, so these losses all lie under their bound.
    losses = np.random.default_rng(1).uniform(0.98, 1, (n, 1)) * (1 - GRID) * 0.4
    _, expected = mapie.get_r_hat_plus(losses, GRID, "rcps", "wsr", 0.1, 0.25)
    safe = [Tally("betting", risk, 0.1, n).add(losses).safe() for risk in GRID]
    np.testing.assert_array_equal(GRID[np.argmax(safe, axis=0)], expected)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 1000), st.sampled_from([0.1, 1e-3]))
def test_streamed_wealth_is_the_product_of_the_bets(seed, delta):
    losses = np.random.default_rng(seed).beta(0.3, 1, 150)
    tally, wealth, squares = (
        Tally("betting", 0.3, delta, len(losses)),
        [1.0],
        0.25,
    )
    for i, loss in enumerate(losses, 1):
        bet = min(1, (2 * np.log(1 / delta) / (len(losses) * squares / i)) ** 0.5)
        wealth.append(wealth[-1] * (1 + bet * (0.3 - loss)))
        squares += (loss - (0.5 + losses[:i].sum()) / (i + 1)) ** 2
    for block in np.split(losses[:, None], [1, 2, 60]):
        tally.add(block)
    np.testing.assert_allclose(np.exp(tally.best_log_wealth), max(wealth))


def test_a_safe_margin_below_an_unsafe_one_is_not_taken():
    tally = Tally("crc", 0.1, 0.1, 20).add(np.tile([0.0, 1.0, 0.0, 0.0], (20, 1)))
    assert tally.smallest_safe(np.arange(4.0)) == 2
    assert Tally("crc", 0.1, 0.1, 8).add(np.zeros((8, 4))).smallest_safe(np.arange(4.0)) == np.inf


@pytest.mark.parametrize(
    ("rule", "risk", "expected"),
    [
        ("crc", 0.1, 9),  # 1 / (n + 1) ≤ ε
        ("crc", 0.05, 19),
        ("hoeffding_bentkus", 0.1, 22),  # (1 − ε)^n ≤ δ
        ("hoeffding_bentkus", 0.05, 45),
        ("betting", 0.1, 25),  # (1 + ε)^n > 1 / δ
    ],
)
def test_fewest_patients(rule, risk, expected):
    assert bounds.find_minimum_patient_count(rule, risk, 0.1) == expected


@pytest.mark.parametrize("count", [0, 3, 19])
def test_rate_bound_is_scipys_exact_interval(count):
    expected = stats.binomtest(count, 19, alternative="less").proportion_ci(0.9).high
    assert bounds.compute_rate_upper_bound(count, 19, 0.1) == pytest.approx(expected)
