import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from ctsde.models.filters import GatedFilters

FILTERS = GatedFilters(width=3, features=1)
RNG = np.random.default_rng(0)
DETAIL, FEATURES = RNG.normal(size=(1, 8, 9, 1)).astype("f"), np.ones((1, 8, 9, 3), "f")


def apply_filters(filters, detail, h):
    return filters.synthesize(filters.analyze(detail)[0], h)


PARAMS = FILTERS.init(jax.random.key(0), DETAIL, FEATURES, method=apply_filters)["params"]


def test_output_is_zero_at_initialisation():
    assert not FILTERS.apply({"params": PARAMS}, DETAIL, FEATURES, method=apply_filters).any()


@given(st.lists(st.floats(-3, 3), min_size=3, max_size=3), st.floats(1, 1000))
def test_constant_gates_give_a_linear_filter_at_any_contrast(gates, contrast):
    params = PARAMS | {"gate": PARAMS["gate"] | {"bias": np.float32(gates)}}
    output = FILTERS.apply({"params": params}, contrast * DETAIL, FEATURES, method=apply_filters)
    analysis, synthesis = (
        PARAMS["analysis"]["kernel"][:, :, 0],
        PARAMS["synthesis"]["kernel"][..., 0],
    )
    expected = 0
    for index, gate in enumerate(gates):
        response = ndimage.correlate(DETAIL[0, ..., 0], analysis[..., index], mode="constant")
        expected += np.tanh(gate) * ndimage.correlate(
            response, synthesis[..., index], mode="constant"
        )
    np.testing.assert_allclose(output[0, ..., 0] / contrast, expected, atol=1e-5)
