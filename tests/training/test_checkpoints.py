import errno
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import pcgan
from pcgan import InputError
from pcgan.gan import DivergedError
from pcgan.training import checkpoints, pool


def make_interrupt_callback(step):
    return lambda progress: progress.step == step and signal.raise_signal(signal.SIGINT)


def assert_same_run(first, second):
    for name in ("checkpoint.safetensors", "model.safetensors"):
        torch.testing.assert_close(
            load_file(first / name), load_file(second / name), rtol=0, atol=0, equal_nan=True
        )
    assert (first / "history.csv").read_text() == (second / "history.csv").read_text()


@pytest.mark.parametrize("case", ["default", "sngan", "condition", "on disk"])
def test_an_interrupted_run_resumes_bit_for_bit(fit, table, tmp_path, monkeypatch, case):
    recipe = {"validate_every": 4, "average": 0.5}
    options = {}
    if case == "sngan":
        recipe |= {"gan": "sngan", "betas": (0.5, 0.9), "terms": {"covariance": 1, "statistics": 1}}
    if case == "condition":
        options = {"condition": table[:, 0], "residual": lambda x: x[:, 0] - 10 * x[:, 1] + 50}
    if case == "on disk":
        recipe |= {"values_in_memory": 400}
        monkeypatch.setattr(pool, "_POOL_BLOCKS", 16)
    uninterrupted, interrupted = tmp_path / "uninterrupted", tmp_path / "interrupted"
    fit(table, out=uninterrupted, steps=10, recipe=recipe, **options)
    with pytest.raises(KeyboardInterrupt):
        fit(
            table,
            out=interrupted,
            steps=10,
            recipe=recipe,
            watch=make_interrupt_callback(5),
            **options,
        )
    assert len((interrupted / "history.csv").read_text().splitlines()) == 1 + 5
    assert pcgan.load(interrupted).sample(2).shape == (2, 3)
    fit(table, out=interrupted, resume=True, **options)
    assert_same_run(uninterrupted, interrupted)


def test_a_crash_between_saves_resumes_from_the_last(fit, table, tmp_path):
    def raise_error(progress):
        if progress.step == 7:
            raise MemoryError

    fit(table, out=tmp_path / "uninterrupted", steps=10)
    with pytest.raises(MemoryError):
        fit(table, out=tmp_path / "interrupted", steps=10, watch=raise_error)
    fit(table, out=tmp_path / "interrupted", resume=True)
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "interrupted")


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), SystemExit()])
@pytest.mark.parametrize("file", ["model", "checkpoint"])
def test_a_failed_save_leaves_the_last_checkpoint(fit, table, tmp_path, monkeypatch, file, failure):
    write_bytes = Path.write_bytes

    def write_half(path, content):
        if file not in path.name:
            return write_bytes(path, content)
        write_bytes(path, content[: len(content) // 2])
        raise failure

    fit = partial(fit, recipe={"tie": 1})  # so that a later model is written
    with monkeypatch.context() as patch, pytest.raises((InputError, SystemExit)):
        fit(table, out=tmp_path, watch=lambda _: patch.setattr(Path, "write_bytes", write_half))
    assert np.isfinite(pcgan.load(tmp_path).sample(10)).all()
    resumed = fit(table, out=tmp_path, resume=True).sample(10, seed=0)
    np.testing.assert_array_equal(resumed, fit(table).sample(10, seed=0))


def test_divergence_stops_and_keeps_the_last_good_checkpoint(fit, table, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SAVE_SECONDS", 0)
    generator = nn.Linear(2, 3)

    def inject_nan(progress):
        if progress.step == 4:
            generator.weight.data.fill_(torch.nan)

    with pytest.raises(DivergedError, match=r"diverged by step 5.*keeps step 4"):
        fit(table, out=tmp_path, steps=10, generator=generator, watch=inject_nan)
    assert np.isfinite(pcgan.load(tmp_path, generator=nn.Linear(2, 3)).sample(10)).all()
