"""What the benchmarks share: flags, real slices, simulated runs of the product, and tables."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from skimage.measure import block_reduce

from ctsde import devices, metrics, uncertainty
from ctsde.commands import startup
from ctsde.commands.arguments import CommandArguments
from ctsde.commands.plans import SamplingPlan, build_sampling_plan
from ctsde.commands.scans import open_volume
from ctsde.configs import loader
from ctsde.ct_io.scans import find_scans
from ctsde.ct_io.volume import Volume

TWO_SLICES = (1 / 3, 2 / 3)
"""Positions along a scan, for `load_slices`."""


def run_parts(
    description: str | None,
    *parts: Callable[[argparse.Namespace], None],
    add_flags: Callable[[argparse.ArgumentParser], None] = lambda parser: None,
) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--data", type=Path, help="holds train/, calibration/ and test/ of scans")
    parser.add_argument("--split", default="test", help="the directory in --data to measure on")
    parser.add_argument("--checkpoint", type=Path, help="unset: the bundled prior")
    parser.add_argument("--workdir", type=Path, default=Path("runs/bench"))
    parser.add_argument("--levels", nargs="+", type=int, help="noise in HU, if not the usual")
    parser.add_argument("--slice_count", type=int, default=300, help="of a generated scan")
    parser.add_argument("--config", default="gaussian", help="the preset for that scan")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="config keys")
    add_flags(parser)
    flags = parser.parse_args()
    flags.overrides = dict(item.split("=", 1) for item in flags.set)
    startup.configure_jax()
    print(f"On {devices.describe_devices()}.")
    for name in flags.parts:
        by_name[name](flags)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Prints Markdown, a row at a time."""
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for row in rows:
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def measure_seconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_interleaved[Key](
    actions: Mapping[Key, Callable[[], Any]], rounds: int, prepare: Callable[[], Any] = lambda: None
) -> dict[Key, float]:
    """Returns each action's median seconds, after one more round to compile and warm up.

    `prepare` runs before every action, and is not timed.
    """
    times: dict[Key, list[float]] = {name: [] for name in actions}
    for _ in range(1 + rounds):
        for name, action in actions.items():
            prepare()
            times[name].append(measure_seconds(action))
    return {name: float(np.median(values[1:])) for name, values in times.items()}


def run_command(keys: Mapping[str, Any], **flags: object) -> None:
    """Runs the command line in a child process, with these config keys and flags."""
    options = flags | loader.prefix_keys("config", keys)
    arguments = (f"--{name}={value}" for name, value in options.items())
    subprocess.check_call([sys.executable, "-m", "ctsde.main", *arguments])


def load_slices(
    directory: Path, positions: Sequence[float] = (0.5,), crop: int = 0
) -> list[Volume]:
    """Of each patient, the slices at these fractions of the scan, or crops at the body's centre."""
    slices = []
    for volume in (scan.read() for scan in find_scans(directory)):
        for hu in (volume.hu[int(position * len(volume.hu))] for position in positions):
            slices.append(Volume.from_array(crop_body(hu, crop) if crop else hu, volume.spacing_mm))
    return slices


def crop_body(hu: np.ndarray, size: int) -> np.ndarray:
    return hu[metrics.find_body_crop(hu, size)]


class Case(NamedTuple):
    truth: np.ndarray
    given: np.ndarray
    samples: np.ndarray
    maps: uncertainty.Maps
    diagnostics: dict[str, Any]


def build_plan(
    flags: argparse.Namespace, keys: Mapping[str, Any], is_simulated: bool = True, **paths: Path
) -> SamplingPlan:
    config = loader.load_config("small", {**keys, **flags.overrides})
    arguments = CommandArguments(
        flags.workdir, checkpoint=flags.checkpoint, simulate=is_simulated, **paths
    )
    return build_sampling_plan(config, arguments)


def simulate_cases(
    flags: argparse.Namespace, volumes: Sequence[Volume], keys: Mapping[str, Any]
) -> list[Case]:
    """What `--mode=posterior --simulate` does with these config keys, on one-slice volumes."""
    plan, cases = build_plan(flags, keys), []
    for index, volume in enumerate(volumes):
        result = open_volume(plan, volume).sample(0, scan_seed=index)
        maps, diagnostics = result.compute_maps((0.05, 0.95)), result.get_diagnostic_values()
        cases.append(Case(volume.hu[0], result.baseline_image, result.samples, maps, diagnostics))
    return cases


def score_cases(cases: Sequence[Case]) -> dict[str, Any]:
    return metrics.aggregate_metrics(
        [
            metrics.compute_slice_statistics(*case[:4], np.ones(case.truth.shape, bool))
            for case in cases
        ]
    )


def compute_block_std_ratio(cases: Sequence[Case], size: int) -> float:
    """Returns std ÷ error for the means of `size`² blocks, pooled over the blocks in the body."""
    variance = squared_error = 0.0
    for case in cases:
        inside = block_reduce(metrics.compute_body_mask(case.truth), size, np.all)
        samples = block_reduce(case.samples, (1, size, size), np.mean)
        error = block_reduce(case.maps.mean - case.truth, size, np.mean)
        variance += samples.var(0, ddof=1)[inside].sum()
        squared_error += np.square(error[inside]).sum()
    return float(np.sqrt(variance / squared_error))


def compute_bm3d_psnr(case: Case, noise_hu: float) -> float:
    import bm3d  # Its licence is non-commercial, so it is only in the `bench` extra.

    return metrics.psnr(bm3d.bm3d(case.given / 400, noise_hu / 400) * 400, case.truth)
