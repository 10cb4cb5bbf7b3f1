"""Maps that put every generated sample onto a known constraint."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from pcgan.constraints.newton import solve_newton
from pcgan.constraints.residuals import Residual
from pcgan.errors import InputError
from pcgan.preprocessing.support import SupportTransform

Projection: TypeAlias = Callable[[Tensor], Tensor]


def max_abs(x: Tensor) -> Tensor:
    """Each sample divided by its largest absolute value.

    >>> max_abs(torch.tensor([[1.0, -4.0]]))
    tensor([[ 0.2500, -1.0000]])
    """
    peak = x.reshape(x.shape[0], -1).abs().max(1).values.clamp_min(torch.finfo(x.dtype).tiny)
    return x / peak.reshape(-1, *[1] * (x.ndim - 1))


PROJECTIONS: dict[str, Projection] = {"max_abs": max_abs}


def resolve_projection(project: str | Projection | None) -> Projection | None:
    """The built-in of that name, ignoring hyphens and underscores; a function unchanged."""
    if not isinstance(project, str):
        return project
    for name, function in PROJECTIONS.items():
        if name.replace("_", "") == project.replace("_", "").replace("-", ""):
            return function
    raise InputError(
        f"project is {project!r}; pass a function, onto(residual), or {', '.join(PROJECTIONS)}"
    )


class NewtonProjection:
    """The result of `onto`."""

    def __init__(self, residual: Residual, scale: Tensor | float) -> None:
        self.residual, self.scale = residual, scale
        self.__name__ = f"onto({getattr(residual, '__name__', type(residual).__name__)})"

    def __call__(
        self, x: Tensor, support: SupportTransform | None = None, training: bool = False
    ) -> Tensor:
        """`x` on the constraint. A `support` gives the scale, and bounds that are kept too."""
        if not isinstance(x, Tensor) or not x.is_floating_point():
            actual = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise InputError(f"{self.__name__} takes a tensor of floats, not {actual}; convert x")
        if not len(x):
            return x
        scale = support.get_projection_scale(x) if support else self.scale
        bounds = support.apply_bounds if support else None
        projected, converged = solve_newton(self.residual, x, scale, bounds, approximate=training)
        failed = ~converged & x.reshape(len(x), -1).isfinite().all(1)  # NaN passes through
        # A training batch may contain unconverged samples, but a result may not.
        if failed.all() if training else failed.any():
            raise InputError(
                f"{self.__name__} did not converge for {int(failed.sum())} of {len(x)} samples; "
                "write the residual so that it is finite and smooth everywhere, "
                "such as E² − p² − m² for √(E² − p²) − m"
            )
        return projected


def onto(residual: Residual, *, scale: Tensor | float = 1.0) -> NewtonProjection:
    """A projection for a constraint c(x) = 0 that has none in closed form.

    It repeats x ← x − Jᵀ(JJᵀ)⁻¹c(x), with J = ∂c/∂x, until x is exact to its dtype's precision.
    It is differentiable, and treats each sample independently.

    Args:
        residual: c, from `[B, ...]` to `[B]` or `[B, constraints]`.
        scale: The unit in which each value's change is measured; 0 fixes a value.
            As `project=` of `fit`, the data's standard deviation is used instead.

    >>> on_circle = onto(lambda x: x.square().sum(1) - 1)
    >>> on_circle(torch.tensor([[3.0, 4.0]]))
    tensor([[0.6000, 0.8000]])
    """
    return NewtonProjection(residual, scale)
