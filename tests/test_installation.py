"""The package as users install it, away from the checkout. Dependencies come from this Python."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("git") or not (ROOT / ".git").exists(), reason="Needs git.")
@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_the_installed_command_runs_and_adds_one_name(tmp_path, source):
    pip, site = [sys.executable, "-m", "pip"], tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call("git", "clone", ROOT, tmp_path / "any name")
        call(*pip, "wheel", *offline, "-w", tmp_path, tmp_path / "any name")
        (package,) = tmp_path.glob("*.whl")
    call(*pip, "install", *offline, "--no-compile", "--target", site, package)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"bin", "ctsde"}
    assert not (site / "ctsde" / "tests").exists()

    # Without the `site` module, the checkout's editable install cannot stand in.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    command = [
        sys.executable,
        "-S",
        site / "bin" / "ctsde",
        "--mode=posterior",
        "--config.sampling.num_samples=2",
    ]
    assert "bundled" in call(*command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
    assert (tmp_path / "ctsde-run" / "report.html").exists()
    call(
        *command,
        "--config=fast",
        "--workdir=fast",
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
    )
    assert "one_step" in (tmp_path / "fast" / "report.html").read_text()
