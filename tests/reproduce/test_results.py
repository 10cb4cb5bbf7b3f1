import json
from dataclasses import asdict, dataclass

import numpy as np
import pytest
import torch

from pcgan.cli.functions import load_function
from pcgan.data import as_dataset
from pcgan.errors import InputError
from pcgan.gan import Recipe
from pcgan.reproduce import results
from pcgan.reproduce.experiments import EXPERIMENTS, get_scale
from pcgan.reproduce.results import Result, hash_run, read_result, write_result
from pcgan.reproduce.runner import Runner
from pcgan.reproduce.user_variants import read_variants
from pcgan.training.loop import Budget


def create_runner(experiment, full, out):
    real = as_dataset(np.zeros((50, 200), np.float32))
    return Runner(real, EXPERIMENTS[experiment].sets[0], get_scale(full), out, torch.device("cpu"))


@pytest.mark.parametrize(
    ("experiment", "full", "released_name"),
    [
        ("table1", False, "paper-waves-3ae33b6ac1-seed0"),
        ("table3", True, "paper-icecube-9e764b660f-seed0"),
        ("table6", False, "paper-waves-9eff68d2da-seed0"),
        ("figure4", False, "paper-waves-c898ee04ff-seed0"),
        ("losses", False, "paper-waves-d15d01446d-seed0"),
        ("losses", True, "paper-waves-86c85ac9e1-seed0"),
    ],
)
def test_a_result_of_the_earlier_networks_is_not_reused(experiment, full, released_name, tmp_path):
    runner = create_runner(experiment, full, tmp_path)
    assert runner.get_directory(runner.variant_set.variants[1], 0).name != released_name


@pytest.mark.parametrize("change", [{"network_version": 1}, {"eps": 0.1}, {"repeat_halving": True}])
def test_the_network_optimizer_and_schedule_change_the_hash(change):
    arguments = Budget(1), "digest", "cpu", []
    assert hash_run(Recipe(**change), *arguments) != hash_run(Recipe(), *arguments)


def test_a_run_with_user_code_has_a_stable_directory_name(tmp_path):
    (tmp_path / "my.py").write_bytes(b"f = g = abs\n")
    (tmp_path / "my.toml").write_text('[a]\ncritic = "my.py:f"\nterms = { "my.py:g" = 1 }\n')
    (variant,) = read_variants(tmp_path / "my.toml", load_function)
    directory = create_runner("table1", False, tmp_path).get_directory(variant, 2)
    assert directory.name == "paper-waves-19a91a8579-seed2"


def test_a_new_recipe_field_changes_the_hash_only_if_it_is_set(monkeypatch):
    @dataclass(frozen=True)
    class ExtendedRecipe(Recipe):
        new_field: int = 0

    arguments = Budget(1), "digest", "cpu", []
    expected = hash_run(Recipe(), *arguments)
    monkeypatch.setattr(results, "Recipe", ExtendedRecipe)
    assert hash_run(ExtendedRecipe(), *arguments) == expected
    assert hash_run(ExtendedRecipe(new_field=1), *arguments) != expected


def test_a_result_has_its_released_keys(tmp_path):
    assert read_result(tmp_path) is None
    result = Result({"v_c": 0.5}, [[1.0]], [[2.0]])
    write_result(tmp_path, result)
    expected = {"values": {"v_c": 0.5}, "densities": [[1.0]], "samples": [[2.0]], "failure": None}
    assert json.loads((tmp_path / "result.json").read_text()) == expected
    assert asdict(read_result(tmp_path)) == asdict(result)


@pytest.mark.parametrize("text", ["{", "[]", "{}"])
def test_a_damaged_result_is_reported(text, tmp_path):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(InputError, match=r"result\.json"):
        read_result(tmp_path)
