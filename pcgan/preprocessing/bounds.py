"""Hard bounds of signals and fields: telling one from the end of a tail, and keeping to it."""

import torch
from torch import Tensor

_MIN_TAIL_ROWS, _MAX_TAIL_ROWS = 20, 400
_MAX_TAIL_INDEX = -0.25  # a normal tail looks like −0.2 or more, and a uniform one has −1
_MIN_SATURATED_FRACTION, _MIN_SATURATED_ROWS = 0.02, 8
_GAP_ALLOWANCE = 6  # how far beyond the largest value a bound may lie, in expected gaps
# A contracted sample's margin from the bound: over its excess, and over the bound's range.
_MARGIN_SLOPE, _MAX_MARGIN = 0.1, 0.05


def find_upper_bounds(maxima: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's bound or infinity, and whether rows reach it, from `maxima` `[rows, C]`.

    The largest maxima follow a generalised Pareto distribution, whose index is clearly negative
    only if they crowd against a bound. That bound is the shortest decimal just beyond them.

    >>> quantiles = torch.linspace(0.001, 0.999, 500)[:, None]
    >>> find_upper_bounds(torch.cat([3 * quantiles, torch.special.ndtri(quantiles)], 1))[0]
    tensor([3., inf], dtype=torch.float64)
    """
    rounding, maxima = torch.finfo(maxima.dtype).eps, maxima.double()
    count = min(len(maxima) // 4, _MAX_TAIL_ROWS)
    tail = maxima.topk(count + 1, dim=0).values
    largest, excess = tail[0], tail[:-1] - tail[-1]
    bound = torch.full_like(largest, torch.inf)
    if count >= _MIN_TAIL_ROWS:
        index = 1 - excess.square().mean(0) / (2 * excess.var(0, correction=0))
        gap = excess[0] * count ** index.clamp(-1, 0)
        decimal = _find_shortest_decimal(largest - rounding * largest.abs(), _GAP_ALLOWANCE * gap)
        bound = decimal.where(index < _MAX_TAIL_INDEX - 3 / count**0.5, bound)
    # Rounding makes ties among crowded values too, but then more of them lie just below.
    tie_count = (maxima == largest).sum(0)
    near_count = (maxima >= largest - 64 * rounding * largest.abs()).sum(0)
    min_count = max(_MIN_SATURATED_ROWS, _MIN_SATURATED_FRACTION * len(maxima))
    is_reached = (tie_count >= min_count) & (2 * tie_count > near_count)
    return largest.where(is_reached, bound.nan_to_num(torch.inf, torch.inf)), is_reached


def contract_samples(x: Tensor, limits: Tensor, is_used: Tensor, pivot: Tensor) -> Tensor:
    """Scales each channel of each sample about `pivot`, so that it is within `limits` `[2, ...]`.

    Its extreme ends the further inside the further it was outside, so that no point mass forms.

    >>> limits, pivot = torch.tensor([-1.0, 1.0]).view(2, 1, 1), torch.zeros(1, 1)
    >>> contract_samples(torch.tensor([[0.5, 0.9], [-1.0, 2.0]]), limits, limits != 0, pivot)
    tensor([[ 0.5000,  0.9000],
            [-0.4833,  0.9667]])
    """
    offsets, ranges = x - pivot, limits - pivot
    slopes = (1 / ranges).where(is_used & (ranges != 0), 0)
    ratios = torch.maximum(offsets * slopes[0], offsets * slopes[1])
    peak = ratios.reshape(x.shape[0], pivot.numel(), -1).amax(2).view(-1, *pivot.shape[1:])
    excess = (peak - 1).relu()
    factor = (1 - excess / (1 / _MARGIN_SLOPE + excess / _MAX_MARGIN)) / (1 + excess)
    return torch.addcmul(x, offsets, factor - 1)


def _find_shortest_decimal(start: Tensor, width: Tensor) -> Tensor:
    """The number with the fewest digits in each interval from `start` to `start + width`."""
    units = 10 ** (width.log10().floor() + torch.arange(17.0)[:, None])
    candidates = (start / units).ceil() * units
    return candidates.gather(0, (candidates <= start + width).sum(0, True).clamp_min(1) - 1)[0]
