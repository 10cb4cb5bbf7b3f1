"""The equations of a least-squares fit: single steps, or weighted sums of consecutive ones."""

import math

import torch
from torch import Tensor

from pcgan.dynamics.arrays import compute_std
from pcgan.dynamics.networks import Regressor

_MAX_STEPS = 16_384


class Windows:
    """Sums of `length` consecutive steps under a Hann window, in the units of `regressor`.

    Measurement noise cancels in a sum of increments, so it neither dominates the equations nor
    biases them towards damping. This is the weak form of the dynamics.

    Args:
        states: All states of all trajectories.
        steps: The sorted indices of the states whose steps may be used.

    Attributes:
        inputs: The state before each step.
        increments: The change in each step.
        independent_count: About how many equations have independent noise.
    """

    def __init__(
        self, states: Tensor, steps: Tensor, length: int, regressor: Regressor, max_equations: int
    ) -> None:
        stride = max(1, length // 4)
        block_stride = math.ceil(len(steps) / min(_MAX_STEPS, stride * max_equations))
        steps = steps[torch.arange(len(steps)) // (8 * length) % block_stride == 0]
        self.states, self.length = states[steps], length
        self.inputs = regressor.normalize_input(self.states)
        self.increments = regressor.normalize_difference(states[steps + 1] - self.states)

        rows = torch.arange(len(steps)).unfold(0, length, 1)
        rows = rows[steps[rows[:, -1]] - steps[rows[:, 0]] == length - 1][::stride]
        weights = torch.hann_window(length + 1, dtype=torch.float64)[1:]
        self._rows, self._weights = rows, (weights / weights.sum()).expand(rows.shape)
        self.independent_count = len(rows) * min(1, 2 * stride / length)

    def list_varying_columns(self) -> list[int]:
        columns: list[int] = compute_std(self.states).nonzero()[:, 0].tolist()
        return columns or [0]  # a basis needs at least one

    def average(self, values: Tensor) -> Tensor:
        """From a row for each step to a row for each equation."""
        if self.length == 1:
            return values
        return torch.nn.functional.embedding_bag(
            self._rows, values.contiguous(), mode="sum", per_sample_weights=self._weights
        )
