import dataclasses

import numpy as np
import pytest

from ctsde.report.page import write_page
from ctsde.report.table import Table
from ctsde.report.window import Window
from ctsde.tests.report.example import SHAPE, build_maps

MARKUP = "</script></title><img src=x onerror='document.title=1'> & {{ 7 * 7 }} é肝 <!--"


def get_ticks(browser, key):
    return browser.get_texts(f"[data-key={key}] .ticks span")


def get_window(browser):
    return browser.evaluate(
        "['preset', 'level', 'width'].map(i => document.getElementById(i).value)"
    )


def test_the_window_redraws_images_only_and_a_bad_width_is_named(open_viewer, browser, report):
    viewer, image = open_viewer(), report.slices[1]["input"]
    std_colours = viewer.read_canvas("std")
    viewer.assert_image("input", image, (-160, 240))
    browser.set_value("#preset", "lung")
    viewer.assert_image("input", image, (-1350, 150))
    assert get_ticks(browser, "input") == ["−1350", "−600", "150 HU"]
    browser.set_value("#level", 100)
    for width in (200, 0, -5, ""):
        browser.set_value("#width", width)
        viewer.assert_image("input", image, (0, 200))
        assert ("at least 1 HU" in browser.get_text("#window-error")) == (width != 200)
    assert get_ticks(browser, "input") == ["0", "100", "200 HU"]
    np.testing.assert_array_equal(viewer.read_canvas("std"), std_colours)
    browser.set_value("#preset", "bone")
    assert browser.get_text("#window-error") == ""


def test_the_window_boxes_agree_with_the_images_after_back(open_viewer, browser, report, tmp_path):
    viewer = open_viewer(window=Window(60, 160))
    assert get_window(browser) == ["liver", "60", "160"]
    for selector in ("#level", "#width"):
        browser.evaluate_on(selector, "e.focus(), e.select()")
        browser.press_keys(*"300")
    assert get_window(browser) == ["", "300", "300"]
    (tmp_path / "other.html").write_text("<!doctype html><title>Other</title>")
    browser.open(tmp_path / "other.html")
    browser.navigate_back()
    browser.wait_for_page("report.html")
    level, width = map(float, get_window(browser)[1:])
    viewer.assert_image("input", report.slices[1]["input"], Window(level, width).limits)


def test_each_map_has_its_own_colour_range(open_viewer, browser):
    def build_slice(std):
        values = {"input": 140, "mean": 0, "truth": 7, "std": std, "noise": 50, "removed": 140}
        return {key: np.full(SHAPE, hu, np.float32) for key, hu in values.items()}

    open_viewer(slices=[build_slice(std) for std in (9, 14, 3)])
    limits = {key: get_ticks(browser, key)[::2] for key in ("std", "noise", "error", "removed")}
    assert limits == {
        "std": ["0", "15 HU"],
        "noise": ["0", "50 HU"],
        "error": ["−8", "8 HU"],
        "removed": ["−150", "150 HU"],
    }


def test_labels_are_outlined_and_named(open_viewer, browser):
    viewer = open_viewer()
    measure_outline = "(({x, y, width, height}) => [x, y, width, height])(e.getBBox())"
    assert browser.evaluate_on("#outline-path", measure_outline) == [3, 2, 23, 16]
    assert browser.evaluate_on("#outline-path", "e.getTotalLength()") == 2 * 24
    for row, column, name in [(3, 4, " · liver"), (13, 22, " · label 7"), (0, 0, "")]:
        viewer.hover(row, column)
        assert browser.get_text("#position") == f"Slice 11, row {row}, column {column}{name}"
    browser.click("#outlines")
    assert browser.evaluate_on("#outline-path", "e.getTotalLength()") == 0


def test_markup_stays_text_and_the_policy_forbids_requests_and_scripts(open_viewer, browser):
    facts = {"settings": {MARKUP: MARKUP}, "figures": {MARKUP: MARKUP}}
    lists = dict.fromkeys(["cautions", "guarantees"], (MARKUP,))
    tables = [Table(MARKUP, [MARKUP], [[MARKUP]])]
    viewer = open_viewer(title=MARKUP, label_names={300: MARKUP}, tables=tables, **facts, **lists)
    selectors = "title, h1, #cautions li, #figures dt, #figures dd, #settings dt, #settings dd"
    assert browser.get_texts(f"{selectors}, .verdict li, .table h2, th, td") == [MARKUP] * 11
    browser.evaluate_on("#panels", "e.scrollIntoView({block: 'start'}), scrollBy(0, -100)")
    viewer.hover(3, 4)
    assert browser.get_texts("#position") == [f"Slice 11, row 3, column 4 · {MARKUP}"]
    assert browser.get_texts("img") == []
    assert browser.evaluate("fetch('data:,x').then(() => 'fetched', () => 'refused')") == "refused"
    script = "Object.assign(document.createElement('script'), {text: 'window.hasRun = true'})"
    assert browser.evaluate_on("body", f"e.append({script}), window.hasRun") is None
    browser.events.clear()  # Firefox logs both violations as errors.


def test_figures_targets_coverage_and_tables(open_viewer, browser):
    tables = [Table("Regions", ["Label"], [["1"]] * row_count) for row_count in (3, 2000)]
    open_viewer(
        figures={"PSNR": "27.9 dB", "Coverage": "83%"},
        targets={"Coverage": "90%"},
        coverage=[(0.9, 0.6), (0.5, 0.25)],
        tables=tables,
    )
    assert browser.get_texts("#figures dd") == ["27.9 dB", "83% target 90%"]
    box, dot = browser.get_box(".ideal"), browser.get_point("circle")
    position = (dot["x"] - box["x"]) / box["width"], (box["bottom"] - dot["y"]) / box["height"]
    assert position == pytest.approx((0.9, 0.6), abs=0.01)
    assert browser.get_texts("details:not([open]) summary") == ["Regions 2,000 rows"]
    browser.click("details:not([open]) summary")
    assert 300 < browser.get_box("details:last-of-type")["height"] < 768


def test_a_minimal_report_with_values_that_are_not_finite(open_viewer, browser):
    zeros = np.zeros(SHAPE, np.float32)
    maps = {"input": zeros + np.nan, "mean": zeros, "std": zeros}
    viewer = open_viewer(slices=[maps], column_mm=None, is_oriented=False)
    viewer.hover(5, 5)
    assert viewer.read_values() == {"input": "not finite", "mean": "0 HU", "std": "0.0 HU"}
    assert browser.get_texts("#coverage, #cautions, #outlines, #play, .mark, .scale-bar") == []


@pytest.mark.parametrize("guarantees", [(), ("At most 10% of pixels are missed.",)])
def test_the_page_says_what_is_promised(report, tmp_path, guarantees):
    changes = {"guarantees": guarantees, "slices": [build_maps()]}
    write_page(tmp_path / "report.html", dataclasses.replace(report, **changes))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("carry no guarantee" in page) == (not guarantees)
    assert all(sentence in page for sentence in guarantees)
    assert "for research use only" in page and "<h1>CT posterior report</h1>" in page
    assert "faint lesion's contrast" in page and "average of all samples" not in page
    assert tmp_path.name not in page
