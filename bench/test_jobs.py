"""Whole jobs on the CPU, through the calls and commands that users run."""

import subprocess
import sys
from time import perf_counter, sleep

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import pcgan
from bench.cases import make_spectra
from bench.jobs import get_environment, measure_training_step
from bench.scaling import make_table
from bench.timing import measure_seconds
from pcgan.data import waves
from pcgan.evaluation import metrics
from pcgan.evaluation.scoring.kd_tree import Tree
from pcgan.gan import Recipe
from pcgan.loss import bandwidth_search
from pcgan.loss.summary import DataSummary


def run_timed(job):
    """The result of `job`, and its seconds."""
    start = perf_counter()
    return job(), perf_counter() - start


def run_python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], env=get_environment(), text=True)


@pytest.mark.parametrize("batch_size", [256, 16_384])
def test_kde_throughput(batch_size, results):
    z = make_spectra(batch_size, 101, seed=0)
    low, high, bandwidth = z.amin(0) - z.std(0), z.amax(0) + z.std(0), z.std(0) / 5

    def compute_density():
        return pcgan.kde(z, low, high, 501, bandwidth)

    assert (compute_density().sum(1) * (high - low) / 500 - 1).abs().max() < 1e-3
    throughput = z.numel() / measure_seconds(compute_density) / 1e6
    results.add_job(f"`kde`, B {batch_size:,}, S 101, G 501", f"{throughput:.0f} million values/s")


@pytest.mark.parametrize("method", ["paper", "robust"])
def test_fitting(method, results):
    real = make_spectra(100_000, 101, seed=0)
    pcgan.StatisticsLoss.fit(real[:100], method=method)
    match, seconds = run_timed(lambda: pcgan.StatisticsLoss.fit(real, method=method))
    result = f"{seconds:.2f} s"
    if method == "paper":
        generator = torch.Generator().manual_seed(0)  # draws the same batches as the fit
        summary = DataSummary.from_chunks([real], len(real), generator)
        torch.randperm(len(real), generator=generator)
        arguments = (summary, match.target, match.config, 256, "auto", generator)
        objective = bandwidth_search.make_bandwidth_objective(*arguments)
        candidates = [objective(summary.std / factor) for factor in bandwidth_search.FACTORS]
        excess = (objective(match.bandwidth) / torch.stack(candidates).amin(0) - 1).max()
        result += f"; at most {excess:.2%} above the exhaustive search's divergence"
    results.add_job(f'Fitting 100,000 × 101, `method="{method}"`', result)


def test_metrics(results):
    real, fake = waves(100_000, 0), waves(20_000, 1)
    metrics(real[:100], fake[:100], "spectrum")
    scores, seconds = run_timed(lambda: metrics(real, fake, "spectrum"))
    assert scores.f1 > 0.99
    results.add_job("The four metrics, 20,000 against 100,000", f"{seconds:.2f} s")


def test_nearest_neighbours(results):
    """F1's k-d tree against SciPy's, on a table of 12 correlated columns."""
    points, thread_count = make_table(50_000, 0).astype(np.float64), torch.get_num_threads()
    Tree(points[:100]).nearest(points[:100], 11)
    squared_distances, seconds = run_timed(lambda: Tree(points).nearest(points, 11))
    (expected, _), scipy_seconds = run_timed(
        lambda: KDTree(points).query(points, 11, workers=thread_count)
    )
    np.testing.assert_allclose(np.sort(squared_distances), expected**2, rtol=1e-4, atol=1e-9)
    results.add_job(
        "Nearest neighbours, 50,000 × 12", f"{seconds:.2f} s; SciPy's tree {scipy_seconds:.2f} s"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_of_a_large_batch(results):
    program = (
        "import torch, pcgan\n"
        "from bench.timing import read_peak_resident_bytes\n"
        "match = pcgan.StatisticsLoss.fit(torch.randn(2000, 1024), method='paper', bandwidth=0.1)\n"
        "z = torch.randn(65_536, 1024, requires_grad=True)\n"
        "match(z).backward()\n"
        "assert z.grad[-1].any()\n"
        "print(read_peak_resident_bytes())\n"
    )
    peak_bytes = int(run_python("-c", program))
    results.add_job("B 65,536 × S 1,024, whole process", f"{peak_bytes / 1e9:.2f} GB")


def test_help(results):
    assert "train" in run_python("-m", "pcgan", "--help")
    seconds = measure_seconds(lambda: run_python("-m", "pcgan", "--help"))
    results.add_job("`pcgan --help`", f"{seconds:.2f} s")


def test_first_training_step(results, tmp_path):
    """From the command's start to its first row of history, with compiled code cached."""
    pcgan.fit(waves(200), steps=1, device="cpu", report=False, quiet=True)
    arguments = [
        "-m",
        "pcgan.train",
        "--device",
        "cpu",
        "--steps",
        "100",
        "--out",
        tmp_path / "run",
    ]

    def wait_for_first_step():
        with subprocess.Popen(
            [sys.executable, *arguments], env=get_environment(), stderr=subprocess.DEVNULL
        ) as process:
            while not (tmp_path / "run" / "history.csv").exists():
                assert process.poll() is None
                sleep(0.02)
            process.kill()

    results.add_job("To the first training step", f"{run_timed(wait_for_first_step)[1]:.1f} s")


def test_loss_fraction_of_a_training_step(results, monkeypatch):
    forward = pcgan.StatisticsLoss.forward
    forward_seconds, backward_starts, backward_ends = [], [], []

    def run_timed_forward(match, fake, *arguments):
        # Autograd runs the nodes from the loss to this view consecutively, between the two hooks.
        view = fake.view_as(fake)
        loss, seconds = run_timed(lambda: forward(match, view, *arguments))
        forward_seconds.append(seconds)
        loss.register_hook(lambda _: backward_starts.append(perf_counter()))
        view.register_hook(lambda _: backward_ends.append(perf_counter()))
        return loss

    monkeypatch.setattr(pcgan.StatisticsLoss, "forward", run_timed_forward)
    step_seconds = measure_training_step(Recipe(), "cpu")
    loss_seconds = np.subtract(backward_ends, backward_starts) + forward_seconds
    fraction = loss_seconds[-200:].mean() / step_seconds
    results.add_job(
        "A default training step", f"{1e3 * step_seconds:.1f} ms, {fraction:.1%} in the loss"
    )
