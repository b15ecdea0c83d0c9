import numpy as np
import pytest

from ctsde.correlated_noise import FREQUENCIES
from ctsde.region_noise import INTERVAL_HALF_WIDTH, InputNoise
from ctsde.tests.report.example import SHAPE, build_maps
from ctsde.tests.report.viewer import MEAN_FRAME, parse_numbers

TOLERANCE_HU = 0.06  # The readout has one decimal.


def build_mask(kind, rows, columns, shape=SHAPE):
    """`rows` and `columns` are inclusive bounds."""
    offsets = [
        (index - np.mean(bounds)) / ((np.ptp(bounds) + 1) / 2)
        for index, bounds in zip(np.indices(shape), (rows, columns), strict=True)
    ]
    return np.linalg.norm(offsets, np.inf if kind == "box" else 2, axis=0) <= 1


def assert_region(viewer, maps, mask, noise):
    """Compares with Python on maps that are rounded as the page's are."""
    fields = viewer.read_region()
    means = {key: np.rint(maps[key])[mask].mean() for key in ("input", "mean", "truth")}
    for key, mean in means.items():
        assert parse_numbers(fields[key]) == pytest.approx([mean], abs=TOLERANCE_HU), key
    half_width = INTERVAL_HALF_WIDTH * noise.compute_std(mask / mask.sum())
    interval = [means["input"] - half_width, means["input"] + half_width]
    assert parse_numbers(fields["interval"]) == pytest.approx(interval, abs=TOLERANCE_HU)
    assert bool(fields["flag"]) == (abs(means["mean"] - means["input"]) > half_width)
    assert fields["extent"].endswith(f": {mask.sum()} pixels, {4 * mask.sum():.1f} mm²")


def test_a_drag_measures_an_ellipse_or_box_on_each_slice(open_viewer, browser, report):
    viewer = open_viewer()
    viewer.drag((14, 21), (9, 9), (3, 4))
    ellipse = build_mask("ellipse", (3, 14), (4, 21))
    assert_region(viewer, report.slices[1], ellipse, InputNoise(160))
    assert viewer.read_region()["extent"].startswith("Ellipse in rows 3–14, columns 4–21")
    image, outline = (browser.get_box(f"[data-key=std] {part}") for part in (".map", ".region"))
    pixel_width = image["width"] / SHAPE[1]
    assert outline["left"] - image["left"] == pytest.approx(4 * pixel_width, abs=1)
    assert outline["height"] == pytest.approx(12 * pixel_width, abs=1)
    assert browser.get_text("#zoom-factor") == "1.0×"

    browser.set_value("#slice", 0)
    assert_region(viewer, report.slices[0], ellipse, InputNoise(40))
    browser.set_value("#tool", "box")
    viewer.drag((0, 25), (19, 29))
    assert_region(viewer, report.slices[0], build_mask("box", (0, 19), (25, 29)), InputNoise(40))
    browser.click("#clear-region")
    assert viewer.read_region() is None


@pytest.mark.parametrize("shape", [(21, 30), (24, 25)])
def test_correlated_noise_and_padding_match_python(open_viewer, shape):
    rows, columns = np.indices(shape)
    level = 0.5 + rows / 20 + np.sin(columns / 5) ** 2
    noise = InputNoise(200, 8 * np.sqrt(FREQUENCIES + 0.003) * np.exp(-5 * FREQUENCIES), level)
    maps, padding = build_maps(shape=shape) | {"noise_level": level}, rows + columns < 9
    viewer = open_viewer(
        slices=[maps],
        input_noise=[{"std_hu": noise.std_hu, "amplitude": noise.amplitude.tolist()}],
        padding=padding[None],
    )
    viewer.drag((1, 0), (17, 24))
    assert_region(viewer, maps, build_mask("ellipse", (1, 17), (0, 24), shape) & ~padding, noise)
    viewer.drag((0, 0), (2, 2))
    assert viewer.read_region()["flag"] == "The region lies outside the field of view."


def test_the_keyboard_draws_a_region_and_a_shifted_mean_is_flagged(open_viewer, browser):
    maps = build_maps()
    maps["mean"] = maps["input"] + 50
    viewer = open_viewer(slices=[maps], input_noise=[{"std_hu": 100, "amplitude": None}])
    browser.set_value("#tool", "box")
    browser.evaluate_on(MEAN_FRAME, "e.focus()")
    browser.press_keys("Right", "Right", "Up", modifier="Shift")
    assert_region(viewer, maps, build_mask("box", (9, 10), (15, 17)), InputNoise(100))
    assert viewer.read_region()["flag"] == ""  # The half-width is 67 HU for 6 pixels.
    browser.press_keys("Up", "Up", modifier="Shift")
    assert "more than noise explains" in viewer.read_region()["flag"]  # It is 47 HU for 12.
    browser.press_keys("Escape")
    assert viewer.read_region() is None


def test_another_operator_has_a_mean_and_no_interval(open_viewer, report):
    viewer = open_viewer(input_noise=())
    viewer.drag((3, 4), (14, 21), pointer_type="touch")
    fields, mask = viewer.read_region(), build_mask("ellipse", (3, 14), (4, 21))
    expected = report.slices[1]["mean"][mask].mean()
    assert parse_numbers(fields["mean"]) == pytest.approx([expected], abs=0.15)
    assert fields["interval"].startswith("none exists without a prior") and fields["flag"] == ""
