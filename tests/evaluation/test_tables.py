"""Categories, missing values and weights."""

import json
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest

from bench.calibration import draw_typed
from pcgan import InputError, evaluate
from pcgan.evaluation import Scorer, compute_classifier_auc, metrics
from tests.evaluation.helpers import draw_normal, draw_table

REAL, FAKE = (draw_typed(np.random.default_rng(seed), 600) for seed in (0, 1))


def test_scores_do_not_depend_on_the_codes_of_generated_labels():
    reordered = FAKE.assign(metal=pd.Categorical(FAKE["metal"], ["zinc", "tin", "lead"]))
    assert metrics(REAL, reordered) == metrics(REAL, FAKE)


def test_v_of_categories_includes_missing_values():
    real = pd.DataFrame({"metal": 10 * ["tin", "lead", "lead", None]})
    fake = pd.DataFrame({"metal": 10 * ["tin", "tin", "lead", "gold"]})
    report = evaluate(real, fake)
    assert report.v_c == pytest.approx(1)
    assert report.statistics[0].w1 is None
    assert all(text in report.to_html() for text in (">gold<", ">(missing)<"))
    json.dumps(report.to_dict(), allow_nan=False)


def test_a_thousand_equally_likely_categories_match():
    codes = np.random.default_rng(0).integers(1000, size=(2, 2000))
    real, fake = (pd.DataFrame({"site": [f"site {code}" for code in row]}) for row in codes)
    assert evaluate(real, fake).verdict == "matches"


@pytest.mark.parametrize(
    "fault", [{"depth": FAKE["depth"].fillna(0.5)}, {"metal": FAKE["metal"].replace("lead", "tin")}]
)
def test_mismatch_and_auc_rank_typed_tables(fault):
    scorer, faulty = Scorer(REAL), FAKE.assign(**fault)
    assert scorer.mismatch(FAKE) < scorer.mismatch(faulty) < np.inf
    assert compute_classifier_auc(REAL, FAKE) < 0.55 < compute_classifier_auc(REAL, faulty)


def test_mismatch_counts_undefined_rows():
    real, fake = draw_normal(300, 2) ** 2, draw_normal(300, 2, seed=1) ** 2
    scorer = Scorer(real, lambda x: x[:, 0].sqrt())
    assert (
        scorer.mismatch(fake * np.where(np.arange(300) < 30, -1, 1)[:, None])
        > scorer.mismatch(fake) + 0.2
    )
    assert scorer.mismatch(-fake) == scorer.mismatch(np.nan * fake) == np.inf


def test_an_empty_column_is_compared_by_its_rate_of_missing_values():
    real, fake = draw_normal(2, 100, 2)
    real[:, 1] = np.nan
    assert evaluate(real, fake * [1, np.nan]).left_out == ["columns[1]"]
    assert "columns[1] is missing in 0% of generated rows" in evaluate(real, fake).summary()


def test_columns_that_the_generated_table_lacks_are_named():
    report = evaluate(REAL.assign(id=np.arange(600)), FAKE)
    assert (report.verdict, report.to_dict()["not_compared"]) == ("matches", ["id"])
    assert "but lacks 1 of its columns" in report.summary()
    assert "generated table lacks them: id" in report.to_html()


def test_integer_weights_score_like_repeated_rows():
    real, fake = draw_table(400, 0), draw_table(300, 1)
    weight = np.random.default_rng(0).integers(4, size=400)
    weighted = evaluate(real, fake, sample_weight=weight)
    repeated = evaluate(real.repeat(weight, 0), fake)
    for name, tolerance in [("v_f", 1e-9), ("w1", 1e-9), ("frechet", 0.1), ("v_c", 0.1)]:
        assert weighted.results[name].value == pytest.approx(
            repeated.results[name].value, tolerance
        )
    assert f"weight of 0: {np.sum(weight == 0)} of" in weighted.summary()


def test_equal_weights_change_nothing():
    actual = metrics(REAL, FAKE, sample_weight=np.full(600, 0.3))
    assert astuple(actual) == astuple(metrics(REAL, FAKE))


def test_weights_apply_to_classes_and_to_the_classifier():
    classes = np.arange(1500) % 2, np.arange(1500) % 5 > 0
    real, fake = (draw_normal(1500, seed=seed) + 3 * classes[seed] for seed in (0, 1))
    weight = np.where(classes[0], 4, 1)
    assert evaluate(real, fake, condition=classes, sample_weight=weight).verdict == "matches"
    assert "mixed differently" in evaluate(real, fake, condition=classes).summary()
    assert compute_classifier_auc(real, fake, sample_weight=weight) < 0.55


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (np.ones(5), r"shape \[5\] for 600"),
        (np.where(np.arange(600) < 60, -1, 1), "negative for 10%"),
        (np.where(np.arange(600) == 3, np.nan, 1), "nan for row 3"),
        (np.zeros(600), "equivalent to 0"),
        (2.0 ** -np.arange(600), "equivalent to [1-3] "),
        (600 * ["heavy"], "not numeric"),
    ],
)
def test_invalid_weights_raise_an_error_with_the_cause(weight, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(REAL, FAKE, sample_weight=weight)
