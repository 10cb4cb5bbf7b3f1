"""The default generator: a mixture with a learned correction."""

from typing import Self

import torch
from torch import Tensor, nn

from pcgan.models.base import BaseModel, EncodedData
from pcgan.models.class_rates import calibrate_class_rates
from pcgan.models.cluster_size import select_cluster_size
from pcgan.models.cluster_statistics import weigh_statistics
from pcgan.models.layers import build_mlp
from pcgan.models.mixture import Mixture
from pcgan.precision import use_default_precision
from pcgan.preprocessing.coordinates import CoordinateTransform
from pcgan.serialization import State, select_prefix, stored_as

_MAX_MLP_COORDINATES = 32


class RefinedMixture(BaseModel[CoordinateTransform]):
    """A draw from a `Mixture`, with a correction of its z and of the size of its noise.

    The correction thus moves a sample only where its cluster varies. It has two parts, both
    initially zero: an affine map per component, for fine detail, and a shared MLP from the draw's
    leading coordinates to a direction in them.
    """

    mixture: Mixture = stored_as("mixture")
    affine_maps: Tensor = stored_as("affine_maps")
    mlp: nn.Sequential = stored_as("mlp")
    input_weights: Tensor
    directions: Tensor

    def __init__(
        self, transform: CoordinateTransform, mixture: Mixture, width: int, depth: int
    ) -> None:
        super().__init__()
        self.transform, self.mixture = transform, mixture
        pca, rank = transform.pca, mixture.rank
        self.latent_sizes = [1, rank, pca.coordinate_count, pca.noise_size]
        self.latent_size = sum(self.latent_sizes)
        metric = pca.compute_coordinate_weights()
        weights = metric[:_MAX_MLP_COORDINATES]
        weights = weights / weights.square().mean().sqrt()
        directions = _compute_directions(mixture, metric)[..., : len(weights)].contiguous()
        self.register_buffer("input_weights", weights, persistent=False)
        self.register_buffer("directions", directions, persistent=False)
        map_shape = rank + 1, 1 + rank + mixture.trend_size
        self.affine_maps = nn.Parameter(torch.zeros(len(directions), *map_shape))
        input_size = len(weights) + mixture.condition_mean.shape[1]
        self.mlp = build_mlp(input_size, width, depth, len(weights) + 1)
        for parameter in self.mlp[-1].parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def fit(cls, data: EncodedData, transform: CoordinateTransform, width: int, depth: int) -> Self:
        data, metric = weigh_statistics(data, transform), transform.pca.compute_coordinate_weights()
        mixture = Mixture.fit(data, metric, select_cluster_size(data, transform))
        calibrate_class_rates(mixture, data, transform)
        return cls(transform, mixture, width, depth)

    @classmethod
    def from_tensors(cls, tensors: State, width: int, depth: int) -> Self:
        transform = CoordinateTransform.from_tensors(select_prefix(tensors, "transform"))
        return cls(transform, Mixture.from_tensors(select_prefix(tensors, "mixture")), width, depth)

    def get_decayed_parameters(self) -> list[Tensor]:
        # Without decay, each component collapses to a point that no smooth critic can detect.
        return [self.affine_maps]

    def forward(self, latent: Tensor, condition: Tensor | None = None) -> Tensor:
        dtype = self.affine_maps.dtype
        with use_default_precision():  # half precision would blur the components
            return self._generate_samples(
                latent.to(dtype), None if condition is None else condition.to(dtype)
            )

    def _generate_samples(self, latent: Tensor, condition: Tensor | None) -> Tensor:
        selector, z, component_noise, pca_noise = latent.split(self.latent_sizes, 1)
        mixture, condition = self.mixture, z[:, :0] if condition is None else condition
        component = mixture.select_component(selector[:, 0], condition)
        trend = mixture.compute_trend(component, condition)

        leading = mixture.decode(component, z, trend)[:, : len(self.input_weights)]
        shared = self.mlp(torch.cat([leading * self.input_weights, condition], 1))
        shared_shift = (self.directions.index_select(0, component) * shared[:, None, :-1]).sum(2)
        inputs = torch.cat([torch.ones_like(selector), z, trend], 1)
        affine = (self.affine_maps.index_select(0, component) * inputs[:, None]).sum(2)

        gain = (affine[:, -1:] + shared[:, -1:]).clamp_max(4).exp()
        noise = mixture.noise_std.index_select(0, component) * component_noise
        coordinates = mixture.decode(component, z + affine[:, :-1] + shared_shift, trend)
        return self.transform.decode(coordinates.addcmul(noise, gain), pca_noise)


def _compute_directions(mixture: Mixture, metric: Tensor) -> Tensor:
    """From a direction in the coordinates to a change of each component's z: `[K, rank, size]`.

    A component moves as far along its short factors as along its long ones, so that it can reach a
    sharp ridge; a curved one is there already. The widest components move least, or training would
    shrink the data's tails.
    """
    factors = mixture.factors[:, : mixture.rank] * metric
    lengths = factors.norm(dim=2, keepdim=True).clamp_min(1e-12)
    widths = lengths.square().mean(1, keepdim=True).sqrt()
    gains = (widths / lengths).clamp_max(20).where(~mixture.is_curved[:, :1, None], 1)
    directions: Tensor = factors / lengths * gains * (widths.median() / widths).clamp_max(1) ** 1.5
    return directions
