from itertools import permutations

import numpy as np
import pytest

from pcgan.data.relations import (
    Inequality,
    find_inequalities,
    find_linear_relations,
    find_point_masses,
    find_value_set,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def list_formulas(**columns):
    relations = find_linear_relations(np.column_stack(list(columns.values())).astype(float))
    return [relation.format_formula(list(columns)) for relation in relations]


def test_implied_and_uninformative_inequalities_are_omitted(rng):
    low, middle, high = np.sort(rng.integers(20, size=(3, 500)), 0)
    values = np.c_[high + 0.5, low, middle, rng.random(500) + 100, rng.normal(size=500)]
    assert find_inequalities(values) == [Inequality(1, 2, False), Inequality(2, 0, True)]


def test_a_missing_value_interrupts_transitivity(rng):
    values = np.sort(rng.normal(size=(500, 3)))
    values[::3, 1] = np.nan
    assert [(x.lower, x.upper) for x in find_inequalities(values)] == [(0, 1), (0, 2), (1, 2)]


def test_one_row_refutes_an_inequality(rng):
    values = np.sort(rng.normal(size=(50_000, 2)))
    values[123] = 1, 0
    assert find_inequalities(values) == []


def test_a_long_chain_gives_adjacent_pairs(rng):
    inequalities = find_inequalities(np.sort(rng.normal(size=(1000, 200))))
    assert [(x.lower, x.upper) for x in inequalities] == [(i, i + 1) for i in range(199)]


@pytest.mark.parametrize("shape", [(1, 3), (12, 300), (40, 30), (200, 250), (3000, 5), (9, 1)])
@pytest.mark.parametrize("transform", [np.asarray, lambda x: 1 / x, lambda x: 1.0 * (x > 2)])
def test_independent_columns_have_no_relations(rng, shape, transform):
    values = transform(rng.normal(size=shape))
    assert find_inequalities(values) == []
    assert find_linear_relations(values) == []


@pytest.mark.parametrize("order", list(permutations(["total", "hours", "minutes"])))
def test_integer_relations_have_integer_coefficients(rng, order):
    columns = {"hours": rng.integers(24, size=300), "minutes": rng.integers(60, size=300)}
    columns["total"] = columns["minutes"] + 60 * columns["hours"]
    assert list_formulas(**{name: columns[name] for name in order}) in (
        ["total = 60 × hours + minutes"],
        ["total = minutes + 60 × hours"],
    )


def test_a_short_duration_is_a_tight_relation(rng):
    start, duration = 1.7e9 + 3e7 * rng.random(5000), rng.exponential(300, 5000)
    values = np.c_[start + duration, rng.normal(size=5000), start]
    [relation] = find_linear_relations(values)
    assert (relation.column, relation.coefficients, relation.is_exact) == (0, {2: 1}, False)
    assert relation.format_difference(["end", "x", "start"]) == "end − start"
    assert relation.residual_std == pytest.approx(duration.std())
    np.testing.assert_allclose(
        relation.compute_residual(values) + relation.intercept, duration, atol=1e-6
    )
    assert list_formulas(start=start, end=start + duration, duration=duration) == [
        "end = start + duration"
    ]


@pytest.mark.parametrize("quantize", [np.float64, np.float32, lambda x: x.round(6)])
def test_rounding_leaves_a_relation_exact(rng, quantize):
    celsius = rng.normal(15, 8, 1000)
    formulas = list_formulas(c=quantize(celsius), f=quantize(1.8 * celsius + 32))
    assert formulas == ["f = 1.8 × c + 32"]


def test_a_dense_relation_is_found(rng):
    [relation] = find_linear_relations(rng.dirichlet(np.ones(40), 1000))
    assert set(relation.coefficients.values()) == {-1}
    assert (relation.intercept, relation.is_exact) == (1, True)


@pytest.mark.parametrize(("shape", "missing_rate"), [((150, 600), 0), ((2000, 60), 0.2)])
def test_relations_are_found_in_wide_or_incomplete_tables(rng, shape, missing_rate):
    values = rng.normal(size=shape)
    values[:, 50] = values[:, 7] + 0.1 * values[:, 58]
    values[rng.random(shape) < missing_rate] = np.nan
    [relation] = find_linear_relations(values)
    assert (relation.column, relation.coefficients) == (50, {7: 1, 58: 0.1})
    assert relation.is_exact


def test_relations_are_triangular(rng):
    values = rng.normal(size=(500, 4)) @ rng.integers(-2, 3, (4, 12))
    values[:, :3] += 1e-3 * rng.normal(size=(500, 3))
    relations = find_linear_relations(values)
    known = set(range(12)) - {relation.column for relation in relations}
    assert len(known) == 4
    for relation in relations:
        assert set(relation.coefficients) <= known
        known.add(relation.column)


@pytest.mark.parametrize(("value", "count"), [(1e6, 1), (-999, 600)])
def test_shared_outliers_and_sentinels_are_no_relation(rng, value, count):
    values = rng.normal(size=(1000, 2))
    values[:count] = value
    assert find_linear_relations(values) == []


def test_point_masses_are_told_from_rounding(rng):
    column = rng.normal(size=5000)
    for decimals in range(1, 5):
        assert not len(find_point_masses(column.round(decimals)))
    column[:1500], column[-50:], column[2000] = 0, -999, np.nan
    assert find_point_masses(column).tolist() == [-999, 0]


def test_only_repeated_values_form_a_set(rng):
    assert find_value_set(rng.choice([211.0, 11, 13], 100)).tolist() == [11, 13, 211]
    assert find_value_set(np.r_[np.zeros(900), rng.random(30)]) is None
    assert find_value_set(np.full(50, np.nan)) is None
