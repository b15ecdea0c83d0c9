import pytest

from ctsde.errors import UserError
from ctsde.report.window import parse_window


@pytest.mark.parametrize(
    ("value", "limits"),
    [
        (None, (-160, 240)),
        ("Soft tissue", (-160, 240)),
        ("lung", (-1350, 150)),
        ("-100, 50.5", (-125.25, -74.75)),
        ((0, 1), (-0.5, 0.5)),
    ],
)
def test_presets_and_numbers(value, limits):
    assert parse_window(value).limits == limits


@pytest.mark.parametrize("value", ["", "lungs", "40", "40,0", "1,2,3", "nan,9", "0,inf", 40, (1,)])
def test_a_bad_window_is_refused(value):
    with pytest.raises(UserError, match="lung, bone, brain, or LEVEL,WIDTH"):
        parse_window(value)
