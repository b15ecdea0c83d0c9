"""The quality of white-noise denoising on real scans, and its cost in calls of the PyTorch peer."""

import resource
from argparse import Namespace
from dataclasses import replace

import jax
import numpy as np
from jax.tree_util import Partial

from ctsde import metrics, sampling
from ctsde.commands.plans import SamplingPlan
from ctsde.commands.scans import open_volume
from ctsde.ct_io.volume import Volume
from ctsde.posterior.registry import list_methods
from ctsde.sde_lib import Image, Scalar

from . import common

_BLOCK_SIZES = (4, 16, 32)


def cost(flags: Namespace) -> None:
    volumes, keys = common.load_slices(flags.data / flags.split)[:1], {"measurement.noise_hu": 160}
    first = common.measure_seconds(lambda: common.simulate_cases(flags, volumes, keys))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Before PyTorch adds its.
    from . import peer

    call = peer.build_call(peer.build_model(), 1)
    before = [common.measure_seconds(call) for _ in range(5)][2:]
    ours = common.measure_seconds(lambda: common.simulate_cases(flags, volumes, keys))
    theirs = float(np.median(before + [common.measure_seconds(call) for _ in range(3)]))
    columns = ("With compiling, s", "Without, s", "A peer call, s", "Peer calls", "Peak memory, GB")
    common.print_table(
        "A whole slice, 32 samples", columns, [(first, ours, theirs, ours / theirs, memory)]
    )


def quality(flags: Namespace) -> None:
    volumes = common.load_slices(flags.data / flags.split, common.TWO_SLICES)

    def compute_row(noise_hu: int) -> tuple:
        cases = common.simulate_cases(flags, volumes, {"measurement.noise_hu": noise_hu})
        scores = common.score_cases(cases)
        bm3d = float(np.mean([common.compute_bm3d_psnr(case, noise_hu) for case in cases]))
        psnrs = scores["psnr_input"], bm3d, scores["psnr_mean"], scores["psnr_mean"] - bm3d
        ratios = [common.compute_block_std_ratio(cases, size) for size in _BLOCK_SIZES]
        return noise_hu, *psnrs, f"{scores['coverage']:.1%}", scores["std_over_error"], *ratios

    psnr_columns = ("Input, dB", "BM3D, dB", "Mean, dB", "Over BM3D")
    ratio_columns = ("Std ÷ error, pixels", *(f"{size}² means" for size in _BLOCK_SIZES))
    common.print_table(
        "Two whole slices of each patient",
        ("Noise, HU", *psnr_columns, "Coverage", *ratio_columns),
        map(compute_row, flags.levels or (20, 40, 160)),
    )


def _count_evaluations(plan: SamplingPlan, volume: Volume) -> int:
    """Returns the network evaluations of a run with one sample, counted as they execute."""
    calls = []

    def count_call(x: Image, sigma: Scalar) -> Image:
        jax.debug.callback(lambda: calls.append(1))
        return x

    prior = replace(plan.prior, denoiser=Partial(count_call))
    scan = open_volume(replace(plan, prior=prior), volume)
    rng = np.random.default_rng(0)
    conditioned = scan.model.condition(prior, plan.options.sampler, scan.observations, 0, rng)
    sampling.sample(conditioned.build_sampler(prior.denoiser), jax.random.key(0))
    jax.effects_barrier()
    return len(calls)


def methods(flags: Namespace) -> None:
    volumes = common.load_slices(flags.data / flags.split, common.TWO_SLICES, crop=128)

    def compute_row(method: str) -> tuple:
        keys = {"measurement.noise_hu": 160, "sampling.method": method}
        cases = common.simulate_cases(flags, volumes, keys)
        s = common.score_cases(cases)
        inside = [(c.truth, *c.maps[:2], *c.maps.quantiles.values()) for c in cases]
        parts = [np.array(maps)[:, metrics.compute_body_mask(maps[0])] for maps in inside]
        truth, mean, std, low, high = np.concatenate(parts, axis=1).astype(float)
        additive = np.mean(high - low) + 2 * np.quantile(np.maximum(low - truth, truth - high), 0.9)
        scaled = 2 * np.mean(std) * np.quantile(np.abs(truth - mean) / std, 0.9)
        spread = (s["std_over_error"], f"{s['coverage']:.1%}", round(additive), round(scaled))
        return (
            f"`{method}`",
            _count_evaluations(common.build_plan(flags, keys), volumes[0]),
            s["psnr_mean"],
            *spread,
        )

    lengths = ("Quantiles ± margin, HU", "Mean ± λ·std, HU")
    columns = ("Method", "Calls", "Mean, dB", "Std ÷ error", "Coverage", *lengths)
    rows = map(
        compute_row, list_methods(lambda entry: entry.is_denoising and not entry.uses_decoder)
    )
    common.print_table("128² crops at 160 HU; lengths are at 90% coverage", columns, rows)


def precision(flags: Namespace) -> None:
    volumes = common.load_slices(flags.data / flags.split)

    def compute_row(noise_hu: int) -> tuple:
        full, half = (
            common.simulate_cases(
                flags, volumes, {"measurement.noise_hu": noise_hu, "sampling.dtype": dtype}
            )
            for dtype in ("float32", "bfloat16")
        )
        pairs = zip(full, half, strict=True)
        gaps = [
            np.subtract(a.maps[:2], b.maps[:2])[:, metrics.compute_body_mask(a.truth)]
            for a, b in pairs
        ]
        rms = np.sqrt(np.mean(np.concatenate(gaps, axis=1) ** 2, axis=1)).tolist()
        return (
            noise_hu,
            *rms,
            f"{common.score_cases(half)['psnr_mean'] - common.score_cases(full)['psnr_mean']:+.3f}",
        )

    columns = ("Noise, HU", "Mean map, RMS HU", "Std map, RMS HU", "PSNR, dB")
    common.print_table(
        "What bfloat16 changes in the body, with the same seed",
        columns,
        map(compute_row, (40, 160)),
    )


if __name__ == "__main__":
    common.run_parts(__doc__, cost, quality, methods, precision)
