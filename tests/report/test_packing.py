import json
import weakref
from collections.abc import Sequence

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ctsde.report.capacity import count_stored_samples, select_contents
from ctsde.report.packing import MISSING, pack_maps
from ctsde.report.page import Report, write_page
from ctsde.report.rendering import read_template


class LazySlices(Sequence):
    """Records the greatest number of slices that are in memory at once."""

    def __init__(self):
        self.references, self.max_live_count = [], 0

    def __len__(self):
        return 30

    def __getitem__(self, index):
        image = np.full((8, 8), index, np.float32)
        self.references.append(weakref.ref(image))
        live_count = sum(reference() is not None for reference in self.references)
        self.max_live_count = max(self.max_live_count, live_count)
        return dict.fromkeys(["input", "mean", "std"], image)


@given(arrays(np.float32, (3, 3, 5), elements=st.floats(width=32) | st.floats(-4e3, 4e3, width=32)))
def test_the_browser_decodes_every_value_to_half_a_step(browser, values):
    maps = dict(zip(["mean", "input", "std"], values, strict=True))
    packed = [packed_map._asdict() for packed_map in pack_maps(maps)]
    decoded = browser.evaluate(f"""(async () => {{ {read_template("decode.js")}
        const packed = {json.dumps(packed)};
        const mean = await unpackMap(packed[0], [3, 5]);
        return Promise.all(packed.map(async map => [...await unpackMap(map, [3, 5], mean)]));
    }})()""")
    for steps, hu, step in zip(np.array(decoded), values, [1, 1, 0.1], strict=True):
        hu = hu.ravel().astype(float)
        is_valid = np.abs(hu) < 2**30 * step
        np.testing.assert_array_equal(steps != MISSING, is_valid)
        np.testing.assert_allclose(steps[is_valid] * step, hu[is_valid], 1e-12, step / 2 + 1e-9)


@pytest.mark.parametrize(
    ("slice_count", "side", "expected_counts"),
    [
        (1, 512, (1, 1, 64)),
        (8, 512, (8, 8, 20)),
        (32, 512, (32, 32, 5)),
        (300, 512, (300, 30, 5)),
        (401, 512, (201, 29, 5)),
        (3, 8192, (1, 1, 1)),
    ],
)
def test_the_size_rule(slice_count, side, expected_counts):
    positions, detail_positions, sample_count = select_contents(slice_count, (side, side))
    assert (len(positions), len(detail_positions), sample_count) == expected_counts
    assert slice_count // 2 in detail_positions and set(detail_positions) <= set(positions)


def test_more_samples_are_stored_only_for_slices_that_show_them():
    assert [count_stored_samples(position, 300, (512, 512)) for position in (150, 151)] == [5, 3]


def test_slices_are_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    slices = LazySlices()
    write_page(tmp_path / "report.html", Report("", slices, range(30), 1.0, {}, {}))
    assert len(slices.references) >= 30 and slices.max_live_count <= 5
