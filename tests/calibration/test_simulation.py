"""Every guarantee, over 1000 calibrations.

Calibration patients are drawn with replacement from a fixed population, so a calibration's true
risk is a finite sum over that population. It is taken from raw images, not from records.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from ctsde.calibration.bounds import compute_rate_upper_bound
from ctsde.calibration.curves import MARGINS, OVERALL, average_by_key, compute_group_curves
from ctsde.calibration.fit import calibrate
from ctsde.calibration.guarantees import Margin
from ctsde.calibration.intervals import FAMILIES, sample_band
from ctsde.calibration.realism import compute_input_p_value
from ctsde.calibration.request import Request
from ctsde.tests.calibration.simulated_cohort import BODY, LABELS, SAMPLES, population, records

TRIALS, LEVEL = 1000, 0.1
SLICES = [each for slices in population() for each in slices]
WEIGHTS = np.array([1 / len(slices) / len(population()) for slices in population() for _ in slices])
PIXEL_LABELS = LABELS[BODY]


def holds_on_average(values, level=LEVEL):
    """Allows three standard errors of the simulation."""
    return np.mean(values) <= level + 3 * np.std(values) / np.sqrt(len(values))


def draws(n):
    return np.random.default_rng(n).integers(len(population()), size=(TRIALS, n))


@cache
def answers_at(family, margin):
    """What `apply` gives for every slice when all margins are set to one value."""
    fixed = Margin(margin, 0)
    calibration = calibrate(records()[:20], Request(family=family))
    calibration = replace(calibration, margin=fixed, radius=fixed, region_margin=fixed)
    return [calibration.apply(each.samples, BODY, labels=LABELS) for each in SLICES]


@cache
def needed_margins(family):
    """(slices, pixels): the margin at which the interval reaches the truth. It is linear in it."""
    one, two = (np.array([a[:2] for a in answers_at(family, m)], float) for m in (1.0, 2.0))
    truth = np.array([each.truth for each in SLICES])
    beyond = np.maximum(one[:, 0] - truth, truth - one[:, 1])
    return (1 + beyond / (two[:, 1] - one[:, 1]))[:, BODY]


def true_risks(needed, margins):
    unique, inverse = np.unique(margins, return_inverse=True)
    return np.array([WEIGHTS @ (needed > margin).mean(axis=1) for margin in unique])[inverse]


@cache
def calibrations():
    return [
        calibrate([records()[i] for i in chosen], Request(seed=seed))
        for seed, chosen in enumerate(draws(20))
    ]


@cache
def patient_curves(family, offsets=()):
    """For running the rules on their own, which is quicker than 1000 whole calibrations."""
    curves = [
        average_by_key(
            compute_group_curves(r.get_scores_and_sizes(family)[0], r.labels, dict(offsets))
            for r in slices
        )
        for slices in records()
    ]
    return {key: np.array([each[key][::4] for each in curves]) for key in curves[0]}


def margins_of(request, curves, chosen):
    return [request.build_tally(len(c)).add(curves[c]).smallest_safe(MARGINS[::4]) for c in chosen]


def assert_holds(request, risks):
    if request.method == "crc":
        assert holds_on_average(risks)
    else:
        assert holds_on_average(risks > LEVEL, request.delta)
    assert np.mean(risks) > LEVEL / 10  # Not by being wide without end.


def test_default_intervals():
    risks = true_risks(needed_margins("std"), [each.margin.value for each in calibrations()])
    assert holds_on_average(risks)
    assert risks.mean() > LEVEL - 2 / 21  # CRC's own lower bound.


@pytest.mark.parametrize("family", FAMILIES)
def test_uncalibrated_intervals_fail(family):
    risks = true_risks(needed_margins(family), [FAMILIES[family].uncalibrated_margin] * TRIALS)
    assert not holds_on_average(risks)
    assert not holds_on_average(risks > LEVEL)


def test_counting_slices_as_patients_fails():
    pooled = ([[each] for i in chosen for each in records()[i]] for chosen in draws(20)[:200])
    margins = [calibrate(slices, Request()).margin.value for slices in pooled]
    assert not holds_on_average(true_risks(needed_margins("std"), margins))


@pytest.mark.parametrize(
    "asked",
    [
        Request("crc", "quantile"),
        Request("rcps", "std", bound="betting"),
        Request("rcps", "quantile", bound="hoeffding_bentkus"),
    ],
    ids=lambda asked: asked.rule,
)
def test_other_rules(asked):
    margins = margins_of(asked, patient_curves(asked.family)[OVERALL], draws(80))
    assert_holds(asked, true_risks(needed_margins(asked.family), margins))


def test_krcps():
    """The guarantee holds whatever the program proposed, so each proposal serves 500 trials."""
    request, risks = Request("krcps", "quantile", groups="labels"), []
    for chosen in np.split(draws(60), 2):
        proposal = calibrate([records()[i] for i in chosen[0] // 2], request)
        offsets = {k: m.value - proposal.margin.value for k, m in proposal.group_margins.items()}
        curves = patient_curves("quantile", tuple(offsets.items()))[OVERALL]
        needed = needed_margins("quantile") - [offsets[label] for label in PIXEL_LABELS]
        risks.extend(true_risks(needed, margins_of(request, curves, chosen)))
    assert_holds(request, np.array(risks))


def test_each_group_holds_in_bone_where_one_margin_fails():
    for label in (1, 2, 3):
        needed = needed_margins("std")[:, label == PIXEL_LABELS]
        margins = margins_of(Request(), patient_curves("std")[label], draws(40))
        assert_holds(Request(), true_risks(needed, margins))
    assert not holds_on_average(true_risks(needed, [c.margin.value for c in calibrations()]))


def test_radius_holds_a_fresh_sample():
    distances = [np.sqrt(np.mean((s.fresh - s.truth)[:, BODY] ** 2, axis=1)) for s in SLICES]
    needed = np.array(distances) / [[a.radius_hu] for a in answers_at("std", 1.0)]
    risks = true_risks(needed, [each.radius.value for each in calibrations()])
    assert_holds(Request(), risks)
    # Under an exact sampler the distance would be √2 spreads, give or take 1/√(2 · 90) of that.
    assert not holds_on_average(true_risks(needed, [2**0.5 * (1 + 1.28 / 180**0.5)] * TRIALS))


def test_region_intervals_hold_the_true_mean():
    ends = np.array([list(a.regions.values()) for a in answers_at("std", 1.0)])
    means = [[each.truth[label == LABELS].mean() for label in (1, 2, 3)] for each in SLICES]
    needed = np.abs(means - ends.mean(axis=-1)) / (np.ptp(ends, axis=-1) / 2)
    assert_holds(Request(), true_risks(needed, [c.region_margin.value for c in calibrations()]))
    assert not holds_on_average(true_risks(needed, [1.645] * TRIALS))


def test_real_slices_are_flagged_at_no_more_than_the_level():
    values = np.array([each.typicality for each in SLICES])
    rates = [WEIGHTS @ c.realism(values, len(values)).flagged for c in calibrations()]
    assert_holds(Request(), rates)


def test_like_inputs_are_flagged_at_no_more_than_the_level():
    features = np.array([each.features for slices in records() for each in slices])
    chosen = np.random.default_rng(0).choice(features, (TRIALS, 5), p=WEIGHTS)
    rates = [
        np.mean([compute_input_p_value(each, calibration.inputs)[0] <= LEVEL for each in new])
        for calibration, new in zip(calibrations(), chosen, strict=True)
    ]
    assert_holds(Request(), rates)


@pytest.mark.parametrize("count", [19, 30, 39])
def test_band_holds_a_fresh_sample_where_interpolated_quantiles_fail(count):
    fresh, *samples = np.random.default_rng(0).lognormal(size=(count + 1, TRIALS, 20))
    lower, upper = sample_band(np.array(samples), LEVEL)
    assert_holds(Request(), ((fresh < lower) | (fresh > upper)).mean(axis=1))
    lower, upper = np.quantile(samples, [LEVEL / 2, 1 - LEVEL / 2], axis=0)
    assert not holds_on_average(((fresh < lower) | (fresh > upper)).mean(axis=1))


@pytest.mark.parametrize("rate", [0.02, 0.12, 0.5])
def test_bound_on_the_rate_of_flagged_samples(rate):
    counts = np.random.default_rng(0).binomial(SAMPLES, rate, TRIALS)
    assert holds_on_average([compute_rate_upper_bound(k, SAMPLES, LEVEL) < rate for k in counts])
    assert not holds_on_average(counts / SAMPLES < rate)
