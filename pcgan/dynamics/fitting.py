"""`fit_flow_map`: from trajectories to the map that continues them."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import torch
from torch import Tensor

from pcgan.constraints.newton import solve_newton
from pcgan.dynamics.arrays import as_accuracy, compute_std, subsample_rows
from pcgan.dynamics.bases import Basis
from pcgan.dynamics.candidates import CandidatePool, FitOptions
from pcgan.dynamics.cloud import Cloud, Force
from pcgan.dynamics.flow_map import FlowMap
from pcgan.dynamics.integrators import (
    Integrator,
    StateFunction,
    wrap_user_function,
)
from pcgan.dynamics.networks import Regressor
from pcgan.dynamics.regression import default_recipe
from pcgan.dynamics.trajectories import Split, Trajectories
from pcgan.errors import InputError, require_choice
from pcgan.gan.recipe import Recipe
from pcgan.progress import ProgressDisplay
from pcgan.training.loop import Budget

Model: TypeAlias = Literal["auto", "least-squares", "network"]

# A right-hand side defines targets away from the data, so its cloud can be much larger.
_CLOUD_SIZE, _CLOUD_SIZE_WITH_RHS = 0.02, 0.2
_PROBE_SIZE = 1024
_MAX_DRIFT = 0.1  # from an invariant's level set, in standard deviations of the data


def fit_flow_map(
    trajectory: Any,
    step: float,
    *,
    model: Model = "auto",
    statistics: bool | None = None,
    rhs: StateFunction | None = None,
    invariant: StateFunction | None = None,
    adversarial: bool = False,
    cloud: float | Cloud | None = None,
    integrator: Integrator = "rk4",
    force: Force | None = "network",
    accuracy: Any = None,
    steps: int = 3000,
    seed: int = 0,
    recipe: Recipe | None = None,
    quiet: bool = False,
) -> FlowMap:
    """Learns G: x(t) → x(t + step), as the candidate that is best on validation data.

    The candidates are polynomials, sparse polynomial velocities and radial bases, all by least
    squares, and a neural network. With x̃ from a noisy cloud around the data, the network minimises

        |G(x) − x_next|² + contraction(x̃) + w |G(x̃) − integrate(rhs, x̃) + force(x̃)|²

    where w decays from 1 to 0.003. With `adversarial`, a critic gets those residuals instead.

    Args:
        trajectory: `[T, d]`, `[count, T, d]`, or a list of `[T, d]` of any lengths.
        step: The time between rows.
        model: Restricts the candidates. `adversarial`, `recipe`, `integrator`, `force` and a
            collapsing `cloud` describe the network, so setting one implies `"network"`.
        statistics: Whether a `StatisticsLoss` on rollouts holds them to the data's distribution.
            By default it does if the data is noisy and long rollouts differ from it.
        rhs: dx/dt, from and to tensors `[..., d]`. It may be approximate; only training calls it.
        invariant: From `[..., d]` to `[...]` or `[..., k]`. A rollout conserves it.
        cloud: Its size as a fraction of the data's standard deviation, 0 for none, or a `Cloud`.
            By default 0.02, or 0.2 with `rhs`.
        integrator: Integrates `rhs` over one step.
        force: The learned term that absorbs the difference between `rhs` and the data:
            a separate network, a coefficient a in a∘x̃, or none.
        accuracy: The measurement noise in the data's units, one number or one per coordinate.
            By default it is estimated from the residuals of a first fit.
        steps: The number of the network's training steps.
        recipe: The networks' sizes, the optimiser and the adversarial objective.
        quiet: Prints nothing.

    >>> decay = 0.9 ** torch.arange(20.0)
    >>> flow = fit_flow_map(decay, 0.1, steps=100, quiet=True)
    >>> flow.rollout([1.0], 2).round(2).tolist()
    [[1.0], [0.9], [0.81]]
    """
    if np.ndim(step) or not 0 < abs(step) < math.inf:
        actual = f"has shape {list(np.shape(step))}" if np.ndim(step) else f"is {step}"
        raise InputError(f"step {actual}; it must be one nonzero number, the time between rows")
    require_choice("integrator", integrator, get_args(Integrator))
    if force is not None:
        require_choice("force", force, get_args(Force))
    require_choice("model", model, get_args(Model))
    if cloud is None:
        cloud = _CLOUD_SIZE if rhs is None else _CLOUD_SIZE_WITH_RHS
    cloud = cloud if isinstance(cloud, Cloud) else Cloud(cloud)
    is_set = {
        "adversarial": adversarial,
        "recipe": recipe is not None,
        "a collapsing cloud": cloud.collapse,
        "integrator": integrator != "rk4",
        "force": force != "network",
    }
    network_options = [name for name in is_set if is_set[name]]
    if network_options and model == "least-squares":
        raise InputError(f"{network_options[0]} needs a network; omit it, or use model='network'")
    step, budget, recipe = float(step), Budget(steps), recipe or default_recipe(adversarial)
    data, display = Trajectories(trajectory), ProgressDisplay(quiet)
    noise = as_accuracy(0 if accuracy is None else accuracy, data.states.shape[1])
    if invariant is not None:
        _require_conserved(wrap_user_function(invariant, "invariant", data.states), data, noise)
    options = FitOptions(
        step, rhs, adversarial, cloud, integrator, force, budget, recipe, seed, statistics
    )

    stages: list[Callable[[CandidatePool], None]] = []
    if model == "least-squares" or (model == "auto" and not network_options):
        stages += [CandidatePool.add_polynomials, CandidatePool.add_velocities]
        stages += [CandidatePool.add_radial_bases]
    if model != "least-squares":
        stages += [CandidatePool.add_network]
    with torch.no_grad():
        pool, is_noise_known = CandidatePool(data, noise, options, display), accuracy is not None
        remaining = stages.copy()
        while remaining:
            remaining.pop(0)(pool)
            if is_noise_known:
                continue
            if (noise := data.estimate_noise(pool.get_most_accurate().increment)).any():
                fraction = (noise / pool.regressor.input_scale).max()
                display.log(f"Found noise of up to {fraction:.2%} of the data's standard deviation")
                pool, is_noise_known = CandidatePool(data, noise, options, display), True
                remaining = stages.copy()
        increment = pool.select_increment()
    display.log(f"The map is {increment.network.describe()}")
    split = pool.split if isinstance(increment.network, Basis) else pool.network_split
    _log_step_error(increment, pool.states, split, display)
    return FlowMap(increment, step, invariant)


def _log_step_error(
    increment: Regressor, x: Tensor, split: Split, display: ProgressDisplay
) -> None:
    """Logs the RMS error of one step relative to an increment, and warns of overfitting."""
    training, validation = split.training, split.segments[:-1].flatten()
    training_error, validation_error = (
        increment.normalize_difference(x[i] + increment(x[i]) - x[i + 1]).square().mean().sqrt()
        for i in (subsample_rows(training, _PROBE_SIZE), validation)
    )
    suffix = "" if validation[0] in training else f", {validation_error:.2g} on held-out data"
    display.log(f"Relative error of one step: {training_error:.2g} on the training data{suffix}")
    if validation_error > (3 * training_error).clamp_min(0.1):
        warnings.warn(
            f"the relative error of one step is {validation_error:.0%} on held-out data and "
            f"{training_error:.0%} on the training data; pass more trajectories, or an rhs",
            stacklevel=3,
        )


@torch.no_grad()
def _require_conserved(invariant: StateFunction, data: Trajectories, noise: Tensor) -> None:
    """Projecting onto a quantity that the data does not conserve would corrupt a rollout."""
    std, trajectories = compute_std(data.states), data.states.split(data.lengths.tolist())
    parts = [subsample_rows(part, 64) for part in trajectories[:_PROBE_SIZE]]
    states = torch.cat(parts)
    level = torch.cat([invariant(part).median(0).values.expand(len(part), -1) for part in parts])
    projected, has_converged = solve_newton(lambda x: invariant(x) - level, states, std)
    drift = ((projected - states) / (_MAX_DRIFT * std + 2 * noise)).nan_to_num().abs()
    if (fraction := (drift.amax(1).gt(1) | ~has_converged).double().mean()) > 0.25:
        raise InputError(
            f"invariant is not conserved at {fraction:.0%} of the data's states; correct it, "
            "omit it, or give the measurement noise as accuracy="
        )
