"""Inputs for the tests of the Triton backend, on a GPU if there is one."""

from typing import NamedTuple

import pytest
import torch

from pcgan_kernels import ScoreConfig, compute_loss, compute_masses, make_grid

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
ROBUST, PAPER = ScoreConfig("gaussian", "kl", 0.9, True), ScoreConfig("gaussian", "kl", 0.9, False)
COMPACT = ScoreConfig("triweight", "jd", 0.9, False)
CONFIGS = pytest.mark.parametrize(
    "config", [ROBUST, PAPER, COMPACT], ids=["robust", "paper", "compact"]
)


class Problem(NamedTuple):
    z: torch.Tensor
    grid: torch.Tensor
    target: torch.Tensor
    history: torch.Tensor
    group: torch.Tensor | None

    def run_step(self, config=ROBUST, backend="triton", in_place=False):
        """The loss, the divergences, the gradient and the new history."""
        z = self.z.detach().requires_grad_()
        history = self.history if in_place else self.history.clone()
        loss, divergences = compute_loss(
            z, self.grid, self.target, config, history=history, group=self.group, backend=backend
        )
        return loss.detach(), divergences, *torch.autograd.grad(loss, z), history


def make_problem(
    sample_count, statistic_count, node_count, group_count=1, dtype=torch.float32, widths=(1.1, 2.3)
):
    grid = make_grid(
        centre=torch.zeros(statistic_count, device=DEVICE),
        scale=1.0,
        stretch=node_count / 7,
        offset=node_count / 2,
        width=torch.linspace(*widths, statistic_count),
        floor=1e-7,
        transport=0.1,
        lookahead=0.4,
    )
    real = torch.randn(300, statistic_count, device=DEVICE, dtype=torch.float64)
    mass = compute_masses(real, grid, node_count, ROBUST, backend="reference").repeat(
        group_count, 1, 1
    )
    z = 1.3 * torch.randn(sample_count, statistic_count, device=DEVICE, dtype=dtype) + 0.2
    group = torch.randint(group_count, (sample_count,), device=DEVICE) if group_count > 1 else None
    return Problem(z, grid, mass[..., :-2].clone(), mass / group_count, group)


def assert_matches_reference(problem, config):
    tolerance = 1e-4 if problem.z.dtype == torch.float32 else 1e-9
    expected_results = problem._replace(z=problem.z.double()).run_step(config, "reference")
    for actual, expected in zip(problem.run_step(config), expected_results, strict=True):
        assert (actual - expected).norm() < tolerance * expected.norm()
