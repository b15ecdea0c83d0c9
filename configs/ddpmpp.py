"""DDPM++ with the VP SDE on CIFAR-10, at the size of Song et al. 2021."""

from ml_collections import ConfigDict

from ctsde.configs import cifar10


def get_config() -> ConfigDict:
    config = cifar10.get_config()
    config.model.update(
        sde="vpsde",
        sigma_min=0.001,
        offset_hu=40.0,  # Pictures run from -1 to 1.
        scale_hu=200.0,
        fir=False,
        progressive=False,
        embedding_type="positional",
    )
    config.training.ema_rate = 0.9999
    config.sampling.update(predictor="euler_maruyama", corrector="none")
    return config
