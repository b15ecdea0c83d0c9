"""Independent Gaussian pixels. It needs no checkpoint, and its posterior has a closed form."""

from ml_collections import ConfigDict

from ctsde.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.model.name = "gaussian"
    config.model.sigma_min = 0.005
    return config
