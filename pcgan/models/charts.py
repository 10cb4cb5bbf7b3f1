"""Polynomial charts of clusters that lie on a manifold of up to three dimensions."""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import pad

MAX_DIMENSION = 3
UNIFORM_BOUND = 3**0.5  # of a uniform variable of unit variance
_MIN_SPARE_ROWS = 5  # beyond a polynomial's number of terms
_ROWS_PER_WARP_TERM = 2.5
_CHART_RIDGE, _WARP_RIDGE = 0.003, 0.5
_NEGLIGIBLE_ERROR = 1e-3  # of a cluster's variance
_DIMENSION_PENALTY = 10  # the factor by which one more dimension must reduce the error
_MAX_GAP = 1.4  # between scores, or a chart would bridge two sheets of the manifold
_LATTICE_STEPS = (5**0.5 - 1) / 2, 2**0.5 - 1


class Charts(NamedTuple):
    """x = `expand_monomials`(z) @ coefficients, where z = `expand_monomials`(u) @ warp.

    u is uniform in a cube, and the warp gives it the cluster's outline: beyond that, a polynomial
    leaves the manifold, which may also end there.
    """

    dimension: Tensor  # [K], or 0 for a cluster without a chart
    coefficients: Tensor  # [K, monomials, size]
    warp: Tensor  # [K, monomials, MAX_DIMENSION]
    residual: Tensor  # [K, n, size]


# The variables of each monomial. Those of the fourth degree need too many rows in three dimensions.
MONOMIALS = [
    variables
    for degree in range(5)
    for variables in combinations_with_replacement(range(MAX_DIMENSION - degree // 4), degree)
]
_FACTOR_INDICES = [[x[i] + 1 if i < len(x) else 0 for x in MONOMIALS] for i in range(4)]


def expand_monomials(z: Tensor) -> Tensor:
    """From `[..., MAX_DIMENSION]` to the value of each of `MONOMIALS`."""
    z = pad(z, (1, 0), value=1.0)
    first, second, third, fourth = (z[..., indices] for indices in _FACTOR_INDICES)
    return first * second * third * fourth


def select_charts(x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """Each cluster's dimension and degree `[K, 2]`, or zeros, and the error of that chart, or 1.

    The error is that of predicting left-out rows, as a fraction of the variance. It must be half
    that of a linear chart of the same dimension.

    Args:
        x: Centred clusters `[K, n, size]`.
        z: Their leading principal scores `[K, n, MAX_DIMENSION]`.
    """
    cluster_count, row_count, size = x.shape
    x, terms = x.double(), expand_monomials(z.double())
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-100)
    orders, errors = torch.zeros(cluster_count, 2, dtype=torch.int64), x.new_ones(cluster_count)
    costs = torch.full_like(errors, torch.inf)
    gaps = pad(z.sort(1).values.diff(dim=1), (0, 0, 0, 1)).amax(1)
    for dimension in range(1, min(MAX_DIMENSION, size - 1) + 1):
        penalty = _DIMENSION_PENALTY**dimension
        can_gain = costs > _NEGLIGIBLE_ERROR * penalty
        rows = (can_gain & (gaps[:, :dimension].amax(1) < _MAX_GAP)).nonzero()[:, 0]
        for degree in range(1, 5):
            indices = _select_monomials(dimension, degree)
            if len(indices) + _MIN_SPARE_ROWS > row_count:
                break
            error = _compute_left_out_error(terms[rows][..., indices], x[rows], dimension)
            if degree == 1:
                max_error = error / 2
            cost = (error + _NEGLIGIBLE_ERROR) * penalty
            is_better = (error < max_error) & (cost < costs[rows])
            better = rows[is_better]
            orders[better] = torch.tensor([dimension, degree])
            costs[better], errors[better] = cost[is_better], error[is_better]
    return orders, errors.float()


def fit_charts(x: Tensor, z: Tensor) -> Charts:
    """The arguments are those of `select_charts`."""
    orders, terms = select_charts(x, z)[0], expand_monomials(z.double())
    coefficients = terms.new_zeros(len(x), len(MONOMIALS), x.shape[2])
    warp = torch.eye(len(MONOMIALS))[:, 1 : 1 + MAX_DIMENSION].repeat(len(x), 1, 1)
    for dimension, degree in orders[orders[:, 0] > 0].unique(dim=0).tolist():
        rows = (orders == torch.tensor([dimension, degree])).all(1).nonzero()[:, 0]
        indices = _select_monomials(dimension, degree)
        inverse = _invert_terms(terms[rows][..., indices], dimension, _CHART_RIDGE)
        coefficients[rows[:, None], indices] = inverse @ x[rows].double()
        warp[rows, :, :dimension] = _fit_warp(z[rows, :, :dimension].double()).float()
    return Charts(orders[:, 0], coefficients.float(), warp, x - (terms @ coefficients).float())


def _select_monomials(dimension: int, degree: int) -> list[int]:
    return [
        i for i, x in enumerate(MONOMIALS) if len(x) <= degree and set(x) <= {*range(dimension)}
    ]


def _invert_terms(terms: Tensor, dimension: int, ridge: float) -> Tensor:
    """The matrix from outputs to coefficients, with a `ridge` on the non-linear ones."""
    penalty = 1e-9 + ridge * (torch.arange(terms.shape[-1]) > dimension).double()
    # Very sparse data makes the system singular; the result is not finite, and is not selected.
    inverse: Tensor = torch.linalg.solve_ex(terms.mT @ terms + penalty.diag(), terms.mT).result
    return inverse


def _compute_left_out_error(terms: Tensor, x: Tensor, dimension: int) -> Tensor:
    """The summed squared error of predicting each row from the others."""
    inverse = _invert_terms(terms, dimension, _CHART_RIDGE)
    errors: Tensor = torch.baddbmm(x, terms, inverse @ x, alpha=-1).norm(dim=2)
    return (errors / (1 - (terms * inverse.mT).sum(2))).square().sum(1)


def _fit_warp(z: Tensor) -> Tensor:
    """A polynomial fit to the optimal transport from a lattice in the cube to `z` `[K, n, d]`."""
    row_count, dimension = z.shape[1:]
    steps = torch.tensor([1 / row_count, *_LATTICE_STEPS], dtype=z.dtype)
    ranks = (torch.arange(row_count)[:, None] * steps % 1).argsort(0).argsort(0)
    lattice = ((2 * ranks.double() + 1) / row_count - 1) * UNIFORM_BOUND
    costs = (-lattice[:, :dimension] @ z.mT).numpy()
    matched = torch.stack([x[linear_sum_assignment(c)[1]] for x, c in zip(z, costs, strict=True)])
    degrees = (d for d in (3, 2) if math.comb(dimension + d, d) * _ROWS_PER_WARP_TERM <= row_count)
    indices = _select_monomials(dimension, next(degrees, 1))
    warp = z.new_zeros(len(z), len(MONOMIALS), dimension)
    inverse = _invert_terms(expand_monomials(lattice)[:, indices], dimension, _WARP_RIDGE)
    warp[:, indices] = inverse @ matched
    return warp
