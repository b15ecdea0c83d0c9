import shutil
from pathlib import Path

import numpy as np
import pytest

from ctsde.ct_io.phantoms import abdomen

pytestmark = pytest.mark.usefixtures("skip_plots")

# This prior is far too narrow for the phantoms, so only calibration can make its intervals hold.
WRONG = {"config": "gaussian", "model__std_hu": 30, "measurement__noise_hu": 80}


@pytest.fixture
def cohort(scan, read):
    for seed in range(20):
        hu = read(scan(f"held out/Doe {seed}.nii", 100 + seed, slices=1 + seed % 2))
        scan(f"labels/Doe {seed}.nii", hu=(hu > 100).astype(np.float32))
    return {"mode": "calibrate", "input": "held out", "workdir": "cal"}


def test_calibrated_bounds_hold_where_the_samples_own_do_not(
    ctsde, run_expecting_error, cohort, scan, read
):
    ctsde(**WRONG, **cohort, labels="labels")
    path = scan(seed=7, slices=6)
    labels = scan("labels.nii", hu=(read(path) > 100).astype(np.float32))
    apply = WRONG | {"mode": "posterior", "calibration": "cal", "input": path, "workdir": "out"}
    ctsde("--simulate", **apply, labels=labels)
    scores, truth = read("out/metrics.json"), read(path)
    assert scores["coverage"] < 0.6 < 0.88 < scores["calibrated_coverage"]
    inside = (read("out/lower.nii.gz") <= truth) & (truth <= read("out/upper.nii.gz"))
    assert inside[truth > -500].mean() > 0.88
    assert (read("out/band_lower.nii.gz") <= read("out/quantile_0.05.nii.gz")).all()
    assert (read("out/band_upper.nii.gz") >= read("out/quantile_0.95.nii.gz")).all()
    assert len(scores["per_slice"][0]["realism_p_values"]) == 32
    assert len(scores["per_slice"][0]["regions_hu"]["1"]) == 2
    assert set(scores["guarantees"]) >= {"intervals", "distance", "regions", "realism"}
    assert "n = 20" in scores["guarantees"]["intervals"]
    assert "n = 20" in Path("out/report.html").read_text()

    others = {"measurement__noise_hu": 40, "sampling__num_samples": 64, "sampling__method": "euler"}
    for key, value in others.items():
        assert key.replace("__", ".") in run_expecting_error("--simulate", **apply | {key: value})
    assert "need samples" in run_expecting_error("--simulate", **apply, sampling__num_samples=0)
    assert "prior" in run_expecting_error("--simulate", **apply | {"model__std_hu": 31})
    assert "holds no calibration" in run_expecting_error(
        "--simulate", **apply | {"calibration": "labels"}
    )


def test_another_risk_or_a_stopped_run_samples_only_what_is_missing(
    ctsde, run_expecting_error, cohort, read
):
    ctsde(**WRONG, **cohort)
    first, records = read("cal/calibration.json"), sorted(Path("cal/records").iterdir())
    records[0].unlink()
    times = [path.stat().st_mtime_ns for path in records[1:]]
    ctsde(**WRONG, **cohort)
    assert read("cal/calibration.json") == first
    ctsde(**WRONG, **cohort, calibration__risk=0.3)
    assert read("cal/calibration.json")["length_hu"] < first["length_hu"]
    assert [path.stat().st_mtime_ns for path in records[1:]] == times
    assert "--overwrite" in run_expecting_error(**WRONG | {"measurement__noise_hu": 40}, **cohort)


def test_unfit_cohorts_are_refused_before_any_sampling(run_expecting_error, cohort, scan, trained):
    assert "at least 25 patients" in run_expecting_error(
        **WRONG, **cohort, calibration__method="rcps"
    )
    assert "at least 19 samples" in run_expecting_error(**WRONG, **cohort, sampling__num_samples=8)
    shutil.copy("held out/Doe 3.nii", "held out/twin.nii")
    assert "shares a slice with Doe 3" in run_expecting_error(**WRONG, **cohort)
    scan("held out/twin.nii", hu=np.concatenate([abdomen(500, 64), abdomen(0, 64, 4)[2:3]]))
    assert "twin: The prior was trained on" in run_expecting_error(
        **cohort, checkpoint=trained, slices=0
    )
    assert not Path("cal").exists()
