"""Reconstructs a slice from 20 noisy views, with a map of its uncertainty."""

import jax
from pydicom import examples

import ctsde
from ctsde.operators.geometry import Geometry, even_angles
from ctsde.operators.measurement import simulate
from ctsde.operators.noise import PhotonNoise
from ctsde.operators.radon import radon

scan = ctsde.load_scan(examples.get_path("ct"))
truth = scan.hu[0, 40:88, 40:88]
operator = radon(Geometry(truth.shape, scan.spacing_mm[0], even_angles(20)))
noise = PhotonNoise(1e5)
sinogram = simulate(jax.random.key(0), truth, operator, noise)

result = ctsde.reconstruct(sinogram, operator, noise, num_samples=4, reference=truth)
print(f"PSNR: FBP {result.metrics['psnr_input']:.1f} dB, mean {result.metrics['psnr_mean']:.1f} dB")
print(f"Residual over the stated noise, where 1 is right: {result.metrics['residual']:.2f}")
result.save("runs/sparse_view_ct", overwrite=True)
