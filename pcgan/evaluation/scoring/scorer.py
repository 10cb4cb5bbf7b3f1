"""The four metrics of the pcGAN paper."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pcgan.data import Dataset, Kind, as_dataset
from pcgan.errors import InputError, format_names
from pcgan.evaluation.scoring import histograms
from pcgan.evaluation.scoring.categories import embed_rows
from pcgan.evaluation.scoring.features import ICECUBE, select_features
from pcgan.evaluation.scoring.frechet import Moments, compute_frechet, compute_moments
from pcgan.evaluation.scoring.manifold import NEIGHBOR_COUNT, Manifold, compute_f1
from pcgan.evaluation.scoring.marginals import Marginals
from pcgan.evaluation.scoring.values import Array, StatisticValues
from pcgan.evaluation.scoring.weights import draw_unweighted_rows, parse_sample_weight
from pcgan.stats import Statistics, StatisticSet, columns

MIN_SAMPLE_COUNT = NEIGHBOR_COUNT + 1
_PAPER_F1_SAMPLE_COUNT = 20_000


@dataclass(frozen=True)
class Scores:
    frechet: float  # d_F², between means and covariances, in the data's units squared
    f1: float  # the harmonic mean of precision and recall on the features; 1 is best
    v_c: float  # the mean histogram distance of the statistics, from 0 to 2
    v_f: float  # the same for the features


class Measurements(NamedTuple):
    """What the scores need of one set of samples."""

    data: Dataset
    statistics: StatisticValues
    features: StatisticValues
    columns: StatisticValues | None  # of a table
    numeric: Dataset  # `data` without categories, and with the real mean for a missing value


class Scorer:
    """Scores any number of generated sets against real data, which is evaluated only once.

    Args:
        real: Samples along the first axis, as an array, a tensor or a `Dataset`.
        statistics: The matched statistics, for V_c. By default, the built-in ones for `kind`.
        features: Those of F1 and V_f: statistics, or `"icecube"`. By default, those for `kind`.
        paper: Use the conventions behind the paper's tables instead of its equations.
        kind: Overrides the inferred kind of data.
        sample_weight: One weight of at least 0 for each real sample.

    Attributes:
        real: The real samples of positive weight, which are the `used_rows` of those given.
        weight: Their weights, or None if all are equal.
        unweighted_rows: Rows of `real` that follow the weighted distribution without weights.

    >>> from pcgan.data import waves
    >>> scorer = Scorer(waves(500, seed=0))
    >>> scorer(waves(500, seed=1)).f1 > 0.95 > 0.05 > scorer(3 * waves(500, seed=1)).f1
    True
    """

    def __init__(
        self,
        real: Any,
        statistics: Statistics | None = None,
        *,
        features: Statistics | None = None,
        paper: bool = False,
        kind: Kind | None = None,
        sample_weight: Any = None,
    ) -> None:
        self.real, self.paper = as_scorable(real, "the real data", kind), paper
        self._set_weights(sample_weight)
        self._marginals: list[Marginals] = []
        statistics = self.real.default_statistics if statistics is None else statistics
        self.statistics = self._get_marginals(StatisticSet(statistics, self.real.columns))
        self.features = self._get_marginals(select_features(self.real, features))
        self.columns = None
        if self.real.kind == "table":
            self.columns = self._get_marginals(StatisticSet(columns, self.real.columns))
        self.real_values = self._group_values(
            self.real, {each: each.real for each in self._marginals}
        )
        self.statistic_edges = histograms.compute_central_edges(self.statistics.real)
        self.feature_edges = histograms.compute_edges(*self.features.real.bounds)
        if paper and (features == ICECUBE or (features is None and self.real.kind == "signal")):
            is_energy = [name.startswith("energy") for name in self.features.names]
            max_energy = 3000 if features == ICECUBE else 15_000
            if (self.features.real.bounds[0, is_energy] > max_energy).any():
                raise InputError(
                    f"--paper bins energy from 0 to {max_energy:,}, but every signal of "
                    f"{self.real.source} has more; omit --paper"
                )
            self.feature_edges[is_energy] = np.linspace(0, max_energy, histograms.BIN_COUNT + 1)

    def __call__(self, fake: Any) -> Scores:
        return self._compute_scores(self.measure(self.align_columns(fake)))

    def mismatch(self, fake: Any) -> float:
        """One dimensionless number to rank checkpoints by: V_c + V_f + (1 − F1) + d_F / √Tr Σ.

        Lower is better. The last term is capped at 0.25, since one outlier can dominate it. Twice
        the fraction of samples with a statistic that is undefined only on generated data is added.
        Samples that cannot be scored because of NaN or infinity give infinity.
        """
        fake = self.align_columns(fake)
        try:
            values = self.measure(fake)
        except InputError:
            return math.inf
        is_complete = self.statistics.real.defined_counts == len(self.real)
        is_undefined = np.isnan(values.statistics.array[is_complete]).any(0)
        if np.count_nonzero(~is_undefined) < MIN_SAMPLE_COUNT:
            return math.inf
        scores = self._compute_scores(values)
        frechet = math.sqrt(scores.frechet / self.frechet_scale) if self.frechet_scale > 0 else 0
        score = scores.v_c + scores.v_f + (1 - scores.f1) + min(frechet, 0.25)
        return score + 2 * float(is_undefined.mean())

    def measure(self, fake: Dataset) -> Measurements:
        """Evaluate the statistics and the features of samples from `align_columns`."""
        return self._group_values(fake, {each: each.measure(fake) for each in self._marginals})

    def align_columns(self, samples: Any, source: str = "the generated data") -> Dataset:
        """Return `samples` as a data set with the real data's shape, kind and column order."""
        real, data = self.real, as_scorable(samples, source)
        data = replace(data, kind=real.kind)  # which decides whether NaN is a missing value
        if real.columns and data.columns and real.columns != data.columns:
            if missing := [name for name in real.columns if name not in data.columns]:
                raise InputError(
                    f"{data.source} lacks the columns {format_names(missing)} of {real.source}; "
                    "select the common ones with --columns"
                )
            data = data.select(real.columns)
        if {real.shape[1:], data.shape[1:]} == {(), (1,)}:  # a CSV cannot distinguish these
            values = data[:].reshape(-1, *real.shape[1:])
            data = as_dataset(values, source=data.source, formats=data.formats)
        if data.shape[1:] != real.shape[1:]:
            raise InputError(
                f"samples have shape {list(real.shape[1:])} in {real.source} but "
                f"{list(data.shape[1:])} in {data.source}; they must agree (see --columns)"
            )
        return replace(data, kind=real.kind).recode(real.formats)

    @cached_property
    def moments(self) -> Moments:
        return compute_moments(self.real_values.numeric, self.weight)

    @cached_property
    def frechet_scale(self) -> float:
        """Tr Σ of the real data, in the convention of d_F²."""
        return self.moments.variance * (self.moments.dimension if self.paper else 1)

    @cached_property
    def real_manifold(self) -> Manifold:
        return self.build_manifold(self.features.real.array[:, self.unweighted_rows])

    def compute_frechet(self, fake: Dataset) -> float:
        return compute_frechet(self.moments, compute_moments(fake), paper=self.paper)

    def compute_precision_recall(self, fake_features: StatisticValues) -> tuple[float, float]:
        return self.real_manifold.compute_precision_recall(self.build_manifold(fake_features.array))

    def build_manifold(self, features: Array) -> Manifold:
        """Standardize `[F, N]` features as the convention requires, and build their manifold."""
        if self.paper:
            features = features[:, :_PAPER_F1_SAMPLE_COUNT]
            own = StatisticValues(self.features.names, features)
            mean, scale = np.where(np.equal(*own.bounds), own.bounds * [[1], [0]], own.moments)
        else:
            count, max_count = features.shape[1], 1_000_000 if len(features) <= 10 else 100_000
            indices = np.linspace(0, count, min(count, max_count), endpoint=False, dtype=int)
            features, mean, scale = (
                features[:, indices],
                self.features.mean,
                self.features.std.copy(),
            )
            # A feature that is constant in the real data has only the generated set's scale.
            for i in np.flatnonzero(self.features.is_constant):
                scale[i] = np.nan_to_num(np.abs(features[i] - mean[i])).mean()
        is_categorical = self.features.real.is_categorical
        return Manifold(embed_rows(features.T, mean, np.where(scale > 0, scale, 1), is_categorical))

    def _set_weights(self, sample_weight: Any) -> None:
        self.used_rows, self.weight = np.arange(len(self.real)), None
        if sample_weight is not None:
            weight = parse_sample_weight(sample_weight, len(self.real))
            self.used_rows = np.flatnonzero(weight)
            self.real, weight = self.real.subset(self.used_rows), weight[self.used_rows]
            self.weight = None if (weight == 1).all() else weight
        self.unweighted_rows = np.arange(len(self.real))
        if self.weight is not None:
            self.unweighted_rows = draw_unweighted_rows(self.weight)
        if (count := len(self.unweighted_rows)) < MIN_SAMPLE_COUNT:
            raise InputError(
                f"sample_weight makes {self.real.source} equivalent to {count} unweighted samples; "
                f"pass at least {MIN_SAMPLE_COUNT}, with more rows or more even weights"
            )

    def _get_marginals(self, statistics: StatisticSet) -> Marginals:
        """A table's columns are often its statistics and its features, and are measured once."""
        functions = list(statistics.functions.items())
        for marginals in self._marginals if functions == [("columns", columns)] else ():
            if list(marginals.statistics.functions.items()) == functions:
                return marginals
        self._marginals.append(Marginals(self.real, statistics, self.weight))
        return self._marginals[-1]

    def _group_values(
        self, data: Dataset, values: dict[Marginals, StatisticValues]
    ) -> Measurements:
        table, numeric = None if self.columns is None else values[self.columns], data
        if self.columns and table and (table.has_undefined or table.is_categorical.any()):
            rows = np.where(np.isnan(table.array.T), self.columns.mean, table.array.T)
            rows[:, table.is_categorical] = 0
            numeric = as_dataset(np.ascontiguousarray(rows), kind="table")
        return Measurements(data, values[self.statistics], values[self.features], table, numeric)

    def _compute_scores(self, fake: Measurements) -> Scores:
        return Scores(
            frechet=self.compute_frechet(fake.numeric),
            f1=compute_f1(*self.compute_precision_recall(fake.features)),
            v_c=self._compute_v(self.statistics.real, fake.statistics, self.statistic_edges),
            v_f=self._compute_v(self.features.real, fake.features, self.feature_edges),
        )

    def _compute_v(self, real: StatisticValues, fake: StatisticValues, edges: Array) -> float:
        real, fake, edges = histograms.bin_categories(real, fake, edges)
        counts = (histograms.count_bins(values, edges) for values in (real, fake))
        distances = histograms.compute_distance(*counts, paper=self.paper)
        informative = histograms.find_informative(real, fake)
        return float(distances[informative].sum() / max(1, len(informative)))


def metrics(
    real: Any,
    fake: Any,
    statistics: Statistics | None = None,
    *,
    features: Statistics | None = None,
    paper: bool = False,
    kind: Kind | None = None,
    sample_weight: Any = None,
) -> Scores:
    """The four metrics alone, without floors or a report. The arguments are those of `Scorer`."""
    scorer = Scorer(
        real, statistics, features=features, paper=paper, kind=kind, sample_weight=sample_weight
    )
    return scorer(fake)


def as_scorable(samples: Any, source: str, kind: Kind | None = None) -> Dataset:
    data = as_dataset(samples, kind=kind, source=source)
    if len(data) < MIN_SAMPLE_COUNT:
        raise InputError(f"{data.source} has {len(data)} samples; pass at least {MIN_SAMPLE_COUNT}")
    return data
