"""The Numba backend at the boundaries between its algorithms, against the float64 reference."""

import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from pcgan_kernels import ScoreConfig, compute_loss, compute_masses, make_grid
from pcgan_kernels.layout import OVERSHOOT
from pcgan_kernels.numba_backend import workspace
from tests.kernels.problems import problem, relative_error

TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-10}


@pytest.fixture(autouse=True)
def _fill_workspaces_with_nan(monkeypatch):
    """Makes a read of uninitialised scratch memory visible."""
    allocate_aligned = workspace.allocate_aligned

    def allocate_nan(shape, dtype):
        array = allocate_aligned(shape, dtype)
        array.view("uint8")[:] = 255
        return array

    monkeypatch.setattr(workspace, "allocate_aligned", allocate_nan)
    workspace.get_workspaces.cache_clear()


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("kernel", ["gaussian", "uniform", "triweight"])
@given(
    seed=st.integers(0, 2**31),
    batch_size=st.sampled_from([1, 15, 17, 300, 512, 513, 1100]),
    node_count=st.integers(2, 300),
    group_count=st.integers(1, 3),
    spread=st.floats(1e-3, 1),
)
@example(seed=0, batch_size=600, node_count=1500, group_count=1, spread=0.5)
def test_each_mass_keeps_its_relative_accuracy(
    kernel, dtype, seed, batch_size, node_count, group_count, spread
):
    torch.manual_seed(seed)
    width = 0.3 * 6 ** (torch.arange(4) + torch.rand(4)).double()
    grid = make_grid(centre=torch.zeros(4), scale=1.0, width=width, floor=1e-9 / width)
    z = (node_count * (torch.rand(4) + spread * torch.randn(batch_size, 4))).to(dtype)
    z[0] = node_count * torch.rand(4)
    options = {"group": torch.randint(group_count, (batch_size,)), "group_count": group_count}
    slope = torch.randn(group_count, 4, node_count, dtype=dtype)

    def compute_mass_and_gradient(z, backend):
        config = ScoreConfig(kernel)
        mass = compute_masses(
            z.requires_grad_(), grid, node_count, config, backend=backend, **options
        )
        cells = mass[..., :OVERSHOOT]
        return cells.detach().double(), torch.autograd.grad((cells * slope).sum(), z)[0]

    mass, gradient = compute_mass_and_gradient(z, "numba")
    expected_mass, expected_gradient = compute_mass_and_gradient(z.double(), "reference")
    # The uniform kernel is a difference of integrals, so its error is relative to their size.
    floor = 1.0 if kernel == "uniform" else 1e-9 / width[:, None]
    floor += 1e-4 * (dtype == torch.float64)  # the reference itself rounds near a kernel's edge
    assert ((mass - expected_mass).abs() <= TOLERANCE[dtype] * (expected_mass + floor)).all()
    assert relative_error(gradient, expected_gradient) < TOLERANCE[dtype]


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("floor", [1e-3, 1e-9, 1e-13])
@pytest.mark.parametrize("batch_size", [20, 3000], ids=["windows", "moments"])
def test_gaussian_tails_keep_their_relative_accuracy(batch_size, floor, dtype):
    width = torch.tensor([0.16, 0.5, 1.0, 1.6, 2.35, 3.4, 4.5, 6.8, 9.0], dtype=torch.float64)
    grid = make_grid(centre=torch.zeros(len(width)), scale=1.0, width=width, floor=floor)
    # Equal values, so that the errors at different offsets in a cell cannot cancel.
    for position in (-3.01, 0.49, 40.99):
        z = torch.full((batch_size, len(width)), position, dtype=dtype)
        mass, expected = (
            compute_masses(x, grid, 80, ScoreConfig(), backend=backend)[..., :OVERSHOOT]
            for x, backend in ((z, "numba"), (z[:1].double(), "reference"))
        )
        assert (mass >= 0).all()
        assert ((mass - expected).abs() <= TOLERANCE[dtype] / 2 * (expected + floor)).all()


def test_a_mass_does_not_depend_on_the_preceding_statistics():
    """Otherwise it would depend on how the threads divide them."""
    floor = torch.logspace(-3, -12, 19, dtype=torch.float64)
    grid = make_grid(centre=torch.zeros(19), scale=1.0, width=0.7, floor=floor)
    z = 20 + torch.rand(1000, 19)
    masses = compute_masses(z, grid, 40, ScoreConfig())
    for index in range(len(grid)):
        alone = compute_masses(z[:, index, None], grid[index, None], 40, ScoreConfig())
        assert torch.equal(alone[:, 0], masses[:, index])


@pytest.mark.parametrize("width", [1e-9, 1e3, 4e3, 1e4, 1e12])
def test_extreme_bandwidths(width):
    grid = make_grid(centre=torch.zeros(1), scale=1.0, width=width, floor=0.0)
    z = torch.tensor([[3.0], [40.0], [1.5 * width], [-1e30]])
    actual, expected = (
        compute_masses(z, grid, 50, ScoreConfig(), backend=backend)[..., :OVERSHOOT]
        for backend in ("numba", "reference")
    )
    assert relative_error(actual, expected) < TOLERANCE[z.dtype]


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("batch_size", [40, 3000])
def test_the_fused_stages_equal_the_separate_ones(batch_size, robust):
    config = ScoreConfig(robust=robust)
    grid, target = problem(config, statistic_count=19, node_count=90, group_count=3)
    z, group = torch.randn(batch_size, 19), torch.randint(3, (batch_size,))

    def compute(z):
        return compute_loss(z, grid, target, config, group=group)[0]

    separate_gradient, separate_loss = torch.func.grad_and_value(compute)(z)
    loss = compute(z.requires_grad_())
    assert torch.equal(loss, separate_loss)
    assert torch.equal(torch.autograd.grad(loss, z)[0], separate_gradient)


@pytest.mark.parametrize("group_count", [1, 3])
def test_a_partitioned_batch(group_count):
    config = ScoreConfig(robust=True)
    grid, target = problem(config, statistic_count=1, node_count=24, group_count=group_count)
    z, weight = 3 * torch.randn(50_001, 1), torch.randn(50_001, dtype=torch.float64) + 1
    group = 2 * torch.randint(2, (len(z),)) if group_count > 1 else None  # group 1 is empty

    def compute_results(z, backend):
        options = {"group": group, "backend": backend}
        loss, _ = compute_loss(z.requires_grad_(), grid, target, config, **options)
        options |= {"group_count": group_count, "sample_weight": weight}
        return loss, torch.autograd.grad(loss, z)[0], compute_masses(z, grid, 24, config, **options)

    results = compute_results(z, "numba"), compute_results(z.double(), "reference")
    assert max(map(relative_error, *results)) < TOLERANCE[z.dtype]


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("index", [(0, 0), (599, 33)])
def test_one_value_that_is_not_finite_changes_no_state(index, value):
    config = ScoreConfig(decay=0.9, robust=True)
    grid, target = problem(config, statistic_count=34, node_count=40)
    z, history = torch.randn(600, 34), torch.rand(1, 34, 42, dtype=torch.float64)
    expected_loss, expected_history = compute_loss(z, grid, target, config)[0], history.clone()
    invalid = z.clone()
    invalid[index] = value
    loss, _ = compute_loss(invalid.requires_grad_(), grid, target, config, history=history)
    assert loss.isnan()
    assert torch.autograd.grad(loss, invalid)[0].isnan().all()
    assert torch.equal(history, expected_history)
    compute_masses(invalid, grid, 40, config)  # leaves NaN in the scratch memory
    assert torch.equal(compute_loss(z, grid, target, config)[0], expected_loss)


@pytest.mark.parametrize("index", [-1, 2])
def test_a_group_out_of_range_raises(index):
    grid, _ = problem(ScoreConfig(), statistic_count=1, node_count=20)
    options = {"group": torch.tensor([0, index]), "group_count": 2}
    with pytest.raises(ValueError, match="outside the range 0 to 1"):
        compute_masses(torch.randn(2, 1), grid, 20, ScoreConfig(), **options)
