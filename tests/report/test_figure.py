import numpy as np
import pytest
from matplotlib.image import imread
from scipy import ndimage

from ctsde.report.figure import build_figure, write_figure
from ctsde.report.panels import compute_colour_limits, list_map_panels
from ctsde.report.window import Window
from ctsde.tests.report.example import build_maps


def test_panels_are_named_and_ordered():
    texts = [text.get_text() for text in build_figure(build_maps()).texts]
    assert texts[1::4] == [
        *("Input", "Posterior mean", "Standard deviation", "Truth", "Error (mean − truth)"),
        *("2.5% quantile", "95% quantile", "Calibrated lower bound", "Calibrated upper bound"),
        *("Sample 1", "Sample 2", "Sample 3"),
    ]
    minimal_maps = dict.fromkeys(["std", "mean", "input"])
    assert [panel.key for panel in list_map_panels(minimal_maps)] == ["input", "mean", "std"]


@pytest.mark.parametrize(
    ("scale", "values", "limits"),
    [
        ("std", [33] * 999 + [5000], (0, 40)),
        ("difference", [-140, 20, np.inf], (-150, 150)),
        ("std", [0], (0, 1)),
        ("difference", [np.nan], (-1, 1)),
    ],
)
def test_colour_limits_are_round_and_ignore_outliers(scale, values, limits):
    assert compute_colour_limits(scale, np.array(values, float)) == limits


def find_largest_patch(pixels, grey):
    """The rows and columns of the largest area of one grey, give or take 8-bit rounding."""
    patches, _ = ndimage.label((np.abs(pixels[..., :3] - grey) < 2 / 255).all(axis=-1))
    return ndimage.find_objects(patches)[np.bincount(patches.ravel())[1:].argmax()]


@pytest.mark.parametrize("aspect", [1.0, 3.0])
def test_the_mean_keeps_its_window_orientation_and_proportions(tmp_path, aspect):
    air = np.full((20, 40), -1000, np.float32)
    mean = air.copy()
    mean[:10, :20], mean[10:, 20:] = -60, 140  # A quarter and three quarters of the window.
    write_figure(tmp_path / "f.png", {"input": air, "mean": mean, "std": 0 * air}, aspect=aspect)
    pixels = imread(tmp_path / "f.png")
    (top, left), (bottom, right) = (
        find_largest_patch(pixels, 0.25),
        find_largest_patch(pixels, 0.75),
    )
    assert top.stop <= bottom.start and left.stop <= right.start
    # The patch is about 100 pixels a side, and the frame covers one or two of them.
    assert (top.stop - top.start) / (left.stop - left.start) == pytest.approx(aspect / 2, rel=0.04)


def test_the_title_is_plain_text(tmp_path):
    maps = build_maps()
    write_figure(tmp_path / "titled.png", maps, "$\\nosuchcommand{$ <b> \udce9" * 40)
    write_figure(tmp_path / "plain.png", maps)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plain.png", "titled.png"]
    titled, plain = imread(tmp_path / "titled.png"), imread(tmp_path / "plain.png")
    heading = titled[: len(titled) - len(plain), :, :3]
    assert heading.min() < 0.2 and (heading[:, -5:] == 1).all()


def test_the_slice_number_cautions_window_and_outlines():
    caution = "The outer quantiles need 19 samples. " * 9
    figure = build_figure(build_maps(), slice_number=0, cautions=[caution], window=Window(-600, 50))
    text = " ".join(text.get_text() for text in figure.texts)
    assert "Slice 0 · Window level −600, width 50 HU" in text and caution in text
    assert all(text.get_window_extent().x1 < figure.bbox.x1 for text in figure.texts)
    axes = {axes.get_label(): axes for axes in figure.axes}
    assert axes["input"].images[0].get_clim() == (-625, -575)
    assert axes["std"].images[0].get_clim() == (0, 60)
    edges = np.array(axes["mean"].collections[0].get_segments())
    assert len(edges) == 2 * 24 and not axes["input"].collections
    assert [*edges.min((0, 1)), *edges.max((0, 1))] == [2.5, 1.5, 25.5, 17.5]
