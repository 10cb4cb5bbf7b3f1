"""Differentiable statistics of a sample, and sets of them.

A statistic maps a batch `[B, ...]` to `[B]` or `[B, k]`, each sample on its own. The signal
statistics work along the last axis, so each channel of `[B, C, L]` gets its own.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, product
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from pcgan import structure
from pcgan.errors import InputError, format_error
from pcgan.structure import field_increments, increments, minkowski, sparsity, total

Statistic: TypeAlias = Callable[[Tensor], Tensor]


def columns(x: Tensor) -> Tensor:
    """Every value of a sample: `[B, ...]` to `[B, values]`."""
    return x if x.ndim == 2 else x.reshape(len(x), -1)


def spectrum(x: Tensor) -> Tensor:
    """The amplitudes |rfft(x)|: `[B, ..., L]` to `[B, ... × (L // 2 + 1)]`.

    >>> spectrum(torch.tensor([[1.0, 0.0, -1.0, 0.0]]))
    tensor([[0., 2., 0.]])
    """
    return columns(_compute_amplitudes(_as_signals(x, "spectrum"), 1))


def radial_spectrum(x: Tensor) -> Tensor:
    """The mean of |fft2(x)| on rings of equal frequency: `[B, ..., H, W]` to `[B, ... × rings]`.

    With n = min(H, W), ring r holds the frequencies that round to r / n cycles per pixel, for r
    up to n // 2.

    >>> radial_spectrum(torch.ones(1, 4, 6))
    tensor([[24.,  0.,  0.]])
    """
    if x.ndim < 3:
        raise InputError(f"radial_spectrum needs 2-D fields [B, H, W], not {list(x.shape)}")
    amplitudes = _compute_amplitudes(_promote_dtype(x), 2).flatten(-2)
    ring_count = min(x.shape[-2:]) // 2 + 1
    ring, weights = _assign_rings(*x.shape[-2:], like=amplitudes)
    sums = amplitudes.new_zeros(*x.shape[:-2], ring_count)
    return columns(sums.scatter_add(-1, ring.expand_as(amplitudes), amplitudes * weights))


def extrema(x: Tensor) -> Tensor:
    """The minimum and the maximum: `[B, ..., L]` to `[B, ... × 2]`.

    >>> extrema(torch.tensor([[3.0, -1.0, 2.0]]))
    tensor([[-1.,  3.]])
    """
    x = _as_signals(x, "extrema")
    return columns(torch.stack([x.min(-1).values, x.max(-1).values], -1))


def moments(x: Tensor) -> Tensor:
    """Mean, standard deviation, skewness and kurtosis: `[B, ..., L]` to `[B, ... × 4]`.

    The last three are 0 for a constant signal.

    >>> moments(torch.tensor([[1.0, 3.0]]))
    tensor([[2., 1., 0., 1.]])
    """
    x = _as_signals(x, "moments")
    mean = x.mean(-1, keepdim=True)
    # Dividing by the peak first keeps the powers in range, whatever the units.
    peak = (x - mean).detach().abs().amax(-1, keepdim=True)
    varies = peak > torch.finfo(x.dtype).tiny
    scaled = (x - mean) / peak.where(varies, 1)
    std = scaled.square().mean(-1, keepdim=True).where(varies, 1).sqrt()
    z_score = scaled / std
    squares = z_score * z_score  # the general power function is several times slower
    skewness, kurtosis = ((squares * each).mean(-1, keepdim=True) for each in (z_score, squares))
    return columns(torch.cat([mean, std * peak, skewness, kurtosis], -1))


def field_moments(x: Tensor) -> Tensor:
    """`moments` and `extrema` of each whole field: `[B, ..., H, W]` to `[B, ... × 6]`.

    >>> field_moments(torch.tensor([[[1.0, 3.0], [3.0, 1.0]]]))
    tensor([[2., 1., 0., 1., 1., 3.]])
    """
    if x.ndim < 3:
        raise InputError(f"field_moments needs 2-D fields [B, H, W], not {list(x.shape)}")
    values = x.reshape(-1, x.shape[-2] * x.shape[-1])
    return torch.cat([moments(values), extrema(values)], 1).reshape(len(x), -1)


BUILT_IN: dict[str, Statistic] = {
    statistic.__name__: statistic
    for statistic in (
        *(columns, spectrum, radial_spectrum, extrema, moments, field_moments),
        *(increments, field_increments, minkowski, total, sparsity),
    )
}
# By identity, since a user's callable need not be hashable.
_COMPONENT_NAMES = {
    id(extrema): ("min", "max"),
    id(moments): ("mean", "std", "skewness", "kurtosis"),
    id(field_moments): ("mean", "std", "skewness", "kurtosis", "min", "max"),
    id(increments): structure.INCREMENT_NAMES,
    id(field_increments): structure.FIELD_INCREMENT_NAMES,
    id(minkowski): structure.MINKOWSKI_NAMES,
}
_SPECTRAL_NDIM = {id(spectrum): 1, id(radial_spectrum): 2}


class StatisticSet:
    """Any number of statistics as one function from `[B, ...]` to `[B, S]`.

    Args:
        statistics: A callable, a built-in's name, or a list or dict of those.
        column_names: The names of the values of `columns`.

    >>> both = StatisticSet(["extrema", torch.nn.Identity()])
    >>> both.names(torch.zeros(5, 2))
    ['min', 'max', 'Identity[0]', 'Identity[1]']
    """

    def __init__(self, statistics: "Statistics", column_names: Sequence[str] | None = None) -> None:
        self.functions: dict[str, Statistic] = {}
        self.column_names = column_names
        if isinstance(statistics, StatisticSet):
            self.functions = statistics.functions
            self.column_names = column_names or statistics.column_names
        elif isinstance(statistics, Mapping):
            self.functions = {name: _resolve_statistic(entry) for name, entry in statistics.items()}
        else:
            is_sequence = isinstance(statistics, Sequence) and not isinstance(statistics, str)
            for function in map(_resolve_statistic, statistics if is_sequence else [statistics]):  # type: ignore[arg-type]
                name = getattr(function, "__name__", type(function).__name__).strip("<>")
                is_duplicate = name in self.functions
                self.functions[f"{name}_{len(self.functions)}" if is_duplicate else name] = function
        if not self.functions:
            raise InputError(f"statistics is {statistics!r}; pass at least one")

    def __call__(self, x: Tensor) -> Tensor:
        parts = [self.evaluate(name, x) for name in self.functions]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def evaluate(self, name: str, x: Tensor) -> Tensor:
        """Evaluate one member of the set as `[B, k]`, in float32 or float64."""
        function = self.functions[name]
        if function is columns:
            return columns(_promote_dtype(x))
        # A network that trains on a GPU is also evaluated on samples on the CPU, for scoring.
        z = function(_promote_dtype(x).to(_get_device(function) or x.device))
        if not isinstance(z, Tensor) or z.shape[:1] != x.shape[:1] or z.is_complex():
            actual = f"{z.dtype} {list(z.shape)}" if isinstance(z, Tensor) else type(z).__name__
            raise InputError(
                f"statistic {name!r} mapped a batch {list(x.shape)} to {actual}; "
                "it must return a real tensor with one row per sample"
            )
        return _promote_dtype(columns(z)).to(x.device)

    def names(self, x: Tensor) -> list[str]:
        """Return a name for each of the S values, given a few samples `x`."""
        names: list[str] = []
        for name, function in self.functions.items():
            count = self._evaluate_checked(name, x[:2]).shape[1]
            spectral_ndim = _SPECTRAL_NDIM.get(id(function))
            channels = range(math.prod(x.shape[1:-spectral_ndim]) if spectral_ndim else 1)
            if function is columns and self.column_names:
                names += self.column_names
            elif parts := _COMPONENT_NAMES.get(id(function)):
                pairs = product(range(count // len(parts)), parts)
                names += parts if count == len(parts) else [f"{part}[{c}]" for c, part in pairs]
            elif len(channels) > 1:
                indices = product(channels, range(count // len(channels)))
                names += [f"{name}[{c}, {i}]" for c, i in indices]
            else:
                names += [name] if count == 1 else [f"{name}[{i}]" for i in range(count)]
        return names

    @torch.no_grad()
    def _evaluate_checked(self, name: str, x: Tensor) -> Tensor:
        """`evaluate`, with an `InputError` for common mistakes in a user's function."""
        argument = _promote_dtype(x).clone()
        try:
            z = self.evaluate(name, argument)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"statistic {name!r} fails on a tensor {list(x.shape)} ({format_error(error)}); "
                "write it with torch operations, for samples along the first axis"
            ) from error
        if not torch.allclose(argument, _promote_dtype(x), rtol=0, atol=0, equal_nan=True):
            raise InputError(f"statistic {name!r} changes its input; write x = x - a for x -= a")
        return z


Statistics: TypeAlias = (
    str | Statistic | Sequence[str | Statistic] | Mapping[str, str | Statistic] | StatisticSet
)


def _get_device(function: Statistic) -> torch.device | None:
    if not isinstance(function, nn.Module):
        return None
    return next((x.device for x in chain(function.parameters(), function.buffers())), None)


def _resolve_statistic(statistic: str | Statistic) -> Statistic:
    if callable(statistic):
        return statistic
    if statistic not in BUILT_IN:
        raise InputError(
            f"unknown statistic {statistic!r}; pass a function or one of {', '.join(BUILT_IN)}"
        )
    return BUILT_IN[statistic]


def _promote_dtype(x: Tensor) -> Tensor:
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def _as_signals(x: Tensor, name: str) -> Tensor:
    if x.ndim < 2:
        raise InputError(f"{name} needs signals [B, ..., L], not {list(x.shape)}; use columns")
    return _promote_dtype(x)


class _Amplitudes(torch.autograd.Function):
    """|rfftn(x)| over the last axes.

    Autograd's own gradient takes a complex transform of twice the size, and is not finite
    where an amplitude is denormal.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, axes: int) -> Tensor:
        ctx.axes = tuple(range(-axes, 0))
        coefficients = torch.fft.rfftn(x, dim=ctx.axes)
        amplitudes: Tensor = coefficients.abs()
        ctx.save_for_backward(x, coefficients, amplitudes)
        return amplitudes

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        x, coefficients, amplitudes = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative needs the graph
            coefficients = torch.fft.rfftn(x, dim=ctx.axes)
        phases = coefficients * amplitudes.clamp_min(torch.finfo(x.dtype).tiny).reciprocal()
        # The inverse transform counts each coefficient that has a conjugate twice.
        weights = torch.ones(grad_output.shape[-1], dtype=x.dtype, device=x.device)
        weights[1 : (x.shape[-1] + 1) // 2] = 0.5
        gradient, sizes = phases * (grad_output * weights), x.shape[ctx.axes[0] :]
        return torch.fft.irfftn(gradient, sizes, ctx.axes, norm="forward"), None


_compute_amplitudes: Callable[[Tensor, int], Tensor] = _Amplitudes.apply


def _assign_rings(height: int, width: int, *, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ring of each flattened `rfft2` coefficient, and its weight in the ring's mean."""
    max_ring = min(height, width) // 2
    vertical = torch.fft.fftfreq(height, device=like.device)[:, None]
    horizontal = torch.fft.rfftfreq(width, device=like.device)
    ring = (min(height, width) * torch.hypot(vertical, horizontal)).round().long()
    has_conjugate = (horizontal > 0) & (horizontal < 0.5)  # these count for −f too
    weight = ((ring <= max_ring) * (1 + has_conjugate)).flatten().to(like.dtype)
    ring = ring.flatten().clamp_max(max_ring)
    totals = weight.new_zeros(max_ring + 1).scatter_add(0, ring, weight)
    return ring, weight / totals.clamp_min(1)[ring]
