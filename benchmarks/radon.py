"""Times projection and back-projection at 512², interleaved with scikit-image's.

Run on an idle machine: python -m benchmarks.radon [--views 60] [--repeats 9]
"""

import argparse
import time
from collections.abc import Callable

import jax
import numpy as np
from skimage import data, transform

from ctsde.operators.geometry import Geometry, even_angles
from ctsde.operators.radon import Radon, radon

SIZE = 512


def time_interleaved(jobs: list[Callable[[], object]], repeats: int) -> np.ndarray:
    """Each job's median wall and CPU milliseconds, after one round that compiles."""
    times = np.zeros((repeats + 1, len(jobs), 2))
    for repeat, job in np.ndindex(times.shape[:2]):
        start = np.array([time.perf_counter(), time.process_time()])
        jax.block_until_ready(jobs[job]())
        times[repeat, job] = [time.perf_counter(), time.process_time()] - start
    return 1000 * np.median(times[1:], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--views", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=9)
    flags = parser.parse_args()

    image = transform.resize(data.shepp_logan_phantom(), (SIZE, SIZE)).astype(np.float32)
    angles = even_angles(flags.views)
    operator = radon(Geometry(image.shape, 0.75, angles))
    apply, adjoint, fbp = Radon.apply, Radon.adjoint, jax.jit(Radon.reconstruct)
    ours, theirs = apply(operator, image), transform.radon(image, angles, circle=False)

    def iradon(filter_name: str | None) -> np.ndarray:
        return transform.iradon(theirs, angles, SIZE, filter_name, circle=False)

    pairs = {
        "projection": [
            lambda: apply(operator, image),
            lambda: transform.radon(image, angles, circle=False),
        ],
        "back-projection": [lambda: adjoint(operator, ours), lambda: iradon(None)],
        "FBP": [lambda: fbp(operator, ours), lambda: iradon("ramp")],
    }
    print(f"{SIZE}², {flags.views} parallel views, on {jax.default_backend()}. Wall (CPU) ms.")
    print("| | ctsde | scikit-image | Wall ratio |\n|---|---|---|---|")
    for name, jobs in pairs.items():
        times = time_interleaved(jobs, flags.repeats)
        cells = " | ".join(f"{wall:.1f} ({cpu:.1f})" for wall, cpu in times)
        print(f"| {name} | {cells} | {times[1, 0] / times[0, 0]:.1f}× |")


if __name__ == "__main__":
    main()
