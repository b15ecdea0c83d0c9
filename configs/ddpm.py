"""DDPM on CIFAR-10, with its discrete objective, at the size of Ho et al. 2020."""

from ml_collections import ConfigDict

from ctsde.configs import ddpmpp


def get_config() -> ConfigDict:
    config = ddpmpp.get_config()
    config.model.update(
        continuous=False,
        num_res_blocks=2,
        attn_every_block=True,
        connections="ddpm",
        skip_rescale=False,
    )
    config.sampling.predictor = "ancestral_sampling"
    return config
