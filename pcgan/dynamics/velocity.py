"""Flow maps that integrate a sparse polynomial velocity, which needs the least data."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pcgan.dynamics.arrays import Array
from pcgan.dynamics.bases import Polynomial, Velocity, list_monomials
from pcgan.dynamics.networks import Regressor
from pcgan.dynamics.windows import Windows

_DEGREES = (2, 3, 5)
_MAX_FEATURES = 2200
_MAX_TERMS = 24  # for each coordinate
_MAX_DENSE_DIMENSION = 8
_MAX_OFFSET = 10  # in standard deviations; monomials about a more distant origin are collinear
_SUBSTEP_COUNTS = (1, 2, 4)
_MAX_ITERATIONS = 8
_MIN_GAIN = 0.9  # an iteration must lower the error by this factor, or it is the last


def fit_velocities(windows: Windows, regressor: Regressor) -> Iterator[Velocity]:
    """For each degree, about the origin or about the mean, whichever needs fewer terms."""
    columns, dimension = windows.list_varying_columns(), len(regressor.input_scale)
    mean = regressor.input_offset / regressor.input_scale
    for degree in _DEGREES:
        if math.comb(len(columns) + degree, degree) <= _MAX_FEATURES:
            factors = list_monomials(columns, degree, dimension)
            problems = [
                _SparseProblem(windows, factors, offset, regressor)
                for offset in (0 * mean, mean.where(mean.abs() < _MAX_OFFSET, 0))
            ]
            problem = min(problems, key=_SparseProblem.count_terms)
            yield from problem.refine(required_count=0)
            # Under noise, a weak damping is not significant in a window, but shapes a rollout.
            if windows.length > 1 and len(columns) <= _MAX_DENSE_DIMENSION:
                yield from problem.refine(required_count=1 + len(columns))


class _SparseProblem:
    """Regression of the increments on monomials of u + `offset`, under the trapezoid rule."""

    def __init__(
        self, windows: Windows, factors: Tensor, offset: Tensor, regressor: Regressor
    ) -> None:
        self.windows, self.factors, self.offset = windows, factors, offset
        self.output_to_input = regressor.compute_scale_ratio()
        basis, u = Polynomial(torch.empty(0, len(offset)), factors=factors), windows.inputs + offset
        next_u = u.addcmul(windows.increments, self.output_to_input)
        self.features = windows.average(
            basis.compute_features(u).lerp_(basis.compute_features(next_u), 0.5)
        )
        self.gram = self.features.T @ self.features
        self.targets = windows.average(windows.increments)

    def count_terms(self) -> int:
        return int(self._select_terms(self.targets, 0).count_nonzero())

    def refine(self, required_count: int) -> Iterator[Velocity]:
        """Repeats the regression with the trapezoid rule's error removed from its targets.

        Yields a velocity for each count of substeps, as long as more of them halve the error.
        The first `required_count` monomials are always among its terms.
        """
        windows, min_error = self.windows, math.inf
        weight = self._select_terms(self.targets, required_count)
        for substep_count in _SUBSTEP_COUNTS:
            previous_error, best = min_error, None
            for iteration in range(_MAX_ITERATIONS):
                velocity = self._create_velocity(weight, substep_count)
                residuals = windows.average(windows.increments - velocity(windows.inputs))
                if not math.isfinite(error := float(residuals.norm())):
                    break
                has_converged = iteration > 0 and error > _MIN_GAIN * min_error
                if error < min_error:
                    min_error, best = error, velocity
                if has_converged:
                    break
                weight = self._select_terms(self.features @ weight + residuals, required_count)
            if best is None or min_error > previous_error / 2:
                return
            yield best

    def _create_velocity(self, weight: Tensor, substep_count: int) -> Velocity:
        is_used = weight.any(1)
        is_used[0] = True  # so that the basis is never empty
        return Velocity(
            weight[is_used],
            factors=self.factors[:, is_used],
            offset=self.offset,
            output_to_input=self.output_to_input,
            substep_count=torch.tensor(substep_count),
        )

    def _select_terms(self, targets: Tensor, required_count: int) -> Tensor:
        # What the best of so many irrelevant features would gain, as a fraction of the error.
        min_gain = (2 * math.log(len(self.gram)) + 2) / self.windows.independent_count
        columns = zip(targets.T @ self.features, targets.square().sum(0).tolist(), strict=True)
        gram = self.gram.numpy()
        weights = [
            _fit_stepwise(gram, each.numpy(), total, min_gain, required_count)
            for each, total in columns
        ]
        return torch.from_numpy(np.stack(weights, 1))


def _fit_stepwise(
    gram: Array, products: Array, total: float, min_gain: float, required_count: int
) -> Array:
    """Sparse least squares from XᵀX, Xᵀy and yᵀy: forward selection, then backward elimination.

    A term stays if it lowers the squared error by at least the fraction `min_gain`, or is one of
    the first `required_count`.
    """
    selected: list[int] = []
    cholesky, weight = np.zeros((0, len(gram))), np.zeros(len(gram))
    # Of the parts of the features and of y that are orthogonal to the selected features.
    norms, remainders, error = gram.diagonal(), products, total
    for _ in range(_MAX_TERMS):
        is_independent = norms > 1e-10 * gram.diagonal()
        gains = remainders**2 / np.where(is_independent, norms, np.inf)
        required = np.flatnonzero(is_independent[:required_count])
        index = int(required[0] if len(required) else gains.argmax())
        # A lower threshold than below, since some terms only help together with a later one.
        if not len(required) and gains[index] <= max(min_gain / 4 * error, 1e-15 * total):
            break
        row = (gram[index] - cholesky[:, index] @ cholesky) / np.sqrt(norms[index])
        remainders = remainders - row * remainders[index] / row[index]
        norms, error, cholesky = norms - row**2, error - gains[index], np.vstack([cholesky, row])
        selected.append(index)
    while selected:
        system = gram[np.ix_(selected, selected)]
        solution = np.linalg.solve(system, products[selected])
        losses = solution**2 / np.linalg.inv(system).diagonal()
        losses[np.less(selected, required_count)] = np.inf
        if losses.min() > max(min_gain * error, 1e-15 * total):
            weight[selected] = solution
            break
        del selected[losses.argmin()]
    return weight
