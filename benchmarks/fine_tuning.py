"""What fine-tuning with default settings gains on a collection that the prior has not seen."""

import tempfile
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

import numpy as np

import ctsde
from ctsde import metrics
from ctsde.ct_io.scans import find_scans

from . import common

_HELD_OUT_STRIDE = 3


def gain(flags: Namespace) -> None:
    """Holds out every third patient, and scores the posterior mean on all of their slices."""
    scans = find_scans(flags.collection)
    flags.workdir.mkdir(parents=True, exist_ok=True)
    # An existing workdir would resume, which would shorten the measured time.
    workdir = Path(tempfile.mkdtemp(prefix="fine_tuning-", dir=flags.workdir))
    held_out = scans[::_HELD_OUT_STRIDE]
    (input_directory := workdir / "input").mkdir()
    for path in (path for scan in scans if scan not in held_out for path in scan.files):
        (link := input_directory / path.relative_to(flags.collection)).parent.mkdir(exist_ok=True)
        link.symlink_to(path.resolve())
    parent, tuned = flags.checkpoint or Path("bundled"), workdir / "prior"
    options = {"checkpoint": parent, "input": input_directory, "workdir": tuned}
    train = partial(common.run_command, flags.overrides, mode="train", **options)
    minutes = common.measure_seconds(train) / 60
    truths = [hu for scan in held_out for hu in scan.read().hu]

    def compute_psnr(checkpoint: Path | None, noise_hu: int) -> float:
        noisy = np.random.default_rng(0).normal(truths, noise_hu)
        means = ctsde.denoise(noisy, noise_hu, num_samples=0, checkpoint=checkpoint).mean
        return float(np.mean(list(map(metrics.psnr, means, truths, strict=True))))

    def compute_row(noise_hu: int) -> tuple:
        before, after = (compute_psnr(path, noise_hu) for path in (flags.checkpoint, tuned))
        return noise_hu, before, after, f"{after - before:+.2f}"

    common.print_table(
        f"{minutes:.1f} minutes on {len(scans) - len(held_out)} patients; PSNR on "
        f"{len(truths)} slices of {len(held_out)} others",
        ("Noise, HU", "Parent, dB", "Fine-tuned, dB", "Gain"),
        map(compute_row, flags.levels or (40, 160)),
    )


def _add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--collection", type=Path, required=True, help="a directory of scans")


if __name__ == "__main__":
    common.run_parts(__doc__, gain, add_flags=_add_flags)
