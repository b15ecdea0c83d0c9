"""The `abdomen` network against PyTorch, interleaved in one run, on a CPU or a GPU."""

import ctypes
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.tree_util import Partial

from ctsde import devices
from ctsde.commands.arguments import CommandArguments
from ctsde.commands.priors import load_prior
from ctsde.configs import loader
from ctsde.models.architecture import Architecture
from ctsde.models.network import Network
from ctsde.posterior.base import Observations
from ctsde.posterior.options import SamplerOptions
from ctsde.posterior.sample_slice import sample_slice
from ctsde.posterior.white_noise import WhiteNoiseModel
from ctsde.training import objective

from . import common, peer

_GFLOP = 126.7  # Of one call on one image, with plain convolutions.
_STEPS = loader.load_config("abdomen", {}).training.n_jitted_steps
_ON_GPU = peer.DEVICE == "cuda"


def _time_interleaved(actions: dict[str, Callable[[], Any]]) -> dict[str, float]:
    # PyTorch's threads spin for a while after a call. An idle GPU would lower its clock.
    return common.measure_interleaved(actions, 7, partial(time.sleep, 0 if _ON_GPU else 0.1))


def _release_free_memory() -> None:
    """After a training step on a CPU, glibc retains up to 10 GB of XLA's freed scratch memory."""
    ctypes.CDLL(None).malloc_trim(0)


def _divide_by_batch(times: dict[str, float], batch: int) -> dict[str, float]:
    return {name: t / (1 if "one image" in name else batch) for name, t in times.items()}


def _measure_peak_gb(action: Callable[[], Any], compiled: Any = None) -> float:
    """Memory in use during the action, beyond that before it. For JAX on a GPU, as XLA plans it."""
    if _ON_GPU and compiled is not None:
        return compiled.memory_analysis().temp_size_in_bytes / 2**30
    if _ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        action()
        return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**30
    _release_free_memory()
    Path("/proc/self/clear_refs").write_text("5")
    before = _read_peak_rss_gb()
    action()
    return _read_peak_rss_gb() - before


def _read_peak_rss_gb() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20


def _bind_blocking(function: Callable, *arguments: Any) -> Callable[[], Any]:
    return lambda: jax.block_until_ready(function(*arguments))


def _measure_peak_gflops() -> float:
    size = 16384 if _ON_GPU else 3072
    a = jax.random.normal(jax.random.key(0), (size, size))
    return (
        2 * size**3 / _time_interleaved({"": _bind_blocking(jax.jit(jnp.matmul), a, a)})[""] / 1e9
    )


def calls(flags: Namespace) -> None:
    """Both sides get the batch that sampling uses: on a CPU, one image for each core."""
    model, local_batch = peer.build_model(), 8 if _ON_GPU else 1
    params, batch = peer.convert_weights(model), local_batch * devices.get_device_count()
    images = np.random.default_rng(0).random(
        (devices.get_device_count(), local_batch, 512, 512), np.float32
    )
    arguments = devices.replicate(params), devices.scatter(images)
    programs = {}
    for dtype in ("float32", "bfloat16")[: 1 + _ON_GPU]:
        call = partial(
            Network(Architecture(), dtype).denoise_batch, sigma=jnp.full(local_batch, 0.4)
        )
        programs[f"ctsde, {dtype}"] = (
            devices.pmap_last_argument(call, 2).lower(*arguments).compile()
        )
    actions = {name: _bind_blocking(program, *arguments) for name, program in programs.items()}
    actions["diffusers as installed"] = peer.build_call(model, batch)
    actions["diffusers as installed, one image"] = peer.build_call(model, 1)
    actions["PyTorch tuned"] = peer.build_call(peer.tune_model(model), batch, True)
    actions["PyTorch tuned, one image"] = peer.build_call(peer.tune_model(model), 1, True)
    actions["PyTorch tuned and compiled"] = peer.build_call(peer.compile_model(model), batch, True)
    actions["ctsde, a whole `multistep` sample"] = _build_sampler(params, batch)

    each = _divide_by_batch(_time_interleaved(actions), batch)
    sample, peak = each.pop("ctsde, a whole `multistep` sample"), _measure_peak_gflops()
    rows = (
        (
            name,
            1e3 * t,
            t / each["ctsde, float32"],
            f"{_GFLOP / t / peak:.0%}",
            _measure_peak_gb(actions[name], programs.get(name)),
        )
        for name, t in each.items()
    )
    columns = (
        "Network call",
        "ms an image",
        "÷ ours",
        f"Of the peak, {peak:.0f} GFLOP/s",
        "Working memory, GB",
    )
    common.print_table(f"Batches of {batch}", columns, rows)
    theirs = 240 * min(t for name, t in each.items() if "installed" in name)
    common.print_table(
        "One sample",
        ("`multistep`, s", "240 peer calls, s", "Ratio"),
        [(sample, theirs, theirs / sample)],
    )


def _build_sampler(params: dict, sample_count: int) -> Callable[[], Any]:
    """With the 16 steps that reach down to 2 HU. Default settings need fewer."""
    gaussian, _ = load_prior(loader.load_config("gaussian", {}), CommandArguments())
    denoiser = Partial(Network.denoise, Network(Architecture()), jax.device_put(params))
    prior, options = (
        replace(gaussian, denoiser=denoiser),
        SamplerOptions("multistep", sample_count, steps=16),
    )
    noisy = np.random.default_rng(0).normal(0, 160, (1, 512, 512)).astype(np.float32)
    observations = Observations(noisy, np.zeros(noisy.shape, bool))
    return lambda: sample_slice(prior, WhiteNoiseModel(160.0), options, observations, 0, (0, 0))


def _build_training_step(
    preset: str, local_batch: int, steps: int, **keys: Any
) -> tuple[Callable[[], Any], Any]:
    """Training steps with `local_batch` slices on each device, as `--mode=train` compiles them."""
    config = loader.load_config(preset, {f"training.{key}": value for key, value in keys.items()})
    method, rng = objective.TrainingObjective.from_config(config), np.random.default_rng(0)
    trainer = objective.build_trainer(config, method)
    shapes = jax.eval_shape(method.objective.network.init, 0)
    params = jax.tree.map(lambda s: 0.02 * rng.standard_normal(s.shape, np.float32), shapes)
    state = devices.replicate(jax.device_get(jax.jit(trainer.init)(params)))
    slices = rng.integers(
        -1000, 300, (devices.get_device_count(), steps, local_batch, 512, 512), np.int16
    )
    constants = devices.replicate((jax.random.key(0), objective.build_learning_rate(config)))
    rest = *constants, devices.scatter(slices)
    program = devices.data_parallel(trainer.steps).lower(state, *rest).compile()

    def step() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(program(state, *rest))

    return step, program


def _repeat_action(action: Callable[[], Any], times: int) -> Callable[[], Any]:
    return lambda: [action() for _ in range(times)]


def training(flags: Namespace) -> None:
    """ctsde is timed on the steps that the preset takes in one call, and the peer on one step."""
    local_batch = 4 if _ON_GPU else 1  # On a GPU, one card's share of the reference's 32.
    batch = local_batch * devices.get_device_count()
    ours = {
        f"ctsde, {t}": _build_training_step("abdomen", local_batch, _STEPS, dtype=t)
        for t in ("float32", "bfloat16")[: 1 + _ON_GPU]
    }
    actions = {name: step for name, (step, _) in ours.items()}
    for name, images in (("", batch), (", one image", 1)):
        step = peer.build_training_step(peer.build_model(), images)
        actions[f"diffusers as installed{name}"] = step
    if _ON_GPU:
        step = peer.build_training_step(peer.build_model(), batch, is_tuned=True)
        actions["PyTorch tuned and compiled"] = step
    rounds = 7 if _ON_GPU else 3
    times = _divide_by_batch(
        common.measure_interleaved(actions, rounds, _release_free_memory), batch
    )
    times |= {name: times[name] / _STEPS for name in ours}
    rows = (
        (
            name,
            1e3 * t,
            t / times["ctsde, float32"],
            _measure_peak_gb(actions[name], ours.get(name, [None])[-1]),
        )
        for name, t in times.items()
    )
    common.print_table(
        f"Batches of {batch}",
        ("Training step", "ms an image", "÷ ours", "Working memory, GB"),
        rows,
    )


def memory(flags: Namespace) -> None:
    """One device's share of batch 32 on 8 devices. The peak covers the process: run it first."""
    step, program = _build_training_step("abdomen", 4, _STEPS)
    plan = program.memory_analysis()
    state = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    sizes = {"State and data, GB": state, "Working, GB": plan.temp_size_in_bytes}
    if _ON_GPU:
        step()
        sizes["Allocator's peak, GB"] = jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
    row = [size / 2**30 for size in sizes.values()]
    common.print_table("`abdomen`, 4 slices a device", list(sizes), [row])


def loops(flags: Namespace) -> None:
    """With the `small` network, whose calls are short enough for overheads to show."""
    denoise, x = (
        common.build_plan(flags, {}).prior.denoiser,
        jax.random.normal(jax.random.key(0), (512, 512)),
    )

    def descend(denoise: Callable, x: jax.Array) -> jax.Array:
        return x - 0.1 * jax.grad(lambda x: jnp.sum(denoise(x, 0.4) ** 2))(x)

    outside = _bind_blocking(jax.jit(descend), denoise, x)
    inside = jax.jit(lambda d, x: jax.lax.scan(lambda x, _: (descend(d, x), None), x, length=5)[0])
    single, several = (_build_training_step("small", 8, steps)[0] for steps in (1, 5))
    t = _time_interleaved(
        {
            "single": _repeat_action(single, 5),
            "several": several,
            "outside": _repeat_action(outside, 5),
            "inside": _bind_blocking(inside, denoise, x),
        }
    )
    pairs = {"Training step": ("single", "several"), "Gradient at 512²": ("outside", "inside")}
    rows = ((name, 200 * t[a], 200 * t[b], t[b] / t[a]) for name, (a, b) in pairs.items())
    common.print_table("Inside a scan of 5", ("Work", "Alone, ms", "Inside, ms", "Ratio"), rows)


if __name__ == "__main__":
    common.run_parts(__doc__, memory, calls, training, loops)
