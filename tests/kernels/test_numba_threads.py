"""The Numba backend under torch's thread count, concurrent callers and forks."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from pcgan_kernels import ScoreConfig, compute_loss
from tests.kernels.problems import problem

ROOT = Path(__file__).parents[2]
PROGRAM_HEADER = """
import numba, torch
from pcgan.evaluation.scoring.kd_tree import Tree
from pcgan_kernels import ScoreConfig, compute_loss, compute_masses, make_grid

grid = make_grid(centre=torch.full((40,), -4.0), scale=0.1, width=3.0, floor=1e-9)
target = torch.full((1, 40, 80), 1 / 80, dtype=torch.float64)

def run_kernels(seed):
    z = torch.randn(500, 40, generator=torch.Generator().manual_seed(seed), requires_grad=True)
    mass = compute_masses(z, grid, 80, ScoreConfig())
    total = compute_loss(z, grid, target, ScoreConfig())[0] + mass.square().sum()
    points = z.detach()[:, :3].double().numpy()
    return torch.autograd.grad(total, z)[0].tolist(), Tree(points).nearest(points, 2).tolist()
"""


def run_program(program, **environment):
    """Runs `program` in a new process, since Numba chooses its threading layer once."""
    inherited = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    environment = inherited | environment | {"PYTHONPATH": str(ROOT / "kernels")}
    command = [sys.executable, "-c", PROGRAM_HEADER + textwrap.dedent(program)]
    subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=600)


def test_concurrent_callers_under_the_workqueue_layer():
    program = """
        from concurrent.futures import ThreadPoolExecutor

        def run_with_two_threads(seed):
            torch.set_num_threads(2)
            return run_kernels(seed)

        with ThreadPoolExecutor(3) as executor:
            actual = list(executor.map(run_with_two_threads, range(30)))
        assert numba.threading_layer() == "workqueue"
        assert actual == [run_kernels(seed) for seed in range(30)]
    """
    run_program(program, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="2")


@pytest.mark.parametrize(
    ("statement", "environment"),
    [("torch.set_num_threads(1)", {}), ("", {"OMP_NUM_THREADS": "1"})],
    ids=["set_num_threads", "OMP_NUM_THREADS"],
)
def test_one_torch_thread_starts_no_pool(statement, environment):
    program = f"""
        import pytest
        {statement}
        run_kernels(0)
        assert torch.get_num_threads() == 1
        with pytest.raises(ValueError, match="not initialized"):
            numba.threading_layer()
    """
    run_program(program, **environment)


def test_the_thread_count_is_kept_and_changes_no_result():
    program = """
        results = []
        for thread_count in (3, 1, 2, 7):
            torch.set_num_threads(thread_count)
            results.append(run_kernels(0))
            assert torch.get_num_threads() == thread_count
        assert all(result == results[0] for result in results)
    """
    run_program(program, NUMBA_NUM_THREADS="5")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_its_result():
    grid, target = problem(ScoreConfig(), statistic_count=8, node_count=50)
    z = torch.randn(1000, 8)
    expected = compute_loss(z, grid, target, ScoreConfig())[0].item()
    context = multiprocessing.get_context("fork")
    actual = context.Value("d", 0.0)

    def compute_in_child():
        actual.value = compute_loss(z, grid, target, ScoreConfig())[0].item()

    child = context.Process(target=compute_in_child, daemon=True)
    child.start()
    child.join(60)
    assert actual.value == expected
