"""Scans, data sets and checkpoints on disk."""
