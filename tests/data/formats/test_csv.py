import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcgan import InputError
from pcgan.data import read, read_condition, write
from pcgan.data.conditions import as_condition

CLEAN = "E,px,n\n1.5,-2.25,3\n4e-21,5.125,6\n7.75,8.5,9\n"
HEADERLESS = CLEAN.partition("\n")[2]
VALUES = [[1.5, -2.25, 3], [4e-21, 5.125, 6], [7.75, 8.5, 9]]
VARIANTS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "aligned": lambda text: text.replace(",", "   "),
    "padded": lambda text: text.replace(",", " , "),
    "quoted": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "bom": lambda text: "\ufeff" + text,
    "cr": lambda text: text.replace("\n", "\r"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n"),
    "title": lambda text: "Muons of run 7\n\n" + text,
    "padded title": lambda text: "Muons,,\n,,\n" + text,
    "comments": lambda text: "# made by a script\n" + text + "# end\n",
    "trailing delimiter": lambda text: text.replace("\n", ",\n"),
    "minus sign": lambda text: text.replace("-2", "−2"),
}


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, columns=None):
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / "a.csv", columns)

    return read_text


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("style", VARIANTS)
def test_variants_equal_the_clean_file(read_text, style, header):
    data = read_text(VARIANTS[style](CLEAN if header else HEADERLESS))
    assert data[:].tolist() == VALUES
    assert data.columns == (("E", "px", "n") if header else None)


@pytest.mark.parametrize(
    ("text", "columns", "values"),
    [
        ("# a b\n1.5 2\n3 4\n", ("a", "b"), [[1.5, 2], [3, 4]]),
        (",a,b\n0,1.5,2\n1,3,4\n", ("a", "b"), [[1.5, 2], [3, 4]]),
        (",0,1\n0,1.5,2\n1,3,4\n", ("0", "1"), [[1.5, 2], [3, 4]]),
        ("0,1,2,3,4\n5,3,8,1,1\n", tuple("01234"), [[5, 3, 8, 1, 1]]),
        ("Run:,17\na,b\n1.5,2\n3,4\n", ("a", "b"), [[1.5, 2], [3, 4]]),
        ("Title\nEnergy (GeV)\n1.5\n2\n", ("Energy (GeV)",), [[1.5], [2]]),
        ('"a\nb",c\n\n1,2\n3,4\n', ("a b", "c"), [[1, 2], [3, 4]]),
        ("\r\r1,2\r3,4\r", None, [[1, 2], [3, 4]]),
        ("0\n2\n0\n", None, [[0], [2], [0]]),
        ("a;b\n1,234;0,5\n", ("a", "b"), [[1.234, 0.5]]),
        ("a,\n1.5,\n2,\n", ("a",), [[1.5], [2]]),
        ('a,b\n1,"x, y\nz, w"\n', ("a", "b"), [[1, 0]]),
        (",a\n7,x\n3,y\n", ("a",), [[0], [1]]),
        ('a,b\n1,"1;2;3;4"\n2,"5;6;7;8"\n', ("a", "b"), [[1, 0], [2, 1]]),
        (",a\n0,1.5\n1,2\n", ("a",), [[1.5], [2]]),
        ("a;b\n" + "1;2\n" * 200 + "1,5;2\n", ("a", "b"), [[1, 2]] * 200 + [[1.5, 2]]),
    ],
)
def test_header_detection(read_text, text, columns, values):
    data = read_text(text)
    assert (data.columns, data[:].tolist()) == (columns, values)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("5.125", "inf"), "'inf' in row 3, column 'px'.*--columns"),
        (CLEAN.replace("1.5", "oops"), "'oops' in row 2, column 'E'"),
        (CLEAN.replace("1.5", "#DIV/0!"), "'#DIV/0!' in row 2"),
        (CLEAN.replace("5.125", "5_125"), "'5_125' in row 3"),
        (HEADERLESS.replace("1.5", "oops"), "'oops' in row 1"),
        (CLEAN + "1,2\n", "line 5 .* 2 cells"),
        (CLEAN + "1,2,3,4\n", "line 5 .* 4 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1 .* 2 cells"),
        ("a\nabout 1.5\n2\n3\n", "lines 1 and 2"),
        ("a\n1,5\n2,25\n", "one name"),
        ("a;b\n1,234;5\n7;8\n", "decimals or thousands"),
        ("a;b\n1.234;5\n7;8\n", "decimals or thousands"),
        ("a;b\n1.234;5,5\n", "one decimal mark"),
        ('a,b\n"1,234.5",5\n', "thousands separators"),
        ("0,1\n0.5,0.25\n", "header or a sample"),
        ("1,2,3,4,5\n5,3,1,1,2\n", "header or a sample"),
        ("E,p\nGeV,GeV\n1,2\n", "both look like headers"),
        ("E,p\n-,-\n1,2\n", "both look like headers"),
        ("E,p\n", "no rows"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_errors_name_the_cause(read_text, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(text)


def test_columns_skip_text_and_keep_their_order(read_text):
    text = 'id,E,note,p\nx1,1.5,"a, b",2\nx2,2.5,,3\n'
    assert read_text(text, ["p", "E"])[:].tolist() == [[2, 1.5], [3, 2.5]]
    assert read_text(text.replace("a, b", "a\nb"), ["p"])[:].tolist() == [[2], [3]]
    with pytest.raises(InputError, match=r"no column 'e'.*'E'"):
        read_text(text, ["e"])
    with pytest.raises(InputError, match=r"line 4 .* 3 cells"):
        read_text(text + "3.5,7,4\n" + text.partition("\n")[2], ["E"])
    with pytest.raises(InputError, match="summary"):
        read_text(text + "Total,4,,5\n", ["E"])
    with pytest.raises(InputError, match="quote"):
        read_text('E,note\n1,a\n2,"b\n3,c\n4,d\n', ["E"])


def test_formulas_in_names_are_escaped(tmp_path):
    names = ("=1+1", "<script>", "@x", "-y")
    write(tmp_path / "a.csv", np.eye(4), columns=names)
    header = next(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert header == ["'=1+1", "<script>", "'@x", "'-y"]
    assert read(tmp_path / "a.csv").columns == names


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text('012.,,;\t \n\n"#e-a', max_size=30))
def test_any_text_is_read_or_rejected(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    try:
        values = read(path)[:]
    except InputError:
        return
    assert 0 < len(values) <= text.count("\n") + 1


@pytest.mark.parametrize("style", VARIANTS)
def test_label_columns_in_every_variant(tmp_path, style):
    path = tmp_path / "a.csv"
    path.write_bytes(VARIANTS[style]("E,metal,T\n1.5,tin,0.5\n-2.5,lead,7\n1,tin,8\n").encode())
    actual = read_condition(path, ["T", "metal"]).to_columns()
    assert [(name, list(column)) for name, column in actual.items()] == [
        ("T", [0.5, 7, 8]),
        ("metal", ["tin", "lead", "tin"]),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Al 6061\nsteel\nAl 6061\n",
        "metal;\nAl 6061;\nsteel;\nAl 6061;\n",
        ",metal\n0,Al 6061\n1,steel\n2,Al 6061\n",
    ],
)
def test_text_only_files(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    [actual] = read_condition(tmp_path / "a.csv").to_columns().values()
    assert list(actual) == ["Al 6061", "steel", "Al 6061"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "txt"])
def test_labels_round_trip(tmp_path, suffix):
    path, labels = tmp_path / f"a.{suffix}", ["=1+1", 'a, "b"; c', "100%", "x y"]
    write(path, np.arange(4.0), columns=["x"], beside={"label": np.array(labels)})
    assert "'=1+1" in path.read_text()
    assert list(read_condition(path, ["label"]).to_columns()["label"]) == labels


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("size\n10 mm\n20 mm\n", {"size": ["10 mm", "20 mm"]}),
        ("region\nNA\nEU\nNA\n", {"region": ["NA", "EU", "NA"]}),
        ("grade\n1\n1a\n2\n", {"grade": ["1", "1a", "2"]}),
        ("batch\n1_10\n11_0\n", {"batch": ["1_10", "11_0"]}),
        ("a;b\ntin;x\nlead;y\n", {"a": ["tin", "lead"], "b": ["x", "y"]}),
        ("hot,T\nTrue,1\nFalse,2\n", {"hot": ["True", "False"], "T": [1, 2]}),
        ("Run 7\nE\n1.5\n2\n", {"E": [1.5, 2]}),
        ("E p\n1.5 -2\n3 -1e-3\n", {"E": [1.5, 3], "p": [-2, -1e-3]}),
    ],
)
def test_labels_are_distinguished_from_numbers(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    actual = read_condition(tmp_path / "a.csv").to_columns()
    assert {name: column.tolist() for name, column in actual.items()} == expected


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5])
def test_column_positions_are_never_read_as_a_sample(tmp_path, width):
    values = np.random.default_rng(0).integers(2, 9, (20, width))
    pd.DataFrame(values).to_csv(path := tmp_path / "a.csv", index=False)
    if width < 5:
        with pytest.raises(InputError, match="--header"):
            read(path)
    assert read(path, header=True if width < 5 else None)[:].tolist() == values.tolist()
    assert len(read(path, header=False)) == 21


def test_a_given_delimiter_is_used(tmp_path):
    (tmp_path / "a.log").write_text("a:b\n1.5:x y\n")
    assert read(tmp_path / "a.log", delimiter=":").columns == ("a", "b")
    with pytest.raises(InputError, match="one character"):
        read(tmp_path / "a.log", delimiter="::")


@pytest.mark.parametrize("reader", [read, read_condition])
@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "(2.5)", "(3.5)", "(4.5)"],
        ["1.5", "2.5-", "3.5-", "4.5"],
        ["12.5%", "13%", "14.5%"],
        ["7", "1,234", "5"],
        [*["1", "2", "3"] * 100, "l"],
        [*map(str, range(40)), *["unknown"] * 10],
        [*["NA"] * 50, "1.5", "2.5", "<0.1"],
    ],
)
def test_a_numeric_column_with_invalid_cells_is_not_labels(tmp_path, reader, cells):
    path = tmp_path / "a.csv"
    pd.DataFrame({"x": cells, "y": 0.5}).to_csv(path, index=False)
    with pytest.raises(InputError, match=r"in row \d+, column 'x'.*--text-columns"):
        reader(path)
    assert set(reader(path, text_columns=["x"]).formats[0].labels) == set(cells)


def test_a_typo_in_the_last_chunk_is_found(read_text, monkeypatch):
    monkeypatch.setattr("pcgan.data.formats.csv.parser.get_chunk_size", lambda _: 3)
    with pytest.raises(InputError, match="'x' in row 5, column 'E'"):
        read_text(CLEAN + "x,1,2\n")


@pytest.mark.parametrize("text", ["metal\n", "metal,T\n", "Title\n\nmetal,T\n"])
def test_a_header_alone_is_not_a_condition(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match="no rows"):
        read_condition(tmp_path / "a.csv")


def test_zero_padded_labels_are_distinct_classes(tmp_path):
    (tmp_path / "a.csv").write_text("code,n\n01,0\n1,3\n001,0\n")
    for source in (
        read_condition(tmp_path / "a.csv"),
        {"code": ["01", "1", "001"], "n": [0, 3, 0]},
    ):
        columns = as_condition(source).to_columns()
        assert columns["n"].dtype == np.int64
        write(tmp_path / "b.csv", np.empty((3, 0)), columns=[], beside=columns)
        assert (tmp_path / "b.csv").read_text() == (tmp_path / "a.csv").read_text()


@pytest.mark.parametrize(
    ("cells", "time_format"),
    [
        ("05.01.2024 06.01.2024", "%d.%m.%Y"),
        ("05/01/2024 13/01/2024", "%d/%m/%Y"),
        ("01/05/2024 01/13/2024", "%m/%d/%Y"),
        ("05/01/2024 06/01/2024", ""),
    ],
)
def test_only_unambiguous_dates_are_times(read_text, cells, time_format):
    data = read_text("\n".join(["day", *cells.split()]))
    assert data.formats[0].time_format == time_format
    assert data[:][0, 0] == (pd.Timestamp("2024-01-05").timestamp() if time_format else 0)
