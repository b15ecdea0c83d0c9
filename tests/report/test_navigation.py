import numpy as np
import pytest

from ctsde.report import capacity
from ctsde.tests.report.example import SHAPE, build_maps
from ctsde.tests.report.viewer import MEAN_FRAME, parse_numbers


def get_marks(browser):
    sides = ("left", "right", "top", "bottom")
    return "".join(browser.get_text(f"{MEAN_FRAME} .mark.{side}") for side in sides)


def assert_scale_bar(browser, image_width_mm):
    bar, image = (f"{MEAN_FRAME} {part}" for part in (".scale-bar", ".map"))
    length_mm = image_width_mm * browser.get_box(bar)["width"] / browser.get_box(image)["width"]
    assert parse_numbers(browser.get_text(bar)) == pytest.approx([length_mm], rel=0.01)


def test_the_slider_and_the_wheel_change_the_slice(open_viewer, browser, report):
    viewer = open_viewer()
    viewer.hover(19, 4)
    viewer.assert_cursor(11, 19, 4, report.slices[1])
    assert browser.count_accessible_nodes("slider", "Slice") == 1
    browser.evaluate_on("#slice", "e.focus()")
    browser.press_keys("Right")
    viewer.assert_cursor(12, 19, 4, report.slices[2])
    browser.scroll_wheel(viewer.get_pixel_point(19, 4), 120)
    viewer.wait_for_section(11)
    viewer.assert_image("input", report.slices[1]["input"])
    assert browser.evaluate("scrollY") == 0
    # A fast drag ends on its last slice.
    browser.evaluate_on(
        "#slice", "[2, 1, 0].map(i => (e.value = i, e.dispatchEvent(new Event('input'))))"
    )
    viewer.wait_for_section(10)
    viewer.assert_image("input", report.slices[0]["input"])


def test_the_keyboard_reads_values(open_viewer, browser, report):
    viewer = open_viewer()
    browser.evaluate_on("#zoom", "e.focus()")
    browser.press_keys("Tab", "Right", "Right", "Up", "PageUp")
    viewer.assert_cursor(12, 9, 17, report.slices[2])
    browser.press_keys(*"++++++", *["Left"] * 20)
    viewer.assert_cursor(12, 9, 0, report.slices[2])
    frame, cursor = browser.get_box(MEAN_FRAME), browser.get_point(f"{MEAN_FRAME} .cursor")
    assert browser.get_text("#zoom-factor") == "8.0×"
    assert frame["left"] < cursor["x"] < frame["right"]
    browser.press_keys("0")
    assert browser.get_text("#zoom-factor") == "1.0×"


def test_a_phone_shows_three_maps_and_the_slider_and_reads_a_tap(open_viewer, browser):
    def assert_on_screen(selector, top=0, bottom=660):
        box = browser.get_box(selector)
        assert box["top"] >= top - 1 and box["bottom"] <= bottom + 1, selector

    slices = [build_maps(seed, (20, 20)) for seed in range(3)]
    viewer = open_viewer((390, 660), slices=slices)
    assert browser.evaluate_on("html", "e.scrollWidth <= e.clientWidth")
    browser.evaluate_on(".sliders", "e.scrollIntoView()")
    viewer.drag((3, 4), (9, 9), pointer_type="touch")
    viewer.drag((15, 6), pointer_type="touch")
    viewer.assert_cursor(11, 15, 6, slices[1])
    top, bottom = browser.get_box(".sliders")["bottom"], browser.get_box(".readout")["top"]
    for key in ("input", "mean", "std"):
        assert_on_screen(f"[data-key={key}] .frame", top, bottom)
    browser.evaluate_on("[data-key=upper]", "e.scrollIntoView({block: 'center'})")
    assert_on_screen("#slice")
    assert_on_screen("#position")


def test_zoom_and_pan_move_all_panels_and_the_scale_bar(open_viewer, browser, report):
    viewer = open_viewer(aspect=2.0)
    image = browser.get_box(f"{MEAN_FRAME} .map")
    assert image["height"] / image["width"] == pytest.approx(4 / 3, rel=0.01)
    assert_scale_bar(browser, 60)
    point = viewer.get_pixel_point(8, 12)
    browser.scroll_wheel(point, -400, modifier="Control")
    browser.wait_until("document.querySelector('.zoomed')")
    zoomed = browser.get_box(f"{MEAN_FRAME} .map")
    assert zoomed["width"] > 2 * image["width"]
    assert viewer.get_pixel_point(8, 12) == pytest.approx(point, abs=3)
    assert_scale_bar(browser, 60)

    browser.drag([point, {"x": point["x"] + 50, "y": point["y"] - 30}], modifier="Shift")
    panned = browser.get_box(f"{MEAN_FRAME} .map")
    assert [panned[axis] - zoomed[axis] for axis in "xy"] == pytest.approx([50, -30], abs=1)
    assert viewer.read_region() is None
    assert browser.get_box("[data-key=std] .map")["top"] == pytest.approx(panned["top"], abs=1)
    viewer.hover(9, 11, "std")
    viewer.assert_cursor(11, 9, 11, report.slices[1])


def test_a_pinch_zooms(open_viewer, browser):
    viewer = open_viewer()
    paths = [[browser.get_point(MEAN_FRAME, x) for x in xs] for xs in ((0.4, 0.2), (0.6, 0.8))]
    browser.drag(*paths, pointer_type="touch")
    assert parse_numbers(browser.get_text("#zoom-factor")) == pytest.approx([3], abs=0.11)
    assert viewer.read_region() is None


def test_reformats_pass_through_the_marked_voxel_with_the_head_up(open_viewer, browser, report):
    viewer = open_viewer()
    volume = np.array([maps["input"] for maps in report.slices])
    assert get_marks(browser) == "RLAP"
    viewer.drag((5, 22))
    for plane, section, marks, width_mm in [
        ("coronal", volume[::-1, 5], "RLSI", 60),
        ("sagittal", volume[::-1, :, 22], "APSI", 40),
    ]:
        browser.set_value("#plane", plane)
        viewer.assert_image("input", section)
        viewer.assert_cursor(11, 5, 22, report.slices[1])
        assert get_marks(browser) == marks
        assert_scale_bar(browser, width_mm)
        image = browser.get_box(f"{MEAN_FRAME} .map")
        assert image["height"] / image["width"] == pytest.approx(18 / width_mm, rel=0.01)
    browser.set_value("#slice", 3)
    viewer.drag((0, 17))
    browser.press_keys("Down", "Down")
    viewer.assert_cursor(10, 17, 3, report.slices[0])
    browser.set_value("#plane", "axial")
    viewer.assert_image("input", volume[0])


def test_a_reformat_keeps_uneven_slices_at_their_positions(open_viewer, browser):
    slices = [dict.fromkeys(["input", "mean", "std"], np.full(SHAPE, hu)) for hu in (-160, 40, 240)]
    viewer = open_viewer(slices=slices, slice_positions_mm=[0, 4, 40])
    browser.set_value("#plane", "coronal")
    _, row_counts = np.unique(viewer.read_canvas("mean")[:, 0, 0], return_counts=True)
    assert row_counts / row_counts.sum() == pytest.approx([2 / 40, 20 / 40, 18 / 40], abs=0.03)


def test_one_panel_steps_and_plays_through_the_samples(open_viewer, browser, report):
    viewer, maps = open_viewer(), report.slices[1]
    assert browser.get_text("#sample-note") == "The page holds 4 of the 19 samples."
    for button, index in [("#previous-sample", 3), ("#next-sample", 0), ("#next-sample", 1)]:
        browser.click(button)
        browser.wait_until_idle()
        viewer.assert_image("sample", maps[f"sample_{index}"])
    assert browser.get_text("[data-key=sample] figcaption") == "Sample 2 of 4"
    browser.click("#play")
    browser.wait_until("document.getElementById('sample-number').textContent == 4")
    browser.click("#play")
    browser.wait_until_idle()
    index = int(browser.get_text("#sample-number")) - 1
    browser.evaluate("new Promise(resolve => setTimeout(resolve, 400))")
    viewer.assert_image("sample", maps[f"sample_{index}"])


def test_a_long_scan_keeps_every_slice_of_three_maps(open_viewer, browser, monkeypatch):
    monkeypatch.setattr(capacity, "_MAX_DETAIL_PIXELS", 10 * np.prod(SHAPE))
    slices, indices = [build_maps(seed) for seed in range(40)], range(40)
    viewer = open_viewer(
        slices=slices, slice_numbers=indices, slice_positions_mm=(), input_noise=()
    )
    assert "all 40 slices, and the other maps and samples of 10" in browser.get_text("#contents")
    browser.set_value("#slice", 37)
    viewer.hover(3, 4)
    assert [key for key, text in viewer.read_values().items() if text] == ["input", "mean", "std"]
    viewer.assert_image("mean", slices[37]["mean"])
    browser.click("[data-key=sample] .absent")
    viewer.wait_for_section(36)
    viewer.assert_image("truth", slices[36]["truth"])
    browser.set_value("#plane", "coronal")
    viewer.assert_image("mean", np.array([maps["mean"][10] for maps in slices[::-1]]))
    assert len(browser.get_texts("figure:not([hidden])")) == 3
