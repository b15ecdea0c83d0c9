"""A tiny network that trains in seconds on generated phantoms, to try the tool out."""

from ml_collections import ConfigDict

from ctsde.configs import small


def get_config() -> ConfigDict:
    config = small.get_config()
    config.model.update(
        bundled=False,
        nf=8,
        ch_mult=(1, 2),
        space_to_depth=2,
        embedding_width=16,
        textured_noise=False,
        filtered_output=False,
        mirrored_mean=False,
    )
    config.data.update(
        input_optional=True,
        image_size=64,
        patch_size=32,
        patches_per_slice=2,
        augment_patches=False,
        num_phantoms=8,
    )
    config.training.update(
        batch_size=8, n_iters=100, n_jitted_steps=10, log_freq=10, eval_freq=50, snapshot_freq=50
    )
    config.optim.update(optimizer="adam", lr=5e-3, warmup=10, decay=False)
    return config
