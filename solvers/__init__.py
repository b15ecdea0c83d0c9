"""Samplers of the posterior of y = H x + z, and a check of them against a known posterior."""
