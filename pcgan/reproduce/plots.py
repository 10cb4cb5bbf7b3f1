"""The paper's figures, as PNG files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure

from pcgan.dynamics.figures import save_figure
from pcgan.reproduce.bandwidth_plots import plot_densities, plot_search
from pcgan.reproduce.experiments import METRICS
from pcgan.reproduce.results import Result
from pcgan.reproduce.runner import STORED_SAMPLES, Runner
from pcgan.reproduce.tables import HEADINGS, VariantResults, compute_mean_and_std, escape_name

_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def write_plot(kind: str, runner: Runner, results: VariantResults, title: str, path: Path) -> None:
    """Histograms and samples are those of each variant's first seed."""
    models = {_escape_label(v.name): runs[0] for v, runs in results if not runs[0].failure}
    real, names = runner.scorer.statistics.real.array, runner.scorer.statistics.names
    varying = np.flatnonzero(np.ptp(real, axis=1))
    z, names = torch.from_numpy(real[varying]).double().T, [names[index] for index in varying]
    # All statistics if there are few; else a low, a middle and a high frequency.
    count = len(varying)
    indices = list(range(count)) if count <= 3 else [count // 50, count // 10, count // 2]
    with matplotlib.rc_context(_STYLE):
        figure = {
            "histograms": lambda: _plot_histograms(runner, models, varying[indices].tolist()),
            "samples": lambda: _plot_samples(runner, models),
            "sweep": lambda: _plot_sweep(results),
            "densities": lambda: plot_densities(z[:, indices[:1]], names[indices[0]]),
            "search": lambda: plot_search(z, names, indices),
        }[kind]()
        figure.suptitle(title)
        save_figure(figure, path)


def _escape_label(name: str) -> str:
    return escape_name(name).replace("$", r"\$")


def _create_grid(rows: int, columns: int, width: float = 1.8, **options: Any) -> tuple[Figure, Any]:
    size = max(width * columns, 7), (0.45 * width + 0.8) * rows + 0.7
    figure = Figure(size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def _plot_histograms(runner: Runner, models: Mapping[str, Result], indices: list[int]) -> Figure:
    statistics = runner.scorer.statistics
    real = runner.compute_densities(statistics.real.array)
    figure, grid = _create_grid(len(indices), max(len(models), 1))
    for column, (name, run) in zip(grid.T, models.items(), strict=False):
        column[0].set_title(name, fontsize=9)
        for axes, index in zip(column, indices, strict=True):
            axes.stairs(run.densities[index], runner.edges[index], fill=True, color="#a9c4de")
            axes.stairs(real[index], runner.edges[index], color="#d95f02")
            second, highest = np.sort(real[index])[-2:]
            top = 1.3 * min(highest, 2 * second or highest)  # cuts off a point mass
            axes.set(xlabel=statistics.names[index], ylim=(0, top), yticks=[])
    grid[0, 0].legend(["generated", "real"])
    return figure


def _plot_samples(runner: Runner, models: Mapping[str, Result]) -> Figure:
    columns: list[tuple[str, Any]] = [("real data", runner.real[:STORED_SAMPLES])]
    columns += [(name, run.samples) for name, run in models.items()]
    figure, grid = _create_grid(STORED_SAMPLES, len(columns), sharex=True, sharey=True)
    for column, (name, samples) in zip(grid.T, columns, strict=True):
        column[0].set_title(name, fontsize=9)
        for axes, sample in zip(column, samples, strict=True):
            axes.plot(np.ravel(sample), linewidth=1)
    return figure


def _plot_sweep(results: VariantResults) -> Figure:
    """Each metric along the sweep's first axis. A user's variant is a horizontal line."""
    figure, grid = _create_grid(1, len(METRICS), width=3.4)
    for axes, column in zip(grid[0], METRICS, strict=True):
        lines: dict[str, list[list[float]]] = {}
        for index, (variant, runs) in enumerate(results):
            numbers = compute_mean_and_std(runs, column)
            if numbers and variant.coordinates:
                (name, x), *others = variant.coordinates.items()
                label = " ".join(f"{key}={value}" for key, value in others)
                lines.setdefault(label, []).append([x, *numbers, 0][:3])
                axes.set(xscale="log", xlabel=name)
            elif numbers:
                axes.axhline(numbers[0], c=f"C{index}", ls="--", label=_escape_label(variant.name))
        for label, points in lines.items():
            axes.errorbar(*np.transpose(points), marker="o", capsize=3, label=label)
        ticks = sorted({point[0] for points in lines.values() for point in points})
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.set_title(HEADINGS[column])
    if grid[0, 0].get_legend_handles_labels()[1]:
        grid[0, 0].legend()
    return figure
