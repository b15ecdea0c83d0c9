"""Each script in examples/ runs, and its result shows what it claims."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_every_example_has_a_test():
    assert [
        path.stem for path in EXAMPLES.glob("*.py") if f"test_{path.stem}" not in globals()
    ] == []


def test_denoise(run_example):
    metrics = run_example("denoise")["result"].metrics
    assert metrics["psnr_mean"] > metrics["psnr_input"] + 6
    assert 0.8 < metrics["std_over_error"] < 1.2
    assert {"bone_window.png", "regions.csv"} < {
        path.name for path in Path("runs/denoise").iterdir()
    }


def test_own_prior(run_example):
    variables = run_example("own_prior")
    assert variables["result"].metrics["std_hu"] == pytest.approx(variables["exact_std"], rel=0.05)


def test_calibrate_on_pairs(run_example):
    assert run_example("calibrate_on_pairs")["result"].metrics["calibrated_coverage"] > 0.85
    assert Path("runs/calibration/calibration.npz").exists()


def test_sparse_view_ct(run_example):
    metrics = run_example("sparse_view_ct")["result"].metrics
    assert metrics["psnr_mean"] > metrics["psnr_input"] + 3
    assert metrics["residual"] == pytest.approx(1, abs=0.15)


def test_sde_figures(run_example, capsys, patch_load_config):
    patch_load_config(lambda name, overrides: (name, {"sampling.steps": 40} | overrides))
    run_example("sde_figures")
    guided_psnr, exact_psnr = (
        float(line.split()[-2]) for line in capsys.readouterr().out.splitlines()
    )
    assert exact_psnr > guided_psnr + 2
    assert len(list(Path("runs/sde_figures").glob("*.png"))) == 3
