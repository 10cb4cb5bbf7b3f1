"""The support of the data: bounds, point masses at them, quantisation and constant positions."""

from typing import Self

import torch
from torch import Tensor

from pcgan.data import Dataset, Kind
from pcgan.data.schema import Schema
from pcgan.loss.screening import estimate_precision
from pcgan.preprocessing.bounds import contract_samples, find_upper_bounds
from pcgan.serialization import FittedModule, stored_as

_MIN_POINT_MASS = 0.02  # the fraction of the values at an extreme that makes it a bound
_MAX_CENTERED_ZEROS = 0.1  # of the values
_MIN_CONTRACTED_STD = 0.97
_MAX_LEVELS = 2**14  # a finer quantisation is treated as continuous
_MAX_SEARCH_VALUES = 2**19
_MIN_VARYING_VALUES = 16  # fewer may lie on a lattice by chance


def get_pooled_axes(kind: Kind) -> tuple[int, ...]:
    """The axes of a batch along which values are of one quantity, in one unit."""
    return {"table": (0,), "signal": (0, -1), "field": (0, -2, -1)}[kind]


def select_dtype(rows: Tensor, kind: Kind) -> torch.dtype:
    """float32, unless that would lose the data's variation or overflow in a statistic."""
    axes = get_pooled_axes(kind)
    low, high = rows.amin(axes).double(), rows.amax(axes).double()
    magnitude, span = torch.maximum(low.abs(), high.abs()), high - low
    is_ill_scaled = (span > 0) & ((magnitude > 1e6) | (span < 1e-6) | (span < 1e-3 * magnitude))
    is_inexact = (span == 0) & (low.float() != low)
    return torch.float64 if (is_ill_scaled | is_inexact).any() else torch.float32


class SupportTransform(FittedModule):
    """Maps generated values onto the support of each column or channel.

    >>> from pcgan.data import as_dataset
    >>> support = SupportTransform.fit(as_dataset([[0, 0.5], [0, 1.5], [3, 2.5], [1, 0.1]]))
    >>> support(torch.tensor([[-0.7, -0.25], [1.8, 4.0]]))
    tensor([[0.0000, 0.2500],
            [2.0000, 4.0000]])
    """

    low: Tensor = stored_as("low")
    high: Tensor = stored_as("high")
    is_non_negative: Tensor = stored_as("is_non_negative")
    is_integer: Tensor = stored_as("is_integer")
    step: Tensor = stored_as("step")  # of the quantisation, or 0
    origin: Tensor = stored_as("origin")  # one of the quantisation's levels
    # A coarser step between the values of one sample, as after subtracting its baseline, or 0.
    relative_step: Tensor = stored_as("relative_step")
    std: Tensor = stored_as("std")
    # The rest exist only for signals and fields that need them.
    limits: Tensor | None = stored_as("limits")  # [2, ...]: bounds that few or no values lie on
    reflects: Tensor = stored_as("reflects")  # the same shape: whether no values do
    pivot: Tensor | None = stored_as("pivot")  # toward which a sample beyond them is contracted
    constants: Tensor | None = stored_as("constants")  # [1, *shape], NaN where the data varies
    is_centered: Tensor | None = stored_as("is_centered")  # whether each sample's median is 0

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        for name in {"limits", "pivot", "constants", "is_centered"} - buffers.keys():
            self.register_buffer(name, None)
        self.is_bounded = bool((self.low.isfinite() | self.high.isfinite()).any())
        # Reflection, unlike clamping, makes no zeros where the data has none.
        self.needs_reflection = bool((self.is_non_negative & self.low.isinf()).any())
        self.has_relative_step = bool(self.relative_step.any())
        self.is_quantized = self.has_relative_step or bool(self.step.any())

    @classmethod
    def fit(
        cls, data: Dataset, dtype: torch.dtype = torch.float32, is_projected: bool = False
    ) -> Self:
        """If a function such as `max_abs` follows, `is_projected` leaves the limits to it."""
        axes = get_pooled_axes(data.kind)
        rows = torch.from_numpy(data[:])
        low, high = rows.amin(axes, keepdim=True), rows.amax(axes, keepdim=True)
        min_count = max(2, _MIN_POINT_MASS * rows.numel() / low.numel())
        low_count, high_count = ((rows == x).sum(axes, keepdim=True) for x in (low, high))
        is_integer = (rows == rows.round()).all(axes, keepdim=True)
        # Every large float is an integer, which says nothing about the data.
        if is_integer.any():
            is_exact = (rows != 0) & (rows.abs() < 1 / torch.finfo(rows.dtype).eps)
            is_integer &= is_exact.any(axes, keepdim=True)
        step, origin, relative_step = find_quantization(rows, axes)
        step = step.round().clamp_min(1).where(is_integer, step)
        has_mass = torch.stack([low_count, high_count]) >= min_count
        optional = {}
        if data.kind != "table":
            optional = _fit_constants(rows, dtype) | _fit_centering(rows, low.shape)
            optional |= {} if is_projected else _fit_limits(rows, axes, has_mass, dtype)
        return cls(
            **optional,
            low=low.where(has_mass[0], -torch.inf).to(dtype),
            high=high.where(has_mass[1], torch.inf).to(dtype),
            is_non_negative=low >= 0,
            is_integer=is_integer,
            step=step.to(dtype),
            origin=origin.where(step > 0, 0).to(dtype),  # it is one row's value
            relative_step=relative_step.to(dtype),
            std=rows.double().std(axes, correction=0, keepdim=True).to(dtype),
        )

    @classmethod
    def from_schema(cls, schema: Schema, rows: Tensor) -> Self:
        """Only the bounds and what a projection needs, since a `TableTransform` does the rest."""
        shape, zeros = (1, *rows.shape[1:]), torch.zeros_like(rows[:1])
        extremes = [c.values or (c.low, c.high, *c.point_masses) for c in schema.columns]
        is_discrete = [c.is_categorical or c.type == "integer" for c in schema.columns]
        return cls(
            low=rows.new_tensor([*map(min, extremes)]).view(shape),
            high=rows.new_tensor([*map(max, extremes)]).view(shape),
            is_non_negative=zeros.bool(),
            is_integer=torch.tensor(is_discrete).view(shape),
            **dict.fromkeys(("step", "origin", "relative_step"), zeros),
            std=rows.double().std(0, correction=0, keepdim=True).to(rows.dtype),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self._subtract_median(x)
        if self.limits is not None and self.pivot is not None:
            x = contract_samples(x, self.limits, self.reflects, self.pivot)
        x = self.apply_bounds(x)
        if self.is_quantized:  # with a straight-through gradient
            x = self._restore_constants(self._quantize(x.detach()) + (x - x.detach()))
        return x

    def calibrate_limits(self, x: Tensor) -> None:
        """From now on contracts samples beyond the limits, if that hardly shrinks those of `x`.

        Reflecting single values suits any generator, but puts kinks into smooth samples.
        """
        if self.limits is not None and self.reflects.any():
            pivot = torch.zeros_like(self.low).clamp(*self.limits)
            contracted = contract_samples(x, self.limits, self.reflects, pivot)
            std, reference = (self.apply_bounds(y).var(0).sum().sqrt() for y in (contracted, x))
            self.pivot = pivot if std >= _MIN_CONTRACTED_STD * reference else None

    def apply_bounds(self, x: Tensor) -> Tensor:
        """`x` within the bounds, but not quantised: an exact constraint may lie between levels."""
        if self.needs_reflection:
            x = torch.where(self.is_non_negative & self.low.isinf(), x.abs(), x)
        if self.limits is not None:
            low, high = self.limits
            inside = x.clamp(low, high)
            is_reflected = (self.reflects[0] & (x < low)) | (self.reflects[1] & (x > high))
            x = (2 * inside - x).where(is_reflected, x).clamp(low, high)
        return self._restore_constants(x.clamp(self.low, self.high) if self.is_bounded else x)

    def get_projection_scale(self, x: Tensor) -> Tensor:
        """The unit in which a projection may move each value: 0 for one that must stay exact."""
        is_free = ~self.is_integer & (self.low < x) & (x < self.high) & (x != 0)
        return self.std * (is_free if self.constants is None else is_free & self.constants.isnan())

    def round_to_decimals(self, x: Tensor) -> Tensor:
        """`x` in float64, with 1.8 where float32 made a level 1.80000007."""
        scale = 10 ** (2 - self.step.to(x.device, torch.float64).log10().floor())
        decimal = (x * scale).round() / scale
        return decimal.where((decimal - x).abs() <= 4 * torch.finfo(x.dtype).eps * x.abs(), x)

    def _subtract_median(self, x: Tensor) -> Tensor:
        if self.is_centered is None:
            return x
        return x - _compute_medians(x.detach(), self.step.shape) * self.is_centered

    def _restore_constants(self, x: Tensor) -> Tensor:
        return x if self.constants is None else x.where(self.constants.isnan(), self.constants)

    def _quantize(self, x: Tensor) -> Tensor:
        if self.has_relative_step:
            x = _round_to_step(x, _get_first_value(x, self.step.shape), self.relative_step)
            x = self._subtract_median(x)
        x = _round_to_step(x, self.origin, self.step)
        x = x + self.step.maximum(self.relative_step) * (self.is_non_negative & (x < 0))
        if self.is_bounded:  # the outermost level must equal the bound exactly
            x = self.low.where(x < self.low + self.step / 2, x)
            x = self.high.where(x > self.high - self.step / 2, x)
        return x


def _fit_constants(rows: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    is_constant = (rows == rows[:1]).all(0, keepdim=True)
    constants = rows[:1].to(dtype).where(is_constant, torch.nan)
    return {"constants": constants} if is_constant.any() else {}


def _fit_centering(rows: Tensor, pooled_shape: torch.Size) -> dict[str, Tensor]:
    """Whether medians were subtracted. They are 0 also where many values are."""
    rows = rows[:: 1 + rows.numel() // _MAX_SEARCH_VALUES]
    magnitude = _compute_medians(rows.abs(), pooled_shape)
    is_centered = (_compute_medians(rows, pooled_shape).abs() <= 1e-6 * magnitude).all(0, True)
    zero_fraction = (rows == 0).reshape(len(rows), pooled_shape.numel(), -1).float().mean((0, 2))
    is_centered &= zero_fraction.view(pooled_shape) < _MAX_CENTERED_ZEROS
    return {"is_centered": is_centered} if is_centered.any() else {}


def _compute_medians(x: Tensor, pooled_shape: torch.Size) -> Tensor:
    """Of each signal or field, as NumPy defines them."""
    values = x.reshape(x.shape[0], pooled_shape.numel(), -1).sort().values
    count = values.shape[2]
    return ((values[..., count // 2] + values[..., (count - 1) // 2]) / 2).view(
        -1, *pooled_shape[1:]
    )


def _fit_limits(
    rows: Tensor, axes: tuple[int, ...], has_mass: Tensor, dtype: torch.dtype
) -> dict[str, Tensor]:
    """The bounds of the varying positions, where `has_mass` `[2, ...]` gives none."""
    is_varying = (rows != rows[:1]).any(0, keepdim=True)
    maxima = [(sign * rows).where(is_varying, -torch.inf).amax(axes[1:]) for sign in (-1, 1)]
    bounds, is_reached = find_upper_bounds(torch.stack(maxima, 1).flatten(1))
    limits = bounds.view_as(has_mass).where(
        ~has_mass & bounds.view_as(has_mass).isfinite(), torch.inf
    )
    if limits.isinf().all():
        return {}
    limits = torch.stack([0 - limits[0], limits[1]])
    return {"limits": limits.to(dtype), "reflects": ~is_reached.view_as(has_mass)}


def _round_to_step(x: Tensor, origin: Tensor, step: Tensor) -> Tensor:
    return torch.addcmul(origin, ((x - origin) / step).round(), step).where(step > 0, x)


def _get_first_value(x: Tensor, pooled_shape: torch.Size) -> Tensor:
    """The first value of each signal or field. For a table, `x` itself."""
    return x[tuple(map(slice, (None, *pooled_shape[1:])))]


def find_quantization(rows: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """The step, origin and relative step: estimated on a subset of `rows`, and verified on all."""
    shape, last_axes = rows.amax(axes, keepdim=True).shape, tuple(range(-len(axes), 0))
    chunks = rows.tensor_split(min(len(rows), 1 + rows.numel() // _MAX_SEARCH_VALUES))
    subset = rows[torch.randperm(len(rows))[: len(chunks[0])]]
    values, offsets = (
        x.movedim(axes, last_axes).reshape(shape.numel(), -1)
        for x in (subset.double(), subset.double() - _get_first_value(subset, shape))
    )
    tolerance = 4 * estimate_precision(subset) * values.abs().amax(1, keepdim=True)
    step, relative_step = (_estimate_step(x, tolerance).view(shape) for x in (values, offsets))
    origin = values.gather(1, values.abs().argmin(1, keepdim=True)).view(shape)
    for x in chunks:
        for spacing, start in ((step, origin), (relative_step, _get_first_value(x, shape))):
            if spacing.any():
                error = (_round_to_step(x, start, spacing) - x).abs().amax(axes, keepdim=True)
                spacing *= error <= 4 * tolerance.view(shape)
    return step, origin, relative_step.where(relative_step > 1.5 * step, 0)


def _estimate_step(values: Tensor, tolerance: Tensor) -> Tensor:
    """For each row, the step if its smallest gap is one step; 0 without evidence."""
    values = values.sort().values
    gaps = values.diff()
    min_gap = gaps.where(gaps > 2 * tolerance, torch.inf).amin(1, keepdim=True)
    level_count = (gaps / min_gap).round().sum(1, keepdim=True)
    step = (values[:, -1:] - values[:, :1]) / level_count
    varying_count = (values != values.median(1, keepdim=True).values).sum(1, keepdim=True)
    is_resolved = (step > 32 * tolerance) & (level_count <= _MAX_LEVELS)
    return step.where(is_resolved & (varying_count >= _MIN_VARYING_VALUES), 0)
