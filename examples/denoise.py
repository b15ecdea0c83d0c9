"""Denoises one slice, measures a region, and writes the maps, a report and a figure."""

import numpy as np
from pydicom import examples

import ctsde

scan = ctsde.load_scan(examples.get_path("ct"))  # Any DICOM directory or NIfTI file.
noisy = scan.hu + np.random.default_rng(0).normal(0, 60, scan.hu.shape)
labels = np.zeros(noisy.shape, int)
labels[0, 100:112, 24:36] = 1

result = ctsde.denoise(
    noisy,
    noise_hu=60,
    num_samples=19,
    spacing_mm=scan.spacing_mm,
    labels=labels,
    reference=scan.hu,
    statistics={"bone fraction": lambda image: np.mean(image > 200)},
)
region = result.regions[0]
print(f"PSNR: {result.metrics['psnr_input']:.1f} dB -> {result.metrics['psnr_mean']:.1f} dB")
print(f"Region mean: {region['lower_hu']:.0f} to {region['upper_hu']:.0f} HU")
print("Bone fraction:", np.quantile(result.statistics["bone fraction"], (0.05, 0.95)))
result.save("runs/denoise", title="First denoising", overwrite=True)
result.plot(window="bone").savefig("runs/denoise/bone_window.png")
