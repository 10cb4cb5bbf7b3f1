"""A learned flow map: its rollout, saving and loading."""

import operator
import os
from typing import Any, Self

import torch
from torch import Tensor, nn

from pcgan.constraints.newton import solve_chord
from pcgan.dynamics.arrays import as_tensor, convert_like
from pcgan.dynamics.integrators import StateFunction, wrap_user_function
from pcgan.dynamics.networks import Regressor
from pcgan.errors import InputError
from pcgan.storage.code_names import USER_PREFIX, get_code_name

MAX_DEVIATION = 1e3  # from the data's mean, in standard deviations; beyond it is a blow-up
_KIND = "flow map"


class BlowUpError(InputError):
    """A rollout diverged."""

    step: int  # the first whose state is invalid
    states: Any  # the rollout before that step


class FlowMap(nn.Module):
    """x(t) → x(t + step), as `fit_flow_map` learned it. It computes in float64.

    Its weights are frozen; call `requires_grad_()` to train through a rollout.

    Attributes:
        step: The time from one state to the next.
        invariant: If not None, a projection after each step restores its initial value.
        source: What the command line records of the data's files. It is empty otherwise.
    """

    def __init__(self, increment: Regressor, step: float, invariant: StateFunction | None) -> None:
        super().__init__()
        self.increment, self.step, self.invariant = increment, step, invariant
        self.source: dict[str, Any] = {}

    def forward(self, x: Any) -> Any:
        """The state one step after `x`."""
        return self.rollout(x, 1)[1]

    def rollout(self, x0: Any, steps: int) -> Any:
        """The states `[steps + 1, ..., dimension]` from `x0` `[..., dimension]` on.

        A tensor gives a differentiable tensor of its dtype; anything else gives a float64 array.

        Raises:
            BlowUpError: If a state is not finite, is over 1,000 standard deviations from the
                data's mean, or cannot be projected.
        """
        if not hasattr(steps, "__index__") or operator.index(steps) < 0:
            raise InputError(f"steps is {steps}; it must be an integer from 0")
        start, increment = self._convert_start(x0), self.increment
        x = start.reshape(-1, start.shape[-1])
        states, projection_scale = [x], increment.input_scale * (increment.output_scale > 0)
        if (invariant := self.invariant) is not None:
            invariant = wrap_user_function(invariant, "invariant", x)
            level = invariant(x)
        for step in range(1, steps + 1):
            x = x + increment(x)
            is_valid = (increment.normalize_input(x).abs() <= MAX_DEVIATION).all(1)  # not if NaN
            cause = "is far from the data"
            if invariant is not None and is_valid.all():
                x, is_valid = solve_chord(invariant, level, x, projection_scale)
                cause = "cannot be projected onto the invariant's initial value"
            if not is_valid.all():
                subject = f"state {int(is_valid.int().argmin())}" if len(x) > 1 else "the state"
                error = BlowUpError(
                    f"the rollout blew up at step {step} (time {step * self.step:g}): {subject} "
                    f"{cause}; choose x0 nearer the data, or train on more trajectories"
                )
                error.step = step
                error.states = convert_like(x0, torch.stack(states).view(-1, *start.shape))
                raise error
            states.append(x)
        return convert_like(x0, torch.stack(states).view(-1, *start.shape))

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Writes JSON and safetensors into a new directory. An invariant is code, and not saved."""
        name = get_code_name(self.invariant)
        settings = {"kind": _KIND, "step": self.step, "invariant": name, "source": self.source}
        self.increment.save(directory, settings)

    @classmethod
    def load(
        cls, directory: str | os.PathLike[str], *, invariant: StateFunction | None = None
    ) -> Self:
        """Reads what `save` wrote, and executes no code from it. Pass any `invariant` again."""
        keys = "step", "invariant", "source"
        increment, (step, name, source) = Regressor.load(directory, _KIND, *keys, source={})
        if name is not None and invariant is None:
            raise InputError(
                f"the flow map conserves your invariant {str(name).removeprefix(USER_PREFIX)!r}, "
                "and code is never saved; pass it again with invariant="
            )
        flow = cls(increment, step, invariant)
        flow.source = source
        return flow

    def _convert_start(self, x0: Any) -> Tensor:
        mean = self.increment.input_offset
        start: Tensor = torch.atleast_1d(as_tensor(x0, "x0").to(mean))
        if start.shape[-1] != len(mean) or not start.numel():
            raise InputError(
                f"x0 has shape {list(start.shape)}; give states of {len(mean)} values, "
                "on the last axis"
            )
        if len(invalid := start.detach()[~start.isfinite()]):
            raise InputError(f"x0 contains {float(invalid[0])}; every value must be finite")
        return start
