import tarfile
from functools import partial
from json import loads
from pathlib import Path

import pytest

from ctsde.ct_io.phantoms import abdomen
from ctsde.training import dataset

PATTERNS = ["manifest.json", "*/*/dataset_info.json", "*/*/features.json", "*/*/*train.array*"]


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_damaged_data_set_is_not_current(tmp_path, has_checksums):
    directory = tmp_path / "trained" / "dataset"
    if has_checksums:
        directory.mkdir(parents=True)
        dataset.prepare(directory, "inputs", [[partial(abdomen, 0, 32)]], 0)
    else:
        with tarfile.open(Path(__file__).parents[1] / "commands" / "format_3.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
    fingerprint = loads((directory / "manifest.json").read_bytes())["inputs"]
    assert dataset.is_current(directory, fingerprint)
    for pattern in PATTERNS:
        (path,) = directory.glob(pattern)
        original = path.read_bytes()
        path.write_bytes(original[: len(original) // 2])
        assert not dataset.is_current(directory, fingerprint), pattern
        path.write_bytes(original)
