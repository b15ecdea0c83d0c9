"""The noise decoder's widths against its quality and speed, after equally long distillations."""

from argparse import ArgumentParser, Namespace
from functools import partial

from ctsde.commands.scans import open_volume

from . import common, one_step

_CROP_SIZE, _PATIENT_STRIDE, _TIMING_ROUNDS = 128, 4, 5
_BLOCK_SIZES = (1, 4, 16)
_NOISE = "White, 160 HU"


def _distill(flags: Namespace, pair: str) -> Namespace:
    """Returns `flags` with a checkpoint that holds a decoder of "WIDTH,CONTEXT_WIDTH"."""
    width, context_width = pair.split(",")
    workdir = flags.workdir / f"decoder_{width}_{context_width}"
    keys = {
        "decoder.width": width,
        "decoder.context_width": context_width,
        "training.n_iters": flags.steps,
        "training.batch_size": 6,
    }
    parent, scans = flags.checkpoint or "bundled", flags.data / "train"
    common.run_command(keys, mode="distill", checkpoint=parent, input=scans, workdir=workdir)
    return Namespace(**vars(flags) | {"checkpoint": workdir})


def widths(flags: Namespace) -> None:
    """Each decoder trains on train/, and is scored on crops of every fourth calibration patient."""
    crops = common.load_slices(flags.data / "calibration", crop=_CROP_SIZE)[::_PATIENT_STRIDE]
    whole_slice = common.load_slices(flags.data / flags.split)[0]
    variants = {pair: _distill(flags, pair) for pair in flags.widths} | {"The prior's own": flags}
    keys = one_step.NOISES[_NOISE] | {"sampling.method": "one_step"}
    actions = {
        name: partial(open_volume(common.build_plan(variant, keys), whole_slice).sample, 0)
        for name, variant in variants.items()
    }
    times = common.measure_interleaved(actions, _TIMING_ROUNDS)

    def compute_row(name: str, seconds: float) -> tuple:
        cases = common.simulate_cases(variants[name], crops, keys | {"sampling.num_samples": 19})
        return name, seconds, *(f"{one_step.compute_crps(cases, s):.4g}" for s in _BLOCK_SIZES)

    common.print_table(
        f"{flags.steps} steps. The time of 32 samples of 512², and the CRPS in HU at 160 HU",
        ("Width, context width", "Seconds", "Pixels", "4² means", "16² means"),
        (compute_row(name, seconds) for name, seconds in times.items()),
    )


def _add_flags(parser: ArgumentParser) -> None:
    pairs = ["16,32", "8,32", "32,32", "16,64"]
    parser.add_argument("--widths", nargs="+", default=pairs, metavar="WIDTH,CONTEXT_WIDTH")
    parser.add_argument("--steps", type=int, default=300, help="of each distillation")


if __name__ == "__main__":
    common.run_parts(__doc__, widths, add_flags=_add_flags)
