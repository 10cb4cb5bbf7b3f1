"""The networks that a recipe can name."""

from collections.abc import Callable
from typing import Any, TypeAlias

from torch import nn

from pcgan.models import paper
from pcgan.models.base import BaseModel
from pcgan.models.conv_refiner import RefinedConvFlow
from pcgan.models.refiner import RefinedMixture
from pcgan.models.table_refiner import RefinedTableFlow

NetworkFactory: TypeAlias = Callable[[tuple[int, ...], int], nn.Module]
"""From a sample's shape and `Recipe.network_version` to a new network, in the data's units."""

BASE_MODELS: dict[str, type[BaseModel[Any]]] = {
    "mixture": RefinedMixture,
    "flow": RefinedTableFlow,
    "conv-flow": RefinedConvFlow,
}
FLOWS = ("flow", "conv-flow")  # either name selects the one for the kind of data
GENERATORS: dict[str, NetworkFactory] = {
    "paper-waves": paper.build_waves_generator,
    "paper-icecube": paper.build_icecube_generator,
    "paper-small": paper.build_small_generator,
}
CRITICS: dict[str, NetworkFactory] = {
    "paper-waves": paper.build_waves_critic,
    "paper-icecube": paper.build_icecube_critic,
    "paper-small": paper.build_small_critic,
}
