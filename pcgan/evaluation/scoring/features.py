"""The high-level features behind F1 and V_f. They need no gradient."""

import torch
from torch import Tensor

from pcgan.data import Dataset, Kind
from pcgan.errors import InputError
from pcgan.stats import Statistic, Statistics, StatisticSet

ICECUBE = "icecube"


def compute_energy(x: Tensor) -> Tensor:
    """Σ|rfft(x)|² along the last axis, by Parseval's theorem.

    >>> compute_energy(torch.tensor([[1.0, 0.0, -1.0, 0.0]]))
    tensor([4.])
    """
    length = x.shape[-1]
    unpaired = x.sum(-1).square()
    if length % 2 == 0:
        unpaired += (x[..., ::2].sum(-1) - x[..., 1::2].sum(-1)).square()
    return (length * x.square().sum(-1) + unpaired) / 2


def count_sign_changes(x: Tensor) -> Tensor:
    """Count the negative products of adjacent values.

    >>> count_sign_changes(torch.tensor([[1.0, -1.0, 0.0, 1.0]]))
    tensor([1.])
    """
    return (x[..., 1:] * x[..., :-1]).sign_().clamp_max_(0).sum(-1).abs()


def compute_gradient_norm(x: Tensor) -> Tensor:
    """The mean norm of a field's gradient, by forward differences."""
    corner = x[..., :-1, :-1]
    return torch.hypot(x[..., 1:, :-1] - corner, x[..., :-1, 1:] - corner).mean((-2, -1))


_SIGNAL_FEATURES: dict[str, Statistic] = {
    "mean": lambda x: x.mean(-1),
    "mean |x|": lambda x: x.abs().mean(-1),
    "max − min": lambda x: x.amax(-1) - x.amin(-1),
    "energy": compute_energy,
    "zero crossings": count_sign_changes,
    "turning points": lambda x: count_sign_changes(x.diff()),
}
_FIELD_FEATURES: dict[str, Statistic] = {
    "mean": lambda x: x.mean((-2, -1)),
    "std": lambda x: x.std((-2, -1), correction=0),
    "min": lambda x: x.amin((-2, -1)),
    "max": lambda x: x.amax((-2, -1)),
    "gradient size": compute_gradient_norm,
}
_DEFAULTS: dict[Kind, Statistics] = {
    "table": "columns",
    "signal": _SIGNAL_FEATURES,
    "field": _FIELD_FEATURES,
}


def select_features(data: Dataset, features: Statistics | None = None) -> StatisticSet:
    """Return `features`, or else the defaults for the kind of `data`, one set per channel."""
    if features == ICECUBE:
        if len(data.shape) not in (2, 3):
            raise InputError(f"features='icecube' needs signals, not shape {list(data.shape)}")
        features = {name: feature for name, feature in _SIGNAL_FEATURES.items() if name != "mean"}
    elif features is None:
        features = _DEFAULTS[data.kind]
    return StatisticSet(features, data.columns)
