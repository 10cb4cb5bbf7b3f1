"""Child processes with timeouts, so that a crash or a hang loses only one measurement."""

import faulthandler
import os
import signal
import subprocess
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing import get_context
from threading import Thread

from bench.jobs import ROOT, get_environment
from pcgan.errors import format_error

_INTERRUPT_TIMEOUT = 5


class JobError(Exception):
    """A measurement or a command failed. Its details have been printed."""


class Worker:
    """A process that runs one call at a time. After a failure, a new process replaces it."""

    def __init__(self):
        self.executor = None

    def call(self, timeout, function, *arguments):
        self.executor = self.executor or ProcessPoolExecutor(1, get_context("spawn"))
        try:
            return self.executor.submit(_call_with_timeout, timeout, function, *arguments).result()
        except AssertionError as error:  # a wrong result leaves the process usable
            raise JobError(str(error)) from None
        except JobError:  # after a CUDA error, every later call in the process would fail
            self.close()
            raise
        except BrokenProcessPool:
            self.close()
            raise JobError(f"the process crashed or timed out ({timeout:.0f} s)") from None

    def close(self):
        if self.executor:
            self.executor.shutdown()
            self.executor = None


def _call_with_timeout(timeout, function, *arguments):
    faulthandler.enable()
    faulthandler.dump_traceback_later(timeout, exit=True)  # also ends a blocked CUDA call
    try:
        return function(*arguments)
    except Exception as error:
        traceback.print_exc()
        # The original exception may not be picklable.
        error_type = AssertionError if isinstance(error, AssertionError) else JobError
        raise error_type(format_error(error)[:200]) from None
    finally:
        faulthandler.cancel_dump_traceback_later()


def run_python(timeout, arguments, **environment):
    """Runs Python, prints its output as it arrives, and returns the output's non-empty lines."""
    lines = []

    def copy_output():
        for line in process.stdout:
            print(line, end="", file=sys.stderr, flush=True)
            if line.strip():
                lines.append(line.strip())

    with subprocess.Popen(
        [sys.executable, "-u", *map(str, arguments)],
        cwd=ROOT,
        env=get_environment() | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        reader = Thread(target=copy_output)
        reader.start()
        try:
            exit_code = process.wait(timeout)
            failure = f"exit code {exit_code}" if exit_code else None
        except subprocess.TimeoutExpired:
            failure = f"timed out ({timeout:.0f} s)"
            process.send_signal(signal.SIGINT)  # pytest then prints its counts
            with suppress(subprocess.TimeoutExpired):
                process.wait(_INTERRUPT_TIMEOUT)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            reader.join()
    if failure:
        raise JobError(f"{failure}: {''.join(lines[-1:])[:200]}")
    return lines
