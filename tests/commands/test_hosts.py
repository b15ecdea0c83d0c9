import socket
from pathlib import Path

import jax
import numpy as np
import pytest

from ctsde.storage import checkpoints

pytestmark = pytest.mark.usefixtures("skip_plots")

TRAIN = {
    "config": "smoke",
    "mode": "train",
    "model__nf": 4,
    "model__ch_mult": "1",
    "model__conditioning": "bias",
    "model__embedding_type": "positional",
    "model__preconditioning": "score",
    "model__sde": "subvpsde",
    "training__log_sigma_std": 0,
    "training__likelihood_weighting": True,
    "training__outside_window_weight": 1,
    "data__image_size": 32,
    "data__patch_size": 0,
    "training__n_iters": 30,
    "training__snapshot_freq": 10,
}
# Left alone, the CPU's collectives listen on the address of the machine's name.
ON_LOOPBACK = """
from functools import partial
from jax._src.lib import _jax
_jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
"""
# One pair of processes does two runs: starting them takes longer than training.
TEN_STEPS_THEN_A_RUN_THAT_GETS_SIGTERM = """
import os, sys
from ctsde.storage import checkpoints
from ctsde.main import main
assert main([*sys.argv[1:], "--config.training.n_iters=10"]) == 0
save = checkpoints.save
checkpoints.save = lambda *a: os.kill(os.getpid(), 15) if a[1].step == 30 else save(*a)
"""


@pytest.fixture
def run_on_two_hosts(spawn, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run(status, prelude, **options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            options |= {"coordinator": f"127.0.0.1:{free.getsockname()[1]}", "hosts": 2}
        processes = [
            spawn(**options, host=i, devices=2, prelude=ON_LOOPBACK + prelude) for i in (0, 1)
        ]
        try:
            return [process.wait_for_exit(status) for process in processes]
        finally:
            for process in processes:
                process.kill()

    return run


def load_weights(directory, step):
    tree = checkpoints.load_weights(Path(directory, "checkpoints", str(step)))
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)])


def test_two_hosts_train_as_one_and_a_terminated_run_resumes_on_any_number(ctsde, run_on_two_hosts):
    ctsde(**TRAIN, workdir="one")
    primary, secondary = run_on_two_hosts(
        -15, TEN_STEPS_THEN_A_RUN_THAT_GETS_SIGTERM, **TRAIN, workdir="two"
    )
    assert "Resuming from step 10" in primary
    assert "Training" not in secondary
    assert "Resuming from step 20" in ctsde(**TRAIN, workdir="two").text
    moved = np.linalg.norm(load_weights("one", 30) - load_weights("one", 20))
    for step in (10, 20, 30):  # Rounding alone.
        assert np.linalg.norm(load_weights("one", step) - load_weights("two", step)) < 1e-3 * moved


def test_a_posterior_job_split_by_slice_gives_the_same_maps(ctsde, run_expecting_error, scan, read):
    job = {"config": "gaussian", "mode": "posterior", "simulate": True, "input": scan(slices=3)}
    ctsde(**job, workdir="one")
    job |= {"workdir": "two", "hosts": 2}
    assert "2 are left to the others" in ctsde(**job, host=1).text
    assert not Path("two/mean.nii.gz").exists()
    assert "other input, prior or settings" in run_expecting_error(**job, host=0, sampling__steps=5)
    ctsde(**job, host=0)
    for name in ("mean.nii.gz", "std.nii.gz", "metrics.json"):
        np.testing.assert_equal(read(f"two/{name}"), read(f"one/{name}"))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"mode": "train", "hosts": 2}, "go together"),
        ({"mode": "train", "hosts": 2, "host": 2}, "counts from 0"),
        ({"mode": "train", "hosts": 2, "host": 0}, "needs --coordinator"),
        ({"mode": "sample", "hosts": 2, "host": 0}, "train, distill or posterior"),
        ({"mode": "posterior", "hosts": 2, "host": 0, "overwrite": True}, "new --workdir"),
    ],
)
def test_refusals(run_expecting_error, options, expected_message):
    assert expected_message in run_expecting_error(config="smoke", **options)


def test_the_last_host_finishes_a_folder_of_scans(ctsde, scan, read):
    for name in "ab":
        scan(f"in/{name}.nii.gz")
    job = {"config": "gaussian", "mode": "posterior", "simulate": True, "input": "in", "hosts": 2}
    ctsde(**job, workdir="out", host=0)
    assert not Path("out/summary.json").exists()
    ctsde(**job, workdir="out", host=1)
    assert read("out/summary.json") == {"done": ["a", "b"], "failed": []}
    assert read("out/a/mean.nii.gz").shape == read("out/b/mean.nii.gz").shape == (2, 48, 48)
