"""Log messages and a progress bar, on standard error."""

import io
import sys
from typing import Any, Self

from tqdm import tqdm

from pcgan.errors import escape_control_characters

_REDRAW_SECONDS = 0.25
_LOG_SECONDS = 10


class ProgressDisplay:
    """A bar that is redrawn in a terminal or a notebook; in a log file, occasional lines.

    Those are at least 10 seconds, and a tenth of the elapsed time, apart. Leaving a `with` block
    removes the bar, and the next update starts a new one.
    """

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def log(self, message: str) -> None:
        if not self.quiet:
            tqdm.write(_escape_text(message), sys.stderr)

    def update(self, description: str, fraction: float | None = None) -> None:
        """Shows `description`, and the remaining time if the completed `fraction` is known."""
        if self.quiet:
            return
        if self._bar is None:
            self._bar = self._create_bar(_escape_text(description), fraction)
        bar = self._bar
        bar.set_description_str(_escape_text(description), refresh=False)
        is_drawn = bar.update(0 if fraction is None else min(fraction, 1) - bar.n)
        if is_drawn and not self.is_interactive:
            bar.mininterval = max(_LOG_SECONDS, bar.format_dict["elapsed"] / 10)

    def _create_bar(self, description: str, fraction: float | None) -> Any:
        bar_format, interval = "{desc} [{elapsed}]", 0.0
        if fraction is not None:
            bar_format = "{percentage:3.0f}%|{bar:10}| {elapsed}<{remaining}  {desc}"
            interval = _REDRAW_SECONDS
        return tqdm(
            desc=description,
            total=1,
            initial=min(fraction or 0, 1),
            bar_format=bar_format,
            file=sys.stderr if self.is_interactive else _LineWriter(),
            mininterval=interval if self.is_interactive else _LOG_SECONDS,
            delay=0 if self.is_interactive else _LOG_SECONDS,
            miniters=0,
            smoothing=0,
            leave=False,
            nrows=2,  # without it, a terminal that reports no size gets no bar
        )


def _escape_text(text: str) -> str:
    """Escapes control characters, and those that the encoding of standard error lacks."""
    encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
    return escape_control_characters(text).encode(encoding, "backslashreplace").decode(encoding)


class _LineWriter(io.TextIOBase):
    """Writes each redraw as its own line, without carriage returns."""

    def write(self, text: str) -> int:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)
        return len(text)
