"""A bypass of the U-Net: learned linear filters that it gates, as in a Wiener filter."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from .layers import Conv


class GatedFilters(nn.Module):
    """Filters the image's high-pass bands. The U-Net takes their power and predicts their gains.

    output = synthesis(tanh(gate(h)) ⊙ analysis(detail) + offset(h)), with h from the U-Net.

    An edge in CT can be 25 times the noise level, and a small network cannot reproduce it to within
    a fraction of that level. Predicting filter gains does not require such precision.

    Attributes:
        width: The number of filters.
        features: The number of output channels.
    """

    width: int
    features: int

    def setup(self) -> None:
        self.analysis, self.synthesis = Conv(self.width), Conv(self.features)
        self.power = Conv(self.width, 1)
        self.gate, self.offset = (
            Conv(self.width, 1, zero_init=True),
            Conv(self.width, 1, zero_init=True),
        )

    def analyze(self, detail: Array) -> tuple[Array, Array]:
        """Returns the filter responses, and features of their log power for the U-Net."""
        responses = self.analysis(detail)
        return responses, self.power(jnp.log1p(responses**2))

    def synthesize(self, responses: Array, h: Array) -> Array:
        """Gates `responses` by the U-Net's final features `h`. It is zero at initialisation."""
        return self.synthesis(jnp.tanh(self.gate(h)) * responses + self.offset(h))
