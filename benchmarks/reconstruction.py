"""Linear inverse problems on real scans: our default against FBP, TV and the published methods."""

from argparse import Namespace
from itertools import product

import numpy as np

from ctsde import metrics
from ctsde.commands.scans import open_volume
from ctsde.ct_io.volume import Volume
from ctsde.posterior.linear import LinearModel
from ctsde.units import AIR_HU

from . import common, total_variation

_SAMPLES = {"sampling.num_samples": 8}
_PASSES = {
    "moment_matching": lambda options: options.steps * (1 + options.iterations),
    "projection": lambda options: 2 * options.steps,
    "snips": lambda options: options.steps * options.iterations,
}
_VIEWS, _CROP = (23, 60), 64
_STRENGTHS = (5e-4, 1e-3, 2e-3, 4e-3)
_COLUMNS = ("Method", "Passes", "Plain, dB", "Mean, dB", "Std ÷ error", "Residual ÷ noise")


def _compute_tv_psnr(flags: Namespace, volumes: list[Volume], keys: dict, strength: float) -> float:
    plan, values = common.build_plan(flags, keys), []
    for index, volume in enumerate(volumes):
        model, units = open_volume(plan, volume).model, plan.prior.intensity
        assert isinstance(model, LinearModel)
        sinogram = model.simulate(volume.hu[0], np.random.default_rng(index))
        data = model.build_measurement(plan.prior, sinogram)
        x = total_variation.reconstruct(data, strength, units.to_model(AIR_HU))
        values.append(metrics.psnr(units.to_hu(np.asarray(x)), volume.hu[0]))
    return float(np.mean(values))


def _compute_row(flags: Namespace, volumes: list[Volume], keys: dict, method: str) -> tuple:
    keys = _SAMPLES | keys | {"sampling.method": method}
    passes = _PASSES[method](common.build_plan(flags, keys).options.sampler)
    cases = common.simulate_cases(flags, volumes, keys)
    s, residual = (
        common.score_cases(cases),
        float(np.mean([case.diagnostics["residual"] for case in cases])),
    )
    return f"`{method}`", passes, s["psnr_input"], s["psnr_mean"], s["std_over_error"], residual


def _get_sinogram_keys(views: int) -> dict:
    return {"measurement.operator": "radon", "measurement.views": views}


def _print_sinogram_table(flags: Namespace, title: str, crop: int, *methods: str) -> None:
    volumes = common.load_slices(flags.data / flags.split, crop=crop)
    rows = (
        (views, *_compute_row(flags, volumes, _get_sinogram_keys(views), method))
        for views, method in product(_VIEWS, methods)
    )
    common.print_table(f"{title}, 100,000 photons a ray; plain is FBP", ("Views", *_COLUMNS), rows)


def sparse_views(flags: Namespace) -> None:
    _print_sinogram_table(flags, "Whole middle slices", 0, "moment_matching")


def projection(flags: Namespace) -> None:
    _print_sinogram_table(flags, f"{_CROP}² crops", _CROP, "moment_matching", "projection")


def tv(flags: Namespace) -> None:
    volumes = common.load_slices(flags.data / flags.split)
    tuning = common.load_slices(flags.data / "train")[3::6]

    def compute_row(views: int) -> tuple:
        best = max(
            _STRENGTHS,
            key=lambda value: _compute_tv_psnr(flags, tuning, _get_sinogram_keys(views), value),
        )
        return views, f"{best:g}", _compute_tv_psnr(flags, volumes, _get_sinogram_keys(views), best)

    common.print_table(
        "Total variation, tuned on train/", ("Views", "Strength", "dB"), map(compute_row, _VIEWS)
    )


def images(flags: Namespace) -> None:
    volumes = common.load_slices(flags.data / flags.split, crop=_CROP)
    rows = (
        (f"`{operator}`", *_compute_row(flags, volumes, {"measurement.operator": operator}, method))
        for operator in ("inpaint", "blur", "downsample")
        for method in ("moment_matching", "snips")
    )
    title = f"{_CROP}² crops, 10 HU of noise; plain is the pseudo-inverse"
    common.print_table(title, ("Operator", *_COLUMNS), rows)


if __name__ == "__main__":
    common.run_parts(__doc__, sparse_views, tv, projection, images)
