import pytest

from ctsde.report.sweep_page import build_plot, write_sweep_page
from ctsde.report.sweep_ranking import SweepRun, find_best_runs, sort_runs

KEY = "measurement.noise_hu"


@pytest.fixture
def runs():
    def build_run(value, psnr, cautions):
        cells = {KEY: value, "status": "done", "prior": "Bundled", "psnr_mean": psnr}
        return SweepRun(cells, f"noise={value} #/report.html", cautions)

    return [
        build_run("160", 25.0, ["<b>Much noise.", "Few samples."]),
        build_run("20", 35.0, ["Few samples."]),
        build_run("40", 31.0, []),
        SweepRun({KEY: "80", "status": "failed"}),
    ]


def test_numeric_values_are_plotted_in_order_and_the_best_is_circled(runs):
    line, best = build_plot("psnr_mean", [KEY], sort_runs(runs, [KEY])).axes[0].lines
    assert line.get_xydata().tolist() == [[20, 35], [40, 31], [160, 25]]
    assert best.get_xydata().tolist() == [[20, 35]]


def test_other_values_keep_their_typed_order():
    runs = [SweepRun({"a": a, "b": b}) for a in ("z", "3") for b in ("10", "9")]
    ordered = [(run.cells["a"], run.cells["b"]) for run in sort_runs(runs, ["a", "b"])]
    assert ordered == [("z", "9"), ("z", "10"), ("3", "9"), ("3", "10")]


@pytest.mark.parametrize(
    ("metric", "values", "expected_indices"),
    [
        ("ssim_mean", [0.5, None, 0.7, 0.7], [2, 3]),
        ("validation_loss", [0.5, float("nan"), 0.4], [2]),
        ("std_over_error", [0.7, 1.1, 1.5], [1]),
        ("coverage", [0.99, 0.88, 0.6], [1]),
        ("psnr_input", [20.0, 30.0], []),
        ("psnr_mean", [30.0, 30.0], []),
    ],
)
def test_the_best_value_depends_on_the_metric(metric, values, expected_indices):
    runs = [SweepRun({metric: value}, nominal_coverage=0.9) for value in values]
    assert find_best_runs(metric, runs) == expected_indices


def test_the_page_links_runs_and_shows_cautions_and_the_best_value(browser, runs, tmp_path):
    (tmp_path / "noise=20 #").mkdir()
    (tmp_path / runs[1].link).write_text("<!doctype html><title>Run 20</title>")
    write_sweep_page(tmp_path / "sweep.html", "", [KEY], runs)
    browser.set_viewport(1366, 768)
    browser.open(tmp_path / "sweep.html")
    assert browser.get_texts("td:nth-child(1)") == ["Report", "Report", "", "Report"]
    assert browser.get_texts("td:nth-child(2)") == ["1", "", "", "2, 1"]
    assert browser.get_texts("#cautions li") == ["Few samples.", "<b>Much noise."]
    assert browser.get_texts(".shared") == ["prior: Bundled"]
    assert browser.get_texts("mark") == ["35"]
    assert browser.evaluate_on("img", "e.naturalWidth") > 0
    browser.click("td a")
    browser.wait_for_page("report.html")
    assert browser.get_texts("title") == ["Run 20"]
