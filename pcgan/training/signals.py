"""Stopping at a step boundary on Ctrl-C or SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pcgan.training import distributed
from pcgan.training.loop import Progress


@contextmanager
def defer_signals(progress: Progress) -> Iterator[None]:
    """The signals set `progress.stop`, and take effect after the block; a second Ctrl-C at once."""
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    received: list[int] = []

    def handle_signal(number: int, _: object) -> None:
        # Under torchrun one Ctrl-C arrives twice: from the terminal and from the launcher.
        if number == signal.SIGINT and received and distributed.get_world_size() == 1:
            raise KeyboardInterrupt
        progress.stop = True
        received.append(number)

    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
