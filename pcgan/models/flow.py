"""The interface of flows (Lipman et al., arXiv 2210.02747), and of the generators built on them."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

from torch import Tensor

from pcgan.models.base import BaseModel, TransformType
from pcgan.precision import use_default_precision
from pcgan.serialization import FittedModule, State, stored_as


class FlowOptions(NamedTuple):
    """How a flow is trained."""

    batch_size: int
    learning_rate: float
    validation_rows: int
    value_count: int  # the continuous values of an encoded row
    clips_gradients: bool = False


class Flow(FittedModule, ABC):
    """Transports noise to encoded samples along x_t = (1 − t) noise + t x.

    Its weights are frozen; a `FlowTrainer` writes the average of a trained copy into them.
    """

    mean: Tensor = stored_as("mean")
    variance: Tensor = stored_as("variance")  # of the data, along each axis of the flow's basis

    @classmethod
    def from_tensors(cls, tensors: State) -> Self:
        return super().from_tensors({name: x for name, x in tensors.items() if "." not in name})

    @abstractmethod
    def select_options(self, batch_size: int, learning_rate: float) -> FlowOptions:
        """From the recipe's values, which are those of adversarial training."""

    @abstractmethod
    def compute_loss(self, y: Tensor, condition: Tensor) -> Tensor:
        """The loss per row, at random times."""

    @abstractmethod
    def forward(self, latent: Tensor, condition: Tensor) -> Tensor:
        """Integrates standard normal `latent` to t = 1."""


class RefinedFlow(BaseModel[TransformType]):
    """A draw from a `Flow`, with a learned correction that starts at zero."""

    flow: Flow = stored_as("flow")
    flow_fraction: ClassVar[float]  # of the budget, unless the user's code needs more refinement

    def run_flow(self, latent: Tensor, condition: Tensor) -> Tensor:
        """The part of sampling that the refiner's training leaves unchanged."""
        return self.flow.forward(latent, condition)

    @abstractmethod
    def refine(self, y: Tensor, condition: Tensor) -> Tensor:
        """From the flow's output to samples in the data's units."""

    def forward(self, latent: Tensor, condition: Tensor | None = None) -> Tensor:
        dtype = self.flow.mean.dtype
        condition = (latent[:, :0] if condition is None else condition).to(dtype)
        with use_default_precision():
            return self.refine(self.run_flow(latent.to(dtype), condition), condition)
