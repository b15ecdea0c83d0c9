"""Measurements of speed and quality. Each module is a command: `python -m benchmarks.NAME`."""
