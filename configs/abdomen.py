"""The reference recipe: NCSN++ on whole 512² slices, for 8 GPUs of 24 GB (Teneggi et al. 2023)."""

from ml_collections import ConfigDict

from ctsde.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.sampling.method = "euler"
    config.sampling.num_samples = 128
    return config
