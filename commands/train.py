"""`--mode=train`: fits or fine-tunes a prior, and resumes from the workdir's last checkpoint."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from ml_collections import FrozenConfigDict

from ..configs import loader, model_settings, validation
from ..errors import require
from ..losses import Trainer, TrainState
from ..models.network import Network, Params
from ..models.prior import PriorMetadata, check_weights
from ..storage import checkpoints, weights, workdir
from ..storage.atomic import write_json
from ..training import (
    distillation,
    distributed,
    fine_tuning,
    loop,
    monitor,
    objective,
    prior_metadata,
)
from . import training_data
from .arguments import CommandArguments
from .plans import Plan

log = logging.getLogger(__name__)

_DATASET, _CONFIG = "dataset", "train_config.json"
_OUTPUTS = (workdir.CHECKPOINTS, _DATASET, _CONFIG, weights.FILE_NAME, *monitor.OUTPUT_DIRECTORIES)


@dataclass(frozen=True)
class TrainingPlan(Plan):
    """With `--checkpoint`, holds the metadata and weights at step 0."""

    parent: PriorMetadata | None = None
    parent_params: Params | None = None


def build_plan(
    config: FrozenConfigDict, arguments: CommandArguments, is_distillation: bool = False
) -> TrainingPlan:
    if arguments.hosts > 1:
        distributed.initialize(arguments.coordinator or "", arguments.hosts, arguments.host)
    validation.check_training(config)
    require(
        arguments.input is not None or config.data.input_optional,
        "Training needs --input: a directory of scans or pictures, or `phantoms`.",
    )
    config = model_settings.resolve_sigma_range(config, arguments.overridden)
    batch_size, accumulation = config.training.batch_size, config.training.accumulation
    divisor = jax.device_count() * accumulation
    require(
        batch_size % divisor == 0,
        f"training.batch_size is {batch_size}, which does not divide over {jax.device_count()} "
        f"devices with training.accumulation={accumulation}. Use a multiple of {divisor}.",
    )
    if arguments.checkpoint is None:
        return TrainingPlan(config, arguments)
    path = weights.BUNDLED if arguments.names_bundled_checkpoint else arguments.checkpoint
    parent, params = fine_tuning.load_parent(path)
    if is_distillation:
        parent, params = distillation.add_decoder(config, parent, params)
    return TrainingPlan(_adopt_metadata(config, parent, arguments), arguments, parent, params)


def run(plan: TrainingPlan) -> dict[str, Any]:
    config, metadata, directory = plan.config, plan.parent, plan.arguments.workdir
    with _acquire_workdir(directory):
        steps = checkpoints.list_steps(directory / workdir.CHECKPOINTS)
        distributed.require_same(
            "config, or do not share the workdir",
            config.to_dict(),
            metadata and metadata.parent_id,
            workdir.is_initialized(directory),
            [path.name for path in steps],
        )
        last_step = steps[-1] if steps else None
        if last_step is not None:
            metadata = checkpoints.load_metadata(last_step)
            fine_tuning.require_same_parent(metadata, plan.parent)
            config = _adopt_metadata(config, metadata, plan.arguments)
        if last_step and metadata and metadata.step >= config.training.n_iters:
            log.info("Nothing is left to train. Raise training.n_iters to continue.")
            ema = checkpoints.load_weights(last_step)
            check_weights(metadata, ema)
        else:
            metadata, ema = _train_prior(plan, config, metadata, last_step)
        with distributed.run_on_primary_first():
            if distributed.is_primary_host():
                weights.save(directory / weights.FILE_NAME, metadata, ema)
    log.info("The prior is at step %d. Use it with --checkpoint=%s", metadata.step, directory)
    return {"step": metadata.step} | monitor.read_last_losses(directory)


def _adopt_metadata(
    config: FrozenConfigDict, metadata: PriorMetadata, arguments: CommandArguments
) -> FrozenConfigDict:
    """Returns the config that continues from a checkpoint, with its architecture.

    A `model` key that was given as a flag must match. When training from scratch resumes, so must
    one that differs from the `small` preset, whose own architecture changes between releases.
    """
    user_keys = set(arguments.overridden)
    if metadata.decoder:
        config = distillation.apply_defaults(config, metadata, arguments.overridden)
    elif metadata.parent_id:
        config = fine_tuning.apply_defaults(config, arguments.overridden)
    else:
        small = loader.load_config("small", {})
        user_keys |= {key for key, value in loader.flatten_config(config) if value != small[key]}
    config = model_settings.adopt_model_settings(config, metadata, user_keys)
    validation.check_training(config)
    return config


@contextmanager
def _acquire_workdir(directory: Path) -> Iterator[None]:
    """The primary host holds the lock for all."""
    with ExitStack() as held_locks:
        with distributed.run_on_primary_first():
            if distributed.is_primary_host():
                held_locks.enter_context(workdir.acquire_run_lock(directory))
                workdir.initialize_output_directory(directory, "train", "resumable", _OUTPUTS)
        yield


def _train_prior(
    plan: TrainingPlan,
    config: FrozenConfigDict,
    metadata: PriorMetadata | None,
    last_step: Path | None,
) -> tuple[PriorMetadata, Params]:
    """Returns the final metadata and averaged weights."""
    directory = plan.arguments.workdir
    training_objective = objective.TrainingObjective.from_config(config)
    if metadata and metadata.decoder:
        training_objective = training_objective.for_decoder(metadata)
    trainer = objective.build_trainer(config, training_objective)
    with distributed.run_on_primary_first():
        data = training_data.prepare_dataset(config, plan.arguments, directory / _DATASET)
    metadata = prior_metadata.update_metadata(config, training_objective, data, metadata)
    state = _initialize_state(plan, trainer, training_objective.objective.network, last_step)
    check_weights(metadata, state.params)
    if distributed.is_primary_host():
        write_json(directory / _CONFIG, config.to_dict())
    return loop.run_training(config, directory, training_objective, trainer, data, metadata, state)


def _initialize_state(
    plan: TrainingPlan, trainer: Trainer, network: Network, last_step: Path | None
) -> TrainState:
    def create_state() -> TrainState:
        return jax.jit(trainer.init)(plan.parent_params or network.init(plan.config.seed))

    if last_step is None:
        return jax.device_get(create_state())
    state = checkpoints.load_state(last_step, jax.eval_shape(create_state))
    log.info("Resuming from step %d.", state.step)
    return state
