"""Fitting each method's grids and target masses to the data."""

from typing import NamedTuple

import torch
from torch import Tensor

from pcgan.loss.alignment import Alignment
from pcgan.loss.bandwidth_search import find_best_bandwidth, make_bandwidth_objective
from pcgan.loss.fit_data import FitData
from pcgan.loss.grids import PAPER_NODE_COUNT, make_paper_grid, make_robust_grid
from pcgan.loss.warp import ModeWarp
from pcgan_kernels import Backend, ScoreConfig, compute_masses, layout


class FitOptions(NamedTuple):
    config: ScoreConfig
    batch_size: int
    bandwidth: Tensor | None  # [S], with NaN where the method chooses it
    backend: Backend
    generator: torch.Generator


class Target(NamedTuple):
    """The data's distribution on grids, after `warp` and then `alignment`."""

    grid: Tensor  # [S, COLUMNS]
    mass: Tensor  # [C, S, G]
    warp: ModeWarp | None = None
    alignment: Alignment | None = None


def fit_paper_target(data: FitData, options: FitOptions) -> Target:
    config, batch_size, bandwidth, backend, generator = options
    summary = data.summary
    fine_grid = make_paper_grid(summary, (summary.maximum - summary.minimum) / 200)
    mass = estimate_mass(data, fine_grid, PAPER_NODE_COUNT, options)
    if bandwidth is None or bandwidth.isnan().any():
        objective = make_bandwidth_objective(summary, mass, config, batch_size, backend, generator)
        best = find_best_bandwidth(summary.std, objective)
        bandwidth = best if bandwidth is None else best.where(bandwidth.isnan(), bandwidth)
    return Target(make_paper_grid(summary, bandwidth), mass)


def fit_robust_target(data: FitData, options: FitOptions) -> Target:
    # A given bandwidth is in the statistics' own units, so they are not transformed.
    if options.bandwidth is not None:
        return fit_transformed_target(data, options)
    samples = data.sample_groups(options.generator)
    warp = ModeWarp.fit(data.summary.sample, samples)
    if data.group is None:
        return fit_transformed_target(data, options, warp)
    warped_columns = data.group[:0] if warp is None else warp.columns
    alignment = Alignment.fit(samples, data.summary.estimate_location()[1], warped_columns)
    return fit_transformed_target(data, options, warp, alignment)


def fit_transformed_target(
    data: FitData,
    options: FitOptions,
    warp: ModeWarp | None = None,
    alignment: Alignment | None = None,
    bin_width: Tensor | float = 0.0,
) -> Target:
    """The robust method's target for given transforms, whose outputs are standardised."""
    median, spread = data.summary.estimate_location()
    if warp is not None:
        data = data.map_values(lambda chunk: warp(chunk.values, chunk.group), options.generator)
        median, spread = (
            median.index_fill(0, warp.columns, 0),
            spread.index_fill(0, warp.columns, 1),
        )
    if alignment is not None:
        data = data.map_values(
            lambda chunk: alignment(chunk.values, chunk.group), options.generator
        )
        median, spread = torch.zeros_like(median), torch.ones_like(spread)
    grid, node_count = make_robust_grid(
        data.summary,
        (median, spread),
        options.config.kernel,
        options.batch_size,
        options.bandwidth,
        bin_width,
    )
    return Target(grid, estimate_mass(data, grid, node_count, options), warp, alignment)


def estimate_mass(data: FitData, grid: Tensor, node_count: int, options: FitOptions) -> Tensor:
    """The data's mass in each cell, `[C, S, node_count]`."""
    group_count = data.group_count
    total = grid.new_zeros(group_count, len(grid), node_count + 2)
    for values, weight, group in data:
        chunk_mass = compute_masses(
            values if weight is None else values.double(),  # the weights may nearly cancel
            grid,
            node_count,
            options.config,
            group=group,
            group_count=group_count,
            sample_weight=weight,
            backend=options.backend,
        )
        total.add_(chunk_mass, alpha=len(values))
    mass = total[..., :node_count] / total[..., layout.FRACTION, None]
    if data.weight is None:
        return mass
    # No batch can have a negative cell, and its logarithm is undefined.
    clamped = mass.clamp_min(0)
    return clamped * (mass.sum(-1, keepdim=True) / clamped.sum(-1, keepdim=True))
