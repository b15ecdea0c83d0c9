from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ctsde import devices, losses
from ctsde.correlated_noise import compute_radial_frequency
from ctsde.models.architecture import Architecture
from ctsde.models.noise_decoder import DecoderSettings, NoiseDecoder
from ctsde.sde_lib import VESDE
from ctsde.training import scoring_rule

SIZE, SIGMA = 32, 0.1
STEP_COUNT, BATCH_SIZE = 1200, 8
PRIOR_POWER = 0.07 * np.exp(-44 * compute_radial_frequency((SIZE, SIZE)) ** 2) + 1e-4
WIENER_GAIN = PRIOR_POWER / (PRIOR_POWER + SIGMA**2)


def apply_filter(images, transfer_function):
    return jnp.fft.ifft2(jnp.fft.fft2(images) * transfer_function).real


@dataclass(frozen=True)
class GaussianNetwork:
    """The exact denoiser of a stationary Gaussian prior at SIGMA. Its features are constant."""

    arch = Architecture(ch_mult=(1,), space_to_depth=2)

    def denoise_with_features(self, params, y, sigma, noise_models):
        return apply_filter(y, WIENER_GAIN), [jnp.ones((len(y), SIZE // 2, SIZE // 2, 1))]

    def pad_to_stride(self, x):
        return x


def test_the_crps_estimate_matches_the_closed_form_for_a_gaussian():
    errors = np.random.default_rng(0).normal(0.7, 2.0, (3, 200_000))
    z = 0.7 / 2.0
    expected = 2.0 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert scoring_rule._compute_crps(errors) == pytest.approx(expected, rel=0.01)


def test_a_decoder_recovers_the_posterior_covariance_of_a_gaussian_prior():
    decoder, rng = NoiseDecoder(GaussianNetwork(), DecoderSettings(8, 4)), np.random.default_rng(0)
    rule = scoring_rule.DecoderScoringRule(
        decoder, losses.ScoreMatching(decoder.network, VESDE(SIGMA, SIGMA))
    )
    learning_rate = losses.LearningRate(4e-3, 10, STEP_COUNT)
    trainer = losses.Trainer(rule.loss, losses.build_optimizer("muon", 1, 0.99), 0.9)
    clean = apply_filter(rng.normal(size=(1, STEP_COUNT, BATCH_SIZE, SIZE, SIZE)), PRIOR_POWER**0.5)
    initial = trainer.init(decoder.init({}, 0))
    train = devices.data_parallel(trainer.steps)
    params = train(jax.device_get(initial), jax.random.key(0), learning_rate, clean)[0].ema

    @jax.jit
    def draw_deviations(y, keys):
        conditioning = decoder.condition(params, y, jnp.full(len(y), SIGMA), None)
        return decoder.draw(params, conditioning, keys) - conditioning.mean

    noisy = apply_filter(rng.normal(size=(2000, SIZE, SIZE)), (PRIOR_POWER + SIGMA**2) ** 0.5)
    deviations = draw_deviations(noisy, jax.random.split(jax.random.key(1), len(noisy)))
    # The covariance at each lag, averaged over the positions whose partner lies in the image too.
    power = np.mean(np.abs(np.fft.fft2(deviations, (2 * SIZE,) * 2)) ** 2, 0)
    lags = np.arange(-6, 7)
    actual = np.fft.ifft2(power).real[np.ix_(lags, lags)] / np.outer(*[SIZE - abs(lags)] * 2)
    expected = np.fft.ifft2(SIGMA**2 * WIENER_GAIN).real[np.ix_(lags, lags)]
    variance = expected[6, 6]
    assert expected[6, 7] > 0.5 * variance  # Independent pixels would fail.
    assert np.abs(actual - expected).max() < 0.05 * variance
    assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)
