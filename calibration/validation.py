"""A calibration's measured risk and length, on records of other patients."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .curves import average_by_key
from .groups import TISSUES
from .guarantees import Calibration
from .intervals import FAMILIES
from .records import Cohort, Record, require_samples


class Measured(NamedTuple):
    risk: float
    length_hu: float


def validate(
    calibration: Calibration,
    patients: Sequence[Sequence[Any]],
    load: Callable[[Any], Record] | None = None,
) -> dict[str, Measured]:
    """Means over slices and then over patients, for "body" and for each tissue that occurs."""
    cohort = Cohort.of(patients, load)
    require_samples(cohort.num_samples, calibration.num_samples)
    means = average_by_key(
        average_by_key(_measure(calibration, record) for record in cohort.slices(patient))
        for patient in range(len(patients))
    )
    return {name: Measured(*means[name].tolist()) for name in ("body", *TISSUES) if name in means}


def _measure(calibration: Calibration, record: Record) -> dict[str, NDArray]:
    request = calibration.request
    scores, sizes = record.get_scores_and_sizes(request.family)
    margins = calibration.margins(record.groups(request.grouping, calibration.pixel_map))
    lengths = 2 * FAMILIES[request.family].compute_half_width(sizes, margins)
    areas = np.bincount(record.tissues)
    sums = np.stack([np.bincount(record.tissues, each) for each in (scores > margins, lengths)])
    by_tissue = {TISSUES[k]: sums[:, k] / areas[k] for k in np.flatnonzero(areas)}
    return {"body": sums.sum(axis=1) / areas.sum(), **by_tissue}
