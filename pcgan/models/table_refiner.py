"""The generator for tables: a flow with a learned correction."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pcgan.models.base import EncodedData
from pcgan.models.flow import RefinedFlow
from pcgan.models.layers import build_mlp
from pcgan.models.table_flow import TableFlow
from pcgan.preprocessing.coordinates import CoordinateTransform
from pcgan.preprocessing.table import TableTransform
from pcgan.serialization import State, select_prefix, stored_as

_CORRECTION_SCALE = 0.3  # the flow is close already, so the refiner moves slowly


class RefinedTableFlow(RefinedFlow[CoordinateTransform]):
    """A draw from a `TableFlow`, whose scores an MLP then shifts. The shift starts at zero."""

    needs_geometry = False
    flow_fraction = 0.95
    flow: TableFlow
    mlp: nn.Sequential = stored_as("mlp")

    def __init__(
        self, transform: CoordinateTransform, flow: TableFlow, width: int, depth: int
    ) -> None:
        super().__init__()
        self.transform, self.flow, self.latent_size = transform, flow, sum(flow.sizes)
        input_size = self.latent_size + len(flow.mean) - 1
        self.mlp = build_mlp(input_size, width, depth, max(1, flow.sizes[0]))
        for parameter in self.mlp[-1].parameters():
            nn.init.zeros_(parameter)

    @property
    def table(self) -> TableTransform:
        assert isinstance(self.transform.scaler, TableTransform)
        return self.transform.scaler

    @classmethod
    def fit(cls, data: EncodedData, transform: CoordinateTransform, width: int, depth: int) -> Self:
        assert isinstance(transform.scaler, TableTransform)
        data = data.resample_rows()
        condition, groups = torch.cat(data[2:4], 1), transform.scaler.categories.groups
        # The hidden state must be able to carry every score.
        flow_width = width * (4 if data.coordinates.shape[1] - len(groups) > width else 3) // 2
        flow = TableFlow.fit(data.coordinates, condition, groups, flow_width, depth)
        return cls(transform, flow, width, depth)

    @classmethod
    def encode_rows(cls, x: Tensor, transform: CoordinateTransform) -> Tensor:
        return transform.scaler.encode(x)

    @classmethod
    def from_tensors(cls, tensors: State, width: int, depth: int) -> Self:
        transform = CoordinateTransform.from_tensors(select_prefix(tensors, "transform"))
        return cls(transform, TableFlow.from_tensors(select_prefix(tensors, "flow")), width, depth)

    def refine(self, y: Tensor, condition: Tensor) -> Tensor:
        scores, classes = y.split(self.flow.sizes, 1)
        inputs = torch.cat([scores, self.table.categories.harden(classes), condition], 1)
        shift = _CORRECTION_SCALE * self.mlp(inputs)[:, : scores.shape[1]]
        return self.table.decode(y + pad(shift, (0, classes.shape[1])))
