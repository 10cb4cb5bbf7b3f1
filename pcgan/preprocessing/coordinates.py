"""The coordinates of base models and the default critic: standardised principal components."""

from typing import Self

from torch import Tensor

from pcgan.data import Kind
from pcgan.preprocessing.pca import PCA
from pcgan.preprocessing.scaling import Scaler
from pcgan.preprocessing.table import TableTransform
from pcgan.preprocessing.zeros import ZeroTransform
from pcgan.serialization import State, StoredModule, select_prefix, stored_as


class CoordinateTransform(StoredModule):
    scaler: Scaler | TableTransform = stored_as("scaler")
    zeros: ZeroTransform | None = stored_as("zeros")
    pca: PCA = stored_as("pca")

    def __init__(
        self, scaler: Scaler | TableTransform, pca: PCA, zeros: ZeroTransform | None = None
    ) -> None:
        super().__init__()
        self.scaler, self.pca, self.zeros = scaler, pca, zeros

    @classmethod
    def fit(
        cls,
        rows: Tensor,
        kind: Kind,
        scaler: Scaler | TableTransform,
        zeros: ZeroTransform | None = None,
    ) -> Self:
        y = scaler.encode(rows)
        return cls(scaler, PCA.fit(y if zeros is None else zeros.encode(y, rows), kind), zeros)

    @classmethod
    def from_tensors(cls, tensors: State) -> Self:
        scaler_class = TableTransform if "scaler.scored_columns" in tensors else Scaler
        scaler = scaler_class.from_tensors(select_prefix(tensors, "scaler"))
        zero_tensors = select_prefix(tensors, "zeros")
        zeros = ZeroTransform.from_tensors(zero_tensors) if zero_tensors else None
        return cls(scaler, PCA.from_tensors(select_prefix(tensors, "pca")), zeros)

    def encode(self, x: Tensor) -> Tensor:
        return self.pca.encode(self.encode_values(x))

    def decode(self, coordinates: Tensor, noise: Tensor) -> Tensor:
        return self.decode_values(self.pca.decode(coordinates, noise))

    def encode_values(self, x: Tensor) -> Tensor:
        """The input of the PCA: standardised samples, with any channels for their zeros."""
        y = self.scaler.encode(x)
        return y if self.zeros is None else self.zeros.encode(y, x)

    def decode_values(self, y: Tensor) -> Tensor:
        if self.zeros is None:
            return self.scaler.decode(y)
        y, is_zero = self.zeros.decode(y)
        return self.scaler.decode(y).masked_fill(is_zero, 0)
