"""Replacing a file atomically, by one process at a time."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pcgan.errors import InputError

_WRITE_HINT = "free some space or choose another path"


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block exits without an exception."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a regular file; choose another path")
    temporary_path = target.with_name(f".{target.name}.{os.getpid()}.part")
    with translate_os_error(f"cannot write {path}", _WRITE_HINT):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Wait for other writers of `path`. The operating system releases a killed process's lock."""
    from filelock import FileLock

    target = path.resolve()
    lock_path = target.with_name(f".{target.name}.lock")
    with translate_os_error(f"cannot write {path}", _WRITE_HINT):
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock_path):
            try:
                for leftover in target.parent.glob(f".{glob.escape(target.name)}.*.part"):
                    if leftover.name.removeprefix(f".{target.name}.")[: -len(".part")].isdigit():
                        leftover.unlink()  # of a killed writer
                yield
            finally:
                # While it is held: filelock rejects an unlinked file in a process that opened it.
                with suppress(OSError):
                    lock_path.unlink()


@contextmanager
def translate_os_error(problem: str, hint: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
        raise InputError(f"{problem} ({cause}); {hint}") from error
