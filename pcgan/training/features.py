"""The inputs that the critic and the loss terms take from a batch."""

from collections.abc import Callable

import torch
from torch import Tensor

from pcgan.constraints.residuals import Residual, measure_residual
from pcgan.loss.extractor import StatisticExtractor
from pcgan.preprocessing.conditions import ConditionEncoder
from pcgan.preprocessing.coordinates import CoordinateTransform
from pcgan.serialization import StoredModule, stored_as
from pcgan.stats import BUILT_IN, StatisticSet
from pcgan.training.trainer import Batch

_MAX_CRITIC_STATISTICS = 256


class FeatureExtractor(StoredModule):
    """Turns values into a `Batch`.

    With a `transform`, the critic's features are the sample's principal components and its
    standardised statistics; without, the sample itself. The condition and the residual follow.

    Args:
        rows: Real samples, to which the standardisations are fitted.
        fill_values: What statistics and the user's code get for a table's missing values.
        residual_noise: The std of the noise on real samples' residuals, without which the critic
            could always recognise them. By default, the residual's scale over √`row_count`.
    """

    statistics: StatisticExtractor = stored_as("statistics")
    transform: CoordinateTransform | None = stored_as("transform")
    condition_encoder: ConditionEncoder | None = stored_as("condition_encoder")
    median: Tensor = stored_as("median")
    scale: Tensor = stored_as("scale")
    coordinate_weights: Tensor = stored_as("coordinate_weights")
    residual_noise: Tensor = stored_as("residual_noise")
    residual_scale: Tensor = stored_as("residual_scale")
    fill_values: Tensor | None

    def __init__(
        self,
        rows: Tensor,
        statistics: StatisticExtractor,
        transform: CoordinateTransform | None,
        condition_encoder: ConditionEncoder | None,
        *,
        residual: Residual | None,
        residual_noise: float | None,
        row_count: int,
        fill_values: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.statistics, self.dtype = statistics, rows.dtype
        self.register_buffer("fill_values", fill_values, persistent=False)
        self.transform, self.condition_encoder = transform, condition_encoder
        functions = statistics.statistics.functions.values()
        self.has_user_statistics = any(f not in BUILT_IN.values() for f in functions)
        self.stride = -(-len(statistics.names) // _MAX_CRITIC_STATISTICS)
        if transform is not None:
            weights = transform.pca.compute_coordinate_weights()
            self.register_buffer("coordinate_weights", weights[: transform.pca.count_major_axes()])
        z = statistics(rows)[:, :: self.stride].double()
        low, median, high = z.quantile(z.new_tensor([0.16, 0.5, 0.84]), dim=0)
        scale = torch.maximum((high - low) / 2, (z - median).abs().mean(0) / 2)
        self.register_buffer("median", median.to(rows.dtype))
        self.register_buffer("scale", scale.where(scale > 0, 1).to(rows.dtype))

        self.residual = None if residual is None else StatisticSet({"residual": residual})
        if residual is not None:
            magnitude, scale = measure_residual(residual, rows)
            noise = scale / row_count**0.5
            if residual_noise is not None:
                noise.fill_(residual_noise)
            geometric_mean = (scale * (noise + magnitude).clamp_min(scale * 1e-4)).sqrt()
            self.register_buffer("residual_noise", noise.to(rows.dtype))
            self.register_buffer("residual_scale", geometric_mean.to(rows.dtype))

    def forward(self, values: Tensor, condition: Tensor | None, *, is_real: bool) -> Batch:
        rows, values = values, fill_missing(values, self.fill_values)
        if self.has_user_statistics:
            statistics = _impute_undefined(self.statistics, values)
        else:
            statistics = self.statistics.forward(values)
        if (transform := self.transform) is None:
            features = [values.reshape(len(values), -1)]
        else:
            scores = transform.pca.compute_scores(transform.encode_values(rows))
            scores = scores[:, : len(self.coordinate_weights)]
            features = [scores * self.coordinate_weights, self.standardize_statistics(statistics)]
        if self.condition_encoder is not None:
            features.append(self.condition_encoder(condition))
        if self.residual is not None:
            residual = _impute_undefined(self.residual, values)
            if is_real:
                residual = residual + self.residual_noise * torch.randn_like(residual)
            features.append(_compress_tails(residual / self.residual_scale))
        return Batch(values, torch.cat(features, 1), statistics, condition)

    def compute_statistics(self, rows: Tensor) -> Tensor:
        """The statistics of real rows as they are read."""
        return self.statistics.forward(fill_missing(rows, self.fill_values).to(self.dtype))

    def standardize_statistics(self, statistics: Tensor) -> Tensor:
        """Up to 256 of the statistics, without their units and heavy tails."""
        return _compress_tails((statistics[:, :: self.stride] - self.median) / self.scale)


def fill_missing(x: Tensor, fill_values: Tensor | None) -> Tensor:
    return x if fill_values is None else x.where(~x.isnan(), fill_values.to(x))


def _compress_tails(y: Tensor) -> Tensor:
    """y near 0, and ±√|y| far from it."""
    y = y.float().clamp(-1e6, 1e6)
    return y * (1 + y * y).rsqrt().sqrt()


def _impute_undefined(function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """`function(values)`, with the batch's mean wherever it is not finite.

    A formula such as √(E² − p²) is defined for real samples but not yet for all generated ones.
    If it is defined for none, the result stays NaN and training stops.
    """
    if values.requires_grad:
        values = values.view_as(values)
        values.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
    z = function(values)
    is_finite = z.isfinite()
    return z.where(is_finite, z.detach().where(is_finite, torch.nan).nanmean(0))
