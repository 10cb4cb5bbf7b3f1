"""An exact k-d tree that searches for a block of nearby queries at once, so that it vectorizes.

SciPy's tree takes one query at a time, and is several times slower from about six dimensions up.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

from pcgan.evaluation.scoring.values import Array
from pcgan_kernels.numba_backend.compiler import compile_entry_point

_MAX_LEAF_SIZE = 192
_BLOCKS_PER_TASK = 16


class Tree:
    """A balanced tree over `[N, D]` points. Node i has the children 2i + 1 and 2i + 2.

    >>> Tree(np.arange(5.0)[:, None]).nearest(np.array([[1.0]]), 3)
    array([[0., 1., 1.]])
    """

    def __init__(self, points: Array) -> None:
        # Boxes along the principal axes fit correlated points more tightly.
        sample = points[:: 1 + len(points) // 4096]
        sample = sample - sample.mean(0)
        axes = np.linalg.eigh(sample.T @ sample).eigenvectors
        self._rotation = np.pad(axes, [(0, 0), (0, -len(axes) % 4)])  # the kernel takes 4 at a time
        self._leaves, self._rows, self._split_axes = _partition_points(points @ self._rotation)
        self._low = _reduce_to_nodes(self._leaves.min(2), np.minimum)
        self._high = _reduce_to_nodes(self._leaves.max(2), np.maximum)
        self._point_count = len(points)

    def nearest(self, queries: Array, k: int) -> Array:
        """Return the squared distances to the k nearest points, `[Q, k]`, ascending."""
        return self._find_smallest(queries, np.zeros(self._point_count), k, threshold=math.inf)

    def query_coverage(self, queries: Array, radii_sq: Array, min_count: int) -> NDArray[np.bool_]:
        """Whether each query lies within the squared radius of at least `min_count` points."""
        return self._find_smallest(queries, radii_sq, min_count, threshold=0.0)[:, -1] < 0

    def _find_smallest(self, queries: Array, radii_sq: Array, k: int, threshold: float) -> Array:
        """Return the k smallest of distance² − radius², or any k under a finite `threshold`."""
        blocks, rows, _ = _partition_points(queries @ self._rotation)
        radii_sq = np.append(radii_sq, -np.inf)[self._rows]
        tree = self._leaves, self._low, self._high, self._split_axes
        radii = radii_sq, _reduce_to_nodes(radii_sq.max(1), np.maximum)
        results = np.where(rows < 0, -np.inf, threshold)[..., None].repeat(k, 2)

        def run_task(start: int) -> None:
            task = slice(start, start + _BLOCKS_PER_TASK)
            _search_blocks(blocks[task], *tree, *radii, threshold < math.inf, results[task])

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(run_task, range(0, len(blocks), _BLOCKS_PER_TASK)))
        smallest = np.empty((len(queries) + 1, k))
        smallest[rows] = results
        return smallest[:-1]


def _partition_points(points: Array) -> tuple[Array, NDArray[np.intp], NDArray[np.intp]]:
    """Split the points recursively at the median of their highest-variance axis.

    Returns:
        Blocks `[2ⁿ, D, size]`; each point's row `[2ⁿ, size]`, which is −1 for the padding that
        equalizes the blocks; and the axis that each node was split along.
    """
    count, dimension = points.shape
    levels = max(0, math.ceil(math.log2(count / _MAX_LEAF_SIZE)))
    rows = np.arange(-(-count // 2**levels) * 2**levels)
    points, split_axes = points[rows % count], np.zeros(2**levels, np.intp)
    for nodes in (2**level for level in range(levels)):
        groups, size = points.reshape(nodes, -1, dimension), len(rows) // nodes
        axes = split_axes[nodes - 1 : 2 * nodes - 1] = groups[:, :: size // 32].var(1).argmax(1)
        halves = groups[np.arange(nodes), :, axes].argpartition(size // 2)
        order = (halves + size * np.arange(nodes)[:, None]).ravel()
        points, rows = points.take(order, 0), rows[order]
    blocks = np.ascontiguousarray(points.reshape(2**levels, -1, dimension).swapaxes(1, 2))
    return blocks, np.where(rows < count, rows, -1).reshape(2**levels, -1), split_axes


def _reduce_to_nodes(leaf_values: Array, combine: np.ufunc) -> Array:
    levels = [leaf_values]
    while len(levels[0]) > 1:
        levels.insert(0, combine(levels[0][::2], levels[0][1::2]))
    return np.concatenate(levels)


@compile_entry_point(allocates=True)
def _search_blocks(
    blocks: Array,
    leaves: Array,
    low: Array,
    high: Array,
    split_axes: NDArray[np.intp],
    radii_sq: Array,
    max_radii_sq: Array,
    stop_early: bool,
    results: Array,
) -> None:
    """Lower the ascending `[blocks, size, k]` `results` to the smallest distance² − radius²."""
    leaf_count, dimension, leaf_size = leaves.shape
    _, size, k = results.shape
    stack = np.empty(64, np.intp)
    limits, box_distances, values = np.empty(size), np.empty(size), np.empty(leaf_size)
    for b in range(len(blocks)):
        block, best = blocks[b], results[b]
        for q in range(size):
            limits[q] = best[q, k - 1]
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node, active_count = stack[depth], 0
            for q in range(size):
                box_distances[q] = -max_radii_sq[node]
            for d in range(dimension):
                lower, upper = low[node, d], high[node, d]
                for q in range(size):
                    box_distances[q] += (block[d, q] - min(max(block[d, q], lower), upper)) ** 2
            for q in range(size):
                active_count += box_distances[q] < limits[q]
            leaf = node - (leaf_count - 1)
            if active_count and leaf < 0:  # the child on the block's side is searched first
                is_right = block[split_axes[node], size // 2] > high[2 * node + 1, split_axes[node]]
                stack[depth], stack[depth + 1] = 2 * node + 2 - is_right, 2 * node + 1 + is_right
                depth += 2
                continue
            for q in range(size if active_count else 0):
                limit, hit_count = limits[q], 0
                if box_distances[q] >= limit:
                    continue
                for p in range(leaf_size):
                    values[p] = -radii_sq[leaf, p]
                for d in range(0, dimension, 4):
                    w, x, y, z = block[d, q], block[d + 1, q], block[d + 2, q], block[d + 3, q]
                    for p in range(leaf_size):
                        values[p] += (
                            (leaves[leaf, d, p] - w) ** 2
                            + (leaves[leaf, d + 1, p] - x) ** 2
                            + (leaves[leaf, d + 2, p] - y) ** 2
                            + (leaves[leaf, d + 3, p] - z) ** 2
                        )
                for p in range(leaf_size):
                    hit_count += values[p] < limit
                for p in range(leaf_size if hit_count else 0):
                    if values[p] < limit:
                        slot = k - 1
                        while slot and best[q, slot - 1] > values[p]:
                            best[q, slot] = best[q, slot - 1]
                            slot -= 1
                        best[q, slot] = values[p]
                        limit = best[q, k - 1]
                limits[q] = -np.inf if stop_early and limit < limits[q] else limit
