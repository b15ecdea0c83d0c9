import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctsde.ct_io.phantoms import abdomen
from ctsde.low_dose.whiteness import find_contradiction
from ctsde.tests.low_dose.noises import make, no_padding

BODY = abdomen(0, 256)[0]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 999), st.integers(8, 160), st.floats(5, 1000))
def test_true_white_noise_is_never_contradicted(seed, size, noise_hu):
    noisy = np.random.default_rng(seed).normal(abdomen(seed, size)[0], noise_hu)
    assert find_contradiction(noisy, no_padding(noisy), noise_hu) is None


@pytest.mark.parametrize(
    ("kind", "true_hu", "stated_hu", "reason"),
    [
        (0, 0, 160, "at most about"),
        (0, 40, 160, "at most about [45]. HU"),
        (0, 160, 40, "1[56]. HU or more"),
        ("ramp", 60, 60, "not white"),
        ("hann", 60, 60, "not white"),
    ],
)
def test_plain_contradictions_are_named(kind, true_hu, stated_hu, reason):
    noisy = BODY + true_hu * make(kind, 256)
    assert re.search(reason, find_contradiction(noisy, no_padding(noisy), stated_hu))


def test_real_slices(real_slices):
    white, streaks = make(0, 512), make("ramp", 512)
    for hu, padding in real_slices:
        for noise_hu in (5, 40, 1000):
            for part in (np.s_[:], np.s_[::4, ::4], np.s_[300:332, 240:272]):
                assert (
                    find_contradiction((hu + noise_hu * white)[part], padding[part], noise_hu)
                    is None
                )
        assert find_contradiction(hu, padding, 160)
        assert find_contradiction(hu + 160 * white, padding, 40)
        assert find_contradiction(hu + 60 * streaks / streaks[156:356, 156:356].std(), padding, 60)
