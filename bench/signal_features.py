"""Features for classifying signals and fields, independent of the package's own statistics."""

import numpy as np
from scipy import ndimage

LEVEL_QUANTILES = (0.5, 0.8, 0.95)


def compute_moments(x):
    """The mean, standard deviation, skewness, kurtosis, minimum and maximum of each sample."""
    x = x.reshape(len(x), -1)
    mean, std = x.mean(1), x.std(1)
    z = (x - mean[:, None]) / np.maximum(std, 1e-30)[:, None]
    return [mean, std, (z**2 * z).mean(1), ((z**2) ** 2).mean(1), x.min(1), x.max(1)]


def compute_increment_moments(x):
    """The standard deviation, skewness and kurtosis of first and second differences."""
    features = []
    for axis in range(1, x.ndim):
        y = np.moveaxis(x, axis, -1)
        for increments in (np.diff(y), np.diff(y, 2), y[..., 4:] - y[..., :-4]):
            features += compute_moments(increments)[1:4]
    return features


def measure_excursion_sets(x, levels):
    """The area, the perimeter and the component count above each level."""
    features = []
    for level in levels:
        inside = x > level
        edges = (np.diff(inside, axis=axis).reshape(len(x), -1).sum(1) for axis in range(1, x.ndim))
        counts = [ndimage.label(sample)[1] for sample in inside]
        features += [inside.reshape(len(x), -1).mean(1), sum(edges), np.array(counts)]
    return features


def measure_peaks(x):
    """The position of each signal's largest magnitude, and the relative values around it."""
    peak, rows = np.abs(x).argmax(1), np.arange(len(x))
    height = x[rows, peak] + 1e-30
    offsets = (-16, -4, -2, 2, 4, 16)
    return [peak, *(x[rows, (peak + k).clip(0, x.shape[1] - 1)] / height for k in offsets)]


def compute_features(x, real):
    """`[N, features]` for samples `x` of one channel. The levels are quantiles of `real`."""
    x = x.astype(np.float64)
    # Between two values, so that rounding errors cannot move a quantised value across a level.
    levels = np.quantile(real, LEVEL_QUANTILES) + 1e-3 * real.std()
    features = compute_moments(x) + compute_increment_moments(x)
    features += measure_peaks(x) if x.ndim == 2 else measure_excursion_sets(x, levels)
    return np.stack(features, 1)
