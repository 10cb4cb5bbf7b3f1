"""The figures of the report."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcgan.evaluation.report.charts import LEFT, RIGHT, Chart, Panel, Scale, compute_limits
from pcgan.evaluation.report.results import Distribution, Histogram, RelationPoints, TailCurves
from pcgan.evaluation.scoring.histograms import compute_w1
from pcgan.evaluation.scoring.values import Array, StatisticValues

_SIDES = ("real", "generated")
_MAX_POINT_COUNT = 600
_MAX_CHANNEL_COUNT = 3


def plot_histogram(histogram: Histogram) -> Chart:
    """Plot both histograms above their ratio and its band of counting noise (2σ)."""
    real, fake, labels = histogram.real_counts, histogram.fake_counts, list(histogram.labels)
    is_shown = np.r_[np.ones(len(real) - 1, bool), real[-1] + fake[-1] > 0]
    width, first_edge = histogram.edges[1] - histogram.edges[0], histogram.edges[0]
    if labels:
        is_shown[:-1] = (real + fake)[:-1] > 0
        labels = labels[: len(real) - 3] + ["(other)"] * int(is_shown[-2])
    real, fake = real[is_shown], fake[is_shown]
    edges = first_edge + width * np.arange(-1, len(real))
    centers, p, q = edges[:-1] + width / 2, real / real.sum(), fake / fake.sum()
    x, steps = Scale(edges[0], edges[-1], LEFT, RIGHT), np.repeat(edges, 2)[1:-1]
    if labels:
        labels += ["(missing)"] * int(is_shown[-1])
        x.ticks = list(zip(x(centers).tolist(), labels, strict=False))
    elif is_shown[-1]:
        x.ticks = [tick for tick in x.ticks if tick[0] < RIGHT - 40] + [
            (float(x(centers[-1])), "NaN")
        ]
    percentages = 100 * np.r_[p, q]
    highest, lowest = percentages.max(), percentages[percentages > 0].min()
    # Where one bin holds most samples, a linear axis would hide all others.
    is_log = bool(highest > 50 and highest > 100 * lowest)
    y = (
        Scale(lowest / 2, 1.5 * highest, 124, 6, True)
        if is_log
        else Scale(0, 1.08 * highest, 124, 6)
    )
    top = Panel(x, y, None, "% of samples")
    for outside in () if labels else (edges[:2], edges[-2 - is_shown[-1] :][[0, -1]]):
        top.add_band("outside", outside, np.zeros(2), np.full(2, np.inf))
    top.add_band("real area", steps, 0 * steps, np.repeat(100 * p, 2))
    top.add_line("generated line", steps, np.repeat(100 * q, 2))

    ratio = Panel(x, Scale(0.3, 1.7, 186, 130), "", "gen. / real", has_slanted_labels=bool(labels))
    ratio.y.ticks = [(float(ratio.y(t)), f"{t:g}") for t in (0.5, 1, 1.5)]
    noise = np.repeat(2 * np.sqrt((1 + real.sum() / fake.sum()) / np.maximum(real, 1e-9)), 2)
    ratio.add_band("noise", steps, 1 - noise, 1 + noise)
    ratio.add_line("reference", edges[[0, -1]], [1, 1])
    value, is_nonempty = q / np.maximum(p, 1e-12), (p > 0) | (q > 0)
    is_clipped = is_nonempty & (np.abs(value - 1) > 0.7)
    ratio.add_points("generated markers", centers[is_nonempty], value[is_nonempty])
    ratio.add_points("clipped", centers[is_clipped], value[is_clipped])
    return Chart(histogram.name, [top, ratio])


def plot_tails(curves: TailCurves) -> Chart:
    """Plot the fraction of samples beyond each value, on logarithmic axes where they help."""
    values, fractions = np.c_[curves.real, curves.fake]
    low, high = values.min(), values.max()
    bulk = curves.real[0, curves.real[1] >= min(0.1, curves.real[1].max())]
    magnitude = np.abs(bulk).max() or np.abs(curves.real[0]).max() / 1000
    x = Scale(*compute_limits(values), LEFT, RIGHT)
    if magnitude and max(-low, high) > 8 * magnitude:
        x = Scale(
            low, high, LEFT, RIGHT, is_log=low > 0, linear_width=0 if low > 0 else magnitude / 4
        )
    y = Scale(100 * fractions.min() / 1.5, 100, 170, 14, is_log=True)
    panel = Panel(x, y, curves.name, "% of samples beyond")
    for side, (value, fraction) in zip(_SIDES, (curves.real, curves.fake), strict=True):
        panel.add_line(f"{side} line", value, 100 * fraction)
    return Chart(curves.name, [panel])


def plot_relation(points: RelationPoints) -> list[Chart]:
    """Plot the difference against a column, for real and for generated rows on the same axes."""
    limits = [
        compute_limits(np.quantile(real, [0, 1]), np.quantile(np.r_[fake, broken], [0.005, 0.995]))
        for real, fake, broken in zip(points.real, points.fake, points.violations, strict=True)
    ]
    charts = []
    for side, (x, y) in zip(_SIDES, (points.real, points.fake), strict=True):
        panel = Panel(
            Scale(*limits[0], LEFT, RIGHT), Scale(*limits[1], 170, 14), *points.axis_names
        )
        panel.add_points(f"{side} scatter", x, y)
        charts.append(Chart(side.capitalize(), [panel]))
    charts[1].panels[0].add_points("violation markers", *points.violations)
    return charts


def plot_overview(distributions: Sequence[Distribution]) -> Chart:
    """Plot V of every statistic in order, over the floor ± two errors."""
    rows = [(d.distance.value, d.distance.floor, d.distance.error) for d in distributions]
    value, floor, error = np.array(rows, np.float64).T
    positions, upper = np.arange(len(value), dtype=np.float64), np.maximum(value, floor + 2 * error)
    panel = Panel(
        Scale(*compute_limits(positions), LEFT, 990),
        Scale(0, 1.1 * upper.max(), 140, 14),
        f"statistic, from {distributions[0].name} to {distributions[-1].name}",
        "histogram distance V",
    )
    panel.add_band("noise", positions, floor - 2 * error, floor + 2 * error)
    panel.add_line("reference", positions, floor)
    panel.add_points("generated markers", positions, value)
    return Chart("", [panel], width=1000)


def select_worst_channels(real: Array, fake: Array) -> list[int]:
    """Return the channels of `[N, C, ...]` whose values differ most in distribution."""
    if (count := real.shape[1]) <= _MAX_CHANNEL_COUNT:
        return list(range(count))
    a, b = (
        StatisticValues([""] * count, x.swapaxes(0, 1).reshape(count, -1)) for x in (real, fake)
    )
    shifts = compute_w1(a, b) / np.maximum(a.moments[1], 1e-150)
    return sorted(np.argsort(-shifts, kind="stable")[:_MAX_CHANNEL_COUNT].tolist())


def plot_signals(real: Array, fake: Array, channels: Sequence[int]) -> list[Chart]:
    """For `channels` of `[N, C, L]`, plot real signals, generated ones, and quantiles of both."""
    length = real.shape[-1]
    positions = np.arange(length, dtype=np.float64)[:: -(-length // (4 * _MAX_POINT_COUNT))]
    sets = [x[..., positions.astype(int)] for x in (real, fake)]
    charts, x = [], Scale(0, length - 1, LEFT, RIGHT)
    for channel in channels:
        suffix = f", channel {channel}" if real.shape[1] > 1 else ""
        y_limits = compute_limits(*(samples[:4, channel] for samples in sets))
        for side, samples in zip(_SIDES, sets, strict=True):
            panels = [
                Panel(x, Scale(*y_limits, 70 + 62 * i, 14 + 62 * i), None if i < 3 else "position")
                for i in range(4)
            ]
            for panel, signal in zip(panels, samples[:4, channel], strict=True):
                panel.add_line(f"{side} line", positions, signal)
            charts.append(Chart(side.capitalize() + suffix, panels))
        levels = [np.quantile(samples[:, channel], [0.05, 0.5, 0.95], axis=0) for samples in sets]
        panel = Panel(x, Scale(*compute_limits(*levels), 256, 14), "position")
        panel.add_band("real area", positions, levels[0][0], levels[0][2])
        panel.add_line("real line", positions, levels[0][1])
        for level in levels[1]:
            panel.add_line("generated line", positions, level)
        charts.append(Chart(f"Median, 5% and 95%{suffix}", [panel]))
    return charts


class Gallery(NamedTuple):
    """Fields of one channel as PNG data URLs, all on one color scale."""

    title: str
    rows: dict[str, list[str]]
    colorbar: str
    low: float
    high: float


def plot_fields(real: Array, fake: Array, channels: Sequence[int]) -> list[Gallery]:
    """Return a gallery for each of the `channels` of `[N, C, H, W]`."""
    galleries, colorbar = [], _encode_png(np.linspace(0, 1, 64)[None], 0, 1)
    for channel in channels:
        low, high = np.quantile(real[:64, channel], [0.005, 0.995])
        rows = {
            side: [_encode_png(field, low, high) for field in samples[:10, channel]]
            for side, samples in zip(_SIDES, (real, fake), strict=True)
        }
        title = f"Channel {channel}" if real.shape[1] > 1 else ""
        galleries.append(Gallery(title, rows, colorbar, low, high))
    return galleries


def plot_column_pairs(real: Array, fake: Array, names: Sequence[str]) -> list[Chart]:
    """Plot the pairs of `[N, L]` columns whose rank correlations differ most."""
    from scipy.stats import rankdata

    correlations = []
    for table in (real, fake):
        ranks = rankdata(table[:, :256], axis=0, nan_policy="omit")
        ranks = np.nan_to_num(ranks - (1 + (~np.isnan(ranks)).sum(0)) / 2)
        ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1e-9)
        correlations.append(ranks.T @ ranks)
    first, second = np.triu_indices(len(correlations[0]), 1)
    order = np.argsort(-np.abs(correlations[0] - correlations[1])[first, second])[:3]
    count, charts = min(len(real), len(fake), 1500), []
    # Generated outliers must not dominate the axis limits.
    quantiles = np.c_[
        StatisticValues(list(names), real.T).compute_quantiles([0.002, 0.998]),
        StatisticValues(list(names), fake.T).compute_quantiles([0.02, 0.98]),
    ]
    for side, table, correlation in zip(_SIDES, (real, fake), correlations, strict=True):
        for i, j in zip(first[order], second[order], strict=True):
            x, y = compute_limits(quantiles[i]), compute_limits(quantiles[j])
            panel = Panel(Scale(*x, LEFT, RIGHT), Scale(*y, 190, 14), names[i], names[j])
            points = table[:count, [i, j]]
            panel.add_points(f"{side} scatter", *points[~np.isnan(points).any(1)].T)
            title = f"{side.capitalize()}, rank correlation {correlation[i, j]:.2f}"
            charts.append(Chart(title, [panel]))
    return charts


def plot_training_curves(history: dict[str, Array]) -> list[Chart]:
    charts = []
    for name, values in history.items():
        is_finite = np.isfinite(values)
        if name in ("step", "seconds") or is_finite.sum() < 2:
            continue
        steps = history.get("step", np.arange(len(values), dtype=np.float64))
        x, y = _downsample(steps[is_finite]), _downsample(values[is_finite])
        is_log = bool(y.min() > 0 and y.max() > 30 * y.min())
        low, high = (y.min() / 1.2, y.max() * 1.2) if is_log else compute_limits(y)
        y_scale = Scale(low, high, 130, 14, is_log)
        panel = Panel(Scale(x.min(), x.max(), LEFT, RIGHT), y_scale, "step")
        panel.add_line("history line", x, y)
        charts.append(Chart(name, [panel]))
    return charts


def _downsample(values: Array) -> Array:
    parts = np.array_split(values, min(len(values), _MAX_POINT_COUNT))
    return np.array([part.mean() for part in parts])


def _encode_png(field: Array, low: float, high: float) -> str:
    from matplotlib.image import imsave

    buffer, scaled = io.BytesIO(), (field - low) / (high - low or 1)
    imsave(buffer, scaled, 0, 1, "viridis", "png", metadata={"Software": "pcgan"})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
