"""When the trainer uses a CUDA graph, and what it does if a capture fails."""

import json
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch import nn

from pcgan import InputError, cli
from pcgan.constraints.projections import max_abs
from pcgan.features import Features, PrincipalAxes
from pcgan.gan import Recipe, onto, stages
from pcgan.gan.components import UserComponents
from pcgan.gan.devices import describe_backend
from pcgan.gan.graph_policy import select_cuda_graph
from pcgan.stats import BUILT_IN, StatisticSet
from pcgan.training import loop
from pcgan.training.cuda_graph import CUDAGraphRunner
from tests.helpers import needs_gpu, read_history

CUDA = torch.device("cuda")


FORMAT_1_SETTINGS = Path(__file__).parents[1] / "golden" / "format-1" / "run" / "settings.json"


def make_components(statistics="columns", **components):
    return UserComponents(StatisticSet(statistics), **components)


class CustomAxes(PrincipalAxes):
    pass


USER_COMPONENTS = {
    "statistic 'spectrum'": make_components({"spectrum": lambda x: x}),
    "statistic 'Features'": make_components(["columns", Features(nn.Identity())]),
    "statistic 'CustomAxes'": make_components(CustomAxes(torch.zeros(1), torch.eye(1))),
    "term 'norm'": make_components(terms={"norm": torch.norm}),
    "projection": make_components(project=onto(torch.sin)),
    "residual": make_components(residual=torch.sin),
    "generator": make_components(generator=nn.Sequential()),
    "critic": make_components(critic=nn.Linear(1, 1)),
}


@pytest.mark.parametrize("name", USER_COMPONENTS)
def test_user_code_is_graphed_only_on_request(name):
    components = USER_COMPONENTS[name]
    format_1_recipe = Recipe(**json.loads(FORMAT_1_SETTINGS.read_text())["recipe"])
    for recipe in (Recipe(), format_1_recipe):
        enabled, notice = select_cuda_graph(recipe, components, CUDA)
        assert not enabled
        assert f"your {name};" in notice
    assert select_cuda_graph(Recipe(cuda_graph="always"), components, CUDA) == (True, None)
    assert select_cuda_graph(Recipe(cuda_graph=False), components, CUDA) == (False, None)


def test_built_in_components_are_graphed_in_a_single_process_on_cuda(monkeypatch):
    components = make_components(
        [*BUILT_IN, PrincipalAxes(torch.zeros(1), torch.eye(1))], project=max_abs
    )
    assert select_cuda_graph(Recipe(), components, CUDA) == (True, None)
    assert select_cuda_graph(Recipe(), components, torch.device("cpu")) == (False, None)
    monkeypatch.setattr("pcgan.training.distributed.get_world_size", lambda: 2)
    assert select_cuda_graph(Recipe(), components, CUDA) == (False, None)


def test_an_unknown_cuda_graph_value_is_an_error():
    with pytest.raises(InputError, match="True, False or 'always'"):
        Recipe(cuda_graph="never")


@pytest.mark.parametrize(
    ("options", "graphed", "has_notice"),
    [
        ("", True, False),
        ("--no-cuda-graph", False, False),
        ("--match user.py:identity", False, True),
        ("--match user.py:identity --cuda-graph", True, False),
    ],
)
def test_the_command_applies_the_policy(
    options, graphed, has_notice, table, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    np.save("table.npy", table)
    Path("user.py").write_text("def identity(x):\n    return x\n")
    runner = MagicMock(side_effect=lambda step: step)
    monkeypatch.setattr(loop, "CUDAGraphRunner", runner)
    monkeypatch.setattr(
        stages,
        "select_cuda_graph",
        lambda recipe, components, _: select_cuda_graph(recipe, components, CUDA),
    )
    with pytest.raises(SystemExit, match="0"):
        cli.main(f"train table.npy --steps 1 --device cpu {options}".split())
    assert runner.called == graphed
    assert ("No CUDA graph" in capsys.readouterr().err) == has_notice


def test_the_run_prints_why_triton_is_not_used():
    mps = torch.device("mps")
    assert "Triton does not support mps" in describe_backend("auto", mps)
    with pytest.raises(InputError, match="Triton does not support mps"):
        describe_backend("triton", mps)


class FakeCUDA:
    """The parts of `torch.cuda` that the runner uses, with the state that a failure leaves."""

    def __init__(self, failing_capture):
        self.failing_capture, self.capture_count = failing_capture, 0
        self.executed, self.recorded = [], None
        self.default_stream = self.active_stream = MagicMock()
        self.generator_is_capturing = self.allocator_is_capturing = False
        generator = MagicMock()
        generator.graphsafe_set_state = lambda _: setattr(self, "generator_is_capturing", False)
        self.default_generators = [generator]
        self.Stream = self.CUDAGraph = self.graph_pool_handle = MagicMock

    def current_device(self):
        return 0

    def current_stream(self):
        return self.active_stream

    @contextmanager
    def stream(self, stream):
        previous, self.active_stream = self.active_stream, stream
        try:
            yield
        finally:
            self.active_stream = previous

    @contextmanager
    def graph(self, cuda_graph, pool, stream):
        self.capture_count += 1
        self.generator_is_capturing = self.allocator_is_capturing = True
        previous, self.active_stream = self.active_stream, stream
        kernels = self.recorded = []
        yield
        self.recorded = None
        if self.capture_count == self.failing_capture:
            raise RuntimeError("operation failed due to a previous error during capture")
        self.generator_is_capturing = self.allocator_is_capturing = False
        self.active_stream = previous
        cuda_graph.replay = lambda: self.executed.extend(kernels)

    def end_allocation(self, *_):
        self.allocator_is_capturing = False

    def launch(self, kernel):
        if self.recorded is None:
            assert not self.generator_is_capturing
        (self.executed if self.recorded is None else self.recorded).append(kernel)


def install_fake_cuda(monkeypatch, failing_capture):
    cuda = FakeCUDA(failing_capture)
    fake_torch = MagicMock(cuda=cuda)
    fake_torch.get_rng_state, fake_torch.set_rng_state = torch.get_rng_state, torch.set_rng_state
    fake_torch._C._cuda_endAllocateToPool = cuda.end_allocation
    monkeypatch.setattr("pcgan.training.cuda_graph.torch", fake_torch)
    return cuda


FLAGS = [index % 4 == 0 for index in range(24)]


@pytest.mark.filterwarnings("error")
def test_each_kind_of_step_is_captured_once_and_replayed(monkeypatch):
    cuda = install_fake_cuda(monkeypatch, failing_capture=None)
    step = MagicMock(side_effect=cuda.launch)
    runner = CUDAGraphRunner(step)
    for flag in FLAGS:
        runner(flag)
    assert cuda.executed == FLAGS
    assert (cuda.capture_count, step.call_count) == (2, 8)


@pytest.mark.parametrize("failing_capture", [1, 2])
def test_a_failed_capture_loses_no_step_and_restores_all_state(failing_capture, monkeypatch):
    cuda = install_fake_cuda(monkeypatch, failing_capture)
    runner = CUDAGraphRunner(cuda.launch)
    with pytest.warns(UserWarning, match="without a CUDA graph.*previous error") as caught:
        list(map(runner, FLAGS))
    assert cuda.executed == FLAGS
    assert (len(caught), cuda.capture_count) == (1, failing_capture)
    assert cuda.active_stream is cuda.default_stream
    assert not cuda.allocator_is_capturing


def test_a_failed_capture_consumes_no_cpu_random_numbers(monkeypatch):
    cuda = install_fake_cuda(monkeypatch, failing_capture=1)
    runner = CUDAGraphRunner(lambda _: cuda.launch(torch.rand(()).item()))
    with torch.random.fork_rng([]):
        expected = [torch.rand(()).item() for _ in FLAGS]
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        list(map(runner, FLAGS))
    assert cuda.executed == expected


def synchronize(tensor):
    tensor.sum().item()


def raise_during_capture(tensor):
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise ValueError("this function does not support capture")


@needs_gpu
@pytest.mark.parametrize("failing_flag", [False, True], ids=["first capture", "second capture"])
@pytest.mark.parametrize("fail", [synchronize, raise_during_capture])
def test_a_failed_capture_on_a_gpu_gives_the_eager_result(fail, failing_flag):
    def run_steps(wrap, fail):
        total = torch.zeros(8, device=CUDA)

        def step(flag):
            total.add_(torch.rand(8, device=CUDA))
            if flag == failing_flag:
                fail(total)
            total.mul_(0.5 if flag else 0.9)

        run_step = wrap(step)
        for index, flag in enumerate(FLAGS):
            torch.cuda.manual_seed(index)
            run_step(flag)
        return total

    expected = run_steps(lambda step: step, fail)
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        torch.testing.assert_close(run_steps(CUDAGraphRunner, fail), expected)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()

    tensor = torch.empty(2**28, dtype=torch.uint8, device=CUDA)
    reserved = torch.cuda.memory_reserved()
    del tensor
    torch.cuda.empty_cache()  # frees nothing while the allocator is in capture mode
    assert torch.cuda.memory_reserved() < reserved

    replayed = run_steps(CUDAGraphRunner, lambda _: None)
    torch.testing.assert_close(replayed, expected)


@needs_gpu
def test_a_run_whose_capture_fails_follows_the_eager_run(fit, table, tmp_path):
    def run_training(name, cuda_graph):
        recipe = {"cuda_graph": cuda_graph, "optimizer": "adam"}
        options = {"out": tmp_path / name, "steps": 20, "device": "cuda", "recipe": recipe}
        fit(table, lambda x: x + 0 * x.sum().item(), **options)
        return read_history(tmp_path / name)

    with pytest.warns(UserWarning, match="without a CUDA graph"):
        actual = run_training("fallback", "always")
    np.testing.assert_allclose(actual, run_training("eager", False), rtol=1e-3)


@needs_gpu
@pytest.mark.filterwarnings("error:the capture failed")
@pytest.mark.parametrize(("cuda_graph", "expected_calls"), [(True, 30), ("always", 8)])
def test_a_counter_in_a_term_is_frozen_only_on_request(cuda_graph, expected_calls, fit, table):
    calls = count()

    def compute_norm(x):
        next(calls)
        return x.square().mean()

    recipe = {"cuda_graph": cuda_graph, "terms": {"statistics": 2.0, "norm": 0.1}}
    fit(table, steps=30, device="cuda", terms={"norm": compute_norm}, recipe=recipe)
    assert next(calls) == expected_calls
