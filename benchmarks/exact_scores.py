"""The denoising methods with exact scores, against the closed-form posterior."""

from argparse import Namespace
from dataclasses import replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.special import ndtr

from ctsde import uncertainty
from ctsde.commands.arguments import CommandArguments
from ctsde.commands.plans import build_sampling_plan
from ctsde.commands.scans import open_volume
from ctsde.configs import loader
from ctsde.ct_io.volume import Volume
from ctsde.models.analytic import PixelMixture
from ctsde.units import IntensityMap

from . import common

UNITS = IntensityMap()
PRIORS = {f"gaussian {std}": PixelMixture.gaussian(0.5, std / 400) for std in (20, 100, 400)}
PRIORS["mixture"] = PixelMixture(
    jnp.array([0.35, 0.25, 0.35, 0.05]),
    UNITS.to_model(jnp.array([-1000.0, -100.0, 50.0, 400.0])),
    UNITS.normalize_std(jnp.array([20.0, 25.0, 30.0, 150.0])),
)


def compare_with_exact(
    mixture: PixelMixture,
    method: str,
    noise_hu: float,
    samples: int,
    size: int = 32,
    **options: float,
) -> np.ndarray:
    """At default steps, each pixel's bias in posterior std, std ratio and 5 to 95% coverage."""
    keys: dict = {"sampling.method": method, "sampling.num_samples": samples}
    keys |= loader.prefix_keys("sampling", options) | {"measurement.noise_hu": noise_hu}
    plan = build_sampling_plan(
        loader.load_config("gaussian", keys), CommandArguments(simulate=True)
    )
    prior = replace(plan.prior, denoiser=Partial(PixelMixture.denoise, mixture))
    truth = Volume.from_array(UNITS.to_hu(mixture.draw(jax.random.key(1), (size, size))))
    result = open_volume(replace(plan, prior=prior), truth).sample(0)
    maps = uncertainty.compute_maps(UNITS.to_model(result.samples), (0.05, 0.95))
    exact = mixture.posterior(UNITS.to_model(result.data), UNITS.normalize_std(noise_hu))
    low, high = (
        ndtr((end[..., None] - exact.means) / exact.stds) for end in maps.quantiles.values()
    )
    coverage = np.sum(exact.weights * (high - low), -1)
    return np.array([(maps.mean - exact.mean()) / exact.std(), maps.std / exact.std(), coverage])


def methods(flags: Namespace) -> None:
    def compute_row(method: str, noise_hu: int) -> tuple:
        results = (
            compare_with_exact(mixture, method, noise_hu, 2000) for mixture in PRIORS.values()
        )
        figures = np.array([(np.mean(b**2) ** 0.5, r.mean(), c.mean()) for b, r, c in results])
        return f"`{method}`", noise_hu, *(f"{min(f):.2f} to {max(f):.2f}" for f in figures.T)

    columns = (
        "Method",
        "σ₀, HU",
        "RMS bias, in posterior std",
        "Std ÷ true std",
        "Cover of 90% intervals",
    )
    settings_tried = product(("multistep", "euler", "euler_guided"), (40, 160))
    common.print_table(
        "Exact scores", columns, (compute_row(*setting) for setting in settings_tried)
    )


if __name__ == "__main__":
    common.run_parts(__doc__, methods)
