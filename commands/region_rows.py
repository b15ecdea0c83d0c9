"""The rows of regions.csv, from the stored slices of a finished scan."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..ct_io.volume import Volume
from ..region_noise import InputNoise, estimate_slice_correlation
from ..regions import RegionRow, RegionTable
from .job import NOISE_LEVEL, Job


def compute_region_rows(
    job: Job, slices: Sequence[Mapping[str, np.ndarray]], summaries: Sequence[Mapping[str, Any]]
) -> list[RegionRow]:
    """`slices` and `summaries` are the results of `Job.reduce_slice` for each of its slices."""
    volume, correlations = job.scan.volume, []
    # A simulation draws each slice's noise independently.
    if "input_noise" in summaries[0] and not job.is_simulated and len(summaries) > 1:
        correlations = list(estimate_slice_correlation(volume.hu.__getitem__, len(volume.hu)))
    table, voxel_volumes_ml = RegionTable(correlations), _compute_voxel_volumes(volume)
    for position, (index, summary) in enumerate(zip(job.slice_indices, summaries, strict=True)):
        if not summary["regions"]:
            continue
        noise = None
        if stored := summary.get("input_noise"):
            noise = InputNoise(stored["std_hu"])
            if stored["amplitude"] is not None:
                level = slices[position][NOISE_LEVEL]
                noise = InputNoise(stored["std_hu"], np.array(stored["amplitude"]), level)
        bounds = {str(k): v for k, v in summary["prediction"].get("regions_hu", {}).items()}
        voxel_ml = float(voxel_volumes_ml[index]) if volume.has_known_spacing else None
        table.add_slice(index, job.find_regions(index), summary["regions"], noise, voxel_ml, bounds)
    return table.list_rows()


def _compute_voxel_volumes(volume: Volume) -> np.ndarray:
    """Returns each slice's voxel volume in ml. A slice extends halfway to its neighbours."""
    slice_step, row_step, column_step = volume.geometry.steps
    positions = volume.slice_positions_mm
    steps = np.gradient(positions, axis=0) if len(positions) > 1 else slice_step[None]
    return np.abs(steps @ np.cross(row_step, column_step)) / 1000
