"""The loss inside `torch.utils.checkpoint`, against the same calls without it."""

import copy
import pickle
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

from pcgan import StatisticsLoss
from pcgan.loss import recomputation
from tests.kernels.problems import relative_error


def call_directly(function, *arguments):
    return function(*arguments)


def run_one_call_per_step(match, x, wrap):
    for _ in range(3):
        wrap(match, x).backward()


def run_several_checkpoints(match, x, wrap):
    (wrap(match, x) + 2 * wrap(match, x + 1) + 3 * wrap(match, x)).backward()


def run_several_calls_in_one_checkpoint(match, x, wrap):
    def compute_total(x):
        return match(x) + 2 * match(x + 1) + 3 * match(x)

    (wrap(compute_total, x) + 5 * wrap(compute_total, x)).backward()


def run_nonlinear_function(match, x, wrap):
    wrap(
        lambda x: match(x.tanh()).square() * match(torch.dropout(x, 0.2, True)).sqrt(), x
    ).backward()


def run_repeated_backward(match, x, wrap):
    first, second = wrap(match, x), wrap(lambda x: 2 * match(x), x)
    first.backward(retain_graph=True)
    match(x - 1).backward()
    (first + second).backward(retain_graph=True)
    first.backward()


def run_call_without_gradient_before_backward(match, x, wrap):
    loss = wrap(match, x)
    with torch.no_grad():
        match(x)
    loss.backward()


def run_nested_checkpoints(match, x, wrap):
    for _ in range(2):
        wrap(lambda x: match(x) * wrap(match, x + 1) * match(x - 1), x).backward()
        x = x.detach().mul(1.1) + (x - x.detach())


def run_unused_loss(match, x, wrap):
    wrap(lambda x: (x.sin(), match(x)), x)[0].sum().backward()


def assert_same_as_direct_calls(match, run_calls, wrap):
    results = []
    for module, wrapper in ((copy.deepcopy(match), wrap), (match, call_directly)):
        torch.manual_seed(1)
        x = torch.randn(16, 2, device=match.grid.device, requires_grad=True)
        module(2 * x.detach() + 1)
        run_calls(module, x, wrapper)
        results.append((x.grad, module.history, module.divergences))
    assert max(map(relative_error, *results)) < 1e-5


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [False, True], ids=["non-reentrant", "reentrant"])
@pytest.mark.parametrize(
    "run_calls",
    [
        run_one_call_per_step,
        run_several_checkpoints,
        run_several_calls_in_one_checkpoint,
        run_nonlinear_function,
        run_repeated_backward,
        run_call_without_gradient_before_backward,
        run_nested_checkpoints,
        run_unused_loss,
    ],
)
def test_gradient_and_history_are_those_of_direct_calls(run_calls, reentrant, backend, device):
    match = StatisticsLoss.fit(torch.randn(200, 2, device=device), backend=backend)
    assert_same_as_direct_calls(match, run_calls, partial(checkpoint, use_reentrant=reentrant))


@pytest.mark.parametrize("reentrant", [False, True], ids=["non-reentrant", "reentrant"])
@pytest.mark.parametrize(
    ("run_calls", "compiler"),
    [
        (run_one_call_per_step, "inductor"),
        (run_several_checkpoints, "aot_eager"),
        (run_several_calls_in_one_checkpoint, "aot_eager"),
        (run_nonlinear_function, "aot_eager"),
        (run_repeated_backward, "aot_eager"),
    ],
)
def test_a_compiled_loss_inside_a_checkpoint(run_calls, compiler, reentrant):
    def run_compiled(match, x, wrap):
        if wrap is not call_directly:
            match = torch.compile(match, fullgraph=True, backend=compiler)
        run_calls(match, x, wrap)
        match(x.detach())  # a compiled recomputation overwrites `divergences`

    torch.compiler.reset()
    match = StatisticsLoss.fit(torch.randn(200, 2))
    assert_same_as_direct_calls(match, run_compiled, partial(checkpoint, use_reentrant=reentrant))


@given(
    # Each region is (use_reentrant or None for no checkpoint, the shifts of its calls).
    regions=st.lists(
        st.tuples(
            st.sampled_from([None, False, True]),
            st.lists(st.sampled_from([0, 1]), min_size=1, max_size=3),
        ),
        min_size=1,
        max_size=4,
    ),
    options=st.sampled_from([{}, {"method": "paper", "bandwidth": 0.3}, {"joint": True}]),
)
def test_any_sequence_of_checkpoints_equals_direct_calls(regions, options):
    def run_regions(match, x, wrap):
        def compute_region(shifts, x):
            return sum((i + 1) * match(x + shift).square() for i, shift in enumerate(shifts))

        total = 0
        for reentrant, shifts in regions:
            function = partial(compute_region, shifts)
            if wrap is not call_directly and reentrant is not None:
                function = partial(wrap, function, use_reentrant=reentrant)
            total = 1.5 * total + function(x)
        total.backward()

    real = torch.randn(200, 2, generator=torch.Generator().manual_seed(0))
    assert_same_as_direct_calls(StatisticsLoss.fit(real, **options), run_regions, checkpoint)


def test_only_calls_that_may_be_recomputed_are_recorded():
    match, x = StatisticsLoss.fit(torch.randn(200, 2)), torch.randn(16, 2, requires_grad=True)
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            match(x)
    assert not recomputation._get_records(match.history)._records
    for _ in range(5):
        checkpoint(match, x, use_reentrant=False).backward()
    assert len(recomputation._get_records(match.history)._records) == 1
    assert torch.equal(pickle.loads(pickle.dumps(match)).history, match.history)


def test_a_call_whose_record_was_evicted_raises(monkeypatch):
    monkeypatch.setattr(recomputation, "_MAX_RECORDS", 16)
    match = StatisticsLoss.fit(torch.randn(200, 2))
    batches = torch.randn(17, 16, 2, requires_grad=True)
    total = sum(checkpoint(match, batch, use_reentrant=True) for batch in batches)
    with pytest.raises(RuntimeError, match="none of its 16 recorded calls"):
        total.backward()
