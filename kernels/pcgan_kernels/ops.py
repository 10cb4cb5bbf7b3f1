"""The differentiable operation, in front of all backends.

Eager calls go through a plain `autograd.Function`, which costs a third of a custom op's overhead.
Under `torch.compile` and `torch.func`, the same stages run as custom ops.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor, distributed

from pcgan_kernels import reference
from pcgan_kernels.backends import Backend, LossResult, load_backend, select_backend
from pcgan_kernels.layout import ScoreConfig

_is_transformed: Callable[[], bool] = torch._C._are_functorch_transforms_active


def compute_masses(
    z: Tensor,
    grid: Tensor,
    node_count: int,
    config: ScoreConfig,
    *,
    group: Tensor | None = None,
    group_count: int = 1,
    sample_weight: Tensor | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """The batch's `mass`, `[C, S, node_count + 2]`, differentiable in `z`.

    Args:
        sample_weight: `[B]`, float64, of any sign: a factor on each sample's term in every
            column of `mass`. With it, the result is not differentiable, and every backend but
            the reference computes it on the CPU.
    """
    _check_shapes(z, grid, group, sample_weight=sample_weight)
    if sample_weight is not None:
        z, sample_weight = z.detach(), sample_weight.detach()
        if backend != "reference":
            z_cpu, grid, sample_weight = (x.cpu().contiguous() for x in (z, grid, sample_weight))
            group = None if group is None else group.cpu()
            weighted_mass: Tensor = _load_numba_backend().accumulate_mass(
                z_cpu, grid, node_count, config, group, group_count, sample_weight
            )
            return weighted_mass.to(z.device)
    backend = select_backend(backend, z.device)
    if backend == "reference":
        arguments = z, grid, node_count, config, group, group_count, sample_weight
        return reference.accumulate_mass(*arguments).to(z.dtype)

    z = z.contiguous()
    if torch.compiler.is_compiling() or _is_transformed():
        return _call_op(masses_op, z, grid, group, node_count, group_count, backend, *config)  # type: ignore[no-any-return]
    mass = load_backend(backend).accumulate_mass(
        z.detach(), grid, node_count, config, group, group_count
    )
    return _attach(z, (mass, partial(_compute_gradient, backend, config, grid), group))


def compute_loss(
    z: Tensor,
    grid: Tensor,
    target: Tensor,
    config: ScoreConfig,
    *,
    history: Tensor | None = None,
    group: Tensor | None = None,
    statistic_weight: Tensor | None = None,
    across_ranks: bool = False,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """The loss, differentiable in `z`, and the divergence of each statistic, detached.

    Args:
        history: Mixed into the batch's mass and updated in place, unless `z` is not finite.
        across_ranks: Scores the joined batches of all processes. The gradient is scaled for
            `DistributedDataParallel`, which averages over them.
    """
    _check_shapes(z, grid, group, statistic_weight=statistic_weight)
    is_transformed = _is_transformed()
    if is_transformed and history is not None:
        raise RuntimeError(
            "the loss cannot update its history inside a torch.func transform; call eval() first"
        )
    backend = "numba" if backend == "auto" and z.is_cpu else select_backend(backend, z.device)
    if backend == "reference":
        mass = reference.accumulate_mass(z, grid, target.shape[2], config, group, len(target))
        if across_ranks:
            pooled, batch_ratio = _pool_across_ranks(mass.detach(), len(z))
            mass = pooled + batch_ratio * (mass - mass.detach())
        loss, divergences = reference.reduce_mass(
            mass, grid, target, config, history, statistic_weight
        )
        return loss.to(z.dtype), divergences.to(z.dtype)

    z = z.contiguous()
    arguments = grid, group, target, history, statistic_weight, across_ranks, backend
    if is_transformed or torch.compiler.is_compiling():
        loss, divergences, _, _, new_history = _call_op(loss_op, z, *arguments, *config)
        if history is not None:
            history.copy_(new_history)
        return loss, divergences
    if backend == "numba" and z.requires_grad and torch.is_grad_enabled() and not across_ranks:
        loss, divergences, *backward_state = _load_numba_backend().compute_loss_and_derivatives(
            z.detach(), grid, target, config, history, group, statistic_weight
        )
        return _attach(z, (loss, *backward_state)), divergences
    loss, divergences, slope, weights = _run_forward(z.detach(), *arguments, config)
    compute_gradient = partial(_compute_gradient, backend, config, grid)
    return _attach(z, (loss, compute_gradient, group, slope, weights)), divergences


def _check_shapes(
    z: Tensor,
    grid: Tensor,
    group: Tensor | None,
    sample_weight: Tensor | None = None,
    statistic_weight: Tensor | None = None,
) -> None:
    """The compiled kernels check no bounds."""
    row_count, statistic_count = z.shape
    if statistic_count != grid.shape[0]:
        raise ValueError(
            f"the batch has {statistic_count} statistics, but the grid has {len(grid)}"
        )
    for name, vector, length in (
        ("group", group, row_count),
        ("sample_weight", sample_weight, row_count),
        ("statistic_weight", statistic_weight, statistic_count),
    ):
        if vector is not None and vector.shape != (length,):
            raise ValueError(f"{name} has shape {list(vector.shape)}, expected [{length}]")


@cache
def _load_numba_backend() -> ModuleType:
    """For its functions beyond `CompiledBackend`."""
    return import_module("pcgan_kernels.numba_backend")


def _pool_across_ranks(mass: Tensor, row_count: int) -> tuple[Tensor, Tensor]:
    """The mass of all ranks' samples, and this rank's batch size over the mean size."""
    totals = torch.nn.functional.pad(mass.flatten().double(), (0, 1), value=1) * row_count
    distributed.all_reduce(totals)
    pooled = (totals[:-1] / totals[-1]).view_as(mass).to(mass.dtype)
    return pooled, (row_count * distributed.get_world_size() / totals[-1]).to(mass.dtype)


def _run_forward(
    z: Tensor,
    grid: Tensor,
    group: Tensor | None,
    target: Tensor,
    history: Tensor | None,
    statistic_weight: Tensor | None,
    across_ranks: bool,
    backend: str,
    config: ScoreConfig,
) -> LossResult:
    stages = load_backend(backend)
    if not across_ranks:
        return stages.compute_loss(z, grid, target, config, history, group, statistic_weight)
    mass = stages.accumulate_mass(z, grid, target.shape[2], config, group, len(target))
    pooled, batch_ratio = _pool_across_ranks(mass, len(z))
    result = stages.reduce_mass(pooled, grid, target, config, history, statistic_weight)
    return result._replace(weights=result.weights * batch_ratio)


def _compute_gradient(
    backend: str, config: ScoreConfig, grid: Tensor, z: Tensor, group: Tensor | None, *chain: Tensor
) -> Tensor:
    return load_backend(backend).compute_gradient(z, grid, config, group, *_complete_chain(*chain))


def _complete_chain(*chain: Tensor) -> tuple[Tensor, ...]:
    """The slope, weights and upstream gradient of a loss, given as such, or of a `mass`.

    For a `mass`, `chain` is just its upstream gradient, which takes the role of the slope.
    """
    if len(chain) > 1:
        return chain
    (upstream,) = chain
    return upstream.contiguous(), upstream.new_ones(upstream.shape[1]), upstream.new_ones(())


# Autograd functions


def _reject_forward_mode(ctx: Any, *grad_inputs: Any) -> Any:
    raise RuntimeError(
        "the fused kernels have no forward-mode derivative; use reverse mode or backend='reference'"
    )


class _Attach(torch.autograd.Function):
    """Gives a computed loss or `mass` its gradient by `z`.

    The second argument is `(value, compute_gradient, *saved)`: one tuple, because autograd spends
    microseconds on every tensor argument.
    """

    @staticmethod
    def forward(ctx: Any, z: Tensor, computed: tuple[Any, ...]) -> Tensor:
        value, ctx.compute_gradient, *saved = computed
        ctx.save_for_backward(z, *saved)
        return value  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled() or _is_transformed():
            return _FirstDerivative.apply(ctx.compute_gradient, *ctx.saved_tensors, upstream), None  # type: ignore[no-untyped-call]
        return ctx.compute_gradient(*ctx.saved_tensors, upstream), None

    jvp = staticmethod(_reject_forward_mode)


# Without the Python wrapper of `apply`, which only serves `torch.func`.
_attach: Callable[[Tensor, tuple[Any, ...]], Tensor] = super(torch.autograd.Function, _Attach).apply


class _OpaqueCall(torch.autograd.Function):
    """Calls a function on tensors without their `torch.func` wrappers; `vmap` is a loop."""

    @staticmethod
    def forward(function: Callable[..., Any], *inputs: Any) -> Any:
        return function(*inputs)

    @classmethod
    def vmap(cls, info: Any, dimensions: tuple[Any, ...], *inputs: Any) -> tuple[Any, int]:
        results = [
            cls.apply(  # type: ignore[no-untyped-call]
                *(
                    x.select(dimension, index).contiguous() if isinstance(dimension, int) else x
                    for x, dimension in zip(inputs, dimensions, strict=True)
                )
            )
            for index in range(info.batch_size)
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        return tuple(map(torch.stack, zip(*results, strict=True))), 0

    jvp = staticmethod(_reject_forward_mode)


class _FirstDerivative(_OpaqueCall):
    """Raises on a second derivative; `once_differentiable` returns zero for some."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> NoReturn:
        raise RuntimeError("the fused kernels have no second derivative; use backend='reference'")


class _TransformableOp(_OpaqueCall):
    """A custom op with its derivative, which `torch.func` does not take from the op itself."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _save_op_context(ctx, inputs[1:], output)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        apply = partial(_FirstDerivative.apply, gradient_op)
        return None, *_run_op_backward(apply, ctx, upstream)


def _call_op(op: Callable[..., Any], *inputs: Any) -> Any:
    if torch.compiler.is_compiling():
        return op(*inputs)
    return _TransformableOp.apply(op, *inputs)  # type: ignore[no-untyped-call]


# Custom ops

_SETTINGS_SCHEMA = "str backend, str kernel, str divergence, float decay, bool robust"


@torch.library.custom_op(
    "pcgan::masses",
    mutates_args=(),
    schema="(Tensor z, Tensor grid, Tensor? group, int node_count, int group_count, "
    f"{_SETTINGS_SCHEMA}) -> Tensor",
)
@torch.no_grad()
def masses_op(*inputs: Any) -> Tensor:
    z, grid, group, node_count, group_count, backend, *config = inputs
    return load_backend(backend).accumulate_mass(
        z, grid, node_count, ScoreConfig(*config), group, group_count
    )


@torch.library.custom_op(
    "pcgan::loss",
    mutates_args=(),
    schema="(Tensor z, Tensor grid, Tensor? group, Tensor target, Tensor? history, "
    f"Tensor? statistic_weight, bool across_ranks, {_SETTINGS_SCHEMA}) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
)
@torch.no_grad()
def loss_op(*inputs: Any) -> tuple[Tensor, ...]:
    # An op that mutates its input cannot have a gradient, so this one returns the new history.
    z, grid, group, target, history, statistic_weight, across_ranks, backend, *config = inputs
    history = None if history is None else history.clone()
    arguments = z, grid, group, target, history, statistic_weight, across_ranks, backend
    result = _run_forward(*arguments, ScoreConfig(*config))
    return *result, grid.new_empty(0) if history is None else history


@torch.library.custom_op(
    "pcgan::gradient",
    mutates_args=(),
    schema="(Tensor z, Tensor grid, Tensor? group, Tensor slope, Tensor weights, "
    f"Tensor upstream, {_SETTINGS_SCHEMA}) -> Tensor",
)
@torch.no_grad()
def gradient_op(*inputs: Any) -> Tensor:
    z, grid, group, slope, weights, upstream, backend, *config = inputs
    return _compute_gradient(
        backend, ScoreConfig(*config), grid, z, group, slope, weights, upstream
    )


@masses_op.register_fake
def _(
    z: Tensor, grid: Tensor, group: Tensor | None, node_count: int, group_count: int, *_: Any
) -> Tensor:
    return z.new_empty(group_count, z.shape[1], node_count + 2)


@loss_op.register_fake
def _(*inputs: Any) -> tuple[Tensor, ...]:
    z, grid, _, target, history = inputs[:5]
    group_count, statistic_count, node_count = target.shape
    slope_shape = group_count, statistic_count, node_count + 2
    shapes = [(), (statistic_count,), slope_shape, (statistic_count,)]
    return *map(z.new_empty, shapes), grid.new_empty(0 if history is None else history.shape)


@gradient_op.register_fake
def _(z: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(z)


def _save_op_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.input_count, ctx.settings = len(inputs), inputs[-5:]
    auxiliary = output[1:] if isinstance(output, tuple) else ()
    ctx.save_for_backward(*inputs[:3], *auxiliary[1:3])
    ctx.mark_non_differentiable(*auxiliary)


def _run_op_backward(
    compute_gradient: Callable[..., Tensor], ctx: Any, upstream: Tensor, *_: Tensor
) -> tuple[Tensor | None, ...]:
    z, grid, group, *chain = ctx.saved_tensors
    gradient = compute_gradient(z, grid, group, *_complete_chain(*chain, upstream), *ctx.settings)
    return gradient, *[None] * (ctx.input_count - 1)


for _op in (masses_op, loss_op):
    _op.register_autograd(partial(_run_op_backward, gradient_op), setup_context=_save_op_context)
