"""The classifier two-sample test."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pcgan.evaluation.scoring.categories import rank_categories
from pcgan.evaluation.scoring.constraints import Constraint, measure_differences
from pcgan.evaluation.scoring.values import Array, StatisticValues, concatenate_statistics

MAX_SAMPLE_COUNT = 10_000
_TRAINING_FRACTION = 0.7
_BIN_COUNT = 64
_MAX_CONSTRAINT_COUNT = 16
_MAX_DIRECTION_COUNT = 8
_MAX_DIRECTION_COLUMN_COUNT = 512


class Classification(NamedTuple):
    auc: float
    error: float  # between two sets of real samples, where the AUC is a Mann–Whitney statistic
    inputs: Array  # [test samples, features]
    scores: Array


def measure_directions(
    real: StatisticValues, fake: StatisticValues, constraints: Sequence[Constraint]
) -> tuple[StatisticValues, StatisticValues]:
    """Return the directions in which a real table varies least, which trees cannot split along.

    Those are the differences of `constraints`, and the last principal axes of the training rows.
    """
    distinct = {constraint.difference_name: constraint for constraint in constraints}
    constraints = list(distinct.values())[:_MAX_CONSTRAINT_COUNT]
    parts = [[measure_differences(constraints, table)] for table in (real, fake)]
    mean, std = real.moments
    columns = np.flatnonzero(~real.is_categorical & (std > 0))[:_MAX_DIRECTION_COLUMN_COUNT]
    training_count = int(_TRAINING_FRACTION * real.sample_count)
    if 2 <= len(columns) <= training_count / 5:
        real_z, fake_z = (
            np.nan_to_num((table.array[columns].T - mean[columns]) / std[columns])
            for table in (real, fake)
        )
        variances, axes = np.linalg.eigh(np.cov(real_z[:training_count].T))
        axes = axes[:, variances > 1e-9][:, :_MAX_DIRECTION_COUNT]  # the rest is rounding noise
        names = [_name_direction(axis, [real.names[i] for i in columns]) for axis in axes.T]
        for part, z_scores in zip(parts, (real_z, fake_z), strict=True):
            part.append(StatisticValues(names, (z_scores @ axes).T))
    return concatenate_statistics(parts[0]), concatenate_statistics(parts[1])


def classify_samples(real: StatisticValues, fake: StatisticValues, seed: int) -> Classification:
    """Train boosted trees on the first 70% of each set, and test them on the rest."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score

    real, fake = rank_categories(real, fake, _BIN_COUNT - 1)
    # Both sets are interleaved, so that any prefix has them in the same proportion.
    positions = np.concatenate([np.arange(x.sample_count) / x.sample_count for x in (real, fake)])
    order = positions.argsort(kind="stable")
    inputs, labels = np.c_[real.array, fake.array].T[order], order >= real.sample_count
    split = int(np.count_nonzero(positions < _TRAINING_FRACTION))
    inputs[:, np.isnan(inputs[:split]).all(0)] = 0
    # Without enough samples for a validation set, fewer and larger steps replace early stopping.
    is_small = min(real.sample_count, fake.sample_count) < 700
    options: dict[str, Any] = {"max_iter": 30, "learning_rate": 0.25} if is_small else {}
    trees = HistGradientBoostingClassifier(
        max_bins=_BIN_COUNT,
        categorical_features=real.is_categorical if real.is_categorical.any() else None,
        early_stopping=not options,
        random_state=seed,
        **options,
    )
    trees.fit(inputs[:split], labels[:split])
    scores = trees.decision_function(inputs[split:])
    real_count, fake_count = np.bincount(labels[split:]).tolist()
    error = math.sqrt((real_count + fake_count + 1) / (12 * real_count * fake_count))
    return Classification(
        float(roc_auc_score(labels[split:], scores)), error, inputs[split:], scores
    )


def cross_validate_auc(real: StatisticValues, fake: StatisticValues, seed: int) -> float:
    """Return the mean AUC over three disjoint test sets."""
    folds = (
        [
            replace(values, array=np.roll(values.array, fold * values.sample_count // 3, 1))
            for values in (real, fake)
        ]
        for fold in range(3)
    )
    return float(np.mean([classify_samples(real, fake, seed).auc for real, fake in folds]))


def compute_importances(classification: Classification, seed: int) -> Array:
    """Return each feature's fraction of the scores' variance, in one tree fitted to the scores.

    Permuting features would take longer than training, and rates correlated ones as unimportant.
    """
    from sklearn.tree import DecisionTreeRegressor

    tree = DecisionTreeRegressor(max_leaf_nodes=16, min_samples_leaf=3, random_state=seed)
    # Ranks survive the tree's conversion to float32.
    inputs = np.array([np.sort(x).searchsorted(x) for x in classification.inputs[:2000].T]).T
    return np.asarray(tree.fit(inputs, classification.scores[:2000]).feature_importances_)


def _name_direction(axis: Array, names: Sequence[str]) -> str:
    """Name a principal axis by its largest loadings, such as `0.71 z(a) − 0.71 z(b)`."""
    order = np.argsort(-np.abs(axis))
    axis = axis * np.sign(axis[order[0]])
    terms = [f"{axis[i]:+.2f} z({names[i]})" for i in order if abs(axis[i]) >= 0.005]
    text = " ".join(f"{'−' if term[0] == '-' else '+'} {term[1:]}" for term in terms[:3])
    return text[2:] + (" …" if terms[3:] else "")
