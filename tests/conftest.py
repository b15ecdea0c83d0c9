import os
from pathlib import Path
from typing import NamedTuple

import filelock
import jax
import pytest
from hypothesis import settings

from ctsde.configs import loader
from ctsde.main import main
from ctsde.tests.child import ChildProcess

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")
jax.config.update("jax_num_cpu_devices", 1)
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=1 --xla_cpu_opt_preset=FAST_COMPILE",
)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle threads spin beside the other worker.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # For child processes.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

ROOT = Path(__file__).parents[1]

# Most tests spend their time compiling tiny programs. Without LLVM's optimizations, that takes
# half as long, and kernels run 2 to 10 times slower. These tests run long, or check the kernels.
OPTIMIZED_TESTS = (
    "tests/calibration/",
    "tests/commands/test_calibrate.py",
    "tests/commands/test_low_dose.py",
    "tests/low_dose/",
    "tests/models/test_bundled.py::test_it_denoises_real_ct",
    "tests/models/test_cpu_kernels.py",
    "tests/operators/test_radon.py",
    "tests/posterior/test_closed_form.py",
    "tests/solvers/test_methods.py::test_a_batch_of_large_sinograms",
    "tests/test_examples.py",
    "tests/test_likelihood.py::test_a_mixture_of_correlated_gaussians",
    "tests/test_likelihood_guidance.py",
    "tests/test_sampling.py",
    "tests/training/test_scoring_rule.py",
)


class Outcome(NamedTuple):
    status: int
    text: str

    def refusal(self):
        """The error, which must be the last line, and come without a traceback."""
        assert self.status == 1, self.text
        assert "Traceback" not in self.text
        last = self.text.splitlines()[-1]
        assert last.startswith("Error: ")
        return last


def as_flags(arguments, options):
    """`sampling__steps=3` is `--config.sampling.steps=3`, and `input=x` is `--input=x`."""
    named = [
        f"--config.{name.replace('__', '.')}={value}" if "__" in name else f"--{name}={value}"
        for name, value in options.items()
    ]
    return [*map(str, arguments), *named]


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory, worker_id):
    """One directory for all of a run's workers."""
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


@pytest.fixture(scope="session", autouse=True)
def own_compilation_cache(pytestconfig):
    """Workers, child processes and later runs share it. `pytest --cache-clear` empties it."""
    cache = os.environ["JAX_COMPILATION_CACHE_DIR"] = str(pytestconfig.cache.mkdir("jax"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(autouse=True)
def select_optimization_level(request):
    is_optimized = request.node.nodeid.startswith(OPTIMIZED_TESTS)
    jax.config.update("jax_disable_most_optimizations", not is_optimized)


@pytest.fixture
def patch_load_config(monkeypatch):
    """Installs `transform(preset, overrides)`, which returns the arguments of `load_config`."""
    load_config = loader.load_config

    def install(transform):
        monkeypatch.setattr(
            loader, "load_config", lambda *arguments: load_config(*transform(*arguments))
        )

    return install


@pytest.fixture
def float32_matmuls():
    """For comparisons with a float32 reference. A GPU's default has 10-bit mantissas."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def ctsde(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty directory. `check` asserts success."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, check=True, **options):
        status = main(as_flags(arguments, options))
        outcome = Outcome(status, "".join(capsys.readouterr()))
        assert not check or status == 0, outcome.text
        return outcome

    return run


@pytest.fixture
def run_expecting_error(ctsde):
    return lambda *arguments, **options: ctsde(*arguments, check=False, **options).refusal()


@pytest.fixture(scope="session")
def spawn():
    """Starts the command line as a process of its own, on so many virtual CPU devices."""

    def start(*arguments, devices=1, prelude="", **options):
        return ChildProcess(as_flags(arguments, options), devices, prelude)

    return start


@pytest.fixture(scope="session")
def trained(shared_directory, spawn):
    """The workdir of an unbroken training run of the smoke preset. Leave it as it is."""
    directory = shared_directory / "trained"
    with filelock.FileLock(shared_directory / "trained.lock"):
        if not (directory / "prior.npz").exists():
            spawn(config="smoke", mode="train", workdir=directory).wait_for_exit()
    return directory
