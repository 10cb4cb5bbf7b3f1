"""Around the Triton kernels: launches, verification, tuning and CUDA graphs."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pcgan_kernels import compute_loss, compute_masses
from tests.kernels.triton_problems import CONFIGS, DEVICE, ROBUST, make_problem, needs_gpu

pytest.importorskip("triton")
from pcgan_kernels import triton_backend
from pcgan_kernels.triton_backend import dispatch, launcher
from pcgan_kernels.triton_backend.launcher import Tiles
from pcgan_kernels.triton_backend.tiles import Shape
from pcgan_kernels.triton_backend.verification import KernelMismatchError, Variant

STAGES = ["_accumulate", "_reduce", "_sum_windows", "_look_up"]


@pytest.mark.parametrize(
    ("sample_count", "group_count", "launch_count"), [(256, 1, 3), (256, 3, 4), (1024, 1, 4)]
)
def test_forward_and_backward_launch_nothing_else(
    sample_count, group_count, launch_count, monkeypatch
):
    problem = make_problem(sample_count, 2, 128, group_count)
    problem.run_step()  # verifies the kernels
    z, grid, target, history, group = problem
    upstream, launched, operators = z.requires_grad_().new_ones(()), [], set()

    class OperatorRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            operators.add(operator.overloadpacket.__name__)
            return operator(*args, **(kwargs or {}))

    monkeypatch.setattr(launcher, "launch_kernel", lambda kernel, *_: launched.append(kernel))
    with OperatorRecorder():
        loss, _ = compute_loss(
            z, grid, target, ROBUST, history=history, group=group, backend="triton"
        )
        torch.autograd.grad(loss, z, upstream)
    assert len(launched) == launch_count
    assert {"new_empty"} <= operators <= {"empty", "new_empty", "empty_like", "detach"}


def test_a_cpu_tensor_is_an_error_outside_the_interpreter(monkeypatch):
    z, grid, *_ = make_problem(4, 1, 32)
    monkeypatch.setattr(launcher, "INTERPRETED", False)
    with pytest.raises(ValueError, match="runs on a GPU, not on cpu"):
        compute_masses(z.cpu(), grid.cpu(), 32, ROBUST, backend="triton")


@pytest.mark.parametrize("name", STAGES)
def test_verification_accepts_a_stage_and_rejects_it_when_one_percent_off(name):
    stage = getattr(triton_backend, name)
    variant = Variant(ROBUST._replace(divergence="jd"), torch.float32, torch.device(DEVICE), True)
    function = partial(stage.function, stage.list_tiles(Shape(128, 9, 141, 2), torch.float32)[0])
    results = []

    def run_correctly(*arguments):
        results.append(function(*arguments))
        return results[0]

    def run_incorrectly(*arguments):
        result = results[0]
        return (
            1.01 * result
            if torch.is_tensor(result)
            else function(*arguments)._replace(slope=1.01 * result.slope)
        )

    with torch.inference_mode():  # the reference still needs autograd
        stage.verify(run_correctly, variant)
    with pytest.raises(KernelMismatchError, match=r"relative error of 1\.0e-02 .* --no-fused"):
        stage.verify(run_incorrectly, variant)


class TestSelection:
    """A dispatcher on a mock GPU, whose stage takes longer the more warps it has."""

    VARIANT, SHAPE = (ROBUST, torch.float32, torch.device("cuda"), False), (8, 1, 16, 1)

    @pytest.fixture(autouse=True)
    def mock_gpu(self, monkeypatch):
        self.capturing, self.verified, self.broken, self.inexact = False, [], None, None
        monkeypatch.setattr(launcher, "INTERPRETED", False)
        monkeypatch.setattr(torch.cuda, "device", nullcontext)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: self.capturing)
        monkeypatch.setattr(dispatch, "do_bench", lambda run, **_: run.args[0].warps)
        candidates = [Tiles(warps, 512) for warps in (8, 2, 4)]
        self.dispatcher = dispatch.Dispatcher(
            self.run_stage, lambda *_: candidates, self.verify_stage
        )

    def run_stage(self, tiles):
        self.last_warps = tiles.warps
        return torch.tensor([torch.nan, 1 + 1e-7 * (tiles.warps == self.inexact)])

    def verify_stage(self, stage, variant):
        self.verified.append(stage.args[0].warps)
        if self.verified[-1] == self.broken:
            raise KernelMismatchError

    def select_warps(self, shape=SHAPE):
        self.dispatcher(self.VARIANT, shape)
        return self.last_warps

    def test_the_fastest_tiles_are_used_and_each_is_verified_once(self):
        assert [self.select_warps(), self.select_warps(), self.select_warps((16, 1, 16, 1))] == [
            2
        ] * 3
        assert self.verified == [8, 2, 4]

    def test_tiles_that_round_differently_are_not_used(self):
        self.inexact = 2
        assert self.select_warps() == 4

    def test_a_mismatch_is_an_error_on_every_call(self):
        self.broken = 2
        for _ in range(2):
            with pytest.raises(KernelMismatchError):
                self.select_warps()

    def test_a_capture_uses_verified_tiles_and_times_nothing(self):
        self.capturing = True
        with pytest.raises(RuntimeError, match="once before it"):
            self.select_warps()
        self.capturing = False
        self.select_warps((16, 1, 16, 1))
        self.capturing = True
        assert self.select_warps() == 8
        self.capturing = False
        assert self.select_warps() == 2


@needs_gpu
def test_verification_and_tuning_update_the_history_once():
    config = ROBUST._replace(decay=0.123)  # no other test has used this variant
    problem = make_problem(4096, 300, 128)
    expected = problem.run_step(config, "reference")[-1]
    problem.run_step(config, in_place=True)
    torch.testing.assert_close(problem.history, expected, rtol=1e-4, atol=1e-7)


@needs_gpu
@pytest.mark.parametrize(
    "shape", [(256, 101, 501, 1), (16384, 2, 128, 1), (4096, 300, 128, 7)], ids=str
)
def test_a_graph_replays_the_eager_steps_bit_for_bit(shape):
    problem = make_problem(*shape)
    eager = problem._replace(history=problem.history.clone())
    problem.run_step()  # compiles
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = problem.run_step(in_place=True)
    for _ in range(20):
        problem.z.normal_()
        graph.replay()
        torch.testing.assert_close(replayed, eager.run_step(in_place=True), rtol=0, atol=0)


@needs_gpu
@CONFIGS
def test_a_step_does_not_synchronise(config):
    problem = make_problem(4096, 300, 128, 3)
    expected = problem.run_step(config)  # compiles
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = problem.run_step(config)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
