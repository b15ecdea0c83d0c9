"""ctsde: score-based posterior sampling for CT.

  python main.py --mode=posterior --input=SCAN --workdir=OUT --config.measurement.noise_hu=40
  python main.py --mode=train --input=DIRECTORY --workdir=OUT
  python main.py --mode=eval --input=DIRECTORY --checkpoint=TRAINED --workdir=OUT

Any key of configs/default.py can be set as --config.KEY=VALUE.
"""

import importlib
import logging
import socket
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from absl import flags

from ctsde.errors import UserError, describe_error
from ctsde.operators.registry import OPERATORS
from ctsde.posterior.registry import SAMPLER_SETTINGS, SAMPLERS


class Command(NamedTuple):
    """The flags and the config keys that a mode accepts, separated by spaces. `*` is a wildcard.

    commands/usage.py refuses keys that the mode accepts but the particular run does not read.
    """

    flags: str
    keys: str


_OPERATOR_FLAGS = "mask kernel matrix"
_SCAN_FLAGS = (
    f"input series slices labels reference simulate noise_spectrum noise_phantom {_OPERATOR_FLAGS}"
)
_SAMPLER_KEYS = " ".join(f"sampling.{name}" for name in ("method", *SAMPLER_SETTINGS))
_ENSEMBLE_KEYS = "model.* sampling.num_samples sampling.chunk_size sampling.dtype"
_POSTERIOR_KEYS = f"{_SAMPLER_KEYS} {_ENSEMBLE_KEYS}"
_CALIBRATE_KEYS = f"{_POSTERIOR_KEYS} measurement.* calibration.*"
_TRAINING_FLAGS = "input series checkpoint hosts host coordinator"
COMMANDS = {
    "posterior": Command(
        f"{_SCAN_FLAGS} checkpoint calibration title window dicom overwrite hosts host",
        f"{_CALIBRATE_KEYS} sampling.keep_samples uncertainty.*",
    ),
    "train": Command(_TRAINING_FLAGS, "model.* data.* training.* optim.*"),
    "distill": Command(
        _TRAINING_FLAGS,
        "model.* decoder.* data.* optim.[!f]* training.*_freq training.n_* training.batch_size "
        "training.distillation_iters training.accumulation training.dtype training.ema_rate "
        "training.keep_checkpoints",
    ),
    "calibrate": Command(f"{_SCAN_FLAGS} checkpoint overwrite", _CALIBRATE_KEYS),
    "check": Command(f"{_OPERATOR_FLAGS} simulate", f"{_SAMPLER_KEYS} measurement.* check.*"),
    "sample": Command(
        "checkpoint overwrite",
        f"{_ENSEMBLE_KEYS} data.image_size sampling.steps sampling.predictor sampling.corrector "
        "sampling.n_steps_each sampling.snr sampling.ode_tolerance",
    ),
    "eval": Command(
        "input series checkpoint overwrite",
        f"{_POSTERIOR_KEYS} eval.* uncertainty.* sampling.ode_tolerance measurement.operator "
        "measurement.noise_hu data.dataset data.image_size data.validation_fraction "
        "data.num_phantoms",
    ),
}
_SWEEP_FLAGS = "title overwrite"
_TEXTS = {
    "input": "A scan, a directory of scans or pictures, a measurement, or `phantoms`.",
    "slices": "Only these slices: `10:14` for 10 to 13, or `10`.",
    "series": "Which DICOM series, where there are several.",
    "title": "The title of the report.",
    "window": "The window of figure.png and the report: a preset's name, or LEVEL,WIDTH in HU.",
    "coordinator": "For training on several hosts: ADDRESS:PORT, at which host 0 listens.",
}
_NUMBERS = {
    "hosts": "How many processes share this training or posterior job.",
    "host": "Which of them this one is, from 0.",
}
_PATHS = {
    "workdir": "Where results go. Unset: ctsde-run.",
    "checkpoint": "A training workdir, its prior.npz, a diffusers directory, or `bundled`.",
    "calibration": "The workdir of a calibration to apply.",
    "labels": "A label map on the scan's grid, or a directory of maps named like the scans.",
    "reference": "The true scan on the input's grid, or a directory of them, to score against.",
    "mask": "For `inpaint` and `fourier`: 1 where measured, as .npy or NIfTI.",
    "kernel": "For `blur`: the kernel, as .npy.",
    "matrix": "For `matrix`: measurements × pixels, as .npy.",
    "noise_spectrum": "The scan's noise power spectrum, as CSV.",
    "noise_phantom": "A scan of a uniform phantom, from which to measure that spectrum.",
}
_SWITCHES = {
    "simulate": "The input is clean: measure it, then score the result against it.",
    "dicom": "Also write derived DICOM series. They carry the patient's header.",
    "overwrite": "Compute anew, and replace the results that ctsde wrote in the workdir.",
}


def _define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    presets = "A config file, or a preset: small, fast, abdomen, smoke, gaussian and others."
    flags.DEFINE_enum("mode", None, list(COMMANDS), "What to do.", flag_values=values)
    flags.DEFINE_string("config", "small", presets, flag_values=values)
    for name, text in (_TEXTS | _PATHS).items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    for name, text in (_SWITCHES | {"debug": "Show the traceback of an error."}).items():
        flags.DEFINE_bool(name, False, text, flag_values=values)
    for name, text in _NUMBERS.items():
        flags.DEFINE_integer(name, None, text, flag_values=values)
    sweep = "KEY=A,B: one run for each value of a config key. Repeat it for every combination."
    flags.DEFINE_multi_string("sweep", [], sweep, flag_values=values)
    flags.DEFINE_integer("sweep_index", None, "Do only this run, from 0.", flag_values=values)
    return values


def _split_overrides(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out `--config.KEY=VALUE`, `--config.KEY VALUE` and, for true, `--config.KEY`."""
    others, overrides, remaining = [], {}, list(arguments)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith("--config."):
            others.append(argument)
            continue
        key, equals, value = argument.removeprefix("--config.").partition("=")
        if not equals:
            value = remaining.pop(0) if remaining and not remaining[0].startswith("--") else "true"
        overrides[key] = value
    return others, overrides


def _reject_unsupported(mode: str, field: str, names: Iterable[str], also_accepted: str) -> None:
    """Refuses any of `names` that is not in this `field` of the mode's `Command`."""
    from ctsde.commands.usage import matches_any

    for name in sorted(names):
        modes = [m for m, command in COMMANDS.items() if matches_any(name, getattr(command, field))]
        if mode not in modes and not matches_any(name, also_accepted):
            flag = f"--{name}" if field == "flags" else f"--config.{name}"
            raise UserError(
                f"--mode={mode} takes no {flag}, which needs --mode={' or '.join(modes)}. "
                "Leave it out."
            )


def _run_command(values: flags.FlagValues, command_line: list[str]) -> None:
    from ctsde.commands import startup, usage
    from ctsde.commands.arguments import TRAINING_MODES, CommandArguments, check_hosts, check_paths
    from ctsde.commands.sweep import Sweep
    from ctsde.configs import loader

    others, overrides = _split_overrides(command_line)
    if positional := values(["ctsde", *others])[1:]:
        raise UserError(
            f"{positional[0]!r} belongs to no flag. Quote paths with spaces; see --help."
        )
    config = loader.load_config(values.config, overrides)
    sweep = Sweep.parse(values.config, overrides, values.sweep, values.sweep_index)
    if (mode := values.mode) is None:
        raise UserError(f"Give --mode, one of {', '.join(COMMANDS)}. See --help.")
    given = {name: value for name, value in values.flag_values_dict().items() if value is not None}
    options = {name: given[name] for name in given.keys() & (_TEXTS | _NUMBERS | _SWITCHES)}
    options |= {name: Path(given[name]).expanduser() for name in given.keys() & _PATHS}
    configured = loader.find_configured_keys(values.config)
    arguments = CommandArguments(**options, overridden=frozenset(overrides), configured=configured)
    if (values.hosts is None) != (values.host is None):
        raise UserError("--hosts and --host go together. Give both, or neither.")
    check_hosts(arguments, mode, bool(values.sweep))
    set_flags = [name for name, value in options.items() if value is not False]
    sweep_flags = _SWEEP_FLAGS if values.sweep else ""
    _reject_unsupported(mode, "flags", set_flags, f"workdir {sweep_flags}")
    _reject_unsupported(mode, "keys", [*overrides, *sweep.runs[0]], "seed")
    check_paths(arguments)

    socket.has_ipv6 = False  # Or urllib3, which TFDS imports, opens a socket to find out.
    startup.accelerate_zip_checksums()
    startup.configure_jax(sweep.load_configs() if mode in TRAINING_MODES else (), arguments.hosts)
    command = importlib.import_module(f"ctsde.commands.{mode}")
    if values.sweep:
        sweep.execute(mode, command, arguments)
    else:
        plan = command.build_plan(config, arguments)
        usage.reject_unused_settings(mode, [plan], arguments.overridden)
        command.run(plan)


def _print_help(values: flags.FlagValues) -> None:
    print(__doc__, *(values.get_help().splitlines()[2:]), sep="\n")
    for key, registry in (("sampling.method", SAMPLERS), ("measurement.operator", OPERATORS)):
        print(f"\n--config.{key}:")
        for name, entry in registry.items():
            print(f"  {name}: {entry.summary}")


def main(arguments: list[str]) -> int:
    """Runs one command, and returns its exit status."""
    values = _define_flags()
    if {"-h", "--help"} & set(arguments):
        _print_help(values)
        return 0
    log = logging.getLogger("ctsde")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        _run_command(values, arguments)
    except Exception as error:
        is_flag_error = isinstance(error, flags.Error)
        message = describe_error(UserError(error) if is_flag_error else error)
        if message is None or "--debug" in arguments:
            raise
        log.error("Error: %s", message)
        return 1
    except KeyboardInterrupt:
        without = ", without --overwrite," * ("--overwrite" in arguments)
        log.error("Stopped. The same command%s resumes from here.", without)
        return 130
    return 0


def run() -> None:
    sys.exit(main(sys.argv[1:]))


if __name__ == "__main__":
    run()
