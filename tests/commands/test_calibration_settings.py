"""A run adopts its calibration's settings, and is refused if its conditions differ."""

import shlex
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("skip_plots")

CALIBRATE = {
    "config": "gaussian",
    "mode": "calibrate",
    "input": "cohort",
    "workdir": "cal",
    "calibration__realism": False,
    "sampling__num_samples": 3,
    "sampling__steps": 2,
}
APPLY = {"mode": "posterior", "input": "new.nii", "workdir": "out"}
RADON = {"measurement__operator": "radon", "measurement__views": 8, "sampling__iterations": 1}


@pytest.fixture(autouse=True)
def cohort(scan):
    for seed in range(9):
        scan(f"cohort/{seed}.nii", seed, size=24, slices=1)
    scan("new.nii", 99, size=24, slices=1)


def test_the_printed_flags_suffice(ctsde, run_expecting_error, read):
    settings = {"sampling__method": "euler", "measurement__noise_hu": 55, "model__std_hu": 70}
    flags = shlex.split(ctsde(**CALIBRATE, **settings).text.rpartition("Use them with ")[2])
    assert "sampling.method=euler" in ctsde(*flags, **APPLY).text
    config = read("out/config.json")
    assert (config["sampling"]["num_samples"], config["measurement"]["noise_hu"]) == (3, 55)
    assert Path("out/lower.nii.gz").exists()

    assert "was made with 0.1" in run_expecting_error(*flags, **APPLY, calibration__risk=0.2)
    lines = ["from ctsde.configs import gaussian", "def get_config():"]
    lines += [" c = gaussian.get_config()", " c.sampling.num_samples = 5", " return c"]
    Path("mine.py").write_text("\n".join(lines))
    assert "num_samples is 3, but here it is 5" in run_expecting_error(
        *flags, **APPLY, config="mine.py"
    )


@pytest.mark.parametrize("key", ["source_mm", "detector_mm"])
def test_a_geometry_that_the_run_lacks_is_refused(ctsde, run_expecting_error, read, key):
    geometry = RADON | {"measurement__arc_deg": 360}
    value = {"source_mm": 900, "detector_mm": 25}[key]
    ctsde(**CALIBRATE, **geometry, **{f"measurement__{key}": value})
    expected_message = f"measurement.{key} is {value}.0, but here it is unset"
    assert expected_message in run_expecting_error(
        "--simulate", **APPLY, **geometry, calibration="cal"
    )

    ctsde("--simulate", **APPLY, calibration="cal")
    assert read("out/config.json")["measurement"][key] == value
    fields = dict(np.load("out/measurement.npz"))
    measured = APPLY | {"input": "measured.npz", "workdir": "measured", "calibration": "cal"}
    np.savez("measured.npz", **{name: fields[name] for name in fields.keys() - {key}})
    assert expected_message in run_expecting_error(**measured)
    np.savez("measured.npz", **fields, offset_mm=0.0)
    ctsde(**measured)


def test_the_seed_of_a_simulated_mask_is_adopted(ctsde, read):
    inpaint = {"measurement__operator": "inpaint", "sampling__iterations": 1}
    ctsde("--config.seed=4", **CALIBRATE, **inpaint, measurement__fraction=0.5)
    ctsde("--simulate", **APPLY, calibration="cal")
    assert read("out/config.json")["seed"] == 4


def test_damaged_records_are_resampled_and_overwrite_resamples_all(ctsde, read):
    def read_modification_times():
        return np.array([path.stat().st_mtime_ns for path in records])

    ctsde(**CALIBRATE)
    expected, records = read("cal/calibration.json"), sorted(Path("cal/records").iterdir())
    Path("cal/records/notes.txt").write_text("user data")
    records[0].write_bytes(records[0].read_bytes()[:100])
    before = read_modification_times()
    ctsde(**CALIBRATE)
    assert (read_modification_times() != before).sum() == 1
    ctsde("--overwrite", **CALIBRATE)
    assert (read_modification_times() != before).all()
    assert read("cal/calibration.json") == expected
    assert Path("cal/records/notes.txt").exists()
