"""Newton's method for fewer equations than unknowns, on every sample of a batch at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from pcgan.constraints.residuals import Residual
from pcgan.errors import InputError

_MAX_CONSTRAINTS = 256
_MAX_NEWTON_STEPS = 60
_MAX_CHORD_STEPS = 8


def solve_newton(
    residual: Residual,
    x: Tensor,
    scale: Tensor | float,
    apply_bounds: Callable[[Tensor], Tensor] | None = None,
    *,
    approximate: bool = False,
) -> tuple[Tensor, Tensor]:
    """A zero of `residual` near each sample of `x`, and for each whether it converged.

    Each step is the shortest, in units of `scale`, that zeroes the linearised residual. One that
    does not lower the residual is repeated at half the length. The gradient is that of the steps.

    Args:
        apply_bounds: Applied after each step. A value that it changes is fixed from then on.
        approximate: Stops at half the digits, and takes the gradient of the projection onto the
            tangent space, which is exact only for samples that start on the constraint.

    >>> solve_newton(lambda x: x.exp() - 1, torch.tensor([-3.0, torch.nan]), 1.0)[1]
    tensor([ True, False])
    """
    needs_grad = x.requires_grad and torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(needs_grad):
        shape, dtype = x.shape, x.dtype
        start = x = x.to(torch.promote_types(dtype, torch.float32), copy=True).reshape(len(x), -1)
        scale = torch.as_tensor(scale).to(x, copy=True)
        try:
            scale = scale.expand(shape).reshape(x.shape)
        except RuntimeError as error:
            raise InputError(
                f"scale has shape {list(scale.shape)} for samples of shape {list(shape[1:])}; "
                "give one number, or one for each value"
            ) from error
        eps = torch.finfo(x.dtype).eps
        if approximate:
            x, needs_grad = x.detach(), False
        if needs_grad:  # a sample at which the residual is undefined gets no gradient
            x.register_hook(lambda grad: grad if grad is None else grad.nan_to_num(0, 0, 0))

        c, jacobian = _linearize(residual, x, shape, needs_grad)
        step_size = torch.ones_like(x[:, :1])
        is_done = converged = ~c.isfinite().all(1, keepdim=True)
        for _ in range(_MAX_NEWTON_STEPS):
            compute_step, row_scale = _make_pseudoinverse(jacobian, scale)
            trial = x - step_size * compute_step(c)
            if apply_bounds is not None:
                bounded = apply_bounds(trial.view(shape)).reshape(x.shape)
                trial, scale = bounded, scale.masked_fill(bounded != trial, 0)
            next_c, next_jacobian = _linearize(residual, trial, shape, needs_grad)

            with torch.no_grad():
                sizes = next_jacobian.abs() @ torch.stack([trial.abs(), scale], 2)
                is_exact = (next_c.abs() <= eps * sizes[..., 0]).all(1, keepdim=True)
                is_near = (next_c.abs() <= eps**0.5 * sizes.sum(2)).all(1, keepdim=True)
                is_lower = _sum_squares(next_c / row_scale) < _sum_squares(c / row_scale)
                accepted = (is_lower | is_near) & sizes.isfinite().all(1)[:, :1]
                # Near a zero, a step without gain has reached the residual's rounding error.
                is_done = is_done | is_exact | (is_near if approximate else is_near & ~is_lower)
                converged = is_near.where(accepted, converged & c.isfinite().all(1, keepdim=True))
                step_size = torch.where(accepted, 2 * step_size, step_size / 2).clamp_max(1)
            if accepted.all():
                x, c, jacobian = trial, next_c, next_jacobian
            else:
                x = trial.where(accepted, x)
                c, jacobian = _linearize(residual, x, shape, needs_grad)
            if is_done.all():
                break
        if approximate:
            dx = start - start.detach()
            compute_step, _ = _make_pseudoinverse(jacobian, scale)
            x = x + (dx - compute_step((jacobian.nan_to_num(0, 0, 0) @ dx[..., None])[..., 0]))
        return x.view(shape).to(dtype), converged[:, 0]


def solve_chord(
    function: Residual, target: Tensor, x: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor]:
    """As `solve_newton` for `function(x) = target`, but faster for `x` `[B, values]` near it.

    The first Jacobian serves for all steps. If they do not converge, `solve_newton` is used.

    >>> solve_chord(torch.square, torch.tensor([[4.0]]), torch.tensor([[2.01]]), torch.ones(1))
    (tensor([[2.0000]]), tensor([True]))
    """
    needs_grad = x.requires_grad and torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(needs_grad):
        iterate, target, scale = x.clone(), target.clone(), scale.expand(x.shape).clone()
        value, jacobian = _linearize(function, iterate, x.shape, needs_grad)
        compute_step, _ = _make_pseudoinverse(jacobian, scale)
        magnitude = (jacobian * iterate[:, None]).detach().abs().sum(2) + target.detach().abs()
        tolerance, c = 2 * torch.finfo(x.dtype).eps * magnitude, value - target
        for _ in range(_MAX_CHORD_STEPS):
            iterate = iterate - compute_step(c)
            c = function(iterate) - target
            if (converged := (c.abs() <= tolerance).all(1)).all():
                return iterate, converged
    return solve_newton(lambda x: function(x) - target, x, scale)


def _linearize(
    residual: Residual, x: Tensor, shape: torch.Size, needs_grad: bool
) -> tuple[Tensor, Tensor]:
    """c `[B, k]` and ∂c/∂x `[B, k, values]`, at the cost of one backward pass per constraint."""
    with torch.enable_grad():
        x = x if needs_grad else x.detach().requires_grad_()
        c = residual(x.view(shape))
        if not isinstance(c, Tensor) or c.shape[:1] != shape[:1] or not c.requires_grad:
            raise InputError(
                f"the residual or invariant returned a {type(c).__name__} of shape "
                f"{list(getattr(c, 'shape', ()))} for {len(x)} samples; it must be a tensor with "
                "one row per sample and a gradient, computed by torch operations"
            )
        c = c.reshape(len(x), -1).to(x.dtype)
        if c.shape[1] > _MAX_CONSTRAINTS:
            raise InputError(
                f"residual has {c.shape[1]} values per sample, over the limit of "
                f"{_MAX_CONSTRAINTS} for an iterative projection; write one in closed form"
            )
        rows = [
            torch.autograd.grad(total, x, retain_graph=True, create_graph=needs_grad)[0]
            for total in c.sum(0)
        ]
    return c if needs_grad else c.detach(), torch.stack(rows, 1)


def _make_pseudoinverse(
    jacobian: Tensor, scale: Tensor
) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """The function c ↦ S² Jᵀ(J S² Jᵀ)⁻¹ c, and the largest magnitude in each row of J S.

    The rows are normalised first, so that no unit overflows or dominates another.
    """
    rows = jacobian * scale[:, None]
    row_scale = torch.maximum(rows.detach().amax(2), -rows.detach().amin(2))
    row_scale = row_scale.where(row_scale > 0, torch.inf)
    rows = rows.div_(row_scale[..., None]).nan_to_num_()
    gram = rows @ rows.mT
    # The ridge allows linearly dependent constraints.
    ridge = torch.finfo(rows.dtype).eps * (8 * gram.detach().diagonal(dim1=1, dim2=2) + 1)
    gram = gram + ridge.diag_embed()

    def compute_step(c: Tensor) -> Tensor:
        c = (c / row_scale).nan_to_num()
        multipliers = c / gram[:, 0] if c.shape[1] == 1 else torch.linalg.solve_ex(gram, c).result
        step: Tensor = scale * (multipliers[:, None] @ rows)[:, 0]
        return step

    return compute_step, row_scale


def _sum_squares(c: Tensor) -> Tensor:
    return c.square().sum(1, keepdim=True)
