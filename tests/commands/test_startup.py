"""JAX's process-wide settings."""

import os
import zlib
from compression import zstd

import jax
import pytest

from ctsde.commands import startup

THRESHOLD = "jax_persistent_cache_min_compile_time_secs"


@pytest.fixture
def jax_options(monkeypatch, tmp_path):
    """JAX's options as in a new process. Updates reach this dictionary only."""
    options = {"jax_compilation_cache_dir": None, THRESHOLD: 1.0, "jax_num_cpu_devices": -1}
    options["jax_enable_compilation_cache"] = True
    monkeypatch.setattr(type(jax.config), "values", options)
    monkeypatch.setattr(jax.config, "update", options.__setitem__)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(THRESHOLD.upper())
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    return options


@pytest.mark.parametrize(
    ("value", "is_in_environment", "expected"), [(1, False, 0), (1, True, 1), (30, False, 30)]
)
def test_the_users_cache_threshold_is_kept(
    jax_options, monkeypatch, value, is_in_environment, expected
):
    jax_options[THRESHOLD] = value
    if is_in_environment:
        monkeypatch.setenv(THRESHOLD.upper(), str(value))
    startup.configure_jax()
    assert jax_options[THRESHOLD] == expected


def test_the_device_count_follows_the_cpu_affinity(jax_options, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    startup.configure_jax()
    assert jax_options["jax_num_cpu_devices"] == 3


def test_only_truncated_cache_entries_are_removed(jax_options, tmp_path):
    entry = zstd.compress(bytes(range(256)) * 9)
    kept = {"whole": entry, "zlib": zlib.compress(entry)}
    truncated = {"empty": b"", "partial": entry[:-1], "zeroed": bytes(len(entry))}
    for name, content in (kept | truncated).items():
        (tmp_path / f"{name}-{'0' * 64}-cache").write_bytes(content)
    (tmp_path / "notes-cache").touch()
    jax_options["jax_compilation_cache_dir"] = str(tmp_path)
    startup.configure_jax()
    assert {path.name.split("-")[0] for path in tmp_path.iterdir()} == {*kept, "notes"}
