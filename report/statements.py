"""The text of a posterior run: its settings, headline figures, cautions and tables."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..correlated_noise import FREQUENCIES
from ..ct_io.volume import Volume
from ..models.prior import Prior
from ..operators.noise import PhotonNoise
from ..posterior.base import MeasurementModel
from ..posterior.linear import LinearModel
from ..posterior.options import RunOptions
from ..posterior.scanner_noise import ScannerNoiseModel
from ..posterior.threshold_rule import MIN_NOISE_HU, ThresholdRuleModel
from ..posterior.white_noise import WhiteNoiseModel
from ..regions import RegionRow
from ..storage.calibrations import StoredCalibration
from ..uncertainty import get_minimum_sample_count
from .table import Table

type Values = Sequence[Mapping[str, Any]]
"""JSON values by name, for each slice."""

_MAX_RESIDUAL = 1.3
_MAX_DOSE_RATIO = 2.0
_MAX_TRAINED_NOISE_HU = 150.0  # Of the correlated noise that training shows a network.
_HEADLINES = {
    "total_noise_hu": ("Measured noise", "{:.1f} HU"),
    "estimated_noise_hu": ("Noise to remove", "{:.1f} HU"),
    "removed_hu": ("Removed in the body, RMS", "{:.1f} HU"),
    "dose_fraction": ("The maps estimate", "full dose, if this scan had {:.0%} of it"),
    "residual": ("Residual ÷ stated noise", "{:.2f}"),
    "psnr_input": ("PSNR of the input", "{:.2f} dB"),
    "psnr_mean": ("PSNR of the mean", "{:.2f} dB"),
    "psnr_total_variation": ("PSNR of tuned total variation", "{:.2f} dB"),
    "ssim_mean": ("SSIM of the mean", "{:.3f}"),
    "std_over_error": ("Std ÷ error in the body", "{:.2f}"),
    "coverage": ("Truth within the outer quantiles", "{:.1%}"),
    "calibrated_coverage": ("Truth within the calibrated bounds", "{:.1%}"),
    "radius_hu": ("Distance of a new sample to the truth", "{:.1f} HU"),
}
_NOISE_SOURCES = {
    "estimated": "estimated from the scan",
    "spectrum": "from the given spectrum",
    "phantom": "of the phantom's spectrum",
}


def format_headlines(metrics: Mapping[str, Any]) -> dict[str, str]:
    return {
        label: template.format(metrics[name])
        for name, (label, template) in _HEADLINES.items()
        if metrics.get(name) is not None
    }


def describe_run(prior: Prior, model: MeasurementModel, options: RunOptions) -> dict[str, str]:
    sampler = options.sampler
    method = f"{sampler.method}, {sampler.steps} steps" if sampler.steps else sampler.method
    if not sampler.num_samples:
        method = "none: the posterior mean alone"
    return {
        "Prior": prior.name,
        **describe_measurement(model, options.measurement.is_simulated),
        "Sampler": f"{method}, {sampler.dtype}",
        "Samples": str(sampler.num_samples),
        "Seed": str(options.seed),
    }


def describe_measurement(model: MeasurementModel, is_simulated: bool) -> dict[str, str]:
    origin = "added by simulation" if is_simulated else "as stated"
    match model:
        case WhiteNoiseModel():
            return {"Noise": f"white, {model.noise_hu:g} HU, {origin}"}
        case ScannerNoiseModel():
            text = {"Noise": f"a scanner's, {_NOISE_SOURCES[model.noise_source]}"}
            if isinstance(model, ThresholdRuleModel):
                text["Target"] = "the scan with at most 20 HU of noise"
            elif model.dose_fraction:
                text["Target"] = f"the scan at {1 / model.dose_fraction:.3g} times its dose"
            else:
                text["Target"] = "the scan without the noise of that spectrum"
            if is_simulated:
                text["Simulated low dose"] = f"{_describe_dose(model)}, {model.kernel} kernel"
            return text
        case LinearModel(operator, noise, fields):
            name = fields["operator"]
            if name == "radon":
                beam = "fan" if np.isfinite(fields.get("source_mm", np.inf)) else "parallel"
                name = f"radon, {beam} beam, {operator.data_shape[0]} views"
            if isinstance(noise, PhotonNoise):
                level = f"{noise.photons:,.0f} photons a ray"
            else:
                level = f"white, {noise.std:g}{' HU' * ('noise_hu' in fields)}"
            return {"Operator": name, "Noise": f"{level}, {origin}"}
    raise TypeError(f"{type(model).__name__} has no description.")


def _describe_dose(model: ScannerNoiseModel) -> str:
    if model.photons:
        return f"{model.photons:,.0f} photons a ray"
    if model.low_dose_hu:
        return f"{model.low_dose_hu:g} HU"
    return f"{model.dose_fraction:g} of each slice's own"


def list_setting_cautions(prior: Prior, options: RunOptions, volume: Volume) -> list[str]:
    """Returns the cautions that are known before sampling."""
    cautions, count = [], options.sampler.num_samples
    min_count = max(map(get_minimum_sample_count, options.quantile_levels), default=0)
    if count < min_count:
        cautions.append(
            f"The outer quantiles need {min_count} samples. The whole range of {count} holds a "
            f"new sample only {(count - 1) / (count + 1):.0%} of the time."
        )
    if volume.has_known_spacing and prior.metadata.pixel_range_mm:
        low, high = prior.metadata.pixel_range_mm
        if not all(low <= size <= high for size in volume.spacing_mm):
            cautions.append(
                f"The pixels are {volume.spacing_mm[0]:.3g} × {volume.spacing_mm[1]:.3g} mm, but "
                f"the prior was trained on {low:.2f} to {high:.2f} mm. Its maps may be biased."
            )
    if options.sampler.entry.caution:
        cautions.append(options.sampler.entry.caution)
    return cautions


def list_diagnostic_cautions(diagnostics: Values) -> list[str]:
    """Returns the cautions that follow from the diagnostics of all slices."""
    residual, noise_hu = (
        max(values.get(name, np.nan) for values in diagnostics)
        for name in ("residual", "estimated_noise_hu")
    )
    cautions = []
    if residual > _MAX_RESIDUAL:
        cautions.append(
            f"Samples miss the data by up to {residual:.1f} times the stated noise, where 1 is "
            "right. Check the geometry, the units and the noise level before trusting the maps."
        )
    if noise_hu <= MIN_NOISE_HU:
        cautions.append(
            f"The noise to remove is at most {MIN_NOISE_HU:g} HU. So the mean nearly equals the "
            "input, and intervals are narrow."
        )
    if noise_hu > _MAX_TRAINED_NOISE_HU:
        cautions.append(
            f"Noise of over {_MAX_TRAINED_NOISE_HU:g} HU is beyond the scanner noise that the "
            "prior has seen."
        )
    return cautions


def list_dose_cautions(assumed_fraction: float | None, measured_fraction: float) -> list[str]:
    """Compares a run's dose fraction with the one that its truth shows."""
    if (
        not assumed_fraction
        or 1 / _MAX_DOSE_RATIO < measured_fraction / assumed_fraction < _MAX_DOSE_RATIO
    ):
        return []
    return [
        f"The truth has {measured_fraction:.2f} of the input's noise variance, but the maps assume "
        f"{assumed_fraction:.2f}, which lowers their scores. Set measurement.dose_fraction."
    ]


def build_noise_tables(
    slice_indices: Sequence[int], diagnostics: Values, pixel_mm: float
) -> list[Table]:
    """Returns the estimated noise of each slice and its mean spectrum, if it was estimated."""
    if "noise_amplitude" not in diagnostics[0]:
        return []
    names = ("total_noise_hu", "estimated_noise_hu", "removed_hu")
    levels = [
        (str(index), *(f"{values[name] or 0:.1f}" for name in names))
        for index, values in zip(slice_indices, diagnostics, strict=True)
    ]
    power = np.mean([np.square(values["noise_amplitude"]) for values in diagnostics], axis=0)
    return [
        Table(
            "Noise in the body, RMS in HU",
            ("Slice", "Measured noise", "Noise to remove", "Input − mean"),
            levels,
        ),
        Table(
            "The noise's power by cycles per mm, where white noise has 1",
            [f"{frequency:.2f}" for frequency in FREQUENCIES[:12:2] / pixel_mm],
            [[f"{value:.2f}" for value in power[:12:2]]],
        ),
    ]


def build_spectrum_table(spectra: Mapping[str, Sequence[float]]) -> Table:
    """Takes the result of `low_dose.scores.average_noise_power`."""
    (_, frequencies), *powers = spectra.items()
    return Table(
        "Noise power spectra in uniform tissue, in HU² mm², by cycles per mm",
        ["Image", *(f"{frequency:.2f}" for frequency in frequencies[1:12])],
        [[name.title(), *(f"{x:,.1f}" for x in power[1:12])] for name, power in powers],
    )


def describe_guarantees(stored: StoredCalibration) -> dict[str, str]:
    measurement = f"The calibration's scans were measured in this way. {stored.measured_as}."
    return stored.calibration.statements() | {"measurement": measurement}


def list_calibration_cautions(stored: StoredCalibration, predictions: Values) -> list[str]:
    features = [p["unlike_calibration"] for p in predictions if p["unlike_calibration"]]
    if len(features) <= stored.calibration.request.alpha * len(predictions):
        return []
    return [
        f"{len(features)} of {len(predictions)} slices are unlike the calibration's scans, most "
        f"often in {max(sorted(features), key=features.count)}. The guarantees may not hold for "
        "this scan."
    ]


def build_calibration_tables(slice_indices: Sequence[int], predictions: Values) -> list[Table]:
    by_slice = list(zip(map(str, slice_indices), predictions, strict=True))
    realism_rows = [
        (
            index,
            _format_cell(values["radius_hu"], ".1f"),
            _format_cell(values.get("unrealistic_share"), ".0%"),
            _format_cell(values.get("unrealistic_share_bound"), ".0%"),
            values["unlike_calibration"] or "no",
        )
        for index, values in by_slice
    ]
    realism_columns = ("Radius, HU", "Samples flagged", "Bound on that rate")
    return [
        Table(
            "Distance and realism",
            ("Slice", *realism_columns, "Unlike the calibration"),
            realism_rows,
        ),
    ]


def build_region_tables(rows: Sequence[RegionRow]) -> list[Table]:
    """Returns a table of the 3-D regions, and one of their slices if any has several."""
    depends_on_prior = any(row.interval_depends_on_prior for row in rows)
    interval = (
        "from the samples, so it depends on the prior" if depends_on_prior else "needs no prior"
    )
    formatters: dict[str, Callable[[RegionRow], str]] = {
        "Label": lambda row: str(row.label),
        "Slice": lambda row: _format_cell(row.slice, "d"),
        "Voxels": lambda row: f"{row.voxel_count:,}",
        "Volume, ml": lambda row: _format_cell(row.volume_ml, ",.2f"),
        "Input mean": lambda row: f"{row.input_mean_hu:.1f}",
        "Posterior mean": lambda row: f"{row.posterior_mean_hu:.1f}",
        f"90% interval ({interval})": lambda row: _format_interval(row.lower_hu, row.upper_hu),
        "Samples' interval": lambda row: _format_interval(row.sample_lower_hu, row.sample_upper_hu),
        "Calibrated interval": lambda row: _format_interval(
            row.calibrated_lower_hu, row.calibrated_upper_hu
        ),
        "Contrast to ring": lambda row: _format_cell(
            row.posterior_contrast_hu if depends_on_prior else row.input_contrast_hu, ".1f"
        ),
        "Its interval": lambda row: _format_interval(row.contrast_lower_hu, row.contrast_upper_hu),
        "Flag": lambda row: "changed by the prior" if row.changed_by_prior else "",
    }
    volume_rows = [row for row in rows if row.slice is None]
    slice_rows = [row for row in rows if row.slice is not None]
    groups = {"Labelled regions by slice, in HU": slice_rows}
    if len(slice_rows) > len(volume_rows):
        groups = {"Labelled regions in 3-D, in HU": volume_rows} | groups
    tables = []
    for heading, group in groups.items():
        cells = {name: list(map(format_row, group)) for name, format_row in formatters.items()}
        cells = {name: column for name, column in cells.items() if any(column)}
        tables.append(Table(heading, list(cells), list(zip(*cells.values(), strict=True))))
    return tables


def _format_interval(lower: float | None, upper: float | None) -> str:
    return "" if lower is None else f"{lower:.1f} to {upper:.1f}"


def _format_cell(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)
