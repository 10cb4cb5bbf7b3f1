"""Scoring a generator on the rows that it was not trained on."""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from pcgan.errors import InputError
from pcgan.evaluation import (
    MIN_SAMPLE_COUNT,
    Report,
    Scorer,
    compute_classifier_auc,
    evaluate,
    find_copies,
)
from pcgan.models.generator import Generator
from pcgan.models.refiner import RefinedMixture
from pcgan.training.features import FeatureExtractor
from pcgan.training.split import DataSplit, Indices

_MIN_RELATIVE_RANGE = 1e-3  # of a generated signal, or it counts as constant
_SAMPLE_COUNT, _MIXTURE_SAMPLE_COUNT = 2000, 10_000
_EXTRA_V_C_WEIGHT = 3
_MAX_MEMORIZED_ROWS = 4000  # the default networks are too small to memorise more


def has_extended_validation(generator: nn.Module) -> bool:
    """Whether it is a mixture. One with `pairs` is from a run whose stored scores lack that."""
    network = generator.network
    return isinstance(network, RefinedMixture) and not network.mixture.pairs.numel()


class Validator:
    """Ranks generators on the validation rows, and reports on the test rows.

    Attributes:
        early_steps: When a base model may be at its best: at once, or before it memorises rows.
    """

    def __init__(self, split: DataSplit, features: FeatureExtractor) -> None:
        self.split, self.statistics = split, features.statistics.statistics
        self.training_data = split.data.subset(split.get_fit_indices())
        self.can_memorize = split.training_count <= _MAX_MEMORIZED_ROWS
        self.early_steps = (1, 64, 128, 256, 512) if self.can_memorize else (1,)

    def compute_score(self, generator: nn.Module) -> float:
        """`Scorer.mismatch`, with the same noise at every call so that scores are comparable.

        A mixture starts so close to the data that the validation rows' noise would hide what
        training does, so training rows join them. Copies of those would score well, so they are
        heavily penalised.
        """
        if is_mixture := has_extended_validation(generator):
            indices, scorer, count = (
                self._extended_rows,
                self._extended_scorer,
                _MIXTURE_SAMPLE_COUNT,
            )
        else:
            indices, scorer, count = self.split.validation, self._scorer, _SAMPLE_COUNT
        fake, _ = self._generate_samples(generator, indices, count)
        score = scorer.mismatch(fake)
        if is_mixture and math.isfinite(score):  # matching the statistics is what training is for
            score += _EXTRA_V_C_WEIGHT * scorer(fake).v_c
        if not self.can_memorize or math.isinf(score):
            return score
        rng = np.random.default_rng(self.split.seed)
        copies = find_copies(self.training_data, scorer.align_columns(fake), rng).share
        excess = copies.value - (copies.floor or 0) - (copies.error or 0)
        return score * (1 + 10 * max(excess, 0))

    def score_samples(self, fake: NDArray[Any], by_classifier: bool) -> float:
        """For a refiner, which is too small to memorise, so that training rows may take part.

        The classifier sees the harm that matching a statistic can do to the others.
        """
        if not by_classifier:
            return self._extended_scorer.mismatch(fake)
        indices = self._extended_rows[:: max(1, len(self._extended_rows) // (2 * len(fake)))]
        real, weights = self.split.data.subset(indices), self._get_weights(indices)
        try:
            return compute_classifier_auc(real, fake, sample_weight=weights)
        except InputError:  # the samples are not finite
            return math.inf

    def has_collapsed(self, generator: nn.Module) -> bool:
        """Whether every generated signal is constant."""
        indices = self.split.validation[:64]
        fake, _ = self._generate_samples(generator, indices, len(indices))
        real = self.split.data[indices]
        # The support restores the data's constant positions, whatever the network gives.
        is_varying = np.ptp(real, axis=0).reshape(-1, real.shape[-1]).all(0)
        fake_range = np.ptp(fake[..., is_varying] if is_varying.any() else fake, axis=-1).max()
        return bool(fake_range <= _MIN_RELATIVE_RANGE * np.ptp(real, axis=-1).mean())

    def create_report(self, generator: nn.Module, history: Mapping[str, Sequence[float]]) -> Report:
        test, condition = self.split.test, self.split.condition
        fake, indices = self._generate_samples(generator, test, 20_000)
        return evaluate(
            self.split.data.subset(test),
            fake,
            self.statistics,
            condition=condition and (condition.subset(test), condition.subset(indices)),
            sample_weight=self._get_weights(test),
            training=self.training_data,
            history=history,
            seed=self.split.seed % 2**32,
        )

    @cached_property
    def _scorer(self) -> Scorer:
        return self._create_scorer(self.split.validation)

    @cached_property
    def _extended_rows(self) -> Indices:
        count = min(_MIXTURE_SAMPLE_COUNT, self.split.max_subset_rows // 2)
        training = self.split.subsample(count - len(self.split.validation))
        return np.union1d(self.split.validation, training)

    @cached_property
    def _extended_scorer(self) -> Scorer:
        return self._create_scorer(self._extended_rows)

    def _create_scorer(self, indices: Indices) -> Scorer:
        weights = self._get_weights(indices)
        return Scorer(self.split.data.subset(indices), self.statistics, sample_weight=weights)

    def _get_weights(self, indices: Indices) -> NDArray[np.float64] | None:
        """The held-out rows' weights, capped if too few rows would count for a comparison."""
        if self.split.weights is None:
            return None
        weights = self.split.weights[indices]
        cap = weights.max()
        while np.minimum(weights / cap, 1).sum() < MIN_SAMPLE_COUNT and cap > weights.min():
            cap /= 1.5
        if cap < weights.max() and indices is self.split.test:
            warnings.warn(
                f"a few of the {len(indices)} held-out rows have most of sample_weight, so the "
                f"report caps it at {cap:.3g}; evaluate on more rows for the exact distribution",
                stacklevel=4,
            )
        return weights.clip(max=float(cap))

    def _generate_samples(
        self, generator: nn.Module, indices: Indices, count: int
    ) -> tuple[NDArray[Any], Indices]:
        """About `count` samples, for the rows' conditions in proportion, and the row of each."""
        count = min(count, self.split.max_subset_rows, max(8 * len(indices), 1000))
        indices = self.split.apply_weights(np.tile(indices, max(1, count // len(indices))))
        rng = torch.Generator().manual_seed(self.split.seed)
        condition = self.split.get_condition(indices)
        chunks = cast(Generator, generator).sample_chunks(len(indices), rng, condition)
        return np.concatenate(list(chunks)), indices
