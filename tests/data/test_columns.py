import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from pcgan import InputError
from pcgan.data import ColumnFormat, as_dataset, read, recoding, tables, to_dataframe, write

TIMES = pd.to_datetime(["2024-05-01 10:00:00.250", None, "1969-01-01 00:00:01.000", None])
FRAME = pd.DataFrame(
    {
        "float": np.array([0.1, np.nan, 3, -1e-21], np.float32),
        "int": np.array([11, 13, -211, 22], np.int16),
        "nullable": pd.array([None, None, 3, 4], "UInt8"),
        "id": [2**53 + 1, 2**63 - 1, -(2**60) - 1, 7],
        "text": [np.nan, np.nan, "=1+1", 'é, "b"'],
        "code": ["01", "1", "001", "1"],
        "flag": [True, True, False, True],
        "answer": pd.array([True, None, False, None], "boolean"),
        "size": pd.Categorical(["large", None, "small", "large"], ["small", "large"], ordered=True),
        "time": TIMES,
        "naïve μ": pd.to_datetime(["2024-05-01"] * 4),
    }
)


@pytest.fixture(params=["one chunk", "spooled chunks"])
def chunking(request, monkeypatch):
    if request.param != "one chunk":
        for module in ("tables", "formats.base", "formats.csv.parser"):
            monkeypatch.setattr(f"pcgan.data.{module}.get_chunk_size", lambda _: 2)
        monkeypatch.setattr(tables, "MAX_BYTES_IN_MEMORY", 8)


def test_a_data_frame_round_trips_through_json_formats(chunking):
    frame = FRAME.assign(
        zoned=TIMES.tz_localize("Europe/Paris"),
        duration=TIMES - TIMES[2],
        charge=pd.Categorical([1, -1, None, 1]),
        string=pd.array(["a", None, "b", "a"], "string"),
        mixed=pd.Series([True, np.nan, False, True], dtype=object),
        empty=np.nan,
    )
    data = as_dataset(frame)
    formats = [ColumnFormat(**x) for x in json.loads(json.dumps([*map(asdict, data.formats)]))]
    assert (tuple(formats), data.kind) == (data.formats, "table")
    pd.testing.assert_frame_equal(to_dataframe(data[:], data.columns, formats), frame)
    np.testing.assert_array_equal(data[[3, 0, 3]], data[:][[3, 0, 3]])


@pytest.mark.parametrize(
    "name", ["a.csv", "a.txt", "a.tsv.gz", "a.parquet", "a.npy", "a.npz", "a.h5"]
)
def test_every_format_restores_the_columns(tmp_path, chunking, name):
    data = as_dataset(FRAME)
    write(tmp_path / name, data.chunks(2), rows=4, columns=data.columns, formats=data.formats)
    actual = read(tmp_path / name)
    assert actual.columns == data.columns
    actual = actual.recode(data.formats)
    assert [x.labels for x in actual.formats] == [x.labels for x in data.formats]
    np.testing.assert_array_equal(actual[:][:, 1:], data[:][:, 1:])
    np.testing.assert_array_equal(actual[:][:, 0].astype("f4"), FRAME["float"])
    if name == "a.parquet":
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / name), FRAME)


def test_text_is_written_as_it_was_read(tmp_path, chunking):
    text = (
        "n,x,code,flag,region,day,time,id,late\n"
        "1,0.5,01,TRUE,NA,2024-05-01,2024-05-01T10:00:00Z,9007199254740993,1\n"
        "?,NA,1,FALSE,?,,2024-05-01T10:00:07Z,-5,2\n"
        "3,2.0,001,,,2024-12-31,2024-05-01T23:59:59Z,3,3+\n"
        "4,NA,1,TRUE,EU,2024-12-31,2024-05-01T00:00:00Z,4,3+\n"
    )
    (tmp_path / "a.csv").write_text(text)
    data = read(tmp_path / "a.csv")
    expected = ["Int64", "float64", "str", "boolean", "str", *["datetime64[us]"] * 2, "str", "str"]
    assert [each.dtype for each in data.formats] == expected
    write(tmp_path / "b.csv", data[:], columns=data.columns, formats=data.formats)
    assert (tmp_path / "b.csv").read_text() == text


@pytest.mark.parametrize("width", [1, 2])
def test_a_row_of_missing_values_is_kept(tmp_path, width):
    values = np.array([[1.5] * width, [np.nan] * width, [2.5] * width])
    write(tmp_path / "a.csv", values)
    np.testing.assert_array_equal(read(tmp_path / "a.csv")[:], values)


def test_formats_follow_a_selection():
    data = as_dataset(FRAME).subset([2, 0]).select(["code", "int"])
    actual = to_dataframe(data[:], data.columns, data.formats)
    assert actual.to_dict("list") == {"code": ["001", "01"], "int": [-211, 11]}


def test_recoding_appends_unseen_labels():
    real = as_dataset(pd.DataFrame({"a": ["tin", "lead"], "b": ["1", "3+"], "c": [True, False]}))
    fake = pd.DataFrame({"a": ["gold", "tin", None], "b": [2, 1, 1], "c": [1, 1, 0]})
    actual = as_dataset(fake).recode(real.formats)
    assert [x.labels for x in actual.formats[:2]] == [("lead", "tin", "gold"), ("1", "3+", "2")]
    np.testing.assert_array_equal(actual[:], [[2, 2, 1], [1, 0, 1], [np.nan, 0, 0]])
    with pytest.raises(InputError, match=r"'a' .* has text"):
        real.recode([ColumnFormat()] * 3)


def test_unique_text_keeps_a_bounded_number_of_labels(monkeypatch, chunking):
    for module in (tables, recoding):
        monkeypatch.setattr(module, "MAX_LABELS", 5)
    data = as_dataset(pd.DataFrame({"name": [f"row {i % 20}" for i in range(21)]}))
    assert (len(data.formats[0].labels), data.formats[0].is_truncated) == (5, True)
    assert len(np.unique(data[:])) == 20
    with pytest.raises(InputError, match="leave it out"):
        to_dataframe(data[:], data.columns, data.formats)


def test_only_tables_have_missing_values():
    values = np.array([[1.0, 2.0], [np.nan, 3.0]])
    assert np.isnan(as_dataset(values)[:][1, 0])
    complete = as_dataset(values).require_complete().subset([1])
    for data in (complete, as_dataset(values, kind="signal"), as_dataset(values[:, None])):
        with pytest.raises(InputError, match="nan in row 1"):
            data[:]


def test_rounding_large_integers_of_a_plain_array_warns():
    with pytest.warns(UserWarning, match="rounded"):
        as_dataset(np.array([2**53 + 1]))[:]


@pytest.mark.parametrize("typo", ["4O", "?"])
def test_a_typo_in_a_data_frame_does_not_make_labels(typo):
    frame = pd.DataFrame({"age": [*map(str, range(20, 60)), typo]})
    with pytest.raises(InputError, match=r"row 40, column 'age'.*category"):
        as_dataset(frame)
    assert len(as_dataset(frame.astype("category")).formats[0].labels) == 41
