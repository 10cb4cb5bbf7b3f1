"""The Fréchet distance between the first two moments of two sets of samples."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from pcgan.data import Dataset
from pcgan.evaluation.scoring.values import Array

MAX_DIMENSION = 4096


class Moments(NamedTuple):
    dimension: int  # of a whole sample; `mean` and `root` have at most MAX_DIMENSION columns
    mean: Array
    root: Array  # R with covariance RᵀR, and as few rows as are cheap to obtain

    @property
    def variance(self) -> float:
        """The trace of the covariance."""
        return float(np.linalg.norm(self.root)) ** 2 * self.dimension / len(self.mean)


def iterate_flat_chunks(data: Dataset) -> Iterator[Array]:
    """Yield samples as float64 rows, reduced to a fixed random subset of `MAX_DIMENSION` values."""
    dimension = data.sample_size
    columns = np.sort(np.random.default_rng(0).permutation(dimension)[:MAX_DIMENSION])
    # The default chunks of large samples have too few rows for fast matrix products.
    for chunk in data.chunks(min(1024, 2**23 // dimension) if dimension > 512 else None):
        flat = chunk.reshape(len(chunk), -1)
        yield np.asarray(flat.take(columns, 1) if len(columns) < dimension else flat, np.float64)


def compute_moments(data: Dataset, weight: Array | None = None) -> Moments:
    from scipy.linalg import blas, lapack

    count, dimension, chunks = len(data), data.sample_size, iterate_flat_chunks(data)
    weight = np.full(count, 1 / count) if weight is None else weight / weight.sum()
    correction = 1 / max(1 - weight @ weight, 0.5)  # Bessel's
    if count <= min(dimension, MAX_DIMENSION):
        x = np.concatenate(list(chunks))
        x -= (mean := x.mean(0))
        x -= (shift := weight @ x)
        x *= np.sqrt(correction * weight)[:, None]
        return Moments(dimension, mean + shift, x)
    first, start = next(chunks), 0
    origin = first.mean(0)  # near the mean, so that an offset causes no cancellation
    shift, covariance = np.zeros_like(origin), np.zeros(2 * origin.shape, order="F")
    for x in chain([first], chunks):
        chunk_weight, start = weight[start : start + len(x)], start + len(x)
        x -= origin
        shift += chunk_weight @ x
        x *= np.sqrt(chunk_weight)[:, None]
        covariance = blas.dsyrk(correction, x.T, 1, covariance, overwrite_c=True)
    covariance = blas.dsyr(-correction, shift, a=covariance, overwrite_a=True)
    factor, pivots, rank, _ = lapack.dpstrf(covariance, overwrite_a=True)  # Cholesky, any rank
    return Moments(dimension, origin + shift, factor.T[np.argsort(pivots), :rank].T)


def compute_frechet(real: Moments, fake: Moments, *, paper: bool = False) -> float:
    """d_F² = |μ − μ′|² + Tr(Σ + Σ′ − 2 √(ΣΣ′)). With `paper`, the trace counts once per dimension.

    Tr √(ΣΣ′) is the sum of the singular values of R R′ᵀ, which is real at any rank.

    >>> from pcgan.data import as_dataset
    >>> compute_frechet(*(compute_moments(as_dataset(x)) for x in ([-1, 0, 1], [1, 3, 5])))
    10.0
    """
    fraction = len(real.mean) / real.dimension
    cross_term = _compute_nuclear_norm(real.root @ fake.root.T) / fraction
    trace = max(0.0, real.variance + fake.variance - 2 * cross_term)
    mean_term = float(np.square(real.mean - fake.mean).sum()) / fraction
    return mean_term + trace * (real.dimension if paper else 1)


def _compute_nuclear_norm(matrix: Array) -> float:
    from scipy.linalg import eigvalsh

    if min(matrix.shape) <= 256:
        return float(np.linalg.svdvals(matrix).sum())
    # Several times faster, and the digits that squaring loses are far below sampling noise.
    wide = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    wide /= (scale := float(np.linalg.norm(wide, np.inf)) or 1)
    eigenvalues = eigvalsh((wide @ wide.T).T, overwrite_a=True, check_finite=False)
    return scale * float(np.sqrt(eigenvalues.clip(0)).sum())
