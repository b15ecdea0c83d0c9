"""NCSN++ with the VE SDE on CIFAR-10, at the size of Song et al. 2021."""

from ml_collections import ConfigDict

from ctsde.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.model.update(
        num_channels=3,
        sigma_max=50.0,
        nf=128,
        ch_mult=(1, 2, 2, 2),
        num_res_blocks=4,
        attn_levels=(1,),
        progressive_input="residual",
        progressive_output="none",
        embedding_width=512,
    )
    config.data.update(dataset="cifar10", image_size=32)
    config.training.update(
        n_iters=1_300_000, batch_size=128, snapshot_freq=50_000, keep_checkpoints=26
    )
    config.optim.lr = 2e-4
    config.sampling.update(predictor="reverse_diffusion", corrector="langevin")
    return config
