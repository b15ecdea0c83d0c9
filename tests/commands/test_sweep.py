import csv
import re
from pathlib import Path
from urllib.parse import unquote

import pytest

pytestmark = pytest.mark.usefixtures("skip_plots")

COMMON = ["--mode=posterior", "--config=gaussian", "--simulate", "--workdir=out"]
AXES = [
    "--sweep=measurement.noise_hu=40,160",
    "--sweep=sampling.method=multistep,euler",
    "--sweep=sampling.num_samples=4,6",
]


def read_table():
    with Path("out/sweep.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_sweep_gives_the_numbers_of_single_runs(ctsde, scan, read):
    path = scan(slices=1)
    ctsde(*COMMON, *AXES, input=path, sweep_index=5, title="<b>=1+1")
    assert [row["status"] for row in read_table()] == ["waiting"] * 5 + ["done"] + ["waiting"] * 2
    assert ctsde(*COMMON, *AXES, input=path, title="<b>=1+1").text.count("there already") == 1
    page = Path("out/sweep.html").read_text()
    assert "&lt;b&gt;" in page
    assert 'alt="psnr_mean"' in page and "<mark>" in page and "nearest 0.9" in page
    links = re.findall(r'href="(\./.*?)"', page)
    assert len(links) == 8 and all(Path("out", unquote(link)).is_file() for link in links)
    assert page.count("<li") == 2 and "The outer quantiles need 19 samples" in page
    for row in read_table()[::3]:
        ctsde(
            *COMMON,
            "--overwrite",
            *(f"--config.{key}={row[key]}" for key in list(row)[:3]),
            input=path,
            workdir="single",
        )
        scores = read("single/metrics.json")
        assert (float(row["psnr_mean"]), float(row["coverage"])) == (
            scores["psnr_mean"],
            scores["coverage"],
        )


def test_a_failed_run_does_not_stop_the_rest(run_expecting_error, scan):
    assert "1 runs failed" in run_expecting_error(
        *COMMON, "--sweep=sampling.num_samples=99000,4", input=scan(size=128, slices=1)
    )
    assert [row["status"] for row in read_table()] == ["failed", "done"]


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--sweep=measurement.noise_hu=40,900"], "noise_hu=900: The noise level"),
        (["--sweep=sampling.method=euler,heun"], "'heun'"),
        (["--sweep=sampling.stepz=3,4"], "Did you mean"),
        (["--sweep=seed"], "KEY=A,B"),
        (["--sweep=seed=1,2", "--config.seed=3"], "given twice"),
        (["--sweep=uncertainty.quantiles=(0.1,0.9),(0.2,0.8)", "--sweep_index=2"], "0 to 1"),
    ],
)
def test_every_combination_is_checked_first(run_expecting_error, flags, expected_message):
    assert expected_message in run_expecting_error(*COMMON, *flags)
    assert not Path("out").exists()
