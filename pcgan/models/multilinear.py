"""Autograd for a function that is linear in each argument, from kernels without autograd."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor

Kernel: TypeAlias = Callable[..., Tensor]


def apply_multilinear(
    kernels: Sequence[Kernel], *operands: Tensor | None, value: Tensor | None = None
) -> Tensor:
    """The gradient of a multilinear form by the one operand that is None. It is differentiable.

    A convolution is such a gradient: that of Σ g · conv(x, w) by g. Every derivative of one
    gradient is another, so the form's kernels give derivatives of all orders.

    Args:
        kernels: For each operand, a function from the other operands to the gradient by it.
        value: The result, if it is already known.

    >>> x, w = torch.tensor(2.0, requires_grad=True), torch.tensor(3.0)
    >>> torch.autograd.grad(apply_multilinear([torch.mul] * 3, None, x, w), x)
    (tensor(3.),)
    """
    if value is None:
        kernel = kernels[[operand is None for operand in operands].index(True)]
        value = kernel(*(operand.detach() for operand in operands if operand is not None))
    if not torch.is_grad_enabled():
        return value
    # A node for each operand, so that autograd skips the gradients that nobody asks for.
    placeholders = [
        _DifferentiateOperand.apply(operand, index, kernels, operands, value.shape)  # type: ignore[no-untyped-call]
        for index, operand in enumerate(operands)
        if operand is not None and operand.requires_grad
    ]
    return cast(Tensor, _AttachPlaceholders.apply(value, *placeholders))  # type: ignore[no-untyped-call]


class _DifferentiateOperand(torch.autograd.Function):
    """Returns a placeholder for the result. Its backward pass gives the gradient of `operand`."""

    @staticmethod
    def forward(
        context: Any,
        operand: Tensor,
        index: int,
        kernels: Sequence[Kernel],
        operands: Sequence[Tensor | None],
        shape: torch.Size,
    ) -> Tensor:
        context.index, context.kernels = index, kernels
        context.save_for_backward(*operands)
        return operand.new_zeros(()).expand(shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        operands = [gradient if operand is None else operand for operand in context.saved_tensors]
        operands[context.index] = None
        return apply_multilinear(context.kernels, *operands), None, None, None, None


class _AttachPlaceholders(torch.autograd.Function):
    """Adds the placeholders, which are zero, to `value` without touching its memory."""

    @staticmethod
    def forward(context: Any, value: Tensor, *placeholders: Tensor) -> Tensor:
        context.mark_dirty(value)  # otherwise the result is a view that ReLU cannot overwrite
        return value

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return (gradient,) * len(context.needs_input_grad)
