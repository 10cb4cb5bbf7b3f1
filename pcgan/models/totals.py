"""The total of a non-negative sample where the condition nearly fixes it, as a beam energy does."""

from typing import Self

import torch
from torch import Tensor

from pcgan.models.components import solve_ridge
from pcgan.serialization import FittedModule, stored_as

_MIN_EXPLAINED_VARIANCE = 0.9
_KNOT_COUNT = 10  # per continuous column
_MIN_ROWS_PER_FEATURE = 10
_MAX_SCORE, _QUANTILE_COUNT = 3.0, 25
_RIDGE = 1e-4


class TotalModel(FittedModule):
    """log total = mean(condition) + spread(condition) × a residual with the data's quantiles.

    A flow sets each value on its own, so it spreads the total far wider than such data does.
    Both functions are piecewise linear in each continuous column, for each class.
    """

    knots: Tensor = stored_as("knots")  # [continuous columns, knots]
    mean_weights: Tensor = stored_as("mean_weights")
    spread_weights: Tensor = stored_as("spread_weights")  # of its logarithm
    quantiles: Tensor = stored_as("quantiles")  # at evenly spaced normal scores

    @classmethod
    def fit(cls, x: Tensor, labels: Tensor, continuous: Tensor) -> Self | None:
        """None unless the samples `x` are non-negative and the condition explains their totals."""
        totals = x.reshape(len(x), -1).double().sum(1)
        if not continuous.shape[1] or (x < -1e-3 * x.amax()).any() or not (totals > 0).all():
            return None
        # The last knot of each column is its lowest, so that one feature is the column itself.
        probabilities = torch.linspace(1, 0, _KNOT_COUNT + 1)[1:] ** 1.5
        knots = continuous.quantile(probabilities, dim=0).T.round(decimals=2)
        features = _expand_condition(torch.cat([labels, continuous], 1), knots).double()
        if len(x) < _MIN_ROWS_PER_FEATURE * features.shape[1]:
            return None
        mean_weights = solve_ridge(totals.log(), features, _RIDGE)
        residuals = totals.log() - features @ mean_weights
        if not residuals.var() < (1 - _MIN_EXPLAINED_VARIANCE) * totals.log().var():
            return None
        magnitudes = (residuals.abs() + residuals.abs().mean() / 2 + 1e-12).log()
        spread_weights = solve_ridge(magnitudes - magnitudes.mean(), features, 1.0)
        scores = torch.linspace(-_MAX_SCORE, _MAX_SCORE, _QUANTILE_COUNT, dtype=torch.float64)
        residuals = residuals / (features @ spread_weights).exp()
        return cls(
            knots=knots,
            mean_weights=mean_weights.to(x.dtype),
            spread_weights=spread_weights.to(x.dtype),
            quantiles=residuals.quantile(torch.special.ndtr(scores)).to(x.dtype),
        )

    def forward(self, x: Tensor, condition: Tensor, normal: Tensor) -> Tensor:
        """Scales each sample to the total that its standard normal value in `normal` selects."""
        features = _expand_condition(condition, self.knots).to(x.dtype)
        position = (normal[:, None].to(x.dtype) / _MAX_SCORE + 1) * ((_QUANTILE_COUNT - 1) / 2)
        fractions = (position - torch.arange(_QUANTILE_COUNT - 1, device=x.device)).clamp(0, 1)
        residuals = self.quantiles[0] + fractions @ (self.quantiles[1:] - self.quantiles[:-1])
        log_totals = (
            features @ self.mean_weights + (features @ self.spread_weights).exp() * residuals
        )
        totals = x.flatten(1).relu().sum(1)
        return x * (log_totals.exp() / totals.where(totals > 0, 1)).view(-1, *[1] * (x.ndim - 1))


def _expand_condition(condition: Tensor, knots: Tensor) -> Tensor:
    labels, continuous = condition.tensor_split([-len(knots)], 1)
    hinges = continuous[..., None] - knots
    hinges = torch.cat([hinges[..., :-1].relu(), hinges[..., -1:]], 2).flatten(1)
    ones = torch.ones_like(continuous[:, :1])
    return (
        torch.cat([ones, labels], 1)[..., None] * torch.cat([ones, hinges], 1)[:, None]
    ).flatten(1)
