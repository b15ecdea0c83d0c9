"""The result of `denoise` and `reconstruct`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from ..commands import outputs, posterior, report_files
from ..commands.job import SHOWN_SAMPLE, Job
from ..commands.region_rows import compute_region_rows
from ..errors import require
from ..posterior.linear import LinearModel
from ..regions import RegionRow
from .inputs import PathInput

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class SliceStack(Sequence):
    """The results of `Job.reduce_slice`, as one array of all slices for each image name."""

    def __init__(self, slice_count: int) -> None:
        self._slice_count = slice_count
        self.arrays: dict[str, np.ndarray] = {}
        self._shown_samples: list[dict[str, np.ndarray]] = []
        self.summaries: list[dict[str, Any]] = []

    def __len__(self) -> int:
        return len(self.summaries)

    def __getitem__(self, index: Any) -> Any:
        return {name: array[index] for name, array in self.arrays.items()} | self._shown_samples[
            index
        ]

    def append(self, images: Mapping[str, np.ndarray], summary: dict[str, Any]) -> None:
        shown = {
            name: image.copy() for name, image in images.items() if name.startswith(SHOWN_SAMPLE)
        }
        for name, image in (item for item in images.items() if item[0] not in shown):
            if name not in self.arrays:
                self.arrays[name] = np.empty((self._slice_count, *image.shape), image.dtype)
            self.arrays[name][len(self)] = image
        self._shown_samples.append(shown)
        self.summaries.append(summary)


@dataclass(frozen=True, repr=False)
class Posterior:
    """Maps in HU, of shape (slices, rows, columns), or (rows, columns) for a 2-D array.

    Attributes:
        mean: The posterior mean.
        std: The standard deviation of the samples, or None with `num_samples=0`.
        quantiles: The map of each level in `uncertainty.quantiles`.
        lower: With a calibration, the calibrated lower bound.
        upper: With a calibration, the calibrated upper bound.
        samples: With `sampling.keep_samples`, every sample along a new first axis.
        statistics: For each requested function, its values along a first axis of samples, and a
            second of slices unless the maps are 2-D.
        regions: With `labels`, the rows of regions.csv.
        metrics: The scan's figures, as in metrics.json. Scores need a `reference`.
        reviews: For each slice, the estimated noise or the residual.
        cautions: What a reader of the maps must know.
        prior: A description of the prior.
    """

    mean: np.ndarray
    std: np.ndarray | None
    quantiles: dict[float, np.ndarray]
    lower: np.ndarray | None
    upper: np.ndarray | None
    samples: np.ndarray | None
    statistics: dict[str, np.ndarray]
    regions: list[dict[str, Any]]
    metrics: dict[str, Any]
    reviews: list[dict[str, Any]]
    cautions: list[str]
    prior: str
    _job: Job = field(compare=False)
    _slices: SliceStack = field(compare=False)
    _region_rows: list[RegionRow] = field(compare=False)

    @classmethod
    def from_slices(
        cls, job: Job, slices: SliceStack, statistics: dict[str, np.ndarray], is_one_image: bool
    ) -> Self:
        plan, summaries, samples = job.scan.plan, slices.summaries, None
        index = 0 if is_one_image else slice(None)
        if sample_names := job.list_sample_names():
            samples = np.empty((len(sample_names), *slices.arrays["mean"].shape), np.float32)
            for name, volume in zip(sample_names, samples, strict=True):
                volume[:], slices.arrays[name] = slices.arrays[name], volume  # Keeps one copy.
        maps = {name: array[index] for name, array in slices.arrays.items()}
        rows = [] if job.labels is None else compute_region_rows(job, slices, summaries)
        scan_metrics = outputs.aggregate_metrics(summaries)
        return cls(
            maps["mean"],
            maps.get("std"),
            {level: maps[f"quantile_{level}"] for level in plan.options.quantile_levels},
            maps.get("lower"),
            maps.get("upper"),
            None if samples is None else samples[:, index],
            {name: values[:, index] for name, values in statistics.items()},
            [row._asdict() for row in rows],
            scan_metrics,
            [summary["diagnostics"] for summary in summaries],
            outputs.list_cautions(job, summaries, scan_metrics),
            plan.prior.name,
            job,
            slices,
            rows,
        )

    def __repr__(self) -> str:
        return f"Posterior(shape={self.mean.shape}, prior={self.prior!r}, cautions={self.cautions})"

    def save(
        self,
        output_directory: PathInput,
        *,
        title: str = "",
        dicom: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Writes the files of `--mode=posterior`, on the input's grid.

        Args:
            output_directory: As `--workdir`. Files that ctsde did not write are never replaced.
            title: The title of the report and the figure.
            dicom: Whether to write derived DICOM series too, for a DICOM input.
            overwrite: Whether to replace other results of ctsde in that directory.
        """
        job, directory = self._job, Path(output_directory).expanduser()
        arguments = replace(job.scan.plan.arguments, title=title, overwrite=overwrite)
        scan = replace(job.scan, plan=replace(job.scan.plan, arguments=arguments))
        if isinstance(scan.model, LinearModel):
            scan = replace(scan, model=_add_identifying_fields(scan.model))
        slices = zip(
            map(self._slices.__getitem__, job.slice_indices), self._slices.summaries, strict=True
        )
        job = replace(job, scan=scan, writes_dicom=dicom)
        posterior.save_results(job, slices, self._region_rows, directory)

    def plot(
        self, slice_index: int | None = None, window: str | tuple[float, float] | None = None
    ) -> Figure:
        """Returns the matplotlib figure of figure.png.

        Args:
            slice_index: The slice to show, if not the middle one.
            window: A preset's name, or the level and the width in HU.
        """
        slice_count = len(self._slices)
        index = slice_count // 2 if slice_index is None else slice_index
        require(
            0 <= index < slice_count,
            f"slice_index is {index}, but the scan has slices 0 to {slice_count - 1}.",
        )
        return report_files.build_slice_figure(
            self._job, self._slices, index, self.cautions, window
        )


def _add_identifying_fields(model: LinearModel) -> LinearModel:
    """The operator may be any function, so fingerprints take its response to a fixed image."""
    probe = np.random.default_rng(0).normal(size=model.operator.shape).astype(np.float32)
    response = np.asarray(model.operator.apply(jax.device_put(probe)))
    fields = {"response": response, "noise": jax.tree.leaves(model.noise)}
    return replace(model, fields=model.fields | fields)
