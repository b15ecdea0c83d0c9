"""`--mode=sample`: draws images from the prior alone."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from ml_collections import FrozenConfigDict
from tqdm import tqdm

from .. import devices, sampling
from ..configs.loader import replace_values
from ..errors import UserError, require
from ..models.prior import Prior
from ..posterior.unconditional import UnconditionalOptions
from ..report import image_grid
from ..storage import archive, workdir
from ..storage.atomic import write_json
from ..storage.fingerprints import compute_fingerprint
from ..storage.manifest import Manifest
from . import priors
from .arguments import CommandArguments
from .plans import Plan
from .progress import COMPILATION_MESSAGE

log = logging.getLogger(__name__)

_FILE_NAMES = _ARRAYS, _GRID, _RECORD = "samples.npz", "samples.png", "samples.json"
_FORMAT_VERSION = 1
_MAX_GRID_PIXELS, _MAX_GRID_SIDE = 2048, 16
_MULTISTEP_STEPS = 64
_SAMPLER_KEYS = ("predictor", "corrector", "n_steps_each", "snr", "ode_tolerance", "steps")


@dataclass(frozen=True)
class SamplePlan(Plan):
    prior: Prior
    options: UnconditionalOptions


def build_plan(config: FrozenConfigDict, arguments: CommandArguments) -> SamplePlan:
    section = config.sampling
    if section.predictor == section.corrector == "none":
        raise UserError("With sampling.predictor=none, set sampling.corrector to langevin or ald.")
    if section.predictor == "ode" and (section.corrector != "none" or section.steps):
        raise UserError("The ODE picks its own steps: it takes no corrector or sampling.steps.")
    prior, config = priors.load_prior(config, arguments)
    metadata, schedule = prior.metadata, prior.metadata.schedule
    min_sigma_max = metadata.stationary.get_minimum_sigma_max(metadata.arch.num_channels)
    require(
        prior.sde.sigma_max >= min_sigma_max,
        f"This prior's σ_max of {prior.sde.sigma_max:g} is below {min_sigma_max:.3g}, the minimum "
        "for unconditional sampling. Train with a larger "
        f"model.{'sigma_max' if schedule.sde == 'vesde' else 'beta_max'}.",
    )
    shape = priors.get_image_shape(config, prior, arguments.overridden)
    sampling.check_ensemble_size(section.num_samples, shape)
    if section.predictor != "ode" and not section.steps:
        steps = _MULTISTEP_STEPS if section.predictor == "multistep" else schedule.num_scales
        config = replace_values(config, {"sampling.steps": steps})
    settings = {key: config.sampling[key] for key in _SAMPLER_KEYS}
    options = UnconditionalOptions(schedule, prior.sde, shape, **settings)
    return SamplePlan(config, arguments, prior, options)


def run(plan: SamplePlan) -> dict[str, Any]:
    config, prior, directory = plan.config, plan.prior, plan.arguments.workdir
    settings = {key: config.sampling[key] for key in (*_SAMPLER_KEYS, "num_samples", "dtype")}
    settings["seed"] = config.seed
    with workdir.acquire_run_lock(directory):
        manifest = Manifest.load(directory, "sample")
        fingerprint = compute_fingerprint(prior, plan.options, settings)
        manifest.start(fingerprint, _FILE_NAMES, plan.arguments.overwrite)
        if manifest.are_intact(_FILE_NAMES):
            log.info("These results are there already.")
        else:
            log.info("Prior: %s. Running on %s.", prior.name, devices.describe_devices())
            header = {"format_version": _FORMAT_VERSION, "prior": prior.name, "settings": settings}
            _write_samples(directory, _draw_samples(plan), header)
            manifest.record_checksums(_FILE_NAMES)
    log.info("The samples are in %s. Open %s.", directory / _ARRAYS, directory / _GRID)
    return {"prior": prior.name} | json.loads((directory / _RECORD).read_bytes())["figures"]


def _draw_samples(plan: SamplePlan) -> np.ndarray:
    prior, section, shape = plan.prior, plan.config.sampling, plan.options.shape
    if prior.is_learned:
        log.info(COMPILATION_MESSAGE)
    with tqdm(desc="Sampling", total=section.num_samples, unit="sample") as progress_bar:
        sample_set = sampling.sample_ensemble(
            Partial(plan.options, prior.metadata.stationary),
            prior.replicated_denoiser,
            jax.random.key(plan.config.seed),
            (section.num_samples, *shape),
            sampling.choose_chunk_size(section.num_samples, shape, section.chunk_size or 0),
            prior.intensity,
            progress_bar.update,
        )
    return sample_set.samples


def _write_samples(directory: Path, hu: np.ndarray, header: dict[str, Any]) -> None:
    archive.save(directory / _ARRAYS, {"hu": hu}, header)
    side = max(min(int(len(hu) ** 0.5), _MAX_GRID_PIXELS // hu.shape[1], _MAX_GRID_SIDE), 1)
    grid = image_grid.build_grid(hu[: side**2].reshape(side, side, *hu.shape[1:]))
    image_grid.save_grid(directory / _GRID, grid)
    statistics = {"mean_hu": float(hu.mean(dtype=float)), "std_hu": float(hu.std())}
    write_json(directory / _RECORD, header | {"figures": statistics})
