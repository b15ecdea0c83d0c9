"""What the command line hands to report.html and figure.png."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from ctsde.ct_io.phantoms import abdomen

OPTIONS = {"mode": "posterior", "config": "gaussian", "workdir": "out", "sampling__steps": 2}


def read_page():
    """Returns the page, and the metadata of its viewer."""
    page = Path("out/report.html").read_text()
    return page, json.loads(re.search(r'id="scan">(.*?)</script>', page)[1])


def test_the_page_and_figure_get_the_geometry_noise_and_window(ctsde, scan, monkeypatch):
    figures = []

    def save_figure(path, figure):
        figures.append(figure)
        path.write_text("PNG")

    monkeypatch.setattr("ctsde.report.figure.save_figure", save_figure)
    settings = {"measurement__noise_hu": 40, "sampling__num_samples": 9, "window": "-600,1500"}
    ctsde("--simulate", **OPTIONS, **settings, input=scan(slices=4), slices="1:4")
    page, metadata = read_page()
    assert [(s["number"], s["positionMm"]) for s in metadata["slices"]] == [(1, 0), (2, 3), (3, 6)]
    assert metadata["slices"][0]["noise"] == {"std_hu": 40, "amplitude": None}
    assert (metadata["columnMm"], metadata["isOriented"]) == (300 / 48, True)
    assert metadata["window"] == {"level": -600, "width": 1500}
    assert "target 90.0%" in page and "target 1.00" in page and " 9 samples.</span>" in page
    subtitle, caution = (text.get_text() for text in figures[0].texts[:2])
    assert subtitle.startswith("Slice 2 · Window level −600, width 1500")
    assert caution.startswith("Caution: The outer quantiles need 19 samples")


@pytest.mark.usefixtures("skip_plots")
def test_an_array_gets_no_orientation_marks_or_scale_bar(ctsde):
    np.save("array.npy", abdomen(0, 48))
    ctsde("--simulate", **OPTIONS, input="array.npy", sampling__num_samples=9)
    _, metadata = read_page()
    assert (metadata["columnMm"], metadata["isOriented"]) == (None, False)


def test_a_bad_window_is_refused_before_sampling(run_expecting_error):
    assert "got '40,0'" in run_expecting_error(**OPTIONS, window="40,0")
    assert not Path("out").exists()
