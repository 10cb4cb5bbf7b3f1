"""The maximum mean discrepancy (Gretton et al. 2012) of each statistic, in linear memory."""

import math
from collections.abc import Sequence
from typing import Self, get_args

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pcgan.errors import InputError, require_choice
from pcgan.loss.chunks import Rows
from pcgan.loss.density import kde
from pcgan.loss.extractor import StatisticExtractor
from pcgan.loss.statistics_loss import Method, StatisticsLoss
from pcgan.loss.summary import DataSummary
from pcgan.loss.two_sample import TwoSampleLoss
from pcgan.stats import Statistics
from pcgan_kernels import BACKENDS, Backend
from pcgan_kernels.reference import compute_weighted_mean

# In bandwidths. With these, the grid's sums are the sums over pairs to about 1e-8.
_KERNEL_RADIUS = 6.0
_STEP = 0.5
_PEAK = 1 / math.sqrt(2 * math.pi)


class MMDLoss(TwoSampleLoss):
    """The MMD between each statistic of M generated samples y and of N real ones x.

    With K the normal density of width σ = σ₀σₛ, summed over the `scales` σ₀,

        l = Σ K(yₘ − yₘ′) / (M (M − 1)) − 2 Σ K(yₘ − xₙ) / (M N),    m ≠ m′.

    `method="paper"` is this, Eq. 16 of Pilar and Wahlström, weighted as in `StatisticsLoss`.
    The default adds the term in x alone, so that a perfect batch scores 0 on average, divides by
    K(0), so that units do not matter, and takes the mean over the statistics.

    No pairs are formed. K is the convolution of two normal densities of width σ/√2, so each sum
    is the integral of a product of two kernel density estimates. Build it with `fit`.

    >>> real = torch.randn(1000, 3)
    >>> match = MMDLoss.fit(real, scales=(1, 2, 5))
    >>> bool(match(real[:256]) < 0.1 < match(real[:256] + 1))
    True
    """

    def __init__(
        self,
        extractor: StatisticExtractor,
        summary: DataSummary,
        bandwidth: Tensor,
        scales: Sequence[float],
        method: Method,
        backend: Backend,
    ) -> None:
        super().__init__(extractor, summary, summary.sample.values.median(0).values, bandwidth)
        self.scales, self.method, self.backend = tuple(scales), method, backend

    @classmethod
    def fit(
        cls,
        real: Rows,
        statistics: Statistics | None = None,
        *,
        scales: float | Sequence[float] = 1.0,
        method: Method = "robust",
        bandwidth: Tensor | ArrayLike | None = None,
        batch_size: int = 256,
        backend: Backend = "auto",
        seed: int = 0,
    ) -> Self:
        """Fits the loss. `real` and `statistics` are those of `StatisticsLoss.fit`.

        Args:
            scales: One σ₀ or several.
            bandwidth: σₛ, for all statistics or for each, in their units. By default a quarter of
                their spread; under `method="paper"`, what its search finds for `batch_size`.
        """
        require_choice("method", method, get_args(Method))
        require_choice("backend", backend, BACKENDS)
        scales = [scales] if isinstance(scales, int | float) else list(scales)
        if not scales or not all(0 < scale < math.inf for scale in scales):
            raise InputError(f"scales is {scales}; give one or more positive numbers")
        extractor, data = StatisticExtractor.fit(
            real, statistics, False, torch.Generator().manual_seed(seed)
        )
        summary = data.summary
        widths = extractor.parse_bandwidth(bandwidth)
        if widths is None and method == "paper":
            widths = StatisticsLoss.fit(
                summary.sample.values,
                method=method,
                batch_size=batch_size,
                backend=backend,
                seed=seed,
            ).bandwidth
        elif widths is None:
            widths = summary.estimate_location()[1] / 4
        return cls(extractor, summary, widths, scales, method, backend)

    def forward(self, fake: Tensor, real: Tensor | None = None) -> Tensor:
        """The loss of `fake` against the batch `real`, or else against one drawn from the data."""
        y = self.standardize_batch(fake)
        x = self.get_real_batch(y, real)
        if min(len(y), len(x)) < 2:
            raise InputError(
                f"fake has {len(y)} samples and real {len(x)}; the MMD needs at least 2"
            )
        values = torch.cat([y, x]).to(self.unit.dtype)
        distances = torch.stack(
            [self._compute_mmd(values / scale, len(y), scale) for scale in self.scales]
        ).sum(0)
        if self.method == "robust":
            return distances.mean().to(y.dtype)
        return compute_weighted_mean(distances / self.unit, detach=False).to(y.dtype)

    def _compute_mmd(self, values: Tensor, fake_count: int, scale: float) -> Tensor:
        """Each statistic's l, for the generated values and then the real ones, in units of σ."""
        z, span = _compress_gaps(values)
        node_count = math.ceil((span + _KERNEL_RADIUS) / _STEP) + 1
        low = -_KERNEL_RADIUS / 2
        high = low + (node_count - 1) * _STEP
        q, p = (
            kde(side, low, high, node_count, math.sqrt(0.5), backend=self.backend)
            for side in (z[:fake_count], z[fake_count:].detach())
        )

        def compute_self_term(density: Tensor, count: int) -> Tensor:
            return (count * _STEP * density.square().sum(1) - _PEAK) / (count - 1)

        mmd = compute_self_term(q, fake_count) - 2 * _STEP * (q * p).sum(1)
        if self.method == "paper":
            return mmd / scale
        return (mmd + compute_self_term(p, len(z) - fake_count)) / _PEAK


def _compress_gaps(z: Tensor) -> tuple[Tensor, float]:
    """Each column moved into [0, span], and that span. Near neighbours keep their distances.

    Gaps wider than the kernel are shortened, so outliers do not lengthen the grid.

    >>> _compress_gaps(torch.tensor([[1e6], [3.0], [4.0]]))[0].flatten()
    tensor([7., 0., 1.])
    """
    values, max_span = z.detach(), _KERNEL_RADIUS * (len(z) - 1)
    if z.is_cpu and not torch.compiler.is_compiling():  # reading values needs no synchronisation
        minimum = values.amin(0)
        if (span := float((values.amax(0) - minimum).max())) <= max_span:
            return z - minimum, span
    ordered, order = values.sort(0)
    positions = ordered.diff(dim=0, prepend=ordered[:1]).clamp_max(_KERNEL_RADIUS).cumsum(0)
    return positions.scatter(0, order, positions) + (z - values), max_span
