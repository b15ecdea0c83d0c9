"""Blind denoising at 1/2, 1/4 and 1/10 of real scans' own dose, with an independent projector."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import product, starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from ctsde import metrics
from ctsde.commands.scans import open_volume
from ctsde.correlated_noise import compute_radial_frequency
from ctsde.ct_io.scans import find_scans
from ctsde.ct_io.volume import Volume
from ctsde.errors import UserError
from ctsde.low_dose.series import SeriesEstimator
from ctsde.storage.hashes import compute_digest
from ctsde.uncertainty import Maps
from ctsde.units import WINDOW_HU

from . import common
from .dose_pairs import KERNELS, build_pair, load_noise_fields, measure_own_noise

_DOSE_DIVISORS = (2, 4, 10)
_BLOCK_SIZES = (4, 16, 32)
_BM3D_LEVEL_STEP = 1.25
_LIVER_MM, _LIVER_RANGE_HU = 25.0, (30, 200)
_NEIGHBOUR_COUNT = 4
_MEAN_ONLY = {"sampling.num_samples": 0}


class Pair(NamedTuple):
    reference: np.ndarray
    low_dose: np.ndarray
    padding: np.ndarray
    pixel_mm: float


@cache
def _read_volumes(directory: Path, patient_count: int) -> list[Volume]:
    scans = find_scans(directory)
    return [scan.read() for scan in scans[:: -(-len(scans) // patient_count)]]


def _estimate_level(hu: np.ndarray, padding: np.ndarray, pixel_mm: float) -> float:
    return SeriesEstimator(hu[None], padding[None], pixel_mm).estimate_slice(0).std_hu


def _build_pair(
    flags: Namespace,
    volume: Volume,
    index: int,
    kernel: str,
    divisor: int,
    own_noise_hu: float | None = None,
) -> Pair:
    hu, padding, pixel_mm = volume.hu[index], volume.padding[index], volume.spacing_mm[0]
    fields = load_noise_fields(flags.workdir / "low_dose", hu, pixel_mm)
    own_noise_hu = own_noise_hu or measure_own_noise(hu, padding, pixel_mm, fields)
    images = [*build_pair(hu, fields, own_noise_hu, kernel, 1 / divisor), padding]
    if flags.crop:
        rows, columns = metrics.find_body_crop(volume.hu[len(volume.hu) // 2], flags.crop)
        images = [image[rows, columns] for image in images]
    reference, low_dose, padding = images
    return Pair(np.where(padding, hu.min(), reference), low_dose, padding, pixel_mm)


def _list_pairs(flags: Namespace, kernel: str, divisor: int) -> list[Pair]:
    positions = np.linspace(0, 1, flags.slices + 2)[1:-1]
    return [
        _build_pair(flags, volume, int(position * len(volume.hu)), kernel, divisor)
        for volume in _read_volumes(flags.data / flags.split, flags.patients)
        for position in positions
    ]


def _denoise_pairs(
    flags: Namespace, pairs: list[Pair], keys: Mapping[str, Any], **arguments: Any
) -> Iterator[common.Case]:
    """Samples the low-dose slices as one series."""
    plan = common.build_plan(flags, keys, is_simulated=False, **arguments)
    volume = Volume.from_array([pair.low_dose for pair in pairs], (pairs[0].pixel_mm,) * 2)
    padding = np.array([pair.padding for pair in pairs])
    hu = np.where(padding, [pair.reference for pair in pairs], volume.hu)
    scan = open_volume(plan, replace(volume, hu=hu, padding=padding))
    for index, pair in enumerate(pairs):
        result = scan.sample(index)
        maps = Maps(result.mean, np.zeros_like(result.mean), {})
        if len(result.samples):
            maps = result.compute_maps((0.05, 0.95))
        diagnostics = result.get_diagnostic_values()
        yield common.Case(pair.reference, hu[index], result.samples, maps, diagnostics)


def _denoise_pair(
    flags: Namespace, pair: Pair, keys: Mapping[str, Any], **arguments: Any
) -> common.Case:
    return next(_denoise_pairs(flags, [pair], keys, **arguments))


def _compute_liver_std_ratio(case: common.Case, pixel_mm: float) -> float:
    """Returns the samples' spatial std ÷ the truth's, in the most uniform square of an organ."""
    smooth, size = ndimage.gaussian_filter(case.truth, 3), round(_LIVER_MM / pixel_mm)
    low = ndimage.minimum_filter(smooth, size, mode="constant")
    high = ndimage.maximum_filter(smooth, size)
    is_outside = (low < _LIVER_RANGE_HU[0]) | (high > _LIVER_RANGE_HU[1])
    if is_outside.all():
        return np.nan
    centre = np.unravel_index(np.where(is_outside, np.inf, high - low).argmin(), smooth.shape)
    rows, columns = (slice(index - size // 2, index + size // 2) for index in centre)
    sample_variance = case.samples[:, rows, columns].var(axis=(1, 2)).mean()
    return float(np.sqrt(sample_variance / case.truth[rows, columns].var()))


def stated_fraction(flags: Namespace) -> None:
    def compute_row(kernel: str, divisor: int) -> tuple:
        pairs = _list_pairs(flags, kernel, divisor)
        keys = {"measurement.dose_fraction": 1 / divisor}
        cases = [_denoise_pair(flags, pair, keys) for pair in pairs]
        scores = common.score_cases(cases)
        liver_ratios = [
            _compute_liver_std_ratio(case, pair.pixel_mm)
            for case, pair in zip(cases, pairs, strict=True)
        ]
        return (
            kernel,
            f"1/{divisor}",
            scores["psnr_mean"] - scores["psnr_input"],
            f"{scores['coverage']:.1%}",
            scores["std_over_error"],
            *(common.compute_block_std_ratio(cases, size) for size in _BLOCK_SIZES),
            f"{np.nanmin(liver_ratios):.2f} to {np.nanmax(liver_ratios):.2f}",
        )

    ratios = ("Std ÷ error", *(f"{size}² means" for size in _BLOCK_SIZES))
    common.print_table(
        "The dose fraction is stated. Coverage is of the 5 to 95% interval, and needs 19 samples",
        ("Kernel", "Dose", "Over the input, dB", "Coverage", *ratios, "Liver std ÷ truth's"),
        starmap(compute_row, product(flags.kernels, flags.divisors)),
    )


def _compute_best_bm3d_psnr(flags: Namespace, case: common.Case) -> float:
    """Climbs to BM3D's best level on a geometric grid. The result is cached."""
    path = flags.workdir / "low_dose" / f"bm3d-{compute_digest(case.truth, case.given)}.txt"
    if not path.exists():
        noise_hu = np.std((case.given - case.truth)[metrics.compute_body_mask(case.truth)])
        score = cache(
            lambda power: common.compute_bm3d_psnr(case, noise_hu * _BM3D_LEVEL_STEP**power)
        )
        power = 1
        while (best := max(power, power - 1, power + 1, key=score)) != power:
            power = best
        path.write_text(repr(score(power)))
    return float(path.read_text())


def _write_true_spectrum(path: Path, pair: Pair) -> Path:
    """Writes the radial periodogram of the added noise in the body, in HU² mm²."""
    body = metrics.compute_body_mask(pair.reference)
    added = np.where(body, pair.low_dose - pair.reference, 0)
    power = np.abs(np.fft.fft2(added)) ** 2 / body.sum() * pair.pixel_mm**2
    frequency = compute_radial_frequency(added.shape)
    rings = np.rint(frequency * 64).astype(int)
    columns = (frequency / pair.pixel_mm, power)
    np.savetxt(path, np.transpose([ndimage.mean(c, rings, np.unique(rings)) for c in columns]))
    return path


def nothing_stated(flags: Namespace) -> None:
    def compute_psnrs(pair: Pair) -> list:
        path = _write_true_spectrum(flags.workdir / "low_dose" / "spectrum.txt", pair)
        blind = _denoise_pair(flags, pair, _MEAN_ONLY)
        informed = _denoise_pair(flags, pair, _MEAN_ONLY, noise_spectrum=path)
        images = (blind.maps.mean, blind.given, informed.maps.mean)
        psnrs = [metrics.psnr(image, pair.reference) for image in images]
        return [*psnrs, np.nan if flags.skip_bm3d else _compute_best_bm3d_psnr(flags, blind)]

    def compute_row(kernel: str, divisor: int) -> tuple:
        psnrs = [compute_psnrs(pair) for pair in _list_pairs(flags, kernel, divisor)]
        blind, *others = np.mean(psnrs, axis=0).tolist()
        return kernel, f"1/{divisor}", blind, *(f"{blind - other:+.2f}" for other in others)

    gains = ("Over the input", "Over the run given the true spectrum", "Over BM3D")
    common.print_table(
        "Nothing is stated. PSNR of the mean in dB; BM3D has its best level on each slice",
        ("Kernel", "Dose", "PSNR", *gains),
        starmap(compute_row, product(flags.kernels, _DOSE_DIVISORS[1:])),
    )


def neighbours(flags: Namespace) -> None:
    """Adjacent slices get the same added noise level: that of the middle one's quarter dose."""

    def compute_steps(volume: Volume, kernel: str) -> np.ndarray:
        middle = len(volume.hu) // 2
        start = max(middle - _NEIGHBOUR_COUNT // 2, 0)
        own_hu = _estimate_level(volume.hu[middle], volume.padding[middle], volume.spacing_mm[0])
        indices = range(len(volume.hu))[start : start + _NEIGHBOUR_COUNT]
        pairs = [_build_pair(flags, volume, index, kernel, 4, own_hu) for index in indices]
        levels = [
            [case.diagnostics[name] for name in ("estimated_noise_hu", "removed_hu")]
            for case in _denoise_pairs(flags, pairs, _MEAN_ONLY)
        ]
        return np.expm1(np.abs(np.diff(np.log(levels), axis=0)))

    def compute_row(kernel: str) -> tuple:
        volumes = _read_volumes(flags.data / flags.split, flags.patients)
        steps = np.concatenate([compute_steps(volume, kernel) for volume in volumes])
        return kernel, len(steps), *(f"{step:.1%}" for step in steps.max(axis=0))

    common.print_table(
        "The largest difference between adjacent slices with equal added noise",
        ("Kernel", "Pairs of slices", "Noise to remove", "RMS of input − mean"),
        map(compute_row, flags.kernels),
    )


def _fill_outside_field(pair: Pair) -> Pair:
    half = len(pair.low_dose) // 2
    radius = np.hypot(*(np.indices(pair.low_dose.shape) - half))
    return pair._replace(low_dose=np.where(radius > 0.8 * half, 0, pair.low_dose))


def _clip_to_window(window_hu: tuple[float, float], pair: Pair) -> Pair:
    return pair._replace(low_dose=np.clip(pair.low_dose, *window_hu))


def _interpolate_pixels(pixel_mm: float, pair: Pair) -> Pair:
    zoom = partial(ndimage.zoom, zoom=pair.pixel_mm / pixel_mm)
    low_dose = np.rint(zoom(pair.low_dose, order=5 if pixel_mm < pair.pixel_mm else 0))
    return Pair(pair.reference, low_dose, zoom(pair.padding, order=0), pixel_mm)


def altered_scans(flags: Namespace) -> None:
    pairs = _list_pairs(flags, "soft", 10)
    alterations = {
        "0 HU outside the field of view": _fill_outside_field,
        "Clipped to −160 to 240 HU": partial(_clip_to_window, WINDOW_HU),
        "Clipped to 20 to 60 HU": partial(_clip_to_window, (20, 60)),
        **{f"Resampled to {mm} mm": partial(_interpolate_pixels, mm) for mm in (0.2, 0.3, 1.5)},
    }

    def compute_row(name: str) -> tuple:
        ratios = []
        for pair in pairs:
            try:
                altered = alterations[name](pair)
                ratios.append(_estimate_level(*altered[1:]) / _estimate_level(*pair[1:]))
            except UserError:
                continue
        text = f"{min(ratios):.2f} to {max(ratios):.2f}" if ratios else ""
        return name, text, f"{len(pairs) - len(ratios)} of {len(pairs)}"

    common.print_table(
        "The estimated level of altered slices; soft kernel, 1/10 dose",
        ("Alteration", "Level ÷ the unaltered slice's", "Refused"),
        map(compute_row, alterations),
    )


def _add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--patients", type=int, default=6, help="at most this many, evenly spaced")
    parser.add_argument("--slices", type=int, default=2, help="of each patient")
    parser.add_argument("--crop", type=int, default=0, help="the side of a crop of the body")
    parser.add_argument("--divisors", nargs="+", type=int, default=_DOSE_DIVISORS, help="of dose")
    parser.add_argument("--skip_bm3d", action="store_true", help="it takes minutes a whole slice")
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=KERNELS)


if __name__ == "__main__":
    parts = (stated_fraction, nothing_stated, neighbours, altered_scans)
    common.run_parts(__doc__, *parts, add_flags=_add_flags)
