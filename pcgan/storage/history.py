"""`history.csv`: the losses of a run. Damage to it never prevents resuming or the report."""

import csv
import io
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pcgan.data.files import replace_atomically
from pcgan.errors import InputError


@dataclass(frozen=True)
class HistoryFile:
    path: Path
    columns: Sequence[str]

    def get_size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def append_row(self, row: Mapping[str, float]) -> None:
        values = [row.get(name, math.nan) for name in self.columns]
        try:
            with self.path.open("ab") as file:
                file.write(self._format_rows([values], not file.tell()))
        except OSError as error:
            raise InputError(
                f"cannot write {self.path} ({error.strerror}); free some space"
            ) from error

    def read_columns(self) -> dict[str, list[float]]:
        """The values of the valid rows."""
        rows = self._parse_rows(self._read_bytes())
        return {name: [row[index] for row in rows] for index, name in enumerate(self.columns)}

    def roll_back(self, size: int) -> None:
        """Keeps the valid rows in the first `size` bytes, which the last checkpoint covers."""
        content = self._read_bytes()
        rows = self._parse_rows(content[:size])
        repaired = self._format_rows(rows, bool(rows))
        if len(repaired) != size:
            warnings.warn(
                f"{self.path} is damaged; keeping its {len(rows)} valid rows, which affects only "
                "the report's training curves",
                stacklevel=2,
            )
        if repaired != content:
            with replace_atomically(self.path) as temporary_path:
                temporary_path.write_bytes(repaired)

    def _read_bytes(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError:
            return b""

    def _parse_rows(self, content: bytes) -> list[list[float]]:
        rows = []
        for line in content.split(b"\n")[:-1]:  # the last is empty or truncated
            with suppress(ValueError):
                rows.append([float(cell) for cell in line.split(b",")])
        return [row for row in rows if len(row) == len(self.columns)]

    def _format_rows(self, rows: Iterable[Sequence[float]], has_header: bool) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        if has_header:
            writer.writerow(self.columns)
        writer.writerows([f"{value:.9g}" for value in row] for row in rows)
        return text.getvalue().encode()
