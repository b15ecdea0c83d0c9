"""From `--input` to images that a prior has not been trained on."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import FrozenConfigDict

from ..ct_io.scans import LabelMapError, find_scans
from ..errors import UserError, require
from ..indexing import select_evenly_spaced_indices
from ..models.prior import Prior
from ..storage.hashes import compute_slice_hash, quantize_hu
from ..training import pictures, pipeline
from . import training_data
from .arguments import PHANTOMS, CommandArguments
from .priors import get_image_shape

log = logging.getLogger(__name__)


class EvaluationImages(NamedTuple):
    """Values lie `step_hu` apart. `padding` is true outside the scanner's field of view."""

    hu: np.ndarray
    padding: np.ndarray
    step_hu: float


def load_unseen_images(
    config: FrozenConfigDict, arguments: CommandArguments, prior: Prior
) -> EvaluationImages:
    """Returns at most `eval.num_images`, evenly spaced through the input."""
    shape, count = get_image_shape(config, prior, arguments.overridden), config.eval.num_images
    if config.data.dataset != "scans":
        examples = training_data.load_pictures(config, arguments, shape).splits.get("validation")
        if not examples:
            raise UserError("These pictures have no held-out part. Raise data.validation_fraction.")
        hu = np.stack([example["hu"] for example in _select_evenly(examples, count)])
        return EvaluationImages(hu, np.zeros(hu.shape, bool), pictures.LEVEL_HU)
    require(
        not prior.metadata.pictures,
        "This prior was trained on pictures. Give its data.dataset and --input.",
    )
    candidates, seen_hashes = [], prior.metadata.slice_hashes
    for hu, padding in _read_volumes(config, arguments, shape[0]):
        unseen = [i for i in range(len(hu)) if compute_slice_hash(hu[i]) not in seen_hashes]
        candidates += [
            (quantize_hu(hu[i]), padding[i].copy()) for i in _select_evenly(unseen, count)
        ]
    require(candidates, "The input has no slice that the prior was not trained on. Give others.")
    selected = _select_evenly(candidates, count)
    size = min(shape[0], *(side for hu, _ in selected for side in hu.shape))
    hu, padding = (
        np.array([pipeline.crop_or_pad(image, size) for image in images])
        for images in zip(*selected, strict=True)
    )
    log.info("Scoring %d slices that the prior has not seen, at %d² pixels.", len(hu), size)
    return EvaluationImages(hu.astype(np.float32), padding, 1.0)


def _read_volumes(
    config: FrozenConfigDict, arguments: CommandArguments, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each scan's HU and padding."""
    if arguments.input == PHANTOMS:
        for (read_scan,) in training_data.list_phantom_patients(config.data.num_phantoms, size):
            yield (hu := read_scan()), np.zeros(hu.shape, bool)
        return
    for scan in find_scans(arguments.input_path, arguments.series, every_series=True):
        try:
            volume = scan.read()
        except LabelMapError:
            log.info("Leaving out %s: it is a label map.", scan.name)
        else:
            yield volume.hu, volume.padding


def _select_evenly(items: Sequence, max_count: int) -> list:
    indices = select_evenly_spaced_indices(len(items), min(max_count, len(items)))
    return [items[index] for index in indices]
