import sys

import numpy as np
import pandas as pd
import pytest

from pcgan import InputError
from pcgan.data import read, read_condition, tables, to_dataframe, write

EVENTS = pd.DataFrame(
    {
        "E": np.array([1.5, 2.5, 3.5], np.float32),
        "pdg": np.array([11, 13, 211], np.int32),
        "ok": [True, False, True],
        "tag": ["a", "b", "a"],
    }
)


def read_frame(*arguments):
    data = read(*arguments)
    return to_dataframe(data[:], data.columns, data.formats)


@pytest.mark.parametrize("method", ["mktree", "mkrntuple"])
def test_root_trees(tmp_path, method):
    uproot, awkward = pytest.importorskip("uproot"), pytest.importorskip("awkward")
    branches = {
        name: awkward.Array(x.tolist() if name == "tag" else x.to_numpy())
        for name, x in EVENTS.items()
    }
    with uproot.recreate(tmp_path / "a.root") as file:
        getattr(file, method)("flat", branches)
        getattr(file, method)("jets", branches | {"pt": awkward.Array([[1.0], [], [2.0, 3.0]])})
    pd.testing.assert_frame_equal(read_frame(f"{tmp_path}/a.root:flat")[list(EVENTS)], EVENTS)
    assert read(f"{tmp_path}/a.root:jets", ["pdg", "E"])[[2]].tolist() == [[211, 3.5]]
    for name, cause in [("", "'flat', 'jets'"), (":jets", "'pt'.*several values")]:
        with pytest.raises(InputError, match=cause):
            read(f"{tmp_path}/a.root{name}")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "uproot", None)
    (tmp_path / "a.root").write_bytes(b"root")
    with pytest.raises(InputError, match=r"pip install 'pcgan\[root\]'"):
        read(tmp_path / "a.root")


def test_parquet_without_its_index_and_with_lists(tmp_path):
    EVENTS.set_axis([5, 2, 9]).assign(hits=[[1], [], [2]]).to_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(read_frame(tmp_path / "a.parquet", list(EVENTS)), EVENTS)
    assert read_condition(tmp_path / "a.parquet", ["tag"]).classes == [["a", "b"]]
    with pytest.raises(InputError, match=r"'hits'.*--exclude-columns"):
        read(tmp_path / "a.parquet")
    EVENTS[:0].to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="empty"):
        read(tmp_path / "a.parquet")


@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.root"])
def test_damaged_files_are_rejected(tmp_path, name):
    path = tmp_path / name
    if name == "a.root":
        with pytest.importorskip("uproot").recreate(path) as file:
            file["events"] = {"E": np.arange(9.0)}
    else:
        write(path, np.random.default_rng(0).random((300, 2)))
    assert len(read(path)) in (9, 300)
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(InputError, match=r"corrupt.*again"):
        read(path)


def test_a_large_table_is_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES_IN_MEMORY", 1000)
    values = np.random.default_rng(0).random((500, 3))
    write(tmp_path / "a.parquet", values)
    data = read(tmp_path / "a.parquet")
    assert not isinstance(data.storage, np.ndarray)
    np.testing.assert_array_equal(data[[499, 0, 7, -1]], values[[499, 0, 7, -1]])


def test_several_files_share_their_codes(tmp_path):
    (tmp_path / "a.csv").write_text("x,code,metal\n1,7,tin\n2,1,tin\n")
    (tmp_path / "b.data").write_text("metal;x;code\nlead;2,5;07\n")
    files = [tmp_path / "a.csv", tmp_path / "b.data"]
    expected = {"x": [1, 2, 2.5], "code": ["7", "1", "07"], "metal": ["tin", "tin", "lead"]}
    assert read_frame(files).to_dict("list") == expected
    assert read_condition(files, ["metal"])[[2, 0]].tolist() == [[0], [1]]
    (tmp_path / "b.data").write_text("x,y,metal\n1,2,tin\n")
    with pytest.raises(InputError, match=r"b\.data has columns .* one layout"):
        read(files)


def test_several_arrays_are_concatenated(tmp_path):
    values = np.random.default_rng(0).random((5, 6, 6), np.float32)
    write(tmp_path / "a.npy", values[:2])
    write(tmp_path / "b.h5", values[2:])
    data = read([tmp_path / "a.npy", tmp_path / "b.h5"])
    assert (data.kind, data.dtype) == ("field", np.float32)
    np.testing.assert_array_equal(data[[4, 0, 2]], values[[4, 0, 2]])


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_a_structured_array_of_500_fields(tmp_path, save):
    save(tmp_path / "a", np.ones(3, [(f"long_field_name_{i}", "f4") for i in range(500)]))
    assert read(next(tmp_path.iterdir()))[:].shape == (3, 500)
