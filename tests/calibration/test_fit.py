import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctsde.calibration import krcps
from ctsde.calibration.curves import MARGINS
from ctsde.calibration.ensemble import Ensemble
from ctsde.calibration.fit import calibrate
from ctsde.calibration.groups import assign_pixel_groups
from ctsde.calibration.guarantees import Calibration
from ctsde.calibration.intervals import FAMILIES
from ctsde.calibration.records import Record, reduce_slice
from ctsde.calibration.request import (
    Request,
    compute_required_patient_count,
    get_minimum_sample_count,
    require_enough,
)
from ctsde.calibration.validation import validate
from ctsde.errors import UserError
from ctsde.tests.calibration.simulated_cohort import BODY, LABELS, SAMPLES, population, records

NEW = population()[-1][0]
REQUESTS = [
    Request(),
    Request(family="quantile", each_group=True),
    Request(groups="tissue"),
    Request(groups="pixel", each_group=True),
    Request("rcps", bound="hoeffding_bentkus", groups="labels", each_group=True),
    Request("krcps", "quantile"),
]


def measured_on_maps(calibration, patients, mask=BODY):
    def measure(each):
        lower, upper, *_ = calibration.apply(each.samples, BODY, labels=LABELS)
        missed = (each.truth < lower) | (each.truth > upper)
        return missed[mask].mean(), (upper - lower)[mask].mean()

    return np.mean([np.mean([measure(each) for each in slices], 0) for slices in patients], 0)


@pytest.mark.parametrize("asked", REQUESTS)
def test_stored_calibration_gives_maps_with_the_validated_risk_and_length(asked, tmp_path):
    original = calibrate(records()[:80], asked)
    values, arrays = original.to_stored()
    np.savez(tmp_path / "arrays.npz", **arrays)
    values = json.loads(json.dumps(values, allow_nan=False))
    restored = Calibration.from_stored(values, np.load(tmp_path / "arrays.npz"))
    assert restored.statements() == original.statements()
    risk, length = measured_on_maps(restored, population()[80:110])
    measured = validate(original, records()[80:110])["body"]
    assert measured.risk == pytest.approx(risk)
    assert measured.length_hu == pytest.approx(length, rel=1e-3)  # Sizes are in half precision.
    assert 0 < validate(original, records())["body"].risk < 0.12  # One draw may pass 0.1 a little.


@pytest.mark.parametrize("family", FAMILIES)
def test_margin_is_the_smallest_that_meets_crc_with_one_loss_a_patient(family):
    calibration = calibrate(records()[:20], Request(family=family))
    below = calibration.margin._replace(value=MARGINS[calibration.margin.value > MARGINS][-1])
    risks = [
        measured_on_maps(each, population()[:20])[0]
        for each in (calibration, replace(calibration, margin=below))
    ]
    assert (20 * risks[0] + 1) / 21 <= 0.1 < (20 * risks[1] + 1) / 21


def test_each_group_is_calibrated_on_its_own_pixels():
    calibration = calibrate(records()[:20], Request(each_group=True))
    for label in (1, 2, 3):
        risk, _ = measured_on_maps(calibration, population()[:20], label == LABELS)
        assert 0.09 < (20 * risk + 1) / 21 <= 0.1  # Short of it by at most a step of the grid.


def test_repeating_a_patients_slices_changes_nothing():
    once = calibrate(records()[:20], Request())
    again = calibrate([slices * (1 + i % 3) for i, slices in enumerate(records()[:20])], Request())
    assert again.to_stored()[0] == once.to_stored()[0]
    values = np.linspace(-3, 3, 30)
    np.testing.assert_allclose(
        again.realism(values, 30).p_values, once.realism(values, 30).p_values
    )


def test_patients_set_apart_shape_the_margins_but_do_not_certify_them():
    request = Request("krcps", "quantile", groups="tissue")
    shared = calibrate(records()[:160], request)
    plain = calibrate(records()[:160], Request("rcps", "quantile"))
    assert (shared.margin.n, shared.radius.n) == (120, 160)
    assert shared.group_margins[3].value > 2 * shared.group_margins[2].value
    results = [validate(each, records())["bone or contrast"].risk for each in (shared, plain)]
    assert results[0] < results[1]


def test_convex_program_matches_a_closed_form():
    # With one error e in a group, minimising Σ w λ under Σ w ((1 + q) e / λ − q) = ε gives
    # λ = √e (1 + q) Σ w √e / (ε + q), as long as no term is clipped at 0. Here q = 1.
    errors, weights = np.array([10.0, 11.0]), np.array([0.25, 0.75])
    pixels = krcps.Pixels(errors, np.zeros(2), np.ones(2), np.arange(2), weights)
    expected = errors**0.5 * 2 * (weights @ errors**0.5) / 1.1
    np.testing.assert_allclose(krcps.solve(pixels, 0.1, 0.5), expected, rtol=2e-3)  # SLSQP's ftol.


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("error_hu", [0.0, 30.0])
def test_collapsed_ensembles_get_intervals_as_wide_as_their_error(family, error_hu):
    samples = np.zeros((SAMPLES, *BODY.shape))
    record = reduce_slice(samples, samples[0] + error_hu, BODY)
    answers = calibrate([[record]] * 40, Request("krcps", family)).apply(samples, BODY)
    for found in (answers.upper[BODY], answers.radius_hu):
        assert np.all((error_hu <= found) & (found <= 1.01 * error_hu + 0.01))  # One grid step.


def test_pixel_groups_follow_the_miss_rate():
    mask = np.ones((1, 4), bool)
    groups = assign_pixel_groups([(mask, np.arange(4) > cut) for cut in range(3)], 2)
    np.testing.assert_array_equal(groups, [[0, 0, 1, 1]])


def test_rare_group_takes_the_overall_margin_and_no_guarantee():
    labels = np.where(LABELS == 3, 7, LABELS)
    rare = [reduce_slice(NEW.samples, NEW.truth, BODY, labels=labels)]
    calibration = calibrate([*records()[:20], rare], Request(groups="labels", each_group=True))
    assert calibration.margins(np.array([7, 900])).tolist() == [calibration.margin.value] * 2
    sentence = calibration.statements()["intervals"]
    assert "21 for label 1, 21 for label 2, 20 for label 3)" in sentence


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 1000), st.sampled_from(list(FAMILIES)), st.sampled_from([0, 1e-3, 1, 300]))
def test_a_pixels_own_score_covers_it_in_float32(seed, family, spread):
    rng = np.random.default_rng(seed)
    samples = (1000 + spread * rng.normal(size=(5, 6, 6))).astype(np.float32)
    truth = 1000 + 50 * rng.normal(size=(6, 6))
    scores, _ = reduce_slice(samples, truth, np.ones((6, 6))).get_scores_and_sizes(family)
    lower, upper = FAMILIES[family].bounds(samples, scores.reshape(6, 6))
    assert np.all((lower <= truth) & (truth <= upper))
    assert np.minimum(truth - lower, upper - truth).max() < 1e-3  # A few float32 steps at 1000.


def test_spread_leaves_the_sample_out():
    expected = [np.delete(NEW.samples, m, 0).var(0, ddof=1)[BODY].mean() ** 0.5 for m in range(19)]
    found = Ensemble.of(NEW.samples, BODY, None).compute_leave_one_out_stds()
    np.testing.assert_allclose(found, expected, rtol=1e-5)  # Samples are taken as float32.


def test_air_does_not_count():
    wrong_air = reduce_slice(NEW.samples, np.where(BODY, NEW.truth, 3000), BODY)
    np.testing.assert_array_equal(wrong_air.scores, NEW.record().scores)
    np.testing.assert_array_equal(wrong_air.distance_scores, NEW.record().distance_scores)
    air = reduce_slice(NEW.samples, NEW.truth, BODY, scored=np.zeros_like(BODY))
    padded = calibrate([[air], *([air, *slices] for slices in records()[:20])], Request())
    assert padded.to_stored()[0] == calibrate(records()[:20], Request()).to_stored()[0]
    with pytest.raises(UserError, match="19 patients; got 18"):
        calibrate([[air], *records()[:18]], Request())


def test_flags():
    calibration = calibrate(records()[:30], Request())
    typicality = np.zeros(SAMPLES)
    typicality[:2] = -50, 50
    answers = calibration.apply(NEW.samples, BODY, typicality=typicality)
    np.testing.assert_allclose(answers.realism.p_values[:2], 2 / 31)
    assert np.flatnonzero(answers.realism.flagged).tolist() == [0, 1]
    assert np.flatnonzero(answers.realism.too_smooth).tolist() == [0]
    others = [calibration.apply(p[0].samples, BODY).input_flagged for p in population()[30:]]
    assert np.mean(others) < 0.25  # About 0.1; this is three of its stds more, at n = 30.
    shifted = calibration.apply(NEW.samples + 100, BODY)
    assert (shifted.input_flagged, shifted.oddest_feature) == (True, "mean HU")
    assert calibration.apply(NEW.samples, np.zeros_like(BODY)).input_flagged


def test_only_guarantees_that_hold_are_stated():
    full = calibrate(records()[:20], Request()).statements()
    assert len(full) == 7
    assert all(("n = 20" in s or "n = 19" in s) and "assuming" in s for s in full.values())
    bare = [[reduce_slice(p[0].samples[:3], p[0].truth, BODY)] for p in population()[:9]]
    assert list(calibrate(bare, Request(realism=False)).statements()) == [
        "intervals",
        "distance",
        "input",
    ]


def test_memory_does_not_grow_with_the_number_of_patients(tmp_path):
    np.savez(tmp_path / "record.npz", **NEW.record()._asdict())

    def peak(n):
        tracemalloc.start()
        calibrate([["record.npz"]] * n, Request("rcps"), lambda f: Record(**np.load(tmp_path / f)))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(90) - peak(30) < 60 * MARGINS.nbytes / 4  # Far less than a curve for each.


@pytest.mark.parametrize(
    ("asked", "patients", "samples"),
    [
        (Request(), 19, 19),
        (Request(realism=False), 9, 3),
        (Request(alpha=0.2), 9, 9),
        (Request(alpha=0.05, realism=False), 19, 3),
        (Request("rcps", risk=0.05, bound="hoeffding_bentkus"), 45, 19),
        (Request("krcps"), 33, 19),
    ],
)
def test_needs_are_known_before_sampling(asked, patients, samples):
    assert (compute_required_patient_count(asked), get_minimum_sample_count(asked)) == (
        patients,
        samples,
    )
    assert calibrate(records()[:patients], asked).n == patients
    with pytest.raises(UserError, match=f"at least {patients} patients"):
        require_enough(asked, patients - 1, samples)
    with pytest.raises(UserError, match=f"at least {samples} samples"):
        require_enough(asked, patients, samples - 1)


def fitted(**options):
    return calibrate(records()[:40], Request(**options))


def with_one(record):
    return calibrate([*records()[:20], [record]], Request())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Request(method="x"), "Choose from crc"),
        (lambda: Request(risk=10), "risk is 10"),
        (lambda: Request(alpha=np.nan), "alpha is nan"),
        (lambda: Request("krcps", groups="none"), "need groups"),
        (lambda: Request("krcps", each_group=True), "use crc or rcps"),
        (lambda: reduce_slice(NEW.truth, NEW.truth, BODY), "samples, rows, columns"),
        (lambda: reduce_slice(NEW.samples * np.nan, NEW.truth, BODY), "NaN"),
        (lambda: reduce_slice(NEW.samples, NEW.truth.T, BODY), "must match"),
        (lambda: reduce_slice(NEW.samples, NEW.truth, BODY, labels=LABELS / 2), "whole"),
        (lambda: reduce_slice(NEW.samples, NEW.truth, BODY, typicality=np.nan), "finite"),
        (lambda: calibrate([NEW.record()] * 20, Request()), "each a list"),
        (lambda: with_one(reduce_slice(NEW.samples[:5], NEW.truth, BODY)), "has 5 samples"),
        (lambda: with_one(NEW.record()._replace(version=0)), "version 0"),
        (lambda: calibrate([[NEW._replace(truth=NEW.truth + 1e7).record()]] * 20, Request()), "HU"),
        (lambda: fitted().apply(NEW.samples[:5], BODY), "is for 19"),
        (lambda: fitted(groups="labels").apply(NEW.samples, BODY), "label map"),
        (lambda: fitted(method="krcps").apply(NEW.samples[:, 1:], BODY[1:]), "one shape"),
        (lambda: Calibration.from_stored({"version": 9}, {}), "version 9"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(UserError, match=message):
        call()
