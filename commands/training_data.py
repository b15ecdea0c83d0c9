"""From `--input` to the data set that training reads."""

import logging
from functools import partial
from pathlib import Path

from ml_collections import FrozenConfigDict

from ..ct_io import phantoms
from ..ct_io.scans import LabelMapError, Scan, find_scans
from ..errors import UserError, require
from ..storage.hashes import compute_digest
from ..training import dataset, distributed, pictures
from .arguments import PHANTOMS, CommandArguments

log = logging.getLogger(__name__)
_PHANTOM_SLICE_COUNT = 4


def prepare_dataset(
    config: FrozenConfigDict, arguments: CommandArguments, directory: Path
) -> dataset.Dataset:
    """Returns the data set in `directory`, prepared again if the inputs have changed.

    Pictures are read from `--input` directly.
    """
    data, channel_count = config.data, config.model.num_channels
    if data.dataset != "scans":
        shape = (data.image_size, data.image_size, channel_count)[: 2 + (channel_count > 1)]
        return load_pictures(config, arguments, shape)
    is_generated = arguments.input in (None, PHANTOMS)
    if is_generated:
        fingerprint = compute_digest(data.num_phantoms, data.image_size, data.validation_fraction)
    else:
        scans = find_scans(arguments.input_path, arguments.series, every_series=True)
        stats = [path.stat() for scan in scans for path in scan.files]
        versions = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
        fingerprint = compute_digest(versions, data.validation_fraction)
    if not dataset.is_current(directory, fingerprint):
        require(
            distributed.is_primary_host(),
            "This host's --input is not host 0's. Give one on a shared disk.",
        )
        log.info("Preparing the data set.")
        if is_generated:
            patients = list_phantom_patients(data.num_phantoms, data.image_size)
            pixel_sizes_mm: list[float] = []
        else:
            patients, pixel_sizes_mm = _read_patients(scans)
        dataset.prepare(directory, fingerprint, patients, data.validation_fraction, pixel_sizes_mm)
    prepared = dataset.load(directory)
    for split, examples in prepared.splits.items():
        patient_count = prepared.patients[split]
        log.info("Data, %s: %d slices of %d patients.", split, len(examples), patient_count)
    return prepared


def load_pictures(
    config: FrozenConfigDict, arguments: CommandArguments, shape: tuple[int, ...]
) -> dataset.Dataset:
    name, directory = config.data.dataset, arguments.input_path
    require(
        directory.is_dir(),
        f"data.dataset is {name}, so --input must name the directory that holds it.",
    )
    loaded = pictures.load(name, directory, shape, config.data.validation_fraction)
    for split, examples in loaded.splits.items():
        log.info("Data, %s: %d pictures.", split, len(examples))
    return loaded


def list_phantom_patients(count: int, size: int) -> list[list[dataset.Reader]]:
    generate = partial(phantoms.abdomen, size=size, slices=_PHANTOM_SLICE_COUNT)
    return [[partial(generate, seed)] for seed in range(count)]


def _read_patients(scans: list[Scan]) -> tuple[list[list[dataset.Reader]], list[float]]:
    """Returns each patient's readers, and the known pixel spacings.

    Every scan is read once here, so that a bad one stops the run before anything is replaced.
    """
    patients: dict[object, list[dataset.Reader]] = {}
    pixel_sizes_mm: list[float] = []
    for scan in scans:
        try:
            volume = scan.read()
        except LabelMapError:
            log.info("Leaving out %s: it is a label map.", scan.name)
        except UserError as error:
            raise UserError(f"Cannot train on {scan.name}: {error}") from error
        else:
            patients.setdefault(scan.patient, []).append(partial(lambda s: s.read().hu, scan))
            pixel_sizes_mm += volume.spacing_mm if volume.has_known_spacing else ()
    return list(patients.values()), pixel_sizes_mm
