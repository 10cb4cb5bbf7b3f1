"""Finding the statistics that cannot be matched: not finite, constant, or without a gradient."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pcgan.errors import InputError, format_names
from pcgan.loss.chunks import Rows, as_float_tensor, get_source_rows
from pcgan.loss.precision import as_float64
from pcgan.loss.summary import DataSummary
from pcgan.stats import BUILT_IN, StatisticSet

_PROBE_ROWS = 32
_ERROR_MULTIPLE = 128  # enough for what is left of a large mean once it has been subtracted


def find_matchable_statistics(
    real: Rows,
    statistics: StatisticSet,
    names: Sequence[str],
    summary: DataSummary,
    generator: torch.Generator,
) -> Tensor:
    """Which statistics vary by more than rounding, `[S]`. Raises for invalid ones."""
    for extreme, rows in zip((summary.minimum, summary.maximum), summary.extreme_rows, strict=True):
        for column in (~extreme.isfinite()).nonzero().flatten().tolist():
            row = get_source_rows(real)[int(rows[column])]
            raise InputError(
                f"statistic {names[column]!r} is {extreme[column].item()} for row "
                f"{row} of the data (counting from 0); "
                "remove or repair such rows"
            )
    drawn = torch.randperm(len(real), generator=generator)[:_PROBE_ROWS]
    probe = _read_rows(real, drawn)
    varies = summary.std > estimate_rounding_noise(
        probe, statistics, estimate_precision(probe), generator
    )
    varies &= summary.minimum < summary.maximum
    if not varies.any():
        raise InputError(
            f"every statistic is constant in the data ({format_names(names, 5)}); "
            "match ones that vary"
        )

    # A gradient that is rarely non-zero, as of a threshold's excess, shows at the extremes.
    zero_gradient = _find_zero_gradients(probe, statistics, varies)
    if zero_gradient.any():
        extremes = _read_rows(real, summary.extreme_rows[:, zero_gradient].unique())
        zero_gradient = _find_zero_gradients(extremes, statistics, zero_gradient)
    if zero_gradient.any():
        rejected = [
            name for name, is_zero in zip(names, zero_gradient.tolist(), strict=True) if is_zero
        ]
        raise InputError(
            f"no gradient reaches the samples from {format_names(rejected, 5)}; "
            "match a smooth version, and keep this one for evaluation"
        )
    return varies


def estimate_precision(samples: Tensor) -> float:
    """The relative rounding error of samples, which may have been float32 before being saved."""
    mantissa = torch.frexp(samples.cpu()).mantissa
    widened = torch.equal(mantissa.float().to(mantissa), mantissa) and bool(samples.frac().any())
    return torch.finfo(torch.float32 if widened else samples.dtype).eps


@torch.no_grad()
def estimate_rounding_noise(
    samples: Tensor, statistics: Callable[[Tensor], Tensor], eps: float, generator: torch.Generator
) -> Tensor:
    """The spread that rounding alone gives each statistic, `[S]`. One with no more is constant.

    It is how far the statistic moves when a few `samples` get errors of relative size `eps`,
    many times over.
    """
    # The cap keeps data that has a large offset from counting as noise altogether.
    max_error = 1e-3 * as_float64(samples).std(0)
    error = torch.minimum(_ERROR_MULTIPLE * eps * as_float64(samples).abs(), max_error)
    error = error.to(samples.dtype).to(samples.device)
    jitter = torch.randn(samples.shape, generator=generator).to(samples) * error
    values, perturbed = as_float64(statistics(samples)), as_float64(statistics(samples + jitter))
    change = (perturbed - values).abs().nanmedian(0).values.nan_to_num()
    # A count changes when the jitter breaks ties, which is not rounding noise.
    is_count = ((perturbed.frac() == 0) & (perturbed.abs() < 2**24)).all(0)
    last_digits = max(eps, 2 * torch.finfo(samples.dtype).eps) * values.abs().median(0).values
    return change.where(~is_count, 0).maximum(last_digits)


def _read_rows(real: Rows, rows: Tensor) -> Tensor:
    return as_float_tensor(real[np.sort(rows.cpu().numpy())]).detach()


@torch.inference_mode(False)
@torch.enable_grad()
def _find_zero_gradients(probe: Tensor, statistics: StatisticSet, candidates: Tensor) -> Tensor:
    zero_gradient, start = candidates.clone(), 0
    probe = probe.clone().requires_grad_()
    for name, function in statistics.functions.items():
        z = statistics.evaluate(name, probe)
        pending = zero_gradient[start : start + z.shape[1]]
        start += z.shape[1]
        if function in BUILT_IN.values():
            pending[:] = False
        elif z.requires_grad:
            for column in pending.nonzero().flatten().tolist():
                (gradient,) = torch.autograd.grad(
                    z[:, column].sum(), probe, retain_graph=True, materialize_grads=True
                )
                pending[column] = not bool(gradient.any())
    return zero_gradient
