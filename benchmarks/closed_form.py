"""Tables every method against the exact posterior of a correlated mixture prior.

python -m benchmarks.closed_form [--size 16] [--scans 8] [--samples 125] [--methods snips ...]
"""

import argparse

import numpy as np

from ctsde.operators import structured
from ctsde.operators.base import LinearOperator, SVDOperator
from ctsde.operators.geometry import Geometry, even_angles
from ctsde.operators.noise import GaussianNoise, Noise, PhotonNoise
from ctsde.operators.radon import radon
from ctsde.posterior.closed_form import MIN_SIGMA_HU, Check, check_sampler, pool_checks
from ctsde.posterior.options import SamplerOptions
from ctsde.posterior.registry import SAMPLERS, SamplerContext, list_methods

NAMES = ("identity", "inpaint", "blur", "downsample", "radon")
METHODS = list_methods(lambda entry: not entry.is_denoising)


def build_problems(size: int) -> dict[str, tuple[LinearOperator, Noise]]:
    shape, noise = (size, size), GaussianNoise(40.0)
    mask = np.pad(np.zeros((size // 2, size // 2)), size // 4, constant_values=1)
    return {
        "identity": (structured.identity(shape), noise),
        "inpaint": (structured.inpaint(mask), noise),
        "blur": (structured.blur(shape, structured.gaussian_kernel(1.0)), noise),
        "downsample": (structured.downsample(shape, 2), noise),
        "radon": (radon(Geometry(shape, 320 / size, even_angles(size // 4))), PhotonNoise()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=16, help="a multiple of 4")
    parser.add_argument("--samples", type=int, default=125)
    parser.add_argument("--scans", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--operators", nargs="+", choices=NAMES, default=NAMES)
    flags = parser.parse_args()

    print("| Method | Operator | Bias | Std ratio | Std error | Coverage |", end="")
    print(" Worst bias | Worst std error | Verdict |\n" + "|---" * 9 + "|")
    for method in flags.methods:
        for name in flags.operators:
            operator, noise = build_problems(flags.size)[name]
            if SAMPLERS[method].requires_svd and not isinstance(operator, SVDOperator):
                continue
            context = SamplerContext(None, MIN_SIGMA_HU, is_learned=True)
            options = SamplerOptions.resolve(method, context, num_samples=flags.samples)
            scans = check_sampler(options, operator, noise, flags.seed, flags.scans)
            result, worst = pool_checks(scans), Check(*np.max(scans, axis=0))
            cells = " | ".join(f"{value:.2f}" for value in (*result, worst.bias, worst.std_error))
            verdict = "passes" if result.passed else "fails"
            print(f"| `{method}` | {name} | {cells} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
