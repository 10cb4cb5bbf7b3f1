"""The paths that are particular to the Triton kernels: segments, partitions, tables and tiles."""

import pytest
import torch

from pcgan import kde
from pcgan_kernels import ScoreConfig, compute_masses, make_grid
from tests.kernels.triton_problems import (
    CONFIGS,
    DEVICE,
    PAPER,
    ROBUST,
    assert_matches_reference,
    make_problem,
    needs_gpu,
)

pytest.importorskip("triton")
from pcgan_kernels import triton_backend
from pcgan_kernels.triton_backend import accumulate, dispatch, launcher
from pcgan_kernels.triton_backend.launcher import Tiles
from pcgan_kernels.triton_backend.tiles import Shape

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@pytest.fixture
def launched_kernels(monkeypatch):
    names, launch_kernel = [], launcher.launch_kernel

    def record_launch(kernel, *arguments):
        names.append(kernel.fn.__name__)
        launch_kernel(kernel, *arguments)

    monkeypatch.setattr(launcher, "launch_kernel", record_launch)
    return names


@CONFIGS
@pytest.mark.parametrize(
    "shape",
    [(45, 3, 700), (2100, 2, 39, 2), (5, 131, 19)],
    ids=["segments", "groups", "statistics"],
)
def test_sizes_beyond_one_tile(shape, config):
    assert_matches_reference(make_problem(*shape), config)


@DTYPES
@pytest.mark.parametrize("config", [ROBUST, PAPER], ids=["robust", "paper"])
@pytest.mark.parametrize("group_count", [1, 2])
def test_a_large_batch_uses_the_table(group_count, config, dtype, launched_kernels):
    # The narrowest kernel has more bins than the table, and the widest covers the whole grid.
    problem = make_problem(2100, 3, 100, group_count, dtype, widths=(0.3, 40))
    assert_matches_reference(problem, config)
    assert "_tabulate" in launched_kernels


def test_the_table_is_accurate_for_isolated_values():
    """KL divides by their kernels' tails, where the polynomials are least accurate."""
    problem = make_problem(4096, 2, 501, widths=(2.0, 3.1))
    problem.z[20:] = 9
    assert_matches_reference(problem._replace(history=0 * problem.history), PAPER)


def test_a_constant_slope_adds_no_error_to_the_table():
    """The transport term's slope is a running sum, and so much larger than its differences."""
    z, grid, *_ = make_problem(2048, 1, 100)
    slope, ones = torch.randn(1, 1, 102, device=DEVICE), z.new_ones(1)
    plain, shifted = (
        triton_backend.compute_gradient(z / 4, grid, PAPER, None, slope + constant, ones, ones[0])
        for constant in (0, 100)
    )
    assert (shifted - plain).norm() < 1e-5 * plain.norm()


@pytest.mark.parametrize("bandwidth", [1e-6, 1e-2, 0.1])
def test_a_kernel_much_narrower_than_a_cell(bandwidth):
    z = torch.randint(50, (200, 1), device=DEVICE) + bandwidth * torch.randn(200, 1, device=DEVICE)
    actual, expected = (kde(z, 0, 49, 50, bandwidth, backend=b) for b in ("triton", "reference"))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-12 / bandwidth)


@pytest.mark.parametrize("kernel", ["gaussian", "triweight"])
def test_float32_values_on_a_large_offset_keep_their_digits(kernel):
    problem = make_problem(60, 2, 501, widths=(3, 7))
    problem.grid[:, 0] += 1e5 + 1 / 3
    assert_matches_reference(problem._replace(z=problem.z + 1e5), PAPER._replace(kernel=kernel))


@pytest.mark.parametrize("kernel", ["gaussian", "triweight"])
@pytest.mark.parametrize("value", [50.0, 50.2499, 49.7501])
def test_a_full_partition_of_equal_values_does_not_overflow(value, kernel, monkeypatch):
    monkeypatch.setattr(accumulate, "count_partitions", lambda *_: 1)
    grid = make_grid(centre=torch.zeros(1, device=DEVICE), scale=1.0, width=1.0, floor=1e-9)
    z, config = torch.full((2**14, 1), value, device=DEVICE), ScoreConfig(kernel)
    actual = compute_masses(z, grid, 100, config, backend="triton")
    expected = compute_masses(z[:1], grid, 100, config, backend="reference")
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-11)


@CONFIGS
def test_accumulation_gives_the_same_bits_for_any_tiles_and_order(config):
    z, grid, *_ = make_problem(200, 3, 150)
    runs = [(Tiles(4, 128), z), (Tiles(16, 512, 4, unroll=2), z.flip(0))]
    first, second = (
        accumulate.accumulate_partitions(tiles, rows, grid, 150, config, None, 1, grid.new_empty(1))
        for tiles, rows in runs
    )
    assert torch.equal(first, second)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_restores_all_of_the_history(value):
    problem = make_problem(20, 2, 150, 2)
    problem.z[17, 1] = value
    *results, history = problem.run_step()
    assert all(result.isnan().all() for result in results)
    assert torch.equal(history, problem.history)


@needs_gpu
@CONFIGS
@pytest.mark.parametrize(
    "shape", [(3000, 1030, 128), (40_000, 9, 501), (9000, 130, 128, 7)], ids=str
)
def test_every_candidate_gives_the_same_bits_on_a_large_batch(shape, config, monkeypatch):
    problem = make_problem(*shape)
    assert_matches_reference(problem, config)
    expected = problem.run_step(config)

    def run_all_candidates(self, variant, shape, *arguments):
        results = [self.function(t, *arguments) for t in self.list_tiles(Shape(*shape), variant[1])]
        assert all(torch.equal(result, results[0]) for result in results[1:])
        return results[0]

    monkeypatch.setattr(dispatch.Dispatcher, "__call__", run_all_candidates)
    torch.testing.assert_close(problem.run_step(config), expected, rtol=0, atol=0)


@needs_gpu
@CONFIGS
def test_the_global_buffer_gives_the_same_bits_as_shared_memory(config, monkeypatch):
    z, grid, *_ = make_problem(3000, 1100, 128)
    expected = triton_backend.accumulate_mass(z, grid, 128, config, None, 1)
    monkeypatch.setattr(accumulate, "USE_SHARED_MEMORY", False)
    monkeypatch.setattr(launcher, "_compiled_kernels", {})
    assert torch.equal(triton_backend.accumulate_mass(z, grid, 128, config, None, 1), expected)
