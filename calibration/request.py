"""What is asked of a calibration, and how many patients and samples that takes."""

from dataclasses import dataclass
from functools import cache

from ..errors import UserError
from .bounds import RULES, Tally, find_minimum_patient_count
from .ensemble import MIN_SAMPLE_COUNT
from .intervals import FAMILIES, compute_band_sample_count

CHOICES = {
    "method": ("crc", "rcps", "krcps"),
    "family": tuple(FAMILIES),
    "bound": RULES[1:],
    "groups": ("auto", "none", "pixel", "tissue", "labels"),
}
LIMITS = {
    "risk": (0.001, 0.5),
    "delta": (1e-6, 0.5),
    "alpha": (0.001, 0.5),
    "num_pixel_groups": (2, 64),
    "seed": (0, 2**63),
}


@dataclass(frozen=True)
class Request:
    """The procedure and the levels. Choose them before looking at the calibration patients."""

    method: str = "crc"
    family: str = "std"
    risk: float = 0.1  # ε: the share of body pixels that the intervals may miss.
    delta: float = 0.1  # The chance that `rcps`, `krcps` or the bound on flagged samples fails.
    alpha: float = 0.1  # The level of the radius, region intervals, bands and flags.
    bound: str = "betting"  # For `rcps` and `krcps`.
    groups: str = "auto"  # Tissue with `each_group`, pixel for `krcps`, and otherwise none.
    each_group: bool = False  # Control the risk in each group, rather than overall.
    num_pixel_groups: int = 8
    realism: bool = True  # Bands and realism p-values, which need the most samples.
    seed: int = 0  # Orders and splits the patients.

    def __post_init__(self) -> None:
        for name, allowed in CHOICES.items():
            if (value := getattr(self, name)) not in allowed:
                raise UserError(f"The {name} is {value!r}. Choose from {', '.join(allowed)}.")
        for name, (low, high) in LIMITS.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise UserError(f"The {name} is {value:g}, but must be from {low:g} to {high:g}.")
        if self.method == "krcps" and self.each_group:
            raise UserError("krcps controls the overall risk. For each group's, use crc or rcps.")
        if self.grouping == "none" and (self.each_group or self.method == "krcps"):
            raise UserError("krcps and each_group need groups: choose pixel, tissue or labels.")

    @property
    def grouping(self) -> str:
        if self.groups != "auto":
            return self.groups
        return "tissue" if self.each_group else "pixel" if self.method == "krcps" else "none"

    @property
    def rule(self) -> str:
        return "crc" if self.method == "crc" else self.bound

    @property
    def shares_risk(self) -> bool:
        """Whether the convex program shares the overall risk out among groups."""
        return self.grouping != "none" and not self.each_group

    def count_tuning_patients(self, patients: int) -> int:
        """How many patients shape the groups and their margins, and so cannot certify them."""
        return max(1, patients // 4) if self.shares_risk or self.grouping == "pixel" else 0

    def build_tally(self, patients: int) -> Tally:
        return Tally(self.rule, self.risk, self.delta, patients)


@cache
def compute_required_patient_count(request: Request) -> int:
    """The fewest that give finite intervals. So few give wide ones."""
    needed = certifying_count = find_minimum_patient_count(
        request.rule, request.risk, request.delta
    )
    while needed - request.count_tuning_patients(needed) < certifying_count:
        needed += 1
    tail = request.alpha / 2 if request.realism else request.alpha
    return max(needed, find_minimum_patient_count("crc", tail, request.delta))


def get_minimum_sample_count(request: Request) -> int:
    return max(MIN_SAMPLE_COUNT, compute_band_sample_count(request.alpha) if request.realism else 0)


def require_enough(request: Request, patients: int, samples: int) -> None:
    """Refuses a request that these numbers cannot meet. Call it before any sampling."""
    without_realism = ", or turn realism off" if request.realism else ""
    if patients < (needed := compute_required_patient_count(request)):
        delta = "" if request.method == "crc" else f", delta = {request.delta:g}"
        raise UserError(
            f"{request.method} at risk = {request.risk:g}{delta} and alpha = {request.alpha:g} "
            f"requires at least {needed} patients; got {patients}. Add patients, raise those "
            f"levels{without_realism}."
        )
    if samples < (needed := get_minimum_sample_count(request)):
        raise UserError(
            f"alpha = {request.alpha:g} requires at least {needed} samples a slice; got "
            f"{samples}. Draw more{without_realism}."
        )
