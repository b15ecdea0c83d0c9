"""`denoise` and `reconstruct`: posterior sampling with the results in memory."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..commands import calibration_settings, scans
from ..commands.job import Job
from ..commands.plans import build_sampling_plan
from ..commands.progress import Progress
from ..commands.scheduling import sample_slices
from ..ct_io.geometry import VoxelGrid
from ..ct_io.volume import Volume
from ..errors import require
from ..operators.base import LinearOperator
from ..operators.noise import Noise
from ..posterior.linear import LinearModel
from ..storage.calibrations import StoredCalibration
from . import inputs
from .calibrations import Calibration
from .inputs import ImageInput, PathInput, Spacing
from .priors import DenoiserFunction, convert_prior
from .results import Posterior, SliceStack
from .settings import load_settings

type Statistics = Mapping[str, Callable[[np.ndarray], Any]]

_PROGRESS_DELAY_S = 2.0


def denoise(
    hu: ImageInput,
    noise_hu: float | None = None,
    *,
    dose_fraction: float | None = None,
    num_samples: int | None = None,
    seed: int | None = None,
    spacing_mm: Spacing = None,
    labels: ImageInput | None = None,
    reference: ImageInput | None = None,
    calibration: Calibration | PathInput | None = None,
    statistics: Statistics | None = None,
    prior: DenoiserFunction | None = None,
    config: PathInput = "small",
    checkpoint: PathInput | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Posterior:
    """Samples the posterior of a noisy scan, as `--mode=posterior` does.

    Args:
        hu: The scan: a result of `load_scan`, a path, a nibabel image, or an array in HU of shape
            (rows, columns) or (slices, rows, columns).
        noise_hu: The standard deviation of white noise. Without it, the noise is estimated.
        dose_fraction: For estimated noise, the scan's dose divided by that of the scan to
            estimate, if not 0.2.
        num_samples: The number of samples of each slice, if not 32. 0 gives the mean alone.
        seed: The seed of all random draws, if not 0.
        spacing_mm: The pixel size, or the distance between rows and between columns, for a scan
            that has none. Without it, 1 mm is used.
        labels: A label map on the scan's grid, for `Posterior.regions`.
        reference: The true scan on the same grid, against which `Posterior.metrics` scores.
        calibration: A result of `calibrate`, or what `--calibration` takes. It adds calibrated
            bounds, and supplies every setting that the call leaves unset.
        statistics: Functions by name, from one sample of shape (rows, columns) in HU to a number
            or an array. `Posterior.statistics` has their value for each sample.
        prior: A result of `load_prior`, or any JAX function (hu, sigma_hu) -> hu that estimates
            the clean image under white noise. It replaces `checkpoint`.
        config: A preset's name or a config file.
        checkpoint: A training workdir or its prior.npz. Without it, the bundled prior.
        overrides: Config keys and their values, like `{"sampling.method": "euler"}`.

    Raises:
        UserError: If an input or a setting is not usable.
    """
    keywords = {"measurement.noise_hu": noise_hu, "sampling.num_samples": num_samples, "seed": seed}
    keywords["measurement.dose_fraction"] = dose_fraction
    loaded, arguments = load_settings(config, checkpoint, overrides, keywords)
    volume, stored = inputs.convert_scan(hu, spacing_mm), None
    if calibration is not None:
        if not isinstance(calibration, Calibration):
            calibration = Calibration.load(calibration)
        stored = calibration.stored
        loaded, arguments = calibration_settings.adopt_settings(stored, loaded, arguments)
    plan = build_sampling_plan(
        loaded,
        arguments,
        stored.prior_id if stored else "",
        prior=None if prior is None else convert_prior(prior, volume.hu.shape[1:]),
    )
    require(
        plan.options.measurement.model_name != "linear",
        "For another operator, or a method for any operator, call ctsde.reconstruct.",
    )
    scan = scans.open_volume(plan, volume)
    job = _build_job(scan, labels, reference, stored)
    is_one_image = not isinstance(hu, inputs.SCAN_TYPES) and np.ndim(hu) == 2  # type: ignore[arg-type]
    return _run_job(job, statistics or {}, is_one_image)


def reconstruct(
    data: ArrayLike,
    operator: LinearOperator,
    noise: Noise,
    *,
    num_samples: int | None = None,
    seed: int | None = None,
    spacing_mm: Spacing = None,
    labels: ImageInput | None = None,
    reference: ImageInput | None = None,
    statistics: Statistics | None = None,
    prior: DenoiserFunction | None = None,
    config: PathInput = "small",
    checkpoint: PathInput | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Posterior:
    """Samples the posterior of data = operator(image in HU) + noise.

    Args:
        data: One slice's measurement of shape `operator.data_shape`, or a stack of them.
        operator: The linear operator H, from `ctsde.operators`.
        noise: The noise model, from `ctsde.operators.noise`.

    The keywords are those of `denoise`. They describe the reconstructed image.

    Raises:
        UserError: If an input or a setting is not usable.
    """
    keywords = {"sampling.num_samples": num_samples, "seed": seed}
    loaded, arguments = load_settings(config, checkpoint, overrides, keywords)
    converted = None if prior is None else convert_prior(prior, operator.shape)
    plan = build_sampling_plan(loaded, arguments, model_name="linear", prior=converted)
    data = np.asarray(data)
    is_one_image = data.ndim <= len(operator.data_shape)
    grid = VoxelGrid.of_array(operator.shape if is_one_image else (len(data), *operator.shape))
    volume = inputs.convert_scan(scans.build_empty_volume(grid), spacing_mm)
    volume = volume.apply_pixel_size(plan.options.measurement.pixel_mm)
    fields = {"operator": type(operator).__name__}
    model = LinearModel(operator, noise, fields, plan.options.measurement.check_data)
    scan = scans.OpenedScan(plan, volume, model, data[None] if is_one_image else data)
    return _run_job(_build_job(scan, labels, reference, None), statistics or {}, is_one_image)


def _build_job(
    scan: scans.OpenedScan,
    labels: ImageInput | None,
    reference: ImageInput | None,
    stored: StoredCalibration | None,
) -> Job:
    volume: Volume = scan.volume
    return Job(
        scan,
        scan_seed=0,
        slice_indices=range(len(volume.hu)),
        labels=None if labels is None else inputs.convert_labels(labels, volume),
        stored_calibration=stored,
        reference=None if reference is None else inputs.convert_reference(reference, volume),
    )


def _run_job(job: Job, statistics: Statistics, is_one_image: bool) -> Posterior:
    job.validate()
    shape = job.scan.observations.image_shape
    for name, function in statistics.items():
        require(callable(function), f"statistics[{name!r}] must be a function of an image {shape}.")
    require(
        job.has_samples or not statistics,
        "statistics are functions of the samples, but num_samples is 0. Give 2 or more.",
    )
    slices = SliceStack(len(job.slice_indices))
    values: dict[str, list] = {name: [] for name in statistics}
    fast_setting = "" if job.stored_calibration else 'config="fast"'
    progress = Progress(job.scan.plan, fast_setting, _PROGRESS_DELAY_S)
    results = sample_slices(
        job,
        job.slice_indices,
        lambda index, result: (job.reduce_slice(index, result), result.samples),
        progress.update,
    )
    with progress.show_bar(len(job.slice_indices)), closing(results):
        for _, (reduced, samples) in results:
            slices.append(*reduced)
            for name, function in statistics.items():  # The user's functions run in their thread.
                values[name].append([np.array(function(image.copy())) for image in samples])
    by_sample = {name: np.swapaxes(by_slice, 0, 1) for name, by_slice in values.items()}
    return Posterior.from_slices(job, slices, by_sample, is_one_image)
