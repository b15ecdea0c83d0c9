import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctsde.sde_lib import VESDE, VPSDE, DDPMChain, Schedule, SubVPSDE

PATH_COUNT, STEP_COUNT, INITIAL_VALUE = 4000, 1000, 2.0


def beta(t):
    return 0.1 + 19.9 * t


def zero_drift(t):
    return 0.0


# β and g² as Song et al. 2021 give them.
COEFFICIENTS = [
    (VESDE(0.01, 50.0), zero_drift, lambda t: 2 * np.log(5000) * (0.01 * 5000**t) ** 2),
    (VPSDE(), beta, beta),
    (SubVPSDE(), beta, lambda t: beta(t) * (1 - np.exp(-0.2 * t - 19.9 * t**2))),
]


def assert_marginal(x, sde, t):
    sigma = float(sde.sigma(t))
    alpha = float(np.exp(sde.log_scale(sigma)))
    # Four standard errors. The discretisation error is below 1%.
    assert x.mean() == pytest.approx(alpha * INITIAL_VALUE, abs=4 * alpha * sigma / PATH_COUNT**0.5)
    assert x.std() == pytest.approx(alpha * sigma, rel=4 / (2 * PATH_COUNT) ** 0.5)


@pytest.mark.parametrize(("sde", "drift", "g_squared"), COEFFICIENTS, ids=["ve", "vp", "subvp"])
def test_marginals_match_a_simulation(sde, drift, g_squared):
    rng = np.random.default_rng(0)
    x = INITIAL_VALUE + float(sde.sigma(0.0)) * rng.standard_normal(PATH_COUNT)
    for step in range(1, STEP_COUNT + 1):
        t = (step - 0.5) / STEP_COUNT
        x += -drift(t) * x / 2 / STEP_COUNT + (
            g_squared(t) / STEP_COUNT
        ) ** 0.5 * rng.standard_normal(PATH_COUNT)
        if step in (50, 200, 500, 1000):
            assert_marginal(x, sde, step / STEP_COUNT)


def test_the_ddpm_chain_matches_a_simulation():
    rng, x = np.random.default_rng(0), np.full(PATH_COUNT, INITIAL_VALUE)
    for i, step_beta in enumerate(np.linspace(1e-4, 0.02, STEP_COUNT)):
        x = (1 - step_beta) ** 0.5 * x + step_beta**0.5 * rng.standard_normal(PATH_COUNT)
        if i in (0, 1, 200, 999):
            assert_marginal(x, DDPMChain(), i / 999)


@given(st.sampled_from([VESDE(0.01, 50.0), VPSDE(), SubVPSDE(), DDPMChain()]), st.floats(1e-3, 1))
def test_time_is_the_inverse_of_sigma(sde, t):
    assert sde.time(sde.sigma(t)) == pytest.approx(t, rel=1e-4, abs=1e-6)


def test_beta_determines_the_sigma_range():
    requested_range = VESDE(0.002, 1.0)
    assert Schedule().resolve_sigma_range(requested_range) == requested_range
    assert Schedule("vpsde").resolve_sigma_range(requested_range) == (
        0.002,
        round(np.expm1(10.05) ** 0.5, 1),
    )
    assert (
        Schedule("vpsde", continuous=False).resolve_sigma_range(requested_range).sigma_min == 0.01
    )
    assert Schedule("vpsde").build(requested_range) != Schedule("subvpsde").build(requested_range)
