"""Finite-sample guarantees for any sampler's ensembles, in HU, with the patient as the unit."""
