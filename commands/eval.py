"""`--mode=eval`: scores one checkpoint, or a range of them, on images that it has not seen."""

import json
import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import FrozenConfigDict
from tqdm import tqdm

from .. import likelihood, metrics, sampling, uncertainty
from ..errors import require
from ..models.prior import Prior
from ..posterior import registry
from ..posterior.base import Observations
from ..posterior.sample_slice import sample_slice
from ..posterior.white_noise import WhiteNoiseModel
from ..sde_lib import Denoiser, Image, Levels
from ..storage import workdir
from ..storage.atomic import write_json
from ..storage.fingerprints import compute_fingerprint
from ..storage.manifest import Manifest
from ..storage.tables import write_csv
from . import eval_data, priors
from .arguments import CommandArguments
from .eval_data import EvaluationImages
from .plans import SamplingPlan, build_sampling_plan

log = logging.getLogger(__name__)

_RECORD_DIRECTORY, _TABLE = "eval", "eval.csv"
_FORMAT_VERSION = 1
_DENOISING_METRICS = ("psnr_input", "psnr_mean", "std_over_error", "coverage")
_compute_log_likelihood = jax.jit(likelihood.log_likelihood)


@dataclass(frozen=True)
class EvaluationPlan(SamplingPlan):
    """`prior` is the last checkpoint's, and `earlier_checkpoints` are scored before it."""

    earlier_checkpoints: list[Path]


def build_plan(config: FrozenConfigDict, arguments: CommandArguments) -> EvaluationPlan:
    exact_methods = registry.list_methods(lambda entry: entry.is_exact)
    require(
        config.sampling.method in (None, *exact_methods)
        and config.measurement.operator == "identity",
        f"Evaluation scores denoising by {' or '.join(exact_methods)}. For other methods and "
        "operators, use --mode=posterior --simulate.",
    )
    paths = _select_checkpoints(config.eval, arguments)
    checkpoint = paths[-1] if paths else arguments.checkpoint
    arguments = replace(arguments, checkpoint=checkpoint, simulate=True)
    plan = build_sampling_plan(config, arguments, model_name="white", allow_pictures=True)
    shape = priors.get_image_shape(config, plan.prior, arguments.overridden)
    sampling.check_ensemble_size(plan.options.sampler.num_samples, shape)
    return EvaluationPlan(**vars(plan), earlier_checkpoints=paths[:-1])


def run(plan: EvaluationPlan) -> dict[str, Any]:
    """Returns the last checkpoint's metrics."""
    config, directory = plan.config, plan.arguments.workdir
    images = eval_data.load_unseen_images(config, plan.arguments, plan.prior)
    # The prior is left out, so that a later run adds its checkpoints to the same table.
    settings = (config.eval.num_levels, config.eval.enable_bpd, config.sampling.ode_tolerance)
    fingerprint = compute_fingerprint(plan.options, settings, images)
    with workdir.acquire_run_lock(directory):
        manifest = Manifest.load(directory, "eval")
        names = [_TABLE, _get_record_name(plan.prior)]
        manifest.start(fingerprint, names, plan.arguments.overwrite)
        (directory / _RECORD_DIRECTORY).mkdir(exist_ok=True)
        for path in plan.earlier_checkpoints:
            prior, _ = priors.load_prior(config, CommandArguments(checkpoint=path))
            _evaluate_prior(replace(plan, prior=prior), images, manifest)
        last_metrics = _evaluate_prior(plan, images, manifest)
        _write_table(manifest)
    log.info("The figures are in %s.", directory / _TABLE)
    return {"prior": plan.prior.name} | last_metrics


def _select_checkpoints(section: FrozenConfigDict, arguments: CommandArguments) -> list[Path]:
    """Returns the steps from eval.begin_ckpt to eval.end_ckpt, or none if both are unset."""
    if section.begin_ckpt is None and section.end_ckpt is None:
        return []
    from ..storage import checkpoints  # orbax takes over a second to import.

    saved = checkpoints.list_steps(
        (arguments.checkpoint or arguments.workdir) / workdir.CHECKPOINTS
    )
    first, last = (
        section.begin_ckpt or 0,
        math.inf if section.end_ckpt is None else section.end_ckpt,
    )
    selected = [path for path in saved if first <= int(path.name) <= last]
    require(
        selected,
        "No checkpoint lies between eval.begin_ckpt and eval.end_ckpt, which count steps. The "
        f"training workdir has: {', '.join(path.name for path in saved) or 'none'}.",
    )
    return selected


def _get_record_name(prior: Prior) -> str:
    return f"{_RECORD_DIRECTORY}/{prior.metadata.step:09d}-{prior.id}.json"


def _evaluate_prior(
    plan: EvaluationPlan, images: EvaluationImages, manifest: Manifest
) -> dict[str, Any]:
    """Returns the metrics of `plan.prior`, from its record if that is intact."""
    prior, record_name = plan.prior, _get_record_name(plan.prior)
    path = manifest.directory / record_name
    log.info("Prior: %s.", prior.name)
    if manifest.are_intact([record_name]):
        log.info("These results are there already.")
    else:
        manifest.reserve([record_name])
        header = {"format_version": _FORMAT_VERSION, "prior": prior.id, "step": prior.metadata.step}
        write_json(path, header | {"figures": _compute_metrics(plan, images)})
        manifest.record_checksums([record_name])
    values = json.loads(path.read_bytes())["figures"]
    for name, value in values.items():
        log.info("  %s: %s", name, "not defined" if value is None else f"{value:.4g}")
    return values


def _compute_metrics(plan: EvaluationPlan, images: EvaluationImages) -> dict[str, Any]:
    """Every checkpoint gets the same noise."""
    prior, config = plan.prior, plan.config
    sigmas = np.geomspace(*prior.sde, config.eval.num_levels, dtype=np.float32)
    image_losses, bits, statistics = [], [], []
    for index, hu in enumerate(tqdm(images.hu, "Scoring", unit="image")):
        image_key = jax.random.fold_in(jax.random.key(config.seed), index)
        loss_key, _, likelihood_key = jax.random.split(image_key, 3)
        x = prior.intensity.to_model(hu)
        image_losses.append(_compute_losses(prior.denoiser, loss_key, x, sigmas))
        statistics.append(_score_denoising(plan, images, index))
        if config.eval.enable_bpd:
            bits.append(_compute_bits_per_dimension(plan, likelihood_key, hu, images.step_hu))
    level_losses = np.mean(image_losses, axis=0).tolist()
    names = (f"loss_at_{prior.intensity.denormalize_std(sigma):.4g}_hu" for sigma in sigmas)
    denoising_metrics = metrics.aggregate_metrics(statistics)
    return (
        {"loss": float(np.mean(level_losses)), **dict(zip(names, level_losses, strict=True))}
        | ({"bits_per_dim": float(np.mean(bits))} if bits else {})
        | {name: denoising_metrics[name] for name in _DENOISING_METRICS}
    )


@jax.jit
def _compute_losses(denoise: Denoiser, key: jax.Array, x: Image, sigmas: Levels) -> jax.Array:
    """Returns ‖σ s + z‖² per value, at each level."""
    noise = jax.random.normal(key, x.shape)
    return jax.lax.map(lambda s: jnp.mean(((denoise(x + s * noise, s) - x) / s) ** 2), sigmas)


def _compute_bits_per_dimension(
    plan: EvaluationPlan, key: jax.Array, hu: np.ndarray, step_hu: float
) -> float:
    prior, (dequantization_key, probe_key) = plan.prior, jax.random.split(key)
    offsets = jax.random.uniform(dequantization_key, hu.shape, float, -step_hu / 2, step_hu / 2)
    x, tolerance = prior.intensity.to_model(hu + offsets), plan.config.sampling.ode_tolerance
    log_density = _compute_log_likelihood(
        prior.denoiser, prior.metadata.stationary, prior.sde, probe_key, x, tolerance
    )
    require(
        np.isfinite(log_density),
        f"The likelihood's ODE did not end within {likelihood.MAX_STEPS} steps. Raise "
        "sampling.ode_tolerance, use float32, or set eval.enable_bpd=false.",
    )
    bin_width = prior.intensity.normalize_std(step_hu)
    return float(likelihood.bits_per_dimension(log_density, x.size, bin_width))


def _score_denoising(plan: EvaluationPlan, images: EvaluationImages, index: int) -> dict[str, Any]:
    """Scores the channels side by side, as one wide image."""
    options = plan.options
    assert options.measurement.noise_hu is not None
    model = WhiteNoiseModel(options.measurement.noise_hu)
    observations = Observations(images.hu, images.padding, is_simulated=True)
    result = sample_slice(
        plan.prior, model, options.sampler, observations, index, (options.seed, 0)
    )
    row_count = observations.image_shape[0]
    truth, noisy, mean, padding = (
        np.asarray(image).reshape(row_count, -1)
        for image in (images.hu[index], result.baseline_image, result.mean, images.padding[index])
    )
    samples = result.samples.reshape(len(result.samples), row_count, -1)
    maps = uncertainty.compute_maps(samples, options.quantile_levels, mean)
    return metrics.compute_slice_statistics(truth, noisy, samples, maps, ~padding)


def _write_table(manifest: Manifest) -> None:
    rows = []
    for name in sorted(manifest.files.keys() - {_TABLE}):
        path = manifest.directory / name
        if manifest.are_intact([name]):
            record = json.loads(path.read_bytes())
            rows.append({"step": record["step"], "prior": record["prior"], **record["figures"]})
        elif path.exists():
            log.warning("%s is damaged and left out. Evaluate its checkpoint again.", path)
    write_csv(manifest.directory / _TABLE, rows)
