"""`evaluate`: runs every check, and collects the results in a report."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from pcgan.data import Dataset, Kind, as_dataset
from pcgan.errors import InputError
from pcgan.evaluation.report import checks, support
from pcgan.evaluation.report.copies import find_copies
from pcgan.evaluation.report.distributions import check_group, compare_values
from pcgan.evaluation.report.report import Report
from pcgan.evaluation.report.results import Copies, Weighting
from pcgan.evaluation.scoring import pairs
from pcgan.evaluation.scoring.classifier import cross_validate_auc
from pcgan.evaluation.scoring.constraints import find_constraints, measure_differences
from pcgan.evaluation.scoring.groups import find_groups
from pcgan.evaluation.scoring.scorer import Scorer, as_scorable
from pcgan.evaluation.scoring.values import Array
from pcgan.stats import Statistics

History: TypeAlias = Mapping[str, Sequence[float]] | str | os.PathLike[str]


def evaluate(
    real: Any,
    fake: Any,
    statistics: Statistics | None = None,
    *,
    features: Statistics | None = None,
    paper: bool = False,
    kind: Kind | None = None,
    sample_weight: Any = None,
    condition: Any = None,
    training: Any = None,
    history: History | None = None,
    seed: int = 0,
    progress: Callable[[str], None] = lambda stage: None,
) -> Report:
    """Compare generated samples, from any generator, with real ones.

    Args:
        real: Real samples along the first axis, ideally held out from training.
        fake: Generated samples of the same shape. Their count may differ. Named columns of `real`
            that they lack are removed before anything is computed, and listed in the report.
        statistics, features, paper, kind, sample_weight: As for `Scorer`.
        condition: Class labels or values, `[N]` or `[N, k]`, as a pair for the real and the
            generated samples, or as one array for both. Each class or bin is then scored too.
        training: The samples to search for copies. By default, `real`.
        history: Training curves, as columns by name or the path of a `history.csv`.
        seed: Seeds the floors and the classifier. The four metrics do not depend on it.
        progress: Called with the name of each stage as it begins.

    >>> from pcgan.data import waves
    >>> evaluate(waves(300, seed=0), waves(300, seed=1), "extrema").verdict
    'matches'
    """
    rng, curves = np.random.default_rng(seed), _read_history(history)
    progress("Measuring the samples")
    real, fake, not_compared = _select_common_columns(real, fake, kind)
    scorer = Scorer(real, statistics, features=features, paper=paper, sample_weight=sample_weight)
    fake = scorer.align_columns(fake)
    if training is not None:
        training = scorer.align_columns(training, "the training data")
        fake = fake.recode(training.formats)  # a label that `real` lacks needs one code in both
    real_values, fake_values = scorer.real_values, scorer.measure(fake)
    groups = [] if condition is None else find_groups(condition, len(real), len(fake))
    groups = [group._replace(real_mask=group.real_mask[scorer.used_rows]) for group in groups]
    matched = real_values.statistics, fake_values.statistics
    unmatched = pairs.measure_unconstrained(scorer, fake_values)

    progress("Comparing histograms")
    distributions, v_c, w1 = compare_values(*matched, rng, paper=paper)
    feature_pair = real_values.features, fake_values.features
    _, v_f, _ = compare_values(*feature_pair, rng, scorer.feature_edges, paper=paper)
    unconstrained = [item for pair in unmatched for item in compare_values(*pair, rng)[0]]
    group_results = [check_group(group, *matched, rng, paper) for group in groups]

    progress("Checking ranges and relations")
    rows = pairs.draw_rows(scorer, len(fake), rng)
    structure = pairs.measure_structure(scorer, fake_values, rows)
    constraints = find_constraints(real_values.columns) if real_values.columns else []
    tables = real_values.columns or matched[0], fake_values.columns or matched[1]
    tight = [constraint for constraint in constraints if constraint.kind == "tight"]
    differences = measure_differences(tight, tables[0]), measure_differences(tight, tables[1])
    relations = compare_values(*differences, rng)[0]
    statistic_pairs = [matched, *unmatched]
    rates = support.check_support(
        scorer, fake_values, statistic_pairs, differences, structure, constraints, training
    )

    progress("Comparing means and covariances")
    frechet = checks.check_frechet(scorer, fake_values.numeric, rng)
    progress("Finding nearest neighbors")
    precision, recall = scorer.compute_precision_recall(fake_values.features)
    f1 = checks.check_f1(scorer, precision, recall, len(fake), rng)
    progress("Training a classifier")
    inputs = pairs.build_classifier_inputs(scorer, fake_values, rows, structure, constraints)
    auc, classifier_features = checks.check_classifier(*inputs, seed)
    progress("Searching for copies")
    compared = {distribution.name for distribution in distributions}
    return Report(
        results={"frechet": frechet, "f1": f1, "v_c": v_c, "v_f": v_f, "w1": w1, "auc": auc},
        precision=precision,
        recall=recall,
        statistics=support.attach_support_grades(distributions, rates),
        unconstrained=support.attach_support_grades(unconstrained, rates),
        relations=support.attach_support_grades(relations, rates),
        support=rates,
        tails=support.select_tails(rates, [*statistic_pairs, differences, *structure]),
        relation_points=support.select_relation_points(constraints, rates, relations, tables, rows),
        classifier_features=classifier_features,
        left_out=[name for name in matched[0].names if name not in compared],
        not_compared=not_compared,
        weighting=None if sample_weight is None else _describe_weights(scorer, len(real)),
        groups=group_results,
        copies=_check_copies(scorer, fake, training, rng),
        paper=paper,
        sample_counts=(len(scorer.real), len(fake)),
        examples=(_load_examples(scorer.real, rows[0]), _load_examples(fake, rows[1])),
        history=curves,
    )


def compute_classifier_auc(
    real: Any, fake: Any, *, sample_weight: Any = None, seed: int = 0
) -> float:
    """The AUC of the report's classifier alone, to compare generators by. 0.5 is chance.

    It is the mean over three disjoint test sets, from at most 10,000 samples of each set.
    With n of each, its standard deviation is about 0.5 / √n. Tables may have categories and NaN.

    >>> real, fake = np.random.default_rng(0).normal(size=(2, 200, 2))
    >>> compute_classifier_auc(real, fake) < 0.6 < compute_classifier_auc(real, fake + 1)
    True
    """
    scorer = Scorer(real, sample_weight=sample_weight)
    values = scorer.measure(scorer.align_columns(fake))
    rows = pairs.draw_rows(scorer, len(values.data), np.random.default_rng(seed))
    constraints = find_constraints(scorer.columns.real) if scorer.columns else []
    structure = pairs.measure_structure(scorer, values, rows)
    inputs = pairs.build_classifier_inputs(scorer, values, rows, structure, constraints)
    return cross_validate_auc(*inputs, seed)


def _select_common_columns(
    real: Any, fake: Any, kind: Kind | None
) -> tuple[Dataset, Dataset, list[str]]:
    """Return both sets, and the names of the real table's columns that were removed."""
    real_data = as_scorable(real, "the real data", kind)
    fake_data = as_scorable(fake, "the generated data")
    names, available = real_data.columns or (), set(fake_data.columns or ())
    common = [name for name in names if name in available]
    if real_data.kind != "table" or len(common) in (0, len(names)):
        return real_data, fake_data, []
    real_data = replace(real_data.select(common), kind="table")
    return real_data, fake_data, [name for name in names if name not in available]


def _check_copies(
    scorer: Scorer, fake: Dataset, training: Dataset | None, rng: np.random.Generator
) -> Copies:
    if training is None:
        return find_copies(scorer.real, fake, rng, reference_rows=scorer.unweighted_rows)
    held_out = scorer.real.subset(scorer.unweighted_rows)
    # The training samples' weights are unknown, so they are no reference for a weighted generator.
    reference_rows = None if scorer.weight is None else np.arange(0)
    return find_copies(training, fake, rng, held_out, reference_rows)


def _describe_weights(scorer: Scorer, given_count: int) -> Weighting:
    effective_count = float(scorer.features.real.effective_count)
    return Weighting(given_count - len(scorer.real), effective_count, len(scorer.unweighted_rows))


def _load_examples(data: Dataset, rows: Any) -> Dataset:
    """Load the first `rows` for the figures, so that the report does not depend on open files."""
    samples = data[rows[: int(np.clip(2**21 / data.sample_size, 16, 2000))]].astype(np.float64)
    return as_dataset(
        samples, kind=data.kind, columns=data.columns, source=data.source, formats=data.formats
    )


def _read_history(history: History | None) -> dict[str, Array]:
    """Return numeric columns, with NaN where a value was not recorded."""
    if history is None:
        return {}
    import pandas as pd

    try:
        columns = pd.read_csv(history) if isinstance(history, str | os.PathLike) else history
        curves = {name: np.array(values, np.float64) for name, values in columns.items()}
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read history ({error}); pass a run's history.csv") from error
    if len(shapes := {curve.shape for curve in curves.values()}) > 1:
        raise InputError(f"history has columns of shapes {sorted(shapes)}; pad them with NaN")
    return curves
