"""Comparing a kernel variant with the reference, on a small batch, before its first result."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from pcgan_kernels import reference
from pcgan_kernels.layout import OVERSHOOT, ScoreConfig, make_grid

# The stage with its tiles bound, on the arguments of its function in `backends.CompiledBackend`.
Stage: TypeAlias = Callable[..., Any]

_TOLERANCE = {torch.float32: 1e-3, torch.float64: 1e-8}
# Sizes that fill no tile, and bandwidths from below a cell to a good part of the grid.
_SAMPLE_COUNT, _NODE_COUNT = 83, 141
_WIDTHS = (0.6, 1.1, 1.7, 2.3, 3.1, 4.5, 7.0, 13.0, 29.0)
_IN_BATCH_DTYPE = ("z", "mass", "mass_gradient")


class KernelMismatchError(RuntimeError):
    """A compiled kernel disagrees with the reference on this device."""


class Variant(NamedTuple):
    """What selects a stage's compiled code, beside its tiles."""

    config: ScoreConfig
    dtype: torch.dtype
    device: torch.device
    grouped: bool


class _Problem(NamedTuple):
    """Inputs, and the reference's results for them, in float64 on the CPU."""

    z: Tensor
    grid: Tensor
    group: Tensor
    target: Tensor
    history: Tensor
    statistic_weight: Tensor
    mass: Tensor
    loss: Tensor
    divergences: Tensor
    new_history: Tensor
    mass_gradient: Tensor
    gradient: Tensor


def verify_accumulate(stage: Stage, variant: Variant) -> None:
    problem, inputs = _get_problem(variant)
    group, workspace = inputs.group if variant.grouped else None, inputs.grid.new_empty(1)
    mass = stage(
        inputs.z, inputs.grid, _NODE_COUNT, variant.config, group, len(inputs.target), workspace
    )
    # The cells on their own, since the last two columns are much larger.
    actual, expected = (x.tensor_split([OVERSHOOT], -1) for x in (mass.sum(0), problem.mass))
    _require_close("accumulate", variant, list(zip(actual, expected, strict=True)))


def verify_reduce(stage: Stage, variant: Variant) -> None:
    problem, inputs = _get_problem(variant)
    workspace = inputs.grid.new_zeros(1 + 2 * inputs.mass.numel())
    history, factors = inputs.history, inputs.statistic_weight
    result = stage(
        inputs.mass[None], workspace, inputs.grid, inputs.target, variant.config, history, factors
    )
    mass_gradient = result.weights[:, None] * result.slope
    pairs = [
        (result.loss, problem.loss),
        (result.divergences, problem.divergences),
        (history, problem.new_history),
        (mass_gradient[..., :-1], problem.mass_gradient[..., :-1]),
    ]
    _require_close("reduce", variant, pairs)


def verify_backward(stage: Stage, variant: Variant) -> None:
    problem, inputs = _get_problem(variant)
    weights, upstream = inputs.z.new_ones(len(_WIDTHS)), inputs.z.new_ones(())
    group = inputs.group if variant.grouped else None
    gradient = stage(
        inputs.z, inputs.grid, variant.config, group, inputs.mass_gradient, weights, upstream
    )
    _require_close("backward", variant, [(gradient, problem.gradient)])


def _require_close(name: str, variant: Variant, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    for actual, expected in pairs:
        error = float((actual.cpu().double() - expected).norm() / expected.norm())
        if not error < _TOLERANCE[variant.dtype]:
            raise KernelMismatchError(
                f"the Triton {name} kernel has a relative error of {error:.1e} on {variant.device} "
                f"for {variant.dtype} and {variant.config}; use backend='reference' or --no-fused"
            )


def _get_problem(variant: Variant) -> tuple[_Problem, _Problem]:
    """The problem on the CPU, and a copy with the dtypes and the device that a kernel takes."""
    # A new thread is free of the caller's modes, some of which make autograd unavailable.
    with ThreadPoolExecutor(1) as executor:
        problem = executor.submit(_solve_problem, variant.config, variant.grouped).result()
    copies = {
        name: tensor.to(
            variant.device, variant.dtype if name in _IN_BATCH_DTYPE else None, copy=True
        )
        for name, tensor in problem._asdict().items()
    }
    return problem, _Problem(**copies)


@cache
def _solve_problem(config: ScoreConfig, grouped: bool) -> _Problem:
    generator = torch.Generator().manual_seed(0)

    def draw_uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float32).double()

    width = torch.tensor(_WIDTHS, dtype=torch.float64)
    grid = make_grid(
        centre=width / 100,
        scale=0.3,
        stretch=40.0,
        offset=_NODE_COUNT / 2,
        width=width,
        floor=1e-4,
        transport=0.1,
        lookahead=0.4,
    )
    # Some values lie beyond the grid. All are exact in float32.
    z = (2 * draw_uniform(_SAMPLE_COUNT, len(width)) - 1).requires_grad_()
    group_count = 2 if grouped else 1
    group = torch.arange(_SAMPLE_COUNT) % 3 % group_count
    target = draw_uniform(group_count, len(width), _NODE_COUNT) / _NODE_COUNT
    history = draw_uniform(group_count, len(width), _NODE_COUNT + 2) / _NODE_COUNT
    factors, new_history = 0.5 + draw_uniform(len(width)), history.clone()

    mass = reference.accumulate_mass(z, grid, _NODE_COUNT, config, group, group_count)
    loss, divergences = reference.reduce_mass(mass, grid, target, config, new_history, factors)
    mass_gradient, gradient = torch.autograd.grad(loss, [mass, z])
    results = (mass, loss, divergences, new_history, mass_gradient, gradient)
    inputs = (z, grid, group, target, history, factors)
    return _Problem._make(tensor.detach().contiguous() for tensor in inputs + results)
