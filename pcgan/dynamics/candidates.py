"""Fitting the candidates for a flow map at one noise level, and selecting the best."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pcgan.dynamics.arrays import compute_std, subsample_rows
from pcgan.dynamics.bases import Basis
from pcgan.dynamics.cloud import MAX_POOL_ROWS, Cloud, FlowTask, Force, IncrementWithForce
from pcgan.dynamics.integrators import (
    Integrator,
    StateFunction,
    select_integrator,
    wrap_user_function,
)
from pcgan.dynamics.least_squares import LinearProblem
from pcgan.dynamics.long_run import RolloutSource, match_statistics
from pcgan.dynamics.networks import QuadraticMLP, Regressor
from pcgan.dynamics.regression import compute_residual_noise
from pcgan.dynamics.trajectories import Trajectories
from pcgan.dynamics.validation import Candidate, Validator, compute_forecast_error
from pcgan.dynamics.velocity import fit_velocities
from pcgan.dynamics.windows import Windows
from pcgan.errors import InputError
from pcgan.gan.factories import create_schedule
from pcgan.gan.recipe import Recipe
from pcgan.progress import ProgressDisplay
from pcgan.training.callbacks import ProgressCallback
from pcgan.training.loop import Budget
from pcgan.training.seeding import seed_rng

_PROBE_SIZE, _CLOUD_ROWS = 1024, 2048
_MAX_EQUATIONS, _MAX_VELOCITY_EQUATIONS = 8192, 4096
_MAX_RHS_ERROR = 1.5  # relative to an increment, so rhs = 0 has 1
_CLOUD_TOLERANCE = 0.01  # for the difference from rhs in the cloud, relative to an increment
# A family is skipped if a candidate's error is already below what the family reaches.
_VELOCITY_PRECISION, _RADIAL_PRECISION, _NETWORK_PRECISION = 1e-9, 1e-6, 1e-3


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `fit_flow_map`, with their defaults filled in."""

    step: float
    rhs: StateFunction | None
    adversarial: bool
    cloud: Cloud
    integrator: Integrator
    force: Force | None
    budget: Budget
    recipe: Recipe
    seed: int
    statistics: bool | None


class CandidatePool:
    """Each `add_` method fits one family of maps to `data`, whose measurement noise is `noise`."""

    def __init__(
        self, data: Trajectories, noise: Tensor, options: FitOptions, display: ProgressDisplay
    ) -> None:
        self.data, self.noise, self.options, self.display = data, noise, options, display
        self.states = states = data.smooth_states(noise)
        self.lag = data.estimate_time_scale(states) if noise.any() else 1
        self.split, self.network_split = (
            data.split_indices(self.lag, always_hold_out) for always_hold_out in (True, False)
        )
        steps = self.network_split.training
        x = states[steps]
        scale = states[steps + 1].sub_(x).norm(dim=0) / math.sqrt(len(x))
        if not scale.any():
            raise InputError("trajectory is constant in time; pass one whose state changes")
        self.regressor = regressor = Regressor(x, 0 * scale, scale)
        self.validator = Validator(
            data, states, noise, self.split.segments, self.lag, bool(options.statistics), regressor
        )
        self.candidates: list[Candidate] = []
        self.integrate_rhs: StateFunction | None = None
        if options.rhs is not None:
            self._prepare_rhs(options.rhs, subsample_rows(steps, _PROBE_SIZE))

    def get_most_accurate(self) -> Candidate:
        return min(self.candidates, key=lambda candidate: candidate.error)

    def add_polynomials(self) -> None:
        self._add_bases("polynomials", self._linear_problem.fit_polynomials())

    def add_velocities(self) -> None:
        if not self._has_precision(_VELOCITY_PRECISION):
            windows = self._create_windows(self.split.training, _MAX_VELOCITY_EQUATIONS)
            self._add_bases("sparse velocities", fit_velocities(windows, self.regressor))

    def add_radial_bases(self) -> None:
        if not self._has_precision(_RADIAL_PRECISION):
            self._add_bases("radial bases", self._linear_problem.fit_radial_bases())

    def add_network(self) -> None:
        if self._has_precision(_NETWORK_PRECISION):
            return
        options, recipe, size = self.options, self.options.recipe, self.states.shape[1]
        steps, segments = self.network_split
        x, truth = self.states[steps], self.states[segments]
        with seed_rng(options.seed, x.device), self.display:
            network = QuadraticMLP(size, size, recipe.width, recipe.depth, midpoint=True).float()
            regressor = self.regressor.with_network(network)
            task = FlowTask(
                recipe,
                options.budget,
                options.adversarial,
                compute_residual_noise(self.noise, regressor, MAX_POOL_ROWS),
                x,
                self.states[steps + 1].sub_(x),
                regressor,
                options.cloud,
                self.integrate_rhs,
            )
            task.train_generator(
                IncrementWithForce(regressor, options.force if options.rhs else None, recipe),
                lambda generator: compute_forecast_error(generator.increment, truth),
                create_schedule(recipe),
                [ProgressCallback(self.display)],
                options.seed,
            )
        self.candidates.append(self._create_candidate(regressor.freeze_in_float64()))

    def select_increment(self) -> Regressor:
        """The best candidate, with the statistics term's correction where that is better."""
        validator, statistics = self.validator, self.options.statistics
        best, run = validator.select_best(self.candidates)
        if not (self.noise.any() and run.distance > 1 if statistics is None else statistics):
            return best.increment
        source = RolloutSource(self.data, self.states, validator)
        with self.display:
            callbacks = [ProgressCallback(self.display)]
            increment = match_statistics(best.increment, source, callbacks, self.options.seed)
        new_run, corrected = (
            validator.evaluate_long_run(increment),
            self._create_candidate(increment),
        )
        is_better = new_run.compute_score(corrected) < run.compute_score(best)
        is_kept = new_run.distance < run.distance and (statistics or is_better)
        self.display.log(
            f"The statistics term takes the distance of long rollouts from the data from "
            f"{run.distance:.2g} to {new_run.distance:.2g}; it is {'kept' if is_kept else 'unused'}"
        )
        return increment if is_kept else best.increment

    def _has_precision(self, precision: float) -> bool:
        return any(candidate.error < precision for candidate in self.candidates)

    def _add_bases(self, name: str, bases: Iterable[Basis]) -> None:
        with self.display:
            self.display.update(f"Fitting {name}")
            self.candidates += map(self._create_candidate, map(self.regressor.with_network, bases))

    def _create_candidate(self, increment: Regressor) -> Candidate:
        """With `rhs`, a map must also follow it near the data, as well as the data itself does."""
        error = self.validator.compute_error(increment)
        if self.integrate_rhs is not None:
            _, noisy_x, _, expected = self._cloud
            differences = increment.normalize_difference(increment(noisy_x) - expected).abs()
            difference = float(differences.nan_to_num(math.inf).median(0).values.max())
            error += max(0, difference - 2 * self.rhs_error - _CLOUD_TOLERANCE)
        return Candidate(error, increment)

    def _prepare_rhs(self, rhs: StateFunction, steps: Tensor) -> None:
        options, normalize = self.options, self.regressor.normalize_difference
        x = self.states[steps]
        rhs = wrap_user_function(rhs, "rhs", x)
        self.integrate_rhs = select_integrator(rhs, options.step, options.integrator, x, normalize)
        errors = (
            normalize(x + self.integrate_rhs(x) - self.states[steps + 1]).square().mean(0).sqrt()
        )
        self.rhs_error = float(errors.max())
        if errors.median() > _MAX_RHS_ERROR:
            warnings.warn(
                f"rhs differs from the data's increments by {errors.median():.2g} times their "
                f"size; check its signs, and that step={options.step:g} is in its unit of time",
                stacklevel=4,
            )

    def _create_windows(self, steps: Tensor, max_equations: int = _MAX_EQUATIONS) -> Windows:
        return Windows(self.data.states, steps, self.lag, self.regressor, max_equations)

    @cached_property
    def _cloud(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """States, their noisy copies, and for both the increments of `rhs` or of a contraction."""
        with seed_rng(self.options.seed, self.states.device):
            x = self.states[torch.randint(len(self.states), (_CLOUD_ROWS,))]
            offset = self.options.cloud.draw_offsets(x, compute_std(self.states))
        if self.integrate_rhs is None:
            return x, x + offset, 0 * x, -self.regressor.compute_scale_ratio().clamp_max(1) * offset
        rows = x, x + offset, self.integrate_rhs(x), self.integrate_rhs(x + offset)
        is_defined = torch.cat(rows, 1).isfinite().all(1)
        return tuple(each[is_defined] for each in rows)  # type: ignore[return-value]

    @cached_property
    def _linear_problem(self) -> LinearProblem:
        regressor, (x, noisy_x, increments, noisy_increments) = self.regressor, self._cloud
        return LinearProblem(
            self._create_windows(self.split.training),
            self._create_windows(self.split.segments[:-1].unique()),
            regressor.normalize_input(x),
            regressor.normalize_input(noisy_x),
            regressor.normalize_difference(noisy_increments - increments),
        )
