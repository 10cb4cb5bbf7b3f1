"""The generator for signals and fields: a convolutional flow with a learned correction."""

from typing import Self

import torch
from torch import Tensor, nn

from pcgan.models.base import EncodedData
from pcgan.models.conv_flow import ConvFlow
from pcgan.models.flow import RefinedFlow
from pcgan.models.layers import build_mlp
from pcgan.models.totals import TotalModel
from pcgan.preprocessing.fields import FieldTransform
from pcgan.serialization import State, select_prefix, stored_as

_BAND_COUNT = 4
_CURVE_KNOTS = (-1.5, -0.5, 0.5, 1.5, 3.0)  # in a sample's own standard deviations
_TERM_COUNT = 2 + len(_CURVE_KNOTS) + 3 * _BAND_COUNT
_CORRECTION_SCALE = 0.06
_REFINER_WIDTH, _REFINER_DEPTH = 48, 2
_MAX_SUMMARY_VALUES = 2**20


class RefinedConvFlow(RefinedFlow[FieldTransform]):
    """A draw from a `ConvFlow`, plus a weighted sum of corrections that are computed from it.

    The corrections bend the sample's values, and scale each frequency band: everywhere, by the
    local value, and by the band's local amplitude. An MLP chooses their weights from the sample's
    moments. So the statistics loss can move variances, tails and intermittency in a few hundred
    steps, while the structures stay where the flow put them.
    """

    flow_fraction = 0.88
    flow: ConvFlow
    mlp: nn.Sequential = stored_as("mlp")
    summary_moments: Tensor = stored_as("summary_moments")  # the data's mean and std
    totals: TotalModel | None = stored_as("totals")
    band_masks: Tensor

    def __init__(
        self, transform: FieldTransform, flow: ConvFlow, totals: TotalModel | None
    ) -> None:
        super().__init__()
        self.transform, self.flow, self.totals = transform, flow, totals
        self.latent_sizes = [flow.variance.numel(), int(totals is not None)]
        self.latent_size = sum(self.latent_sizes)
        # Overlapping bands, since sharp ones would ring around peaks.
        centers = torch.arange(1, _BAND_COUNT + 1).view(-1, *[1] * flow.variance.ndim)
        masks = (1 - (_BAND_COUNT * flow.compute_log_ranks() ** 1.5 - centers).abs()).relu()
        self.register_buffer("band_masks", masks, persistent=False)
        channel_count, size = len(flow.variance), (6 + 2 * _BAND_COUNT) * len(flow.variance)
        self.register_buffer("summary_moments", torch.zeros(2, size))
        self.mlp = build_mlp(
            size + flow.condition_size, _REFINER_WIDTH, _REFINER_DEPTH, channel_count * _TERM_COUNT
        )
        for parameter in self.mlp[-1].parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def fit(cls, data: EncodedData, transform: FieldTransform, width: int, depth: int) -> Self:
        data = data.resample_rows()
        y, condition_size = data.coordinates, data.labels.shape[1] + data.continuous.shape[1]
        totals = TotalModel.fit(transform.decode(y), *data[2:4]) if condition_size else None
        model = cls(transform, ConvFlow.fit(y, condition_size, max(2, width // 2)), totals)
        stride = 1 + len(y) // max(16, _MAX_SUMMARY_VALUES // y[0].numel())
        summary = model._decompose_samples(y[::stride])[0]
        model.summary_moments.copy_(torch.stack([summary.mean(0), summary.std(0) + 1e-3]))
        return model

    @classmethod
    def from_tensors(cls, tensors: State, width: int, depth: int) -> Self:
        transform = FieldTransform.from_tensors(select_prefix(tensors, "transform"))
        totals = select_prefix(tensors, "totals")
        flow = ConvFlow.from_tensors(select_prefix(tensors, "flow"))
        return cls(transform, flow, TotalModel.from_tensors(totals) if totals else None)

    def compute_penalty(self) -> Tensor:
        """Keeps the corrections small, since the loss does not see all that they could damage."""
        return torch.stack(
            [(_CORRECTION_SCALE * x).square().sum() for x in self.mlp[-1].parameters()]
        ).sum()

    def run_flow(self, latent: Tensor, condition: Tensor) -> Tensor:
        noise, normal = latent.split(self.latent_sizes, 1)
        return torch.cat([self.flow(noise, condition).flatten(1), normal], 1)

    def refine(self, y: Tensor, condition: Tensor) -> Tensor:
        y, normal = y.split(self.latent_sizes, 1)
        y = y.unflatten(1, self.flow.variance.shape)
        summary, std, standardized, bands, powers = self._decompose_samples(y)
        inputs = (summary - self.summary_moments[0]) / self.summary_moments[1]
        weights = self.mlp(torch.cat([3 * (inputs / 3).tanh(), condition], 1)) * _CORRECTION_SCALE
        weights = weights.unflatten(1, (-1, 1, _TERM_COUNT))
        curve_weights, band_weights = weights.tensor_split([_TERM_COUNT - 3 * _BAND_COUNT], 3)
        # 2 σ(2 u) is tanh u + 1, and several times faster on a CPU.
        knots = torch.cat([standardized - knot for knot in _CURVE_KNOTS], 2)
        curve = curve_weights[..., 2:] @ (steps := (2 * knots).sigmoid() - 0.5)
        curve = curve + curve_weights[..., :1] + curve_weights[..., 1:2] * standardized
        terms = bands, bands * steps[:, :, 2:3], bands * powers / (1 + powers)
        correction = std * curve + sum(map(torch.matmul, band_weights.chunk(3, 3), terms))
        x = self.transform.decode(y + correction.view_as(y), is_soft=self.training)
        return x if self.totals is None else self.totals(x, condition, normal[:, 0])

    def _decompose_samples(self, y: Tensor) -> tuple[Tensor, ...]:
        """The summary `[B, features]`, and then tensors of shape `[B, C, 1 or bands, positions]`.

        Those are the std, the standardised values, the bands, and their relative powers.
        """
        basis, values = self.flow.basis, y.flatten(2)[:, :, None]
        bands = basis.synthesize(basis.analyze(y - self.flow.mean)[:, None] * self.band_masks)
        bands = bands.flatten(3).transpose(1, 2)
        powers = bands.square()
        mean, band_power = values.mean(3, keepdim=True), powers.mean(3, keepdim=True) + 1e-10
        std = ((values - mean).square().mean(3, keepdim=True) + 1e-8).sqrt()
        standardized, powers = (values - mean) / std, powers / band_power
        squares = standardized.square()
        positive = [std, band_power, *(x.square().mean(3, True) + 1e-3 for x in (squares, powers))]
        summary = [mean, (squares * standardized).mean(3, True), torch.cat(positive, 2).log()]
        summary += [values.amin(3, keepdim=True), values.amax(3, keepdim=True)]
        return torch.cat(summary, 2).flatten(1), std, standardized, bands, powers
