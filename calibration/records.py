"""One slice, reduced once to the plain arrays from which any request is calibrated."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import UserError
from .ensemble import Ensemble, as_map
from .groups import classify_tissues, require_shape
from .intervals import FAMILIES
from .realism import as_typicality

RECORD_VERSION = 1


class Record(NamedTuple):
    """Save with `np.savez(file, **record._asdict())`; restore with `Record(**np.load(file))`.

    "Pixels" are those of `mask`, in order. The record holds no image and no sample.
    """

    version: NDArray
    num_samples: NDArray
    mask: NDArray
    scores: NDArray  # (families, pixels): the smallest margin that covers the truth.
    sizes: NDArray  # (families, pixels), in half precision: no guarantee rests on them.
    tissues: NDArray  # (pixels,)
    labels: NDArray  # (pixels,), or empty.
    distance_scores: NDArray  # (samples,)
    region_scores: NDArray  # (regions,)
    typicality: NDArray  # (1, 2) for the truth, or (0, 2).
    features: NDArray

    def get_scores_and_sizes(self, family: str) -> tuple[NDArray, NDArray]:
        index = list(FAMILIES).index(family)
        return self.scores[index], self.sizes[index]

    def groups(self, grouping: str, pixel_map: NDArray) -> NDArray:
        """The group of each pixel."""
        if grouping == "pixel":
            require_shape(self.mask.shape, pixel_map.shape)
            return pixel_map[self.mask]
        if grouping == "labels":
            require_labels(self.labels.size > 0)
            return self.labels
        return self.tissues if grouping == "tissue" else np.zeros_like(self.tissues)


class Cohort(NamedTuple):
    """Patients whose records are loaded one at a time, and checked to be of one kind."""

    patients: Sequence[Sequence[Any]]
    load: Callable[[Any], Record]
    num_samples: int

    @classmethod
    def of(cls, patients: Sequence[Sequence[Any]], load: Callable[[Any], Record] | None) -> Cohort:
        if not patients or any(isinstance(each, Record | str) or not each for each in patients):
            raise UserError("Pass a list of patients, each a list of one or more slices' records.")
        read = load or (lambda record: record)
        return cls(patients, read, int(read(patients[0][0]).num_samples))

    def slices(self, patient: int) -> Iterator[Record]:
        """The patient's slices, but for those that hold only air."""
        for record in map(self.load, self.patients[patient]):
            require_version("record", int(record.version), RECORD_VERSION)
            require_samples(int(record.num_samples), self.num_samples)
            if record.tissues.size:
                yield record


def require_version(kind: str, found: Any, newest: int) -> None:
    if found not in range(1, newest + 1):
        raise UserError(
            f"A {kind} has version {found}, and this release reads up to {newest}. Upgrade ctsde."
        )


def require_labels(present: bool) -> None:
    if not present:
        raise UserError("Groups by label need a label map for every slice, but one has none.")


def require_samples(found: int, expected: int) -> None:
    if found != expected:
        raise UserError(
            f"An ensemble has {found} samples, but this calibration is for {expected}. "
            "Draw the same number for every slice."
        )


def reduce_slice(
    samples: ArrayLike,
    truth: ArrayLike,
    body: ArrayLike,
    *,
    scored: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    typicality: ArrayLike | None = None,
) -> Record:
    """Reduces (samples, rows, columns) and the true slice, in HU.

    `body` and `labels` must be made as they will be for a new scan, so not from the truth.
    `scored`, the pixels that count toward coverage and distance, may be; it defaults to `body`.
    `typicality` is the true slice's: the pair from `typicality.typicality`, or any one number.
    """
    ensemble = Ensemble.of(samples, body, labels)
    image = as_map("true slice", truth, ensemble.mean.shape)
    mask = ensemble.body if scored is None else as_map("scored mask", scored, image.shape) != 0
    scores, sizes = _compute_pixel_scores(ensemble, image, mask)
    regions, (_, true_means) = (
        ensemble.summarize_regions(),
        ensemble.compute_region_means(image[None]),
    )
    return Record(
        version=np.array(RECORD_VERSION),
        num_samples=np.array(len(ensemble.samples)),
        mask=mask,
        scores=scores,
        sizes=sizes,
        tissues=classify_tissues(ensemble.mean[mask]),
        labels=np.zeros(0, np.uint16) if ensemble.labels is None else ensemble.labels[mask],
        distance_scores=ensemble.compute_distances(image, mask)
        / ensemble.compute_leave_one_out_stds(),
        region_scores=np.abs(true_means[0] - regions.centres) / regions.stds,
        typicality=np.zeros((0, 2)) if typicality is None else as_typicality([typicality], 1),
        features=ensemble.compute_features(),
    )


def _compute_pixel_scores(
    ensemble: Ensemble, truth: NDArray, mask: NDArray
) -> tuple[NDArray, NDArray]:
    scores, sizes = [], []
    for family in FAMILIES.values():
        centre, size = family.centre_and_size(ensemble.samples)
        scores.append(family.score((truth - centre)[mask], size[mask]))
        sizes.append(np.minimum(size[mask], np.finfo(np.float16).max))
    return np.array(scores), np.array(sizes, np.float16)
