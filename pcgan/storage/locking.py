"""Exclusive access to a directory. The operating system releases it if the process is killed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pcgan.errors import InputError

LOCK_NAME = ".pcgan.lock"


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Creates `path` if needed, and removes what it created if the block wrote nothing there."""
    lock_path = path / LOCK_NAME
    with ExitStack() as stack:
        try:
            for directory in reversed([path, *path.parents]):
                if not directory.exists():
                    directory.mkdir(exist_ok=True)
                    stack.callback(_remove_if_empty, directory)
            stack.enter_context(FileLock(lock_path, timeout=0))
        except Timeout as error:
            raise InputError(
                f"{path} is locked by a process that is still training; wait for it or stop it, "
                "or choose another --out"
            ) from error
        except OSError as error:
            raise InputError(
                f"cannot write in {path} ({error.strerror}); free some space or use another "
                "directory"
            ) from error
        try:
            yield
        finally:
            # While it is held, so that filelock rejects this inode in any process that opened it.
            with suppress(OSError):
                lock_path.unlink()


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
