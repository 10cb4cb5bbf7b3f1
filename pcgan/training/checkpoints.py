"""Saving a trainer while it runs, and restoring it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from pcgan.errors import InputError
from pcgan.loss.two_sample import TwoSampleLoss
from pcgan.serialization import FittedModule, export_state, import_state, select_prefix
from pcgan.storage.history import HistoryFile
from pcgan.storage.run_directory import RunDirectory, write_text
from pcgan.storage.tensor_files import write_tensors
from pcgan.training import distributed
from pcgan.training.loop import DivergedError, Progress
from pcgan.training.trainer import GANTrainer

_SAVE_SECONDS = 15
_STORED_PROGRESS = {  # the attribute of each stored name
    "step": "step",
    "seconds": "seconds",
    "restart_count": "restart_count",
    "losses": "losses",
    "logged_step": "logged_step",
    "scores": "scores",
    "best_step": "best_step",
    "is_base_stage": "is_base_stage",
    "base_steps": "base_steps",
}


class CheckpointCallback:
    """Writes the history, the best model and checkpoints. Of several processes, rank 0 writes."""

    def __init__(
        self,
        run: RunDirectory,
        trainer: GANTrainer,
        settings: Mapping[str, Any],
        schema_text: str | None = None,
    ) -> None:
        self.run, self.trainer, self.settings = run, trainer, settings
        self.schema_text = schema_text
        self.is_writer, self.is_created = distributed.get_rank() == 0, False
        self.saved_step, self.saved_seconds = 0, 0.0
        self.model_step: int | None = None
        names = (
            trainer.base_trainer.loss_names if trainer.base_trainer else []
        ) + trainer.loss_names
        self.history = HistoryFile(run.history_path, ["step", *names])

    def __call__(self, progress: Progress) -> None:
        # Nothing is written before the first step has shown that the parts fit together.
        is_first = not self.is_created
        if self.is_writer and is_first:
            self.run.mark_incomplete()
            if self.schema_text:
                write_text(self.run.schema_path, self.schema_text)
        if self.is_writer and progress.logged_step == progress.step > 0:
            with self.explain_write_error():
                self.history.append_row({"step": progress.step, **progress.losses})
        # The interval starts short, so that a run that is killed early leaves a checkpoint.
        interval = min(_SAVE_SECONDS, max(self.saved_seconds, 2))
        if is_first or progress.seconds >= self.saved_seconds + interval:
            self.save_checkpoint(progress)
        if self.is_writer and is_first:  # last, so that a directory with settings always loads
            self.run.write_settings(self.settings)
        self.is_created = True

    def save_checkpoint(self, progress: Progress) -> None:
        for name, parameter in self.trainer.named_parameters():
            if not parameter.isfinite().all():
                raise DivergedError(
                    f"training diverged by step {progress.step}: {name} is not finite"
                )
        if self.is_writer:
            with self.explain_write_error():
                self._write_files(progress)
        self.saved_step, self.saved_seconds = progress.step, progress.seconds

    def restore_checkpoint(self) -> Progress:
        """Resets the trainer and the history to the last checkpoint."""
        trainer, generator = self.trainer, self.trainer.ema.module
        tensors, metadata = self.run.read_checkpoint()
        with self.run.check_consistency():
            state = import_state(trainer, select_prefix(tensors, "trainer"))
            trainer.load_state_dict(self._get_constants(trainer) | state)
            saved = metadata["progress"]
            progress = Progress(**{field: saved[name] for name, field in _STORED_PROGRESS.items()})
            if best_state := import_state(generator, select_prefix(tensors, "best")):
                progress.best_state = self._get_constants(generator) | best_state
            history_size = int(metadata["history_size"])
        self.is_created = True
        self.saved_step, self.saved_seconds = progress.step, progress.seconds
        if self.is_writer:
            with self.explain_write_error():
                self.history.roll_back(history_size)
                self.run.write_settings(self.settings)
                if self.history.get_size() != history_size:  # it was repaired
                    self._write_files(progress)
        return progress

    @contextmanager
    def explain_write_error(self) -> Iterator[None]:
        """Adds the way to continue to the error of a failed write, such as on a full disk."""
        try:
            yield
        except InputError as error:
            if not self.is_created:
                raise
            raise InputError(
                f"{error}; {self.run.path} keeps step {self.saved_step} for --resume"
            ) from error

    @contextmanager
    def explain_divergence(self, *, is_persistent: bool) -> Iterator[None]:
        """Adds advice to a `DivergedError`, and the saved step if the directory `is_persistent`."""
        try:
            yield
        except DivergedError as error:
            saved = f"{self.run.path} keeps step {self.saved_step}; "
            raise DivergedError(
                f"{error}; {saved if is_persistent and self.saved_step else ''}"
                "check your functions for NaN, or lower the learning rates"
            ) from None

    def _write_files(self, progress: Progress) -> None:
        trainer, generator, run = self.trainer, self.trainer.ema.module, self.run
        step = progress.best_step if progress.best_state else progress.step
        if step != self.model_step or progress.restart_count:
            model = export_state(generator, progress.best_state or None)
            write_tensors(run.model_path, model, {"step": step})
            self.model_step = step
        tensors = self._export_variables("trainer", trainer, trainer.state_dict())
        tensors |= self._export_variables("best", generator, progress.best_state)
        saved = {name: getattr(progress, field) for name, field in _STORED_PROGRESS.items()}
        metadata = {"progress": saved, "history_size": self.history.get_size()}
        write_tensors(run.checkpoint_path, tensors, metadata)

    def _export_variables(
        self, prefix: str, module: nn.Module, state: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        constants = self._get_constants(module)
        variables = export_state(module, {key: state[key] for key in state if key not in constants})
        return {f"{prefix}.{name}": tensor for name, tensor in variables.items()}

    def _get_constants(self, module: nn.Module) -> dict[str, Tensor]:
        """The tensors in `module` that a checkpoint omits.

        The generator's fitted ones are in the model's file. A term's sample of the data would
        reveal rows, and is drawn again on resuming.
        """
        fitted = (m for m in self.trainer.generator.modules() if isinstance(m, FittedModule))
        ids = {id(buffer) for m in fitted for buffer in m.buffers()}
        ids |= {id(m.sample) for m in self.trainer.terms.modules() if isinstance(m, TwoSampleLoss)}
        return {key: x for key, x in module.state_dict(keep_vars=True).items() if id(x) in ids}
