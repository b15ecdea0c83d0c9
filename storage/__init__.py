"""Stored files: output directories, checkpoints, weights, calibrations and their migrations."""
