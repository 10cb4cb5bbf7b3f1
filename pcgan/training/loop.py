"""The training loop. It knows a trainer, a budget and callbacks, and nothing of files or data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Protocol, TypeAlias

import torch
from torch import Tensor

from pcgan.errors import InputError
from pcgan.training import distributed
from pcgan.training.cuda_graph import CUDAGraphRunner
from pcgan.training.objectives import REGULARIZATION_INTERVAL
from pcgan.training.seeding import seed_rng


class Trainer(Protocol):
    device: torch.device
    loss_names: list[str]
    loss_sums: Tensor  # of each of `loss_names` since the loop last cleared it

    def prepare_step(self, step: int, rate_factor: float) -> None:
        """The host's work for `step`, which runs at `rate_factor` times the learning rates."""

    def step(self, apply_regularization: bool) -> None:
        """One update, without synchronising. The argument adds work that is needed less often."""


class DivergedError(InputError):
    """Training produced NaN or infinity, or only constant signals."""


@dataclass
class Progress:
    """The state of the loop, which every callback receives."""

    step: int = 0
    seconds: float = 0.0
    budget_fraction: float = 0.0
    restart_count: int = 0
    losses: dict[str, float] = field(default_factory=dict)  # means over the last log interval
    logged_step: int = 0  # the end of that interval
    scores: list[float] = field(default_factory=list)  # of every validation; lower is better
    best_step: int = 0
    best_state: dict[str, Tensor] = field(default_factory=dict)  # of the EMA at `best_step`
    is_base_stage: bool = False  # whether the base model is being trained, and not its refiner
    base_steps: int = 0
    stop: bool = False  # set it to end the loop after the current step

    @property
    def stage_step(self) -> int:
        """The steps taken in the current stage."""
        return self.base_steps if self.is_base_stage else self.step - self.base_steps


Callback: TypeAlias = Callable[[Progress], None]


@dataclass(frozen=True)
class Budget:
    """The length of training: a number of steps, or else of minutes."""

    steps: int | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.minutes is None):
            raise InputError(
                f"steps is {self.steps} and minutes is {self.minutes}; give one of them, not both"
            )
        for name, value in vars(self).items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} is {value}; it must be a positive number")
        if self.steps is not None and self.steps % 1:
            raise InputError(f"steps is {self.steps}; it must be an integer")

    def compute_fraction(self, progress: Progress) -> float:
        if self.steps is not None:
            return progress.step / self.steps
        return progress.seconds / (60 * (self.minutes or 0))

    @property
    def log_interval(self) -> int:
        return 20 if self.steps is None else min(max(self.steps // 100, 1), 50)


def train(
    trainer: Trainer,
    budget: Budget,
    schedule: Callable[[Progress], float],
    callbacks: Sequence[Callback] = (),
    *,
    seed: int = 0,
    progress: Progress | None = None,
    cuda_graph: bool = False,
    end_fraction: float = 1.0,
) -> Progress:
    """Takes steps until the budget is used, the schedule gives 0, or `progress.stop` is set.

    Args:
        schedule: The factor on the learning rates for the next step.
        callbacks: Called in order after every step.
        seed: Each step's random numbers depend only on it and on the step's index.
        progress: The state to resume from.
        cuda_graph: Replays the steps as CUDA graphs.
        end_fraction: The fraction of the budget at which to return.
    """
    progress = progress or Progress()
    start_time = perf_counter() - progress.seconds
    progress.budget_fraction = budget.compute_fraction(progress)
    world_size, rank = distributed.get_world_size(), distributed.get_rank()

    with seed_rng(seed, trainer.device) as select_stream, torch.enable_grad():
        # Created here, where the trainer's GPU is the current device.
        run_step = CUDAGraphRunner(trainer.step) if cuda_graph else trainer.step
        while progress.budget_fraction < end_fraction and (rate_factor := schedule(progress)) > 0:
            select_stream((progress.restart_count * 2**24 + progress.step) * world_size + rank)
            trainer.prepare_step(progress.stage_step, rate_factor)
            run_step(progress.stage_step % REGULARIZATION_INTERVAL == 0)
            if progress.stage_step == 0:  # it may have compiled kernels, which is not training time
                start_time = perf_counter() - progress.seconds
            progress.step += 1
            progress.base_steps += progress.is_base_stage
            progress.seconds, stop = distributed.reduce_max(
                [perf_counter() - start_time, progress.stop], trainer.device
            )
            progress.budget_fraction = budget.compute_fraction(progress)

            is_last = progress.budget_fraction >= end_fraction
            if is_last or progress.step % budget.log_interval == 0:
                _log_losses(trainer, progress)
            for callback in callbacks:
                callback(progress)
            if stop or (progress.stop and world_size == 1):
                progress.stop = True  # on every rank
                break
    return progress


def _log_losses(trainer: Trainer, progress: Progress) -> None:
    (sums,) = distributed.reduce_mean([trainer.loss_sums])
    means = (sums / (progress.step - progress.logged_step)).tolist()
    losses = dict(zip(trainer.loss_names, means, strict=True))
    for name, loss in losses.items():
        if not math.isfinite(loss):
            raise DivergedError(
                f"training diverged by step {progress.step}: loss {name!r} is {loss}"
            )
    progress.losses, progress.logged_step = losses, progress.step
    trainer.loss_sums.zero_()
