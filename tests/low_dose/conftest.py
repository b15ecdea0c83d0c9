from pathlib import Path

import nibabel
import numpy as np
import pytest

from ctsde.ct_io.padding import find_padding

TRAIN = Path(__file__).resolve().parents[3] / "shared" / "ct" / "train"
# The patients on which the estimator was designed. All of train/ would take minutes.
PATTERNS = ("4dlung-113", "fltbreast-001", "hcc-*", "kits-0000[01]", "lidc-0314", "nsclcrg-r01-001")


@pytest.fixture(scope="session")
def read_real_slices():
    """Reads the first slice, the quickest to read, and its padding for each matching patient."""
    if not TRAIN.is_dir():
        pytest.skip("The real CT scans are not beside this checkout.")

    def read(*patterns):
        paths = sorted(path for pattern in patterns for path in TRAIN.glob(f"{pattern}.nii.gz"))
        assert len(paths) >= len(patterns)
        slices = [np.asarray(nibabel.load(path).dataobj[:, :, 0], np.float32).T for path in paths]
        return [(hu, find_padding(hu)) for hu in slices]

    return read


@pytest.fixture(scope="session")
def real_slices(read_real_slices):
    return read_real_slices(*PATTERNS)
