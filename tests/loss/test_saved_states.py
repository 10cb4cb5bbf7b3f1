"""States that format 1 wrote must keep loading. Never regenerate these files."""

from pathlib import Path

import pytest
import safetensors.torch
import torch

from pcgan import StatisticsLoss
from tests.kernels.problems import relative_error
from tests.loss.helpers import compute_loss_and_gradient

DIRECTORY = Path(__file__).parents[1] / "golden" / "format-1" / "loss"
OPTIONS = {
    "plain": {},
    "paper": {"method": "paper"},
    "conditional-joint": {"condition": torch.arange(400) % 2, "joint": 2},
    "sentinel": {},  # saved without the warp that a fit to its data has
}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_format_1_state_gives_the_loss_that_it_gave_when_saved(name, backend, device):
    saved = safetensors.torch.load_file(DIRECTORY / f"{name}.safetensors", str(device))
    state = {key.removeprefix("state."): value for key, value in saved.items() if "." in key}
    # Other data, so that every number must come from the state.
    options = OPTIONS[name] | ({"bandwidth": 1} if name == "paper" else {})  # skips the search
    match = StatisticsLoss.fit(2 * saved["real"] + 1, backend=backend, **options)
    match.load_state_dict(state)
    condition = torch.arange(32) % 2 if "condition" in OPTIONS[name] else None
    loss, gradient = compute_loss_and_gradient(match, saved["fake"], condition)
    assert relative_error(loss, saved["loss"]) < 1e-5
    assert relative_error(gradient, saved["gradient"]) < 1e-4
    assert match.state_dict().keys() == state.keys()


@pytest.mark.parametrize("name", ["plain", "paper", "conditional-joint"])
def test_a_fit_reproduces_the_format_1_state(name):
    saved = safetensors.torch.load_file(DIRECTORY / f"{name}.safetensors")
    state = StatisticsLoss.fit(saved["real"], **OPTIONS[name]).state_dict()
    del state["history"]
    expected = {key: saved[f"state.{key}"] for key in state}
    torch.testing.assert_close(state, expected, rtol=1e-4, atol=1e-6, equal_nan=True)
