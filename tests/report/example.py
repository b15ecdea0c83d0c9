"""A small report with every kind of map, whose values differ by pixel, map and slice."""

import numpy as np

from ctsde.report.page import Report

SHAPE = (20, 30)


def build_maps(seed=0, shape=SHAPE):
    rng = np.random.default_rng(seed)
    keys = ["input", "mean", "truth", "quantile_0.95", "quantile_0.025", "lower", "upper"]
    keys += [f"sample_{index}" for index in (1, 0, 3, 2)]
    maps = {key: rng.normal(40, 300, shape) for key in keys}
    maps["std"] = rng.uniform(0, 55, shape)
    labels = np.zeros(shape, np.int32)
    labels[2:8, 3:9], labels[12:18, 20:26] = 300, 7
    return {key: hu.astype(np.float32) for key, hu in maps.items()} | {"labels": labels}


def build_report():
    """Pixels are 2 mm wide, and the slices 10, 11 and 12 lie 6 mm apart."""
    return Report(
        "",
        [build_maps(seed) for seed in range(3)],
        np.array([10, 11, 12]),
        1.0,
        {"Noise": "160 HU"},
        {"PSNR": "27.9 dB"},
        label_names={300: "liver"},
        sample_count=19,
        input_noise=[{"std_hu": std_hu, "amplitude": None} for std_hu in (40, 160, 80)],
        column_mm=2.0,
        slice_positions_mm=[0, 6, 12],
        is_oriented=True,
    )
