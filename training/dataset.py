"""Scans as a TFDS data set of slices, in ArrayRecord files, without TensorFlow or a network."""

import contextlib
import io
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import visibility
from tensorflow_datasets.core.utils import gcs_utils
from tqdm import tqdm

from ..errors import UserError, describe_resource_error
from ..storage.atomic import write_json
from ..storage.checksums import compute_checksums, find_damaged_files
from ..storage.hashes import compute_slice_hash, quantize_hu

# TFDS asks Google Cloud Storage about every data set unless both are set.
gcs_utils._is_gcs_disabled = True
visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
tfds.disable_progress_bar()

FORMAT_VERSION = 1
_MANIFEST, _CHECKSUMS = "manifest.json", "checksums.json"

type Reader = Callable[[], np.ndarray]
"""Returns one scan in HU, shaped (slices, rows, columns)."""


class CtSlices(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Axial CT slices in whole Hounsfield units. An example holds pixels and nothing else."""

    VERSION = tfds.core.Version(f"{FORMAT_VERSION}.0.0")

    def __init__(self, splits: dict[str, list[Reader]], data_dir: Path) -> None:
        self._readers = splits
        self.train_hashes: set[str] = set()
        self.largest_side = 0
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        hu = tfds.features.Tensor(shape=(None, None), dtype=np.int16, encoding="bytes")
        features = tfds.features.FeaturesDict({"hu": hu})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        return {split: enumerate(self._generate_examples(split)) for split in self._readers}

    def _generate_examples(self, split: str) -> Iterator[dict[str, np.ndarray]]:
        for read in tqdm(self._readers[split], split, unit="scan", disable=None):
            for hu in quantize_hu(read()):
                self.largest_side = max(self.largest_side, *hu.shape)
                if split == "train":
                    self.train_hashes.add(compute_slice_hash(hu))
                yield {"hu": hu}


@dataclass(frozen=True)
class Dataset:
    """`splits` has `train` and, if patients were held out, `validation`.

    `pixel_range_mm` holds the smallest and largest pixel spacing, if any is known. Pictures have
    no `patients` and no `train_hashes`.
    """

    splits: dict[str, Sequence[dict[str, np.ndarray]]]
    patients: dict[str, int]
    train_hashes: frozenset[str]
    largest_side: int
    pixel_range_mm: tuple[float, ...] = ()


def is_current(directory: Path, fingerprint: str) -> bool:
    """Returns whether `directory` holds an undamaged data set of the inputs with `fingerprint`."""
    try:
        stored = json.loads((directory / _MANIFEST).read_bytes())
        if (stored["format_version"], stored["inputs"]) != (FORMAT_VERSION, fingerprint):
            return False
        splits = load(directory).splits
        if (directory / _CHECKSUMS).exists():
            checksums = json.loads((directory / _CHECKSUMS).read_bytes())
            return not find_damaged_files(directory / CtSlices.name, checksums)
        # ctsde 0.3.0 and earlier stored no checksums. ArrayRecord verifies what it reads.
        return all(example["hu"].size for examples in splits.values() for example in examples)
    except Exception as error:  # TFDS and ArrayRecord raise many types for damaged files.
        if describe_resource_error(error):
            raise
        return False


def prepare(
    directory: Path,
    fingerprint: str,
    patients: list[list[Reader]],
    validation_fraction: float,
    pixel_sizes_mm: Sequence[float] = (),
) -> None:
    """Replaces the data set in `directory`."""
    if not patients:
        raise UserError("The input holds no CT scan to train on.")
    validation_indices = held_out(len(patients), validation_fraction)
    splits: dict[str, list[Reader]] = {}
    for index, scans in enumerate(patients):
        splits.setdefault("validation" if index in validation_indices else "train", []).extend(
            scans
        )

    for name in (_MANIFEST, _CHECKSUMS):
        (directory / name).unlink(missing_ok=True)
    shutil.rmtree(directory / CtSlices.name, ignore_errors=True)
    with contextlib.redirect_stdout(io.StringIO()):
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        builder = CtSlices(splits, directory)
        builder.download_and_prepare(download_config=offline)
    manifest = {
        "format_version": FORMAT_VERSION,
        "inputs": fingerprint,
        "patients": {
            "train": len(patients) - len(validation_indices),
            "validation": len(validation_indices),
        },
        "largest_side": builder.largest_side,
        "pixel_range_mm": [min(pixel_sizes_mm), max(pixel_sizes_mm)] if pixel_sizes_mm else [],
        "train_hashes": sorted(builder.train_hashes),
    }
    write_json(directory / _CHECKSUMS, compute_checksums(directory / CtSlices.name))
    write_json(directory / _MANIFEST, manifest)


def load(directory: Path) -> Dataset:
    manifest = json.loads((directory / _MANIFEST).read_bytes())
    builder = tfds.builder_from_directory(
        directory.absolute() / CtSlices.name / str(CtSlices.VERSION)
    )
    hashes = frozenset(manifest["train_hashes"])
    return Dataset(
        builder.as_data_source(),
        manifest["patients"],
        hashes,
        manifest["largest_side"],
        tuple(manifest.get("pixel_range_mm", ())),
    )


def held_out(patients: int, fraction: float) -> set[int]:
    """Returns evenly spaced indices of validation patients. At least one is left to train on."""
    count = min(max(round(patients * fraction), fraction > 0), patients - 1)
    return {int((i + 0.5) * patients / count) for i in range(count)}
