"""Priors: the NCSN++ family, analytic priors, and the bundled weights."""
