"""Decoding DICOM frames to their stored values.

GDCM meets some damaged JPEG streams by crashing its process. Compressed series are therefore
decoded in a child, which runs this module, so that one bad scan cannot end a run over many.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.pixels import pixel_array

from . import dicom_codecs

Address = tuple[str, int]
"""A file, and the index of a frame in it."""


def decode(frames: Sequence[Address]) -> Iterator[np.ndarray]:
    load = lru_cache(maxsize=2)(_load_dataset)
    return (_decode_frame(load(path), index) for path, index in frames)


def decode_in_child(frames: Sequence[Address], shape: tuple[int, int]) -> Iterator[np.ndarray]:
    """Like `decode`; if the child dies, what it left unsaid raises an ordinary exception."""
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        assert child.stdin and child.stdout
        child.stdin.write(json.dumps(frames).encode())
        child.stdin.close()
        for _ in frames:
            dtype = np.dtype(child.stdout.readline().decode().strip())
            data = child.stdout.read(shape[0] * shape[1] * dtype.itemsize)
            yield np.frombuffer(data, dtype).reshape(shape)


def _decode_frame(dataset: Dataset, index: int) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    if dicom_codecs.is_available(syntax):
        return dicom_codecs.build_decoder(syntax).as_array(dataset, index=index)[0]
    return pixel_array(dataset, index=index)


def _load_dataset(path: str) -> Dataset:
    dataset = dcmread(path, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _run_child() -> None:
    with os.fdopen(os.dup(1), "wb") as parent:
        os.dup2(2, 1)  # Whatever a codec prints must stay out of the pixels.
        for stored in decode(json.load(sys.stdin)):
            parent.write(f"{stored.dtype.str}\n".encode() + stored.tobytes())


if __name__ == "__main__":
    _run_child()
