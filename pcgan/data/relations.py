"""What holds in every row of a table: value sets, point masses, inequalities, linear relations.

Tables are float64 `[N, C]` arrays. A row with NaN in a column of a relation is ignored for that
relation. The work is bounded, so among hundreds of relations only the tightest are found.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]

_SAMPLE_ROW_COUNT = 4096  # searches use this many rows, and verify their results on all
_LOG_SIGNIFICANCE = math.log(1e-4)  # of finding any relation among independent columns
_MIN_VIOLATION_PROBABILITY = 0.01  # of an inequality, if its columns were independent
_MAX_INEQUALITY_CHECK_COUNT = 4096
_MAX_RESIDUAL_RATIO = 0.05  # residual_std of a tight relation over the std of its column
_MAX_BLOCK_SIZE = 256  # columns that are searched jointly
_MAX_POINT_MASS_COUNT = 16


@dataclass(frozen=True)
class Inequality:
    """x[lower] <= x[upper], or < if `is_strict`."""

    lower: int
    upper: int
    is_strict: bool

    def find_violations(self, values: Array) -> NDArray[np.bool_]:
        """Flag the rows of `[N, C]` values that break it. Rows with NaN do not."""
        lower, upper = values[:, self.lower], values[:, self.upper]
        return lower >= upper if self.is_strict else lower > upper

    def format_formula(self, names: Sequence[str]) -> str:
        return f"{names[self.upper]} {'>' if self.is_strict else '≥'} {names[self.lower]}"


@dataclass(frozen=True)
class LinearRelation:
    """x[column] = Σ coefficients[j] · x[j] + intercept + residual.

    The residual has a mean near 0. If `is_exact`, it is rounding error in every row.
    """

    column: int
    coefficients: dict[int, float]
    intercept: float
    residual_std: float
    is_exact: bool

    def predict_column(self, values: Array) -> Array:
        """Return the right-hand side without the residual, for each row of `[N, C]` values."""
        terms = (coefficient * values[:, j] for j, coefficient in self.coefficients.items())
        return sum(terms, np.zeros(len(values))) + self.intercept

    def compute_residual(self, values: Array) -> Array:
        """Return each row's residual, which is NaN where one of the columns is."""
        return values[:, self.column] - self.predict_column(values)

    def format_formula(self, names: Sequence[str]) -> str:
        """Format the equation, such as `total = 60 × hours + minutes`."""
        terms = [(coefficient, names[j]) for j, coefficient in self.coefficients.items()]
        formula = f"{names[self.column]} = {_format_sum([*terms, (self.intercept, None)])}"
        return formula if self.is_exact else f"{formula} ± {self.residual_std:.3g}"

    def format_difference(self, names: Sequence[str]) -> str:
        """Format the expression that equals intercept + residual, such as `end − start`."""
        terms = [(-coefficient, names[j]) for j, coefficient in self.coefficients.items()]
        return _format_sum([(1, names[self.column]), *terms])


def find_value_set(column: Array, max_count: int = 64) -> Array | None:
    """Return the sorted values of `column`, or None if further rows would likely add others.

    >>> find_value_set(np.tile([22.0, 11.0, np.nan], 20)), find_value_set(np.arange(60.0))
    (array([11., 22.]), None)
    """
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    # The fraction of rows with a unique value estimates the mass of unseen values (Good–Turing).
    is_closed = np.count_nonzero(counts == 1) <= counts.sum() / 200
    return values if is_closed and 0 < len(values) <= min(max_count, counts.sum() / 5) else None


def find_point_masses(column: Array) -> Array:
    """Return the sorted values that repeat far more than rounding explains, such as 0 or −999.

    A value qualifies if it is much more frequent than adjacent ones, or is far from all others.

    >>> find_point_masses(np.r_[np.arange(1.0, 100.0).repeat(9), np.zeros(200), np.full(9, -999)])
    array([-999.,    0.])
    """
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) < 3:
        return values[counts >= 5]
    indices = np.flatnonzero(counts >= max(5, counts.sum() / 1000))
    padded = np.pad(counts.astype(np.float64), 3, constant_values=np.nan)
    background = np.nanmedian(padded[np.add.outer(indices, [0, 1, 2, 4, 5, 6])], axis=1)
    # The square root of a Poisson count has a standard deviation of ½.
    margin = 0 if np.mean(counts > 1) < 0.02 else 1.5
    is_frequent = np.sqrt(counts[indices]) >= 2 * np.sqrt(background) + margin
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    spread = np.subtract(*np.quantile(values, [0.75, 0.25], method="nearest"))
    is_isolated = np.minimum(gaps[indices], gaps[indices + 1]) > 2 * spread
    indices = indices[is_frequent | is_isolated]
    largest = indices[np.argsort(-counts[indices], kind="stable")[:_MAX_POINT_MASS_COUNT]]
    return np.sort(values[largest])


def find_inequalities(values: Array) -> list[Inequality]:
    """Return the inequalities that every row obeys but independent columns would often break.

    Those that follow from the others are omitted, and the result has no cycle.

    >>> low, gap = np.random.default_rng(0).random((2, 100))
    >>> find_inequalities(np.c_[low + gap / 9, low, low + 5])
    [Inequality(lower=1, upper=0, is_strict=True)]
    """
    column_count = values.shape[1]
    # Row i is column i with those above it. A missing value interrupts an implication.
    reachable, implied = np.eye(column_count, dtype=bool), np.eye(column_count, dtype=bool)
    inequalities, check_count = [], 0
    max_log_chance = _LOG_SIGNIFICANCE - 2 * math.log(max(column_count, 1))
    for i, j in _list_ordered_pairs(_sample_rows(values)):
        if implied[i, j] or reachable[j, i]:
            continue
        if (check_count := check_count + 1) > _MAX_INEQUALITY_CHECK_COUNT:
            break
        lower, upper = values[:, i].copy(), values[:, j].copy()
        is_present = ~np.isnan(lower + upper)
        if (lower > upper).any() or not (lower < upper).any():
            continue
        probability, log_chance = _assess_order(lower[is_present], upper[is_present])
        if probability < _MIN_VIOLATION_PROBABILITY or log_chance > max_log_chance:
            continue
        inequalities.append(Inequality(i, j, not (lower == upper).any()))
        reachable[reachable[:, i]] |= reachable[j]
        below = [i] if np.isnan(lower).any() else np.flatnonzero(implied[:, i])
        implied[below] |= np.arange(column_count) == j if np.isnan(upper).any() else implied[j]
    return sorted(inequalities, key=lambda inequality: (inequality.lower, inequality.upper))


def _list_ordered_pairs(sample: Array) -> list[list[int]]:
    """Return `[lower, upper]` for overlapping columns that `sample` orders, nearest first."""
    ascending, counts = np.sort(sample, axis=0), (~np.isnan(sample)).sum(0)
    tail_counts = (counts * _MIN_VIOLATION_PROBABILITY / 2).astype(int)
    low, median, high = (
        np.take_along_axis(ascending, ranks[None], 0)[0]
        for ranks in (tail_counts, counts // 2, counts - 1 - tail_counts)
    )
    is_candidate = high[:, None] > low
    np.fill_diagonal(is_candidate, False)
    for row in sample[:8]:
        is_candidate &= ~(row[:, None] > row)
    pairs, start, budget = np.argwhere(is_candidate), 8, 2**27
    while len(pairs) and start < len(sample) and budget > 0:
        rows = sample[start : start + min(start, 1 + 2**22 // len(pairs))]
        start, budget = start + len(rows), budget - len(rows) * len(pairs)
        pairs = pairs[~(rows[:, pairs[:, 0]] > rows[:, pairs[:, 1]]).any(0)]
    means = np.where(np.isnan(sample), median, sample).mean(0)
    order = np.argsort(np.abs(means[pairs[:, 1]] - means[pairs[:, 0]]), kind="stable")
    result: list[list[int]] = pairs[order[: 2**20]].tolist()
    return result


def _assess_order(lower: Array, upper: Array) -> tuple[float, float]:
    """For shuffled rows, return P(one row has lower > upper) and log P(no row has)."""
    lower, upper = (np.sort(_sample_rows(column)) for column in (lower, upper))
    smaller_counts = np.searchsorted(upper, lower)
    # Partners are assigned from the largest `lower` down, so rank r chooses among r + 1 values.
    log_chance = np.log1p(-smaller_counts / np.arange(1, len(lower) + 1)).sum()
    return float(smaller_counts.mean() / len(lower)), float(log_chance)


def find_linear_relations(values: Array, max_term_count: int = 1024) -> list[LinearRelation]:
    """Return sparse relations that are exact, or leave under 5% of their column's spread.

    The inputs of a relation are free columns or the `column` of an earlier one. The search stops
    once the relations that it has tried have `max_term_count` columns in total.

    >>> hours, minutes = np.random.default_rng(0).integers(60, size=(2, 100))
    >>> [relation] = find_linear_relations(np.c_[minutes + 60 * hours, hours, minutes] * 1.0)
    >>> relation.format_formula(["total", "hours", "minutes"])
    'total = 60 × hours + minutes'
    """
    sample = _sample_rows(values)
    median = np.take_along_axis(np.sort(sample, 0), (~np.isnan(sample)).sum(0)[None] // 2, 0)
    # Columns that are constant except in a few rows are proportional by chance.
    free = set(np.flatnonzero((np.abs(sample - median) > 0).sum(0) >= 10).tolist())
    relations, term_count = [], 0
    for block in _list_blocks(sample, sorted(free)):
        block = [j for j in block if j in free]
        rows = _drop_incomplete_rows(sample[:, block])
        if len(block) < 2 or len(rows) < _get_min_row_count(len(block)):
            continue
        factor = np.asarray(np.linalg.qr(_normalize_columns(rows), mode="r"))
        targets = {j for j, column in zip(block, factor.T, strict=True) if column.any()}
        while targets & free and term_count < max_term_count:
            indices = [i for i, j in enumerate(block) if j in free]
            is_target = np.array([block[i] in targets for i in indices])
            if not (support := _find_support(factor[:, indices], is_target, len(rows))):
                break
            columns = [block[indices[i]] for i in support]
            term_count += len(columns)
            if relation := _fit_relation(values, columns):
                relations.append(relation)
                free.remove(relation.column)
            else:
                targets.remove(columns[0])
    # A relation's column is no input of those found later, so the reverse order is triangular.
    return relations[::-1]


def _list_blocks(sample: Array, columns: list[int]) -> Iterator[list[int]]:
    """Yield sets of columns to search jointly, each with enough complete rows."""
    by_missing_count = sorted(columns, key=np.isnan(sample).sum(0).__getitem__)
    row_counts = np.logical_and.accumulate(~np.isnan(sample[:, by_missing_count]), 1).sum(0)
    size = sum(count >= _get_min_row_count(i + 1) for i, count in enumerate(row_counts))
    if size < len(columns) or size > _MAX_BLOCK_SIZE:
        for block in _list_correlated_blocks(sample[:1024, columns]):
            yield sorted(columns[i] for i in block)
    yield sorted(by_missing_count[: min(size, _MAX_BLOCK_SIZE)])


def _list_correlated_blocks(sample: Array) -> Iterator[list[int]]:
    """For the most correlated columns, yield each with its best predictors (matching pursuit)."""
    normalized = _normalize_columns(sample).astype(np.float32)
    strength = np.empty(sample.shape[1])
    for start in range(0, len(strength), 1024):
        correlation = np.abs(normalized[:, start : start + 1024].T @ normalized)
        np.fill_diagonal(correlation[:, start:], 0)
        strength[start : start + 1024] = correlation.max(1)
    for target in np.argsort(-strength)[: min(128, np.count_nonzero(strength > 0.3))].tolist():
        block, residual = [target], normalized[:, target].copy()
        for _ in range(6):
            scores = np.abs(residual @ normalized)
            scores[block] = -1
            extended = [*block, int(scores.argmax())]
            is_complete = ~np.isnan(sample[:, extended]).any(1)
            if scores.max() <= 0 or is_complete.sum() < _get_min_row_count(len(extended)):
                break
            block, rows = extended, _normalize_columns(sample[:, extended][is_complete])
            error = rows[:, 0] - rows[:, 1:] @ np.linalg.lstsq(rows[:, 1:], rows[:, 0])[0]
            residual[:], residual[is_complete] = 0, error
        yield block


def _find_support(factor: Array, is_target: NDArray[np.bool_], row_count: int) -> list[int]:
    """Return the most predictable target followed by few predictors, or [] if none is tight.

    `factor` has the inner products of the centered columns of unit norm.
    """
    gram = factor.T @ factor + 1e-12 * np.eye(factor.shape[1])
    variances = np.where(is_target, 1 / np.linalg.inv(gram).diagonal(), np.inf)
    target = int(variances.argmin())
    if variances[target] > _MAX_RESIDUAL_RATIO**2:
        return []
    min_gain = 1.3 + 20 / row_count  # the factor by which a term must lower the residual variance
    remainder, inputs = factor.copy(), list[int]()
    while (variance := float(np.square(remainder[:, target]).sum())) > 1e-26:
        norms = np.square(remainder).sum(0)
        gains = np.square(remainder[:, target] @ remainder) / np.maximum(norms, 1e-24)
        gains[[target, *inputs]] = 0
        best = int(gains.argmax())
        is_minor = variance < min_gain * (variance - gains[best])
        if not gains[best] or (is_minor and variance < min_gain * variances[target]):
            break
        inputs.append(best)
        direction = remainder[:, best] / math.sqrt(norms[best])
        remainder -= np.outer(direction, direction @ remainder)
    max_variance = max(min_gain * variance, 1e-26)
    while len(inputs) > 1:
        inverse = np.linalg.pinv(factor[:, inputs])
        costs = np.square(inverse @ factor[:, target]) / np.square(inverse).sum(1)
        if (variance := variance + costs.min()) > max_variance:
            break
        del inputs[costs.argmin()]
    return [target, *inputs]


def _fit_relation(values: Array, columns: list[int]) -> LinearRelation | None:
    """Fit the relation among `columns`, or return None if it is not tight in all rows."""
    table = _drop_incomplete_rows(values[:, columns])
    sample = _sample_rows(table)
    if len(columns) < 2 or not np.ptp(sample, axis=0).all():
        return None
    is_integer = (table == table.round()).all(0)
    target = _select_target(sample, is_integer, columns)
    inputs = sorted(set(range(len(columns))) - {target}, key=columns.__getitem__)
    rounding = np.stack([_estimate_rounding_error(column) for column in table.T], 1)
    slopes = _fit_slopes(sample[:, inputs], sample[:, target])
    residual = table[:, target] - table[:, inputs] @ slopes
    tolerance = rounding[:, target] + rounding[:, inputs] @ np.abs(slopes)
    intercept = _snap_number(residual.mean(), max(0.2 * residual.std(), tolerance.mean()))
    if is_integer.all() and np.array_equal(slopes, slopes.round()):
        intercept = float(round(intercept))
    is_exact = bool((np.abs(residual - intercept) <= tolerance).all())
    ratio = max(residual.std() / table[:, target].std(), 1e-16)
    log_chance = (len(table) - len(columns)) * math.log(ratio)
    if log_chance + len(columns) * math.log(values.shape[1]) > _LOG_SIGNIFICANCE:
        return None
    if not is_exact and not _is_tight(table[:, target], residual):
        return None
    coefficients = {columns[i]: float(slope) for i, slope in zip(inputs, slopes, strict=True)}
    return LinearRelation(columns[target], coefficients, intercept, float(residual.std()), is_exact)


def _select_target(sample: Array, is_integer: NDArray[np.bool_], columns: list[int]) -> int:
    """Return the index of the column to solve for, so that the formula is simple and stable."""
    normalized = _normalize_columns(sample)
    slopes = np.linalg.lstsq(normalized[:, 1:], normalized[:, 0])[0]
    contributions = np.abs(np.r_[1, slopes])
    residual_ratio = np.linalg.norm(normalized[:, 0] - normalized[:, 1:] @ slopes)
    weights = np.r_[-1, slopes] / sample.std(0)

    def rank_target(i: int) -> tuple[float, ...]:
        ratios = -weights / weights[i]
        is_whole = np.abs(ratios - ratios.round()) <= 0.02 * np.minimum(np.abs(ratios), 1)
        is_large = contributions[i] >= 0.3 * contributions.max()
        offset = -sample.mean(0) @ ratios
        return (
            residual_ratio <= (_MAX_RESIDUAL_RATIO if is_large else 1e-9) * contributions[i],
            not is_integer[i] or bool((is_whole & is_integer).all()),
            is_large,
            int((ratios > 0).sum()),
            offset > 0.5 * residual_ratio / abs(weights[i]) + 1e-9 * np.abs(sample[:, i]).mean(),
            columns[i],
        )

    return max(np.flatnonzero(weights).tolist(), key=rank_target)


def _fit_slopes(inputs: Array, target: Array) -> Array:
    """Solve least squares, snapping each slope in turn and adjusting the others to it."""
    scale, centered = inputs.std(0), target - target.mean()
    standardized = (inputs - inputs.mean(0)) / scale
    inverse = np.linalg.pinv(standardized)
    slopes, covariance = inverse @ centered, inverse @ inverse.T
    slopes += inverse @ (centered - standardized @ slopes)  # iterative refinement
    noise = max((centered - standardized @ slopes).std(), 1e-13 * target.std())
    # A slope may move by 4 standard errors, or until the residual's std grows by 2%.
    allowance = noise * max(4, 0.2 * math.sqrt(len(target)))
    snapped = np.empty(len(slopes))
    for i in np.argsort(-np.abs(slopes)):
        variance = max(covariance[i, i], 1e-300)
        snapped[i] = _snap_number(slopes[i] / scale[i], allowance * math.sqrt(variance) / scale[i])
        slopes += covariance[i] / variance * (snapped[i] * scale[i] - slopes[i])
        covariance -= np.outer(covariance[i], covariance[i] / variance)
    return snapped


def _snap_number(value: float, tolerance: float) -> float:
    """Return the simplest number within `tolerance` of `value`."""
    rounded = [float(f"{value:.{digits}g}") for digits in range(1, 13)]
    reciprocal = [1 / round(1 / value)] if 1e-5 < abs(value) < 1 else []
    fractions = [round(value * denominator) / denominator for denominator in (3, 9, 6, 7, 12)]
    candidates = [0, rounded[0], round(value), rounded[1], *reciprocal, *fractions, *rounded[2:]]
    return float(next((x for x in candidates if abs(x - value) <= tolerance), value))


def _estimate_rounding_error(column: Array) -> Array:
    """Return a bound for each value, from its floating-point type and its number of decimals."""
    sample = _sample_rows(column)
    magnitudes: Array = np.abs(column) + np.median(np.abs(sample))
    if np.array_equal(sample, sample.round()):
        return 4e-16 * magnitudes
    is_single = np.abs(sample).max() < 1e38 and np.array_equal(sample, sample.astype(np.float32))
    error = magnitudes * (2e-7 if is_single else 1e-13)
    for decimals in range(1, 13):
        if np.array_equal(sample, sample.round(decimals)):
            # A coarse step is part of the data, and a residual of that size is not rounding.
            is_fine = decimals > 2 and 10.0**-decimals <= 1e-4 * sample.std()
            return error + is_fine * 0.501 * 10.0**-decimals
    return error


def _is_tight(target: Array, residual: Array) -> bool:
    """Whether `residual` is small also without the outliers and sentinels that inflate `target`."""
    if residual.std() > _MAX_RESIDUAL_RATIO * target.std():
        return False
    is_bulk = np.ones(len(target), bool)
    if find_value_set(target) is None:
        is_bulk = ~np.isin(target, find_point_masses(target))
    if is_bulk.sum() < 10:
        return False
    low, high = np.quantile(target[is_bulk], [0.02, 0.98])
    is_bulk &= (low <= target) & (target <= high)
    return bool(residual[is_bulk].std() < 2 * _MAX_RESIDUAL_RATIO * target[is_bulk].std())


def _get_min_row_count(column_count: int) -> int:
    return 2 * column_count + 10


def _sample_rows(values: Array) -> Array:
    """Return a fixed random subset of the rows, shuffled, since files are often sorted."""
    count = min(len(values), _SAMPLE_ROW_COUNT)
    return values[np.random.default_rng(0).choice(len(values), count, replace=False)]


def _drop_incomplete_rows(values: Array) -> Array:
    return values[~np.isnan(values).any(1)]


def _normalize_columns(values: Array) -> Array:
    """Center each column and scale it to unit norm. NaN and constant columns become 0."""
    is_present = ~np.isnan(values)
    shifted = np.where(is_present, values - np.fmax.reduce(values, 0), 0)
    centered = np.where(is_present, shifted - shifted.sum(0) / np.maximum(is_present.sum(0), 1), 0)
    norms = np.linalg.norm(centered, axis=0)
    return np.asarray(centered / np.where(norms > 0, norms, 1))


def _format_sum(terms: Sequence[tuple[float, str | None]]) -> str:
    """Format (coefficient, name) pairs. The name of a constant term is None."""
    text = ""
    for coefficient, name in terms:
        factors = [f"{abs(coefficient):.10g}"] if name is None or abs(coefficient) != 1 else []
        factors += [] if name is None else [name]
        if coefficient:
            text += f" {'−' if coefficient < 0 else '+'} {' × '.join(factors)}"
    return text[3:] if text.startswith(" +") else "−" + text[3:]
