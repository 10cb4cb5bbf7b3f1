"""Geometry for the page's SVG charts.

A report has hundreds of panels. As Matplotlib figures they would take longer than all the scores,
so only its ticks are used, and the template draws the paths.
"""

from dataclasses import dataclass, field

import numpy as np
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from numpy.typing import ArrayLike

from pcgan.evaluation.scoring.values import Array

WIDTH, LEFT, RIGHT = 320, 46, 310


class Scale:
    """Maps values from `low` to `high` onto pixels from `start` to `end`, clipping the rest.

    With a `linear_width`, the scale is logarithmic on both sides beyond that distance from 0.
    """

    def __init__(
        self,
        low: float,
        high: float,
        start: float,
        end: float,
        is_log: bool = False,
        linear_width: float = 0,
    ) -> None:
        self.start, self.end, self.is_log, self.linear_width = start, end, is_log, linear_width
        low, high = self._transform([low, high])
        margin = 0 if low < high else abs(low) / 2 or 1
        self.low, self.high = low - margin, high + margin
        self.ticks, self.multiplier = self._compute_ticks()

    def __call__(self, values: ArrayLike) -> Array:
        fraction = np.clip((self._transform(values) - self.low) / (self.high - self.low), 0, 1)
        return np.asarray(self.start + fraction * (self.end - self.start))

    def _transform(self, values: ArrayLike) -> Array:
        array = np.asarray(values, np.float64)
        if self.linear_width:
            return np.asarray(np.arcsinh(array / self.linear_width) / np.log(10))
        return np.log10(np.maximum(array, 1e-300)) if self.is_log else array

    def _compute_ticks(self) -> tuple[list[tuple[float, str]], str]:
        max_count = int(np.clip(abs(self.end - self.start) // 25, 2, 5))
        if self.linear_width:
            exponents = np.arange(max(-self.low, self.high) + 1)
            powers = 10 ** (np.floor(np.log10(self.linear_width)) + exponents)
            powers = np.r_[powers[1:], 3 * powers] if len(powers) <= 4 else powers[1:]
            ticks: list[tuple[float, str]] = []
            for value in [0, *np.c_[powers, -powers].ravel()]:
                pixel, is_inside = (
                    float(self(value)),
                    self.low <= self._transform(value) <= self.high,
                )
                if is_inside and all(abs(pixel - other) > 42 for other, _ in ticks):
                    ticks.append((pixel, _format_power(value)))
            return ticks, ""
        locator = MaxNLocator(max_count, steps=[1, 2, 5, 10], integer=self.is_log)
        candidates = locator.tick_values(self.low, self.high)
        positions = [t for t in candidates if self.low <= t <= self.high]
        if self.is_log:
            return [(float(self(10**t)), _format_power(10**t)) for t in positions], ""
        formatter = ScalarFormatter(useMathText=False, useLocale=False, usetex=False)
        formatter.set_powerlimits((-3, 5))
        formatter.create_dummy_axis()
        assert formatter.axis is not None
        formatter.axis.set_view_interval(self.low, self.high)
        labels = formatter.format_ticks(positions)
        multiplier = formatter.get_offset()
        ticks = [(float(self(t)), label) for t, label in zip(positions, labels, strict=True)]
        return ticks, f"×{multiplier}" if multiplier.startswith("1") else multiplier


def _format_power(value: float) -> str:
    mantissa, _, exponent = f"{value:.4g}".partition("e")
    return (f"{mantissa}e{int(exponent)}" if exponent else mantissa).replace("-", "−")


@dataclass
class Panel:
    """A pair of axes and what is drawn on them. Styles are CSS classes of the page."""

    x: Scale
    y: Scale
    x_label: str | None = ""  # None hides the tick labels too
    y_label: str = ""
    marks: list[tuple[str, str]] = field(default_factory=list)  # style and SVG path
    has_slanted_labels: bool = False

    def add_line(self, style: str, x: ArrayLike, y: ArrayLike) -> None:
        self.marks.append((style, "M" + " ".join(self._format_points(x, y))))

    def add_band(self, style: str, x: Array, low: Array, high: Array) -> None:
        outline = self._format_points(np.r_[x, x[::-1]], np.r_[low, high[::-1]])
        self.marks.append((style, "M" + " ".join(outline) + "z"))

    def add_points(self, style: str, x: ArrayLike, y: ArrayLike) -> None:
        self.marks.append((style, "".join(f"M{point}h0" for point in self._format_points(x, y))))

    def _format_points(self, x: ArrayLike, y: ArrayLike) -> list[str]:
        pixels = zip(self.x(x).tolist(), self.y(y).tolist(), strict=True)
        return [f"{a:.1f},{b:.1f}" for a, b in pixels]


@dataclass
class Chart:
    title: str
    panels: list[Panel]
    width: int = WIDTH

    @property
    def height(self) -> float:
        last = self.panels[-1]
        if last.has_slanted_labels:
            return last.y.start + 58
        return last.y.start + (32 if last.x_label or last.x.multiplier else 20)


def compute_limits(*values: Array) -> tuple[float, float]:
    """Return a range that contains all values, with a margin."""
    low, high = min(v.min() for v in values), max(v.max() for v in values)
    return low - 0.04 * (high - low), high + 0.04 * (high - low)
