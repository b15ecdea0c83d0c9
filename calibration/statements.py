"""Each guarantee as one plain sentence, with its n and what it assumes."""

from collections.abc import Mapping

from .groups import format_group_name
from .request import Request

RANDOM_SLICE = "For a random slice of a new patient"


def _format_percent(share: float) -> str:
    return f"{100 * share:g}%"


def _describe_assumption(n: int | str) -> str:
    return (
        f"assuming that the new patient and the calibration patients (n = {n}) are drawn "
        "independently from one population, and are measured and sampled in the same way."
    )


def _describe_risk(request: Request, pixels: str) -> str:
    claim = (
        f"the lower and upper maps miss the true HU of at most {_format_percent(request.risk)} of"
    )
    if request.method == "crc":
        return f"On average over calibrations, new patients and their slices, {claim} {pixels}"
    return (
        f"With {_format_percent(1 - request.delta)} confidence in this calibration, on average "
        f"over new patients and their slices, {claim} {pixels}"
    )


def describe_intervals(request: Request, n: int) -> str:
    return f"{_describe_risk(request, 'body pixels')}, {_describe_assumption(n)}"


def describe_group_intervals(request: Request, counts: Mapping[int, int]) -> str:
    if not counts:
        return "No group occurs in enough patients for the lower and upper maps to hold in it."
    listed = ", ".join(
        f"{n} for {format_group_name(request.grouping, k)}" for k, n in counts.items()
    )
    pixels = "a group's body pixels where it occurs, for each group named here taken on its own"
    return f"{_describe_risk(request, pixels)}, {_describe_assumption(listed)}"


def describe_distance(request: Request, n: int) -> str:
    return (
        f"{RANDOM_SLICE}, the root-mean-square difference over the body between the true image "
        f"and a fresh sample is within the radius with probability at least "
        f"{_format_percent(1 - request.alpha)}, {_describe_assumption(n)}"
    )


def describe_regions(request: Request, n: int) -> str:
    return (
        "For a random region of a random labelled slice of a new patient, the region's true mean "
        f"HU in that slice is in its interval with probability at least "
        f"{_format_percent(1 - request.alpha)}, given labels made as in calibration and "
        f"{_describe_assumption(n)}"
    )


def describe_band(request: Request, num_samples: int) -> str:
    return (
        f"At any one pixel, a fresh sample (not the truth) is in the band with probability at "
        f"least {_format_percent(1 - request.alpha)}, assuming only that it and the band's samples "
        f"(n = {num_samples}) are drawn independently in the same way."
    )


def describe_realism(request: Request, n: int) -> str:
    return (
        f"{RANDOM_SLICE}, the real image would be flagged as too smooth or too rough with "
        f"probability at most {_format_percent(request.alpha)}, {_describe_assumption(n)}"
    )


def describe_realism_rate(request: Request, num_samples: int) -> str:
    return (
        f"With {_format_percent(1 - request.delta)} confidence for any one slice, the chance "
        "that a fresh sample is flagged as unrealistic is at most the stated bound, assuming only "
        f"that its samples (n = {num_samples}) are drawn and scored independently."
    )


def describe_input_test(request: Request, n: int) -> str:
    return (
        f"{RANDOM_SLICE}, the input is flagged as unlike the calibration set with probability at "
        f"most {_format_percent(request.alpha)}, {_describe_assumption(n)}"
    )
