"""Every mode, on DICOM files in folders named after the patient, watched at the system calls."""

import gzip
import os
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from ctsde.ct_io.phantoms import abdomen
from ctsde.tests.ct_io import scan_files

SECRETS = ["Müller", "^Zoë", "MRN-47", "20200101", "Venous"]
FOLDER = "Doe^Jane"
TRAINED = "--config=smoke --checkpoint=out/train --config.sampling.num_samples=3"
COMMANDS = [
    f"--mode=train --config=smoke --config.training.n_iters=10 --input={FOLDER}/train",
    f"--mode=calibrate {TRAINED} --config.calibration.realism=false --input={FOLDER}/others",
    f"--mode=posterior {TRAINED} --simulate --dicom --calibration=out/calibrate "
    f"--input={FOLDER}/new",
    f"--mode=eval {TRAINED} --config.eval.enable_bpd=false --input={FOLDER}/new",
    "--mode=sample --config=gaussian --config.model.sigma_max=50 --config.data.image_size=8",
    "--mode=check --config.check.size=4 --sweep=seed=1,2",
]
PROGRAM = """
import sys
from ctsde.main import main
for command in sys.argv[1:]:
    mode = command.split()[0].removeprefix("--mode=")
    assert main([*command.split(), f"--workdir=out/{mode}"]) == 0, command
"""


def contents(path):
    if path.suffix == ".gz":
        return gzip.decompress(path.read_bytes())
    if path.suffix == ".npz":
        with zipfile.ZipFile(path) as parts:
            return b"".join(map(parts.read, parts.namelist()))
    return path.read_bytes()


def leaks(data, expected_message):
    return [
        word
        for word in expected_message
        if any(word.encode(c) in data for c in ("utf-8", "latin-1"))
    ]


@pytest.mark.skipif(not shutil.which("strace"), reason="Needs strace.")
def test_no_mode_opens_a_network_socket_or_passes_on_an_identifier(tmp_path):
    for seed, place in enumerate(["new", "train/a", "train/b", *(f"others/{i}" for i in range(9))]):
        tags = {"PatientID": f"MRN-47{seed}", "SeriesInstanceUID": f"2.25.{100 + seed}"}
        slices = scan_files.dicom_slices(abdomen(seed, 64).astype(np.int16), **tags)
        scan_files.write(slices, tmp_path / FOLDER / place)
    watch = ["strace", "--seccomp-bpf", "-f", "-e", "trace=socket,execve", "-o", "calls.txt"]
    done = subprocess.run(
        [*watch, sys.executable, "-c", PROGRAM, *COMMANDS],
        cwd=tmp_path,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"},  # Shares the other tests' compiled programs.
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()

    calls = (tmp_path / "calls.txt").read_text()
    assert "execve(" in calls
    assert not re.findall(r"socket\(AF_(?!UNIX).*", calls)
    assert not leaks(done.stdout + done.stderr, SECRETS)
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    found = {path for path in files if leaks(contents(path), [*SECRETS, FOLDER, "out/train"])}
    assert found == {path for path in files if "dicom" in path.parts} != set()
