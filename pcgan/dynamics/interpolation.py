"""Learning x = f(z) from pairs: by least squares, or with a critic that gets the residuals."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from pcgan.dynamics.arrays import as_accuracy, as_rows, as_tensor, compute_std, convert_like
from pcgan.dynamics.frequencies import select_frequencies
from pcgan.dynamics.networks import QuadraticMLP, Regressor, encode_input
from pcgan.dynamics.regression import (
    Prediction,
    RegressionTask,
    compute_residual_noise,
    default_recipe,
)
from pcgan.errors import InputError
from pcgan.gan.recipe import Recipe
from pcgan.progress import ProgressDisplay
from pcgan.training.callbacks import ProgressCallback
from pcgan.training.loop import Budget, Progress
from pcgan.training.schedules import LearningRateSchedule
from pcgan.training.seeding import seed_rng

_KIND = "interpolant"
_MIN_PAIRS = 10
_VALIDATION_INTERVAL = 25
_PLATEAU_LENGTH = 8  # validations without an improvement, after which the learning rate is halved
_IMPROVEMENT_FACTOR = 0.9
_MAX_HALVINGS = 8


def relative_error(predicted: Any, true: Any) -> float:
    """RE_m: the mean of |predicted − true| / |true| over m samples and their values.

    So that `true` may cross zero, |true| is at least a tenth of its column's standard deviation.

    >>> round(relative_error([[1.1], [2.0]], [[1.0], [2.0]]), 6)
    0.05
    """
    predicted, true = as_rows(predicted, "predicted"), as_rows(true, "true")
    if predicted.shape != true.shape:
        raise InputError(
            f"predicted has shape {list(predicted.shape)} and true {list(true.shape)}; "
            "they must agree"
        )
    return _compute_relative_error(predicted, true)


def _compute_relative_error(predicted: Tensor, true: Tensor) -> float:
    magnitude = true.abs().maximum(true.std(0, correction=0) / 10)
    return float(((predicted - true).abs() / magnitude.where(magnitude > 0, 1)).mean())


class ValidationRecord(NamedTuple):
    step: int
    error: float  # RE_m
    losses: dict[str, float]


class Interpolant(nn.Module):
    """The learned x = f(z). A tensor gives a differentiable tensor, anything else an array.

    Attributes:
        shapes: Of one z and of one x.
        error: Its RE_m on the held-out pairs.
        history: Every measurement of RE_m. It is not saved.
    """

    def __init__(self, regressor: Regressor, shapes: Sequence[Sequence[int]], error: float) -> None:
        super().__init__()
        self.regressor, self.shapes, self.error = regressor, shapes, error
        self.history: Sequence[ValidationRecord] = ()

    def forward(self, z: Any) -> Any:
        """x for any number of z, each shaped like one row of the training data."""
        z_shape, x_shape = map(tuple, self.shapes)
        inputs = as_tensor(z, "z").to(self.regressor.input_offset)
        batch_shape = inputs.shape[: inputs.ndim - len(z_shape)]
        if inputs.shape[len(batch_shape) :] != z_shape:
            raise InputError(f"z has shape {[*inputs.shape]}; its last axis must be {z_shape[0]}")
        x = self.regressor(inputs.reshape(-1, math.prod(z_shape)))
        return convert_like(z, x.reshape(batch_shape + x_shape))

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Writes JSON and safetensors into a new directory."""
        self.regressor.save(directory, {"kind": _KIND, "shapes": self.shapes, "error": self.error})

    @classmethod
    def load(cls, directory: str | os.PathLike[str]) -> Self:
        regressor, (shapes, error) = Regressor.load(directory, _KIND, "shapes", "error")
        return cls(regressor, shapes, error)


def fit_interpolant(
    z: Any,
    x: Any,
    *,
    adversarial: bool = False,
    residual: bool = True,
    accuracy: Any = 0.0,
    tolerance: float = 0.0,
    steps: int = 4000,
    seed: int = 0,
    recipe: Recipe | None = None,
    quiet: bool = False,
) -> Interpolant:
    """Learns x = f(z) from pairs. A tenth of them, 2,000 at most, is held out to measure RE_m.

    Adversarial losses reach their equilibrium long before RE_m is small, so RE_m sets the learning
    rate, and the generator with the lowest RE_m is kept.

    Args:
        z: `[N]` or `[N, inputs]`.
        x: `[N]` or `[N, outputs]`.
        adversarial: Trains against a critic, as in the paper. Least squares is more accurate.
        residual: Whether that critic gets x − G(z) in addition to (z, x).
        accuracy: The measurement noise of `x` in its units, which real pairs get as a residual.
            For exact data, they get 1/√N of the standard deviation of `x`.
        tolerance: Training ends as soon as RE_m is at most this.
        steps: The maximum number of training steps.

    >>> z = torch.linspace(0, 1, 100)
    >>> f = fit_interpolant(z, 1 + z * z, tolerance=0.01, quiet=True)
    >>> f.error <= 0.01, f([0.0, 0.5]).shape
    (True, (2,))
    """
    inputs, outputs = as_rows(z, "z"), as_rows(x, "x")
    if len(inputs) != len(outputs) or len(inputs) < _MIN_PAIRS:
        raise InputError(
            f"z has {len(inputs)} rows and x has {len(outputs)}; "
            f"give one x for each z, and at least {_MIN_PAIRS} of them"
        )
    recipe = recipe or default_recipe(adversarial)
    recipe = replace(recipe, validate_every=_VALIDATION_INTERVAL, tie=0)
    schedule = PlateauSchedule(tolerance, recipe.warm_up)

    def compute_error(generator: Regressor) -> float:
        return _compute_relative_error(generator(inputs[validation]), outputs[validation])

    with seed_rng(seed, inputs.device), ProgressDisplay(quiet) as display:
        validation_count = min(max(len(inputs) // 10, 2), 2000)
        validation, training = torch.randperm(len(inputs)).tensor_split([validation_count])
        mean, std = outputs.mean(0), compute_std(outputs)
        regressor = Regressor(inputs, mean, std)
        u = regressor.normalize_input(inputs[training])
        targets = regressor.normalize_difference(outputs[training] - mean)
        frequencies = select_frequencies(u, targets, seed)
        sizes = inputs.shape[1], len(mean), recipe.width, recipe.depth
        regressor.network = QuadraticMLP(*sizes, frequencies=frequencies).float()
        noise = compute_residual_noise(as_accuracy(accuracy, len(mean)), regressor, len(training))
        task = InterpolationTask(
            recipe,
            Budget(steps),
            adversarial,
            noise=noise if residual else None,
            inputs=u.float(),
            targets=targets.float(),
        )
        callbacks = schedule.record_validation, ProgressCallback(display)
        progress = task.train_generator(regressor, compute_error, schedule, callbacks, seed)
    shapes = [list(np.shape(data)[1:]) for data in (z, x)]
    interpolant = Interpolant(regressor.freeze_in_float64(), shapes, min(progress.scores))
    interpolant.history = schedule.history
    display.log(f"RE_m {interpolant.error:.2g} at step {progress.best_step} of {progress.step}")
    return interpolant


@dataclass
class InterpolationTask(RegressionTask):
    inputs: Tensor
    targets: Tensor

    def predict_batch(self, generator: Regressor) -> Prediction:
        rows = torch.randint(len(self.inputs), (self.recipe.batch_size,))
        inputs, targets = self.inputs[rows], self.targets[rows]
        outputs = generator.network(inputs)
        frequencies = cast(QuadraticMLP, generator.network).frequencies  # for the critic too
        return Prediction(encode_input(inputs, frequencies), targets, outputs, targets - outputs)


class PlateauSchedule:
    """Halves the learning rate at each plateau of RE_m; 0 at `tolerance` or after the last one."""

    def __init__(self, tolerance: float, warmup_steps: int) -> None:
        self.tolerance, self.warmup = tolerance, LearningRateSchedule(warmup_steps)
        self.history: list[ValidationRecord] = []
        self.threshold, self.plateau_length, self.halving_count = math.inf, 0, 0

    def record_validation(self, progress: Progress) -> None:
        if len(progress.scores) == len(self.history):
            return
        self.history.append(ValidationRecord(progress.step, progress.scores[-1], progress.losses))
        self.plateau_length += 1
        if progress.scores[-1] < self.threshold:
            self.threshold, self.plateau_length = _IMPROVEMENT_FACTOR * progress.scores[-1], 0
        elif self.plateau_length == _PLATEAU_LENGTH:
            self.halving_count, self.plateau_length = self.halving_count + 1, 0

    def __call__(self, progress: Progress) -> float:
        has_converged = self.history and self.history[-1].error <= self.tolerance
        if has_converged or self.halving_count > _MAX_HALVINGS:
            return 0
        return self.warmup(progress) * 0.5**self.halving_count
