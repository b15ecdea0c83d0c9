"""Sorting DICOM files into patients and series, and choosing among a patient's series."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from . import dicom_stacks
from .dicom import FrameAddress
from .dicom_files import DAMAGED, PARAMETRIC_MAPS, REFORMATS, Summary, group_by, summarize_file
from .skipped_files import SkippedFile

_MIXED_UNITS = (
    "The header of some slices declares units that are not Hounsfield units (HU), as for an "
    "iodine or perfusion map. Give a conventional CT series."
)


@dataclass(frozen=True, repr=False)
class Series:
    files: tuple[Path, ...]
    patient: str
    label: str = ""
    """What --series calls it: its number, with .1, .2 and so on where a patient's numbers clash."""
    description: str = ""
    problem: str | None = None
    """Why it cannot be read, where the headers already show that."""
    frames: tuple[FrameAddress, ...] = ()


class _Candidate(NamedTuple):
    """A series, or one of its stacks."""

    frames: list[Summary]
    problem: str | None = None
    note: str = ""


def find_series(paths: Iterable[Path]) -> tuple[list[Series], list[SkippedFile]]:
    """Returns the axial CT series among DICOM files, and the files that belong to none."""
    summaries = [summary for path in paths for summary in summarize_file(path)]
    groups = group_by((s for s in summaries if not (s.other_content or s.damaged)), _get_series_key)
    orphans = [s for s in summaries if s.damaged and not _assign_damaged_file(s, groups)]
    skipped = [(s.path, s.other_content) for s in summaries if s.other_content]
    skipped += [(s.path, "non-DICOM files") for s in summaries if s.misnamed and s not in orphans]
    reformat_counts = Counter(_get_series_key(s) for s in summaries if s.other_content == REFORMATS)
    candidates = []
    for group in groups:
        stacks, excluded = _split_series(group, reformat_counts[_get_series_key(group[0])])
        candidates += stacks
        skipped += [(frame.path, reason) for frame, reason in excluded.items()]
    patients = group_by(candidates, lambda candidate: _get_patient_key(candidate.frames[0]))
    found = [series for patient in patients for series in _label_series(patient)]
    for group in group_by(orphans, lambda summary: summary.path.parent):
        found.append(Series(_list_paths(group), _get_patient_key(group[0]), problem=DAMAGED))
    return found, skipped


def _split_series(
    frames: list[Summary], reformat_count: int
) -> tuple[list[_Candidate], dict[Summary, str]]:
    """Returns the stacks of one series, and the reason for excluding each remaining frame."""
    if any(frame.damaged for frame in frames):
        return [_Candidate(frames, DAMAGED)], {}
    references = dicom_stacks.find_reference_images(frames, reformat_count)
    excluded = dict.fromkeys(references, "reference images of reformatted series")
    frames = [frame for frame in frames if frame not in excluded]
    if all(frame.has_other_units for frame in frames):
        return [], excluded | dict.fromkeys(frames, PARAMETRIC_MAPS)
    if any(frame.has_other_units for frame in frames):
        return [_Candidate(frames, _MIXED_UNITS)], excluded
    try:
        stacks = dicom_stacks.split_into_stacks(frames)
    except UserError as error:
        return [_Candidate(frames, str(error))], excluded
    if dicom_stacks.is_time_series(stacks):
        return [], excluded | dict.fromkeys(frames, "time series such as bolus tracking")
    duplicates = set(frames).difference(*stacks)
    note = ", acquisition {} of " + str(len(stacks)) if len(stacks) > 1 else ""
    candidates = [_Candidate(stack, note=note.format(i)) for i, stack in enumerate(stacks, 1)]
    return candidates, excluded | dict.fromkeys(duplicates, "duplicate slices")


def select_series(found: list[Series], label: str | None) -> list[Series]:
    """One series for each patient; where that is ambiguous, one whose problem lists the choice."""
    known = any(series.label == label for series in found)
    chosen = []
    for own in group_by((series for series in found if series.label), lambda s: s.patient):
        matches = [series for series in own if series.label == label]
        if not matches and len(own) == 1 and (label is None or known):
            matches = own
        chosen.append(matches[0] if matches else _build_ambiguous_series(own, label))
    return chosen + [series for series in found if not series.label]


def _build_ambiguous_series(own: list[Series], label: str | None) -> Series:
    cause = f"There is no series {label}" if label else f"One patient has {len(own)} CT series"
    choices = "; ".join(f"{series.label} ({series.description})" for series in own)
    files = tuple(path for series in own for path in series.files)
    return Series(files, own[0].patient, problem=f"{cause}. Pick one with --series: {choices}.")


def _get_series_key(summary: Summary) -> Hashable:
    if summary.series:
        return summary.person, summary.series
    return _get_patient_key(summary), summary.study, summary.number


def _get_patient_key(summary: Summary) -> str:
    """Without an ID or a name, one study is one patient; without that too, one directory is."""
    return summary.person or summary.study or str(summary.path.parent)


def _assign_damaged_file(damaged: Summary, groups: list[list[Summary]]) -> bool:
    """Puts a damaged file in each series that it may belong to, so that no slice goes missing."""
    owners = [group for group in groups if damaged.series and group[0].series == damaged.series]
    owners = owners or [
        group
        for group in groups
        if group[0].series.startswith(damaged.series)
        and any(summary.path.parent == damaged.path.parent for summary in group)
    ]
    for group in [] if damaged.misnamed else owners:
        group.append(damaged)
    return bool(owners)


def _label_series(candidates: list[_Candidate]) -> Iterable[Series]:
    total, seen = Counter(each.frames[0].number for each in candidates), Counter[int]()
    for frames, problem, note in sorted(candidates, key=lambda each: each.frames[0].number):
        number, (rows, columns) = frames[0].number, frames[0].shape
        seen[number] += 1
        yield Series(
            _list_paths(frames),
            _get_patient_key(frames[0]),
            label=str(number) if total[number] == 1 else f"{number}.{seen[number]}",
            description=f"{rows} x {columns}, {len(frames)} slices{note}",
            problem=problem,
            frames=tuple((frame.path, frame.index) for frame in frames),
        )


def _list_paths(group: list[Summary]) -> tuple[Path, ...]:
    return tuple(sorted({summary.path for summary in group}))
