"""Data sets of 8-bit images: a directory of PNG files, or a prepared TFDS data set.

The values 0 to 255 map to the soft-tissue window, so other modules treat the images as CT slices.
"""

import os
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import UserError
from ..units import WINDOW_HU
from .dataset import Dataset, held_out, tfds

LEVEL_HU = (WINDOW_HU[1] - WINDOW_HU[0]) / 255
_PIL_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_RECORD_HEADER, _RECORD_FOOTER_SIZE = struct.Struct("<QI"), 4  # (length, CRC); the data's CRC.


@dataclass(frozen=True)
class _LazyExamples(Sequence):
    """A sequence that reads each item on access, and crops and resizes it to `shape`."""

    items: Sequence
    read: Callable[[Any], np.ndarray]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        item = self.items[range(len(self))[index]]  # ArrayRecord raises no IndexError itself.
        levels = _crop_and_resize(np.atleast_3d(self.read(item)), self.shape[0])
        return {"hu": WINDOW_HU[0] + LEVEL_HU * levels.reshape(self.shape).astype(np.float32)}


def load(name: str, directory: Path, shape: tuple[int, ...], validation_fraction: float) -> Dataset:
    """Returns a data set of images, each centre-cropped to a square and resized to `shape`.

    Args:
        name: "png", or a TFDS name such as "cifar10" or "lsun/bedroom:3.0.0".
        directory: The directory of the PNG files, or the TFDS data directory.
        shape: (size, size) or (size, size, channels).
        validation_fraction: The fraction of PNG files to hold out. TFDS has its own splits.
    """
    channels = int(np.prod(shape[2:]))
    if name == "png":
        items, read = _index_png_files(directory, channels, validation_fraction)
    else:
        items, read = _index_tfds_dataset(name, directory, channels)
    splits: dict = {
        split: _LazyExamples(split_items, read, shape)
        for split, split_items in items.items()
        if len(split_items)
    }
    return Dataset(splits, {}, frozenset(), shape[0])


def _crop_and_resize(pixels: np.ndarray, size: int) -> np.ndarray:
    side = min(pixels.shape[:2])
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    planes = np.moveaxis(pixels[top : top + side, left : left + side], 2, 0)
    return np.dstack([np.asarray(Image.fromarray(plane).resize((size, size))) for plane in planes])


def _index_png_files(
    directory: Path, channels: int, validation_fraction: float
) -> tuple[dict, Callable]:
    paths = sorted(directory.rglob("[!.]*.[pP][nN][gG]"))
    if not paths:
        raise UserError(
            f"{directory} contains no PNG file. Check --input, or set data.dataset=scans."
        )
    if channels not in _PIL_MODES:
        raise UserError(f"data.dataset=png requires model.num_channels of 1 to 4; got {channels}.")
    for path in paths:
        _read_png(path, None)
    validation_indices = held_out(len(paths), validation_fraction)
    train = [path for index, path in enumerate(paths) if index not in validation_indices]
    splits = {"train": train, "validation": [paths[index] for index in sorted(validation_indices)]}
    return splits, partial(_read_png, mode=_PIL_MODES[channels])


def _read_png(path: Path, mode: str | None) -> Any:
    """Returns the pixels in the PIL `mode`. If `mode` is None, only verifies the file."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            if image.mode.startswith("I"):
                raise UserError(
                    f"{path} has 16 bits per pixel. Use 8 bits, or NIfTI or DICOM for CT."
                )
            return np.asarray(image.convert(mode)) if mode else image.verify()
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} is not a readable PNG file. Remove or replace it.") from error


def _index_tfds_dataset(name: str, data_dir: Path, channels: int) -> tuple[dict, Callable]:
    directory = _find_version_directory(name, data_dir)
    builder = tfds.builder_from_directory(directory.absolute())
    info = builder.info
    features = info.features
    has_image = isinstance(features, tfds.features.FeaturesDict) and "image" in features
    feature: Any = features["image"] if has_image else None
    if "train" not in info.splits or len(getattr(feature, "shape", ())) != 3:
        raise UserError(
            f"{name} has no `train` split with an `image` feature. Use an image data set."
        )
    if (feature.np_dtype, feature.shape[-1]) != (np.uint8, channels):
        raise UserError(
            f"{name} contains {feature}; expected uint8 with model.num_channels={channels}."
        )
    validation_splits = [split for split in ("validation", "test") if split in info.splits]
    names = dict(zip(("train", "validation"), ("train", *validation_splits), strict=False))
    if info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
        sources = {split: builder.as_data_source(tfds_split) for split, tfds_split in names.items()}
        return sources, lambda example: example["image"]
    if info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        raise UserError(
            f"{name} has the format {info.file_format}. Prepare it as tfrecord or array_record."
        )
    locations = {
        split: [
            location
            for file in info.splits[tfds_split].filenames
            for location in _index_records(directory / file)
        ]
        for split, tfds_split in names.items()
    }
    return locations, lambda location: features.deserialize_example_np(_read_record(*location))[
        "image"
    ]


def _find_version_directory(name: str, data_dir: Path) -> Path:
    """Returns the directory of the version in `name`, or else of the highest version."""
    path, _, version = name.partition(":")
    candidates = [p.parent for p in data_dir.glob(f"{path}/{version or '*.*.*'}/dataset_info.json")]
    candidates = [
        directory for directory in candidates if tfds.core.Version.is_valid(directory.name)
    ]
    if not candidates:
        raise UserError(
            f"{data_dir} contains no prepared {name}. Set --input to the TFDS data directory, and "
            "include any builder config in the name, as in lsun/bedroom. Nothing is downloaded: "
            "run `tfds build` first."
        )
    return max(candidates, key=lambda directory: tfds.core.Version(directory.name))


def _index_records(path: Path) -> Iterator[tuple[Path, int, int]]:
    """Yields each TFRecord's (path, offset, length). TFDS's own reader requires TensorFlow."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while header := file.read(_RECORD_HEADER.size):
            length, _ = _RECORD_HEADER.unpack(header.ljust(_RECORD_HEADER.size))
            if file.tell() + length + _RECORD_FOOTER_SIZE > size:
                raise UserError(f"{path} is truncated or corrupted. Prepare the data set again.")
            yield path, file.tell(), length
            file.seek(length + _RECORD_FOOTER_SIZE, os.SEEK_CUR)


def _read_record(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)
