"""Splitting the axial frames of one DICOM series into stacks: volumes with distinct positions."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from . import dicom
from .dicom_files import Summary, group_by
from .geometry import POSITION_TOLERANCE_MM

type Stack = list[Summary]

_MAX_REFERENCE_IMAGES = 3
_MIN_TIME_POINTS = 5
_MIN_SWEEP_LENGTH = 3


def find_reference_images(frames: Stack, reformat_count: int) -> Stack:
    """Returns the axial frames that only show where the other images of their series lie.

    Args:
        frames: The axial frames of a series.
        reformat_count: The number of its coronal and sagittal frames.
    """
    derived = [frame for frame in frames if frame.is_derived]
    max_count = _MAX_REFERENCE_IMAGES if len(derived) == len(frames) else 1
    if len(frames) <= min(max_count, reformat_count):
        return frames
    grids = sorted(group_by(frames, lambda frame: (frame.shape, frame.image_type)), key=len)
    if len(grids) == 2 and len(grids[0]) == 1 < len(grids[1]):
        (outlier,), (typical, *_) = grids
        differs = outlier.shape != typical.shape or outlier.image_type[2:] != typical.image_type[2:]
        if differs and outlier.is_derived and "SECONDARY" in outlier.image_type:
            return [outlier]
    return []


def split_into_stacks(frames: Stack) -> list[Stack]:
    """Drops duplicates, joins consecutive acquisitions, and separates those that overlap in z."""
    if any(frame.z_mm is None for frame in frames):
        return [frames]
    stacks: list[list[Stack]] = []
    for acquisition in _group_acquisitions(_drop_duplicates(frames)):
        if not stacks or any(_overlaps(acquisition, other) for other in stacks[-1]):
            stacks.append([])
        stacks[-1].append(acquisition)
    joined = [[frame for acquisition in stack for frame in acquisition] for stack in stacks]
    return list(map(_drop_duplicates, joined)) if len(joined) > 1 else joined


def is_time_series(stacks: Sequence[Stack]) -> bool:
    """Whether one position, or a few, were scanned repeatedly, as in bolus tracking."""
    frames = [frame for stack in stacks for frame in stack]
    if any(frame.z_mm is None for frame in frames):
        return False
    positions = _group_positions(frames)
    repeat_count = min(map(len, positions))
    is_dynamic = len(positions) == 1 or len(stacks) == 1 or repeat_count >= _MIN_TIME_POINTS
    return is_dynamic and repeat_count > len(positions)


def _drop_duplicates(frames: Stack) -> Stack:
    """Keeps the first of the frames that have equal HU at one position.

    Decoding stops at the first position whose frames differ, since they are separate phases.
    """
    repeated = [group for group in _group_positions(frames) if len(group) > 1]
    if not repeated or len({frame.shape for frame in frames}) > 1:
        return frames
    images = dicom.decode_hu([(frame.path, frame.index) for group in repeated for frame in group])
    duplicates: set[Summary] = set()
    for _, *copies in repeated:
        first_image = next(images)
        if not all(np.array_equal(first_image, next(images)) for _ in copies):
            break
        duplicates.update(copies)
    images.close()
    return [frame for frame in frames if frame not in duplicates]


def _group_positions(frames: Stack) -> list[Stack]:
    z_mm = _get_z_mm(frames)
    order = np.argsort(z_mm)
    starts = np.flatnonzero(np.diff(z_mm[order]) >= POSITION_TOLERANCE_MM) + 1
    return [[frames[index] for index in sorted(part)] for part in np.split(order, starts)]


def _group_acquisitions(frames: Stack) -> list[Stack]:
    """Returns the acquisitions in order: by number or, if the numbers are all equal, by time."""
    has_numbers = len({frame.acquisition for frame in frames}) > 1

    def get_key(frame: Summary) -> tuple:
        return frame.acquisition if has_numbers else (frame.acquisition_time,)

    return _join_sweeps(group_by(sorted(frames, key=get_key), get_key))


def _join_sweeps(acquisitions: list[Stack]) -> list[Stack]:
    """Joins single-slice acquisitions that advance by a constant step, as one helical pass does."""
    runs: list[list[Stack]] = []
    for acquisition in acquisitions:
        recent = [*runs[-1][-2:], acquisition] if runs else []
        if recent and all(len(each) == 1 for each in recent):
            steps = [_get_z_mm(b)[0] - _get_z_mm(a)[0] for a, b in pairwise(recent)]
            if (
                abs(steps[-1]) >= POSITION_TOLERANCE_MM
                and np.ptp(steps) <= 2 * POSITION_TOLERANCE_MM
            ):
                runs[-1].append(acquisition)
                continue
        runs.append([acquisition])
    sweeps = [run for run in runs if len(run) >= _MIN_SWEEP_LENGTH]
    if 2 * sum(map(len, sweeps)) <= len(acquisitions):  # Shuffled numbers form runs by chance.
        return acquisitions
    joined: list[Stack] = []
    for run in runs:
        joined += [[frame for (frame,) in run]] if run in sweeps else run
    return joined


def _overlaps(first: Stack, second: Stack) -> bool:
    first_mm, second_mm = ([frame.z_mm or 0.0 for frame in stack] for stack in (first, second))
    gap_mm = max(min(first_mm), min(second_mm)) - min(max(first_mm), max(second_mm))
    return gap_mm < POSITION_TOLERANCE_MM


def _get_z_mm(frames: Stack) -> np.ndarray:
    return np.array([frame.z_mm for frame in frames], float)
