import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

GAUSSIAN = {"config": "gaussian", "workdir": "out"}
TINY = {
    "config": "ddpm",
    "data__image_size": 8,
    "model__nf": 4,
    "model__ch_mult": "1",
    "model__num_res_blocks": 1,
    "model__attn_levels": "()",
    "model__normalization": "none",
    "model__embedding_width": 16,
    "training__batch_size": 8,
    "training__n_iters": 200,
    "training__snapshot_freq": 100,
    "optim__warmup": 0,
    "optim__lr": 0.01,
}


def test_samples_of_the_gaussian_prior(ctsde, run_expecting_error):
    options = GAUSSIAN | {"mode": "sample", "data__image_size": 16, "model__sde": "vpsde"}
    ctsde(**options)
    hu = np.load("out/samples.npz")["hu"]
    assert (hu.shape, Image.open("out/samples.png").size) == ((32, 16, 16), (80, 80))
    assert hu.mean() == pytest.approx(40, abs=4 * 100 / hu.size**0.5)  # Four standard errors.
    assert hu.std() == pytest.approx(100, rel=4 / (2 * hu.size) ** 0.5)
    assert "there already" in ctsde(**options).text
    assert "--overwrite" in run_expecting_error(**options, sampling__corrector="ald")


def test_the_gaussian_priors_figures_have_their_closed_forms(ctsde, scan, read):
    hu = np.random.default_rng(0).normal(40, 100, (2, 64, 64)).round().astype(np.float32)
    fine = {"sampling__steps": 64, "sampling__num_samples": 19}  # Their range covers 90%.
    ctsde(**GAUSSIAN | fine, mode="eval", input=scan(hu=hu), eval__num_levels=2)
    figures = read(next(Path("out/eval").iterdir()))["figures"]
    bits = (np.mean((hu - 40) ** 2) / 100**2 + np.log(2 * np.pi * 100**2)) / (2 * np.log(2))
    assert figures["bits_per_dim"] == pytest.approx(bits, rel=1e-3)
    for level in (2, 400):  # Each within four standard errors.
        loss = 100**2 / (100**2 + level**2)
        assert figures[f"loss_at_{level}_hu"] == pytest.approx(loss, rel=4 * (2 / hu.size) ** 0.5)
    assert figures["coverage"] == pytest.approx(0.9, abs=4 * (0.09 / hu.size) ** 0.5)


def test_ddpm_on_colour_pictures_from_training_to_samples(ctsde, run_expecting_error):
    Path("in").mkdir()
    for i in range(10):
        Image.new("RGB", (8, 8), (220, 120, 20 + 2 * i)).save(f"in/{i}.png")
    data = {"data__dataset": "png", "input": "in"}
    assert "suggest a σ_max" in ctsde(**TINY | data, mode="train", workdir="run").text
    assert "8-bit pictures" in run_expecting_error(mode="posterior", checkpoint="run")

    ctsde(mode="sample", checkpoint="run", workdir="out", sampling__num_samples=4)
    assert np.load("out/samples.npz")["hu"].shape == (4, 8, 8, 3)

    scoring = data | {"mode": "eval", "checkpoint": "run", "workdir": "out"}
    scoring |= {"eval__enable_bpd": False, "sampling__num_samples": 4}
    ctsde(**scoring)
    assert ctsde(**scoring, eval__begin_ckpt=0).text.count("there already") == 1
    early, late = csv.DictReader(Path("out/eval.csv").read_text().splitlines())
    assert (early["step"], late["step"]) == ("100", "200")
    assert float(late["loss"]) < float(early["loss"]) < 1  # An untrained network has 1.
    assert float(late["psnr_mean"]) > float(late["psnr_input"]) + 3
    assert "has: 100, 200" in run_expecting_error(**scoring, eval__begin_ckpt=300)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"mode": "sample", "model__sigma_max": 0.5}, "below 0.75, the minimum"),
        ({"mode": "sample", "model__sde": "vpsde", "model__sigma_max": 50}, "β sets"),
        ({"mode": "sample", "model__sde": "subvpsde", "model__continuous": 0}, "no discrete"),
        ({"mode": "sample", "sampling__predictor": "none"}, "set sampling.corrector"),
        ({"mode": "sample", "input": "."}, "takes no --input"),
        ({"mode": "eval", "measurement__operator": "blur"}, "--mode=posterior --simulate"),
        ({"mode": "train", "config": "cifar10", "input": "."}, "no prepared cifar10"),
        (
            {"mode": "train", "config": "smoke", "training__likelihood_weighting": 1},
            "each choose the noise levels",
        ),
    ],
)
def test_refusals(run_expecting_error, options, expected_message):
    assert expected_message in run_expecting_error(**GAUSSIAN | options)


def test_evaluation_leaves_out_what_the_prior_has_seen(run_expecting_error, trained):
    options = {"config": "smoke", "mode": "eval", "checkpoint": trained, "input": "phantoms"}
    assert "no slice that the prior was not trained on" in run_expecting_error(
        **options, data__num_phantoms=2
    )
