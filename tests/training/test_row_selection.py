import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import pcgan
from pcgan import InputError
from pcgan.data import as_dataset
from pcgan.data.conditions import as_condition
from pcgan.preprocessing.conditions import assign_column_types
from pcgan.training.row_selection import RowSelection
from pcgan.training.split import DataSplit


def assert_equal_runs(first, second):
    for name in ("model.safetensors", "checkpoint.safetensors"):
        expected, actual = load_file(first / name), load_file(second / name)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    for name in ("history.csv", "scores.json", "report.html"):
        if (first / name).exists():
            assert (first / name).read_bytes() == (second / name).read_bytes()


@pytest.mark.parametrize("size", [1, 9])
def test_a_rare_class_is_counted_and_does_not_affect_the_run(fit, table, tmp_path, size):
    metal = np.array(["gold"] * size + ["tin", "lead"] * 300)[:600]
    for name in ("first", "second"):
        table[:size] += 0.1
        with pytest.warns(UserWarning, match=f"{size} of 600 rows .*'metal' = 'gold'.* left out"):
            fit(table, condition={"metal": metal}, out=tmp_path / name)
    assert_equal_runs(tmp_path / "first", tmp_path / "second")
    model = pcgan.load(tmp_path / "first")
    assert set(model.draw_conditions(5000, seed=0)["metal"]) == {"tin", "lead"}
    with pytest.raises(InputError, match=r"'gold' .* under 10 rows; use 'lead', 'tin'"):
        model.sample(5, condition="gold")


def test_a_rare_combination_of_frequent_classes_is_left_out(fit, table):
    labels = np.arange(600)[:, None] % [2, 2]
    labels[7] = 0, 1
    with pytest.warns(UserWarning, match="1 of 600 rows"):
        model = fit(table, condition=labels)
    assert model.sample(5, condition=[1, 1]).shape == (5, 3)
    with pytest.raises(InputError, match=r"under 10 rows with .* = 0 and .* = 1"):
        model.sample(5, condition=[0, 1])


def test_mostly_rare_classes_are_an_error(fit, table):
    with pytest.raises(InputError, match=r"too few would remain.*--continuous"):
        fit(table[:200], condition=np.arange(200) % 50)


def test_a_small_class_stays_in_every_subsample():
    data, labels = as_dataset(np.arange(5000.0)), np.arange(5000) % 500 == 7
    condition = assign_column_types(as_condition(labels))
    for seed in range(5):
        split = DataSplit(data, condition, seed, 256, RowSelection.fit(data, condition))
        assert labels[split.get_fit_indices()].sum() >= 5
        assert sorted(split.add_held_out(split.subsample())) == list(range(5000))


def test_far_outliers_do_not_affect_any_file_of_the_run(fit, table, tmp_path, capsys):
    heat = np.random.default_rng(0).random(600)
    for name, value in (("first", 1e3), ("second", -1e30)):
        table[17], table[300, 1], heat[599] = value, value, value
        model = fit(table, condition=heat, out=tmp_path / name, report=True, quiet=False)
        assert "Far outliers left out: 3 (rows 17, 300, 599," in capsys.readouterr().err
        assert model.settings["row_selection"]["outliers"] == [17, 300, 599]
    assert_equal_runs(tmp_path / "first", tmp_path / "second")


def test_a_checkpoint_holds_no_sample_of_the_data(fit, table, tmp_path):
    recipe = {"terms": {"mmd": 1, "sliced": 1}, "decay": 0}
    fit(table, out=tmp_path, recipe=recipe)
    assert not any(510 in x.shape for x in load_file(tmp_path / "checkpoint.safetensors").values())
    resumed = fit(table, out=tmp_path, resume=True, steps=5).sample(9, seed=0)
    np.testing.assert_array_equal(resumed, fit(table, steps=5, recipe=recipe).sample(9, seed=0))
