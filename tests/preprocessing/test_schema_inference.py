import math
import tomllib

import numpy as np
import pandas as pd
import pytest

from pcgan.data import as_dataset
from pcgan.data.schema_file import export_schema, format_toml, import_schema
from pcgan.errors import InputError
from pcgan.preprocessing.schema_inference import infer_schema

INFINITY = math.inf


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda rng, n: rng.normal(size=n), ("continuous", -INFINITY, INFINITY, 0)),
        (lambda rng, n: rng.random(n), ("continuous", 0, 1, 0)),
        (lambda rng, n: rng.lognormal(size=n).round(2), ("continuous", 0, INFINITY, 0.01)),
        (lambda rng, n: 5 + rng.exponential(size=n), ("continuous", 5, INFINITY, 0)),
        (lambda rng, n: 5 * rng.normal(0, 90, n).round(), ("integer", -INFINITY, INFINITY, 5)),
        (lambda rng, n: rng.uniform(0, 360, n), ("periodic", 0, 360, 0)),
        (lambda rng, n: rng.integers(2, size=n), ("boolean", -INFINITY, INFINITY, 0)),
        (lambda rng, n: rng.choice([11, 13, 211], n), ("categorical", -INFINITY, INFINITY, 0)),
    ],
)
def test_a_columns_type_bounds_and_step(rng, draw, expected):
    [column] = infer_schema(as_dataset(draw(rng, 5000))).columns
    assert (column.type, column.low, column.high, column.step) == expected


def test_small_gaussian_columns_rarely_get_a_bound(rng):
    columns = infer_schema(as_dataset(rng.normal(size=(200, 100)), kind="table")).columns
    assert np.isfinite([(column.low, column.high) for column in columns]).mean() < 0.05


def test_only_integers_that_cannot_be_distinct_by_chance_are_identifiers(rng):
    filtered, sparse = np.sort(rng.choice(5000, 1000, False)), rng.choice(10**9, 1000, False)
    schema = infer_schema(as_dataset(pd.DataFrame({"filtered": filtered, "sparse": sparse})))
    assert (schema.identifiers, schema.names) == (("filtered",), ("sparse",))


def test_any_name_survives_the_toml_file(rng):
    names, low = ['a "b" = [c]\n', "é\\😀\x7f", "low"], rng.normal(size=500)
    rows = np.c_[low, low + rng.random(500), 2 * low]
    schema = infer_schema(as_dataset(rows, columns=names))
    assert (len(schema.relations), bool(schema.inequalities)) == (1, True)
    assert import_schema(tomllib.loads(format_toml(export_schema(schema))), names) == schema


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"colums": {}}, "has the key 'colums'"),
        ({"columns": {"z": "integer"}}, "names column 'z'; the data has 'x', 'y', 'label'"),
        ({"columns": {"x": "real"}}, "unknown type of 'x' 'real'"),
        ({"columns": {"x": {"low": "0"}}}, "low = '0'; it must be a number"),
        ({"columns": {"x": {"low": 2, "high": 1}}}, "low 2 above high 1"),
        ({"columns": {"x": {"low": 0}}}, r"'x \(≥ 0\)', but [45]\d\.\d% of the rows break"),
        ({"columns": {"label": "continuous"}}, "holds text"),
        ({"inequalities": [{"lower": "x"}]}, "with the keys 'lower', 'upper'"),
        ({"inequalities": [{"lower": "x", "upper": "y"}]}, "'y ≥ x', but"),
        ({"dependencies": [{"column": "x", "source": "label"}]}, "'label' determines 'x'"),
        ("missing.toml", "cannot read the schema missing.toml"),
    ],
)
def test_an_invalid_override_names_its_cause(rng, overrides, message):
    table = pd.DataFrame(rng.normal(size=(500, 2)), columns=["x", "y"]).assign(
        label=["a", "b"] * 250
    )
    with pytest.raises(InputError, match=message):
        infer_schema(as_dataset(table), overrides)
