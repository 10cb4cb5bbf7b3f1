"""`python -m bench.gpu` at a tiny size, and its handling of failures."""

import os
import subprocess
import sys
import time

import pytest
import torch

from bench.cases import GPU_CASES, Case, Step, make_problem
from bench.gpu import __main__ as command
from bench.gpu import report, stages
from bench.gpu.measurements import DEVICE_COPY
from bench.gpu.processes import JobError, Worker, run_python
from bench.implementations import COMPILED, EAGER, IMPLEMENTATIONS, PCGAN
from bench.jobs import ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses process groups")


def read_rows(path):
    lines = [line for line in path.read_text("utf-8").splitlines() if line.startswith("| ")]
    return [report.Row(*line[2:-2].split(" | ")) for line in lines[1:]]


def test_all_stages_run_at_a_tiny_size(tmp_path):
    path = tmp_path / "table.md"
    arguments = ["--tiny", "--cases", "paper,b16384-s1024,classes", "--output", path]
    result = subprocess.run(
        [sys.executable, "-m", "bench.gpu", *arguments],
        cwd=ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    assert result.stdout == path.read_text("utf-8")
    tests, paper, large, copy, classes, step, main = read_rows(path)
    assert "passed" in tests.pcgan
    for row in (paper, large, classes):
        assert all(cell.endswith(" ms") for cell in (row.pcgan, row.eager, row.compiled))
    assert {paper.status, copy.status} <= {"holds", "missed"}
    assert step.pcgan.endswith(" ms")
    assert main.pcgan.startswith("2 steps")


def test_the_selected_tests_and_the_targets_exist():
    assert all((ROOT / path).exists() for path in stages.TEST_PATHS)
    assert {*report.MINIMUM_SPEEDUP, *report.MAXIMUM_COPY_RATIO} <= set(GPU_CASES)


def test_a_failed_stage_sets_the_exit_code_and_loses_no_other_rows(monkeypatch, tmp_path):
    def fail_after_one_row(options):
        yield report.Row("first")
        raise KeyError("cause")

    monkeypatch.setitem(stages.STAGES, "tests", fail_after_one_row)
    monkeypatch.setitem(stages.STAGES, "main", lambda options: [report.Row("last")])
    path = tmp_path / "table.md"
    assert command.main(["--tiny", "--stages", "tests,main", "--output", str(path)]) == 1
    assert [row.status for row in read_rows(path)] == ["ok", "FAILED: KeyError: 'cause'", "ok"]


@pytest.mark.parametrize(
    ("key", "results", "expected"),
    [
        ("paper", {PCGAN: 1.0, EAGER: 9.0, COMPILED: 3.0}, ["holds"]),
        ("paper", {PCGAN: 1.0, EAGER: 2.9, COMPILED: 9.0}, ["missed"]),
        ("b16384", {PCGAN: 1.0, EAGER: None, COMPILED: 19.0}, ["missed"]),
        ("paper", {PCGAN: 1.0}, ["not measured"]),
        ("paper", {PCGAN: 1.0, EAGER: 9.0, COMPILED: JobError("x")}, [f"FAILED: {COMPILED}: x"]),
        ("b16384-s1024", {PCGAN: 4.0, DEVICE_COPY: 1.0}, ["ok", "holds"]),
        ("b16384-s1024", {PCGAN: 4.1, DEVICE_COPY: 1.0}, ["ok", "missed"]),
    ],
)
def test_the_status_of_a_target(key, results, expected):
    assert [row.status for row in report.make_sweep_rows(key, "label", results)] == expected


@pytest.mark.parametrize(("factors", "name"), [((1.001, 1), "loss"), ((1, torch.nan), "gradient")])
def test_a_wrong_step_fails_its_check(factors, name):
    problem = make_problem(Case(batch_size=16, statistic_count=2, bandwidth=0.2), "cpu")
    make_step, tolerance = IMPLEMENTATIONS[PCGAN].make_step, IMPLEMENTATIONS[PCGAN].tolerance
    step = make_step(problem)
    step.run(problem.z)  # the check must reset the history
    problem.check_step(step, tolerance)
    wrong_step = Step(lambda z: map(torch.mul, step.run(z), factors), step.reset_history)
    with pytest.raises(AssertionError, match=f"the {name} has a relative error"):
        problem.check_step(wrong_step, tolerance)


def test_a_worker_is_replaced_after_a_timeout():
    worker = Worker()
    with pytest.raises(JobError, match="timed out"):
        worker.call(0.01, time.sleep, 600)
    with pytest.raises(JobError, match="ZeroDivisionError"):
        worker.call(600, divmod, 1, 0)


@pytest.mark.parametrize(
    ("timeout", "program", "message"),
    [
        (600, "print('cause'); exit(3)", "exit code 3: cause"),
        (0.01, "while True: pass", "timed out"),
    ],
)
def test_a_failed_command_is_an_error(timeout, program, message):
    with pytest.raises(JobError, match=message):
        run_python(timeout, ["-c", program])
