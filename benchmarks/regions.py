"""How often the 90% intervals of regions.csv hold a region's true mean HU and contrast."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax.tree_util import Partial
from scipy import ndimage

import ctsde
from ctsde.commands.scans import open_volume
from ctsde.ct_io.scans import find_scans
from ctsde.ct_io.volume import Volume
from ctsde.metrics import compute_body_mask
from ctsde.sde_lib import Image, Scalar

from . import common
from .lesions import NOISES, read_lesion_slices

type Row = dict[str, Any]

_DRAW_COUNT = 4
_CROP_SIZE = 64
_SLICE_PROFILE = np.array([0.5, 1, 1, 0.5]) / np.sqrt(2.5)  # Correlations of 0.8, 0.4 and 0.1.
_BOX_SHAPE = (6, 12, 12)
_COLUMNS = ("Noise", "Intervals", "Mean HU held", "Median width, HU")


def _return_input(x: Image, sigma: Scalar, noise_model: Any = None) -> Image:
    return x


def _simulate_noise(
    flags: Namespace, volume: Volume, noise: str, seed: Sequence[int]
) -> np.ndarray:
    model = open_volume(common.build_plan(flags, NOISES[noise]), volume).model
    rng = np.random.default_rng(seed)
    return np.array([model.simulate(hu, rng) - hu for hu in volume.hu])


def _compute_rows(noisy: Volume, labels: np.ndarray, noise: str, **keywords: Any) -> list[Row]:
    noise_hu = NOISES[noise].get("measurement.noise_hu")
    return ctsde.denoise(noisy, noise_hu, labels=labels, **keywords).regions


def _get_fast_keywords() -> dict[str, Any]:
    """The default interval does not read the prior, so a denoiser without cost stands in."""
    bundled = ctsde.load_prior()
    prior = replace(bundled.prior, denoiser=Partial(_return_input), is_learned=False)
    overrides = {"sampling.steps": 2}
    return {"prior": replace(bundled, prior=prior), "num_samples": 2, "overrides": overrides}


def _list_true_means(
    rows: list[Row], truth: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[Row, float]]:
    return ((row, truth[labels == row["label"]].mean()) for row in rows if row["slice"] is None)


def _summarize_intervals(pairs: Sequence[tuple[Row, float]], prefix: str = "") -> tuple:
    lower, upper, truth = np.transpose(
        [(row[f"{prefix}lower_hu"], row[f"{prefix}upper_hu"], mean) for row, mean in pairs]
    )
    coverage = np.mean((lower <= truth) & (truth <= upper))
    return len(pairs), f"{coverage:.1%}", f"{np.median(upper - lower):.1f}"


def lesions(flags: Namespace) -> None:
    volumes, label_maps = read_lesion_slices(flags.data)
    keywords = _get_fast_keywords()

    def compute_row(noise: str) -> tuple:
        pairs: list = []
        for index, (volume, labels) in enumerate(zip(volumes, label_maps, strict=True)):
            for draw in range(_DRAW_COUNT):
                noisy = volume.hu + _simulate_noise(flags, volume, noise, (index, draw))
                rows = _compute_rows(replace(volume, hu=noisy), labels, noise, **keywords)
                pairs += _list_true_means(rows, volume.hu[0], labels)
        return noise, *_summarize_intervals(pairs)

    common.print_table("The default interval, real lesions", _COLUMNS, map(compute_row, NOISES))


def sampled_lesions(flags: Namespace) -> None:
    """Samples a crop around each lesion, with the noise simulated on the whole slice."""
    volumes, label_maps = read_lesion_slices(flags.data)

    def compute_row(noise: str) -> tuple:
        pairs: list = []
        for index, (volume, labels) in enumerate(zip(volumes, label_maps, strict=True)):
            noisy = (volume.hu + _simulate_noise(flags, volume, noise, (index, 0)))[0]
            for label in np.unique(labels[labels > 0]):
                centre = np.array(ndimage.center_of_mass(labels == label), int)
                start = np.clip(centre - _CROP_SIZE // 2, 0, np.array(labels.shape) - _CROP_SIZE)
                box = tuple(slice(first, first + _CROP_SIZE) for first in start)
                crop, mask = Volume.from_array(noisy[box], volume.spacing_mm), labels[box] == label
                rows = _compute_rows(crop, mask, noise, num_samples=19, checkpoint=flags.checkpoint)
                pairs += _list_true_means(rows, volume.hu[0][box], mask)
        errors = np.array([(r["input_mean_hu"] - m, r["posterior_mean_hu"] - m) for r, m in pairs])
        flagged = np.mean([row["changed_by_prior"] for row, _ in pairs])
        rms_errors = np.sqrt(np.mean(errors**2, 0)).tolist()
        return noise, *_summarize_intervals(pairs, "sample_"), *rms_errors, f"{flagged:.0%}"

    columns = (*_COLUMNS, "RMS error of the input, HU", "Of the posterior mean, HU", "Flagged")
    common.print_table("The samples' interval, real lesions", columns, map(compute_row, NOISES))


def volumes(flags: Namespace) -> None:
    """Boxes in the body, under noise that a slice profile has correlated."""
    scans = [scan.read() for scan in find_scans(flags.data / flags.split)]
    keywords = _get_fast_keywords()

    def compute_row(noise: str) -> tuple:
        pairs: list = []
        for index, volume in enumerate(scans):
            fields = _simulate_noise(flags, volume, noise, (index,))
            noisy = volume.hu + ndimage.convolve1d(fields, _SLICE_PROFILE, axis=0, mode="wrap")
            labels = _place_boxes(volume)
            rows = _compute_rows(replace(volume, hu=noisy), labels, noise, **keywords)
            pairs += _list_true_means(rows, volume.hu, labels)
        return noise, *_summarize_intervals(pairs)

    common.print_table("The default interval, 3-D regions", _COLUMNS, map(compute_row, NOISES))


def _place_boxes(volume: Volume) -> np.ndarray:
    """Returns labels of boxes that lie in the body, one box's width apart."""
    body, labels = (
        np.array([compute_body_mask(hu) for hu in volume.hu]),
        np.zeros(volume.hu.shape, int),
    )
    counts = [
        (side + size) // (2 * size) for side, size in zip(body.shape, _BOX_SHAPE, strict=True)
    ]
    for label, position in enumerate(np.ndindex(*counts), 1):
        box = tuple(
            slice(2 * i * n, (2 * i + 1) * n) for i, n in zip(position, _BOX_SHAPE, strict=True)
        )
        labels[box] = label * body[box].all()
    return labels


if __name__ == "__main__":
    common.run_parts(__doc__, lesions, sampled_lesions, volumes)
