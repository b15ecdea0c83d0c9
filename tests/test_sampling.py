import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ctsde import sampling
from ctsde.models.analytic import PixelMixture
from ctsde.models.stationary import Stationary
from ctsde.posterior.unconditional import UnconditionalOptions
from ctsde.sde_lib import VESDE, VPSDE, Schedule, SubVPSDE

TRUTH = [[0.3, 0.7], [-1.0, 1.0], [0.15, 0.25]]  # Weights, means and standard deviations.
MIXTURE, SHAPE = PixelMixture(*np.float32(TRUTH)), (64, 64, 2)
VE, VP, SUB_VP = Schedule(), Schedule("vpsde"), Schedule("subvpsde")
CASES = [
    (VE, "multistep", "none", 64),
    (VE, "euler_maruyama", "none", 500),
    (VP, "euler_maruyama", "none", 500),
    (SUB_VP, "euler_maruyama", "none", 500),
    (VE, "reverse_diffusion", "langevin", 300),
    (VP, "reverse_diffusion", "ald", 300),
    (Schedule("vpsde", continuous=False), "ancestral_sampling", "none", 1000),
    (VE, "none", "langevin", 300),
    (SUB_VP, "ode", "none", None),
]


@pytest.mark.parametrize(("schedule", "predictor", "corrector", "steps"), CASES)
def test_each_sampler_recovers_a_mixture(schedule, predictor, corrector, steps):
    span, corrector_steps = (
        schedule.resolve_sigma_range(VESDE(0.01, 10.0)),
        8 if predictor == "none" else 1,
    )
    build_sampler = UnconditionalOptions(
        schedule, span, SHAPE, predictor, corrector, corrector_steps, 0.16, 1e-4, steps
    )
    fit = Stationary(0.4, np.full(2, 0.89, np.float32))
    draw = jax.jit(lambda key: sampling.sample(build_sampler(fit, MIXTURE.denoise), key))
    x = np.asarray(draw(jax.random.key(0)))
    for part, weight, mean, std in zip((x[x < -0.2], x[x >= -0.2]), *TRUTH, strict=True):
        # Four standard errors each.
        assert part.size / x.size == pytest.approx(weight, abs=4 * (0.21 / x.size) ** 0.5)
        assert part.mean() == pytest.approx(mean, abs=4 * std / part.size**0.5)
        assert part.std() == pytest.approx(std, rel=4 / (2 * part.size) ** 0.5)


@pytest.mark.parametrize("sde", [VPSDE(), SubVPSDE()], ids=repr)
def test_euler_maruyama_is_the_published_step_in_the_sdes_own_variables(sde):
    t, dt, key, x = 0.3, 0.05, jax.random.key(0), jnp.linspace(-1, 1, 6).reshape(2, 3)
    alpha, alpha_next = (np.exp(-0.05 * s - 4.975 * s**2) for s in (t, t - dt))
    beta, plain = 0.1 + 19.9 * t, type(sde) is VPSDE
    g_squared = beta if plain else beta * (1 - alpha**4)
    score = -x / (1 - alpha**2) ** (1 if plain else 2)  # Of data that are all 0.
    noise = (g_squared * dt) ** 0.5 * jax.random.normal(key, x.shape)
    expected = x + (beta * x / 2 + g_squared * score) * dt + noise
    step = jax.jit(sampling.build_euler_maruyama_predictor(lambda x, sigma: 0 * x, sde))
    state = step(key, sampling.State.at(x / alpha), sde.sigma(t), sde.sigma(t - dt))
    np.testing.assert_allclose(alpha_next * state.x, expected, atol=1e-5)
