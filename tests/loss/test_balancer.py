import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from pcgan import InputError, StatisticsLoss
from pcgan.loss import GradientBalancer
from pcgan.loss.balancer import update_factors
from tests.kernels.problems import relative_error

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def balance_slopes(balancer, main_slope, term_slope):
    """The factor after a call on two linear losses."""
    x = torch.ones(4, device=DEVICE, requires_grad=True)
    balancer(main_slope * x.sum(), term_slope * x.sum(), inputs=x)
    return balancer.factor.item()


@pytest.mark.parametrize("use_parameters", [False, True])
def test_the_terms_gradient_is_ratio_times_the_main_one(use_parameters, backend, device):
    match = StatisticsLoss.fit(torch.randn(300, 3, device=device), backend=backend)
    network, balancer = torch.nn.Linear(2, 3).to(device), GradientBalancer(ratio=3.0)
    for scale in (1e-4, 1e3):
        fake = network(torch.randn(32, 2, device=device))
        inputs = list(network.parameters()) if use_parameters else [fake]
        main_loss, term = scale * fake.square().mean(), match(fake)
        total = balancer(main_loss, term, inputs=network.parameters() if use_parameters else fake)
        main, other, actual = (
            torch.cat([g.flatten() for g in torch.autograd.grad(loss, inputs, retain_graph=True)])
            for loss in (main_loss, term, total)
        )
        assert relative_error(actual, main + 3 * main.norm() / other.norm() * other) < 1e-5
    assert network.weight.grad is None


@given(st.lists(st.tuples(*[st.floats(1e-3, 1e3)] * 2), min_size=1, max_size=6))
def test_decay_averages_both_norms(slopes):
    balancer = GradientBalancer(2.0, decay=0.9)
    for pair in slopes:
        factor = balance_slopes(balancer, *pair)
    main, term = (
        sum(0.9**age * pair[index] for age, pair in enumerate(reversed(slopes))) for index in (0, 1)
    )
    assert factor == pytest.approx(2 * main / term, rel=1e-4)


@pytest.mark.parametrize("decay", [0, 0.95])
@pytest.mark.parametrize("invalid", [0, math.nan, math.inf])
@pytest.mark.parametrize("is_main", [False, True])
def test_a_zero_or_non_finite_gradient_leaves_the_factor_unchanged(is_main, invalid, decay):
    balancer = GradientBalancer(2.0, decay=decay)
    slopes = (invalid, 5) if is_main else (1, invalid)
    assert [balance_slopes(balancer, *slopes) for _ in range(20)] == [2] * 20
    for _ in range(2):
        assert balance_slopes(balancer, 1, 5) == pytest.approx(0.4)
        assert balance_slopes(balancer, *slopes) == pytest.approx(0.4)


def test_a_term_without_a_gradient_does_not_stop_the_others():
    ratios, average_norms = torch.tensor([1.0, 2, 3]), torch.zeros(3)
    factors = ratios.clone()
    update_factors(factors, average_norms, torch.tensor([4.0, 0, 6]), ratios, 0.95)
    assert factors.tolist() == pytest.approx([1, 2, 2])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_mixed_precision_with_gradients_that_underflow_float16(dtype):
    network, noise = torch.nn.Linear(2, 3).to(DEVICE), torch.randn(64, 2, device=DEVICE)
    match = StatisticsLoss.fit(torch.randn(300, 3, device=DEVICE)).eval()

    def compute_gradient(enabled):
        balancer, scaler = GradientBalancer(), torch.amp.GradScaler(DEVICE, 2.0**24)
        for _ in range(3):
            with torch.autocast(DEVICE, dtype, enabled):
                fake = network(noise)
                total = balancer(1e-6 * fake.float().square().mean(), match(fake), inputs=fake)
        return torch.autograd.grad(scaler.scale(total), network.weight)[0]

    assert relative_error(compute_gradient(True), compute_gradient(False)) < 0.05


def test_eval_mode_and_no_grad_use_the_saved_factor():
    trained = GradientBalancer()
    balance_slopes(trained, 1, 1e6)
    balancer = GradientBalancer().half()
    balancer.load_state_dict(trained.state_dict())
    with torch.no_grad():
        assert balance_slopes(balancer, 1, 1) == pytest.approx(2e-6)
    assert balance_slopes(balancer.eval(), 1, 1) == pytest.approx(2e-6)


def test_each_call_before_one_backward_keeps_its_own_factor():
    balancer, x = GradientBalancer(1.0), torch.ones(1, requires_grad=True)
    sum(balancer(x.sum(), slope * x.sum(), inputs=x) for slope in (2, 8)).backward()
    assert x.grad.item() == pytest.approx(4)


def test_no_value_is_read_on_the_host():
    class RejectHostReads(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(
                function.tags
            )
            return function(*arguments, **(options or {}))

    balancer, x = GradientBalancer(), torch.ones(4, requires_grad=True)
    with RejectHostReads():
        balancer(x.sum(), x.square().sum(), inputs=x).backward()


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_a_cuda_graph_replays_the_balanced_conditional_loss():
    real, labels = torch.randn(600, 3, device=DEVICE), torch.arange(600, device=DEVICE) % 3
    real[::2, 0] = -999
    x = real[:60].clone().requires_grad_()

    def make_step():
        match, balancer = StatisticsLoss.fit(real, condition=labels, joint=True), GradientBalancer()
        return lambda: torch.autograd.grad(
            balancer(x.sin().mean(), match(x, labels[:60]), inputs=x), x
        )[0]

    eager_step, step = make_step(), make_step()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(), eager_step()
    with torch.cuda.graph(graph, stream=stream):
        gradient = step()
    for _ in range(3):
        x.detach().add_(0.1)
        graph.replay()
        assert relative_error(gradient, eager_step()) < 1e-4


def test_invalid_input_is_rejected():
    x, other = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    for call, message in [
        (lambda: GradientBalancer(-1), "ratio is -1"),
        (lambda: GradientBalancer(math.nan), "ratio is nan"),
        (lambda: GradientBalancer(decay=1), "decay is 1"),
        (lambda: GradientBalancer()(x, x.sum(), x), r"main_loss has shape \[3\]"),
        (lambda: GradientBalancer()(other.sum(), x.sum(), x), "main_loss does not depend on"),
        (lambda: GradientBalancer()(x.sum(), x.sum().detach(), x), "term does not depend on"),
        (lambda: GradientBalancer()(x.sum(), x.sum(), x.detach()), r"inputs \(0 tensors"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
