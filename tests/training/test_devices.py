"""Backends, GPUs and several processes."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import pcgan
from pcgan.constraints.projections import max_abs
from pcgan.data import as_dataset, waves, write
from pcgan.data.conditions import as_condition
from pcgan.data.kinds import STRUCTURE_STATISTICS
from pcgan.features import PrincipalAxes
from pcgan.gan import Recipe
from pcgan.gan.builder import build_trainer
from pcgan.gan.components import UserComponents
from pcgan.gan.planning import plan_base_model
from pcgan.gan.settings import RunSettings
from pcgan.gan.tables import TableLayout
from pcgan.preprocessing.schema_inference import infer_schema
from pcgan.stats import StatisticSet
from pcgan.training.loop import Budget
from pcgan.training.split import DataSplit
from tests.helpers import linux_only, needs_gpu, read_history


@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_a_few_steps_agree_between_backends(fit, table, tmp_path, backend):
    if backend == "triton":
        pytest.importorskip("triton")
    device = "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"
    recipe = {"optimizer": "adam", "warm_up": 0, "cuda_graph": False}
    for name in (backend, "reference"):
        fit(table, out=tmp_path / name, steps=5, backend=name, device=device, recipe=recipe)
    np.testing.assert_allclose(
        read_history(tmp_path / backend), read_history(tmp_path / "reference"), rtol=1e-3
    )


@needs_gpu
@pytest.mark.filterwarnings("error:the capture failed")
@pytest.mark.parametrize("conditional", [False, True])
def test_a_graphed_run_follows_the_eager_one_and_loads_on_a_cpu(fit, tmp_path, conditional):
    real = waves(2000)
    for name, graphed in (("graphed", True), ("eager", False)):
        recipe = {"cuda_graph": graphed, "optimizer": "adam"}
        condition = real[:, 50] if conditional else None
        fit(real, out=tmp_path / name, steps=40, device="cuda", condition=condition, recipe=recipe)
    np.testing.assert_allclose(
        read_history(tmp_path / "graphed"), read_history(tmp_path / "eager"), rtol=2e-2
    )
    assert np.isfinite(pcgan.load(tmp_path / "graphed").sample(10)).all()


@needs_gpu
@pytest.mark.filterwarnings("error:the capture failed")
def test_both_stages_of_a_flow_are_graphed(fit, table, tmp_path):
    real = np.c_[table, table[:, 0] > np.median(table[:, 0])]
    for name, graphed in (("graphed", True), ("eager", False)):
        recipe = {"cuda_graph": graphed, "optimizer": "adam", "generator": "flow"}
        fit(real, out=tmp_path / name, steps=400, device="cuda", recipe=recipe)
    graphed, eager = (read_history(tmp_path / name)[:, 1] for name in ("graphed", "eager"))
    np.testing.assert_allclose(graphed, eager, rtol=2e-2)


@needs_gpu
@pytest.mark.filterwarnings("error:the capture failed")
def test_a_network_as_a_statistic_trains_on_the_gpu_and_is_scored(fit, table):
    model = fit(table, PrincipalAxes.fit(table), steps=20, device="cuda", report=True)
    assert model.report.v_c < 1


def run_torchrun(directory, arguments):
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    return subprocess.run(
        [sys.executable, *launch.split(), *arguments.split()],
        cwd=directory,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )


@linux_only
def test_two_processes_resume_after_one_is_killed(table, tmp_path):
    np.save(tmp_path / "table.npy", table)
    (tmp_path / "user.py").write_text(
        "import os, signal\n"
        "calls = 0\n"
        "def columns(x):\n"
        "    global calls\n"
        "    calls += x.requires_grad\n"
        "    if calls == 12 and os.environ['RANK'] == '1' and os.path.exists('kill'):\n"
        "        os.kill(os.getpid(), signal.SIGKILL)\n"
        "    return x\n"
    )

    def run_training(arguments):
        module = "-m pcgan.train --match user.py:columns --device cpu"
        return run_torchrun(tmp_path, f"{module} {arguments}")

    (tmp_path / "kill").touch()
    assert run_training("table.npy --steps 20 --out run").returncode != 0
    assert 1 < len(read_history(tmp_path / "run")) < 20
    before = read_history(tmp_path / "run")
    (tmp_path / "kill").unlink()
    resumed = run_training("--resume run")
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.count("real against real") == 1
    after = read_history(tmp_path / "run")
    assert after[:, 0].tolist() == list(range(1, 21))
    np.testing.assert_array_equal(after[: len(before)], before)


@linux_only
def test_two_processes_train_one_flow(table, tmp_path):
    np.save(tmp_path / "table.npy", table)
    (tmp_path / "user.py").write_text(
        "import os, numpy as np, pcgan\n"
        "recipe = pcgan.gan.Recipe(generator='flow')\n"
        "options = dict(steps=22, recipe=recipe, device='cpu', report=False)\n"
        "model = pcgan.fit(np.load('table.npy'), **options)\n"
        "np.save(os.environ['RANK'], model.sample(50, seed=0))\n"
    )
    result = run_torchrun(tmp_path, "user.py")
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(*(np.load(tmp_path / f"{rank}.npy") for rank in range(2)))


@linux_only
def test_two_processes_fit_several_times_and_share_errors(tmp_path):
    (tmp_path / "script.py").write_text(
        "import numpy as np, pytest, pcgan\n"
        "real = np.random.default_rng(0).normal(size=(100, 2))\n"
        "options = dict(out='run', report=False, quiet=True, device='cpu', backend='reference')\n"
        "pcgan.fit(real, steps=1, **options)\n"
        "with pytest.raises(pcgan.InputError, match='already holds a run'):\n"
        "    pcgan.fit(real, steps=1, **options)\n"
        "model = pcgan.fit(real, steps=2, resume=True, **options)\n"
        "assert (pcgan.load('run').sample(3, seed=0) == model.sample(3, seed=0)).all()\n"
    )
    result = run_torchrun(tmp_path, "script.py")
    assert result.returncode == 0, result.stderr


@linux_only
def test_sigterm_saves_and_exits(table, tmp_path):
    np.save(tmp_path / "table.npy", table)
    command = [sys.executable, "-m", "pcgan.train", "table.npy", "--out", "run", "--steps", "100"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "run" / "history.csv").exists() and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
        message = process.communicate()[1]
    assert process.returncode == -signal.SIGTERM
    assert f"Saved at step {read_history(tmp_path / 'run').reshape(-1, 4)[-1, 0]:.0f};" in message
    assert load_file(tmp_path / "run" / "checkpoint.safetensors")


@linux_only
def test_a_file_larger_than_the_allowed_memory_trains(tmp_path):
    block = np.random.default_rng(0).normal(size=(2**14, 16)).astype(np.float32)
    write(tmp_path / "large.npy", (block + part / 384 for part in range(384)), rows=384 * 2**14)
    script = """
import re, resource, pathlib, pcgan
data, recipe = pcgan.data.read("large.npy"), pcgan.gan.Recipe(values_in_memory=2**17)
options = dict(steps=3, recipe=recipe, report=False, device="cpu")
pcgan.fit(data[:2000], **options)  # loads the libraries
used = int(re.search(r"VmData:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
resource.setrlimit(resource.RLIMIT_DATA, (1024 * used + 96 * 2**20,) * 2)
print(pcgan.fit(data, **options).sample(2000, seed=0).mean())
data[:]
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    (tmp_path / "large.npy").unlink()
    assert result.stdout, result.stderr
    assert float(result.stdout) == pytest.approx(0.5, abs=0.1)
    assert "Unable to allocate 384. MiB" in result.stderr  # the limit was real


@pytest.mark.parametrize(("shape", "conditional"), [((5,), True), ((2, 12, 12), False)])
def test_a_step_stays_on_its_device_and_never_synchronises(rng, shape, conditional):
    """Meta tensors mix with no others and hold no values, so this holds without a GPU too."""
    real = as_dataset(rng.exponential(size=(300, *shape)).round(1))
    condition = as_condition(np.c_[rng.integers(2, size=300), rng.random(300)])
    split = DataSplit(real, condition if conditional else None, seed=0, max_values=10**6)
    statistics = StatisticSet([*real.default_statistics, "moments"])
    components = UserComponents(statistics, None, None, max_abs, lambda x: 0 * x.flatten(1).sum(1))
    settings = RunSettings({}, {}, components, 0, Budget(steps=1), Recipe(batch_size=32))
    settings = plan_base_model(split, settings, torch.device("cpu"))
    trainer, _ = build_trainer(split, settings, "reference", torch.device("meta"))
    for apply_regularization in (True, False):
        trainer.prepare_step(0, 1.0)
        trainer.step(apply_regularization)
    assert trainer.loss_sums.is_meta


@pytest.mark.parametrize("kind", ["table", "field"])
def test_both_stages_of_a_flow_stay_on_their_device_and_never_synchronise(rng, kind):
    low = rng.normal(size=300)
    real = as_dataset(np.c_[low, low + rng.random(300), rng.integers(3, size=300)])
    layout = TableLayout(infer_schema(real), None)
    if kind == "field":
        real, layout = as_dataset(rng.normal(size=(300, 6, 6)).clip(0)), None
    split = DataSplit(real, None, seed=0, max_values=10**6, weights=rng.random(300))
    components = UserComponents(StatisticSet(["columns", *STRUCTURE_STATISTICS[kind]]))
    recipe = Recipe(generator="flow", batch_size=32)
    settings = RunSettings({}, {}, components, 0, Budget(steps=1), recipe, table=layout)
    settings = plan_base_model(split, settings, torch.device("cpu"))
    trainer, _ = build_trainer(split, settings, "reference", torch.device("meta"))
    trainer.source.draw_flow_samples(trainer.generator)
    for stage in (trainer.base_trainer, trainer):
        stage.prepare_step(0, 1.0)
        stage.step(apply_regularization=True)
        assert stage.loss_sums.is_meta
