"""The work per grid node: the history, the divergence and its slope, and the weighted mean."""

import numpy as np

from pcgan_kernels.layout import (
    DIVERGENCES,
    FLOOR,
    LOOKAHEAD,
    SOFT_GAP,
    TRANSPORT,
    WEIGHT_FLOOR,
    WEIGHT_SPREAD,
)
from pcgan_kernels.numba_backend import simd
from pcgan_kernels.numba_backend.compiler import Array, compile_internal
from pcgan_kernels.numba_backend.pointers import Pointer, get_pointer, prefetch
from pcgan_kernels.numba_backend.simd import LANES
from pcgan_kernels.numba_backend.simd_math import log_ratio
from pcgan_kernels.numba_backend.windows import Statistic
from pcgan_kernels.numba_backend.workspace import Workspace

_KL, _JD = DIVERGENCES.index("kl"), DIVERGENCES.index("jd")


@compile_internal
def _compute_transport(
    node_count: int, grid_row: Pointer, workspace: Workspace
) -> tuple[float, float]:
    """The softened W1 distance, and its slope at the first node.

    The slope at each node is that minus the node's entry in `transport_slope`.
    """
    mass, lookahead = workspace.row, grid_row[LOOKAHEAD]
    fraction = mass[node_count + 1]
    gap = gap_ahead = distance = slopes = slope_total = simd.zeros(mass)
    # Separate passes keep the dependency chains short enough for the CPU to overlap iterations.
    for node in range(0, node_count, LANES):
        excess, q = simd.load(workspace.excess, node), simd.load(workspace.density, node)
        batch_excess = simd.load_until(mass, node, node_count) - fraction * q
        gap = simd.continue_cumsum(gap, excess)
        gap_ahead = simd.continue_cumsum(gap_ahead, excess + lookahead * batch_excess)
        on_grid = simd.load(workspace.quadrature, node)
        simd.store(workspace.gaps, node, simd.where_positive(on_grid, gap))
        simd.store(workspace.transport_slope, node, simd.where_positive(on_grid, gap_ahead))
    for node in range(0, node_count, LANES):
        gap, gap_ahead = simd.load(workspace.gaps, node), simd.load(workspace.transport_slope, node)
        distance += gap * gap / (simd.sqrt(gap * gap + SOFT_GAP**2) + SOFT_GAP)
        slope = gap_ahead / simd.sqrt(gap_ahead * gap_ahead + SOFT_GAP**2)
        slopes = simd.continue_cumsum(slopes, slope)
        slope_total += slope
        simd.store(workspace.transport_slope, node, slopes - slope)
    return float(simd.sum_lanes(distance)), float(simd.sum_lanes(slope_total))


@compile_internal
def reduce_row(
    target: Pointer,
    history: Pointer,
    has_history: bool,
    statistic: Statistic,
    divergence: int,
    decay: float,
    workspace: Workspace,
) -> tuple[float, float]:
    """The divergence of one group of one statistic, and the group's weight.

    Updates `history` if `has_history`, and replaces the mass in `workspace.row` with the slope.
    """
    grid_row, node_count, robust, _, _ = statistic
    mass, floor = workspace.row, max(grid_row[FLOOR], np.finfo(type(workspace.row[0])).tiny)
    overshoot, fraction = np.float64(mass[node_count]), np.float64(mass[node_count + 1])
    if has_history:
        overshoot = history[node_count] = (1 - decay) * overshoot + decay * history[node_count]
        history[node_count + 1] = (1 - decay) * fraction + decay * history[node_count + 1]
        fraction = history[node_count + 1] if robust else fraction
    inverse_fraction = 1 / fraction if fraction > 1e-300 else 1.0  # a group may be long absent
    for node in range(0, node_count, LANES):
        mixed = simd.convert(simd.load_until(mass, node, node_count), target)
        if has_history:
            mixed = (1 - decay) * mixed + decay * simd.load_until(history, node, node_count)
            simd.store_until(history, node, node_count, mixed)
        # Only the difference needs float64. The remaining work is in the batch's dtype.
        p, q = simd.load_until(target, node, node_count), mixed * inverse_fraction
        simd.store(workspace.target, node, p)
        simd.store(workspace.density, node, q)
        simd.store(workspace.excess, node, q - p)

    transport = distance = first_slope = 0.0
    if robust:
        transport = grid_row[TRANSPORT]
        distance, first_slope = _compute_transport(node_count, grid_row, workspace)

    total = simd.zeros(target)
    for node in range(0, node_count, LANES):
        # The next statistic's rows, which otherwise take as long to load as to process.
        prefetch(target, node_count + node)
        prefetch(target, node_count + node + LANES // 2)
        if has_history:
            prefetch(history, node_count + node + LANES // 2)
            prefetch(history, node_count + node + LANES)
        p, excess = simd.load(workspace.target, node), simd.load(workspace.excess, node)
        if divergence in (_KL, _JD):
            denominator = simd.load(workspace.density, node) + floor
            logarithm = log_ratio(p + floor, denominator, 0.0 - excess)
            if divergence == _JD:
                cells, slope = -0.5 * excess * logarithm, 0.5 * (excess / denominator - logarithm)
            elif robust:
                cells, slope = (p + floor) * logarithm + excess, excess / denominator
            else:
                cells, slope = p * logarithm, (0.0 - p) / denominator
        else:
            cells = simd.absolute(excess)
            slope = simd.where_positive(cells, simd.copysign(1.0, excess))
        quadrature = simd.load(workspace.quadrature, node)
        total += simd.convert(quadrature * cells, target)
        slope = quadrature * slope
        if robust:
            slope += transport * (first_slope - simd.load(workspace.transport_slope, node))
        simd.store(mass, node, slope)
    mass[node_count], mass[node_count + 1] = transport, 0.0
    return simd.sum_lanes(total) + transport * (distance + overshoot * inverse_fraction), fraction


@compile_internal
def compute_weighted_mean(
    divergences: Pointer,
    count: int,
    statistic_weight: Array,
    robust: bool,
    gain: float,
    summary: Pointer,
) -> None:
    """Fills `summary` with the loss, the divergences, and `gain` × the loss's derivatives."""
    weights, is_weighted = get_pointer(statistic_weight, 0), len(statistic_weight) > 0
    argmin = argmax = 0
    for s in range(count):
        argmin = s if divergences[s] < divergences[argmin] else argmin
        argmax = s if divergences[s] > divergences[argmax] else argmax
    minimum = divergences[argmin]
    shift = WEIGHT_SPREAD * (divergences[argmax] - minimum) + WEIGHT_FLOOR - minimum
    weight_sum = weighted_sum = 0.0
    for s in range(count):
        weight = (divergences[s] + shift) * (weights[s] if is_weighted else 1.0)
        weight_sum += weight
        weighted_sum += weight * divergences[s]
    loss = summary[0] = weighted_sum / weight_sum

    shift_slope = 0.0
    for s in range(count):
        factor = gain / weight_sum * (weights[s] if is_weighted else 1.0)
        weight_slope = 0.0 if robust else factor * (divergences[s] - loss)
        shift_slope += weight_slope
        summary[1 + s] = divergences[s]
        summary[1 + count + s] = factor * (divergences[s] + shift) + weight_slope
    summary[1 + count + argmax] += WEIGHT_SPREAD * shift_slope
    summary[1 + count + argmin] -= (1 + WEIGHT_SPREAD) * shift_slope
