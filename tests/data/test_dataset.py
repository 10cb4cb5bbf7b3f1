import numpy as np
import pytest
import torch

from pcgan import InputError
from pcgan.cli.functions import load_function, load_statistics
from pcgan.data import as_dataset, waves

NOISE = np.random.default_rng(0).normal(size=(300, 2000))


@pytest.mark.parametrize(
    ("array", "kind"),
    [
        (NOISE[:, 0], "table"),
        (NOISE[:, :8], "table"),
        (NOISE[:, :100] * np.exp(2 * NOISE[0, :100]), "table"),
        (NOISE[:, :100], "signal"),
        (NOISE[:, :24].cumsum(1), "signal"),
        (1e-21 * waves(50), "signal"),
        (np.pad(waves(50), ((0, 0), (0, 400))), "signal"),
        (NOISE[:, :1200].reshape(-1, 12, 100).cumsum(2), "signal"),
        (NOISE[:, :12].reshape(-1, 3, 4), "table"),
        (NOISE[:, :60].reshape(-1, 6, 10), "field"),
        (NOISE[:, :1600].reshape(-1, 16, 100).cumsum(1).cumsum(2), "field"),
        (NOISE[:, :128].reshape(-1, 2, 8, 8), "field"),
    ],
)
def test_kind_inference(array, kind):
    assert as_dataset(array).kind == kind


def test_names_make_a_table_unless_they_are_numbered():
    signals = waves(50)[:, :26]
    assert as_dataset(signals, columns=list("abcdefghijklmnopqrstuvwxyz")).kind == "table"
    assert as_dataset(signals, columns=[f"t{i}" for i in range(26)]).kind == "signal"
    assert as_dataset(signals, kind="table").default_statistics == ("columns",)
    with pytest.raises(InputError, match="table or signal"):
        as_dataset(signals, kind="field")


def test_views_compose_and_never_alias_the_input():
    array = np.arange(40.0).reshape(10, 4)
    view = as_dataset(array).subset([9, 2, 4, 6]).select(["3", "1"]).subsample(2)
    assert np.concatenate(list(view.chunks(1))).tolist() == [[39, 37], [19, 17]]
    assert not np.shares_memory(as_dataset(array)[:], array)


def test_tensors_of_any_type():
    tensor = torch.tensor([1.0, 2.0], dtype=torch.bfloat16, requires_grad=True)
    assert as_dataset(tensor)[:].tolist() == [1, 2]


def test_masked_values_are_not_read_as_numbers():
    with pytest.raises(InputError, match="row 1"):
        as_dataset(np.ma.array([1, -999], mask=[0, 1])).require_complete()[:]


def test_waves_follow_their_formula():
    omega = np.abs(np.random.default_rng(3).normal(1, 1, (1500, 2, 1)))
    expected = np.sin(omega * np.linspace(0, 20, 200)).sum(1) / 2
    np.testing.assert_array_equal(waves(1500, 3), expected.astype(np.float32))


def test_functions_are_loaded_from_a_file(tmp_path):
    (tmp_path / "my.py").write_text("def double(x):\n    return 2 * x\n")
    (tmp_path / "broken.py").write_text("1 / 0")
    statistics = load_statistics(f"spectrum,{tmp_path}/my.py:double")
    assert (statistics["spectrum"], statistics["double"](2)) == ("spectrum", 4)
    for spec, cause in [
        ("my.py:triple", "defines double"),
        ("my.py", "file.py:function"),
        ("other.py:f", "no file"),
        ("broken.py:f", "ZeroDivisionError"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_function(f"{tmp_path}/{spec}")
