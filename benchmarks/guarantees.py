"""Whether calibrations hold on real scans and on phantoms, and how long their intervals are."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage, optimize

from ctsde.calibration import fit, validation
from ctsde.calibration.groups import TISSUES
from ctsde.calibration.guarantees import Calibration, Margin
from ctsde.calibration.records import Cohort, Record
from ctsde.calibration.request import Request
from ctsde.commands import calibrate, calibrated
from ctsde.commands.arguments import CommandArguments
from ctsde.configs import loader
from ctsde.ct_io.phantoms import abdomen
from ctsde.storage.manifest import OutputConflictError

from . import common

_SPLITS, _CALIBRATION_PATIENTS = 30, 60
_NOMINAL_MARGIN = 1.645  # Of a Gaussian's central 90%.
_REALISM_SPLITS = 4000  # One or two extreme patients decide a split, so 100 would err by 1.3%.


def _load_records(
    flags: Namespace, scans: Path, name: str, method: str = "multistep", labels: Path | None = None
) -> list[list[Record]]:
    """Each patient's records, as `--mode=calibrate` caches them."""
    config = loader.load_config("small", {"sampling.method": method, **flags.overrides})
    arguments = CommandArguments(flags.workdir / name, str(scans), flags.checkpoint, labels=labels)
    plan = calibrate.build_plan(config, arguments)
    try:
        cohort = calibrate.collect_records(plan)
    except OutputConflictError:  # The cached records are of another prior or other settings.
        cohort = calibrate.collect_records(
            replace(plan, arguments=replace(plan.arguments, overwrite=True))
        )
    return [
        [calibrate.load_record(plan, key) for key in keys] for keys in cohort.group_by_patient()
    ]


def _save_images(directory: Path, images: list[np.ndarray]) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        np.save(directory / f"{number:04d}.npy", image)
    return directory


def _calibrate_splits(
    patients: list, request: Request, size: int, count: int
) -> list[tuple[Calibration, np.ndarray]]:
    """Calibrations on `size` random patients, each with the numbers of the others."""
    orders = (np.random.default_rng(seed).permutation(len(patients)) for seed in range(count))
    return [
        (fit.calibrate([patients[i] for i in order[:size]], request), order[size:])
        for order in orders
    ]


def _validate_splits(patients: list, splits: list) -> list[dict[str, validation.Measured]]:
    return [validation.validate(made, [patients[i] for i in rest]) for made, rest in splits]


def _load_real_records(flags: Namespace) -> list[list[Record]]:
    return _load_records(flags, flags.data / "calibration", "real", labels=flags.data / "lesions")


def real(flags: Namespace) -> None:
    patients = _load_real_records(flags)
    requests = {
        "`crc`, `std` (the default)": Request(),
        "`crc`, `quantile`": Request(family="quantile"),
        "`crc`, `std`, `each_group`": Request(each_group=True),
        "`rcps`, `std`": Request("rcps"),
        "`krcps`, `std`": Request("krcps"),
    }
    results = {
        name: _validate_splits(
            patients, _calibrate_splits(patients, request, _CALIBRATION_PATIENTS, _SPLITS)
        )
        for name, request in requests.items()
    }
    tissues = ("body", *TISSUES)

    def format_cell(splits: list, tissue: str) -> str:
        risk, length = np.mean([split[tissue] for split in splits if tissue in split], axis=0)
        return f"{risk:.3f}, {length:.0f}"

    rows = (
        (name, *(format_cell(splits, tissue) for tissue in tissues))
        for name, splits in results.items()
    )
    common.print_table(
        f"Calibrated on {_CALIBRATION_PATIENTS} patients: risk and length in HU on the others",
        ("Procedure", *tissues),
        rows,
    )


def lesions(flags: Namespace) -> None:
    """Leaves out one patient at a time. A score is |true - sampled mean HU| in sample stds."""
    patients = [own for own in _load_real_records(flags) if any(r.region_scores.size for r in own)]
    rows = []
    for index, own in enumerate(patients):
        margin = fit.calibrate(patients[:index] + patients[index + 1 :], Request()).region_margin
        assert margin is not None
        scores = [record.region_scores for record in own if record.region_scores.size]
        limits = (_NOMINAL_MARGIN, margin.value)
        rows.append([margin.value, *(np.mean([np.mean(s <= x) for s in scores]) for x in limits)])
    mean_margin, *coverages = np.mean(rows, 0).tolist()
    common.print_table(
        "Intervals for the mean HU of real lesions, α = 0.1",
        ("Patients", "Calibrated margin, std", "Held by ± 1.645 std", "Held by that margin"),
        [(len(patients), mean_margin, *(f"{coverage:.1%}" for coverage in coverages))],
    )


def realism(flags: Namespace) -> None:
    patients = _load_real_records(flags)
    prior, rng = common.build_plan(flags, {}).prior, np.random.default_rng(0)
    clean = np.array([volume.hu[0] for volume in common.load_slices(flags.data / "calibration")])
    degraded = {
        "Blurred by 2 pixels": ndimage.gaussian_filter(clean, (0, 2, 2)),
        "With 80 HU of white noise": clean + 80 * rng.standard_normal(clean.shape, np.float32),
    }
    # The level holds for a random slice of a new patient, so real ones count with all their slices.
    values = {"Real": [np.concatenate([record.typicality for record in own]) for own in patients]}
    for kind, images in degraded.items():
        values[kind] = list(calibrated.compute_typicalities(prior, images, np.True_, 1)[:, None])
    whole, splits = fit.calibrate(patients, Request()), []
    for order in (rng.permutation(len(patients)) for _ in range(_REALISM_SPLITS)):
        chosen, held_out = np.split(order, [_CALIBRATION_PATIENTS])
        own = [values["Real"][i] for i in chosen]
        weights = np.concatenate([np.full(len(each), 1 / len(each)) for each in own])
        made = replace(whole, typicality=np.concatenate(own), typicality_weights=weights)
        splits.append((made, [values[kind][i] for kind in values for i in held_out]))
    rates = np.array(
        [[made.realism(v, len(v)).flagged.mean() for v in rest] for made, rest in splits]
    )
    rates = rates.reshape(len(splits), len(values), -1).mean(-1).T
    rows = (
        (kind, f"{r.mean():.1%}", f"{r.std() / len(r) ** 0.5:.1%}")
        for kind, r in zip(values, rates, strict=True)
    )
    columns = ("Slices", "Flagged", "Standard error over splits")
    common.print_table("The realism test on held-out patients, α = 0.1", columns, rows)


def _compute_length_at_risk(patients: list, request: Request, risk: float = 0.1) -> float:
    """With group margins fitted to all these patients, and the one scalar set to meet `risk`."""
    cohort, everyone = Cohort.of(patients, None), list(range(len(patients)))
    pixel_map = fit.fit_pixel_map(cohort, everyone, request)
    offsets = (
        fit.fit_offsets(cohort, everyone, request, pixel_map, np.random.default_rng(0))
        if request.shares_risk
        else {}
    )
    blank = replace(fit.calibrate(patients, Request()), request=request, pixel_map=pixel_map)

    def validate_margin(scalar: float) -> validation.Measured:
        margins = {group: Margin(scalar + offset, 0) for group, offset in offsets.items()}
        return validation.validate(
            replace(blank, margin=Margin(scalar, 0), group_margins=margins), patients
        )["body"]

    return validate_margin(
        optimize.brentq(lambda s: validate_margin(s).risk - risk, -500, 500, xtol=1e-4)
    ).length_hu


def published(flags: Namespace) -> None:
    crops = common.load_slices(flags.data / "calibration", crop=64)
    directory = _save_images(flags.workdir / "crops", [volume.hu for volume in crops])
    ours = _compute_length_at_risk(_load_records(flags, directory, "crops-ours"), Request())
    theirs = _compute_length_at_risk(
        _load_records(flags, directory, "crops-published", "euler_guided"),
        Request("krcps", "quantile"),
    )
    columns = ("Default, HU", "`euler_guided` with K-RCPS, HU", "Shorter by")
    common.print_table(
        "64² crops, at a measured risk of 0.1",
        columns,
        [(ours, theirs, f"{1 - ours / theirs:.0%}")],
    )


def phantoms(flags: Namespace) -> None:
    directory = _save_images(flags.workdir / "phantoms", [abdomen(seed, 64) for seed in range(400)])
    patients = _load_records(flags, directory, "phantom-records")

    def compute_row(method: str) -> tuple:
        splits = _calibrate_splits(patients, Request(method), 300, 10)
        risk, length = np.array([split["body"] for split in _validate_splits(patients, splits)]).T
        return f"`{method}`", f"{risk.mean():.3f}", f"{risk.max():.3f}", round(length.mean())

    columns = ("Procedure", "Mean risk", "Largest risk", "Length, HU")
    common.print_table(
        "10 splits of 400 phantoms into 300 and 100",
        columns,
        map(compute_row, ("crc", "rcps", "krcps")),
    )


if __name__ == "__main__":
    common.run_parts(__doc__, real, lesions, realism, published, phantoms)
