import json
import tracemalloc
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest

from pcgan import InputError
from pcgan.data import as_dataset, waves
from pcgan.evaluation import Scorer, metrics
from pcgan.evaluation.scoring import histograms
from tests.evaluation.helpers import (
    FAKE_WAVES,
    REAL_WAVES,
    as_values,
    draw_normal,
)

GOLDEN = json.loads((Path(__file__).parents[2] / "golden/paper.json").read_text())["metrics"]


@pytest.mark.parametrize("convention", ["paper", "strict"])
def test_scores_equal_the_golden_values(convention):
    fake = 0.9 * waves(2000, 2) + 0.002 * draw_normal(2000, 200, seed=1)
    scores, expected = (
        metrics(waves(4000, 0), fake, paper=convention == "paper"),
        GOLDEN[convention],
    )
    assert scores.frechet == pytest.approx(expected["dF2"], rel=2e-5)
    assert astuple(scores)[1:] == pytest.approx(
        (expected["F1"], expected["Vc"], expected["Vf"]), rel=1e-9
    )


def test_icecube_conventions():
    scorer = Scorer(REAL_WAVES / 3, "extrema", features="icecube", paper=True)
    assert "mean" not in scorer.features.names
    assert scorer.feature_edges[scorer.features.names.index("energy")][[0, -1]].tolist() == [
        0,
        3000,
    ]
    with pytest.raises(InputError, match="energy"):
        Scorer(1e12 * REAL_WAVES, paper=True)


def test_large_float32_features_keep_their_precision():
    low, high = (np.full(20, value, np.float32) for value in (512695, 512804))
    assert metrics(low, high).frechet == 109**2
    assert histograms.compute_w1(as_values(low[None]), as_values(high[None])) == pytest.approx(109)
    real, fake = (np.float32(20 * draw_normal(400, 2, seed=seed)).round() for seed in (0, 1))
    fake += 50
    assert 0.3 < metrics(real, fake).f1 < 0.95
    assert metrics(real + 512695, fake + 512695).f1 == metrics(real, fake).f1


def test_f1_of_many_samples_needs_little_memory():
    real, fake = draw_normal(50_000, 2), draw_normal(50_000, 2, seed=1)
    tracemalloc.start()
    f1 = metrics(real, fake).f1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert f1 > 0.99
    assert peak < 100e6


def test_only_the_paper_convention_hides_a_scale_error():
    assert metrics(REAL_WAVES, 3 * FAKE_WAVES).f1 < 0.03
    assert metrics(REAL_WAVES, 3 * FAKE_WAVES, paper=True).f1 > 0.95


def test_disjoint_supports_get_the_worst_scores():
    real = np.r_[draw_normal(300) - 50, draw_normal(300) + 50]
    for fake in (draw_normal(200) + 1000, draw_normal(200)):
        scores = metrics(real, fake)
        assert (scores.v_c, scores.v_f, scores.f1) == pytest.approx((2, 2, 0))


@pytest.mark.parametrize("scale", [2.0**-70, 2.0**40])
def test_scores_are_scale_invariant(scale):
    unscaled, scaled = (
        metrics(REAL_WAVES, 0.9 * FAKE_WAVES),
        metrics(scale * REAL_WAVES, scale * (0.9 * FAKE_WAVES)),
    )
    assert astuple(scaled)[1:] == pytest.approx(astuple(unscaled)[1:])
    assert scaled.frechet / scale**2 == pytest.approx(unscaled.frechet)


def test_columns_are_matched_by_name():
    table = draw_normal(50, 3) + np.array([0, 5, 9])
    real = as_dataset(table, columns=["a", "b", "c"])
    assert metrics(real, as_dataset(table[:, ::-1], columns=["c", "b", "a"])).v_c == 0
    with pytest.raises(InputError, match="lacks the columns 'b'"):
        metrics(real, as_dataset(table, columns=["a", "x", "c"]))


@pytest.mark.parametrize(
    ("fake", "statistics", "cause"),
    [
        (FAKE_WAVES[:5], None, "5 samples.*at least 11"),
        (1e100 * FAKE_WAVES.astype(float), None, "'energy'.*under 1e"),
        (FAKE_WAVES[:, :100], None, r"\[200\].*\[100\]"),
        (
            np.where(np.arange(500)[:, None] == 7, np.nan, FAKE_WAVES),
            None,
            "generated.*nan in row 7",
        ),
        (FAKE_WAVES, {"level": lambda x: (x[:, 5] - 9).log()}, "'level' is not finite on any row"),
    ],
)
def test_invalid_samples_raise_an_error_with_the_cause(fake, statistics, cause):
    with pytest.raises(InputError, match=cause):
        metrics(REAL_WAVES, fake, statistics)


def test_mismatch_ranks_checkpoints():
    scorer = Scorer(REAL_WAVES)
    ranks = [
        scorer.mismatch(fake)
        for fake in (FAKE_WAVES, 0.9 * FAKE_WAVES, 0 * FAKE_WAVES, np.nan * FAKE_WAVES)
    ]
    assert ranks == sorted(set(ranks))
    assert ranks[-1] == np.inf


def test_mismatch_is_the_sum_of_its_four_terms():
    real, fake = draw_normal(300, 2), 0.3 * draw_normal(300, 2, seed=1) + 0.1
    scorer = Scorer(real)
    scores = scorer(fake)
    frechet_term = min(np.sqrt(scores.frechet / np.cov(real.T).trace()), 0.25)
    assert scores.f1 < 0.99
    expected = scores.v_c + scores.v_f + 1 - scores.f1 + frechet_term
    assert scorer.mismatch(fake) == pytest.approx(expected)
