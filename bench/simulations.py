"""Simulated signals and fields with structure that a spectrum does not show."""

import numpy as np
from scipy import ndimage


def simulate_pulses(count=8000, length=128, seed=0):
    """Noisy pulses with a fast rise and a slow decay at random times, one per 128 points."""
    rng = np.random.default_rng(seed)
    shape = count, max(1, length // 128), 1
    window = length // shape[1]
    time = (np.arange(window) - rng.uniform(0.1, 0.7, shape) * window).clip(0)
    decay_time = rng.uniform(0.05, 0.125, shape) * window
    pulses = rng.lognormal(0, 0.4, shape) * -np.expm1(-time / 1.5) * np.exp(-time / decay_time)
    return (pulses.reshape(count, -1) + rng.normal(0, 0.05, (count, length))).astype(np.float32)


def simulate_filaments(count=2000, side=32, seed=0):
    """Thin ridges along the zero contours of a smooth random field, with a little noise."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(count, side, side)), (0, 3, 3), mode="wrap")
    ridges = np.exp(-((field / (0.3 * field.std())) ** 2))
    return (ridges + rng.normal(0, 0.03, field.shape)).astype(np.float32)


def simulate_showers(count=4000, shape=(10, 8, 8), seed=0):
    """Sparse calorimeter showers `[count, layers, H, W]`, and the beam energy of each."""
    rng = np.random.default_rng(seed)
    energy = rng.uniform(10, 100, count)
    depth, y, x = np.meshgrid(*(np.arange(side) + 0.5 for side in shape), indexing="ij")
    peak, center_y, center_x = rng.normal(0, 0.5, (3, count, 1, 1, 1))
    peak = (np.log(energy).reshape(-1, 1, 1, 1) + peak) * shape[0] / 10
    radius = np.hypot(y - shape[1] / 2 - center_y, x - shape[2] / 2 - center_x)
    profile = depth**3 * np.exp(-3 * depth / peak - radius / (0.4 + 0.05 * depth))
    profile /= profile.sum((1, 2, 3), keepdims=True)
    deposits = rng.gamma(rng.poisson(profile * 4 * energy.reshape(-1, 1, 1, 1)) * 3.0)
    scale = energy * rng.beta(90, 10, count) / deposits.sum((1, 2, 3))
    return (deposits * scale.reshape(-1, 1, 1, 1)).astype(np.float32), energy
