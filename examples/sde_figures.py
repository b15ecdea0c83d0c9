"""Draws the forward SDE, Euler samples with and without the likelihood term, and the maps."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from pydicom import examples

import ctsde
from ctsde.sde_lib import VESDE
from ctsde.units import WINDOW_HU, IntensityMap

NOISE_HU = 160.0
OUTPUT_DIRECTORY = Path("runs/sde_figures")
METHODS = {"euler_guided": "With the likelihood term", "euler": "Without it"}


def save_grid(name: str, rows: list[dict[str, np.ndarray]]) -> None:
    """Saves rows of titled images. Standard deviations have a colour scale of their own."""
    figure = Figure(figsize=(2.4 * len(rows[0]), 2.9 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), squeeze=False)
    for row_axes, images in zip(grid, rows, strict=True):
        for axes, (title, hu) in zip(row_axes, images.items(), strict=True):
            if "deviation" in title:
                figure.colorbar(axes.imshow(hu, "magma", vmin=0, vmax=100), label="HU", shrink=0.7)
            else:
                axes.imshow(hu, "gray", vmin=WINDOW_HU[0], vmax=WINDOW_HU[1])
            axes.set_title(title, fontsize=10)
            axes.set_axis_off()
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    figure.savefig(OUTPUT_DIRECTORY / name)


rng = np.random.default_rng(0)
original = ctsde.load_scan(examples.get_path("ct")).hu[0, 64:112, 40:88]

# The forward SDE dx = g(t) dw adds independent increments, of total variance σ(t)².
times = np.linspace(0, 1, 6)
variances = IntensityMap().denormalize_std(np.asarray(VESDE().sigma(times))) ** 2
increments = np.sqrt(np.diff(variances, prepend=0))[:, None, None]
states = original + np.cumsum(increments * rng.normal(size=(len(times), *original.shape)), axis=0)
save_grid("forward_sde.png", [{f"x({t:g})": x for t, x in zip(times, states, strict=True)}])

perturbed = original + rng.normal(0, NOISE_HU, original.shape)
sample_rows, map_rows = [], []
for method, label in METHODS.items():
    overrides = {"sampling.method": method, "sampling.keep_samples": True}
    result = ctsde.denoise(
        perturbed, NOISE_HU, num_samples=8, reference=original, overrides=overrides
    )
    print(f"{label}: the mean has {result.metrics['psnr_mean']:.1f} dB")
    assert result.samples is not None
    samples = {f"{label}\nSample {i + 1}": image for i, image in enumerate(result.samples[:3])}
    sample_rows.append({"Original": original, "Perturbed": perturbed} | samples)
    maps = {f"{label}\nMean": result.mean, "Standard deviation": result.std}
    map_rows.append(maps | {f"{level:.0%} quantile": hu for level, hu in result.quantiles.items()})
save_grid("samples.png", sample_rows)
save_grid("maps.png", map_rows)
