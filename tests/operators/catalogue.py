"""One operator of every kind, on an image that is not square."""

import jax
import jax.numpy as jnp
import numpy as np

from ctsde.operators import custom, structured
from ctsde.operators.geometry import Geometry, even_angles
from ctsde.operators.radon import radon

SHAPE = (6, 9)
_RNG = np.random.default_rng(0)
_MASK = _RNG.random(SHAPE) < 0.4
KERNEL = _RNG.dirichlet(np.ones(9)).reshape(3, 3)

WITH_SVD = {
    "identity": structured.identity(SHAPE),
    "inpaint": structured.inpaint(_MASK),
    "blur": structured.blur(SHAPE, KERNEL),
    "downsample": structured.downsample(SHAPE, 3),
    "compressed_sensing": structured.compressed_sensing(SHAPE, 0.3),
    "masked_fourier": structured.masked_fourier(_MASK),
    "wide_matrix": custom.from_matrix(SHAPE, _RNG.normal(size=(20, 54))),
    "tall_matrix": custom.from_matrix(SHAPE, _RNG.normal(size=(70, 54))),
}
OPERATORS = WITH_SVD | {
    "function": custom.from_function(SHAPE, lambda x: jnp.cumsum(x, axis=1)[::2]),
    "parallel": radon(Geometry(SHAPE, 30.0, even_angles(4))),
    "fan": radon(Geometry(SHAPE, 30.0, even_angles(3, 360), offset_mm=7.0, source_mm=400.0)),
}


def matrix_of(function, shape):
    """The dense matrix of a linear function of arrays of this shape."""
    size = int(np.prod(shape))
    columns = jax.jit(jax.vmap(function))(np.eye(size, dtype=np.float32).reshape(size, *shape))
    return np.asarray(columns, float).reshape(size, -1).T
