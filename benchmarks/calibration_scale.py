"""Time and peak memory of calibrating from cached records.

    python -m benchmarks.calibration_scale --cases 512 --size 512

Each case is a file of its own, of about 2.4 MB at 512², in a temporary directory. The files repeat
a few synthetic slices: the cost does not depend on their values.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from ctsde.calibration.fit import calibrate
from ctsde.calibration.records import Record, reduce_slice
from ctsde.calibration.request import Request

DISTINCT_SLICES = 4
REQUESTS = {
    "crc": Request(),
    "crc, each tissue": Request(each_group=True),
    "rcps, betting": Request("rcps"),
    "rcps, Hoeffding-Bentkus": Request("rcps", bound="hoeffding_bentkus"),
    "krcps, by pixel": Request("krcps", "quantile"),
    "krcps, by tissue": Request("krcps", groups="tissue"),
}


def build_synthetic_record(size: int, rng: np.random.Generator) -> Record:
    """Rings of tissue in a body that fills 60% of the slice."""
    radius = np.hypot(*np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j])
    rings = np.digitize(radius, [0.2, 0.4, 0.7, 0.875])
    anatomy = np.array([400.0, -700.0, 50.0, -100.0, -1000.0])[rings]
    truth = anatomy + (50 - 8 * rings) * rng.normal(size=anatomy.shape)
    samples = anatomy + 25 * rng.normal(size=(19, size, size))
    return reduce_slice(samples, truth, rings < 4, labels=4 - rings, typicality=rng.random(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=512)
    parser.add_argument("--size", type=int, default=512)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    records = [build_synthetic_record(args.size, rng) for _ in range(DISTINCT_SLICES)]
    with tempfile.TemporaryDirectory() as directory:
        patients = [[Path(directory, f"{case}.npz")] for case in range(args.cases)]
        for case, (path,) in enumerate(patients):
            np.savez(path, **records[case % DISTINCT_SLICES]._asdict())
        for name, request in REQUESTS.items():
            wall, cpu = time.perf_counter(), time.process_time()
            calibrate(patients, request, lambda path: Record(**np.load(path)))
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"{name:24} {wall:6.2f} s ({cpu:.2f} s of CPU)")
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"Peak memory, with making the records: {peak_kib / 2**20:.2f} GiB")


if __name__ == "__main__":
    main()
