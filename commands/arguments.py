"""The command line's flags, apart from the config, and their validation."""

import os
import re
import zlib
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Self

from ..errors import UserError, require

PHANTOMS = "phantoms"
"""The `--input` that stands for generated scans."""

TRAINING_MODES = ("train", "distill")
BUNDLED_CHECKPOINT = Path("bundled")
"""The `--checkpoint` that stands for the bundled prior, unless such a path exists."""

_DEMO_SCAN = "data/test_files/CT_small.dcm"


@dataclass(frozen=True)
class CommandArguments:
    """One field for each flag, and what a run must know about where its settings came from.

    Attributes:
        overridden: The config keys that flags set.
        configured: The config keys that the user's own config file changes.
        record_cache: The directory in which the runs of a sweep share calibration records.
        sampled_records: The records that this command has sampled, which --overwrite keeps.
    """

    workdir: Path = Path("ctsde-run")
    input: str | None = None
    checkpoint: Path | None = None
    simulate: bool = False
    slices: str | None = None
    series: str | None = None
    labels: Path | None = None
    reference: Path | None = None
    calibration: Path | None = None
    mask: Path | None = None
    kernel: Path | None = None
    matrix: Path | None = None
    noise_spectrum: Path | None = None
    noise_phantom: Path | None = None
    title: str = ""
    window: str | None = None
    dicom: bool = False
    overwrite: bool = False
    hosts: int = 1
    host: int = 0
    coordinator: str | None = None
    overridden: frozenset[str] = frozenset()
    configured: frozenset[str] = frozenset()
    record_cache: Path | None = None
    sampled_records: set[Path] = field(default_factory=set)

    @classmethod
    def for_python(
        cls,
        checkpoint: str | os.PathLike[str] | None,
        overridden: frozenset[str] = frozenset(),
        configured: frozenset[str] = frozenset(),
    ) -> Self:
        """Returns the arguments of a Python call. It has no workdir to supply a checkpoint."""
        path = None if checkpoint is None else Path(checkpoint).expanduser()
        return cls(Path(os.devnull), checkpoint=path, overridden=overridden, configured=configured)

    @property
    def input_path(self) -> Path:
        """Without `--input`, the 128² CT slice that comes with pydicom."""
        return Path(self.input or str(files("pydicom") / _DEMO_SCAN)).expanduser()

    @property
    def has_measurement_file(self) -> bool:
        return (self.input or "").lower().endswith(".npz")

    @property
    def has_noise_file(self) -> bool:
        return bool(self.noise_spectrum or self.noise_phantom)

    @property
    def names_bundled_checkpoint(self) -> bool:
        return self.checkpoint == BUNDLED_CHECKPOINT and not BUNDLED_CHECKPOINT.exists()

    def list_paths(self) -> dict[str, Path]:
        """Returns the files and directories to read, other than the input, by flag."""
        paths = {name: value for name, value in vars(self).items() if isinstance(value, Path)}
        return {name: p for name, p in paths.items() if name not in ("workdir", "record_cache")}

    def parse_slice_range(self) -> tuple[int, int | None]:
        """Parses `10:14`, `10:`, `:14` or `10`: from 0, with an exclusive end, as in Python."""
        match = re.fullmatch(r"(\d*):(\d*)|(\d+)", (self.slices or ":").replace(" ", ""))
        if not match:
            raise UserError(
                f"--slices is {self.slices!r}. Write it as 10:14 for slices 10 to 13, or as 10."
            )
        start, stop, only = match.groups()
        if only:
            return int(only), int(only) + 1
        return int(start or 0), int(stop) if stop else None


def compute_scan_seed(scan_name: str) -> int:
    """Returns a seed for one scan of a directory that does not depend on the other scans."""
    return zlib.crc32(scan_name.encode(errors="replace"))


def check_paths(arguments: CommandArguments) -> None:
    require(arguments.input != "", "--input is empty. Give a scan or a directory of scans.")
    paths, workdir = arguments.list_paths(), arguments.workdir.resolve()
    if arguments.input not in (None, PHANTOMS):
        paths = {"input": arguments.input_path} | paths
    if arguments.names_bundled_checkpoint:
        del paths["checkpoint"]
    for flag, path in paths.items():
        require(path.exists(), f"--{flag} names {path}, which does not exist. Check the path.")
        is_inside = workdir in path.resolve().parents
        if arguments.overwrite and is_inside and flag not in ("checkpoint", "calibration"):
            raise UserError(f"--overwrite could delete --{flag}. Give another --workdir.")
    if workdir.is_file():
        raise UserError(f"--workdir names the file {arguments.workdir}. Give a directory.")
    if "input" in paths and paths["input"].resolve() == workdir:
        raise UserError("--workdir is the input directory. Give the results their own directory.")


def check_hosts(arguments: CommandArguments, mode: str, is_sweep: bool) -> None:
    host, host_count = arguments.host, arguments.hosts
    require(0 <= host < host_count, f"--host is {host}, but counts from 0 and stays below --hosts.")
    if host_count > 1 and (is_sweep or mode not in (*TRAINING_MODES, "posterior")):
        raise UserError(
            "--hosts is for one run of train, distill or posterior. Sweeps have --sweep_index."
        )
    if arguments.coordinator and (host_count == 1 or mode not in TRAINING_MODES):
        raise UserError("--coordinator is only for training with --hosts of 2 or more.")
