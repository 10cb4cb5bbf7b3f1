"""The work per value, a chunk at a time: locating its window, spreading and gathering on it."""

from typing import Any, NamedTuple

from pcgan_kernels.layout import CENTRE, MARGIN, OFFSET, SCALE, STRETCH
from pcgan_kernels.numba_backend import simd
from pcgan_kernels.numba_backend.compiler import compile_internal
from pcgan_kernels.numba_backend.kernel_values import (
    KernelShape,
    evaluate_kernel,
    load_offsets,
    store_offsets,
)
from pcgan_kernels.numba_backend.lattice import Lattice, count_starts
from pcgan_kernels.numba_backend.moments import evaluate_cells
from pcgan_kernels.numba_backend.pointers import Pointer, get_pointer
from pcgan_kernels.numba_backend.simd import LANES
from pcgan_kernels.numba_backend.simd_math import log_ratio
from pcgan_kernels.numba_backend.workspace import MAX_ALIGNED_RANGE, Workspace

_MAX_MAGNITUDE = 1e150  # keeps squares finite


class Statistic(NamedTuple):
    """What all groups of one statistic share."""

    grid_row: Pointer
    node_count: int
    robust: bool
    batch_size: int
    lattice: Lattice


@compile_internal
def _clamp(x: Any, low: float, high: float) -> Any:
    """NaN becomes `low`."""
    return simd.minimum(simd.maximum(x, low), high)


@compile_internal
def compute_positions(
    values: Pointer, count: int, statistic: Statistic, workspace: Workspace
) -> None:
    """Fills `positions`, `overshoots` and `jacobians` of `workspace`."""
    grid_row, node_count, robust, _, _ = statistic
    centre, inverse_scale = grid_row[CENTRE], 1 / grid_row[SCALE]
    stretch, offset, positions = grid_row[STRETCH], grid_row[OFFSET], workspace.positions
    for index in range(0, count, LANES):
        z = simd.load_until(values, index, count)
        x, zero_or_nan = (simd.convert(z, grid_row) - centre) * inverse_scale, 0.0 * z
        simd.store(workspace.overshoots, index, zero_or_nan)
        if robust:  # asinh x = ±ln(|x| + root)
            magnitude = simd.minimum(simd.absolute(x), _MAX_MAGNITUDE)
            root = simd.sqrt(1.0 + magnitude * magnitude)
            simd.store(positions, index, simd.copysign(magnitude + root, x))
            simd.store(workspace.jacobians, index, (zero_or_nan + 1.0) / simd.convert(root, values))
        else:
            simd.store(positions, index, offset + stretch * x)
            simd.store(workspace.jacobians, index, zero_or_nan + 1.0)
    # A second pass keeps the dependency chains short enough for the CPU to overlap iterations.
    for index in range(0, count if robust else 0, LANES):
        x = simd.load(positions, index)
        magnitude = simd.absolute(x)
        logarithm = log_ratio(magnitude, simd.zeros(x) + 1.0, magnitude - 1.0)
        unclamped = offset + stretch * simd.copysign(logarithm, x)
        position = _clamp(unclamped, float(MARGIN), float(node_count - 1 - MARGIN))
        simd.store(positions, index, position)
        overshoot = simd.convert(unclamped - position, values)
        simd.store(workspace.overshoots, index, simd.load(workspace.overshoots, index) + overshoot)
    # The lanes beyond `count` must not extend the range of the windows.
    simd.store(positions, count, simd.zeros(positions) + positions[0])


@compile_internal
def locate_windows(count: int, lattice: Lattice, workspace: Workspace) -> tuple[int, int]:
    """Fills `starts` and `offsets` of `workspace`. Returns the range of `starts`."""
    factor, shift = 1 / lattice.stride, float(lattice.padding)
    high = 1e6 * (lattice.node_count + lattice.width)  # any kernel is zero at this distance
    low, cells_per_node = -high, lattice.cells_per_node
    if cells_per_node:
        factor, shift = (
            factor * cells_per_node,
            (shift + lattice.window_size / 2 + 1) * cells_per_node,
        )
        low, high = 0.0, count_starts(lattice) - 1.0
    last = simd.zeros(workspace.positions)
    first = last + high
    for index in range(0, count, LANES):
        position = _clamp(simd.load(workspace.positions, index) * factor + shift, low, high)
        if cells_per_node:
            start = simd.floor(position)
            simd.store(workspace.offsets, index, position - start - 0.5)
        else:
            start = simd.floor(position - lattice.radius) + 1.0
            start = _clamp(start, 0.0, lattice.node_count - 1.0)
            store_offsets(get_pointer(workspace.offsets, index), position - start, lattice)
        simd.store(workspace.starts, index, start)
        first, last = simd.minimum(first, start), simd.maximum(last, start)
    return int(simd.min_lanes(first)), int(simd.max_lanes(last)) + 1


@compile_internal
def spread_windows(
    weights: Pointer,
    count: int,
    node_range: tuple[int, int],
    is_cached: bool,
    lattice: Lattice,
    kernel: KernelShape,
    workspace: Workspace,
) -> None:
    """Adds the located kernels, which cover `node_range`, to `workspace.total_sums`.

    If `is_cached`, windows of one vector also keep their derivatives for `gather_windows`.
    """
    (start, stop), sums, totals = node_range, workspace.partial_sums, workspace.total_sums
    window_size = max(lattice.window_size, LANES)  # lets LLVM drop the inner loop's entry check
    keeps_derivatives = is_cached and window_size == LANES
    # A load that partly overlaps a recent store stalls. So where windows are dense, those with the
    # same start modulo LANES share a copy of the sums, shifted so that they are aligned in it.
    pitch = (stop - start) // LANES * LANES + LANES
    is_dense = pitch <= MAX_ALIGNED_RANGE and LANES * pitch <= 4 * count * window_size
    copy_count = LANES if is_dense else 1
    for index in range(0, copy_count * pitch, LANES):
        simd.store(sums, index, simd.zeros(sums))

    for index in range(count):
        first = workspace.starts[index] - start
        window = get_pointer(sums, (first & (copy_count - 1)) * (pitch - 1) + first)
        nodes, offsets = simd.arange(sums), load_offsets(workspace.offsets, index)
        weight = weights[index]
        for node in range(0, window_size, LANES):
            value, derivative = evaluate_kernel(nodes, offsets, lattice.width, *kernel)
            simd.store(window, node, simd.load(window, node) + value * weight)
            if keeps_derivatives:
                simd.store(workspace.terms, index * LANES, derivative)
            nodes += LANES

    for node in range(start, min(stop, lattice.node_count), LANES):
        total = simd.zeros(sums)
        for copy in range(copy_count):
            total += simd.load(sums, copy * (pitch - 1) + node - start)
        simd.store(totals, node, simd.load(totals, node) + simd.convert(total, totals))


@compile_internal
def gather_windows(
    slope: Pointer,
    count: int,
    is_cached: bool,
    lattice: Lattice,
    kernel: KernelShape,
    workspace: Workspace,
) -> None:
    """Fills `workspace.terms` with the located kernels' derivatives times the lattice's `slope`."""
    starts, terms = workspace.starts, workspace.terms
    if is_cached and lattice.window_size == LANES:
        for index in range(count):
            product = simd.load(terms, index * LANES) * simd.load(slope, starts[index])
            simd.store(terms, index * LANES, product)
    else:
        for index in range(count):
            nodes, offsets = simd.arange(terms), load_offsets(workspace.offsets, index)
            window, total = get_pointer(slope, starts[index]), simd.zeros(terms)
            for node in range(0, max(lattice.window_size, LANES), LANES):
                _, derivative = evaluate_kernel(nodes, offsets, lattice.width, *kernel)
                total += derivative * simd.load(window, node)
                nodes += LANES
            simd.store(terms, index * LANES, total)


@compile_internal
def store_derivatives(
    derivatives: Pointer,
    count: int,
    overshoot_slope: float,
    statistic: Statistic,
    workspace: Workspace,
) -> None:
    """Fills `derivatives` from the cells' polynomials, or from the gathered windows."""
    grid_row, _, _, batch_size, lattice = statistic
    factor = grid_row[STRETCH] / grid_row[SCALE] / batch_size
    for index in range(0, count, LANES):
        if lattice.cells_per_node:
            cells, offsets = (
                get_pointer(workspace.starts, index),
                simd.load(workspace.offsets, index),
            )
            result = evaluate_cells(workspace.cell_values, cells, offsets)
        else:
            result = simd.sum_block_rows(get_pointer(workspace.terms, index * LANES))
        result = result * lattice.derivative_scale
        # A clamped value moves its overshoot, and not its kernel.
        overshoot = simd.load(workspace.overshoots, index)
        is_clamped = simd.where_positive(simd.absolute(overshoot), 1.0)
        result = (
            result * (1.0 - is_clamped) + simd.copysign(is_clamped, overshoot) * overshoot_slope
        )
        jacobian = simd.load(workspace.jacobians, index) * factor
        simd.store_until(derivatives, index, count, result * jacobian)
