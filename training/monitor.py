"""Training output: a progress bar, TensorBoard curves and preview images."""

import json
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
from tensorboardX import SummaryWriter
from tqdm import tqdm

from ..losses import Progress
from ..models.network import Params
from ..report import image_grid
from ..storage.atomic import write_json
from .objective import TrainingObjective

OUTPUT_DIRECTORIES = ("tensorboard", "previews")
_LOSSES_FILE_NAME = "last_losses.json"


def read_last_losses(workdir: Path) -> dict[str, float]:
    """Returns the last logged losses, or {} if the file is invalid: only sweeps need them."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads((workdir / OUTPUT_DIRECTORIES[0] / _LOSSES_FILE_NAME).read_bytes()))
    return {}


class Monitor:
    """Reports the progress of a training run.

    Args:
        workdir: The run's output directory.
        training_objective: Computes the validation loss and the previews.
        slices: The slices for both, in HU.
        has_validation_split: Whether `slices` are held out. Their loss is logged only if so.
        steps: The training steps that remain.
    """

    def __init__(
        self,
        workdir: Path,
        training_objective: TrainingObjective,
        slices: np.ndarray,
        has_validation_split: bool,
        steps: range,
    ) -> None:
        log_directory, self._preview_directory = (
            workdir.absolute() / name for name in OUTPUT_DIRECTORIES
        )
        self._preview_directory.mkdir(exist_ok=True)
        self._writer = SummaryWriter(str(log_directory), purge_step=steps.start + 1, flush_secs=10)
        self._progress_bar = tqdm(
            desc="Training", initial=steps.start, total=steps.stop, unit="step"
        )
        self._validate = jax.jit(training_objective.validate)
        self._slices, self._has_validation_split = slices, has_validation_split
        self._pending: list[Progress] = []
        self._last_losses: dict[str, float] = {}

    def advance(self, progress: Progress) -> None:
        self._pending.append(progress)
        self._progress_bar.update(len(progress.loss))

    def log(self, step: int) -> None:
        loss, gradient_norm = np.concatenate(self._pending, axis=1).mean(axis=1)
        self._pending.clear()
        self._writer.add_scalar("gradient_norm", gradient_norm, step)
        self._log_loss("train", loss, step)

    def evaluate(self, step: int, params: Params) -> None:
        loss, noisy, denoised = jax.device_get(self._validate(params, self._slices))
        if self._has_validation_split:
            self._log_loss("validation", loss, step)
        grid = image_grid.build_grid(images[1::4] for images in (self._slices, noisy, denoised))
        self._writer.add_image("clean, noisy and denoised", grid, step, dataformats="HWC")
        image_grid.save_grid(self._preview_directory / f"{step:07d}.png", grid)

    def close(self) -> None:
        self._progress_bar.close()
        self._writer.close()
        write_json(Path(self._writer.logdir) / _LOSSES_FILE_NAME, self._last_losses)

    def _log_loss(self, name: str, loss: float, step: int) -> None:
        self._writer.add_scalar(f"loss/{name}", loss, step)
        self._last_losses[f"{name}_loss"] = float(loss)
        self._progress_bar.set_postfix(self._last_losses, refresh=False)


class NullMonitor(Monitor):
    """A monitor without output, for every host except host 0."""

    def _do_nothing(self, *arguments: object) -> None:
        pass

    __init__ = advance = log = evaluate = close = _do_nothing  # type: ignore[assignment]
