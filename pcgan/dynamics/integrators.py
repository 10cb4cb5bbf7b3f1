"""Validation of a user's right-hand side or invariant, and numerical integration."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from pcgan.errors import InputError, format_error

StateFunction: TypeAlias = Callable[[Tensor], Tensor]
Integrator: TypeAlias = Literal["rk4", "euler"]

_SUBSTEP_COUNTS = (2, 4, 8, 16, 32, 64, 128, 256)
_TOLERANCE = 1e-5  # relative to an increment; about the network's resolution


def integrate_euler(rhs: StateFunction, x: Tensor, step: float) -> Tensor:
    """The increment over `step` by Euler's method."""
    return step * rhs(x)


def integrate_rk4(rhs: StateFunction, x: Tensor, step: float, substep_count: int = 1) -> Tensor:
    """The increment over `step` by the classical Runge–Kutta method.

    >>> integrate_rk4(lambda x: x, torch.ones(1), 1.0, substep_count=10) + 1
    tensor([2.7183])
    """
    h, increment = step / substep_count, torch.zeros_like(x)
    for _ in range(substep_count):
        state = x + increment
        k1 = rhs(state)
        k2 = rhs(state + h / 2 * k1)
        k3 = rhs(state + h / 2 * k2)
        increment = increment + h / 6 * (k1 + 2 * (k2 + k3) + rhs(state + h * k3))
    return increment


def compute_trajectory(increment: StateFunction, start: Tensor, step_count: int) -> Tensor:
    states = [start]
    for _ in range(step_count):
        states.append(states[-1] + increment(states[-1]))
    return torch.stack(states)


def select_integrator(
    rhs: StateFunction, step: float, name: Integrator, states: Tensor, normalize: StateFunction
) -> StateFunction:
    """From states to their increments. RK4 doubles its substeps until it converges on `states`."""
    integrate = partial(integrate_euler if name == "euler" else integrate_rk4, rhs, step=step)
    for substep_count in _SUBSTEP_COUNTS if name == "rk4" else ():
        refined = partial(integrate_rk4, rhs, step=step, substep_count=substep_count)
        if normalize(refined(states) - integrate(states)).abs().mean() < _TOLERANCE:
            break
        integrate = refined
    if not integrate(states).isfinite().all():
        raise InputError(
            f"rhs cannot be integrated over step={step:g} from the data; check that it is "
            "finite there and that step is in its unit of time, or omit it"
        )
    return integrate


def wrap_user_function(function: StateFunction, name: str, states: Tensor) -> StateFunction:
    """Tests `function` on `states`, and returns it as `[B, d]` to `[B, k]` of the same dtype.

    One that holds float32 matrices or networks rejects float64, and is called in float32.
    """
    # A row count other than d, so that a function that indexes the first axis fails.
    probe = states[torch.arange(states.shape[1] + 1) % len(states)].detach()
    expected = probe.shape if name == "rhs" else probe.shape[:1]
    for dtype in (torch.float64, torch.float32):
        try:
            result = function(probe.to(dtype, copy=True))
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            last_error = error
            continue
        if not isinstance(result, Tensor) or result.shape[: len(expected)] != expected:
            actual = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise InputError(
                f"{name} mapped states {list(probe.shape)} to {actual}; it must return a tensor "
                f"with {'that shape' if name == 'rhs' else 'a row for each'}, using x[..., i]"
            )
        column_count = math.prod(result.shape[1:])
        return lambda x: function(x.to(dtype)).to(x.dtype).reshape(len(x), column_count)
    raise InputError(
        f"{name} fails on a tensor of states {list(probe.shape)} ({format_error(last_error)}); "
        f"write it as {name}(x), with torch operations on x[..., i]"
    ) from last_error
