"""What training records about its data in the prior's metadata."""

import logging
import math
from dataclasses import replace

import numpy as np
from ml_collections import FrozenConfigDict

from ..errors import require
from ..models.prior import PriorMetadata
from ..models.stationary import Stationary
from . import pipeline
from .augmentation import ZOOM_RANGE
from .dataset import Dataset
from .objective import TrainingObjective

log = logging.getLogger(__name__)

_SPECTRUM_SLICE_COUNT, _DISTANCE_SLICE_COUNT = 256, 64


def update_metadata(
    config: FrozenConfigDict,
    objective: TrainingObjective,
    data: Dataset,
    previous: PriorMetadata | None,
) -> PriorMetadata:
    """Returns the metadata of a new prior, or `previous` with any new slices added."""
    is_pictures = config.data.dataset != "scans"
    if previous is not None:
        require(
            previous.pictures == is_pictures,
            "A prior is trained on scans or on pictures, not on both. Give data of its own kind.",
        )
        if data.train_hashes <= previous.slice_hashes:
            return previous
        if previous.decoder:  # The prior itself is frozen, and learns nothing from these slices.
            return replace(previous, slice_hashes=previous.slice_hashes | data.train_hashes)
    examples = data.splits["train"]
    slices = pipeline.select_evenly_spaced(examples, min(len(examples), _SPECTRUM_SLICE_COUNT))
    stationary = Stationary.fit(objective.intensity.to_model(np.float32(hu)) for hu in slices)
    pixel_range_mm = _compute_pixel_range(config, data)
    if previous is not None:
        log.info("The input has slices that this prior has not seen yet.")
        # A range that was unknown stays so: the new scans say nothing about the earlier ones.
        sizes = previous.pixel_range_mm and (*previous.pixel_range_mm, *pixel_range_mm)
        return replace(
            previous,
            stationary=stationary,
            slice_hashes=previous.slice_hashes | data.train_hashes,
            pixel_range_mm=sizes and (min(sizes), max(sizes)),
        )
    metadata = PriorMetadata(
        objective.objective.network.arch,
        objective.intensity,
        objective.sigma_range,
        stationary,
        data.train_hashes,
        schedule=objective.schedule,
        image_size=min(config.data.image_size, data.largest_side),
        pictures=is_pictures,
        pixel_range_mm=pixel_range_mm,
    )
    log.info(
        "To draw images from noise, these data suggest a σ_max of %d. This prior has %g. "
        "Denoising needs only the level of its noise.",
        suggest_sigma_max(metadata, examples),
        metadata.sde.sigma_max,
    )
    return metadata


def suggest_sigma_max(metadata: PriorMetadata, examples: pipeline.Examples) -> int:
    """Returns the largest distance between two of some images (Song and Ermon 2020).

    It is never a level that `--mode=sample` would refuse.
    """
    slices = pipeline.select_evenly_spaced(examples, min(len(examples), _DISTANCE_SLICE_COUNT))
    points = np.array([pipeline.crop_or_pad(hu, metadata.image_size).ravel() for hu in slices], "f")
    points -= points.mean(axis=0)
    gram = points @ points.T
    distance = np.sqrt(np.max(gram.diagonal() + gram.diagonal()[:, None] - 2 * gram))
    minimum = metadata.stationary.get_minimum_sigma_max(metadata.arch.num_channels)
    return math.ceil(max(metadata.intensity.normalize_std(distance), minimum))


def _compute_pixel_range(config: FrozenConfigDict, data: Dataset) -> tuple[float, ...]:
    """Returns the smallest and largest pixel spacing that the network sees, or () if unknown."""
    if not data.pixel_range_mm:
        return ()
    is_zoomed = config.data.patch_size and config.data.augment_patches
    min_zoom, max_zoom = ZOOM_RANGE if is_zoomed else (1.0, 1.0)
    return data.pixel_range_mm[0] / max_zoom, data.pixel_range_mm[1] / min_zoom
