"""Callbacks that select the best generator and show progress."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from torch import nn

from pcgan.progress import ProgressDisplay
from pcgan.training.loop import DivergedError, Progress
from pcgan.training.trainer import GANTrainer

_MAX_RESTARTS = 10


@dataclass(frozen=True)
class ValidationCallback:
    """Scores the EMA generator every `interval` steps, at `extra_steps` and at the end.

    Attributes:
        compute_score: Lower is better. The best weights are kept in `progress.best_state`.
        tolerance: Scores are noisy, so a later generator within this fraction of the best is kept.
            If it is negative, a later one must be better by that fraction.
        min_gain: If given, the first generator is kept until one is better by this fraction.
        has_collapsed: Called before each validation; if true, training restarts with new weights.
    """

    trainer: GANTrainer
    compute_score: Callable[[nn.Module], float]
    interval: int
    tolerance: float
    extra_steps: Collection[int] = ()
    has_collapsed: Callable[[nn.Module], bool] | None = None
    end_fraction: float = 1.0
    min_gain: float | None = None

    def __call__(self, progress: Progress) -> None:
        step, is_last = progress.stage_step, progress.budget_fraction >= self.end_fraction
        if not (is_last or step % self.interval == 0 or step in self.extra_steps):
            return
        if self.has_collapsed and not is_last and self.has_collapsed(self.trainer.ema.module):
            self._restart_training(progress)
        else:
            self.validate(progress)

    def validate(self, progress: Progress) -> None:
        generator = self.trainer.ema.module
        max_score = min(progress.scores, default=math.inf) * (1 + self.tolerance)
        if self.min_gain is not None and progress.scores:
            max_score = min(max_score, progress.scores[0] * (1 - self.min_gain))
        score = self.compute_score(generator)
        progress.scores.append(score if math.isfinite(score) else math.inf)
        if math.isfinite(score) and score <= max_score:
            progress.best_step = progress.step
            progress.best_state = {key: x.clone() for key, x in generator.state_dict().items()}

    def _restart_training(self, progress: Progress) -> None:
        if progress.restart_count == _MAX_RESTARTS:
            raise DivergedError(
                f"the generator collapsed to constant signals in {_MAX_RESTARTS + 1} attempts"
            )
        self.trainer.reinitialize()
        progress.restart_count += 1
        progress.step = progress.logged_step = 0


@dataclass(frozen=True)
class ProgressCallback:
    display: ProgressDisplay

    def __call__(self, progress: Progress) -> None:
        losses = "".join(f"  {name} {value:.3g}" for name, value in progress.losses.items())
        self.display.update(f"step {progress.step}{losses}", progress.budget_fraction)
        if progress.budget_fraction >= 1:
            self.display.log(f"Trained {progress.step} steps in {progress.seconds:.0f} s{losses}")
