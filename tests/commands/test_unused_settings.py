import csv
from pathlib import Path

import pytest

from ctsde.commands import usage
from ctsde.configs import loader
from ctsde.main import COMMANDS


@pytest.mark.parametrize(
    ("mode", "flags", "requirement"),
    [
        ("posterior", "--config.calibration.risk=0.05", "--mode=calibrate"),
        ("posterior", "--config.training.n_iters=5", "--mode=train"),
        ("posterior", "--sweep=optim.lr=1,2", "--mode=train"),
        ("posterior", "--config.sampling.predictor=ode", "--mode=sample"),
        ("posterior", "--config.measurement.views=9", "operator=radon"),
        ("posterior", "--sweep=measurement.views=9,10", "operator=radon"),
        ("posterior", "--config.measurement.factor=2", "operator=downsample"),
        ("posterior", "--config.measurement.kernel=sharp", "--simulate with"),
        ("posterior", "--config.sampling.iterations=2", "moment_matching"),
        ("posterior", "--config.sampling.method=snips --config.sampling.end_hu=1", "multistep"),
        ("posterior", "--config.model.nf=8", "a trained prior"),
        ("check", "--checkpoint=.", "--mode=posterior or train"),
        ("check", "--config.sampling.num_samples=5", "--mode=posterior"),
        ("check", "--config.measurement.blur_pixels=1", "operator=blur"),
        ("calibrate", "--dicom", "--mode=posterior"),
        ("train", "--config.sampling.steps=2", "--mode=posterior"),
        ("sample", "--config.model.sde=vpsde --config.sampling.snr=0.1", "sampling.corrector"),
        ("eval", "--title=Mine", "--mode=posterior"),
    ],
)
def test_an_unused_setting_is_refused_with_what_it_needs(
    run_expecting_error, mode, flags, requirement
):
    message = run_expecting_error(*flags.split(), mode=mode, config="gaussian")
    assert requirement in message.partition(" needs ")[2]
    assert not Path("ctsde-run").exists()


def test_every_config_key_belongs_to_a_mode():
    patterns = " ".join(command.keys for command in COMMANDS.values())
    keys = dict(loader.flatten_config(loader.load_config("small", {})))
    assert [key for key in keys if not usage.matches_any(key, patterns)] == ["seed"]


@pytest.mark.usefixtures("skip_plots")
def test_methods_in_a_sweep_get_the_same_noise_and_their_own_settings(ctsde, scan, read):
    ctsde(
        "--simulate",
        "--sweep=sampling.method=multistep,projection",
        mode="posterior",
        config="gaussian",
        input=scan(size=16, slices=1),
        workdir="out",
        sampling__steps=3,
        sampling__end_hu=3,
    )
    for row in csv.DictReader(Path("out/sweep.csv").read_text().splitlines()):
        config = read(f"out/sampling.method={row['sampling.method']}/config.json")
        assert float(row["measurement.noise_hu"]) == config["measurement"]["noise_hu"] == 160
        assert row["prior"] == config["prior"]
        assert row["prior"].startswith("Gaussian")
