"""The cases of the sweep, their inputs and their expected results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch

import pcgan
from pcgan.data import waves
from pcgan_kernels import reference


@dataclass(frozen=True)
class Case:
    batch_size: int = 256
    statistic_count: int = 101
    method: str = "paper"
    kernel: str = "gaussian"
    divergence: str = "kl"
    bandwidth: float | None = None  # in standard deviations; None uses the method's own rule
    class_count: int = 0
    joint: bool = False

    def __str__(self):
        """The fields that differ from the paper's shape."""
        labels = {
            "method": "Default method",
            "batch_size": f"B {self.batch_size:,}",
            "statistic_count": f"S {self.statistic_count:,}",
            "kernel": f"Kernel: {self.kernel}",
            "divergence": self.divergence.upper(),
            "bandwidth": f"Bandwidth {self.bandwidth} std",
            "class_count": f"{self.class_count} classes",
            "joint": "`joint=True`",
        }
        changed = [labels[key] for key in labels if getattr(self, key) != getattr(Case, key)]
        return ", ".join(changed) or "The paper's shape"

    @property
    def uses_paper_formula(self):
        return (self.method, self.kernel, self.divergence) == ("paper", "gaussian", "kl")


PAPER = Case()
CPU_CASES = [
    PAPER,
    Case(method="robust"),
    *(Case(batch_size=size) for size in (32, 2048, 16_384)),
    *(Case(statistic_count=count) for count in (1, 2, 16, 2048)),
    *(Case(bandwidth=width) for width in (0.02, 2.0)),
    *(Case(kernel=name) for name in ("uniform", "epanechnikov", "triweight", "cosine")),
    *(Case(divergence=name) for name in ("jd", "tv")),
    Case(method="robust", class_count=8),
    Case(method="robust", joint=True),
]
GPU_CASES = {
    "paper": PAPER,
    "default": Case(method="robust"),
    "b32": Case(batch_size=32),
    "b16384": Case(batch_size=16_384),
    "b16384-s2": Case(batch_size=16_384, statistic_count=2),
    "b16384-s1024": Case(batch_size=16_384, statistic_count=1024),
    "default-b16384-s1024": Case(batch_size=16_384, statistic_count=1024, method="robust"),
    "epanechnikov": Case(kernel="epanechnikov"),
    "classes": Case(method="robust", class_count=8),
    "joint": Case(method="robust", joint=True),
}

_CHECKED_ROW_COUNT = 32


class Step(NamedTuple):
    """One implementation's forward and backward pass."""

    run: Callable  # from the batch to the detached loss and the gradient; updates the history
    reset_history: Callable


@dataclass
class Problem:
    """A fitted loss, a batch whose amplitudes are 10% too small, and its class labels."""

    match: pcgan.StatisticsLoss
    z: torch.Tensor
    condition: torch.Tensor | None

    def check_step(self, step, tolerance):
        """Raises `AssertionError` unless a first call of `step` agrees with the reference."""
        step.reset_history()
        loss, gradient = (
            x.cpu() if torch.is_tensor(x) else torch.tensor(np.asarray(x)) for x in step.run(self.z)
        )
        results = {"loss": loss, "gradient": gradient[:_CHECKED_ROW_COUNT]}
        for (name, actual), expected in zip(results.items(), self._expected_results, strict=True):
            error = (actual - expected).norm() / expected.norm()
            if not error < tolerance:
                raise AssertionError(
                    f"the {name} has a relative error of {error:.2g}; the tolerance is {tolerance}"
                )

    @cached_property
    def _expected_results(self):
        """The float64 reference's loss, and its gradient for the first rows, which is quicker."""
        match = self.match

        def accumulate_mass(rows):
            condition = None if self.condition is None else self.condition[: len(rows)]
            values, group = match.compute_values(rows, condition)
            group_count, _, node_count = match.target.shape
            return reference.accumulate_mass(
                values, match.grid, node_count, match.config, group, group_count
            )

        first_rows = self.z[:_CHECKED_ROW_COUNT].detach().requires_grad_()
        partial_mass = accumulate_mass(first_rows) * len(first_rows) / len(self.z)
        mass = accumulate_mass(self.z.detach()) + (partial_mass - partial_mass.detach())
        history = torch.zeros_like(match.history)
        loss, _ = reference.reduce_mass(mass, match.grid, match.target, match.config, history, None)
        return loss.detach().cpu(), torch.autograd.grad(loss, first_rows)[0].cpu()


def make_spectra(row_count, statistic_count, seed):
    """Amplitude spectra of the paper's waves; beyond 101 bins, of several waves concatenated."""
    wave_count = -(-statistic_count // 101)
    signals = torch.from_numpy(waves(row_count * wave_count, seed)).view(row_count, wave_count, -1)
    return pcgan.stats.spectrum(signals)[:, :statistic_count].contiguous()


@lru_cache(maxsize=1)
def make_problem(case, device):
    real = make_spectra(8192, case.statistic_count, seed=0).to(device)
    z = 0.9 * make_spectra(case.batch_size, case.statistic_count, seed=1).to(device)

    def make_labels(rows):
        if not case.class_count:
            return None
        return torch.arange(len(rows), device=device) % case.class_count

    match = pcgan.StatisticsLoss.fit(
        real,
        batch_size=case.batch_size,
        method=case.method,
        kernel=case.kernel,
        divergence=case.divergence,
        bandwidth=None if case.bandwidth is None else case.bandwidth * real.std(0),
        condition=make_labels(real),
        joint=case.joint,
    )
    return Problem(match, z.requires_grad_(), make_labels(z))
