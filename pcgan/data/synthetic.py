"""The synthetic data of the pcGAN paper."""

import numpy as np
from numpy.typing import NDArray


def waves(n: int = 100_000, seed: int = 0) -> NDArray[np.float32]:
    """Generate `[n, 200]` signals ½ (sin ω₁t + sin ω₂t), with ω ~ |N(1, 1)| and t from 0 to 20.

    >>> waves(3).shape
    (3, 200)
    """
    frequencies = np.abs(np.random.default_rng(seed).normal(1, 1, (n, 2, 1)))
    time = np.linspace(0, 20, 200)
    signals = np.empty((n, len(time)), np.float32)
    for start in range(0, n, 1024):
        block = slice(start, start + 1024)
        signals[block] = np.sin(frequencies[block] * time).mean(1)
    return signals
