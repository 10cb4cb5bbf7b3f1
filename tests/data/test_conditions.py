import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from pcgan import InputError
from pcgan.data import read_condition
from pcgan.data.conditions import as_condition, encode_condition

LABELS = ["été", "hiver", "été"]


@pytest.mark.parametrize(
    "condition",
    [
        LABELS,
        pd.Series(LABELS, dtype="category"),
        np.array(LABELS, np.dtypes.StringDType()),
        np.array([label.encode() for label in LABELS]),
        np.rec.fromarrays([LABELS], names="season"),
    ],
)
def test_labels_in_any_container(condition):
    [actual] = as_condition(condition).to_columns().values()
    assert actual.tolist() == LABELS


def test_labels_in_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("season", data=LABELS, dtype=h5py.string_dtype())
    assert read_condition(tmp_path / "a.h5").to_columns()["condition"].tolist() == LABELS


@pytest.mark.parametrize(
    "row",
    [
        [1, 2],
        {"energy": torch.tensor(2.0, requires_grad=True), "angle": 1},
        pd.Series({"energy": 2, "angle": 1}),
        pd.DataFrame({"energy": [2], "other": ["x"], "angle": [1]}),
    ],
)
def test_names_decide_the_order(row):
    assert encode_condition(row, ["angle", "energy"], [[], []]).tolist() == [[1, 2]]


@pytest.mark.parametrize("trained", [["angle", "energy"], ["angle"]])
def test_other_names_are_rejected(trained):
    with pytest.raises(InputError, match="each of 'angle'"):
        encode_condition({"energy": [1.2, 1.8]}, trained, [[]] * len(trained))
