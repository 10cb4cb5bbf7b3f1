"""An evaluation as text: the headline, one finding per check, and the table of scores."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeAlias

import numpy as np

from pcgan.data import Dataset
from pcgan.errors import escape_control_characters, format_names
from pcgan.evaluation.report.grades import Grade, Result, get_severity, get_worst_grade
from pcgan.evaluation.report.results import (
    Distribution,
    Evaluation,
    GroupResult,
    SupportResult,
    sort_worst_first,
)
from pcgan.evaluation.scoring.trimming import SMALL_SAMPLE_COUNT
from pcgan.evaluation.scoring.values import StatisticValues

Finding: TypeAlias = tuple[Grade, str]

SCORE_LABELS = {
    "frechet": ("d_F²", "Fréchet distance between means and covariances"),
    "f1": ("F1", "overlap in the space of features (1 is best)"),
    "v_c": ("V_c", "histogram distance of the statistics (0 to 2)"),
    "v_f": ("V_f", "histogram distance of the features (0 to 2)"),
    "w1": ("W1", "shift of the statistics, in standard deviations"),
    "auc": ("AUC", "boosted trees telling the sets apart (0.5 is chance)"),
}


SUPPORT_LABELS = {
    "undefined": "Undefined statistic",
    "missing": "Missing values",
    "outlier": "Far outside the range",
    "value": "Set of values",
    "combination": "Pair of values",
    "equation": "Equation",
    "inequality": "Inequality",
    "range": "Outside the range",
    "frequency": "Frequency of a value",
    "spread": "Spread",
    "tail": "Tail",
}
_VIOLATION_PREDICATES = {  # for one row and for several
    "outlier": ("lies far outside the data's range", "lie far outside the data's range"),
    "range": ("lies outside the data's range", "lie outside the data's range"),
    "value": ("holds a value that the data lacks", "hold a value that the data lacks"),
    "combination": (
        "holds a pair of values that the data lacks",
        "hold a pair of values that the data lacks",
    ),
    "equation": ("breaks an equation of the data", "break an equation of the data"),
    "inequality": ("breaks an inequality of the data", "break an inequality of the data"),
}


def format_summary(report: Evaluation) -> str:
    real_count, fake_count = report.sample_counts
    lines = [
        format_headline(report),
        *(f"  {g:<11}{text}" for g, text in list_findings(report)),
        "",
    ]
    conventions = ", in the conventions of the paper's tables" if report.paper else ""
    weighted = " weighted" if report.weighting else ""
    lines.append(
        f"{fake_count:,} generated against {real_count:,}{weighted} real samples{conventions}:"
    )
    rows = [("", "score", "real against real", "limit", "", "")]
    for name, result in report.results.items():
        symbol, description = SCORE_LABELS[name]
        rows.append((symbol, *_format_cells(result), result.grade, description))
    rows += [("V_c", *_format_cells(g.v_c), g.grade, g.label) for g in report.groups if g.v_c]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if report.left_out:
        lines.append(f"Constant in both sets, so left out: {join_names(report.left_out)}.")
    return "\n".join(map(escape_control_characters, lines))


def format_headline(report: Evaluation) -> str:
    if report.copies.share.grade == "differs":
        return "The generated data copies real samples."
    count = min(report.sample_counts)
    if report.weighting:
        count = min(count, round(report.weighting.effective_count))
    if report.verdict == "matches" and count < SMALL_SAMPLE_COUNT:
        return f"No difference was found, but {count} samples reveal only large ones."
    if report.verdict == "matches" and (count := len(report.not_compared)):
        return f"The generated data matches the real data, but lacks {count:,} of its columns."
    return {
        "matches": "The generated data matches the real data within sampling noise.",
        "close": "The generated data is close to the real data, with small measurable differences.",
        "differs": "The generated data differs from the real data.",
    }[report.verdict]


def list_findings(report: Evaluation) -> Iterator[Finding]:
    v_c, v_f, w1 = (report.results[name] for name in ("v_c", "v_f", "w1"))
    matched = _describe_distributions("matched statistic", report.statistics, v_c, w1)
    yield matched
    if report.unconstrained:
        yield _describe_distributions("unconstrained statistic", report.unconstrained, v_f)
    elif get_severity(v_f.grade) > get_severity(matched[0]):
        yield v_f.grade, "Over their whole range, the features are off."
    if report.relations:
        yield _describe_distributions("tight relation", report.relations)
    yield from _describe_support(report.support)
    yield _describe_moments(report)
    yield _describe_overlap(report)
    yield _describe_classifier(report)
    yield from _describe_groups(report.groups)
    yield _describe_copies(report)
    yield from _describe_omissions(report)


def format_number(value: float) -> str:
    """Show three significant digits, or the whole integer part.

    >>> [format_number(x) for x in (0.5, 121.45, 4894.2, 3e-43)]
    ['0.500', '121', '4894', '3.00e-43']
    """
    return "0" if value == 0 else f"{value:.0f}" if 99.5 <= abs(value) < 1e6 else f"{value:#.3g}"


def format_floor(result: Result) -> str:
    """Show the floor and its error, to the same decimal place."""
    if result.floor is None or result.error is None:
        return "too few samples"
    if not 1e-5 < result.error < 1e5:
        return f"{format_number(result.floor)} ± {result.error:.2g}"
    decimals = max(0, 1 - math.floor(math.log10(result.error)))
    return f"{result.floor:.{decimals}f} ± {result.error:.{decimals}f}"


def format_limit(result: Result) -> str:
    return "" if result.limit is None else format_number(result.limit)


def _format_cells(result: Result) -> tuple[str, str, str]:
    return format_number(result.value), format_floor(result), format_limit(result)


def join_names(names: Sequence[str], max_count: int = 3) -> str:
    return format_names(names, max_count, str)


def format_percent(fraction: float) -> str:
    if 0 < fraction < 0.001:
        return np.format_float_positional(100 * fraction, 1, fractional=False) + "%"
    return f"{fraction:.1%}" if 0 < min(fraction, 1 - fraction) < 0.1 else f"{fraction:.0%}"


def _describe_distributions(
    noun: str, distributions: list[Distribution], *means: Result
) -> Finding:
    failed = [d for d in sort_worst_first(distributions) if d.grade in ("close", "differs")]
    grade = get_worst_grade([*(d.grade for d in distributions), *(mean.grade for mean in means)])
    if not (total := len(distributions)):
        return grade, f"Every {noun} is the same constant in both sets."
    if grade == "not judged":
        return grade, f"There are too few samples to judge any {noun}."
    if grade == "matches":
        subject = f"The {noun} agrees" if total == 1 else f"All {total} {noun}s agree"
        return grade, f"{subject} with the real data."
    if not failed:
        return grade, f"No single {noun} stands out, but on average or in the tails they are off."
    worst = failed[0]
    detail = f"has {format_percent(worst.distance.excess / 2)} of its values in the wrong bin"
    if worst.distance.grade in ("matches", "not judged"):
        detail = "differs in its range, its tails or single values"
        if worst.w1 and worst.w1.grade in ("close", "differs"):
            detail = f"is shifted by {format_number(worst.w1.value)} on average"
    if total == 1:
        return grade, f"The {noun} is off: {worst.name} {detail}."
    differing_count = sum(d.grade == "differs" for d in failed)
    counts = {"clearly": differing_count, "slightly": len(failed) - differing_count}
    parts = [f"{n} {'is' if n == 1 else 'are'} {adverb} off" for adverb, n in counts.items() if n]
    return grade, f"Of {total} {noun}s, {' and '.join(parts)}. Worst: {worst.name} {detail}."


def _describe_moments(report: Evaluation) -> Finding:
    grade, real = report.results["frechet"].grade, report.examples[0]
    has_mixed_scales = False
    if real.kind == "table":
        # d_F² is in the data's own units, so it is insensitive to a table's low-variance columns.
        values = real[:].reshape(len(real), -1).T.astype(np.float64)
        std = StatisticValues([""] * len(values), values).moments[1]
        std = std[[not column.labels for column in real.formats]] if real.formats else std
        if not len(std):
            return "not judged", "No column is numeric, so there are no means to compare."
        has_mixed_scales = ((std > 0) & (std < std.max() / 10)).any()
    subject = "widest columns" if has_mixed_scales else "samples"
    predicate = {
        "matches": "agree",
        "close": "are slightly off",
        "differs": "are clearly off",
        "not judged": "are ruled by a few outliers, which more real data might also have",
    }[grade]
    return grade, f"The means and covariances of the {subject} {predicate}."


def _describe_overlap(report: Evaluation) -> Finding:
    return report.results["f1"].grade, (
        f"{format_percent(report.precision)} of generated samples lie among real ones, "
        f"and they cover {format_percent(report.recall)} of the real ones."
    )


def _describe_classifier(report: Evaluation) -> Finding:
    auc = report.results["auc"]
    if auc.grade == "not judged":
        return auc.grade, "There are too few samples to test a classifier on."
    verb = {"matches": "cannot", "close": "can barely", "differs": "can"}[auc.grade]
    text = f"A classifier {verb} tell generated from real (AUC {auc.value:.2f})."
    if names := [item.name for item, _ in report.classifier_features[:3]]:
        text += f" It relies on: {'; '.join(names)}."
    real, fake = map(_compute_duplicate_fraction, report.examples)
    if auc.grade != "matches" and fake > 0.1 and real < 0.01:
        text += f" At least {format_percent(fake)} of generated samples repeat an earlier one."
    return auc.grade, text


def _compute_duplicate_fraction(samples: Dataset) -> float:
    return 1 - len({sample.tobytes() for sample in samples[:]}) / len(samples)


def _describe_groups(groups: Sequence[GroupResult]) -> Iterator[Finding]:
    scored = [group for group in groups if group.v_c]
    grade, total = get_worst_grade(g.grade for g in scored), f"{len(scored)} classes or bins"
    if failed := [g.label for level in ("differs", "close") for g in scored if g.grade == level]:
        names = join_names(failed)
        yield grade, f"The statistics are off within {len(failed)} of {total}: {names}."
    elif scored:
        yield grade, f"The statistics match within {total if scored[1:] else scored[0].label}."
    if imbalanced := [group for group in groups if group.fraction.grade != "matches"]:
        worst = max(imbalanced, key=lambda g: abs(g.fraction.excess))
        text = (
            f"The conditions are mixed differently, which moves every score: {worst.label} holds "
            f"{format_percent(worst.fraction.value)} of generated samples "
            f"and {format_percent(worst.fraction.floor or 0)} of real ones."
        )
        yield worst.fraction.grade, text
    if unscored := [group.label for group in groups if not group.v_c]:
        yield "not judged", f"Too few real or generated samples in {join_names(unscored)}."


def _describe_support(results: Sequence[SupportResult]) -> Iterator[Finding]:
    """Yield one finding for each kind of test that fails. `results` are sorted worst first."""
    failed = [result for result in results if result.grade != "matches"]
    if not any(result.grade != "not judged" for result in failed):
        rule_count = sum(result.kind in ("value", "equation", "inequality") for result in results)
        rules = f", as does what holds in every real row ({rule_count:,} found)" * bool(rule_count)
        yield "matches", f"Ranges, tails and spreads agree{rules}."
    described_kinds, described_statistics = set[str](), set[str]()
    for (grade, kind), group in groupby(failed, lambda result: (result.grade, result.kind)):
        # One fault often fails several tests of a statistic's range, spread and tails.
        is_secondary = kind in ("range", "frequency", "spread", "tail") or grade == "not judged"
        items = [x for x in group if not is_secondary or x.statistic not in described_statistics]
        if not items or (is_secondary and kind in described_kinds):
            continue
        described_kinds.add(kind)
        described_statistics.update(item.statistic for item in items)
        text = _describe_rate(items[0])
        if others := [
            x.description if x.kind in ("equation", "inequality") else x.statistic
            for x in items[1:]
        ]:
            text += f" Likewise {join_names(others)}."
        yield grade, text + " That is too few to rule out chance." * (grade == "not judged")


def _describe_rate(result: SupportResult) -> str:
    count, rate = result.fake_hit_count, format_percent(result.fake_rate)
    rows = f"{count:,} row{'s' * (count != 1)}"
    real = f"{format_percent(result.real_rate)} of real ones"
    if predicates := _VIOLATION_PREDICATES.get(result.kind):
        expected = f", against {real}" if result.real_rate else ""
        rates = f"{rate} of generated rows{expected}"
        return f"{rows} {predicates[count != 1]} ({rates}): {result.description}."
    return f"{result.description} in {rate} of generated rows ({count:,}) and {real}."


def _describe_copies(report: Evaluation) -> Finding:
    copies, result = report.copies, report.copies.share
    if result.grade == "differs":
        return result.grade, (
            f"{round(result.value * copies.checked_count):,} generated samples "
            f"({format_percent(result.value)}) are copies or near copies, where chance explains "
            f"{format_percent(result.floor or 0)}. Verbatim: {copies.verbatim_count:,}."
        )
    if copies.duplicate_fraction > 0.99 and copies.verbatim_count:
        return "not judged", "The real samples repeat each other, so copies cannot be told apart."
    text = f"No sign of copying from {copies.training_count:,} real samples."
    if copies.verbatim_count:
        text += f" Chance can explain the verbatim matches ({copies.verbatim_count:,})."
    return result.grade, text


def _describe_omissions(report: Evaluation) -> Iterator[Finding]:
    if report.not_compared:
        names = join_names(report.not_compared, 10)
        yield "not judged", f"Not compared, since the generated table lacks them: {names}."
    if report.weighting and (count := report.weighting.zero_count):
        yield "not judged", f"Left out for a weight of 0: {count:,} of the real samples."
