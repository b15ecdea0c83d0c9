"""The bundled prior's network, trained on patches with a budget that suits a CPU."""

from ml_collections import ConfigDict

from ctsde.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.model.update(
        bundled=True,
        sigma_min=0.005,
        sigma_max=5.0,
        nf=8,
        ch_mult=(5, 8, 12, 18),
        attn_levels=(),
        normalization="none",
        connections="linear",
        skip_rescale=False,
        pre_activation=False,
        progressive=False,
        space_to_depth=2,
        conditioning="film",
        embedding_width=64,
        fourier_scale=0.25,
        preconditioning="edm",
        sigma_grain=0.06,
        textured_noise=True,
        filtered_output=True,
        gated_filters=True,
        mirrored_mean=True,
    )
    config.data.update(patch_size=96, patches_per_slice=1, augment_patches=True)
    config.training.update(
        n_iters=16_000,
        batch_size=16,
        n_jitted_steps=20,
        dropout=0.0,
        log_sigma_std=1.55,
        sigma_median_hu=120.0,
        focus_share=0.27,
        textured_share=0.3,
        balance_levels=True,
        block_mean_weight=0.3,
        outside_window_weight=0.05,
        eval_freq=2000,
        snapshot_freq=1000,
    )
    config.optim.update(
        optimizer="muon",
        lr=5e-3,
        fine_tuning_lr=1e-4,
        weight_decay=0.03,
        warmup=100,
        decay=True,
        beta2=0.99,
    )
    return config
