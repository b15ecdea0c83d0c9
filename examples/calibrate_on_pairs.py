"""Calibrates on noisy and true scans of held-out patients, and bounds a new patient's scan."""

import numpy as np

import ctsde
from ctsde.ct_io.phantoms import abdomen

# Generated patients stand for your pairs, which may be paths or directories too.
rng = np.random.default_rng(0)
truths = [abdomen(seed, size=128)[0, 48:80, 24:56] for seed in range(13)]
scans = [truth + rng.normal(0, 80, truth.shape) for truth in truths]

calibration = ctsde.calibrate(
    scans[1:],
    noise_hu=80,
    references=truths[1:],
    risk=0.1,
    num_samples=8,
    overrides={"calibration.realism": False},  # Realism needs 19 patients and 19 samples.
)
calibration.save("runs/calibration", overwrite=True)  # For --calibration=runs/calibration.
print(*calibration.guarantees.values(), sep="\n")

result = ctsde.denoise(scans[0], calibration=calibration, reference=truths[0])
assert result.lower is not None and result.upper is not None
print(f"Mean interval length: {np.mean(result.upper - result.lower):.0f} HU")
print(f"Coverage for the new patient: {result.metrics['calibrated_coverage']:.1%}")
