"""The training loop: `pmap` steps, with logging, validation and checkpoints between calls."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
from ml_collections import FrozenConfigDict

from .. import devices
from ..errors import UserError
from ..losses import Trainer, TrainState
from ..models.network import Params
from ..models.noise_decoder import PARAMS_KEY
from ..models.prior import PriorMetadata
from ..storage import checkpoints, workdir
from . import distributed, monitor, pipeline
from .dataset import Dataset
from .objective import TrainingObjective, build_learning_rate

log = logging.getLogger(__name__)

_VALIDATION_SLICE_COUNT = 16


def run_training(
    config: FrozenConfigDict,
    directory: Path,
    objective: TrainingObjective,
    trainer: Trainer,
    data: Dataset,
    metadata: PriorMetadata,
    state: TrainState,
) -> tuple[PriorMetadata, Params]:
    """Trains from `metadata.step` to training.n_iters. Returns metadata and averaged weights."""
    training = config.training
    remaining = training.n_iters - metadata.step
    steps_per_call = max(n for n in range(1, training.n_jitted_steps + 1) if remaining % n == 0)
    steps = range(metadata.step, training.n_iters, steps_per_call)
    size = config.data.image_size
    if config.data.patch_size:
        size = max(min(size, data.largest_side), config.data.patch_size)
    examples = data.splits.get("validation", data.splits["train"])
    selected = pipeline.select_evenly_spaced(examples, _VALIDATION_SLICE_COUNT)
    validation_slices = np.stack([pipeline.crop_or_pad(hu, size) for hu in selected])
    trainable = state.params[PARAMS_KEY] if metadata.decoder else state.params
    parameter_count = sum(leaf.size for leaf in jax.tree.leaves(trainable))
    hosts = f"{jax.process_count()} hosts of " if jax.process_count() > 1 else ""
    log.info(
        "Training %s parameters on %s%s.", f"{parameter_count:,}", hosts, devices.describe_devices()
    )
    log.info("Compiling the training step, which can take minutes.")

    take_steps = devices.data_parallel(trainer.steps)
    state, key = devices.replicate((state, jax.random.key(config.seed)))
    learning_rate = devices.replicate(build_learning_rate(config))
    batches = _iterate_batches(config, data, size, steps)
    batch = next(batches)
    monitor_type = monitor.Monitor if distributed.is_primary_host() else monitor.NullMonitor
    has_validation = "validation" in data.splits
    with closing(
        monitor_type(directory, objective, validation_slices, has_validation, steps)
    ) as progress_monitor:
        if metadata.parent_id and not metadata.decoder and metadata.step == 0:
            progress_monitor.evaluate(0, state.ema)  # The parent's loss starts the curve.
        for step in (start + steps_per_call for start in steps):
            state, progress = take_steps(state, key, learning_rate, batch)
            batch = next(batches, batch)  # The transfer overlaps the computation.
            progress = jax.device_get(progress)
            if not np.isfinite(progress).all():
                kept = f"The checkpoint of step {metadata.step} is kept. " if metadata.step else ""
                raise UserError(f"The loss is not finite by step {step}. {kept}Lower optim.lr.")
            progress_monitor.advance(progress)
            if _is_due(step, training.log_freq, steps):
                progress_monitor.log(step)
            if _is_due(step, training.eval_freq, steps):
                progress_monitor.evaluate(step, state.ema)
            if _is_due(step, training.snapshot_freq, steps):
                metadata = replace(metadata, step=step)
                path = directory / workdir.CHECKPOINTS
                checkpoints.save(path, metadata, state, training.keep_checkpoints)
    return metadata, state.ema


def _is_due(step: int, period: int, steps: range) -> bool:
    return step % period < steps.step or step == steps.stop


def _iterate_batches(
    config: FrozenConfigDict, data: Dataset, size: int, steps: range
) -> Iterator[jax.Array]:
    """Yields each call's slices on this host, of shape (devices, steps, local batch, *image)."""
    batch_size, host_count = config.training.batch_size, jax.process_count()
    indices = range(steps.start * batch_size, steps.stop * batch_size, steps.step * batch_size)
    shard = pipeline.HostShard(batch_size // host_count, jax.process_index(), host_count)
    for slices in pipeline.iterate_batches(
        data.splits["train"], size, config.data.random_flip, config.seed, indices, shard
    ):
        by_step = slices.reshape(steps.step, devices.get_device_count(), -1, *slices.shape[1:])
        yield devices.scatter(by_step.swapaxes(0, 1))
