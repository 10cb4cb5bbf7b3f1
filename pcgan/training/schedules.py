"""The learning rate over the course of training."""

from dataclasses import dataclass

from pcgan.training.loop import Progress


@dataclass(frozen=True)
class LearningRateSchedule:
    """A linear warm-up, a plateau, then a linear decay to 0 or halving."""

    warmup_steps: int
    decay_fraction: float = 0.0  # of the budget
    halving_step: int | None = None
    end_fraction: float = 1.0  # of the budget, at which the decay ends
    repeat_halving: bool = False  # at every multiple of `halving_step`

    def __call__(self, progress: Progress) -> float:
        factor = min(1, (progress.stage_step + 1) / (self.warmup_steps + 1))
        if self.decay_fraction:
            factor *= min(1, (self.end_fraction - progress.budget_fraction) / self.decay_fraction)
        if self.halving_step is None or progress.step < self.halving_step:
            return factor
        return factor * 0.5 ** (progress.step // self.halving_step if self.repeat_halving else 1)
