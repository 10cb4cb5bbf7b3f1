"""Runs of every released format give the release's results. Never regenerate the fixtures."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pcgan
from pcgan.dynamics import Interpolant
from pcgan.storage.migration import migrate_model, migrate_settings
from pcgan.storage.run_directory import RunDirectory
from pcgan.storage.tensor_files import write_tensors

FORMAT_1 = Path(__file__).parents[1] / "golden" / "format-1"
WRITER = runpy.run_path(FORMAT_1 / "write_runs.py")
EXPECTED = dict(np.load(FORMAT_1 / "expected.npz"))


@pytest.mark.parametrize("case", WRITER["CASES"])
def test_format_1_gives_the_same_samples_for_the_same_seed(case):
    samples = pcgan.load(FORMAT_1 / case).sample(4, seed=0)
    np.testing.assert_allclose(samples, EXPECTED[f"{case}.samples"], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("case", WRITER["CASES"])
def test_format_1_resumes_to_the_values_of_the_release(case, tmp_path):
    history, samples = WRITER["resume_run"](case, EXPECTED[f"{case}.real"], tmp_path)
    np.testing.assert_allclose(history, EXPECTED[f"{case}.resumed_history"], rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(samples, EXPECTED[f"{case}.resumed_samples"], rtol=1e-3, atol=1e-5)


def test_format_1_maps_a_latent_vector_to_the_same_sample():
    model = pcgan.load(FORMAT_1 / "run")
    latent = torch.linspace(-1, 1, 2 * model.latent_size).view(2, -1)
    expected = torch.tensor([[5.576318740844727, 6.0], [4.782994270324707, 4.0]])
    torch.testing.assert_close(model(latent, torch.tensor([0.0, 1.0])), expected)


def test_format_1_interpolant_gives_the_same_values():
    values = Interpolant.load(FORMAT_1 / "interpolant")([0.1, 0.9])
    np.testing.assert_allclose(values, EXPECTED["interpolant.values"], rtol=1e-9)


def test_a_run_loads_at_every_stage_of_its_conversion(tmp_path):
    """A resume replaces the files one by one, and may be killed in between."""
    run = RunDirectory(shutil.copytree(FORMAT_1 / "table", tmp_path / "run"))
    conversions = [
        lambda: run.write_settings(run.read_settings()),
        lambda: write_tensors(run.model_path, run.read_model(), {}),
    ]
    for convert_file in conversions:
        convert_file()
        samples = pcgan.load(run.path).sample(4, seed=0)
        np.testing.assert_allclose(samples, EXPECTED["table.samples"], rtol=1e-5, atol=1e-6)
    assert json.loads(run.settings_path.read_text())["format"] == 2


@pytest.mark.parametrize("stored_format", [1, 2])
def test_an_earlier_preset_keeps_its_network_optimizer_and_schedule(stored_format, tmp_path):
    expected = {"network_version": 1, "eps": None, "repeat_halving": False}
    run = RunDirectory(shutil.copytree(FORMAT_1 / "preset", tmp_path / "run"))
    if stored_format == 2:  # as written before the recipe had these fields
        saved = json.loads(run.settings_path.read_text())
        run.write_settings(migrate_settings(saved) | {"format": 2})
    assert not expected.keys() & json.loads(run.settings_path.read_text())["recipe"].keys()
    model = pcgan.load(run.path)
    assert expected.items() <= model.settings["recipe"].items()
    samples = model.sample(4, seed=0)
    np.testing.assert_allclose(samples, EXPECTED["preset.samples"], rtol=1e-5, atol=1e-6)


def test_format_1_keeps_the_defaults_that_its_loss_was_fitted_with():
    saved = json.loads((FORMAT_1 / "table" / "settings.json").read_text())
    saved["recipe"] |= {"continuous": True, "loss": {"kernel": "cosine"}}
    assert migrate_settings(saved)["recipe"]["loss"] == {"kernel": "cosine", "categorical": None}


def test_the_keys_of_a_user_network_are_not_renamed():
    saved = json.loads((FORMAT_1 / "run" / "settings.json").read_text())
    settings = migrate_settings(saved | {"generator": "own:Network"})
    assert (settings["generator"], settings["network"]) == ("user:Network", None)
    tensors = dict.fromkeys(["network.shared.weight", "network.own", "domain.whole"])
    expected = ["network.shared.weight", "network.own", "support.is_integer"]
    assert list(migrate_model(tensors, settings)) == expected
