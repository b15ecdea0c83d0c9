"""Every key, with its meaning. The values are the reference recipe's, and presets change a few.

Set any of them on the command line as `--config.training.n_iters=1000`. The comment above or beside
a key is its entry in docs/reference.md: run `make docs` after a change.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0  # The seed of all random draws.

    # Training reads `model` and stores it in the checkpoint. Other modes take it from there.
    config.model = model = ConfigDict()
    model.name = "ncsnpp"  # `ncsnpp`, or `gaussian`: i.i.d. pixels, without a checkpoint.
    model.bundled = False  # Use the bundled prior when no checkpoint is given.
    model.mean_hu = 40.0  # Mean of the `gaussian` prior.
    model.std_hu = 100.0  # Standard deviation of the `gaussian` prior.
    model.offset_hu = -160.0  # Model units are (HU - offset_hu) / scale_hu.
    model.scale_hu = 400.0  # HU per model unit.
    model.sigma_min = 0.01  # Lowest noise level, in model units.
    model.sigma_max = 1.0  # Highest noise level, in model units.
    model.sde = "vesde"  # `vesde`, or `vpsde` or `subvpsde`, whose β determines sigma_max.
    model.beta_min = 0.1  # β(0) of the VP and sub-VP SDEs.
    model.beta_max = 20.0  # β(1) of those SDEs.
    model.continuous = True  # False trains on discrete levels: SMLD (`vesde`) or DDPM (`vpsde`).
    model.num_scales = 1000  # Number of discrete noise levels.
    model.num_channels = 1  # Image channels. More than 1 requires a picture data set.
    model.nf = 16  # Base width, in channels.
    model.ch_mult = (1, 2, 4, 8, 16, 32, 32, 32)  # Width multiplier of each level, finest first.
    model.num_res_blocks = 1  # Residual blocks per encoder level. The decoder has one more.
    # Levels with self-attention, 0 being the finest. Any adds it to the bottleneck too.
    model.attn_levels = (5,)
    # Attend after every decoder block of those levels, not only the last.
    model.attn_every_block = False
    model.attn_head_dim = 0  # Channels per attention head. 0 gives one head.
    model.middle_block = False  # Keep the bottleneck blocks and attention without attn_levels.
    model.normalization = "group"  # `group`, `pixel` or `none`. Patch training excludes `group`.
    model.norm_num_groups = 0  # Maximum GroupNorm groups. 0 gives min(channels // 4, 32).
    model.norm_eps = 1e-6  # ε of the normalisation layers.
    # `biggan` resamples inside residual blocks and `ddpm` between them; both concatenate skips.
    # `linear` resamples by a learned 2×2 map and adds skips, at about half the cost.
    model.connections = "biggan"
    model.fir = True  # Resample with FIR filters, not average pooling and nearest neighbours.
    model.resamp_with_conv = True  # Convolve when `ddpm` connections resample.
    model.downsample_padding = 0  # Top and left padding of that convolution without FIR: 0 or 1.
    model.skip_rescale = True  # Divide residual sums by √2.
    model.progressive = True  # Enable the input and output pyramids.
    model.progressive_input = "input_skip"  # `input_skip`, `residual` or `none`.
    model.progressive_output = "output_skip"  # `output_skip`, `residual` or `none`.
    model.progressive_combine = "sum"  # How `input_skip` joins the features: `sum` or `cat`.
    model.space_to_depth = 1  # Block size of the input's space-to-depth transform.
    model.conditioning = "bias"  # Noise conditioning: `bias`, or `film` (scale and shift).
    model.embedding_type = "fourier"  # `fourier` features of ln σ, or `positional` encoding of t.
    model.freq_shift = 1  # 0 or 1. `positional` frequencies are 10000^(-i / (count - freq_shift)).
    model.embedding_width = 64  # Width of the noise embedding.
    model.fourier_scale = 16.0  # Standard deviation of the Fourier features' frequencies.
    model.preconditioning = "score"  # `score` (output / σ is the score), or `edm` (Karras et al.).
    model.sigma_data = 0.15  # For `edm`: RMS of high-frequency detail, in model units.
    model.sigma_grain = 0.0  # For `edm`: that RMS in uniform tissue. 0 means sigma_data.
    model.textured_noise = False  # For `edm`: condition on a noise spectrum and level map.
    # Attenuate the correction at frequencies where that noise is weak.
    model.filtered_output = False
    model.gated_filters = False  # Add learned filters of the input, gated by the network.
    model.pre_activation = True  # Start residual blocks with an activation.
    model.mirrored_mean = False  # Under white noise, average the mean over a horizontal flip.

    # The noise decoder of `one_step`. --mode=distill stores these keys in the checkpoint.
    config.decoder = decoder = ConfigDict()
    decoder.width = 16  # Channels of the part that runs for each sample.
    decoder.context_width = 32  # Channels of the part that runs once per slice.
    decoder.max_noise_hu = 400.0  # Highest noise level of its training, and of `one_step`.

    config.data = data = ConfigDict()
    # Format of --input: `scans`, `png`, or the name of a prepared TFDS data set.
    data.dataset = "scans"
    data.image_size = 512  # Larger slices are randomly cropped to this, smaller ones padded.
    data.patch_size = 0  # Training patch size. 0 trains on whole slices.
    data.patches_per_slice = 1  # Patches drawn from each slice of a batch.
    data.random_flip = True  # Random horizontal flips.
    # Vary geometry, dose, kernel and contrast; insert lesions and metal.
    data.augment_patches = False
    # Fraction of patients held out: at least one of two or more, unless 0.
    data.validation_fraction = 0.1
    data.num_phantoms = 64  # Number of patients that `--input=phantoms` generates.
    data.input_optional = False  # Train on phantoms when --input is omitted.

    config.training = training = ConfigDict()
    training.n_iters = 320_000  # Number of optimiser steps.
    training.fine_tuning_iters = 1000  # Replaces n_iters when training starts from --checkpoint.
    training.distillation_iters = 4000  # Replaces n_iters in --mode=distill.
    training.batch_size = 32  # Slices per step, over all devices.
    training.accumulation = 1  # Microbatches per device, for gradient accumulation.
    training.remat = False  # Gradient checkpointing: recompute activations to save memory.
    training.dtype = "float32"  # Activation dtype. `bfloat16` is for GPUs.
    training.n_jitted_steps = 5  # Maximum steps per compiled call.
    training.dropout = 0.1  # Dropout rate.
    training.ema_rate = 0.999  # Decay of the weights' exponential moving average.
    # Weight the loss by g², so that it bounds the likelihood.
    training.likelihood_weighting = False
    # If positive, σ is log-normal with this standard deviation of ln σ.
    training.log_sigma_std = 0.0
    training.sigma_median_hu = 80.0  # Median of that log-normal distribution.
    training.focus_share = 0.0  # Fraction of examples with white noise near focus_hu instead.
    training.focus_hu = 40.0  # Centre of those examples' noise levels.
    training.balance_levels = False  # Normalise the loss by the typical error on CT at each σ.
    training.outside_window_weight = 1.0  # Loss weight outside the soft-tissue window.
    training.block_mean_weight = 0.0  # Loss weight of the errors of block means.
    # Fraction of examples with correlated noise, given model.textured_noise.
    training.textured_share = 0.35
    training.log_freq = 50  # Steps between logged training losses.
    training.eval_freq = 1000  # Steps between validation losses and previews.
    training.snapshot_freq = 1000  # Steps between checkpoints.
    training.keep_checkpoints = 3  # Number of checkpoints retained.

    config.optim = optim = ConfigDict()
    optim.optimizer = "adam"  # `adam`, or `muon`, which needs fewer steps.
    optim.weight_decay = 0.0  # Applies to convolution kernels.
    optim.lr = 1e-4  # Peak learning rate.
    optim.fine_tuning_lr = 2e-5  # Replaces lr when training starts from --checkpoint.
    optim.distillation_lr = 5e-3  # Replaces lr in --mode=distill.
    optim.warmup = 5000  # Steps of linear warm-up.
    optim.decay = False  # Decay the learning rate linearly to 0 at training.n_iters.
    optim.beta2 = 0.999  # Adam's β₂.
    optim.grad_clip = 1.0  # Maximum global norm of the gradient.

    config.measurement = measurement = ConfigDict()
    measurement.operator = "identity"  # The forward operator H. --help lists the choices.
    # Standard deviation of white noise. Unset, a scan's noise is estimated, and --simulate adds 160
    # HU for `identity` and 10 HU for other image operators.
    measurement.noise_hu = placeholder(float)
    # Incident photons per ray. Unset, `radon` simulates 100,000. With `identity`, simulates low
    # dose.
    measurement.photons = placeholder(float)
    # Gaussian noise on line integrals, instead of photons.
    measurement.sinogram_std = placeholder(float)
    measurement.low_dose_hu = placeholder(float)  # Simulate the dose that adds this RMS noise.
    measurement.kernel = "soft"  # Reconstruction kernel of simulated low dose: `soft` or `sharp`.
    # Low-frequency model of estimated noise: `ramp` (the default, as in FBP) or `measured`.
    measurement.low_frequencies = placeholder(str)
    # The scan's dose divided by that of the scan to estimate. Unset: 0.2. With --simulate and
    # neither photons nor low_dose_hu, simulates this fraction of each slice's own dose.
    measurement.dose_fraction = placeholder(float)
    # `fraction` (the default), or the rule that an earlier calibration selects: `fraction_v1` for
    # ctsde 0.5, and `threshold` before that.
    measurement.dose_rule = placeholder(str)
    # For `threshold`: raise the estimate by the excess noise of one sample. Unset: true.
    measurement.trial_sample = placeholder(bool)
    # Fraction measured by `inpaint`, `compressed_sensing` and `fourier`.
    measurement.fraction = 0.25
    measurement.blur_pixels = 2.0  # Standard deviation of the Gaussian kernel of `blur`.
    measurement.factor = 4  # Factor of `downsample`.
    measurement.views = 60  # Number of evenly spaced views of `radon`.
    # Their angular range. Unset: 180, or 360 for a fan beam.
    measurement.arc_deg = placeholder(float)
    # Each view's angle, in any order, instead of views and arc_deg.
    measurement.angles_deg = placeholder(tuple)
    # Source-to-isocentre distance of a flat-detector fan beam. Unset: a parallel beam.
    measurement.source_mm = placeholder(float)
    # Detector cells per view. Unset: the data's, or enough to cover the image's corners.
    measurement.detectors = placeholder(int)
    # Detector pitch at the isocentre: physical pitch over magnification. Unset: one pixel.
    measurement.detector_mm = placeholder(float)
    measurement.offset_mm = placeholder(float)  # Detector offset at the isocentre. Unset: 0.
    measurement.center_mm = placeholder(tuple)  # x,y of the centre of rotation. Unset: 0,0.
    measurement.water_per_mm = placeholder(float)  # Attenuation coefficient of 0 HU. Unset: 0.02.
    measurement.image_size = 512  # Image size, for measured data whose file omits it.
    measurement.shape = placeholder(tuple)  # rows,columns, instead of image_size.
    measurement.pixel_mm = placeholder(float)  # Pixel size, for an input whose file omits it.
    # Axis order, units and centre of a measured sinogram: `ctsde` (default), `skimage` or `astra`.
    measurement.convention = placeholder(str)
    # Factor from its values to -ln(transmission). Unset: 1 for `ctsde`, otherwise pixel_mm.
    measurement.sinogram_scale = placeholder(float)
    measurement.check_data = True  # Refuse a sinogram that contradicts its geometry or units.

    config.sampling = sampling = ConfigDict()
    # The posterior sampler. Unset: `multistep` for denoising, otherwise `moment_matching`.
    sampling.method = placeholder(str)
    sampling.steps = placeholder(int)  # Number of noise levels. Unset: the method's default.
    # Final noise level when denoising, at least the prior's lowest. Unset, for `multistep` under
    # white noise: a fortieth of the noise, at most 4 HU.
    sampling.end_hu = placeholder(float)
    # Under white noise, rescale samples to the denoiser's own posterior variance. Unset: true for
    # `multistep` with a trained prior.
    sampling.match_spread = placeholder(bool)
    sampling.iterations = placeholder(int)  # Iterations per level of `moment_matching` and `snips`.
    sampling.rate = placeholder(float)  # Langevin step size of `snips`.
    sampling.weight = placeholder(float)  # Data-consistency weight of `projection`.
    sampling.num_samples = 32  # Samples per slice. 0 writes the posterior mean alone.
    sampling.chunk_size = placeholder(int)  # Samples per device and call. Unset: by backend.
    sampling.dtype = "float32"  # Activation dtype. `bfloat16` is for GPUs.
    sampling.keep_samples = False  # Also write every sample as NIfTI.
    # For --mode=sample: `multistep`, `euler_maruyama`, `reverse_diffusion`, `ancestral_sampling`,
    # `none` or `ode`.
    sampling.predictor = "multistep"
    sampling.corrector = "none"  # `none`, `langevin` or `ald`, before each predictor step.
    sampling.n_steps_each = 1  # Corrector steps per level.
    sampling.snr = 0.16  # Signal-to-noise ratio of corrector steps, also in `projection`.
    sampling.ode_tolerance = 1e-5  # Relative and absolute tolerance of the probability-flow ODE.

    config.uncertainty = uncertainty = ConfigDict()
    uncertainty.quantiles = (0.05, 0.5, 0.95)  # Levels of the quantile maps.

    config.calibration = calibration = ConfigDict()
    calibration.method = "crc"  # Conformal procedure: `crc`, `rcps` or `krcps`.
    calibration.family = "std"  # Intervals: `std` (mean ± λ·std) or `quantile` (quantiles ± λ).
    calibration.risk = 0.1  # ε: the tolerated fraction of body pixels outside their interval.
    calibration.delta = 0.1  # δ: failure probability of `rcps`, `krcps` and the flag-rate bound.
    calibration.alpha = 0.1  # α: level of the radius, region intervals, band and flags.
    calibration.bound = "betting"  # For `rcps` and `krcps`: `betting` or `hoeffding_bentkus`.
    calibration.groups = "auto"  # Pixel groups: `auto`, `none`, `pixel`, `tissue` or `labels`.
    calibration.each_group = False  # Control the risk in each group, instead of overall.
    calibration.num_pixel_groups = 8  # Number of `pixel` groups.
    calibration.realism = True  # Calibrate realism p-values, which need more patients and samples.

    config.eval = evaluation = ConfigDict()
    # First step to score. Without it and end_ckpt: the last checkpoint.
    evaluation.begin_ckpt = placeholder(int)
    evaluation.end_ckpt = placeholder(int)  # Last step to score.
    evaluation.num_images = 8  # Number of images scored.
    evaluation.num_levels = 8  # Noise levels at which the loss is evaluated.
    evaluation.enable_bpd = True  # Compute bits per dimension, the slowest metric.

    config.check = check = ConfigDict()
    check.size = 16  # Image size of --mode=check.
    check.scans = 8  # Number of images drawn from its prior.
    check.samples = 125  # Samples per image.

    return config
