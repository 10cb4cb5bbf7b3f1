"""`StatisticsLoss` as a module in someone else's training loop."""

import copy
import math

import numpy as np
import pytest
import safetensors.torch
import torch

from pcgan import InputError, StatisticsLoss
from pcgan.loss import chunks
from pcgan_kernels import layout
from tests.kernels.problems import relative_error


@pytest.fixture
def real(device):
    return torch.randn(400, 4, device=device)


@pytest.fixture
def match(real, backend):
    return StatisticsLoss.fit(real, backend=backend)


def test_value_and_gradient_follow_the_written_formula(real, match):
    centre, scale, stretch, offset, width, floor, transport, lookahead = match.grid.T[..., None]
    nodes, p, decay = torch.arange(128, device=real.device), match.target[0], 0.9

    def compute_mass(z):
        position = offset + stretch * ((z.double()[..., None] - centre) / scale).asinh()
        kernels = torch.exp(-0.5 * ((nodes - position) / width) ** 2)
        return kernels.mean(0) / (math.sqrt(2 * math.pi) * width)

    def compute_transport(q):
        return (transport * (((q - p).cumsum(1) ** 2 + 0.03**2).sqrt() - 0.03)).sum(1)

    assert relative_error(p, compute_mass(real)) < 1e-5
    average = 0
    for step in (1, 2, 3):
        z = (0.5 * real[50 * step : 50 * step + 40] + 0.2).requires_grad_()
        batch = compute_mass(z)
        average = decay * average + (1 - decay) * batch.detach()
        q = (average / (1 - decay**step)).requires_grad_()
        cells = (p + floor) * ((p + floor) / (q + floor)).log() + q - p
        divergences = cells.sum(1) + compute_transport(q)
        lookahead_divergences = cells.sum(1) + compute_transport(
            q + lookahead * (batch - q).detach()
        )
        minimum, maximum = divergences.detach().aminmax()
        weights = divergences.detach() - minimum + 0.1 * (maximum - minimum) + 1e-4
        expected = (weights * divergences).sum() / weights.sum()
        # The slope is taken at the average, but passed back through the batch at full weight.
        slope = torch.autograd.grad((weights * lookahead_divergences).sum() / weights.sum(), q)
        (expected_gradient,) = torch.autograd.grad(batch, z, slope)

        loss = match(z)
        assert relative_error(loss, expected) < 1e-4
        assert relative_error(match.divergences, divergences) < 1e-4
        assert relative_error(torch.autograd.grad(loss, z)[0], expected_gradient) < 1e-4
        assert not match.divergences.requires_grad


def test_the_data_itself_scores_zero_from_the_first_step(real, match):
    assert abs(match(real)) < 1e-5


@pytest.mark.parametrize("method", ["robust", "paper"])
@pytest.mark.parametrize("invalid_value", [math.nan, math.inf, -math.inf])
def test_a_batch_that_is_not_finite_leaves_the_history_unchanged(
    invalid_value, method, real, backend
):
    match = StatisticsLoss.fit(real, method=method, bandwidth=0.2, backend=backend)
    match(real[:32])
    untouched = copy.deepcopy(match)
    invalid = real[32:64].clone()
    invalid[5, 3] = invalid_value
    loss = match(invalid.requires_grad_())
    assert loss.isnan()
    assert torch.autograd.grad(loss, invalid)[0].isnan().any()  # so that GradScaler skips the step
    assert torch.equal(match.history, untouched.history)
    assert match(real[64:96]) == untouched(real[64:96])


def test_eval_mode_neither_reads_nor_writes_the_history(real, match):
    alone = match.eval()(real[:32])
    match.train()(real[:32] + 1)
    history = match.history.clone()
    assert match.eval()(real[:32]) == alone
    assert torch.equal(match.history, history)


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, ::2], lambda x: x[:4].T, lambda x: x[:1, :4].expand(6, 4)],
    ids=["strided", "transposed", "expanded"],
)
def test_views_repeats_and_delayed_backward(view, real, match):
    x = torch.randn(8, 8, device=real.device, requires_grad=True)
    before = x.detach().clone()

    def compute_gradients(match):
        first, second = match(view(x)), match(view(2 * x))
        total = (3 * first + second).expand(5).sum()
        return torch.stack([torch.autograd.grad(total, x, retain_graph=True)[0] for _ in range(2)])

    expected = compute_gradients(StatisticsLoss.fit(real, backend="reference"))
    assert relative_error(compute_gradients(match), expected) < 1e-4
    assert torch.equal(x, before)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_computed_in_float32(dtype, backend, device):
    real = torch.randn(300, 6, 6, device=device)
    match = StatisticsLoss.fit(real, ["radial_spectrum", "extrema"], backend=backend).eval()
    half = (2 * real[:16]).to(dtype).requires_grad_()
    full = half.detach().float().requires_grad_()
    with torch.autocast(device.type, dtype):
        loss = match(half)
    loss.backward()
    match(full).backward()
    assert loss.dtype == torch.float32
    assert loss == match(full) == match(half)
    assert half.grad.dtype == dtype
    assert relative_error(half.grad, full.grad) < 1e-2


def test_a_second_derivative_is_right_or_raises(real, match, backend):
    z = real[:3, :].double().requires_grad_()
    (gradient,) = torch.autograd.grad(match(z) + z.square().sum(), z, create_graph=True)
    if backend == "reference":
        paper = StatisticsLoss.fit(real, method="paper", bandwidth=0.5, backend=backend).eval()
        assert torch.autograd.gradgradcheck(paper, z)
    else:
        with pytest.raises(RuntimeError, match="no second derivative"):
            gradient.square().sum().backward()


def test_compiles_as_one_graph(backend, device):
    real = torch.randn(300, 8, device=device)
    match = StatisticsLoss.fit(real, ["spectrum", "extrema"], backend=backend)
    eager = copy.deepcopy(match)
    # Generating code is slow, and the same for every backend.
    compiler = "inductor" if backend == ("triton" if real.is_cuda else "numba") else "aot_eager"
    torch.compiler.reset()
    compiled = torch.compile(match, fullgraph=True, backend=compiler)
    for batch in (1.5 * real[:64]).split(32):
        batch.requires_grad_()
        actual, expected = compiled(batch), eager(batch)
        assert relative_error(actual, expected) < 1e-5
        assert (
            relative_error(*(torch.autograd.grad(x, batch)[0] for x in (actual, expected))) < 1e-4
        )
    assert relative_error(match.history, eager.history) < 1e-5
    assert relative_error(match.divergences, eager.divergences) < 1e-5


def test_state_dict_carries_the_targets_and_the_history(real, match, backend):
    match(real[:32])
    other = StatisticsLoss.fit(3 * real[:100] + 1, backend=backend)
    other.load_state_dict(match.state_dict())
    assert other(real[32:64]) == match(real[32:64])


@pytest.mark.parametrize(
    "options", [{}, {"method": "paper"}, {"joint": True, "condition": torch.arange(100) % 2}]
)
def test_the_state_round_trips_through_safetensors(options):
    state = StatisticsLoss.fit(torch.randn(100, 3), **options).state_dict()
    restored = safetensors.torch.load(safetensors.torch.save(state))
    torch.testing.assert_close(restored, state, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_casting_the_module_does_not_round_its_grid(dtype):
    real = 1e7 + torch.randn(300, 2, dtype=torch.float64)
    match = StatisticsLoss.fit(real).eval()
    before = match(real[:32])
    assert match.to(dtype)(real[:32]) == before


def test_a_network_as_a_statistic_follows_to_but_is_not_trained():
    network = torch.nn.Linear(3, 2).eval()
    match = StatisticsLoss.fit(torch.randn(100, 3), network).train().double()
    assert network.weight.dtype == torch.float64
    assert not network.training
    assert not list(match.parameters())


def test_another_shape_or_device_is_rejected_naming_both():
    match = StatisticsLoss.fit(torch.randn(100, 16), "extrema")
    with pytest.raises(InputError, match=r"\[8, 17\].*\[B, 16\]"):
        match(torch.randn(8, 17))
    with pytest.raises(InputError, match=r"\[0, 16\]"):
        match(torch.randn(0, 16))
    with pytest.raises(InputError, match="on meta, but the loss is on cpu"):
        match(torch.randn(8, 16, device="meta"))
    with pytest.raises(InputError, match="on cpu, but the loss is on meta"):
        match.to("meta")(torch.randn(8, 16))


@pytest.mark.parametrize("dtype", ["<f2", ">f4", ">f8", "<i2", "<i8", "<u1"])
def test_any_numeric_array_gives_the_same_loss(dtype):
    real = torch.randint(100, (200, 3)).float()
    array = np.asfortranarray(real.numpy().astype(dtype))
    expected = StatisticsLoss.fit(real)(real[:16]).item()
    assert StatisticsLoss.fit(array)(real[:16]).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("method", ["robust", "paper"])
def test_fitting_in_chunks_changes_nothing(method, monkeypatch):
    real = torch.randn(1000, 3, dtype=torch.float64).exp()
    whole = StatisticsLoss.fit(real, method=method, bandwidth=0.3)
    monkeypatch.setattr(chunks, "_CHUNK_VALUES", 3 * 333)
    monkeypatch.setattr(chunks, "_CACHE_BYTES", 0)
    chunked = StatisticsLoss.fit(real, method=method, bandwidth=0.3)
    torch.testing.assert_close(chunked.state_dict(), whole.state_dict())


def test_fitting_preserves_the_global_rng_state():
    real, state = torch.randn(100, 2), torch.get_rng_state()
    StatisticsLoss.fit(real, method="paper", joint=True)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("method", ["robust", "paper"])
def test_a_given_bandwidth_is_used(method):
    match = StatisticsLoss.fit(torch.randn(500, 2), method=method, bandwidth=[0.01, 0.7])
    assert match.bandwidth.tolist() == pytest.approx([0.01, 0.7])
    assert match.target[0].sum(1)[0].item() == pytest.approx(1, abs=1e-3)
    assert (match.grid[:, layout.WIDTH] > 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"real": torch.tensor([[0.0, 1], [1, math.nan], [2, 3]])},
            r"columns\[1\]' is nan for row 1",
        ),
        ({"real": torch.tensor([0.0, 1, math.inf])}, "is inf for row 2"),
        ({"real": torch.zeros(1, 3)}, "at least 2 samples"),
        ({"real": np.array([["a"], ["b"]])}, "real numbers"),
        ({"real": torch.randn(5, 2, dtype=torch.complex64)}, "real numbers"),
        ({"statistics": "spektrum"}, "unknown statistic 'spektrum'"),
        ({"statistics": lambda x: x.mean()}, "one row per sample"),
        ({"divergence": "js"}, "kl, jd, tv"),
        ({"method": "fast"}, "robust, paper"),
        ({"history": 1}, "below 1"),
        ({"bandwidth": -1.0}, "must be positive"),
        ({"bandwidth": 1e-6}, "limit of 8192"),
    ],
)
def test_bad_input_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        StatisticsLoss.fit(**{"real": torch.randn(50, 2)} | options)


def test_the_state_of_a_loss_with_other_statistics_is_rejected():
    real = torch.randn(500, 8)
    state = StatisticsLoss.fit(real, ["extrema", "moments"]).state_dict()
    with pytest.raises(InputError, match="another order"):
        StatisticsLoss.fit(real, ["moments", "extrema"]).load_state_dict(state)
