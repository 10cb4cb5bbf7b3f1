"""Critics: from the features `[B, F]` of a batch to one score per sample."""

import math

from torch import Tensor, nn

from pcgan.models.layers import build_mlp, unwrap_compiled
from pcgan.serialization import StoredModule, stored_as


def build_default_critic(feature_count: int, width: int, depth: int) -> nn.Module:
    critic = build_mlp(feature_count, width, depth, 1)
    critic[-1].register_parameter("bias", None)  # most objectives are invariant to it
    return critic


class SampleCritic(StoredModule):
    """Calls `network(x)`, or `network(x, extra)` if a condition or a residual follows x."""

    network: nn.Module = stored_as("network")

    def __init__(self, network: nn.Module, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.network, self.shape = unwrap_compiled(network), shape

    def forward(self, features: Tensor) -> Tensor:
        value_count = math.prod(self.shape)
        features = features.to(next(self.network.parameters()).dtype)
        x, extra = features[:, :value_count].reshape(-1, *self.shape), features[:, value_count:]
        scores: Tensor = self.network(x, extra) if extra.shape[1] else self.network(x)
        return scores.reshape(len(features), -1).mean(1).float()
