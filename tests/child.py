"""Runs the command line in a child of a fork server, which has already imported the libraries."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [__name__, "ctsde.commands.posterior", "ctsde.commands.train", "ctsde.report.figure"]
)


class ChildProcess:
    """A process with `device_count` virtual CPU devices. It executes `prelude` before `main`."""

    def __init__(self, arguments, device_count, prelude):
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self._process = _CONTEXT.Process(
            target=_run_command_line,
            args=(arguments, device_count, prelude, dict(os.environ), self._output.name),
        )
        self._process.start()

    def kill(self):
        self._process.kill()

    def wait_for_exit(self, expected_status=0):
        """Returns the combined stdout and stderr."""
        self._process.join(timeout=400)
        self.kill()
        with self._output:
            text = Path(self._output.name).read_text()
        assert self._process.exitcode == expected_status, text
        return text


def _run_command_line(arguments, device_count, prelude, environment, output_path):
    import jax

    from ctsde.main import run

    descriptor = os.open(output_path, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    os.environ.update(environment)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", device_count)
    sys.argv[1:] = arguments
    exec(prelude, {})
    run()
