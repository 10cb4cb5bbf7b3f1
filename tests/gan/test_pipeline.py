import io
import sys
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

import pcgan
import pcgan_kernels
from pcgan import InputError
from pcgan.cli import main
from pcgan.data import as_dataset
from pcgan.gan.devices import describe_backend
from pcgan.training.split import DataSplit
from pcgan_kernels import backends


def test_bad_input_is_rejected_before_training(fit, table):
    broken = table.copy()
    broken[417, 1] = np.inf
    for real, options, message in [
        (broken, {}, "row 417, column 1"),
        (np.ones((50, 2)), {}, "constant"),
        (table, {"statistics": {"count": lambda x: (x > 0).sum(1)}}, "no gradient.*count"),
        (table, {"condition": np.zeros(5)}, "5 rows"),
        (table, {"steps": 0}, "positive"),
        (table, {"steps": 1, "minutes": 1}, "not both"),
        (table, {"project": "sphere"}, "max_abs"),
        (table, {"device": "abacus"}, "not available"),
        (table, {"recipe": {"terms": {"magic": 1}}}, "unknown term"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(real, **options)


def test_a_statistic_may_be_undefined_on_some_generated_samples(fit, rng):
    momentum = rng.normal(size=1000)
    real = np.stack([np.hypot(momentum, rng.uniform(0.01, 0.1, 1000)), momentum], 1)
    model = fit(real, lambda x: (x[:, 0] ** 2 - x[:, 1] ** 2).sqrt(), steps=10, report=True)
    fake = model.sample(1000, seed=0)
    assert (fake[:, 0] < np.abs(fake[:, 1])).any()
    assert np.isfinite(fake).all()
    assert np.isfinite(model.report.v_c)
    assert model.report.verdict == "differs"
    assert "undefined" in model.report.summary().lower()


@pytest.mark.parametrize("part", ["test", "validation", "training"])
def test_a_row_without_a_finite_statistic_is_named_before_training(fit, table, part):
    split, steps = DataSplit(as_dataset(table), None, seed=0, max_values=10**6), []
    row = (split.subsample() if part == "training" else getattr(split, part))[-1]
    table[row, 1] = -1
    with pytest.raises(InputError, match=f"'log' is nan for row {row} "):
        fit(table, {"log": lambda x: x[:, 1].log()}, watch=steps.append)
    assert not steps


def test_a_rare_column_is_not_left_out_as_constant(fit, rng, capsys):
    real = np.stack([rng.normal(size=20_000), np.zeros(20_000)], 1)
    real[[7, 5003], 1] = 5.5
    fit(real, steps=1, quiet=False)
    assert "columns (2 in all)" in capsys.readouterr().err


@contextmanager
def use_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "context", [use_float64, lambda: torch.autocast("cpu"), torch.no_grad, torch.inference_mode]
)
def test_the_torch_modes_of_the_caller_do_not_change_a_run(fit, table, tmp_path, context):
    condition = np.arange(600) % 2
    expected = fit(table, condition=condition).sample(9, seed=0)
    with context():
        for model in (fit(table, condition=condition, out=tmp_path), pcgan.load(tmp_path)):
            np.testing.assert_array_equal(model.sample(9, seed=0), expected)
        assert model(torch.randn(2, model.latent_size), torch.zeros(2)).isfinite().all()


def test_networks_that_were_built_in_float64_train(fit, table):
    with use_float64():
        model = fit(table, generator=nn.Linear(2, 3), critic=nn.Linear(3, 1))
        assert np.isfinite(model.sample(9)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": {"generator": "paper-small"}}, "generator 'paper-small' takes one input"),
        ({"recipe": {"critic": "paper-small"}}, "critic 'paper-small' takes one input"),
        ({"generator": nn.Linear(4, 200)}, "generator 'Linear' .* a condition"),
        ({"critic": nn.Linear(200, 1), "condition": None, "residual": abs}, "a residual"),
    ],
)
def test_a_network_without_a_second_input_rejects_a_condition(fit, options, message):
    with pytest.raises(InputError, match=message):
        fit(pcgan.data.waves(40), **{"condition": np.arange(40) % 2} | options)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_console_need_not_encode_every_symbol(fit, table, tmp_path, monkeypatch, encoding):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), encoding))
    fit(table, {"φ": lambda x: x[:, 0]}, quiet=False)
    (tmp_path / "table.csv").write_text("φ\n" + "\n".join(map(str, table[:60, 0])), "utf-8")
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(tmp_path / "table.csv"), "--steps", "1", "-o", str(tmp_path / "run")])


def test_the_reason_for_a_fallback_is_given_once(monkeypatch):
    for module in (backends, pcgan_kernels):
        monkeypatch.setattr(module, "diagnose_triton", lambda device: "an invented reason")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lines = [describe_backend("auto", torch.device("cuda")) for _ in range(2)]
    assert str([*lines, *(warning.message for warning in caught)]).count("invented reason") == 1


def test_a_seed_fixes_a_run_and_preserves_the_global_rng(fit, table):
    state = torch.get_rng_state()
    first, again, other = (fit(table, seed=seed).sample(9, seed=0) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state())
