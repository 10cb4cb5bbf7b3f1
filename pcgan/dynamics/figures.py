"""The figure of a rollout, and those of Stinis et al., whose `options` trained `prediction`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pcgan.data.files import replace_atomically
from pcgan.dynamics.arrays import Array
from pcgan.dynamics.cloud import Cloud
from pcgan.dynamics.examples import Example, create_oscillator_pairs
from pcgan.dynamics.integrators import integrate_euler
from pcgan.dynamics.interpolation import fit_interpolant

_MAX_MARKERS = 300  # per curve; more would overlap
_MAX_COORDINATES = 6


def plot_rollout(
    times: Array, states: Array, data_times: Array, data: Array, columns: Sequence[str]
) -> Figure:
    """The first coordinates over time and their distributions, beside the data's."""
    row_count = min(len(columns), _MAX_COORDINATES)
    figure = Figure(figsize=(12, 0.8 + 1.7 * row_count), layout="constrained")
    grid = figure.subplots(row_count, 2, sharey="row", squeeze=False, width_ratios=[6, 1])
    curves = [("data", "C0", data_times, data)] if len(data) > 1 else []
    curves.append(("learned map", "C3", times, states))
    for index, (time_axes, density_axes) in enumerate(grid):
        for label, color, t, x in curves:
            time_axes.plot(t, x[:, index], color=color, linewidth=0.8, label=label)
            if np.ptp(x[:, index]) > 1e-9 * np.abs(x[:, index]).max():
                style: dict[str, Any] = {"histtype": "step", "orientation": "horizontal"}
                density_axes.hist(x[:, index], 40, density=True, color=color, **style)
        time_axes.set_ylabel(columns[index], parse_math=False)
        density_axes.set_xticks([])
    grid[0, 0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    grid[-1, 0].set_xlabel("time")
    grid[-1, 1].set_xlabel("density")
    return figure


def plot_oscillators(example: Example, prediction: Array, **options: Any) -> Figure:
    """Interpolation with and without the residual; extrapolation without and with the cloud."""
    figure = Figure(figsize=(12, 8), layout="constrained")
    (loss_axes, error_axes), (clean_axes, cloud_axes) = figure.subplots(2, 2)
    _plot_interpolation(loss_axes, error_axes, options | {"adversarial": True, "tolerance": 1e-3})
    without_cloud = example.predict_trajectory(example.fit_flow_map(cloud=0, **options))
    _plot_extrapolation(clean_axes, "(c) Clean data", example, without_cloud)
    _plot_extrapolation(cloud_axes, "(d) Noisy cloud", example, prediction)
    figure.suptitle("Coupled oscillators; (c) and (d) have the residual and the projection")
    return figure


def plot_lorenz(example: Example, prediction: Array, **options: Any) -> Figure:
    """The cloud alone, and with the residual; each with Euler's method at the same step."""
    figure = Figure(figsize=(12, 4.5), layout="constrained")
    cloud = Cloud(0.02, multiplicative=True, collapse=True)
    without_rhs = example.predict_trajectory(example.fit_flow_map(rhs=None, cloud=cloud, **options))
    panels = {"(a) Noisy cloud alone": without_rhs, "(b) With the residual": prediction}
    euler_states = example.integrate_rhs(integrate_euler)
    for axes, (title, states) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        _plot_extrapolation(axes, title, example, states)
        _plot_markers(axes, example, euler_states, "g^", f"Euler, step {example.step:g}")
        axes.legend(loc="upper right", ncols=2)
    figure.suptitle("Lorenz system")
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=110)


def _plot_interpolation(loss_axes: Axes, error_axes: Axes, options: dict[str, Any]) -> None:
    for label, color, residual in ("with the residual", "C3", True), ("without", "C0", False):
        history = fit_interpolant(*create_oscillator_pairs(), residual=residual, **options).history
        steps, errors, losses = zip(*history, strict=True)
        for network, style in ("generator", "-"), ("critic", ":"):
            # At the equilibrium, both relativistic losses are log 2.
            distances = [abs(entry.get(network, math.nan) - math.log(2)) for entry in losses]
            loss_axes.plot(steps, distances, style, color=color, label=f"{network}, {label}")
        error_axes.semilogy(steps, errors, color=color, label=label)
    loss_axes.set(title="(a) Interpolation: distance from the equilibrium", ylabel="|loss − log 2|")
    error_axes.set(title="(b) Interpolation: relative error", ylabel="RE$_m$")
    for axes in (loss_axes, error_axes):
        axes.set_xlabel("training step")
        axes.legend()


def _plot_extrapolation(axes: Axes, title: str, example: Example, prediction: Array) -> None:
    truth, max_error = example.truth[:, 0], example.compute_errors(prediction)[:, 0].max()
    axes.axvspan(0, example.training_steps * example.step, color="0.92", label="trained on")
    axes.plot(example.times, truth, "b.", markersize=3, label="truth")
    _plot_markers(axes, example, prediction, "rx", "learned map")
    outcome = f"largest error {max_error:.2g}" if math.isfinite(max_error) else "blew up"
    axes.set(title=f"{title}: {outcome}", xlabel="time", ylabel="$x_1$")
    margin = 0.35 * (truth.max() - truth.min())
    axes.set_ylim(truth.min() - margin, truth.max() + margin)
    axes.legend(loc="upper right", ncols=3)


def _plot_markers(axes: Axes, example: Example, states: Array, style: str, label: str) -> None:
    stride = max(1, len(example.truth) // _MAX_MARKERS)
    times = example.times[: len(states) : stride]
    axes.plot(times, states[::stride, 0], style, markersize=4, mew=0.7, label=label)
