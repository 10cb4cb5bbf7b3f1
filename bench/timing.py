"""Measuring a function's time and peak memory."""

import ctypes
import re
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

import torch

MEASUREMENT_SECONDS = 0.4
_GPU_BLOCK_SECONDS = 0.01  # long enough that the synchronisation is negligible


def synchronize(device):
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)


def time_calls(function, device="cpu", call_count=1):
    """The total seconds of `call_count` calls, with no synchronisation between them."""
    synchronize(device)
    start = perf_counter()
    for _ in range(call_count):
        function()
    synchronize(device)
    return perf_counter() - start


def measure_seconds(function, device="cpu", duration=MEASUREMENT_SECONDS):
    """The median seconds per call of a warmed-up `function`; on a GPU, over blocks of calls."""
    call_count = 1
    if torch.device(device).type == "cuda":
        while min(time_calls(function, device, call_count) for _ in range(2)) < _GPU_BLOCK_SECONDS:
            call_count *= 2
    block_seconds, deadline = [], perf_counter() + duration
    while len(block_seconds) < 3 or perf_counter() < deadline:
        block_seconds.append(time_calls(function, device, call_count))
    return median(block_seconds) / call_count


def measure_interleaved_seconds(functions, duration=1.0, block_seconds=0.05):
    """The median seconds per call of each of the dict `functions`, which run in turn on the CPU.

    A drift in the machine's speed then affects all alike. Each function is called repeatedly for
    `block_seconds`, so that most calls find the caches and thread pools as in a loop of their own.
    """
    rounds, deadline = [], perf_counter() + duration
    while len(rounds) < 3 or perf_counter() < deadline:
        rounds.append({name: _time_block(f, block_seconds) for name, f in functions.items()})
    return {name: median(seconds[name] for seconds in rounds) for name in functions}


def _time_block(function, duration):
    seconds, deadline = [], perf_counter() + duration
    while not seconds or perf_counter() < deadline:
        seconds.append(time_calls(function))
    return median(seconds)


def measure_peak_bytes(function):
    """The result of `function`, and the increase in peak resident memory; None except on Linux."""
    if sys.platform != "linux":
        return function(), None
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    baseline = read_peak_resident_bytes()
    return function(), read_peak_resident_bytes() - baseline


def read_peak_resident_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
