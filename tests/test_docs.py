"""The manual's commands and programs run, and its links, names and generated page are current."""

import ast
import inspect
import re
import shlex
from pathlib import Path

import nibabel
import numpy as np
import pytest

from ctsde import main
from ctsde.commands.arguments import TRAINING_MODES
from ctsde.configs import loader
from ctsde.ct_io.phantoms import abdomen
from ctsde.docs import generate_reference
from ctsde.tests.ct_io import scan_files

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
COMMAND_PATTERN = re.compile(r"(?:python main\.py|ctsde) (--mode=[^\n']*)")

# Compilation dominates these tests. With equal steps and chunks, all pages share their programs.
SAMPLER_KEYS = {"sampling.steps": 2, "sampling.chunk_size": 2}
SAMPLING_KEYS = SAMPLER_KEYS | {"sampling.num_samples": 2}
QUICK_KEYS = {
    "train": {"training.n_iters": 10},
    "distill": {"training.n_iters": 10},
    "posterior": SAMPLING_KEYS,
    "sample": SAMPLING_KEYS,
    "eval": SAMPLING_KEYS | {"eval.num_images": 1, "eval.enable_bpd": False},
    "calibrate": SAMPLER_KEYS | {"sampling.num_samples": 19},
    "check": {"check.size": 4, "check.scans": 2},
}
# Each operator would compile the network again, and nothing on these pages depends on the prior.
GAUSSIAN_PRIOR_PAGES = {"inverse-problems.md", "guarantees.md"}


def read_code_blocks(page, language):
    pattern = rf"^ *```{language}\n(.*?)^ *```"
    return re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)


def read_commands(page, language="sh"):
    script = "".join(read_code_blocks(page, language)).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in COMMAND_PATTERN.findall(script)]


def parametrize_pages(predicate=bool):
    pages = [page for page in PAGES if predicate(page)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def validate_command(arguments):
    """Checks the flags and keys as written, before any is overridden, and returns the flags."""
    flags, overrides = main._split_overrides(arguments)
    values = dict(flag.removeprefix("--").partition("=")[::2] for flag in flags)
    loader.load_config(values.get("config", "small"), overrides)
    main._reject_unsupported(values["mode"], "flags", values, "mode config workdir sweep*")
    main._reject_unsupported(values["mode"], "keys", overrides, "seed")
    return values


def select_keys(keys, preset):
    """Omits `sampling.steps` for one-step sampling, which refuses it."""
    return {key: keys[key] for key in keys if (preset, key) != ("fast", "sampling.steps")}


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def list_definitions(node, prefix=""):
    """Yields the qualified names of a module's functions, classes and methods."""
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield prefix + child.name
            yield from list_definitions(child, f"{prefix}{child.name}.")


@pytest.fixture
def images(tmp_path, monkeypatch):
    """Enters a directory with the files that the pages name. Returns the programs' variables."""

    def save_nifti(name, hu):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(hu.T, np.diag([-0.8, -0.8, 2, 1])), tmp_path / name)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    clean = abdomen(0, 256, 2)[:, 96:160, 50:114]
    white = np.random.default_rng(0).normal(size=(14, 64, 64)).astype(np.float32)
    noisy = clean + 80 * white[:2]
    low_dose = np.resize(clean, white.shape) + 30 * (white + np.roll(white, 1, 2))
    save_nifti("clean.nii.gz", clean)
    save_nifti("noisy.nii.gz", noisy)
    save_nifti("labels.nii.gz", (clean > 100).astype(np.uint8))
    save_nifti("low_dose.nii.gz", low_dose[:2])
    for seed in range(2):
        save_nifti(f"scans/{seed}.nii", abdomen(seed, 64))
    for seed in range(19):
        save_nifti(f"held_out/{seed}.nii", abdomen(100 + seed, 64))
    (tmp_path / "nps.csv").write_text("per mm,power\n0,2300\n0.3,1400\n0.6,500\n")
    scan_files.write(scan_files.dicom_slices(low_dose.round()), tmp_path / "export")
    return {"noisy": noisy[0], "mean": clean[0], "std": abs(clean[0]) / 50}


@parametrize_pages(read_commands)
def test_commands_run(page, ctsde, images):
    for arguments in read_commands(page):
        values = validate_command(arguments)
        keys = SAMPLER_KEYS if "calibration" in values else QUICK_KEYS[values["mode"]]
        keys = select_keys(keys, values.get("config"))
        # Prepended, so that the command's own values take precedence.
        arguments[:0] = [f"--config.{key}={value}" for key, value in keys.items()]
        if values["mode"] in TRAINING_MODES:
            arguments.append("--config=smoke")
        elif page.name in GAUSSIAN_PRIOR_PAGES:
            arguments.append("--config=gaussian")
        ctsde(*arguments)


@parametrize_pages(lambda page: read_commands(page, "text"))
def test_commands_that_need_a_cluster_or_download_are_valid(page):
    for arguments in read_commands(page, "text"):
        assert "workdir" in validate_command(arguments)


@parametrize_pages(lambda page: read_code_blocks(page, "python"))
def test_programs_run(page, images, tmp_path, capsys, patch_load_config):
    @patch_load_config
    def select_quick_config(name, overrides):
        preset = "gaussian" if page.name in GAUSSIAN_PRIOR_PAGES else name
        return preset, select_keys(SAMPLING_KEYS, preset) | overrides

    for program in read_code_blocks(page, "python"):
        old_paths = set(tmp_path.rglob("*"))
        exec(program, dict(images))
        printed, new_paths = capsys.readouterr().out, set(tmp_path.rglob("*")) - old_paths
        # Each program prints numbers or writes files, and neither may be empty or invalid.
        assert re.search(r"\d", printed) or new_paths, program
        assert not re.search(r"\b(nan|inf|None)\b", printed)
        assert all(path.stat().st_size for path in new_paths if path.suffix != ".lock")


@parametrize_pages()
def test_links_and_anchors_resolve(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), f"{target}#{anchor}"
    citations = set(re.findall(r"\[([A-Z][^]]* \d{4})\](?![(:])", text))
    assert citations == set(re.findall(r"^\[(.*)\]: https://", text, re.MULTILINE))


@parametrize_pages(lambda page: page.name != "CHANGELOG.md")
def test_names_resolve(page):
    """A function or class that links to a source file is defined there. Keys and commands exist."""
    text = page.read_text()
    for name, target in re.findall(r"\[`([\w.]+)`\]\(([^)]*\.py)\)", text):
        source = ast.parse((page.parent / target).read_text())
        assert target.endswith(name) or name in set(list_definitions(source)), name
    config = loader.load_config("small", {})
    sections = "|".join(name for name in config if name != "seed")
    own_text = text.partition("| score_sde | Here |")[0]  # That table names score_sde's keys.
    keys = set(re.findall(rf"(?:`|--config\.)((?:{sections})\.\w+)", own_text))
    file_names = {key for key in keys if key.endswith((".py", ".npz", ".json", ".csv"))}
    assert keys - file_names <= dict(loader.flatten_config(config)).keys()
    for module in re.findall(r"python -m (benchmarks\.\w+)", text):
        assert (ROOT / module.replace(".", "/")).with_suffix(".py").is_file(), module
    for target in re.findall(r"(?:^|`)make (\w+)", text, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text(), target


def test_the_reference_is_current():
    committed = generate_reference.REFERENCE_PATH.read_text()
    assert committed == generate_reference.build_reference(), "Run `make docs`."


def test_key_comments_are_read_from_above_and_beside():
    source = """
        def get_config():
            config.optim = optimizer = ConfigDict()
            optimizer.name = "β # 1"  # Beside.
            # Above,
            # in two lines.
            optimizer.lr = 1.0
            optimizer.warmup = 0
    """
    assert generate_reference.read_key_comments(inspect.cleandoc(source)) == {
        "optim": "",
        "optim.name": "Beside.",
        "optim.lr": "Above, in two lines.",
        "optim.warmup": "",
    }
