"""Detecting samples that repeat a training sample, verbatim or nearly."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcgan.data import Dataset
from pcgan.evaluation.scoring.categories import embed_rows
from pcgan.evaluation.scoring.frechet import iterate_flat_chunks
from pcgan.evaluation.scoring.neighbors import MAX_TREE_DIMENSION, build_index
from pcgan.evaluation.scoring.values import Array, Indices, StatisticValues

_MAX_BRUTE_FORCE_COST = 5e9  # training samples × queries × (dimensions + overhead)
_OVERHEAD = 128  # of selecting the nearest samples, in dimensions
_MIN_DIMENSION, _MAX_DIMENSION = 8, 48
_MAX_INDEX_VALUE_COUNT = 2**24
_MAX_MULTIPLICITY = 10

Hashes = NDArray[np.uint64]


class Matches(NamedTuple):
    """Each sample's distance to the nearest training sample over that to the next one.

    A copy is much nearer to one; a smooth or typical sample is near to many. The ratio is 0 for a
    verbatim copy, and infinite if the sample is so frequent in the training data that it is no
    copy of any one row.
    """

    fake: Array
    training: Array  # of random training samples, each left out in turn
    held_out: Array
    verbatim_count: int  # of the generated samples that equal any training sample
    cross_pair_count: int  # of samples that occur exactly twice: in training and in generated data,
    fake_pair_count: int  # and both times in generated data
    duplicate_fraction: float  # of the training samples that equal another
    is_continuous: bool  # whether two columns each have hardly any repeated value


def match_samples(
    training: Dataset,
    fake: Dataset,
    held_out: Dataset | None,
    reference_rows: Indices,
) -> Matches:
    """Search `training` for all of `fake` and `held_out`, and for its own `reference_rows`."""
    query_count = len(fake) + len(reference_rows) + (len(held_out) if held_out else 0)
    embedding = _Embedding(training, query_count)
    sets = [fake, training.subset(reference_rows), *([held_out] if held_out else [])]
    chunks = [chunk for data in sets for chunk in embedding.iterate_chunks(data)]
    hashes, queries = (np.concatenate(parts) for parts in zip(*chunks, strict=True))
    squares, training_hashes = _search_distinct(embedding.iterate_chunks(training), queries)
    distinct, multiplicities = np.unique(training_hashes, return_counts=True)
    indices = distinct.searchsorted(hashes).clip(max=len(distinct) - 1)
    twin_counts = np.where(distinct[indices] == hashes, multiplicities[indices], 0)

    own = slice(len(fake), len(fake) + len(reference_rows))
    twin_counts[own] -= 1
    squares[own, :2] = squares[own, 1:]
    with np.errstate(invalid="ignore"):
        ratios = np.sqrt(np.nan_to_num(squares[:, 0] / squares[:, 1], nan=1)).clip(1e-300)
    # Oversampled data repeats every row, which leaves each as identifying as before.
    max_multiplicity = np.clip(2 * np.median(multiplicities), 2, _MAX_MULTIPLICITY)
    ratios[twin_counts > 0] = np.where(twin_counts > max_multiplicity, np.inf, 0)[twin_counts > 0]

    _, first, fake_counts = np.unique(hashes[: len(fake)], return_index=True, return_counts=True)
    return Matches(
        fake=ratios[: own.start],
        training=ratios[own],
        held_out=ratios[own.stop :],
        verbatim_count=int(np.count_nonzero(twin_counts[: len(fake)])),
        cross_pair_count=int(np.sum((fake_counts == 1) & (twin_counts[first] == 1))),
        fake_pair_count=int(np.sum((fake_counts == 2) & (twin_counts[first] == 0))),
        duplicate_fraction=float(multiplicities[multiplicities > 1].sum() / len(training)),
        is_continuous=embedding.is_continuous,
    )


class _Embedding:
    """Maps samples to hashes, and to points with as many dimensions as the search can afford."""

    def __init__(self, training: Dataset, query_count: int) -> None:
        rng = np.random.default_rng(0)
        sample = np.concatenate(list(iterate_flat_chunks(training.subsample(512))))
        size = sample.shape[1]
        repeat_rates = 1 - (np.diff(np.sort(sample, 0), axis=0) > 0).mean(0)
        self.is_continuous = bool(np.count_nonzero(repeat_rates < 0.01) >= 2)
        labels = [column.labels for column in training.formats or ()]
        is_typed = len(labels) == size and training.kind == "table"
        self._is_categorical = np.array([is_typed and bool(labels[i]) for i in range(size)])
        if training.kind == "table":
            self._mean, std = StatisticValues([""] * size, sample.T).moments
            self._scale = np.where(std > 1e-12 * np.abs(self._mean), std, 1)
        else:
            self._mean, self._scale = sample.mean(0), np.sqrt(sample.var(0).mean()) or np.ones(1)
        self._multipliers = rng.integers(2**64, size=size, dtype=np.uint64) | np.uint64(1)
        size += int(self._is_categorical.sum())
        dimension = int(_MAX_BRUTE_FORCE_COST / len(training) / query_count) - _OVERHEAD
        if dimension <= MAX_TREE_DIMENSION:
            dimension = _MIN_DIMENSION
        # A random projection keeps a near copy near, and affects every set alike.
        is_reduced = size > 1.5 * (dimension := min(dimension, _MAX_DIMENSION))
        self._projection = rng.normal(size=(size, dimension)) if is_reduced else None

    def iterate_chunks(self, data: Dataset) -> Iterator[tuple[Hashes, Array]]:
        for rows in iterate_flat_chunks(data):
            points = embed_rows(rows, self._mean, self._scale, self._is_categorical)
            points = points if self._projection is None else points @ self._projection
            # Values are rounded to float32's precision, so that a copy in that type is verbatim.
            rows += 0.0  # −0 becomes 0
            np.copyto(rows, np.nan, where=np.isnan(rows))
            bits = (rows.view(np.uint64) + np.uint64(2**28)) >> np.uint64(29)
            yield bits @ self._multipliers, points.clip(-1e100, 1e100)


def _search_distinct(
    chunks: Iterator[tuple[Hashes, Array]], queries: Array
) -> tuple[Array, Hashes]:
    """Return the squared distances to the 3 nearest distinct samples, and every sample's hash."""
    squares, seen = np.full((len(queries), 3), np.inf), np.empty(0, np.uint64)
    while True:
        block, value_count = [], 0
        for chunk in chunks:
            block.append(chunk)
            if (value_count := value_count + chunk[1].size) >= _MAX_INDEX_VALUE_COUNT:
                break
        if not block:
            return squares, seen
        hashes, points = (np.concatenate(parts) for parts in zip(*block, strict=True))
        distinct, rows = np.unique(hashes, return_index=True)
        if len(rows := rows[~np.isin(distinct, seen)]):
            nearest = build_index(points[rows]).nearest(queries, 3)
            squares = np.sort(np.c_[squares, nearest])[:, :3]
        seen = np.r_[seen, hashes]
