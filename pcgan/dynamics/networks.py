"""The network of an interpolant or a flow map, and its files."""

import copy
import os
from typing import Any, Self

import torch
from torch import Tensor, nn

from pcgan.dynamics.arrays import compute_std
from pcgan.dynamics.bases import Basis, restore_basis
from pcgan.errors import InputError
from pcgan.models.layers import build_mlp
from pcgan.serialization import (
    State,
    StoredModule,
    export_state,
    import_state,
    select_prefix,
    stored_as,
)
from pcgan.storage.run_directory import RunDirectory
from pcgan.storage.tensor_files import write_tensors

_CHUNK_SIZE = 512  # rows whose activations fit in the CPU's cache


class QuadraticMLP(StoredModule):
    """q(u) + mlp(u), with q(u) = A u + B (C u ∘ D u), for inputs and outputs of unit scale.

    The quadratic q extrapolates beyond the data. Both parts are initially 0.

    Args:
        midpoint: Evaluates q(u + h∘q(u)) with a learned h, like the midpoint rule. Then q can be
            a system's velocity, which is far simpler than its increment over a whole step.
        frequencies: `[input_size, count]`. The MLP also gets the sine and cosine of u times each.
    """

    factors: nn.Linear = stored_as("factors")
    polynomial: nn.Linear = stored_as("polynomial")
    midpoint_step: Tensor | None = stored_as("midpoint_step")
    frequencies: Tensor | None = stored_as("frequencies")
    mlp: nn.Sequential = stored_as("mlp")

    def __init__(
        self,
        input_size: int,
        output_size: int,
        width: int,
        depth: int,
        midpoint: bool = False,
        frequencies: Tensor | None = None,
    ) -> None:
        super().__init__()
        product_count = min(input_size * (input_size + 1) // 2, max(64, 3 * input_size // 2), 128)
        self.factors = nn.Linear(input_size, 2 * product_count, bias=False)
        self.polynomial = nn.Linear(input_size + product_count, output_size)
        self.midpoint_step = nn.Parameter(torch.zeros(input_size)) if midpoint else None
        self.register_buffer("frequencies", frequencies)
        feature_count = input_size + (0 if frequencies is None else 2 * frequencies.shape[1])
        self.mlp = build_mlp(feature_count, width, depth, output_size)
        for parameter in (*self.polynomial.parameters(), *self.mlp[-1].parameters()):
            nn.init.zeros_(parameter)

    @classmethod
    def from_tensors(cls, tensors: State) -> Self:
        """A network of the shape that `tensors` have."""
        sizes = tensors["factors.weight"].shape[1], len(tensors["polynomial.bias"])
        depth = sum(key.startswith("mlp.") for key in tensors) // 2 - 1
        options = "midpoint_step" in tensors, tensors.get("frequencies")
        return cls(*sizes, len(tensors["mlp.0.bias"]), depth, *options)

    def forward(self, u: Tensor, use_mlp: bool = True) -> Tensor:
        y = self._evaluate_quadratic(u)
        if self.midpoint_step is not None:
            y = self._evaluate_quadratic(u.addcmul(y, self.midpoint_step))
        return y + self.mlp(encode_input(u, self.frequencies)) if use_mlp else y

    def describe(self) -> str:
        return "a neural network"

    def _evaluate_quadratic(self, u: Tensor) -> Tensor:
        left, right = self.factors(u).chunk(2, -1)
        y: Tensor = self.polynomial(torch.cat([u, left * right], -1))
        return y


def encode_input(u: Tensor, frequencies: Tensor | None) -> Tensor:
    if frequencies is None:
        return u
    phases = u @ frequencies
    return torch.cat([u, phases.sin(), phases.cos()], -1)


class Regressor(StoredModule):
    """A network in the data's units, for inputs like `x` and outputs near `offset ± scale`.

    An output of scale 0 is constant.

    Attributes:
        network: A `QuadraticMLP` or a `Basis`, which is assigned after construction.
        correction: If not None, it is added to `network`.
    """

    network: QuadraticMLP | Basis = stored_as("network")
    correction: QuadraticMLP | None = stored_as("correction")
    input_offset: Tensor = stored_as("input_offset")
    input_scale: Tensor = stored_as("input_scale")
    output_offset: Tensor = stored_as("output_offset")
    output_scale: Tensor = stored_as("output_scale")

    def __init__(self, x: Tensor, offset: Tensor, scale: Tensor) -> None:
        super().__init__()
        std, magnitude = compute_std(x), x.abs().amax(0)
        self.input_offset = nn.Buffer(x.mean(0))
        self.input_scale = nn.Buffer(std.where(std > 0, magnitude.where(magnitude > 0, 1)))
        self.output_offset, self.output_scale = nn.Buffer(offset), nn.Buffer(scale)
        self.correction = None

    def with_network(self, network: QuadraticMLP | Basis) -> Self:
        regressor = copy.deepcopy(self)
        regressor.network = network
        return regressor

    def compute_scale_ratio(self) -> Tensor:
        """For an increment: its typical size, in standard deviations of the state."""
        return self.output_scale / self.input_scale

    def normalize_input(self, x: Tensor) -> Tensor:
        return (x - self.input_offset) / self.input_scale

    def normalize_difference(self, difference: Tensor) -> Tensor:
        """A difference of outputs, in units of `output_scale`."""
        return difference / self.output_scale.where(self.output_scale > 0, torch.inf)

    def forward(self, x: Tensor) -> Tensor:
        if len(x) > _CHUNK_SIZE:
            return torch.cat([self.forward(chunk) for chunk in x.split(_CHUNK_SIZE)])
        u = self.normalize_input(x).to(next(self.network.parameters()).dtype)
        y = self.network(u) if self.correction is None else self.network(u) + self.correction(u)
        return self.output_offset.addcmul(y, self.output_scale)

    def freeze_in_float64(self) -> Self:
        return self.double().requires_grad_(False).eval()

    def save(self, directory: str | os.PathLike[str], settings: dict[str, Any]) -> None:
        run = RunDirectory(directory)
        if not run.is_empty():
            raise InputError(f"{run.path} is not an empty directory; choose another")
        write_tensors(run.model_path, export_state(self), {})
        run.write_settings(settings)

    @classmethod
    def load(
        cls, directory: str | os.PathLike[str], kind: str, *keys: str, **defaults: Any
    ) -> tuple[Self, Any]:
        """The regressor that `save` wrote, and the values of `keys` in its settings."""
        run = RunDirectory(directory)
        settings, tensors = defaults | run.read_settings(kind), run.read_model()
        with run.check_consistency(), torch.random.fork_rng([]):
            x, scale = tensors["input_offset"][None], tensors["output_scale"]
            network = select_prefix(tensors, "network")
            restore = restore_basis if "weight" in network else QuadraticMLP.from_tensors
            regressor = cls(x, scale, scale).with_network(restore(network))
            if correction := select_prefix(tensors, "correction"):
                regressor.correction = QuadraticMLP.from_tensors(correction)
            regressor.load_state_dict(import_state(regressor, tensors), assign=True)
            return regressor.freeze_in_float64(), [settings[key] for key in keys]
