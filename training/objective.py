"""Builds the training objective and the optimiser from a config."""

import math
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from .. import losses
from ..configs.loader import build_dataclass
from ..models.architecture import Architecture
from ..models.network import Images, Network, Params
from ..models.noise_decoder import PARAMS_KEY, NoiseDecoder
from ..models.prior import PriorMetadata
from ..sde_lib import VESDE, Schedule
from ..units import WINDOW_HU, IntensityMap
from . import augmentation
from .scoring_rule import DecoderScoringRule

_DECODER_SIGMA_MEDIAN_HU, _DECODER_LOG_SIGMA_STD = 50.0, 1.15
_DECODER_CORRELATED_FRACTION = 0.45


@dataclass(frozen=True)
class TrainingObjective:
    """Denoising score matching on slices in HU, or on patches of them.

    Attributes:
        objective: The loss on images in model units.
        intensity: The map from HU to model units.
        patch_size: The side of a patch in pixels, or 0 for whole slices.
        patches_per_slice: The number of patches drawn from each slice.
        augment: Whether patches are augmented.
        schedule: The choice of SDE.
        sigma_range: The range of σ that the SDE covers.
        scoring_rule: If set, the loss of a noise decoder, which replaces `objective`.
    """

    objective: losses.ScoreMatching
    intensity: IntensityMap
    patch_size: int
    patches_per_slice: int
    augment: bool
    schedule: Schedule
    sigma_range: VESDE
    scoring_rule: DecoderScoringRule | None = None

    @classmethod
    def from_config(cls, config: ConfigDict) -> TrainingObjective:
        model, training, data = config.model, config.training, config.data
        arch, schedule = build_dataclass(Architecture, model), build_dataclass(Schedule, model)
        sigma_range = schedule.resolve_sigma_range(VESDE(model.sigma_min, model.sigma_max))
        sde = schedule.build(sigma_range)
        intensity = IntensityMap(model.offset_hu, model.scale_hu)
        objective = losses.ScoreMatching(
            Network(
                arch, training.dtype, training.dropout, training.remat, sde, intensity.value_range
            ),
            sde,
            intensity.normalize_std(training.sigma_median_hu),
            training.log_sigma_std,
            (intensity.to_model(WINDOW_HU[0]), intensity.to_model(WINDOW_HU[1])),
            training.outside_window_weight,
            training.textured_share * arch.textured_noise,
            training.likelihood_weighting,
            None if schedule.continuous else schedule.num_scales,
            training.balance_levels,
            intensity.normalize_std(training.focus_hu),
            training.focus_share * (training.log_sigma_std > 0),
            training.block_mean_weight,
        )
        patch_options = (data.patch_size, data.patches_per_slice, data.augment_patches)
        return cls(objective, intensity, *patch_options, schedule, sigma_range)

    def for_decoder(self, metadata: PriorMetadata) -> TrainingObjective:
        """Returns the objective that trains the noise decoder of `metadata` on the same patches."""
        assert metadata.decoder is not None
        network = self.objective.network
        noise_source = losses.ScoreMatching(
            network,
            metadata.decoder_sigma_range,
            self.intensity.normalize_std(_DECODER_SIGMA_MEDIAN_HU),
            _DECODER_LOG_SIGMA_STD,
            correlated_fraction=_DECODER_CORRELATED_FRACTION * network.arch.textured_noise,
            max_correlated_quantile=1.0,
        )
        scoring_rule = DecoderScoringRule(NoiseDecoder(network, metadata.decoder), noise_source)
        return replace(self, objective=noise_source, scoring_rule=scoring_rule)

    def loss(self, params: Params, keys: PRNGKeyArray, slices: Array) -> Array:
        """Returns the mean loss of `slices`, which are in HU, given one key per slice."""
        hu = slices.astype(jnp.float32)
        if self.patch_size:
            size, count = self.patch_size, self.patches_per_slice
            subkeys = jax.vmap(partial(jax.random.split, num=count + 1))(keys)
            sample = partial(
                augmentation.sample_patches, size=size, count=count, augment=self.augment
            )
            hu = jax.vmap(sample)(subkeys[:, 0], hu).reshape(-1, size, size)
            keys = subkeys[:, 1:].ravel()
        return (self.scoring_rule or self.objective).loss(params, keys, self.intensity.to_model(hu))

    def validate(self, params: Params, slices: Array) -> tuple[Array, Images, Images]:
        """Returns the loss on whole slices, and the noisy and the denoised slices in HU.

        The noise is deterministic. Its levels are evenly spaced quantiles of the training levels.
        With a `scoring_rule`, the denoised slices are samples.
        """

        def validate_slice(inputs: tuple[Array, Array]) -> tuple[Array, Images, Images]:
            index, hu = inputs
            clean = self.intensity.to_model(hu.astype(jnp.float32))[None]
            sigma = self.objective.compute_sigma((index[None] + 0.5) / len(slices))
            key = jax.random.key(index)
            noisy = clean + sigma * jax.random.normal(key, clean.shape)
            if self.scoring_rule:
                keys = jax.random.split(key, 1)
                loss, denoised = self.scoring_rule.evaluate(params, keys, clean, noisy, sigma)
            else:
                denoised = self.objective.network.denoise_batch(params, noisy, sigma)
                loss = self.objective.compute_weighted_error(denoised, clean, sigma)
            return loss, noisy[0], denoised[0]

        errors, noisy, denoised = jax.lax.map(validate_slice, (jnp.arange(len(slices)), slices))
        return errors.mean(), self.intensity.to_hu(noisy), self.intensity.to_hu(denoised)


def build_learning_rate(config: ConfigDict) -> losses.LearningRate:
    decay_until = config.training.n_iters if config.optim.decay else math.inf
    return losses.LearningRate(*map(float, (config.optim.lr, config.optim.warmup, decay_until)))


def build_trainer(config: ConfigDict, training_objective: TrainingObjective) -> losses.Trainer:
    optim, training = config.optim, config.training
    optimizer = losses.build_optimizer(
        optim.optimizer, optim.grad_clip, optim.beta2, optim.weight_decay
    )
    if training_objective.scoring_rule:
        optimizer = optax.partition(
            {True: optimizer, False: optax.set_to_zero()},
            lambda params: {name: name == PARAMS_KEY for name in params},
        )
    return losses.Trainer(
        training_objective.loss, optimizer, training.ema_rate, training.accumulation
    )
