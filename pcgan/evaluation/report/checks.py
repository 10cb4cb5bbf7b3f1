"""Checks of whole samples: d_F², F1 and a classifier's AUC."""

import math

import numpy as np

from pcgan.data import Dataset
from pcgan.evaluation.report.distributions import build_histograms
from pcgan.evaluation.report.grades import Result, grade_score
from pcgan.evaluation.report.results import Histogram
from pcgan.evaluation.scoring import classifier, floors, manifold, trimming
from pcgan.evaluation.scoring.scorer import MIN_SAMPLE_COUNT, Scorer
from pcgan.evaluation.scoring.values import StatisticValues

_MAX_FEATURE_COUNT = 6


def check_frechet(scorer: Scorer, fake: Dataset, rng: np.random.Generator) -> Result:
    null = floors.sample_null_frechet(scorer, len(fake), rng)
    value = scorer.compute_frechet(fake)
    rounding = 1e-12 * (scorer.frechet_scale or float(np.square(scorer.moments.mean).sum()))
    return grade_score(
        value,
        null.mean(),
        null.std(ddof=1),
        tolerance=0.01 * scorer.frechet_scale,
        slack=null.mean() * (1 + 300 / scorer.features.real.effective_count) + rounding,
        sigmas=5,
        compute_trimmed=lambda: trimming.compute_trimmed_frechet(scorer, fake, value),
    )


def check_f1(
    scorer: Scorer, precision: float, recall: float, fake_count: int, rng: np.random.Generator
) -> Result:
    value = manifold.compute_f1(precision, recall)
    if len(scorer.unweighted_rows) < 2 * MIN_SAMPLE_COUNT:
        return Result(value, None, None, "not judged")
    floor = floors.estimate_f1_floor(scorer, fake_count, rng)
    count = min(len(scorer.real_manifold.points), fake_count)
    error = math.sqrt((floor * (1 - floor) + 1 / count) / count)
    slack = 0.005 + 0.25 * (1 - floor) + 3 / count
    return grade_score(value, floor, error, tolerance=0.1, slack=slack, higher_is_better=True)


def check_classifier(
    real: StatisticValues, fake: StatisticValues, seed: int
) -> tuple[Result, list[tuple[Histogram, float]]]:
    """Return the graded AUC and, if it fails, the features that matter with their importance."""
    outcome = classifier.classify_samples(real, fake, seed)
    auc = grade_score(
        outcome.auc, 0.5, outcome.error, tolerance=0.1, slack=0, sigmas=3, max_value=1
    )
    if auc.grade not in ("close", "differs"):
        return auc, []
    importances = classifier.compute_importances(outcome, seed)
    top = [i for i in np.argsort(-importances)[:_MAX_FEATURE_COUNT] if importances[i] >= 0.03]
    histograms = build_histograms(real.select_statistics(top), fake.select_statistics(top))
    return auc, list(zip(histograms, importances[top].tolist(), strict=True))
