"""The bundled prior with one-step sampling: one network evaluation for all samples of a slice."""

from ml_collections import ConfigDict

from ctsde.configs import small


def get_config() -> ConfigDict:
    config = small.get_config()
    config.sampling.method = "one_step"
    config.calibration.realism = False  # That test evaluates the network twice for each sample.
    return config
