"""Plots of the density estimates and the bandwidth search of `method="paper"`, on real batches."""

from collections.abc import Sequence
from functools import partial

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from pcgan.loss import StatisticsLoss
from pcgan.loss.bandwidth_search import FACTORS, make_bandwidth_objective
from pcgan.loss.summary import DataSummary
from pcgan_kernels.layout import CENTRE, OVERSHOOT, SCALE

_BATCH_SIZES = (32, 64, 256, 1024)
_BATCH_COUNT = 50
_fit_loss = partial(StatisticsLoss.fit, method="paper")


def plot_densities(z: Tensor, name: str) -> Figure:
    """Estimates of one statistic, `[N, 1]`, as the bandwidth, batch size and history vary."""
    best, estimate = _fit_loss(z, batch_size=64).bandwidth, partial(estimate_density, z)
    panels = {
        "A batch of 64, by bandwidth": {
            f"σ = {float(width):.3g}": estimate(64, width) for width in (4 * best, best, best / 4)
        },
        "By batch size, at the best bandwidth": {f"{n}": estimate(n) for n in _BATCH_SIZES},
        "A batch of 64, by history": {f"ε = {e}": estimate(64, best, e) for e in (0, 0.9)},
    }
    figure = Figure((12, 3.5), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        _plot_target(axes, z, name)
        for label, curve in curves.items():
            axes.plot(*curve, linewidth=1.2, label=label)
        axes.set_title(title)
        axes.legend()
    return figure


def plot_search(z: Tensor, names: Sequence[str], indices: list[int]) -> Figure:
    """The search's objective for `indices` of the statistics `[N, S]`, and its optimum for all."""
    figure = Figure((3.4 * (len(indices) + 1), 5.5), layout="constrained")
    top, bottom = figure.subplots(2, len(indices) + 1)
    factors, rng = FACTORS[::3], torch.Generator().manual_seed(0)
    loss = _fit_loss(z[:, indices], bandwidth=1)
    summary = DataSummary.from_chunks([z[:, indices]], len(z), rng)
    for column, index in enumerate(indices):
        top[column].set(title=names[index], xlabel="f = std / σ", ylabel="KL")
        _plot_target(bottom[column], z[:, [index]], names[index])
    for size in _BATCH_SIZES:
        best = _fit_loss(z, batch_size=size).bandwidth
        top[-1].semilogy(z.std(0) / best, marker=".", label=f"batch size {size}")
        objective = make_bandwidth_objective(summary, loss.target, loss.config, size, "auto", rng)
        curves = torch.stack([objective(summary.std / factor) for factor in factors], 1)
        for column, index in enumerate(indices):
            top[column].loglog(factors, curves[column])
            bottom[column].plot(*estimate_density(z[:, [index]], size, best[index]), linewidth=1)
    top[-1].set(title="The best f", xlabel="statistic")
    top[-1].locator_params("x", integer=True)
    bottom[-1].legend(*top[-1].get_legend_handles_labels(), loc="center")
    bottom[-1].axis("off")
    return figure


def estimate_density(
    z: Tensor, batch_size: int, bandwidth: Tensor | None = None, history: float = 0
) -> tuple[Tensor, Tensor]:
    """The loss's nodes and density after real batches, which depend only on `batch_size`."""
    loss = _fit_loss(z, batch_size=batch_size, bandwidth=bandwidth, history=history)
    rng = torch.Generator().manual_seed(batch_size)
    for rows in torch.randint(len(z), (_BATCH_COUNT, batch_size), generator=rng):
        loss(z[rows])
    return _convert_to_density(loss, loss.history[0, 0, :OVERSHOOT])


def _convert_to_density(loss: StatisticsLoss, mass: Tensor) -> tuple[Tensor, Tensor]:
    low, step = loss.grid[0, [CENTRE, SCALE]]
    return low + step * torch.arange(len(mass)), mass / step


def _plot_target(axes: Axes, z: Tensor, name: str) -> None:
    loss = _fit_loss(z, bandwidth=1)
    nodes, density = _convert_to_density(loss, loss.target[0, 0])
    axes.fill_between(nodes, density, color="0.88", label="the target")
    top = 1.5 * float(density.quantile(0.97))  # cuts off a point mass
    axes.set(xlabel=name, ylim=(0, top), yticks=[])
