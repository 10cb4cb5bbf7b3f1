"""Every backend against the float64 reference, and against finite differences."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pcgan
from pcgan_kernels import (
    DIVERGENCES,
    KERNELS,
    ScoreConfig,
    compute_loss,
    compute_masses,
    ops,
    select_backend,
)
from pcgan_kernels.layout import FRACTION, OVERSHOOT
from tests.kernels.problems import BATCHES, problem, relative_error

METHODS = pytest.mark.parametrize("robust", [False, True], ids=["paper", "robust"])
TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-9}


def compute_results(z, grid, target, config, backend, device, **options):
    z = z.detach().to(device).requires_grad_()
    options = {name: x.to(device, copy=True) for name, x in options.items() if x is not None}
    loss, divergences = compute_loss(
        z, grid.to(device), target.to(device), config, backend=backend, **options
    )
    (gradient,) = torch.autograd.grad(-2.5 * loss, z)
    assert loss.dtype == divergences.dtype == gradient.dtype == z.dtype
    results = {"loss": loss, "divergences": divergences, "gradient": gradient}
    return results | {name: options[name] for name in options.keys() & {"history"}}


def assert_agrees(z, grid, target, config, backend, device, history=None, group=None, **options):
    options |= {"history": history, "group": group}
    actual = compute_results(z, grid, target, config, backend, device, **options)
    expected = compute_results(z.double(), grid, target, config, "reference", "cpu", **options)
    errors = {name: relative_error(actual[name], expected[name]) for name in expected}
    assert all(error < TOLERANCE[z.dtype] for error in errors.values()), errors


def make_history(target):
    history = torch.nn.functional.pad(0.6 * target.roll(3, -1), (0, 2)) / len(target)
    history[..., FRACTION] = 0.6 / len(target)
    return history


@METHODS
@pytest.mark.parametrize("divergence", DIVERGENCES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_and_divergence(kernel, divergence, robust, backend, device):
    config = ScoreConfig(kernel, divergence, 0.9, robust)
    grid, target = problem(config, statistic_count=5, node_count=133)
    for name, transform in BATCHES.items():
        history = make_history(target) if name == "ordinary" else None
        assert_agrees(transform(torch.randn(37, 5)), grid, target, config, backend, device, history)


@METHODS
@pytest.mark.parametrize("kernel", KERNELS)
def test_float64(kernel, robust, backend, device):
    config = ScoreConfig(kernel, "jd", 0.5, robust)
    grid, target = problem(config, statistic_count=6, node_count=101)
    z = 2 * torch.randn(21, 6, dtype=torch.float64)
    assert_agrees(z, grid, target, config, backend, device, make_history(target))


@METHODS
@pytest.mark.parametrize(
    ("batch_size", "statistic_count", "node_count"),
    [(1, 1, 501), (3, 35, 33), (257, 2, 501), (4099, 3, 47)],
)
def test_odd_sizes(batch_size, statistic_count, node_count, robust, backend, device):
    config = ScoreConfig(robust=robust)
    grid, target = problem(config, statistic_count, node_count)
    assert_agrees(
        BATCHES["ordinary"](torch.randn(batch_size, statistic_count)),
        grid,
        target,
        config,
        backend,
        device,
    )


def test_many_identical_values_keep_their_accuracy(backend, device):
    grid, target = problem(ScoreConfig(), statistic_count=1, node_count=65)
    assert_agrees(torch.full((20_000, 1), 0.3), grid, target, ScoreConfig(), backend, device)


@METHODS
@pytest.mark.parametrize("batch_size", [29, 2100])
def test_groups_with_one_absent(batch_size, robust, backend, device):
    config = ScoreConfig(decay=0.9, robust=robust)
    grid, target = problem(config, statistic_count=3, node_count=77, group_count=4)
    group = torch.tensor([0, 3, 3, 1])[torch.randint(4, (batch_size,))]
    z = torch.randn(batch_size, 3) + group[:, None]
    for history in (None, make_history(target)):
        assert_agrees(z, grid, target, config, backend, device, history, group)


def test_a_group_absent_for_so_long_that_its_history_underflows(backend, device):
    config = ScoreConfig(decay=0.9, robust=True)
    grid, target = problem(config, statistic_count=2, node_count=40, group_count=2)
    history = make_history(target)
    history[1] *= 1e-320
    group = torch.zeros(9, dtype=torch.int64)
    assert_agrees(torch.randn(9, 2), grid, target, config, backend, device, history, group)


@given(
    seed=st.integers(0, 2**31),
    config=st.builds(
        ScoreConfig,
        st.sampled_from(KERNELS),
        st.sampled_from(DIVERGENCES),
        st.just(0.7),
        st.booleans(),
    ),
    sizes=st.tuples(st.integers(1, 70), st.integers(1, 6), st.integers(24, 200)),
    spread=st.floats(0.01, 3),
)
def test_random_problems(seed, config, sizes, spread, backend, device):
    torch.manual_seed(seed)
    batch_size, statistic_count, node_count = sizes
    grid, target = problem(config, statistic_count, node_count)
    z = spread * torch.randn(batch_size, statistic_count, dtype=torch.float64)
    assert_agrees(z, grid, target, config, backend, device, make_history(target))


@given(seed=st.integers(0, 2**31), kernel=st.sampled_from(KERNELS), split=st.integers(1, 19))
def test_robust_masses_are_conserved_and_additive(seed, kernel, split, backend, device):
    torch.manual_seed(seed)
    config = ScoreConfig(kernel, robust=True)
    grid = problem(config, statistic_count=2, node_count=40)[0].to(device)
    z = (torch.randn(20, 2) / torch.randn(20, 2) ** 3).to(device)
    total, first, second = (
        compute_masses(x, grid, 40, config, backend=backend) for x in (z, z[:split], z[split:])
    )
    torch.testing.assert_close(total[..., :OVERSHOOT].sum(-1), torch.ones(1, 2, device=device))
    torch.testing.assert_close(20 * total, split * first + (20 - split) * second)


# The robust method detaches its weights, so its gradient is the derivative only for one statistic.
@pytest.mark.parametrize(("robust", "statistic_count"), [(False, 3), (True, 1)])
@pytest.mark.parametrize(
    ("kernel", "divergence"), [*zip(KERNELS, ["kl", "jd", "tv", "kl", "jd"], strict=True)]
)
def test_gradcheck(kernel, divergence, robust, statistic_count, backend, device):
    config = ScoreConfig(kernel, divergence, robust=robust)
    grid, target = (tensor.to(device) for tensor in problem(config, statistic_count, node_count=41))
    z = torch.randn(4, statistic_count, dtype=torch.float64, device=device)
    z[0] += 7 * robust  # beyond the grid
    assert torch.autograd.gradcheck(
        lambda z: compute_loss(z, grid, target, config, backend=backend)[0], z.requires_grad_()
    )


@pytest.mark.parametrize("history", [False, True])
def test_opcheck(history, backend, device):
    if backend == "reference":
        pytest.skip("the reference is plain PyTorch, with no op of its own")
    config = ScoreConfig(decay=0.9, robust=True)
    grid, target = (
        tensor.to(device) for tensor in problem(config, statistic_count=2, node_count=40)
    )
    z = torch.randn(5, 2, device=device, requires_grad=True)
    initial_history = make_history(target) if history else None
    torch.library.opcheck(
        ops.loss_op, (z, grid, None, target, initial_history, None, False, backend, *config)
    )
    if not history:
        torch.library.opcheck(ops.masses_op, (z, grid, None, 40, 1, backend, *config))
        chain = [torch.randn(shape, device=device) for shape in [(1, 2, 42), (2,), ()]]
        torch.library.opcheck(ops.gradient_op, (z.detach(), grid, None, *chain, backend, *config))


def test_the_fused_backend_is_the_default():
    assert select_backend("auto", torch.device("cpu")) == "numba"
    assert select_backend("auto", torch.device("meta")) == "reference"
    with pytest.raises(ValueError, match="CPU, not on cuda"):
        select_backend("numba", torch.device("cuda"))


def test_a_batch_wider_than_the_grid_raises():
    grid, target = problem(ScoreConfig(), statistic_count=2, node_count=20)
    with pytest.raises(ValueError, match="3 statistics, but the grid has 2"):
        compute_loss(torch.randn(4, 3), grid, target, ScoreConfig())


@pytest.mark.parametrize("name", ["group", "sample_weight"])
def test_a_vector_of_the_wrong_length_raises(name):
    grid, _ = problem(ScoreConfig(), statistic_count=2, node_count=20)
    with pytest.raises(ValueError, match=rf"{name} has shape \[3\], expected \[4\]"):
        compute_masses(torch.randn(4, 2), grid, 20, ScoreConfig(), **{name: torch.zeros(3).long()})


@METHODS
@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize(("batch_size", "group_count"), [(23, 3), (1100, 1)])
def test_signed_sample_weights(batch_size, group_count, kernel, robust, backend, device):
    config = ScoreConfig(kernel, robust=robust)
    grid, _ = problem(config, statistic_count=5, node_count=70)
    z, group = 3 * torch.randn(batch_size, 5), torch.randint(group_count, (batch_size,))
    weight = torch.randint(-1, 3, (batch_size,)).double()
    actual = compute_masses(
        z.to(device).requires_grad_(),
        grid.to(device),
        70,
        config,
        group=group.to(device) if group_count > 1 else None,
        group_count=group_count,
        sample_weight=weight.to(device),
        backend=backend,
    )
    assert (actual.dtype, actual.device.type, actual.requires_grad) == (z.dtype, device.type, False)

    # Mass is linear in the samples, so the expected value needs no weighted call.
    expected = 0
    for value in weight.unique():
        rows = weight == value
        options = {"group": group[rows], "group_count": group_count, "backend": "reference"}
        mass = compute_masses(z[rows].double(), grid, 70, config, **options)
        expected += value * rows.double().mean() * mass
    for columns in (slice(OVERSHOOT), OVERSHOOT, FRACTION):
        assert relative_error(actual[..., columns], expected[..., columns]) < TOLERANCE[z.dtype]


@METHODS
def test_statistic_weights(robust, backend, device):
    config = ScoreConfig(decay=0.9, robust=robust)
    grid, target = problem(config, statistic_count=4, node_count=60)
    weight = torch.tensor([5.0, 0.0, 1.0, 0.3], dtype=torch.float64)
    z, history = torch.randn(30, 4), make_history(target)
    assert_agrees(z, grid, target, config, backend, device, history, statistic_weight=weight)


@pytest.fixture(params=["loss", "mass"])
def function(request, backend, device):
    """A function of a `[6, 2]` batch, for which the grid and groups are created in each call."""
    config = ScoreConfig(robust=True)
    grid, target = (x.to(device) for x in problem(config, 2, node_count=30, group_count=2))

    def compute(z):
        options = {"group": torch.arange(6, device=device) % 2, "backend": backend}
        if request.param == "loss":
            return compute_loss(z, grid.clone(), target, config, **options)[0]
        return compute_masses(z, grid.clone(), 30, config, group_count=2, **options)[..., 14]

    return compute


def test_reverse_mode_transforms(function, device):
    z = torch.randn(6, 2, device=device)
    expected = torch.autograd.functional.jacobian(function, z)
    torch.testing.assert_close(torch.func.jacrev(function)(z), expected)
    value, pull_back = torch.func.vjp(function, z)
    gradient = torch.func.grad(lambda z: function(z).sum())(z)
    torch.testing.assert_close(value, function(z))
    torch.testing.assert_close(gradient, expected.reshape(-1, 6, 2).sum(0))
    torch.testing.assert_close(pull_back(torch.ones_like(value))[0], gradient)


def test_vmap(function, backend, device):
    if backend == "reference":
        pytest.skip("the reference is plain PyTorch, with no batching rule of its own")
    batches = torch.randn(6, 3, 2, device=device)
    for transformed in (function, torch.func.grad(lambda z: function(z).sum())):
        expected = torch.stack([transformed(z) for z in batches.unbind(1)])
        torch.testing.assert_close(torch.func.vmap(transformed, in_dims=1)(batches), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_unsupported_transforms_raise(function, backend, device):
    if backend == "reference":
        pytest.skip("the reference is plain PyTorch, with all of its derivatives")
    z = torch.randn(6, 2, device=device)
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        torch.func.jacfwd(function)(z)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.func.jacrev(torch.func.jacrev(function))(z)


def test_a_transform_with_a_history_raises():
    grid, target = problem(ScoreConfig(), statistic_count=2, node_count=20)
    history = make_history(target)
    with pytest.raises(RuntimeError, match=r"call eval\(\) first"):
        torch.func.grad(lambda z: compute_loss(z, grid, target, ScoreConfig(), history=history)[0])(
            torch.randn(4, 2)
        )


def test_transforms_of_the_public_functions(backend, device):
    real, z = torch.randn(500, 3, device=device), torch.randn(20, 3, device=device)
    match = pcgan.StatisticsLoss.fit(real, backend=backend).eval()
    for function in (match, lambda z: pcgan.kde(z, -2, 2, 9, 0.5, backend=backend).square().sum()):
        expected = torch.autograd.functional.jacobian(function, z)
        torch.testing.assert_close(torch.func.grad(function)(z), expected)
