"""Converts what earlier releases stored to the current formats.

The names and values here are those of the earlier formats. They must not follow later defaults.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

_HASH_PATTERN = "[0-9a-f]" * 16
_FILE_PATTERNS = {
    "sample": ["samples.npz", "samples.png", "samples.json"],
    "sweep": ["sweep.csv", "sweep.html"],
    "eval": ["eval.csv", f"eval/[0-9]*-{_HASH_PATTERN}.json"],
    "calibrate": ["calibration.npz", "calibration.json", f"records/{_HASH_PATTERN}.npz"],
}
_CONSTANT_FINGERPRINTS = {"resumable": [], "several scans": ["summary.json"]}
_NOISE_SOURCES = {
    "a scanner's, estimated from each slice": "estimated",
    "a scanner's, from the given spectrum": "spectrum",
    "a scanner's, of the phantom's spectrum": "phantom",
}
# For each method, the settings that it read, with their values before they were stored.
_REVERSE_SDE_SETTINGS = {"end_hu": 0.0, "match_spread": False}
_SAMPLER_SETTINGS: dict[str, dict[str, Any]] = {
    "multistep": _REVERSE_SDE_SETTINGS,
    "euler": _REVERSE_SDE_SETTINGS,
    "euler_guided": {},
    "moment_matching": {"iterations": 4},
    "snips": {"iterations": 5, "rate": 0.033},
    "projection": {"weight": 0.8, "snr": 0.16},
}
_DOSE_RULE = "measurement.dose_rule"

BUNDLED_PIXEL_RANGES_MM = dict.fromkeys(("e4193689b38e8526", "1954f0387adecfe9"), (0.47, 1.63))
"""By id, for bundled priors whose format stores none: 0.66 to 0.98 mm, zoomed 0.6 to 1.4 times."""


def migrate_calibration(header: dict[str, Any]) -> dict[str, Any]:
    """Returns the header with the `conditions` and `settings` of format 6."""
    if header["version"] < 4:
        header = _migrate_calibration_to_format_4(header)
    if header["version"] < 6 and "measurement.noise_source" in header["conditions"]:
        default = "threshold" if header["version"] < 5 else "fraction_v1"
        rule = {_DOSE_RULE: header["conditions"].get(_DOSE_RULE, default)}
        header = header | {name: header[name] | rule for name in ("conditions", "settings")}
    return header


def _migrate_calibration_to_format_4(header: dict[str, Any]) -> dict[str, Any]:
    conditions = {name: value for name, value in header["conditions"].items() if value is not None}
    if source := conditions.pop("the noise's source", None):
        conditions["measurement.noise_source"] = _NOISE_SOURCES[source]
        if header["version"] == 1:
            conditions["measurement.low_frequencies"] = "measured"
            conditions["measurement.trial_sample"] = False
    stored = {
        name: conditions.pop(f"sampling.{name}")
        for name in ("end_hu", "match_spread", "iterations")
        if f"sampling.{name}" in conditions
    }
    for name, default in _SAMPLER_SETTINGS[conditions["sampling.method"]].items():
        conditions[f"sampling.{name}"] = stored.get(name, default)

    # Most conditions were named by their config key. An array's is "id" and a digest.
    settings = {name: v for name, v in conditions.items() if not str(v).startswith("id ")}
    if match := re.search(r"beam, (\d+) views", header["measured_as"]):
        settings["measurement.views"] = int(match[1])
    if "measurement.pattern_seed" in conditions:
        settings["seed"] = conditions["measurement.pattern_seed"]
    return header | {"conditions": conditions, "settings": settings}


def migrate_manifest(directory: Path, fingerprints: dict[str, str]) -> dict[str, dict[str, Any]]:
    """Returns format-2 entries for a format-1 manifest, which lists no files.

    Computed fingerprints of format 1 omit some inputs, so they are replaced by one that matches no
    run: those results are kept until `--overwrite`, but never reused.
    """
    entries = {}
    for mode, fingerprint in fingerprints.items():
        if fingerprint in _CONSTANT_FINGERPRINTS:
            patterns = _CONSTANT_FINGERPRINTS[fingerprint]
        else:
            fingerprint = "format 1"
            is_posterior = mode == "posterior"
            patterns = (
                _infer_posterior_patterns(directory) if is_posterior else _FILE_PATTERNS[mode]
            )
        paths = [path for pattern in patterns for path in directory.glob(pattern)]
        names = sorted(path.relative_to(directory).as_posix() for path in paths)
        entries[mode] = {"fingerprint": fingerprint, "files": dict.fromkeys(names)}
    return entries


def _infer_posterior_patterns(directory: Path) -> list[str]:
    """The run's own config.json and metrics.json tell which optional files it wrote."""
    map_names = ["mean", "std"]
    patterns = ["figure.png", "report.html", "metrics.json", "config.json", ".slices/[0-9]*.npz"]
    with suppress(OSError, ValueError, KeyError, TypeError):
        config = json.loads((directory / "config.json").read_bytes())
        map_names += [f"quantile_{float(level)}" for level in config["uncertainty"]["quantiles"]]
        sample_count = config["sampling"]["num_samples"] * config["sampling"]["keep_samples"]
        patterns += [f"samples/sample_{index:03d}.nii.gz" for index in range(sample_count)]
        metrics = json.loads((directory / "metrics.json").read_bytes())
        if "guarantees" in metrics:
            map_names += ["lower", "upper", "band_lower", "band_upper"]
        if metrics["simulated"]:
            patterns.append("measurement.npz" if "residual" in metrics else "noisy.nii.gz")
    for name in map_names:
        patterns += [f"{name}.nii.gz", f"dicom/{name}/{'[0-9]' * 5}.dcm"]
    return patterns
