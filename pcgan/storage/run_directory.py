"""A run's directory: settings as JSON, tensors as safetensors, the loss history as CSV."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from pcgan.data.files import replace_atomically
from pcgan.errors import InputError, format_error
from pcgan.storage import migration
from pcgan.storage.locking import LOCK_NAME, lock_directory
from pcgan.storage.migration import FORMAT
from pcgan.storage.provenance import describe_process
from pcgan.storage.settings_types import validate_settings
from pcgan.storage.tensor_files import read_tensors


class RunDirectory:
    """The files of one run. Each is replaced atomically, records its own format and holds no code.

    So a run stays readable if it is interrupted while a resume converts it to the current format.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.settings_path = self.path / "settings.json"
        self.model_path = self.path / "model.safetensors"
        self.checkpoint_path = self.path / "checkpoint.safetensors"
        self.history_path = self.path / "history.csv"
        self.schema_path = self.path / "schema.toml"
        self.report_path = self.path / "report.html"
        self.scores_path = self.path / "scores.json"
        self._backup_path = self.path / "settings.backup.json"
        self._incomplete_path = self.path / ".incomplete"  # exists until the first checkpoint

    def is_empty(self) -> bool:
        """Whether it holds at most the files of a run that ended before its first checkpoint."""
        if not self.path.is_dir():
            return not self.path.exists()
        names = {path.name for path in self.path.iterdir()}
        return names <= {LOCK_NAME, *(path.name for path in self._list_leftovers())}

    @contextmanager
    def lock(self, *, resume: bool) -> Iterator[None]:
        """Excludes other writers. It must hold a run if `resume`, and otherwise be empty."""
        # Checked before, too, so that no lock file is created in an unrelated directory.
        if not (self.path / LOCK_NAME).exists():
            self._require_state(resume)
        with lock_directory(self.path):
            self._require_state(resume)
            for path in self._list_leftovers():
                path.unlink(missing_ok=True)
            yield

    def mark_incomplete(self) -> None:
        """Until `write_settings`, a new run may replace the files."""
        try:
            self._incomplete_path.touch()
            self.history_path.touch()
        except OSError as error:
            raise InputError(
                f"cannot write in {self.path} ({error.strerror}); free some space"
            ) from error

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        content = {"format": FORMAT, **settings}
        content.setdefault("provenance", [describe_process()])
        for path in (self._backup_path, self.settings_path):
            write_json(path, content)
        self._incomplete_path.unlink(missing_ok=True)

    def read_settings(self, kind: str | None = "generator") -> dict[str, Any]:
        """The settings, in the current format. The run must be of `kind`, unless that is None."""
        try:
            settings: dict[str, Any] = json.loads(self.settings_path.read_text(encoding="utf-8"))
            version = settings.pop("format")
            is_newer, actual_kind = version > FORMAT, settings["kind"]
            settings = migration.migrate_settings(settings) if version == 1 else settings
            if actual_kind == "generator" and not is_newer:
                validate_settings(settings)
                settings = migration.complete_settings(settings)
        except OSError as error:
            raise self._describe_missing_settings() from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise self.describe_damaged_settings(error) from error
        if is_newer:
            raise InputError(
                f"{self.path} has format {version}, and this release reads up to {FORMAT}; "
                "upgrade pcgan"
            )
        if kind not in (None, actual_kind):
            reader = "pcgan.load" if actual_kind == "generator" else "its class in pcgan.dynamics"
            raise InputError(f"{self.path} holds no {kind} but a saved {actual_kind}; use {reader}")
        return settings

    def read_model(self) -> dict[str, Tensor]:
        tensors, metadata = read_tensors(self.model_path)
        if "format" in metadata:
            return tensors
        return migration.migrate_model(tensors, self.read_settings(None))

    def read_checkpoint(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors, metadata = read_tensors(self.checkpoint_path)
        if "format" in metadata:
            return tensors, metadata
        return migration.migrate_checkpoint(tensors, metadata, self.read_settings())

    @contextmanager
    def check_consistency(self) -> Iterator[None]:
        """Reports a missing or mismatched entry, while the block builds modules from the files."""
        try:
            yield
        except (LookupError, TypeError, AttributeError, RuntimeError) as error:
            raise InputError(
                f"the files of {self.path} do not agree with each other or with your networks; "
                "restore them, or pass the networks that were trained"
            ) from error

    def describe_damaged_settings(self, error: Exception) -> InputError:
        source = self._backup_path if self._backup_path.exists() else "your own backup"
        return InputError(
            f"{self.settings_path} is damaged ({format_error(error)}); replace it with a copy of "
            f"{source}, or start a new run"
        )

    def _describe_missing_settings(self) -> InputError:
        if self._incomplete_path.exists() or (self.history_path.exists() and self.is_empty()):
            return InputError(
                f"{self.path} has no checkpoint yet; if its training has stopped, start it again "
                "with the same --out and without --resume"
            )
        remedy = "name the directory that training wrote"
        if self._backup_path.exists():
            remedy = f"restore it from {self._backup_path}"
        return InputError(
            f"{self.path} is not a run: it has no readable {self.settings_path.name}; {remedy}"
        )

    def _require_state(self, resume: bool) -> None:
        if resume:
            self.read_settings()
        elif self.settings_path.exists():
            raise InputError(
                f"{self.path} already holds a run; continue it with --resume, "
                "or choose another --out"
            )
        elif not self.is_empty():
            raise InputError(f"{self.path} is not an empty directory; choose another --out")

    def _list_leftovers(self) -> list[Path]:
        """The files of a killed process that no checkpoint refers to, in the order of removal."""
        paths = [self.model_path, self.checkpoint_path, self._backup_path, self.history_path]
        paths.append(self.schema_path)
        written = [*paths, self.settings_path, self.report_path, self.scores_path]
        leftovers = [part for path in written for part in self.path.glob(f".{path.name}.*.part")]
        if not self.settings_path.exists():
            if self._incomplete_path.exists():
                leftovers += paths
            elif self.history_path.is_file() and not self.history_path.stat().st_size:
                leftovers.append(self.history_path)
        return [*leftovers, self._incomplete_path]


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
