"""The three stages of the operation, fused per row: one group of one statistic.

A row's mass, slope and windows stay in the first-level cache from one stage to the next. No
sum crosses workers, so no result depends on their number.
"""

from typing import Any, NamedTuple

from pcgan_kernels.layout import COLUMNS
from pcgan_kernels.numba_backend import simd
from pcgan_kernels.numba_backend.compiler import (
    Array,
    compile_entry_point,
    compile_inline,
    compile_internal,
)
from pcgan_kernels.numba_backend.divergence import compute_weighted_mean, reduce_row
from pcgan_kernels.numba_backend.kernel_values import KernelShape
from pcgan_kernels.numba_backend.lattice import Lattice, count_starts, get_fine_filter, plan_lattice
from pcgan_kernels.numba_backend.moments import add_moments, get_moment_filter, tabulate_polynomials
from pcgan_kernels.numba_backend.pointers import Pointer, get_pointer
from pcgan_kernels.numba_backend.resampling import downsample, upsample
from pcgan_kernels.numba_backend.simd import LANES
from pcgan_kernels.numba_backend.threads import Pool, partition_tasks, run_workers
from pcgan_kernels.numba_backend.windows import (
    Statistic,
    compute_positions,
    gather_windows,
    locate_windows,
    spread_windows,
    store_derivatives,
)
from pcgan_kernels.numba_backend.workspace import (
    CHUNK_SIZE,
    MOMENT_COUNT,
    Workspace,
    select_workspace,
)


class Settings(NamedTuple):
    """The stages to run, and a `ScoreConfig` in a form that Numba takes."""

    accumulates: bool
    reduces: bool
    differentiates: bool
    node_count: int
    divergence: int  # an index into DIVERGENCES
    decay: float
    robust: bool
    tolerance: float


class Operands(NamedTuple):
    """The arrays of a call. One that is absent, or that the stages do not use, is empty."""

    columns: Array  # [S, ≥ B]: the values; differentiation replaces them with their derivatives
    bounds: Array  # group c is columns[:, bounds[c] : bounds[c + 1]]
    sample_weight: Array  # [B], in the order and dtype of the columns
    rows: Array  # [C, S, G + 2]: mass or slope, as input or output; reduction is in place
    grid: Array
    target: Array
    history: Array
    statistic_weight: Array
    divergences: Array  # [S], float64
    summary: Array  # [1 + 2 S]: the loss, the divergences and the weights


class _Samples(NamedTuple):
    """The values of one row."""

    values: Pointer
    weights: Pointer
    is_weighted: bool
    size: int
    is_fused: bool  # if so, the workspace holds the first chunk from one stage to the next


@compile_entry_point()
def process_batch(
    pool: Pool,
    operand_fields: tuple[Array, ...],
    setting_fields: tuple[Any, ...],
    kernel: KernelShape,
    workspaces: Array,
) -> None:
    """Takes plain tuples, because Numba's dispatcher is slow to find the type of a named one."""
    operands, settings = Operands(*operand_fields), Settings(*setting_fields)
    pool = min(pool[0], len(workspaces)), pool[1]
    run_workers(pool, _process_statistics, (operands, settings, kernel, workspaces))
    if settings.reduces:
        gain = 1 - settings.decay if len(operands.history) and not settings.robust else 1.0
        divergences, summary = (
            get_pointer(operands.divergences, 0),
            get_pointer(operands.summary, 0),
        )
        compute_weighted_mean(
            divergences,
            len(operands.grid),
            operands.statistic_weight,
            settings.robust,
            gain,
            summary,
        )


@compile_internal
def _process_statistics(
    worker: int,
    worker_count: int,
    operands: Operands,
    settings: Settings,
    kernel: KernelShape,
    workspaces: Array,
) -> None:
    columns, _, sample_weight, rows, grid, target, history, _, divergences, _ = operands
    accumulates, reduces, differentiates, node_count, divergence, decay, robust, tolerance = (
        settings
    )
    bounds, group_count = get_pointer(operands.bounds, 0), len(operands.bounds) - 1
    workspace, batch_size = select_workspace(workspaces, worker, columns), bounds[group_count]
    # The rows are numbered by statistic and then by group. A reduction sums over the groups.
    rows_per_task = group_count if reduces else 1
    tasks = partition_tasks(len(grid) * group_count // rows_per_task, worker, worker_count)
    first_row, stop_row = tasks[0] * rows_per_task, tasks[1] * rows_per_task
    row, tabulated = workspace.row, (0.0, 0.0, 0)
    for s in range(first_row // group_count, (stop_row - 1) // group_count + 1):
        grid_row, group_size = get_pointer(grid, s * COLUMNS), batch_size // group_count
        lattice = plan_lattice(
            grid_row, node_count, group_size, tolerance, workspace.fine_kernel, *kernel
        )
        shape = lattice.width, lattice.radius, lattice.cells_per_node  # all that the tables use
        if lattice.cells_per_node and shape != tabulated:
            tabulate_polynomials(lattice, workspace.value_table, workspace.derivative_table)
            tabulated = shape
        statistic = Statistic(grid_row, node_count, robust, batch_size, lattice)
        weighted_sum = fraction_sum = 0.0
        for c in range(
            max(first_row - s * group_count, 0), min(stop_row - s * group_count, group_count)
        ):
            values = get_pointer(columns, s * columns.shape[1] + bounds[c])
            weights, is_weighted = get_pointer(sample_weight, bounds[c]), len(sample_weight) > 0
            size = bounds[c + 1] - bounds[c]
            samples = _Samples(values, weights, is_weighted, size, accumulates and differentiates)
            row_index = c * len(grid) + s
            stored_row = get_pointer(rows, row_index * (node_count + 2))
            start_range = 0, count_starts(lattice)
            if accumulates:
                start_range, overshoot, fraction = _accumulate_row(
                    samples, statistic, kernel, workspace
                )
                _compute_mass(start_range, statistic, workspace)
                row[node_count], row[node_count + 1] = overshoot / batch_size, fraction / batch_size
            else:
                _copy_elements(stored_row, row, node_count + 2)
            if reduces:
                row_divergence, fraction = reduce_row(
                    get_pointer(target, row_index * node_count),
                    get_pointer(history, row_index * (node_count + 2)),
                    len(history) > 0,
                    statistic,
                    divergence,
                    decay,
                    workspace,
                )
                weighted_sum += fraction * row_divergence
                fraction_sum += fraction
            if differentiates and size:
                overshoot_slope = row[node_count]
                slope = _prepare_slope(start_range, statistic, workspace)
                _differentiate_row(samples, slope, overshoot_slope, statistic, kernel, workspace)
            if len(rows) and not differentiates:
                _copy_elements(row, stored_row, node_count + 2)
        if reduces:
            divergences[s] = weighted_sum / fraction_sum


@compile_internal
def _copy_elements(source: Pointer, destination: Pointer, count: int) -> None:
    for index in range(0, count, LANES):
        simd.store_until(destination, index, count, simd.load_until(source, index, count))


@compile_internal
def _flush_sums(sums: Pointer, start: int, stop: int, scale: float, destination: Pointer) -> None:
    """Moves `sums[start:stop] * scale` to `destination`, in whole vectors, and leaves zeros."""
    for index in range(start & -LANES, stop, LANES):
        simd.store(destination, index, simd.load(sums, index) * scale)
        simd.store(sums, index, simd.zeros(sums))


@compile_inline
def _get_node_range(start_range: tuple[int, int], lattice: Lattice) -> tuple[int, int]:
    """The lattice nodes under the windows, for a result of `locate_windows`."""
    first, last = start_range[0], start_range[1] - 1
    if lattice.cells_per_node:
        first_node = max(0, first // lattice.cells_per_node - lattice.window_size)
        return first_node, min(last // lattice.cells_per_node, lattice.node_count)
    return first, last + lattice.window_size


@compile_internal
def _accumulate_row(
    samples: _Samples, statistic: Statistic, kernel: KernelShape, workspace: Workspace
) -> tuple[tuple[int, int], float, float]:
    """Fills `workspace.total_sums`.

    Returns:
        The range of the values' `starts`, and the sums of their overshoots and of their weights.
    """
    lattice = statistic.lattice
    overshoot = fraction = 0.0
    start_range = count_starts(lattice), 0
    for first in range((samples.size - 1) // CHUNK_SIZE * CHUNK_SIZE, -1, -CHUNK_SIZE):
        values, count = get_pointer(samples.values, first), min(CHUNK_SIZE, samples.size - first)
        weights = workspace.unit_weights
        if samples.is_weighted:
            weights = get_pointer(samples.weights, first)
        compute_positions(values, count, statistic, workspace)
        chunk_range = locate_windows(count, lattice, workspace)
        start_range = min(start_range[0], chunk_range[0]), max(start_range[1], chunk_range[1])
        if not lattice.cells_per_node:
            node_range = _get_node_range(chunk_range, lattice)
            is_cached = samples.is_fused and first == 0
            spread_windows(weights, count, node_range, is_cached, lattice, kernel, workspace)
        overshoots = fractions = simd.zeros(values)
        for index in range(0, count, LANES):
            weight = simd.load_until(weights, index, count)
            overshoots += weight * simd.absolute(simd.load(workspace.overshoots, index))
            fractions += weight
            if lattice.cells_per_node:
                cells = get_pointer(workspace.starts, index)
                add_moments(
                    workspace.total_sums, cells, simd.load(workspace.offsets, index), weight
                )
        overshoot += simd.sum_lanes(overshoots)
        fraction += simd.sum_lanes(fractions)
    return start_range, overshoot, fraction


@compile_internal
def _compute_mass(start_range: tuple[int, int], statistic: Statistic, workspace: Workspace) -> None:
    """Fills the nodes of `workspace.row` from `workspace.total_sums`."""
    _, node_count, _, batch_size, lattice = statistic
    mass, totals = workspace.row, workspace.total_sums
    for node in range(0, 0 if lattice.padding else node_count, LANES):
        simd.store(mass, node, simd.zeros(mass))
    lattice_mass = workspace.lattice_values if lattice.padding else mass
    start, stop = _get_node_range(start_range, lattice)
    stop, scale = min(stop, lattice.node_count), lattice.value_scale / batch_size
    if lattice.cells_per_node:
        moment_range = start_range[0] * MOMENT_COUNT, start_range[1] * MOMENT_COUNT
        moments = workspace.cell_values
        _flush_sums(totals, moment_range[0], moment_range[1] + LANES, scale, moments)
        moment_filter = get_moment_filter(lattice, workspace.value_table)
        downsample(moment_filter, moments, moment_range, lattice_mass, (start, stop))
    else:  # `spread_windows` adds whole vectors
        _flush_sums(totals, start, stop + LANES, scale, lattice_mass)
    if lattice.padding:
        fine_filter = get_fine_filter(lattice, workspace.fine_kernel)
        upsample(fine_filter, lattice_mass, (start, stop), mass, (0, node_count))


@compile_internal
def _prepare_slope(
    start_range: tuple[int, int], statistic: Statistic, workspace: Workspace
) -> Pointer:
    """The slope `workspace.row` on the lattice. Also fills the polynomials of any cells."""
    _, node_count, _, _, lattice = statistic
    slope, (start, stop) = workspace.row, _get_node_range(start_range, lattice)
    simd.store(slope, node_count, simd.zeros(slope))
    simd.store(slope, node_count + LANES, simd.zeros(slope))
    if lattice.padding:
        fine_filter = get_fine_filter(lattice, workspace.fine_kernel)
        downsample(fine_filter, slope, (0, node_count), workspace.lattice_values, (start, stop))
        slope = workspace.lattice_values
    if lattice.cells_per_node:
        moment_filter = get_moment_filter(lattice, workspace.derivative_table)
        moment_range = start_range[0] * MOMENT_COUNT, start_range[1] * MOMENT_COUNT
        upsample(moment_filter, slope, (start, stop), workspace.cell_values, moment_range)
    return slope


@compile_internal
def _differentiate_row(
    samples: _Samples,
    slope: Pointer,
    overshoot_slope: float,
    statistic: Statistic,
    kernel: KernelShape,
    workspace: Workspace,
) -> None:
    """Replaces each value with the derivative of Σ slope × mass by it."""
    lattice = statistic.lattice
    for first in range(0, samples.size, CHUNK_SIZE):
        values, count = get_pointer(samples.values, first), min(CHUNK_SIZE, samples.size - first)
        is_cached = samples.is_fused and first == 0
        if not is_cached:
            compute_positions(values, count, statistic, workspace)
            locate_windows(count, lattice, workspace)
        if not lattice.cells_per_node:
            gather_windows(slope, count, is_cached, lattice, kernel, workspace)
        store_derivatives(values, count, overshoot_slope, statistic, workspace)
