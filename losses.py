"""Denoising score matching, the optimiser, and the training step."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, PRNGKeyArray

from .correlated_noise import CorrelatedNoise, sample_correlated_noise
from .models.network import Images, Network, Params
from .models.noise_decoder import compute_typical_error
from .sde_lib import SDE, Image, interpolate_sigma

_FOCUS_WIDTH = 0.6  # Of ln σ: from 0.74 to 1.35 times `focus_sigma`.
_WINDOW_EDGE_WIDTH = 0.03  # The width of the pixel weight's transition, relative to the window.
_BLOCK_SIZES = (4, 8, 16)

type Loss = Callable[[Params, PRNGKeyArray, Array], Array]
"""(params, one key per slice, slices) -> the mean loss over the slices."""


@dataclass(frozen=True)
class ScoreMatching:
    """Denoising score matching, expressed in terms of the denoiser D.

    L = E ‖(D(x₀ + σ z, σ) - x₀) / c(σ)‖², with z ~ N(0, I). By default c is the network's output
    scale and t is uniform. The reference network has c = σ, which gives the usual ‖σ s + z‖².
    Song et al. 2021, https://arxiv.org/abs/2011.13456.

    Attributes:
        network: Computes D.
        sde: Defines σ(t) and the range of σ.
        sigma_median: See `log_sigma_std`.
        log_sigma_std: If positive, ln σ is normal with mean ln `sigma_median` and this standard
            deviation, truncated to the SDE's range.
        window: The soft-tissue window, in model units.
        outside_weight: The weight of pixels whose estimate is outside `window`.
        correlated_fraction: The fraction of images that get correlated noise.
        likelihood_weighting: Minimises g² ‖s - ∇ log p(x_t | x₀)‖², which is ‖σ s + z‖² times
            2 d ln σ/dt. It is importance sampled with ln σ uniform, omitting a constant factor.
        num_scales: If set, t is one of this many evenly spaced times, as in SMLD and DDPM.
        balance_levels: Sets c(σ) to the typical error of a good denoiser on CT, so that a gain
            of 1 dB has the same weight at every σ.
        focus_sigma: The noise level at which the network should be most accurate.
        focus_fraction: The further fraction of images that get white noise near `focus_sigma`.
        block_mean_weight: The weight of the squared errors of 4², 8² and 16² block means, which
            emphasise low frequencies. Every positive definite quadratic form of the error has
            the same minimiser.
        max_correlated_quantile: Correlated noise has only the levels below this quantile of σ.
    """

    network: Network
    sde: SDE
    sigma_median: float = 0.2
    log_sigma_std: float = 0.0
    window: tuple[float, float] = (0.0, 1.0)
    outside_weight: float = 1.0
    correlated_fraction: float = 0.0
    likelihood_weighting: bool = False
    num_scales: int | None = None
    balance_levels: bool = False
    focus_sigma: float = 0.1
    focus_fraction: float = 0.0
    block_mean_weight: float = 0.0
    max_correlated_quantile: float = 0.65

    def compute_sigma(self, quantile: Array) -> Array:
        """Returns σ at `quantile` of the training distribution of noise levels."""
        if self.num_scales:
            return self.sde.sigma(jnp.floor(quantile * self.num_scales) / (self.num_scales - 1))
        if self.log_sigma_std == 0 and not self.likelihood_weighting:
            return interpolate_sigma(self.sde, quantile)
        sigma_range = jnp.array([self.sde.sigma_min, self.sde.sigma(1.0)])
        if self.likelihood_weighting:
            return sigma_range[0] * (sigma_range[1] / sigma_range[0]) ** quantile
        low, high = ndtr(jnp.log(sigma_range / self.sigma_median) / self.log_sigma_std)
        return self.sigma_median * jnp.exp(
            self.log_sigma_std * ndtri(low + quantile * (high - low))
        )

    def compute_weighted_error(self, denoised: Images, clean: Images, sigma: Array) -> Array:
        """Returns the loss of an estimate. `sigma` must broadcast against the images."""
        error = (
            (denoised - clean)
            / self._compute_error_scale(sigma)
            * self._compute_pixel_weights(denoised) ** 0.5
        )
        loss = jnp.mean(error**2)
        for size in _BLOCK_SIZES if self.block_mean_weight else ():
            if size <= min(error.shape[1:3]):
                loss += self.block_mean_weight * size**1.5 * jnp.mean(pool_blocks(error, size) ** 2)
        return loss

    def _compute_pixel_weights(self, denoised: Images) -> Array | float:
        if self.outside_weight == 1:
            return 1.0
        # With weights that depend on x₀, the minimiser would not be the posterior mean.
        estimate, (low, high) = jax.lax.stop_gradient(denoised), self.window
        depth = jnp.minimum(estimate - low, high - estimate) / (_WINDOW_EDGE_WIDTH * (high - low))
        inside = jax.nn.sigmoid(depth + 1)
        return inside + (1 - inside) * self.outside_weight

    def _compute_error_scale(self, sigma: Array) -> Array:
        if self.likelihood_weighting:
            return sigma
        if self.balance_levels:
            return compute_typical_error(sigma)
        return self.network.compute_output_scale(sigma)

    def loss(self, params: Params, keys: PRNGKeyArray, clean: Images) -> Array:
        """Returns a Monte Carlo estimate of L, with one noise draw per image.

        Args:
            params: The network's weights.
            keys: One key per image, of shape (batch,).
            clean: x₀ in model units, of shape (batch, rows, columns, *channels).
        """
        noise_keys, dropout_keys = jax.vmap(jax.random.split)(keys).T
        sigma, noise_models, noise = jax.vmap(self.sample_noise)(noise_keys, clean)
        image_sigma = jnp.expand_dims(sigma, range(1, clean.ndim))
        denoised = self.network.denoise_batch(
            params, clean + image_sigma * noise, sigma, noise_models, dropout_keys
        )
        return self.compute_weighted_error(
            denoised,
            clean,
            image_sigma if noise_models is None else image_sigma * noise_models.level,
        )

    def sample_noise(
        self, key: PRNGKeyArray, clean: Image
    ) -> tuple[Array, CorrelatedNoise | None, Image]:
        """Draws σ, the noise model, and noise at σ = 1 for one image."""
        choice_key, white_key, correlated_key = jax.random.split(key, 3)
        quantile, selector = jax.random.uniform(choice_key, (2,))
        white = jax.random.normal(white_key, clean.shape)
        focused_sigma = self.focus_sigma * jnp.exp(_FOCUS_WIDTH * (quantile - 0.5))
        sigma = jnp.where(
            selector < 1 - self.focus_fraction, self.compute_sigma(quantile), focused_sigma
        )
        if not self.correlated_fraction:
            return sigma, None, white
        white_case = (sigma, CorrelatedNoise.white(clean.shape), white)
        correlated_sigma = self.compute_sigma(self.max_correlated_quantile * quantile)
        correlated_case = (correlated_sigma, *sample_correlated_noise(correlated_key, white))
        return optax.tree.where(selector < self.correlated_fraction, correlated_case, white_case)


def pool_blocks(images: Images, size: int) -> Array:
    """Returns the mean of each complete block of `size`² pixels."""
    rows, columns = (side // size for side in images.shape[1:3])
    cropped = images[:, : rows * size, : columns * size]
    return cropped.reshape(len(images), rows, size, columns, size, -1).mean((2, 4))


class LearningRate(NamedTuple):
    """A linear warm-up to `peak`, times a linear decay to 0 at step `decay_until`.

    It is an argument of the compiled training step, so a sweep over it, or a run that is extended,
    reuses that program.
    """

    peak: float
    warmup: float = 0.0
    decay_until: float = math.inf

    def evaluate(self, step: Array) -> Array:
        ramp = jnp.minimum((step + 1) / jnp.maximum(self.warmup, 1), 1.0)
        return self.peak * ramp * (1 - step / self.decay_until)


def build_optimizer(
    name: str, grad_clip: float, beta2: float, weight_decay: float = 0.0
) -> optax.GradientTransformation:
    """Returns gradient clipping followed by AdamW or Muon (Jordan et al. 2024), at a rate of 1.

    Args:
        name: "adam", or "muon" for Muon on convolution kernels and Adam on the other weights.
        grad_clip: The maximum global norm of the gradient.
        beta2: The decay rate of Adam's second moment.
        weight_decay: Applies to convolution kernels only.
    """
    learning_rate = optax.constant_schedule(1.0)  # Checkpoints hold a schedule's step count.
    if name == "adam":
        is_kernel = partial(jax.tree.map, lambda w: w.ndim == 4)
        update = optax.adamw(learning_rate, b2=beta2, weight_decay=weight_decay, mask=is_kernel)
    else:
        kernel_axes = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
        update = optax.contrib.muon(
            learning_rate,
            beta=0.9,
            adam_b2=beta2,
            weight_decay=weight_decay,
            consistent_rms=0.2,  # Matches Adam's update size, so both use one learning rate.
            muon_weight_dimension_numbers=partial(
                jax.tree.map, lambda w: kernel_axes if w.ndim == 4 else None
            ),
        )
    return optax.chain(optax.clip_by_global_norm(grad_clip), update)


class TrainState(NamedTuple):
    step: Array
    params: Params
    ema: Params
    optimizer: optax.OptState


class Progress(NamedTuple):
    """The loss, and the gradient's norm before clipping, of each training step."""

    loss: Array
    gradient_norm: Array


@dataclass(frozen=True)
class Trainer:
    """Minimises `loss`, and maintains an exponential moving average (EMA) of the weights.

    A slice's random key depends only on the step and on its index in the global batch. The device
    count, gradient accumulation and resuming therefore affect only rounding.

    Attributes:
        loss: The objective.
        optimizer: Maps gradients to updates, which the learning rate then scales.
        ema_rate: The EMA's decay rate after its warm-up.
        accumulation: The number of microbatches into which each device splits its batch.
    """

    loss: Loss
    optimizer: optax.GradientTransformation
    ema_rate: float
    accumulation: int = 1

    def init(self, params: Params) -> TrainState:
        return TrainState(jnp.zeros((), int), params, params, self.optimizer.init(params))

    def steps(
        self,
        state: TrainState,
        key: PRNGKeyArray,
        learning_rate: LearningRate,
        batches: Array,
        axis: str,
    ) -> tuple[TrainState, Progress]:
        """Runs one optimiser step per batch, and returns the final state and each step's metrics.

        Args:
            state: The initial state, identical on every device.
            key: The run's random key, identical on every device.
            learning_rate: The schedule over the whole run.
            batches: This device's shard, of shape (steps, batch, rows, columns, *channels).
            axis: The name of the device axis over which gradients are averaged.
        """

        def step(state: TrainState, batch: Array) -> tuple[TrainState, Progress]:
            batch_indices = jax.lax.axis_index(axis) * len(batch) + jnp.arange(len(batch))
            step_key = jax.random.fold_in(key, state.step)
            keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, batch_indices)
            loss, gradient = jax.lax.pmean(
                self._compute_loss_and_gradient(state.params, keys, batch), axis
            )
            state = self._apply_gradient(state, gradient, learning_rate.evaluate(state.step))
            return state, Progress(loss, optax.tree.norm(gradient))

        return jax.lax.scan(step, state, batches)

    def _compute_loss_and_gradient(
        self, params: Params, keys: PRNGKeyArray, batch: Array
    ) -> tuple[Array, Params]:
        value_and_grad = jax.value_and_grad(self.loss)
        if self.accumulation == 1:
            return value_and_grad(params, keys, batch)

        def accumulate(total: tuple, microbatch: tuple) -> tuple[tuple, None]:
            loss_and_gradient = value_and_grad(params, *microbatch)
            return optax.tree.add_scale(total, 1 / self.accumulation, loss_and_gradient), None

        microbatches = tuple(x.reshape(self.accumulation, -1, *x.shape[1:]) for x in (keys, batch))
        return jax.lax.scan(
            accumulate, (jnp.zeros(()), optax.tree.zeros_like(params)), microbatches
        )[0]

    def _apply_gradient(self, state: TrainState, gradient: Params, rate: Array) -> TrainState:
        updates, optimizer_state = self.optimizer.update(gradient, state.optimizer, state.params)
        params = jax.tree.map(_add_update, state.params, optax.tree.scale(rate, updates))
        # EMA warm-up: otherwise the random initialisation would dominate a short run's average.
        decay = jnp.minimum(self.ema_rate, (1 + state.step) / (10 + state.step))
        ema_updates = optax.tree.scale(1 - decay, optax.tree.sub(params, state.ema))
        ema = jax.tree.map(_add_update, state.ema, ema_updates)
        return TrainState(state.step + 1, params, ema, optimizer_state)


def _add_update(weights: Array, update: Array) -> Array:
    """Keeps frozen weights bit for bit: -0.0 + 0.0 is 0.0, which would change their id."""
    return -(-weights - update)
