"""The mean HU of lesions after denoising: inserted discs, and real lesions with label maps."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ctsde.ct_io.scans import find_scans, read_labels
from ctsde.ct_io.volume import Volume

from . import common

NOISES = {
    "White, 40 HU": {"measurement.noise_hu": 40},
    "White, 160 HU": {"measurement.noise_hu": 160},
    "Blind, 50 HU": {"measurement.low_dose_hu": 50, "measurement.dose_fraction": 0.1},
}
_DIAMETERS_MM, _CONTRASTS_HU = (10, 15), (20, 30, 40)
_DISCS_PER_SLICE = 6
_MIN_DISTANCE_MM = 25.0
_SCANNER_BLUR_MM = 0.6
_INNER_FRACTION = 0.7  # Of a disc's radius.
COLUMNS = (
    "Lesions",
    "Error of the input, HU",
    "Of the mean, HU",
    "Ratio",
    "Pixels in their interval",
    "Mean HU in its interval",
)


class RegionScore(NamedTuple):
    """Errors of a region's mean HU, and coverage by the samples' 5 to 95% intervals."""

    input_error_hu: float
    mean_error_hu: float
    pixel_coverage: float
    is_mean_covered: bool


def score_region(case: common.Case, mask: np.ndarray) -> RegionScore:
    truth = case.truth[mask]
    lower, upper = (bound[mask] for bound in case.maps.quantiles.values())
    bounds = np.quantile(case.samples[:, mask].mean(1), (0.05, 0.95), method="weibull")
    return RegionScore(
        np.mean(case.given[mask] - truth),
        np.mean(case.maps.mean[mask] - truth),
        np.mean((lower <= truth) & (truth <= upper)),
        bounds[0] <= truth.mean() <= bounds[1],
    )


def summarize_scores(scores: Sequence[RegionScore]) -> tuple:
    """Returns the cells of `COLUMNS`. Errors are RMS over the regions."""
    values = np.array(scores, float)
    input_error, mean_error = np.sqrt(np.mean(values[:, :2] ** 2, 0)).tolist()
    coverages = (f"{coverage:.0%}" for coverage in values[:, 2:].mean(0))
    return len(scores), input_error, mean_error, mean_error / input_error, *coverages


def find_disc_sites(volume: Volume, count: int = _DISCS_PER_SLICE) -> np.ndarray:
    """Returns each pixel's distance in mm from each of the most uniform sites in soft tissue."""
    pixel_mm, smooth = volume.spacing_mm[0], ndimage.gaussian_filter(volume.hu[0], 2)
    size = round(18 / pixel_mm)
    local_range = ndimage.maximum_filter(smooth, size) - ndimage.minimum_filter(smooth, size)
    local_range[(smooth < 20) | (smooth > 200)] = np.inf
    distances = []
    for _ in range(count):
        centre = np.unravel_index(local_range.argmin(), smooth.shape)
        distances.append(pixel_mm * np.hypot(*(np.indices(smooth.shape).T - centre).T))
        local_range[distances[-1] < _MIN_DISTANCE_MM] = np.inf
    return np.array(distances)


def insert_discs(volume: Volume, masks: np.ndarray, contrasts_hu: np.ndarray) -> Volume:
    added = np.tensordot(contrasts_hu, masks, 1).astype(np.float32)
    blurred = ndimage.gaussian_filter(added, _SCANNER_BLUR_MM / volume.spacing_mm[0])
    return replace(volume, hu=volume.hu + blurred)


def discs(flags: Namespace) -> None:
    volumes = common.load_slices(flags.data / flags.split, common.TWO_SLICES)
    sites = [find_disc_sites(volume) for volume in volumes]
    signs = np.resize([1, -1], _DISCS_PER_SLICE)

    def compute_rows(noise: str) -> Iterator[tuple]:
        all_scores, all_retained = [], []
        for seed, (diameter, contrast) in enumerate(product(_DIAMETERS_MM, _CONTRASTS_HU)):
            contrasts = np.roll(signs, seed) * contrast
            truths = [
                insert_discs(volume, distances <= diameter / 2, contrasts)
                for volume, distances in zip(volumes, sites, strict=True)
            ]
            cases = common.simulate_cases(flags, truths, NOISES[noise] | {"seed": seed})
            scores = [
                score_region(case, mask)
                for case, distances in zip(cases, sites, strict=True)
                for mask in distances <= _INNER_FRACTION * diameter / 2
            ]
            errors = np.array([score.mean_error_hu - score.input_error_hu for score in scores])
            retained = 1 + np.mean(errors.reshape(-1, _DISCS_PER_SLICE) / contrasts)
            all_scores += scores
            all_retained.append(retained)
            yield (
                noise,
                f"{diameter} mm, ±{contrast} HU",
                f"{retained:.0%}",
                *summarize_scores(scores),
            )
        yield noise, "All", f"{np.mean(all_retained):.0%}", *summarize_scores(all_scores)

    common.print_table(
        "Discs in uniform soft tissue, over their inner 70%",
        ("Noise", "Disc", "Contrast retained", *COLUMNS),
        (row for noise in ("White, 40 HU", "Blind, 50 HU") for row in compute_rows(noise)),
    )


def read_lesion_slices(data_directory: Path) -> tuple[list[Volume], list[np.ndarray]]:
    """`lesions/` holds label maps for the scans of the same names in `calibration/`."""
    volumes, label_maps = [], []
    for path in sorted((data_directory / "lesions").glob("*.nii*")):
        volume = find_scans(data_directory / "calibration" / path.name)[0].read()
        for hu, labels in zip(volume.hu, read_labels(path, volume), strict=True):
            if labels.any():
                volumes.append(Volume.from_array(hu, volume.spacing_mm))
                label_maps.append(labels)
    return volumes, label_maps


def real_lesions(flags: Namespace) -> None:
    volumes, label_maps = read_lesion_slices(flags.data)

    def compute_row(noise: str) -> tuple:
        scores = [
            score_region(case, labels == label)
            for case, labels in zip(
                common.simulate_cases(flags, volumes, NOISES[noise]), label_maps, strict=True
            )
            for label in np.unique(labels[labels > 0])
        ]
        return noise, *summarize_scores(scores)

    common.print_table("Real lesions", ("Noise", *COLUMNS), map(compute_row, NOISES))


if __name__ == "__main__":
    common.run_parts(__doc__, discs, real_lesions)
