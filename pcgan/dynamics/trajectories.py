"""One or several trajectories: their validation split and their measurement noise."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcgan.dynamics.arrays import as_rows, compute_std, subsample_rows
from pcgan.dynamics.integrators import StateFunction
from pcgan.errors import InputError

_MIN_STEPS, _MAX_DIMENSION = 4, 1024
_SEGMENT_STEPS, _MAX_SEGMENTS = 50, 64
_MIN_STEPS_TO_HOLD_OUT = 1000
_MAX_NOISE_SEGMENTS, _MAX_TIME_SCALE = 4096, 64
_FILTER_ORDER, _FILTER_WINDOWS = 4, (7, 11, 17, 25, 41, 65, 101)


class Split(NamedTuple):
    training: Tensor  # the index of the state before each training step
    segments: Tensor  # the indices of the validation segments, `[steps + 1, count]`


class Trajectories:
    """From `[T]`, `[T, d]`, `[count, T, d]` or a list of `[T, d]` of any lengths.

    >>> data = Trajectories([np.eye(3), np.ones((9, 3))])
    >>> data.states.shape, data.lengths
    (torch.Size([12, 3]), tensor([3, 9]))
    """

    def __init__(self, trajectory: Any) -> None:
        if isinstance(trajectory, list | tuple) and trajectory and np.ndim(trajectory[0]) == 2:
            parts = [as_rows(part, f"trajectory[{i}]") for i, part in enumerate(trajectory)]
        else:
            values = as_rows(trajectory, "trajectory", max_ndim=3)
            parts = list(values.view(-1, *values.shape[-2:]))
        if len(dimensions := sorted({part.shape[1] for part in parts})) > 1:
            raise InputError(f"trajectory has states of dimensions {dimensions}; they must agree")
        step_count = sum(len(part) - 1 for part in parts)
        if step_count < _MIN_STEPS or dimensions[0] > _MAX_DIMENSION:
            raise InputError(
                f"trajectory has {step_count} steps of dimension {dimensions[0]}, and a flow map "
                f"needs at least {_MIN_STEPS} of dimension at most {_MAX_DIMENSION}; "
                "put time on the first axis and the state on the last"
            )
        parts = [part for part in parts if len(part) > 1]
        self.states, self.lengths = torch.cat(parts), torch.tensor([len(part) for part in parts])

    def find_starts(self, step_count: int) -> Tensor:
        """The indices of the states that `step_count` more follow in the same trajectory."""
        ends = self.lengths.cumsum(0).repeat_interleave(self.lengths)
        return (torch.arange(len(ends)) + step_count < ends).nonzero()[:, 0]

    def compute_progress(self) -> Tensor:
        """For each state, the fraction of its trajectory that precedes it."""
        return torch.cat([torch.arange(length) / length for length in self.lengths.tolist()])

    def is_growing(self) -> bool:
        """Whether the last quarter of the trajectories clearly extends a coordinate's range."""
        early = self.states[self.compute_progress() < 0.75]
        early_range, full_range = (x.amax(0) - x.amin(0) for x in (early, self.states))
        return bool((full_range > 1.25 * early_range).any())

    def estimate_time_scale(self, states: Tensor) -> int:
        """The steps in which the median coordinate of `states` moves by a standard deviation."""
        std = compute_std(states)
        max_steps = max(1, min(int(self.lengths.median()) // 3, len(states) // 40, _MAX_TIME_SCALE))
        for step_count in range(1, max_steps):
            starts = subsample_rows(self.find_starts(step_count), _MAX_NOISE_SEGMENTS)
            change = (states[starts + step_count] - states[starts]).square().mean(0).sqrt()
            if (change / std)[change > 0].median() >= 1:
                return step_count
        return max_steps

    def split_indices(self, time_scale: int = 1, always_hold_out: bool = False) -> Split:
        """The validation segments are about a tenth of the data, and span several `time_scale`.

        Unless `always_hold_out` is set, they are held out only if there is enough data.
        """
        steps, max_steps = self.find_starts(1), int(self.lengths.median()) - 1
        is_held_out = always_hold_out or len(steps) >= _MIN_STEPS_TO_HOLD_OUT
        step_count = min(_SEGMENT_STEPS, len(steps) // 20) if is_held_out else _SEGMENT_STEPS
        step_count = min(max(step_count, 4 * time_scale - 3), max_steps)
        starts, offsets = self.find_starts(step_count), torch.arange(step_count + 1)[:, None]
        if not is_held_out:
            return Split(steps, subsample_rows(starts, _MAX_SEGMENTS) + offsets)
        count = max(1, min(_MAX_SEGMENTS, len(steps) // (10 * step_count)))
        # Away from the first state, which is often a transient that no other data covers.
        segments = starts[(2 * torch.arange(count) + 1) * len(starts) // (2 * count)] + offsets
        return Split(steps[~torch.isin(steps, segments[:-1])], segments)

    def estimate_noise(self, increment: StateFunction) -> Tensor:
        """Each coordinate's measurement noise, from the residuals of a learned map; or 0.

        It makes the residuals of successive steps anticorrelated. Chaos, random forcing and an
        inaccurate map do not.
        """
        starts = subsample_rows(self.find_starts(4), _MAX_NOISE_SEGMENTS)
        segments = self.states[starts + torch.arange(5)[:, None]]
        increments = segments[:3].diff(dim=0)
        first, second = (increments[i] - increment(segments[i]) for i in (0, 1))
        mean_square = first.square().mean(0)
        # A residual has the noise of its last state, and that of its first as the map carries it.
        generator, x = torch.Generator().manual_seed(0), segments[0]
        noise = (mean_square / 2).sqrt() * torch.randn(x.shape, generator=generator).double()
        carried = (noise + increment(x + noise) - increment(x)).square().mean(0)
        variance = mean_square / (1 + carried / noise.square().mean(0))
        # The fourth difference of white noise has 70 times its variance.
        variance = variance.minimum(segments.diff(4, dim=0)[0].square().mean(0) / 70)
        is_anticorrelated = (first * second).mean(0) < -0.15 * mean_square
        is_significant = variance > 1e-4 * increments[0].square().mean(0)
        return torch.where(is_anticorrelated & is_significant, variance.sqrt(), 0)

    def smooth_states(self, noise: Tensor) -> Tensor:
        """Each coordinate under the Savitzky–Golay filter of the lowest expected error, if any.

        Noise in its inputs would bias a map towards damping. With noise σ and a filter whose
        central weight is w, Mallows' estimate of the squared error is (x − smooth)² + (2w − 1) σ².
        """
        if not noise.any():
            return self.states
        from scipy.signal import savgol_coeffs, savgol_filter

        states, starts = self.states.clone(), self.lengths.cumsum(0) - self.lengths
        for length in self.lengths.unique().tolist():
            indices = starts[self.lengths == length] + torch.arange(length)[:, None]
            raw, min_error = self.states[indices], noise.square()
            for window in (window for window in _FILTER_WINDOWS if window <= length):
                smooth = torch.from_numpy(savgol_filter(raw.numpy(), window, _FILTER_ORDER, axis=0))
                weight = savgol_coeffs(window, _FILTER_ORDER)[window // 2]
                error = (raw - smooth).square().mean((0, 1)) + (2 * weight - 1) * noise.square()
                states[indices] = smooth.where(error < min_error, states[indices])
                min_error = min_error.minimum(error)
        return states
