"""The two systems of Stinis et al., as trajectories for the general functions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcgan.dynamics.arrays import Array
from pcgan.dynamics.fitting import fit_flow_map
from pcgan.dynamics.flow_map import BlowUpError, FlowMap
from pcgan.dynamics.integrators import StateFunction, compute_trajectory

_CENTER = 2.0


@dataclass(frozen=True)
class Example:
    """A system's true trajectory, whose first `training_steps` a flow map is fitted to."""

    truth: Array
    step: float
    training_steps: int
    rhs: StateFunction
    invariant: StateFunction | None = None

    @property
    def times(self) -> Array:
        return self.step * np.arange(len(self.truth), dtype=np.float64)

    def fit_flow_map(self, **options: Any) -> FlowMap:
        """By default the network of Stinis et al., with the system's rhs and invariant."""
        options = {"model": "network", "rhs": self.rhs, "invariant": self.invariant, **options}
        return fit_flow_map(self.truth[: self.training_steps + 1], self.step, **options)

    def predict_trajectory(self, flow: FlowMap) -> Array:
        """The rollout from the first state, up to any blow-up."""
        try:
            return np.asarray(flow.rollout(self.truth[0], len(self.truth) - 1))
        except BlowUpError as error:
            return np.asarray(error.states)

    def integrate_rhs(self, integrate: Any) -> Array:
        """The trajectory by a function such as `integrate_euler`, for comparison."""
        start, step_count = torch.from_numpy(self.truth[0]), len(self.truth) - 1
        states = compute_trajectory(lambda x: integrate(self.rhs, x, self.step), start, step_count)
        return states.numpy()

    def compute_errors(self, prediction: Array) -> Array:
        """|prediction − truth| at every step; infinite after a blow-up."""
        errors = np.full_like(self.truth, np.inf)
        errors[: len(prediction)] = np.abs(prediction - self.truth[: len(prediction)])
        return errors

    def compute_drift(self, prediction: Array) -> float:
        """The largest change of the invariant."""
        assert self.invariant is not None
        values = self.invariant(torch.from_numpy(prediction))
        return float((values - values[0]).abs().max())

    def format_summary(self, prediction: Array) -> str:
        errors = enumerate(self.compute_errors(prediction).max(0), 1)
        text = (
            f"Trained on t ≤ {self.times[self.training_steps]:.3g}, "
            f"predicted to t = {self.times[-1]:.3g}\n"
            f"Largest error: {', '.join(f'x{index} {error:.2g}' for index, error in errors)}"
        )
        if self.invariant is not None:
            text += f"\nLargest change of the invariant: {self.compute_drift(prediction):.2g}"
        return text


def solve_oscillators(z: Array) -> Array:
    """x₁ = 2 − sin z and x₂ = 2 + cos z."""
    return np.stack([_CENTER - np.sin(z), _CENTER + np.cos(z)], -1, dtype=np.float64)


def create_oscillator_pairs() -> tuple[Array, Array]:
    """10⁴ pairs (z, x) over one period, to interpolate."""
    z = np.linspace(0, 2 * math.pi, 10_000, dtype=np.float64)
    return z, solve_oscillators(z)


def create_oscillators() -> Example:
    """Ten periods of 100 steps, of which one is for training."""

    def compute_rhs(x: Tensor) -> Tensor:
        return torch.stack([_CENTER - x[..., 1], x[..., 0] - _CENTER], -1)

    step = 2 * math.pi / 100
    truth = solve_oscillators(step * np.arange(1001.0))
    return Example(truth, step, 100, compute_rhs, lambda x: (x - _CENTER).square().sum(-1))


def create_lorenz() -> Example:
    """Lorenz (10, 28, 8/3) from (0, 1, 0) to t = 9 in steps of 0.015; t ≤ 3 is for training.

    As in the paper, the truth is Euler's method at a step of 10⁻⁴.
    """

    def compute_velocity(x: Any, y: Any, z: Any) -> tuple[Any, Any, Any]:
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    states = [(0.0, 1.0, 0.0)]
    for _ in range(90_000):
        (x, y, z), (u, v, w) = states[-1], compute_velocity(*states[-1])
        states.append((x + 1e-4 * u, y + 1e-4 * v, z + 1e-4 * w))
    truth = np.array(states[::150])
    return Example(truth, 0.015, 200, lambda x: torch.stack(compute_velocity(*x.unbind(-1)), -1))
