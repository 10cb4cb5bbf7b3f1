import platform
import re
from pathlib import Path

import pytest
import torch

from bench.results import Results

_RESULTS = Results()


def pytest_addoption(parser):
    parser.addoption("--plot", metavar="FILE", help="save a plot of the sweep to this image file")


@pytest.fixture
def results():
    return _RESULTS


def pytest_terminal_summary(terminalreporter, config):
    hardware = f"{_get_cpu_name()}, {torch.get_num_threads()} threads, torch {torch.__version__}"
    terminalreporter.section(hardware)
    terminalreporter.line(_RESULTS.format_markdown())
    if path := config.getoption("--plot"):
        _RESULTS.save_plot(path, hardware)


def _get_cpu_name():
    path = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", path.read_text()) if path.exists() else None
    return match[1] if match else platform.processor() or "CPU"
