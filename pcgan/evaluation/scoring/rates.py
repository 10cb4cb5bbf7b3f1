"""Fisher's exact test of whether an event is as frequent in generated samples as in real ones.

It holds for any distribution of the data.
"""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pcgan.evaluation.scoring.values import Array

EventKind: TypeAlias = Literal[
    "undefined",
    "missing",
    "outlier",
    "value",
    "combination",
    "equation",
    "inequality",
    "range",
    "frequency",
    "spread",
    "tail",
]


@dataclass(frozen=True)
class RateTest:
    kind: EventKind
    statistic: str
    description: str  # of the event, or of the relation that it breaks
    real_rate: float
    fake_rate: float
    fake_hit_count: int
    log_p_value: float  # adjusted for the choice among the events of this kind and statistic


def compute_log_p_value(
    real_hits: ArrayLike, real_count: ArrayLike, fake_hits: ArrayLike, fake_count: ArrayLike
) -> Array:
    """Return log P(at least `fake_hits` of all hits are generated), if both rates are equal.

    The hypergeometric tail is bounded by a geometric series, which is tight where it is small and
    takes fractional counts.

    >>> round(float(np.exp(compute_log_p_value(0, 10, 3, 10))), 4)
    0.1053
    """
    from scipy.special import gammaln

    def compute_log_binomial(n: Array, k: Array) -> Array:
        return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))

    a, n, k, m = (np.asarray(x, np.float64) for x in (real_hits, real_count, fake_hits, fake_count))
    first_term = compute_log_binomial(n, a) + compute_log_binomial(m, k)
    first_term -= compute_log_binomial(n + m, a + k)
    ratio = a * (m - k) / ((k + 1) * (n - a + 1))
    bound = first_term - np.log1p(-np.minimum(ratio, 1 - 1e-12))
    return np.where(k * n > a * m, np.minimum(bound, 0), 0)


def compute_two_sided_log_p_value(
    real_hits: ArrayLike, real_count: ArrayLike, fake_hits: ArrayLike, fake_count: ArrayLike
) -> Array:
    excess = compute_log_p_value(real_hits, real_count, fake_hits, fake_count)
    deficit = compute_log_p_value(fake_hits, fake_count, real_hits, real_count)
    return np.asarray(np.minimum(excess, deficit) + math.log(2))
