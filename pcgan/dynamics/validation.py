"""Scores of a flow map: its forecasts of held-out data, and the distribution of long rollouts."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcgan.dynamics.arrays import subsample_rows
from pcgan.dynamics.bases import Velocity
from pcgan.dynamics.flow_map import MAX_DEVIATION
from pcgan.dynamics.integrators import compute_trajectory
from pcgan.dynamics.networks import Regressor
from pcgan.dynamics.trajectories import Trajectories
from pcgan.training.seeding import seed_rng

_LONG_RUN_STEPS = 1000
_ROLLOUT_COUNT, _MAX_FORECASTS = 32, 128
_PERTURBATION = 1e-3  # of the initial states, in standard deviations; it reveals instabilities
_QUANTILE_COUNT, _BLOCK_COUNT = 200, 8
_MAX_VALUES = 2**20
_MIN_TOLERANCE = 0.02
_ERROR_MARGIN = 1.25
_NOISE_BIAS = 1.2  # the penalty on maps other than velocities, which noise biases towards damping
_SIZE_EXPONENT, _SIZE_EXPONENT_PER_DIGIT = 0.02, 0.1


def compute_forecast_error(increment: Regressor, truth: Tensor) -> float:
    states = compute_trajectory(increment, truth[0], len(truth) - 1)
    return _average_errors((states - truth) / increment.input_scale)


def _average_errors(errors: Tensor) -> float:
    """The geometric mean over lead times, so that chaos at long ones does not dominate."""
    errors = errors[1:].square().mean(2).sqrt()
    errors = errors.nan_to_num(MAX_DEVIATION).clamp(1e-17, MAX_DEVIATION)
    return float(errors.mean(1).log().mean().exp())


class Candidate(NamedTuple):
    error: float  # of its short forecasts
    increment: Regressor


class LongRun(NamedTuple):
    """How long rollouts compare with the data. After a blow-up, both values are 1,000.

    Attributes:
        distance: The Wasserstein distance, in units of its tolerance for the data's sampling
            error: the RMS over the coordinates of the states and of their differences.
        error: As forecasts. It is about the same for all maps of a chaotic system.
    """

    distance: float
    error: float

    def compute_score(self, candidate: Candidate) -> float:
        """Lower is better. A distance within the tolerance has no effect."""
        return math.sqrt(candidate.error * max(candidate.error, self.error)) * max(1, self.distance)


class Validator:
    """Compares flow maps with the data.

    Args:
        states: Those of `data`, smoothed if there is `noise`.
        segments: The indices of the validation segments.
        lag: The steps between the states whose differences are compared.
        is_stationary: Whether the data is known to sample an attractor. Otherwise it may be a
            transient, so distributions are only compared within the time that it spans.
    """

    def __init__(
        self,
        data: Trajectories,
        states: Tensor,
        noise: Tensor,
        segments: Tensor,
        lag: int,
        is_stationary: bool,
        regressor: Regressor,
    ) -> None:
        self.noise, self.lag, self.regressor = noise, lag, regressor
        # Noise in the initial state soon hides the differences between maps.
        step_count = min(len(segments) // 2, 4 * lag if noise.any() else len(segments))
        forecasts = segments.unfold(0, step_count + 1, 1).flatten(0, 1)
        self.truth = states[subsample_rows(forecasts, _MAX_FORECASTS).T]
        self.half_length = min(max(int(data.lengths.median()) // 2, lag), _LONG_RUN_STEPS)
        self.horizon = _LONG_RUN_STEPS if is_stationary else self.half_length
        self.states, self.starts = states, data.find_starts(self.half_length)
        # A map of growing data may be right to blow up beyond it.
        self.rollout_steps = self.horizon if data.is_growing() else _LONG_RUN_STEPS

        rows = subsample_rows(data.find_starts(lag), _MAX_VALUES // states.shape[1])
        self.real = self._join_differences(data.states[rows], data.states[rows + lag])
        self.scale = self.real.std(0, correction=0).clamp_min(1e-12)
        self.quantiles = _compute_quantiles(self.real)
        blocks = self.real.tensor_split(min(_BLOCK_COUNT, len(rows)))
        block_distance = torch.stack([*map(self._compute_distances, blocks)]).mean(0)
        self.tolerance = 2 * block_distance / math.sqrt(_BLOCK_COUNT - 1)
        is_early = data.compute_progress()[rows] < 0.5
        if not is_stationary and not is_early.all():
            trend = 2 * self._compute_distances(self.real[is_early])
            self.tolerance = self.tolerance.maximum(trend)
        self.tolerance += _MIN_TOLERANCE

    def compute_statistics(self, states: Tensor) -> Tensor:
        """Rows like those of `real` from a rollout, to which the data's noise is added."""
        states = states + self.noise * torch.randn_like(states)
        return self._join_differences(states[: -self.lag], states[self.lag :]).flatten(0, 1)

    @torch.no_grad()
    def evaluate_long_run(self, increment: Regressor) -> LongRun:
        scale = increment.input_scale
        count = min(_ROLLOUT_COUNT, 4 * _MAX_VALUES // (self.rollout_steps * len(scale)))
        with seed_rng(0, scale.device):
            starts = self.starts[torch.randint(len(self.starts), (count,))]
            truth = self.states[starts + torch.arange(self.half_length + 1)[:, None]]
            offsets = _PERTURBATION * scale * torch.randn_like(truth[0])
            x = truth[0] + offsets * (increment.output_scale > 0)
            states = compute_trajectory(increment, x, self.rollout_steps)
            if not increment.normalize_input(states).abs().max() <= MAX_DEVIATION:
                return LongRun(MAX_DEVIATION, MAX_DEVIATION)
            statistics = self.compute_statistics(states[: self.horizon + 1])
        statistics = statistics[len(statistics) // 4 :]  # the first states are still the data's
        distance = (self._compute_distances(statistics) / self.tolerance).square().mean().sqrt()
        return LongRun(float(distance), _average_errors((states[: len(truth)] - truth) / scale))

    def select_best(self, candidates: Iterable[Candidate]) -> tuple[Candidate, LongRun]:
        """The candidate of the lowest score. Only those near the lowest error are rolled out."""
        best, *others = sorted(candidates, key=lambda candidate: candidate.error)
        best_run, max_error = self.evaluate_long_run(best.increment), _ERROR_MARGIN * best.error
        for candidate in others:
            if candidate.error > max(max_error, best.error * best_run.distance):
                break
            run = self.evaluate_long_run(candidate.increment)
            if run.compute_score(candidate) < best_run.compute_score(best):
                best, best_run = candidate, run
        return best, best_run

    def compute_error(self, increment: Regressor) -> float:
        """The forecast error on the validation segments, times a power of the count of weights.

        A small model extrapolates better, which is worth more the more digits are already right.
        """
        error = compute_forecast_error(increment, self.truth)
        size = 1 + sum(int(weight.count_nonzero()) for weight in increment.network.parameters())
        if self.noise.any() and not isinstance(increment.network, Velocity):
            error *= _NOISE_BIAS
        spare_digits = max(0, -math.log10(error) - 1)
        return error * math.pow(size, _SIZE_EXPONENT + _SIZE_EXPONENT_PER_DIGIT * spare_digits)

    def _join_differences(self, first: Tensor, second: Tensor) -> Tensor:
        first, second = map(self.regressor.normalize_input, (first, second))
        is_varying = self.regressor.output_scale > 0
        return torch.cat([first[..., is_varying], (second - first)[..., is_varying]], -1)

    def _compute_distances(self, statistics: Tensor) -> Tensor:
        return (_compute_quantiles(statistics) - self.quantiles).abs().mean(0) / self.scale


def _compute_quantiles(rows: Tensor) -> Tensor:
    indices = (2 * torch.arange(_QUANTILE_COUNT) + 1) * len(rows) // (2 * _QUANTILE_COUNT)
    return torch.from_numpy(np.sort(rows.numpy(), 0))[indices]
