import json
from pathlib import Path

import nibabel
import numpy as np
import pytest

from ctsde.ct_io.phantoms import abdomen


@pytest.fixture
def scan(tmp_path):
    """Writes a phantom patient as NIfTI, and gives its path."""

    def write(name="scan.nii.gz", seed=0, size=48, slices=2, noise_hu=0.0, hu=None):
        hu = abdomen(seed, size, slices) if hu is None else hu
        hu = hu + noise_hu * np.random.default_rng(seed).standard_normal(hu.shape, np.float32)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        affine = np.diag([-300 / size, -300 / size, 3, 1])
        affine[:3, 3] = 10, 20, 30
        nibabel.save(nibabel.Nifti1Image(hu.T, affine), path)
        return path

    return write


@pytest.fixture
def read():
    """Reads a result: JSON, or a map as (slices, rows, columns)."""

    def load(path):
        if str(path).endswith(".json"):
            return json.loads(Path(path).read_text())
        return np.asarray(nibabel.load(path).dataobj).T

    return load


@pytest.fixture
def skip_plots(monkeypatch, request):
    """Replaces figure.png and a sweep's plots, which take most of a tiny run's time."""
    if not request.node.get_closest_marker("draws_plots"):
        monkeypatch.setattr("ctsde.report.figure.build_figure", lambda *_, **__: None)
        monkeypatch.setattr(
            "ctsde.report.figure.save_figure", lambda path, _: path.write_text("PNG")
        )
        monkeypatch.setattr("ctsde.report.sweep_page._render_plot", lambda *_: "")
