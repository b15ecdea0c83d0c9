import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

from ctsde import devices, losses
from ctsde.models.architecture import Architecture
from ctsde.models.network import Network
from ctsde.sde_lib import VESDE, VPSDE, DDPMChain, SubVPSDE

TINY_ARCHITECTURE = Architecture(nf=4, ch_mult=(1,), attn_levels=(), embedding_width=8)


class LinearDenoiser:
    """A stub network: D = gain · x, with the reference network's loss weighting."""

    def compute_output_scale(self, sigma):
        return sigma

    def denoise_batch(self, gain, x, sigma, noise_models, keys):
        return gain * x


def test_loss_is_minimal_at_the_posterior_mean_and_matches_its_closed_form():
    objective = losses.ScoreMatching(LinearDenoiser(), VESDE(0.4, 0.40001))
    clean = 0.3 * jax.random.normal(jax.random.key(0), (64, 32, 32))
    keys, optimal_gain = jax.random.split(jax.random.key(1), 64), 0.3**2 / (0.3**2 + 0.4**2)
    loss, gradient = jax.jit(jax.value_and_grad(objective.loss))(optimal_gain, keys, clean)
    assert loss == pytest.approx(optimal_gain, rel=0.02)  # Four standard errors.
    assert abs(gradient) < 0.03


@pytest.mark.parametrize("sigma", [0.01, 0.4])
def test_level_balancing_and_window_weights_preserve_the_minimiser(sigma):
    sde = VESDE(sigma, 1.0001 * sigma)
    objective = losses.ScoreMatching(
        LinearDenoiser(), sde, outside_weight=0.03, balance_levels=True
    )
    clean = sigma * jax.random.normal(jax.random.key(0), (256, 32, 32))
    gradient = jax.jit(jax.grad(objective.loss))
    keys = jax.random.split(jax.random.key(1), 256)
    assert gradient(0.49, keys, clean) < 0 < gradient(0.51, keys, clean)


def test_loss_weights_depend_on_the_estimate_and_on_sigma():
    objective = losses.ScoreMatching(
        LinearDenoiser(), VESDE(), outside_weight=0.03, balance_levels=True
    )

    def compute_weight(estimate, sigma):
        return objective.compute_weighted_error(jnp.array(estimate), estimate - 1.0, sigma)

    for outside in (-1.0, 2.0):
        assert compute_weight(outside, 0.1) / compute_weight(0.5, 0.1) == pytest.approx(
            0.03, rel=1e-3
        )
    assert compute_weight(0.5, 1e-4) / compute_weight(0.5, 2e-4) == pytest.approx(4, rel=0.01)
    assert compute_weight(0.5, 2.0) / compute_weight(0.5, 4.0) == pytest.approx(2, rel=0.01)


def test_noise_levels_follow_their_distributions():
    quantiles, sde = jnp.linspace(0, 1, 11), VESDE(0.005, 5.0)
    uniform = losses.ScoreMatching(None, sde).compute_sigma(quantiles)
    np.testing.assert_allclose(uniform, np.geomspace(0.005, 5, 11), rtol=1e-5)
    normal = jax.jit(losses.ScoreMatching(None, sde, 0.2, 1.5).compute_sigma)(quantiles)
    distribution = stats.truncnorm(*np.log(np.array(sde) / 0.2) / 1.5, np.log(0.2), 1.5)
    np.testing.assert_allclose(np.log(normal), distribution.ppf(quantiles), atol=1e-4)


@pytest.mark.parametrize("correlated_fraction", [0.0, 0.25])
def test_focus_fraction_of_examples_gets_white_noise_near_focus_sigma(correlated_fraction):
    objective = losses.ScoreMatching(
        None,
        VESDE(1.0, 5.0),
        correlated_fraction=correlated_fraction,
        focus_sigma=0.1,
        focus_fraction=0.4,
    )
    keys = jax.random.split(jax.random.key(0), 2000)
    sample_noise = jax.jit(jax.vmap(objective.sample_noise, (0, None)))
    sigma, _, noise = jax.device_get(sample_noise(keys, np.zeros((16, 16))))
    focused = sigma < 1
    assert focused.mean() == pytest.approx(0.4, abs=0.03)
    assert np.median(sigma[focused]) == pytest.approx(0.1, rel=0.03)
    assert abs(np.mean(noise[focused, 1:] * noise[focused, :-1])) < 0.01


def test_warm_up_decay_clipping_and_ema():
    optimizer = losses.build_optimizer("adam", 1.0, 0.999)
    trainer = losses.Trainer(lambda w, keys, batch: w * batch.sum(), optimizer, ema_rate=0.3)
    batches = 10.0 ** jnp.arange(1, 9).reshape(1, 8, 1)  # Clipping makes these gradients equal.
    initial, rate = jax.device_get(trainer.init(jnp.zeros(()))), losses.LearningRate(0.1, 4, 10)
    state, _ = devices.data_parallel(trainer.steps)(initial, jax.random.key(0), rate, batches)
    weight = average = 0.0
    for step in range(8):  # With equal gradients, Adam moves by exactly the rate.
        weight -= 0.1 * min((step + 1) / 4, 1) * (1 - step / 10)
        rate = min(0.3, (1 + step) / (10 + step))
        average = rate * average + (1 - rate) * weight
    np.testing.assert_allclose([state.params, state.ema], [weight, average], rtol=1e-4)


def test_accumulation_and_rematerialisation_preserve_the_weights():
    def train(accumulation, remat):
        objective = losses.ScoreMatching(
            Network(TINY_ARCHITECTURE, dropout_rate=0.1, remat=remat), VESDE()
        )
        trainer = losses.Trainer(objective.loss, optax.sgd(1.0), 0.5, accumulation)
        state = jax.device_get(trainer.init(Network(TINY_ARCHITECTURE).init(0)))
        batches = jax.random.normal(jax.random.key(1), (1, 3, 4, 8, 8))
        take_steps = devices.data_parallel(trainer.steps)
        return take_steps(state, jax.random.key(0), losses.LearningRate(0.1), batches)[0].params

    expected, actual = train(1, False), train(2, True)
    assert np.abs(expected["down0_block0"]["conv2"]["kernel"]).max() > 1e-4
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), expected, actual)


@pytest.mark.parametrize("sde", [VESDE(0.01, 50.0), VPSDE(0.01), SubVPSDE(0.01)], ids=repr)
def test_likelihood_weighting_is_the_published_objective_up_to_its_factor(sde):
    """For x₀ = 0 and D = x/(1 + σ²), ‖σ s + z‖² has the mean 1/(1 + σ²)²."""
    t = np.geomspace(max(float(sde.time(sde.sigma_min)), 1e-9), 1, 20_000)
    sigma, beta = np.asarray(sde.sigma(t), float), 0.1 + 19.9 * t
    alpha2 = np.exp(-0.1 * t - 9.95 * t**2)
    weight = {  # g² over the variance of the noise.
        VESDE: 2 * np.log(5000),
        VPSDE: beta / (1 - alpha2),
        SubVPSDE: beta * (1 - alpha2**2) / (1 - alpha2) ** 2,
    }[type(sde)]
    published = np.trapezoid(weight / (1 + sigma**2) ** 2, t)
    objective = losses.ScoreMatching(None, sde, likelihood_weighting=True)
    sampled_sigmas = objective.compute_sigma((jnp.arange(2000) + 0.5) / 2000)
    actual = objective.compute_weighted_error(
        sampled_sigmas / (1 + sampled_sigmas**2), 0.0, sampled_sigmas
    )
    assert 2 * np.log(sigma[-1] / sigma[0]) * actual == pytest.approx(published, rel=1e-3)


def test_discrete_objectives_draw_each_of_their_levels_equally_often():
    quantiles = (jnp.arange(300) + 0.5) / 300
    smld = losses.ScoreMatching(None, VESDE(0.01, 50.0), num_scales=100).compute_sigma(quantiles)
    np.testing.assert_allclose(smld, np.geomspace(0.01, 50, 100).repeat(3), rtol=1e-5)
    ddpm = losses.ScoreMatching(None, DDPMChain(steps=100), num_scales=100).compute_sigma(quantiles)
    alpha_bar = np.cumprod(1 - np.linspace(0.001, 0.2, 100))
    np.testing.assert_allclose(ddpm, np.sqrt(1 / alpha_bar - 1).repeat(3), rtol=1e-5)


def test_block_mean_loss_matches_its_closed_form_and_preserves_the_minimiser():
    objective = losses.ScoreMatching(LinearDenoiser(), VESDE(0.4, 0.40001), block_mean_weight=0.5)
    clean = 0.3 * jax.random.normal(jax.random.key(0), (256, 35, 32))
    keys, optimal_gain = jax.random.split(jax.random.key(1), 256), 0.3**2 / (0.3**2 + 0.4**2)
    loss, gradient = jax.jit(jax.value_and_grad(objective.loss))(optimal_gain, keys, clean)
    # The mean of size² independent errors has 1/size² of their variance.
    assert loss == pytest.approx(
        optimal_gain * (1 + 0.5 * sum(n**-0.5 for n in (4, 8, 16))), rel=0.02
    )
    assert abs(gradient) < 0.05


def test_frozen_weights_and_their_average_keep_the_sign_of_zero():
    trainer = losses.Trainer(lambda params, keys, batch: params.sum(), optax.set_to_zero(), 0.9)
    weights = np.float32([-0.0, 0.0, 0.1])
    state = jax.jit(trainer._apply_gradient)(trainer.init(weights), np.ones(3, np.float32), 0.1)
    assert np.asarray(state.params).tobytes() == weights.tobytes()
    assert np.asarray(state.ema).tobytes() == weights.tobytes()
