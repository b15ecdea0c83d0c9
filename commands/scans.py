"""Opens a scan or a measurement file as the arguments of `sample_slice`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..ct_io import measurements, spectrum_file
from ..ct_io.checks import check_size
from ..ct_io.geometry import VoxelGrid
from ..ct_io.scans import Scan, find_scans
from ..ct_io.volume import Volume
from ..errors import require
from ..low_dose import estimation, patches, spectra
from ..operators.builders import Fields, build_noise, build_operator
from ..operators.registry import OPERATORS
from ..posterior.base import MeasurementModel, Observations
from ..posterior.linear import LinearModel
from ..posterior.options import FRACTION_RULES
from ..posterior.sample_slice import SliceResult, sample_slice, validate_slices
from ..posterior.scanner_noise import FractionV1Model, ScannerNoiseModel
from ..posterior.threshold_rule import ThresholdRuleModel
from ..posterior.white_noise import WhiteNoiseModel
from . import measurement_fields
from .arguments import CommandArguments
from .plans import SamplingPlan


@dataclass(frozen=True)
class OpenedScan:
    """One scan under a plan. `volume` gives the results their grid, and a simulation its truth."""

    plan: SamplingPlan
    volume: Volume
    model: MeasurementModel
    data: np.ndarray

    @property
    def observations(self) -> Observations:
        is_simulated = self.plan.options.measurement.is_simulated
        return Observations(self.data, self.volume.padding, is_simulated, self.volume.spacing_mm)

    def select_slice_indices(self) -> range:
        start, stop = self.plan.arguments.parse_slice_range()
        return range(start, start + len(self.volume.select(start, stop).hu))

    def validate(self, slice_indices: Sequence[int]) -> None:
        prior, options = self.plan.prior, self.plan.options
        validate_slices(prior, self.model, options.sampler, self.observations, slice_indices)

    def sample(
        self, slice_index: int, scan_seed: int = 0, on_progress: Callable[[int], Any] | None = None
    ) -> SliceResult:
        prior, options = self.plan.prior, self.plan.options
        return sample_slice(
            prior,
            self.model,
            options.sampler,
            self.observations,
            slice_index,
            (options.seed, scan_seed),
            on_progress,
        )


def find_inputs(arguments: CommandArguments) -> list[Scan]:
    """Returns the scans under `--input`, or an entry that stands for its measurement file."""
    path = arguments.input_path
    if not arguments.has_measurement_file:
        return find_scans(path, arguments.series)
    require(arguments.series is None, "--series needs a DICOM input. Leave it out.")
    return [Scan(path.stem, (path,), "", NotImplemented)]


def open_scan(plan: SamplingPlan, scan: Scan) -> OpenedScan:
    options, path = plan.options.measurement, scan.files[0]
    if not options.is_simulated and measurement_fields.is_data_file(path, options.operator):
        return _open_measurement_file(plan, path)
    return open_volume(plan, scan.read())


def open_volume(plan: SamplingPlan, volume: Volume) -> OpenedScan:
    """Opens images: clean ones to measure by simulation, or degraded ones."""
    options = plan.options.measurement
    volume = volume.apply_pixel_size(options.pixel_mm)
    if options.model_name == "linear":
        return _open_linear_images(plan, volume)
    if options.model_name == "correlated":
        model = _build_scanner_noise_model(plan, volume)
        slice_spacing_mm = float(np.linalg.norm(volume.geometry.steps[0]))
        model = model.bind_series(volume.hu, volume.padding, slice_spacing_mm)
        return OpenedScan(plan, volume, model, volume.hu)
    assert options.noise_hu is not None
    return OpenedScan(plan, volume, WhiteNoiseModel(options.noise_hu), volume.hu)


def build_linear_model(fields: Fields, check_data: bool = True) -> LinearModel:
    return LinearModel(build_operator(fields), build_noise(fields), fields, check_data)


def build_empty_volume(grid: VoxelGrid) -> Volume:
    """Returns a volume of zeros that takes no memory."""
    hu, padding = (np.broadcast_to(value, grid.shape) for value in (np.float32(0), False))
    return Volume(hu, padding, grid)


def _open_measurement_file(plan: SamplingPlan, path: Path) -> OpenedScan:
    options = plan.options.measurement
    fields, data = measurement_fields.read_measurement(
        options, plan.arguments, path, plan.options.seed
    )
    rank = measurement_fields.get_data_rank(options)
    grid = measurements.grid_of(fields, (*data.shape[:-rank], *fields["shape"]))
    data = data.reshape(-1, *data.shape[-rank:])
    model = build_linear_model(fields, options.check_data)
    return OpenedScan(plan, build_empty_volume(grid), model, data)


def _open_linear_images(plan: SamplingPlan, volume: Volume) -> OpenedScan:
    options, arguments, output_volume = plan.options.measurement, plan.arguments, volume
    if not options.is_simulated:
        require(
            OPERATORS[options.operator].has_image_data,
            f"A measurement by {options.operator} comes as a .npz or .npy file. "
            "If this is a clean scan, add --simulate.",
        )
        has_kernel = arguments.kernel or "measurement.blur_pixels" in arguments.overridden
        require(
            options.operator != "blur" or has_kernel,
            "A blurred scan needs its --kernel, or measurement.blur_pixels for a Gaussian one.",
        )
        if options.operator == "downsample":
            output_volume = build_empty_volume(_upsample_grid(volume.geometry, options.factor))
    shape = output_volume.geometry.matrix
    fields = measurement_fields.derive_fields(options, shape, plan.options.seed)
    if options.operator == "radon":
        row_mm, column_mm = volume.spacing_mm
        require(abs(row_mm / column_mm - 1) < 1e-3, "radon needs square pixels. Resample the scan.")
        fields["pixel_mm"] = row_mm
    fields |= measurement_fields.read_stated_fields(options, arguments, volume)
    return OpenedScan(
        plan, output_volume, build_linear_model(fields, options.check_data), volume.hu
    )


def _upsample_grid(grid: VoxelGrid, factor: int) -> VoxelGrid:
    """Returns the same field of view, with `factor` times as many rows and columns."""
    steps = grid.steps / np.array([[1], [factor], [factor]])
    origins = grid.origins - (factor - 1) / 2 * (steps[1] + steps[2])
    matrix = (grid.matrix[0] * factor, grid.matrix[1] * factor)
    upsampled = replace(grid, origins=origins, steps=steps, matrix=matrix)
    check_size(upsampled.shape)
    return upsampled


def _build_scanner_noise_model(plan: SamplingPlan, volume: Volume) -> ScannerNoiseModel:
    options, arguments = plan.options.measurement, plan.arguments
    pixel_mm = float(np.mean(volume.spacing_mm))
    model = ScannerNoiseModel(
        str(options.low_frequencies),
        options.dose_fraction,
        photons=options.photons,
        low_dose_hu=options.low_dose_hu,
        kernel=options.kernel if options.is_simulated else None,
        pixel_mm=pixel_mm,
    )
    if options.dose_rule == "threshold":
        model = ThresholdRuleModel(**vars(model), trial_sample=bool(options.trial_sample))
    elif options.dose_rule == "fraction_v1":
        model = FractionV1Model(**vars(model))
    if arguments.noise_spectrum:
        require(
            volume.has_known_spacing,
            "--noise_spectrum is in cycles per mm, but the scan has no pixel spacing. "
            "Give --config.measurement.pixel_mm.",
        )
        spectrum = spectra.from_spectrum(*spectrum_file.read(arguments.noise_spectrum), pixel_mm)
        return replace(model, noise_source="spectrum", spectrum=spectrum)
    if arguments.noise_phantom:
        first, *others = find_scans(arguments.noise_phantom)
        require(not others, "--noise_phantom holds several scans. Give one.")
        phantom = first.read()
        if not phantom.has_known_spacing:
            phantom = phantom.apply_pixel_size(options.pixel_mm)
        require(
            phantom.has_known_spacing == volume.has_known_spacing,
            "Only one of the scan and --noise_phantom has a pixel spacing. "
            "Give --config.measurement.pixel_mm for the other.",
        )
        phantom_mm, has_ramp = float(np.mean(phantom.spacing_mm)), model.low_frequencies == "ramp"
        patch_size = patches.DEFAULT_PATCH_SIZE
        if options.dose_rule in FRACTION_RULES:
            patch_size = patches.select_patch_size(phantom_mm, phantom.hu.shape[1:])
        spectrum = estimation.estimate_phantom_spectrum(
            phantom.hu, phantom.padding, phantom_mm, pixel_mm, has_ramp, patch_size
        )
        return replace(model, noise_source="phantom", spectrum=spectrum)
    return model
