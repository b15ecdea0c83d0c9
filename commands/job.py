"""The work of `--mode=posterior` on one scan, and what it stores of each slice."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import metrics, regions
from ..ct_io.volume import Volume
from ..errors import require
from ..low_dose import scores
from ..posterior.linear import LinearModel
from ..posterior.sample_slice import SliceResult
from ..posterior.scanner_noise import ScannerNoiseModel
from ..region_noise import Weights
from ..report import capacity, statements
from ..storage.calibrations import StoredCalibration, derive_conditions
from ..storage.checksums import compute_checksum
from ..storage.fingerprints import compute_fingerprint
from ..uncertainty import Maps
from . import calibrated
from .references import check_reference
from .scans import OpenedScan

MEASUREMENT_DATA = "measurement/data"
"""The name under which a slice's simulated linear measurement is stored."""

SHOWN_SAMPLE = "sample_"
"""The prefix of the samples for the report, whose number differs by slice."""

REMOVED, NOISE_LEVEL = "removed", "noise_level"
"""The names of two images of a denoised slice: input - mean, and `InputNoise.level`."""


@dataclass(frozen=True)
class Job:
    """`slice_indices` index the whole scan, and so do `labels` and the true scan `reference`."""

    scan: OpenedScan
    scan_seed: int
    slice_indices: range
    labels: np.ndarray | None = None
    stored_calibration: StoredCalibration | None = None
    writes_dicom: bool = False
    reference: Volume | None = None

    @property
    def slab(self) -> Volume:
        return self.scan.volume.select(self.slice_indices.start, self.slice_indices.stop)

    @property
    def is_simulated(self) -> bool:
        return self.scan.observations.is_simulated

    @property
    def has_samples(self) -> bool:
        """False if the run gives the posterior mean alone."""
        return self.scan.plan.options.sampler.num_samples > 0

    def validate(self) -> None:
        plan, stored = self.scan.plan, self.stored_calibration
        self.validate_outputs()
        if stored is not None:
            require(
                self.has_samples,
                "sampling.num_samples is 0, but a calibration's bounds need samples. Leave out "
                "one of the two.",
            )
            conditions = derive_conditions(plan.prior, self.scan.model, plan.options.sampler)
            stored.check_conditions(conditions, self.is_simulated)
            shape = self.scan.observations.image_shape
            calibrated.check_applicable(stored.calibration, shape, self.labels is not None)
        if self.reference is not None:
            check_reference(self.reference, self.scan.volume)
        self.scan.validate(self.slice_indices)

    def validate_outputs(self) -> None:
        require(
            self.slab.is_dicom or not self.writes_dicom,
            "--dicom needs a DICOM input, whose study the results can join.",
        )

    def compute_fingerprint(self) -> str:
        """Covers everything that the sampled values depend on.

        It takes the whole scan, since a slice's noise estimate may come from outside the slab.
        """
        scan, stored = self.scan, self.stored_calibration
        return compute_fingerprint(
            (scan.plan.prior, scan.plan.options, scan.model, scan.observations),
            (scan.volume.geometry, scan.volume.is_dicom),
            (self.scan_seed, self.slice_indices, self.labels),
            self.reference and (self.reference.hu, self.reference.padding),
            stored and stored.calibration.to_stored(),
        )

    def compute_output_fingerprint(self) -> str:
        """Covers what else the files depend on: the report's text, and copied DICOM headers."""
        plan, stored = self.scan.plan, self.stored_calibration
        frames = self.slab.dicom_frames if self.writes_dicom else ()
        source_paths = dict.fromkeys(frame.path for frame in frames)
        return compute_fingerprint(
            (plan.arguments.title, plan.arguments.window, plan.prior.name),
            stored and statements.describe_guarantees(stored),
            [compute_checksum(path) for path in source_paths],
        )

    def list_map_names(self) -> list[str]:
        if not self.has_samples:
            return ["mean"]
        levels, stored = self.scan.plan.options.quantile_levels, self.stored_calibration
        bound_names = calibrated.list_bound_names(stored.calibration) if stored else []
        return ["mean", "std", *(f"quantile_{level}" for level in levels), *bound_names]

    def list_sample_names(self) -> list[str]:
        options = self.scan.plan.options
        count = options.sampler.num_samples if options.keep_samples else 0
        return [f"samples/sample_{index:03d}" for index in range(count)]

    def list_volume_names(self) -> list[str]:
        """Returns the stored images that are written as NIfTI files of the same names."""
        removed = [] if isinstance(self.scan.model, LinearModel) else [REMOVED]
        return [*self.list_map_names(), *removed, *self.list_sample_names()]

    def get_ground_truth(
        self, slice_index: int
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray | None]:
        """Returns a slice's true image if it is known, the mask to score, and its labels."""
        truth = self.scan.volume if self.is_simulated else self.reference
        padding = self.scan.volume.padding[slice_index]
        return (
            None if truth is None else truth.hu[slice_index],
            ~(padding if truth is None else padding | truth.padding[slice_index]),
            None if self.labels is None else self.labels[slice_index],
        )

    def find_regions(self, slice_index: int) -> Iterator[tuple[int, Weights]]:
        assert self.labels is not None
        volume = self.scan.volume
        valid = ~volume.padding[slice_index]
        return regions.find_regions(self.labels[slice_index], valid, volume.spacing_mm)

    def reduce_slice(
        self, slice_index: int, result: SliceResult
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Returns the slice's images by name, and its summary as JSON values."""
        plan, samples = self.scan.plan, result.samples
        truth, valid, labels = self.get_ground_truth(slice_index)
        if self.has_samples:
            maps = result.compute_maps(plan.options.quantile_levels)
        else:
            assert result.mean is not None
            maps = Maps(result.mean, np.zeros_like(result.mean), {})
        summary: dict[str, Any] = {"diagnostics": result.get_diagnostic_values(), "prediction": {}}
        bounds: list[np.ndarray] = []
        if self.stored_calibration is not None:
            calibration, seed = self.stored_calibration.calibration, plan.options.seed
            field_of_view = ~self.scan.volume.padding[slice_index]
            bounds, summary["prediction"] = calibrated.apply_calibration(
                calibration, plan.prior, samples, truth, field_of_view, labels, seed
            )

        images = {"input": result.baseline_image}
        all_maps = [maps.mean, maps.std, *maps.quantiles.values(), *bounds]
        images |= zip(self.list_map_names(), all_maps, strict=self.has_samples)
        images |= zip(self.list_sample_names(), samples, strict=False)
        position, slice_count = self.slice_indices.index(slice_index), len(self.slice_indices)
        shown_count = capacity.count_stored_samples(position, slice_count, valid.shape)
        images |= {f"{SHOWN_SAMPLE}{i}": image for i, image in enumerate(samples[:shown_count])}
        if result.noise_map is not None:
            images["noise"] = result.noise_map
        if (noise := result.input_noise) is not None:
            images[REMOVED] = result.baseline_image - maps.mean
            summary["input_noise"] = {"std_hu": noise.std_hu, "amplitude": None}
            if noise.amplitude is not None and noise.level is not None:
                summary["input_noise"]["amplitude"] = noise.amplitude.tolist()
                images[NOISE_LEVEL] = noise.level
        if labels is not None:
            images["labels"] = labels
            summary["regions"] = regions.summarize_regions(
                self.find_regions(slice_index), result.baseline_image, maps.mean, samples
            )
        if truth is not None:
            images["truth"] = truth
            summary["statistics"] = metrics.compute_slice_statistics(
                truth, result.baseline_image, samples, maps, valid
            )
            if not self.has_samples:
                del summary["statistics"]["sums"]["variance"]
        if truth is not None and isinstance(self.scan.model, ScannerNoiseModel):
            noisy, spacing_mm = result.baseline_image, self.scan.model.pixel_mm
            baseline = scores.denoise_total_variation(noisy, truth, valid)
            psnr = metrics.psnr(baseline, truth, valid)
            summary["statistics"]["scores"]["psnr_total_variation"] = psnr
            summary["noise_power"] = scores.compute_noise_power(
                truth, noisy, maps.mean, samples, valid, spacing_mm
            )
        if self.is_simulated and isinstance(self.scan.model, LinearModel):
            images[MEASUREMENT_DATA] = result.data
        return images, summary
