import sys
from types import SimpleNamespace

import numpy as np
import pytest

from pcgan.dynamics import fit_flow_map
from pcgan.progress import ProgressDisplay


@pytest.fixture
def show_progress(monkeypatch, capsys):
    """Updates a display once per simulated second, and returns what it wrote."""
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr("tqdm.std.time", lambda: clock.seconds)

    def run_display(duration, quiet=False):
        with ProgressDisplay(quiet) as display:
            for step in range(1, duration + 1):
                clock.seconds += 1
                display.update(f"step {step}", step / duration)
            display.log("name\x1b")
        output = capsys.readouterr()
        assert output.out == ""
        return output.err

    return run_display


def test_a_log_file_gets_few_complete_lines(show_progress):
    assert show_progress(5) == "name\\x1b\n"
    output = show_progress(3600)
    lines = output.splitlines()
    assert "\r" not in output
    assert 30 < len(lines) < 60
    assert lines[0].endswith("00:10<59:49  step 11")


@pytest.mark.parametrize("environment", ["terminal", "notebook"])
def test_an_interactive_bar_is_redrawn_on_one_line(show_progress, monkeypatch, environment):
    if environment == "terminal":
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    else:
        monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    output = show_progress(5)
    assert output.count("\n") == 1  # the log message
    assert all(f"step {step}" in output for step in range(1, 6))


def test_a_quiet_display_writes_nothing(show_progress):
    assert show_progress(100, quiet=True) == ""


@pytest.mark.parametrize("quiet", [False, True])
def test_fit_flow_map_can_be_quiet(capsys, quiet):
    fit_flow_map(0.9 ** np.arange(20.0), 0.1, steps=5, accuracy=0, quiet=quiet)
    assert (capsys.readouterr() == ("", "")) == quiet
