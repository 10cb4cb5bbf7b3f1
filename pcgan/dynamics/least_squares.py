"""Flow maps in closed form: polynomials and radial basis functions, by least squares."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pcgan.dynamics.arrays import subsample_rows
from pcgan.dynamics.bases import Basis, Polynomial, RadialBasis, list_monomials
from pcgan.dynamics.windows import Windows

_MAX_FEATURES, _MAX_DEGREE = 1024, 20
_CENTER_COUNTS = (16, 32, 64, 128, 256, 512)
_WIDTHS = (0.25, 0.6, 1.3, 3.0)  # in RMS distances of a state from the mean
_CLOUD_WEIGHTS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-8, 1e-11, 1e-14)
_RIDGE = 1e-6  # relative to the cloud's weight; it decides what the cloud leaves undetermined
_MIN_GAIN = 0.95  # more features must lower the validation error by this factor


@dataclass(frozen=True)
class LinearProblem:
    """Minimises |G(x) − x_next|² + w² |G(x̃) − G(x) − difference|², for several weights w.

    Attributes:
        x: States of the data, normalised like all else here.
        noisy_x: Their noisy copies x̃, which are the cloud.
        differences: What the increment at each x̃ should exceed that at x by.
    """

    training: Windows
    validation: Windows
    x: Tensor
    noisy_x: Tensor
    differences: Tensor

    def fit_polynomials(self) -> Iterator[Basis]:
        columns = self.training.list_varying_columns()
        counts = [math.comb(len(columns) + k, k) for k in range(1, _MAX_DEGREE + 1)]
        max_count = max(counts[0], min(_MAX_FEATURES, 4 * len(self.training.inputs)))
        counts = [count for count in counts if count <= max_count]
        dimension = self.training.inputs.shape[1]
        factors = list_monomials(columns, len(counts), dimension)
        return self._fit_nested(Polynomial(torch.empty(0, dimension), factors=factors), counts)

    def fit_radial_bases(self) -> Iterator[Basis]:
        inputs = self.training.inputs
        centers = _select_centers(subsample_rows(inputs, 4096), _CENTER_COUNTS[-1])
        counts = sorted({1 + inputs.shape[1] + min(k, len(centers)) for k in _CENTER_COUNTS})
        for width in inputs.square().sum(1).mean().sqrt() * torch.tensor(_WIDTHS).double():
            basis = RadialBasis(torch.empty(0), centers=centers / width, width=width)
            yield from self._fit_nested(basis, counts)

    def _fit_nested(self, basis: Basis, feature_counts: Sequence[int]) -> Iterator[Basis]:
        """The best count of leading features, for each lower cloud weight that improves on it.

        One QR factorisation solves for every count of leading features.
        """
        training, validation = (
            windows.average(
                torch.cat([basis.compute_features(windows.inputs), windows.increments], 1)
            )
            for windows in (self.training, self.validation)
        )
        size, cloud_size = feature_counts[-1], (self.noisy_x - self.x).norm().clamp_min(1e-30)
        cloud = basis.compute_features(self.noisy_x) - basis.compute_features(self.x)
        cloud = torch.cat([cloud, self.differences], 1) / cloud_size
        data = _update_factor(cloud.new_zeros(2 * [cloud.shape[1]]), training)
        data /= math.sqrt(len(training))
        ridge = _RIDGE * data.norm(dim=0).clamp_min(1e-6)
        penalty, min_error = _update_factor(ridge.diag(), cloud), math.inf
        for cloud_weight in _CLOUD_WEIGHTS:
            factor = _update_factor(data, cloud_weight * penalty, is_triangular=True)
            best_weight = None
            for count in feature_counts:
                weight = torch.linalg.solve_triangular(
                    factor[:count, :count], factor[:count, size:], upper=True
                )
                error = float((validation[:, :count] @ weight - validation[:, size:]).norm())
                if error < _MIN_GAIN * min_error:
                    min_error, best_weight = error, weight
            if best_weight is not None:
                yield basis.select_features(best_weight)


def _update_factor(factor: Tensor, rows: Tensor, is_triangular: bool = False) -> Tensor:
    """R of the QR factorisation of the triangular `factor` with `rows` appended."""
    from scipy.linalg.lapack import dtpqrt

    block_size = min(32, len(factor))
    result = dtpqrt(len(rows) * is_triangular, block_size, factor.numpy(), rows.numpy())[0]
    return torch.from_numpy(result)


def _select_centers(inputs: Tensor, max_count: int) -> Tensor:
    """Farthest-point sampling, so that every leading subset covers the data."""
    indices, distances = [], torch.full_like(inputs[:, 0], math.inf)
    for _ in range(min(max_count, len(inputs))):
        indices.append(int(distances.argmax()))
        distances = distances.minimum((inputs - inputs[indices[-1]]).square().sum(1))
    return inputs[indices]
