import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from ctsde import correlated_noise
from ctsde.ct_io.phantoms import abdomen
from ctsde.training import augmentation

HU = abdomen(0, 96)[0]
sample_patches = jax.jit(augmentation.sample_patches, static_argnums=(2, 3, 4))
crop_and_zoom = jax.jit(augmentation.crop_and_zoom, static_argnums=3)


def is_crop(patch, hu=HU):
    windows = sliding_window_view(hu, patch.shape)
    candidates = windows[np.abs(windows[..., 0, 0] - patch[0, 0]) < 0.05]
    return (np.abs(candidates - patch) < 0.05).all((1, 2)).any()


def test_unaugmented_patches_are_crops_biased_toward_the_body():
    patches = np.asarray(sample_patches(jax.random.key(0), HU, 8, 300, False))
    assert all(map(is_crop, patches[:20]))
    assert np.mean(patches > -500) > 1.5 * np.mean(HU > -500)


def test_a_fifth_of_augmented_patches_are_unfiltered():
    # Fat gets no lesions.
    fat = np.minimum(HU, -60) - 20 * np.random.default_rng(0).random(HU.shape, np.float32)
    patches = np.asarray(sample_patches(jax.random.key(0), fat, 8, 120, True))
    orientations = [[np.rot90(q, k) for q in (p, p.T) for k in range(4)] for p in patches]
    fraction = np.mean(
        [any(is_crop(oriented, fat) for oriented in candidates) for candidates in orientations]
    )
    assert 0.09 < fraction < 0.33  # Three standard deviations.


@pytest.mark.parametrize("scale", [0.6, 1.0, 1.4])
def test_zoom_preserves_the_phase_and_amplitude_of_a_sinusoid(scale):
    def compute_sinusoid(rows, columns):
        return 100 * np.cos(2 * np.pi * (0.12 * rows + 0.1 * columns)).astype(np.float32)

    actual = crop_and_zoom(compute_sinusoid(*np.ogrid[:90, :70]), np.array([60, 31]), scale, 16)
    offsets = (np.arange(16) - 7.5) / scale - 0.5
    expected = compute_sinusoid(60 + offsets[:, None], 31 + offsets)
    np.testing.assert_allclose(actual, expected, atol=4)  # Linear interpolation would lose 11.


def test_noise_reduction_preserves_edges():
    clean = np.where(np.arange(64) < 32, -100.0, 150.0) * np.ones((64, 1), np.float32)
    noisy = clean + np.random.default_rng(0).normal(0, 20, clean.shape)
    error = np.asarray(jax.jit(augmentation.reduce_noise)(noisy, 0.8)) - clean
    assert error.std() < 9
    assert np.abs(error.mean(0)).max() < 8  # An unweighted mean filter would give 76.


def test_lesions_have_low_contrast_of_either_sign_and_exclude_fat():
    hu = np.where(np.arange(104) < 70, 60.0, -100.0) * np.ones((104, 1), np.float32)
    add = jax.jit(jax.vmap(augmentation.add_lesions, (0, None)))
    added = np.asarray(add(jax.random.split(jax.random.key(0), 50), hu)) - hu
    assert not added[:, :, 73:].any()
    assert 0.03 < np.mean(added > 15) < 0.09
    assert 0.03 < np.mean(added < -15) < 0.09


def test_metal_uses_both_the_12_bit_and_the_extended_scale():
    add = jax.jit(jax.vmap(augmentation.add_metal, (0, None)))
    patches = np.asarray(add(jax.random.split(jax.random.key(0), 100), np.zeros((64, 64))))
    peaks = patches.max((1, 2))
    assert 0.2 < np.mean(peaks == 3071) < 0.6
    assert 0.2 < np.mean(peaks > 3071) < 0.6
    assert patches[peaks == 3071].min() == -1024 > patches.min()


def test_sampled_correlated_noise_matches_its_level_map():
    def compute_relative_std(key):
        noise_model, noise = correlated_noise.sample_correlated_noise(
            key, jax.random.normal(key, (96, 96))
        )
        return (noise / noise_model.level).std()

    stds = jax.jit(jax.vmap(compute_relative_std))(jax.random.split(jax.random.key(0), 30))
    np.testing.assert_allclose(stds, 1, atol=0.1)
    assert abs(stds.mean() - 1) < 0.015
