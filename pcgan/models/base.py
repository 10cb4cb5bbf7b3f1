"""The interface of generators that are fitted to the data before adversarial training."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import torch
from torch import Tensor

from pcgan.preprocessing.coordinates import CoordinateTransform
from pcgan.preprocessing.fields import FieldTransform
from pcgan.serialization import State, StoredModule, stored_as

TransformType = TypeVar("TransformType", CoordinateTransform, FieldTransform)


class EncodedData(NamedTuple):
    """The N training rows of a base model. The statistics and condition may have no columns."""

    coordinates: Tensor
    statistics: Tensor  # the matched ones, standardised
    labels: Tensor  # the condition's classes, one-hot
    continuous: Tensor  # the condition's other columns, standardised
    weights: Tensor  # [N]

    def resample_rows(self) -> "EncodedData":
        """Rows with the weighted distribution, for a fit that takes no weights."""
        if not self.weights.std() > 0:
            return self
        indices = torch.multinomial(self.weights, len(self.weights), replacement=True)
        rows = EncodedData(*(x[indices] for x in self))
        return rows._replace(weights=torch.ones_like(self.weights))


class BaseModel(StoredModule, ABC, Generic[TransformType]):
    """Maps standard normal `[B, latent_size]`, and any encoded condition, to the data's units.

    Its parameters are what adversarial training refines. `width` and `depth` size its networks.
    """

    transform: TransformType = stored_as("transform")
    latent_size: int
    needs_geometry: ClassVar[bool] = True  # else a table's columns become normal scores

    @classmethod
    def encode_rows(cls, x: Tensor, transform: TransformType) -> Tensor:
        """The coordinates that `fit` takes."""
        return transform.encode(x)

    @classmethod
    @abstractmethod
    def fit(cls, data: EncodedData, transform: TransformType, width: int, depth: int) -> Self:
        """A model that already approximates the data."""

    @classmethod
    @abstractmethod
    def from_tensors(cls, tensors: State, width: int, depth: int) -> Self:
        """A model with the shapes of the stored `tensors`, which the caller then loads into it."""

    @abstractmethod
    def forward(self, latent: Tensor, condition: Tensor | None = None) -> Tensor: ...

    def get_decayed_parameters(self) -> list[Tensor]:
        """The parameters that get weight decay."""
        return []
