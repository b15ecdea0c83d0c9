import errno
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from ctsde.configs import loader
from ctsde.errors import UserError

pytestmark = pytest.mark.usefixtures("skip_plots")

POSTERIOR = ["--mode=posterior", "--config=gaussian"]
TRAIN = ["--mode=train", "--config=smoke"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "Give --mode"),
        (["--mode=denoise"], "posterior"),
        ([*POSTERIOR, "--inptu=x"], "inptu"),
        ([*POSTERIOR, "stray"], "belongs to no flag"),
        ([*POSTERIOR, "--input=missing.nii"], "does not exist"),
        ([*POSTERIOR, "--config=tiny"], "neither a config file nor a preset"),
        ([*POSTERIOR, "--config.sampling.num_sample=3"], "Did you mean sampling.num_samples"),
        ([*POSTERIOR, "--config.sampling.method=heun"], "one of multistep, euler"),
        ([*POSTERIOR, "--config.sampling.num_samples=2.5"], "a whole number"),
        ([*POSTERIOR, "--config.sampling.num_samples=90000"], "limit of 4 GB"),
        ([*POSTERIOR, "--config.uncertainty.quantiles=5,95"], "between 0 and 1"),
        ([*POSTERIOR, "--config.uncertainty.quantiles=abc"], "a number"),
        ([*POSTERIOR, "--config.measurement.noise_hu=nan"], "a number"),
        ([*POSTERIOR, "--config.measurement.noise_hu=900"], "covers 2 to 400 HU"),
        ([*POSTERIOR, "--config.measurement.noise_hu=0.4"], "Check the unit"),
        ([*POSTERIOR, "--slices=3"], "the scan has 1"),
        ([*POSTERIOR, "--slices=1-3"], "10:14"),
        (["--mode=posterior", "--config=abdomen"], "needs a trained prior"),
        (["--mode=posterior", "--checkpoint=."], "holds no checkpoint"),
        (["--mode=train"], "needs --input"),
        (["--mode=train", "--config=gaussian"], "nothing to train"),
        ([*TRAIN, "--config.training.accumulation=3"], "multiple of 3"),
        ([*TRAIN, "--config.model.normalization=group"], "GroupNorm"),
    ],
)
def test_one_line_names_the_cause_before_sampling_or_training_starts(
    run_expecting_error, monkeypatch, arguments, expected_message
):
    for name in ("ctsde.commands.scans.sample_slice", "ctsde.training.loop.run_training"):
        monkeypatch.setattr(name, lambda *_, name=name: pytest.fail(f"{name} was reached."))
    assert expected_message in run_expecting_error(*arguments)
    assert not Path("ctsde-run").exists() or not list(Path("ctsde-run").glob("[!.]*"))


def test_nan_pixels(run_expecting_error, scan):
    path = scan(hu=np.where(np.eye(48), np.nan, -100).astype(np.float32)[None])
    assert "NaN" in run_expecting_error(*POSTERIOR, "--simulate", input=path)


def test_checkpoints_that_do_not_fit(run_expecting_error, trained):
    assert "trained with 8" in run_expecting_error(
        mode="posterior", checkpoint=trained, model__nf=16
    )
    arrays = dict(np.load(trained / "prior.npz"))
    np.savez("edited.npz", **arrays | {"stem/kernel": arrays["stem/kernel"][..., :4]})
    assert "stem/kernel" in run_expecting_error(mode="posterior", checkpoint="edited.npz")
    Path("cut.npz").write_bytes((trained / "prior.npz").read_bytes()[:2000])
    assert "not a whole" in run_expecting_error(mode="posterior", checkpoint="cut.npz")


def test_values_are_read_as_people_type_them():
    typed = {"training.n_iters": "1e6", "model.ch_mult": "[1, 2]", "model.attn_levels": "()"}
    config = loader.load_config("abdomen", typed | {"training.remat": "True", "optim.lr": "1"})
    assert (config.training.n_iters, config.training.remat, config.optim.lr) == (10**6, True, 1.0)
    assert (config.model.ch_mult, config.model.attn_levels) == ((1, 2), ())


def test_a_config_file_with_a_misspelt_key(run_expecting_error):
    lines = ["from ctsde.configs import small", "def get_config():", " c = small.get_config()"]
    Path("mine.py").write_text("\n".join([*lines, " c.optim.rate = 1.0", " return c"]))
    assert "unknown key optim.rate" in run_expecting_error("--mode=train", config="mine.py")


@pytest.mark.parametrize("arguments", [["--help"], ["--config.sed=1"], [*TRAIN, "--input=missing"]])
def test_help_and_flag_errors_do_not_import_jax(arguments):
    program = (
        f"import sys; from ctsde.main import main; main({arguments}); print('jax' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert output.splitlines()[-1] == "False"
    assert ("--simulate" in output.replace("[no]", "")) == (arguments == ["--help"])


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [
        (MemoryError(), "Out of memory"),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "Out of memory"),
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory"), "Out of memory"),
        (OSError(errno.EDQUOT, "Disk quota exceeded"), "Free space"),
        (RuntimeError("write() failed: No space left on device"), "Free space"),
        (OSError(), "OSError"),
    ],
)
def test_an_exhausted_resource_is_named(run_expecting_error, monkeypatch, error, expected_message):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("ctsde.commands.scans.sample_slice", fail)
    assert expected_message in run_expecting_error(*POSTERIOR)


@pytest.mark.parametrize("level", [0.5, np.float32(0.5), np.array(0.5)])
def test_a_scalar_stands_for_a_list_of_one(level):
    config = loader.load_config("gaussian", {"uncertainty.quantiles": level})
    assert config.uncertainty.quantiles == (0.5,)


@pytest.mark.parametrize("value", [None, 5, [[0.5]], 10**400])
def test_an_invalid_list_is_a_user_error(value):
    with pytest.raises(UserError, match="quantiles"):
        loader.load_config("gaussian", {"uncertainty.quantiles": value})
