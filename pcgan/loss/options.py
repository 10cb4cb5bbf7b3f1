"""Options that have a value for each statistic."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pcgan.errors import InputError, format_names
from pcgan.loss.precision import get_fit_device


def broadcast_option(
    option: str, value: Tensor | ArrayLike, count: int, device: torch.device
) -> Tensor:
    """One number or `count` of them, as a float64 `[count]` on the fit device of `device`."""
    device = get_fit_device(device)
    if isinstance(value, int | float):
        return torch.full((count,), value, dtype=torch.float64, device=device)
    if isinstance(value, Tensor):
        value = value.to(device)
    numbers = torch.as_tensor(value, dtype=torch.float64, device=device).flatten()
    if numbers.requires_grad:
        raise InputError(f"{option} requires a gradient, but has none here; detach it")
    if len(numbers) not in (1, count):
        raise InputError(
            f"{option} has {len(numbers)} values for {count} statistics; give 1 or {count}"
        )
    return numbers.expand(count)


def resolve_statistic_weight(
    statistic_weight: Mapping[str, float],
    names: Sequence[str],
    function_names: Mapping[str, str],
) -> Tensor:
    """The weight of each of `names`, from the most specific key that applies to it, or 1.

    Args:
        function_names: For each value, including those left out, the statistic that computes it.

    >>> resolve_statistic_weight(
    ...     {"extrema": 2, "max[0]": 5},
    ...     ["min[0]", "max[0]", "mass"],
    ...     {"min[0]": "extrema", "max[0]": "extrema", "mass": "mass"},
    ... ).tolist()
    [2.0, 5.0, 1.0]
    """
    if not isinstance(statistic_weight, Mapping):
        raise InputError(
            f"statistic_weight has type {type(statistic_weight).__name__}; "
            "pass a dict from names to numbers"
        )
    prefixes = {name: name.partition("[")[0] for name in function_names}
    valid_keys = dict.fromkeys([*function_names.values(), *prefixes.values(), *function_names])
    for key, value in statistic_weight.items():
        if key not in valid_keys:
            raise InputError(
                f"statistic_weight has the unknown name {key!r}; "
                f"choose among {format_names(list(valid_keys), 12)}"
            )
        if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise InputError(
                f"statistic_weight[{key!r}] is {value!r}; it must be a finite number, at least 0"
            )
    weights = []
    for name in names:
        keys = [k for k in (name, prefixes[name], function_names[name]) if k in statistic_weight]
        weights.append(float(statistic_weight[keys[0]]) if keys else 1.0)
    if not any(weights):
        raise InputError(
            f"statistic_weight is {dict(statistic_weight)}, which is 0 for every matched "
            "statistic; make one positive"
        )
    return torch.tensor(weights, dtype=torch.float64)
