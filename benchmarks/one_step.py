"""`one_step` against `multistep` on the same weights, scans and noise."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from matplotlib.figure import Figure
from skimage.measure import block_reduce

from ctsde import metrics
from ctsde.calibration import realism
from ctsde.commands.calibrated import compute_typicalities
from ctsde.commands.plans import SamplingPlan
from ctsde.commands.scans import open_volume
from ctsde.ct_io.volume import Volume
from ctsde.low_dose import scores as noise_scores
from ctsde.units import WINDOW_HU

from . import common, lesions

METHODS = ("multistep", "one_step")
NOISES = {
    **{f"White, {level} HU": {"measurement.noise_hu": level} for level in (20, 40, 160)},
    "Blind, quarter dose": {"measurement.dose_fraction": 0.25},
}
_BLOCK_SIZES = (1, 4, 16, 32)
_LESION_CROP_SIZE = 64
_TIMING_ROUNDS = 11
_TEXTURE_CROP_SIZE, _TEXTURE_SAMPLE_COUNT, _REALISM_ALPHA = 128, 2, 0.1


def simulate(
    flags: Namespace, volumes: Sequence[Volume], noise: str, method: str, **keys: int
) -> list[common.Case]:
    return common.simulate_cases(flags, volumes, NOISES[noise] | {"sampling.method": method} | keys)


def compute_crps(cases: Sequence[common.Case], size: int) -> float:
    """Returns the fair CRPS in HU of the means of `size`² blocks, pooled over those in the body."""
    values = []
    for case in cases:
        inside = block_reduce(metrics.compute_body_mask(case.truth), size, np.all)
        errors = block_reduce(case.samples - case.truth, (1, size, size), np.mean)[:, inside]
        count = len(errors)
        weights = (2 * np.arange(count) - count + 1) / (count * (count - 1))
        values.append(np.abs(errors).mean(0) - weights @ np.sort(errors, 0))
    return float(np.concatenate(values).mean())


def speed(flags: Namespace) -> None:
    """From a noisy slice in memory to its maps. Noise estimation is timed, simulation is not."""
    clean = common.load_slices(flags.data / flags.split, crop=flags.crop)[0]

    def prepare_run(noise: str, method: str) -> Callable[[], None]:
        """Compiles the sampler, and returns a function that does one run."""
        keys = NOISES[noise] | {"sampling.method": method}
        model = open_volume(common.build_plan(flags, keys), clean).model
        noisy = replace(clean, hu=model.simulate(clean.hu[0], np.random.default_rng(0))[None])

        def compute_maps(plan: SamplingPlan) -> None:
            open_volume(plan, noisy).sample(0).compute_maps(plan.options.quantile_levels)

        warm_up_plan, timed_plan = (
            common.build_plan(flags, keys | {"sampling.num_samples": count}, False)
            for count in (2, 32)
        )
        compute_maps(warm_up_plan)
        return partial(compute_maps, timed_plan)

    white, blind = "White, 40 HU", "Blind, quarter dose"
    runs = {noise: prepare_run(noise, "one_step") for noise in (white, blind)}
    fast_white, fast_blind = common.measure_interleaved(runs, _TIMING_ROUNDS).values()
    reference = common.measure_seconds(prepare_run(white, "multistep"))
    common.print_table(
        "One slice with 32 samples, compiled",
        ("`multistep`, s", "`one_step`, s", "Ratio", "`one_step` blind, s", "Blind ÷ white"),
        [(reference, fast_white, reference / fast_white, fast_blind, fast_blind / fast_white)],
    )


def quality(flags: Namespace) -> None:
    positions = np.linspace(0, 1, flags.slices + 2)[1:-1].tolist()
    volumes = common.load_slices(flags.data / flags.split, positions, flags.crop)

    def compute_row(noise: str, method: str) -> tuple:
        cases = simulate(flags, volumes, noise, method)
        cells = (
            f"{compute_crps(cases, size):.4g}, {common.compute_block_std_ratio(cases, size):.2f}"
            for size in _BLOCK_SIZES
        )
        return noise, f"`{method}`", common.score_cases(cases)["psnr_mean"], *cells

    common.print_table(
        "CRPS in HU, then std ÷ error",
        (
            "Noise",
            "Sampler",
            "Mean, dB",
            "Pixels",
            *(f"{size}² means" for size in _BLOCK_SIZES[1:]),
        ),
        (compute_row(*pair) for pair in product(NOISES, flags.methods)),
    )


def real_lesions(flags: Namespace) -> None:
    crops, masks = [], []
    for volume, labels in zip(*lesions.read_lesion_slices(flags.data), strict=True):
        for label in np.unique(labels[labels > 0]):
            corner = np.argwhere(labels == label).mean(0).astype(int) - _LESION_CROP_SIZE // 2
            corner = np.clip(corner, 0, np.array(labels.shape) - _LESION_CROP_SIZE)
            window = tuple(slice(start, start + _LESION_CROP_SIZE) for start in corner)
            crops.append(Volume.from_array(volume.hu[0][window], volume.spacing_mm))
            masks.append(labels[window] == label)

    def compute_row(noise: str, method: str) -> tuple:
        scores = list(
            map(lesions.score_region, simulate(flags, crops, noise, method), masks, strict=True)
        )
        return noise, f"`{method}`", *lesions.summarize_scores(scores)

    common.print_table(
        f"Real lesions, in {_LESION_CROP_SIZE}² crops",
        ("Noise", "Sampler", *lesions.COLUMNS),
        (compute_row(*pair) for pair in product(list(NOISES)[1:3], flags.methods)),
    )


def texture(flags: Namespace) -> None:
    """The realism test's reference is one crop of every other calibration patient."""
    volumes = common.load_slices(flags.data / "calibration", crop=_TEXTURE_CROP_SIZE)
    references, volumes = volumes[::2], volumes[1::2]
    prior = common.build_plan(flags, {}).prior
    typical = compute_typicalities(prior, np.array([v.hu[0] for v in references]), np.True_, 0)
    knots = slice(1, 11, 2)

    def compute_cells(cases: list[common.Case], images: list[np.ndarray]) -> tuple:
        values = compute_typicalities(prior, np.concatenate(images), np.True_, 1)
        p_values = realism.compute_two_sided_p_values(
            realism.tail_p_values(values, typical, np.ones(len(typical)))
        )
        spectra = [
            noise_scores.compute_noise_power(
                case.truth, case.given, case.maps.mean, stack, np.ones_like(case.truth, bool), 1.0
            )
            for case, stack in zip(cases, images, strict=True)
        ]
        power = np.exp(np.mean(np.log([s["samples"] for s in spectra if s]), 0))
        return f"{np.mean(p_values <= _REALISM_ALPHA):.0%}", *np.round(power[knots]).astype(int)

    def compute_rows() -> Iterator[tuple]:
        keys = {"sampling.num_samples": _TEXTURE_SAMPLE_COUNT}
        for noise, method in product(list(NOISES)[1:], flags.methods):
            cases = simulate(flags, volumes, noise, method, **keys)
            yield noise, f"`{method}`", *compute_cells(cases, [case.samples for case in cases])
        yield "None", "The true slices", *compute_cells(cases, [case.truth[None] for case in cases])

    frequencies = (f"{f:.2f}" for f in noise_scores.FREQUENCIES[knots])
    common.print_table(
        "The realism test's flags, and the noise power in HU² pixel² by cycles per pixel",
        ("Noise", "Sampler", "Flagged", *frequencies),
        compute_rows(),
    )


def figure(flags: Namespace) -> None:
    """Writes samples and std maps side by side. The figure contains patient pixels."""
    volumes = common.load_slices(flags.data / flags.split, crop=flags.crop)[:1]
    canvas = Figure(figsize=(20, 4 * len(NOISES)), layout="constrained")
    for axes, noise in zip(canvas.subplots(len(NOISES), 5), NOISES, strict=True):
        cases = [simulate(flags, volumes, noise, method)[0] for method in METHODS]
        std_range = (0, np.quantile(cases[0].maps.std, 0.99))
        panels = {"Truth": (cases[0].truth, WINDOW_HU)}
        panels |= {
            f"{m} sample": (c.samples[0], WINDOW_HU) for m, c in zip(METHODS, cases, strict=True)
        }
        panels |= {f"{m} std": (c.maps.std, std_range) for m, c in zip(METHODS, cases, strict=True)}
        for axis, (title, (image, (low, high))) in zip(axes, panels.items(), strict=True):
            axis.imshow(image, "gray", vmin=low, vmax=high)
            axis.set(title=f"{noise}: {title}", xticks=[], yticks=[])
    flags.workdir.mkdir(parents=True, exist_ok=True)
    canvas.savefig(path := flags.workdir / "one_step.png")
    print(f"\nWrote {path}.")


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--crop", type=int, default=0, help="the side of crops; 0 for whole slices")
    parser.add_argument("--slices", type=int, default=2, help="of each patient, in `quality`")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS, help="to score")


if __name__ == "__main__":
    common.run_parts(__doc__, speed, quality, real_lesions, texture, figure, add_flags=add_flags)
