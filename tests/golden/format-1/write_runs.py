"""Wrote the runs in `CASES` and `expected.npz` with release b270828. Never run it with another."""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import nn

import pcgan
from pcgan.data import as_dataset, waves
from pcgan.dynamics import default_recipe, fit_interpolant
from pcgan.gan import Recipe
from pcgan.gan.presets import PRESETS

DIRECTORY = Path(__file__).parent
CASES = ("run", "table", "signals", "fields", "preset")


def get_fit_arguments(case, real):
    """The data and the code that a case needs, to train and again to resume."""
    index = np.arange(len(real))
    arguments = {
        "run": {"condition": index % 2},
        "table": {
            "condition": {"metal": np.where(index % 2, "tin", "lead"), "heat": index / 64},
            "residual": lambda x: x[:, 2] - 2 * x[:, 0],
        },
        "preset": {"critic": nn.Linear(200, 1)},
    }.get(case, {})
    return arguments | {"real": real, "report": False, "quiet": True, "device": "cpu"}


def resume_run(case, real, directory):
    """The history and samples after a copy of the run has continued to step 12."""
    run = shutil.copytree(DIRECTORY / case, Path(directory, case))
    pcgan.fit(out=run, resume=True, steps=12, **get_fit_arguments(case, real))
    history = np.loadtxt(run / "history.csv", delimiter=",", skiprows=1)
    return history, pcgan.load(run).sample(4, seed=0)


def main():
    rng, index = np.random.default_rng(0), np.arange(120)
    energy = rng.lognormal(0, 2, 120)
    data = {
        "run": np.stack([index % 7 + index / 64, index * index % 11], 1),
        "table": np.stack([energy, rng.poisson(1 + index % 2), 2 * energy], 1),
        "signals": rng.normal(size=(80, 20)).cumsum(1),
        "fields": (4 * rng.normal(size=(48, 17, 17)).cumsum(1)).round() / 4,
        "preset": (64 * waves(48)).round() / 64,
    }
    data = {case: real.astype("float32") for case, real in data.items()}
    small = Recipe(width=4, depth=1, batch_size=16, warm_up=0, average=0.5, generator_rate=0.02)
    terms = {"statistics": 2.0, "covariance": 0.5, "sliced": 0.5}
    options = {
        "table": {"recipe": replace(small, betas=(0.5, 0.9), terms=terms)},
        "signals": {
            "statistics": "extrema",
            "project": "max_abs",
            "recipe": replace(small, gan="sngan", terms={"statistics": 2.0, "mmd": 1.0}),
        },
        "fields": {"statistics": "extrema", "recipe": small},
        "preset": {
            "preset": "paper-icecube",
            "recipe": replace(PRESETS["paper-icecube"].recipe, batch_size=8),
        },
    }
    assert [as_dataset(data[case]).kind for case in ("signals", "fields")] == ["signal", "field"]
    expected = {}
    for case, real in data.items():
        torch.manual_seed(0)
        if case in options:
            arguments = options[case] | get_fit_arguments(case, real)
            pcgan.fit(out=DIRECTORY / case, steps=6, **arguments)
        expected[f"{case}.real"] = real
        expected[f"{case}.samples"] = pcgan.load(DIRECTORY / case).sample(4, seed=0)
        with TemporaryDirectory() as directory:
            resumed = resume_run(case, real, directory)
        expected[f"{case}.resumed_history"], expected[f"{case}.resumed_samples"] = resumed

    z, recipe = np.linspace(0, 1, 50), replace(default_recipe(False), width=4, depth=1)
    interpolant = fit_interpolant(z, np.exp(z), steps=50, recipe=recipe, quiet=True)
    interpolant.save(DIRECTORY / "interpolant")
    expected["interpolant.values"] = interpolant([0.1, 0.9])
    np.savez_compressed(DIRECTORY / "expected.npz", **expected)


if __name__ == "__main__":
    main()
