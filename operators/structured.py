"""Operators on images whose SVD is a fast transform: masks, blur and down-sampling."""

import jax.numpy as jnp
import numpy as np
from flax.struct import field
from jax.scipy.fft import dctn, idctn
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from ..errors import require
from ..sde_lib import Image
from .base import Shape, SVDOperator, fourier_filter, hartley
from .krylov import LinearMap


class Mask(SVDOperator):
    """Keeps the pixels where `mask` is 1. y is an image, zero elsewhere."""

    mask: Image

    @property
    def shape(self) -> Shape:
        return self.mask.shape[0], self.mask.shape[1]

    @property
    def singular_values(self) -> Array:
        return self.mask

    def apply(self, x: Image) -> Array:
        return self.mask * self.vt(x)

    def v(self, coefficients: Array) -> Image:
        return coefficients

    def vt(self, x: Image) -> Array:
        return x

    def ut(self, y: Array) -> Array:
        return y

    def observed(self) -> Array:
        return self.mask > 0

    def preconditioner(self, spectrum: Image, noise_variance: Array) -> LinearMap:
        """Dropping pixels at random spreads that share of the power over all frequencies."""
        kept = self.mask.mean()
        power = noise_variance.mean() + kept * spectrum + (1 - kept) * spectrum.mean()
        return lambda y: self.mask * fourier_filter(self.mask * y, 1 / power)


class MaskedFourier(Mask):
    """Keeps the Hartley coefficients, Re F x - Im F x, where `mask` is 1."""

    inner_iterations = 1

    def v(self, coefficients: Array) -> Image:
        return hartley(coefficients)

    def vt(self, x: Image) -> Array:
        return hartley(x)

    def preconditioner(self, spectrum: Image, noise_variance: Array) -> LinearMap:
        return lambda y: self.mask * y / (noise_variance + spectrum)


class CompressedSensing(Mask):
    """Flips the signs of pixels at random, then keeps some Hartley coefficients."""

    signs: Image

    def v(self, coefficients: Array) -> Image:
        return self.signs * hartley(coefficients)

    def vt(self, x: Image) -> Array:
        return hartley(self.signs * x)

    def preconditioner(self, spectrum: Image, noise_variance: Array) -> LinearMap:
        """The inverse for a full mask, with the power that the dropped rows spread as a floor."""
        floor = noise_variance.mean() + (1 - self.mask.mean()) * spectrum.mean()
        return lambda y: self.apply(fourier_filter(self.adjoint(y), 1 / (floor + spectrum)))


class Blur(SVDOperator):
    """Periodic convolution with the kernel whose `fft2` is `transfer`."""

    transfer: Array
    inner_iterations = 1

    @property
    def shape(self) -> Shape:
        return self.transfer.shape[0], self.transfer.shape[1]

    @property
    def singular_values(self) -> Array:
        return jnp.abs(self.transfer)

    def apply(self, x: Image) -> Array:
        return fourier_filter(x, self.transfer)

    def adjoint(self, y: Array) -> Image:
        return fourier_filter(y, self.transfer.conj())

    def v(self, coefficients: Array) -> Image:
        return hartley(coefficients)

    def vt(self, x: Image) -> Array:
        return hartley(x)

    def ut(self, y: Array) -> Array:
        return hartley(fourier_filter(y, jnp.sign(self.transfer).conj()))

    def preconditioner(self, spectrum: Image, noise_variance: Array) -> LinearMap:
        power = noise_variance.mean() + self.singular_values**2 * spectrum
        return lambda y: fourier_filter(y, 1 / power)


class Downsample(SVDOperator):
    """The means of square blocks. V is the cosine transform of each block."""

    blocks: Shape = field(pytree_node=False)
    factor: int = field(pytree_node=False)
    inner_iterations = 1

    @property
    def shape(self) -> Shape:
        return self.blocks[0] * self.factor, self.blocks[1] * self.factor

    @property
    def singular_values(self) -> Array:
        return self.ut(jnp.full(self.blocks, 1 / self.factor))

    def _split(self, x: Image) -> Float[Array, "block_rows factor block_columns factor"]:
        return x.reshape(self.blocks[0], self.factor, self.blocks[1], self.factor)

    def apply(self, x: Image) -> Array:
        return self._split(x).mean(axis=(1, 3))

    def adjoint(self, y: Array) -> Image:
        return y.repeat(self.factor, axis=0).repeat(self.factor, axis=1) / self.factor**2

    def v(self, coefficients: Array) -> Image:
        return idctn(coefficients, axes=(1, 3), norm="ortho").reshape(self.shape)

    def vt(self, x: Image) -> Array:
        return dctn(self._split(x), axes=(1, 3), norm="ortho")

    def ut(self, y: Array) -> Array:
        rest = (0, self.factor - 1)
        return jnp.pad(y[:, None, :, None], ((0, 0), rest, (0, 0), rest))

    def preconditioner(self, spectrum: Image, noise_variance: Array) -> LinearMap:
        """H C Hᵀ is a convolution on the coarse grid, where each frequency sums its aliases."""
        rows, columns = (
            jnp.abs(jnp.fft.fft(jnp.ones(self.factor) / self.factor, size)) for size in self.shape
        )
        passed = spectrum * jnp.outer(rows, columns) ** 2
        aliases = passed.reshape(self.factor, self.blocks[0], self.factor, self.blocks[1])
        power = noise_variance.mean() + aliases.mean(axis=(0, 2))
        return lambda y: fourier_filter(y, 1 / power)


def _checked_mask(mask: ArrayLike) -> Image:
    mask = np.asarray(mask)
    require(mask.ndim == 2, f"The mask has shape {mask.shape}. Give one of (rows, columns).")
    require(
        np.isin(mask, (0, 1)).all() and mask.any(),
        "The mask must hold 1 where measured and 0 elsewhere, with at least one 1, but its "
        f"values are {np.unique(mask)[:4].tolist()}{' and more' * (np.unique(mask).size > 4)}.",
    )
    return jnp.asarray(mask, jnp.float32)


def identity(shape: Shape) -> Mask:
    return Mask(jnp.ones(shape))


def inpaint(mask: ArrayLike) -> Mask:
    """Measures the pixels where `mask` is 1."""
    return Mask(_checked_mask(mask))


def masked_fourier(mask: ArrayLike) -> MaskedFourier:
    """Measures the frequencies where `mask`, in `fft2`'s layout, is 1, and their mirror images.

    The transform of a real image at -k is the conjugate of that at k, so one gives the other.
    """
    kept = _checked_mask(mask)
    return MaskedFourier(jnp.maximum(kept, jnp.roll(kept[::-1, ::-1], (1, 1), (0, 1))))


def compressed_sensing(shape: Shape, fraction: float, seed: int = 0) -> CompressedSensing:
    """Takes `fraction` as many random orthonormal measurements as there are pixels."""
    require(0 < fraction <= 1, f"The measured fraction is {fraction}. Give one in (0, 1].")
    rng, pixels = np.random.default_rng(seed), shape[0] * shape[1]
    mask = rng.permutation(pixels).reshape(shape) < fraction * pixels
    return CompressedSensing(_checked_mask(mask), jnp.asarray(rng.choice([-1.0, 1.0], shape)))


def blur(shape: Shape, kernel: ArrayLike) -> Blur:
    """Convolves with `kernel`, whose centre is at index size // 2. The image wraps around."""
    kernel = np.asarray(kernel, float)
    require(
        kernel.ndim == 2 and kernel.shape[0] <= shape[0] and kernel.shape[1] <= shape[1],
        f"The kernel has shape {kernel.shape}. Give a 2-D one no larger than the image, {shape}.",
    )
    require(
        abs(kernel.sum() - 1) < 1e-3,
        f"The kernel sums to {kernel.sum():.4g}, but a blur's sums to 1. Divide it by its sum.",
    )
    padded = np.pad(kernel, [(0, shape[axis] - kernel.shape[axis]) for axis in (0, 1)])
    at_origin = np.roll(padded, [-(size // 2) for size in kernel.shape], (0, 1))
    return Blur(jnp.asarray(np.fft.fft2(at_origin), jnp.complex64))


def gaussian_kernel(std_pixels: float) -> np.ndarray:
    """A Gaussian kernel, cut at three standard deviations."""
    require(0 < std_pixels <= 500, f"The blur's std is {std_pixels} pixels. Give one in (0, 500].")
    radius = np.ceil(3 * std_pixels)
    profile = np.exp(-((np.arange(-radius, radius + 1) / std_pixels) ** 2) / 2)
    return np.outer(profile, profile) / profile.sum() ** 2


def downsample(shape: Shape, factor: int) -> Downsample:
    """Averages blocks of `factor` × `factor` pixels."""
    require(
        factor >= 1 and shape[0] % factor == shape[1] % factor == 0,
        f"The down-sampling factor is {factor}. Give one that divides both sides of {shape}.",
    )
    return Downsample((shape[0] // factor, shape[1] // factor), factor)
