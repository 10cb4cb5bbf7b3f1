"""From noise to samples that lie on the data's support and satisfy its constraint."""

import math
from collections.abc import Iterator
from typing import Any, cast

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pcgan.constraints.projections import NewtonProjection, Projection
from pcgan.data.schema import Schema
from pcgan.errors import InputError
from pcgan.models.base import BaseModel
from pcgan.models.layers import unwrap_compiled
from pcgan.precision import use_default_precision
from pcgan.preprocessing.conditions import ConditionEncoder
from pcgan.preprocessing.support import SupportTransform
from pcgan.preprocessing.table import TableTransform
from pcgan.serialization import StoredModule, stored_as

_CHUNK_VALUES = 2**20
_MAX_REDRAWS, _MAX_PAIR_REDRAWS = 100, 8


class Generator(StoredModule):
    """Maps standard normal `[B, latent_size]`, and any condition, to samples `[B, *shape]`."""

    network: nn.Module = stored_as("network")
    support: SupportTransform = stored_as("support")
    condition_encoder: ConditionEncoder | None = stored_as("condition_encoder")
    project: Projection | None = stored_as("project")  # stored only if it is a module

    def __init__(
        self,
        network: nn.Module,
        shape: tuple[int, ...],
        support: SupportTransform,
        condition_encoder: ConditionEncoder | None,
        project: Projection | None,
        latent_size: int | None = None,
        schema: Schema | None = None,
    ) -> None:
        super().__init__()
        self.network, self.shape, self.support = unwrap_compiled(network), shape, support
        self.condition_encoder, self.project, self.schema = condition_encoder, project, schema
        self.latent_size = latent_size or self._infer_latent_size()

    def forward(self, latent: Tensor, condition: Tensor | None = None) -> Tensor:
        return self.apply_constraints(self._run_network(latent, condition))

    def encode_condition(self, condition: Tensor | None, batch: Tensor) -> Tensor:
        """The network's second input, in the dtype of `batch`. Without a condition it is empty."""
        if self.condition_encoder is None:
            return batch.new_zeros(batch.shape[0], 0)
        if condition is None:
            raise InputError("condition is None, but this generator was trained with one; pass it")
        return self.condition_encoder.forward(condition).to(batch.dtype)

    def apply_constraints(self, x: Tensor) -> Tensor:
        """Maps the network's output onto the support, and projects it."""
        x = self.support(x.reshape(-1, *self.shape).to(self.support.low.dtype))
        if isinstance(self.project, NewtonProjection):
            return self.project(x, self.support, self.training)
        projected: Tensor = x if self.project is None else self.project(x)
        if (shape := getattr(projected, "shape", ())) != x.shape:
            raise InputError(
                f"project returns shape {list(shape)} for a tensor of shape {list(x.shape)}; "
                "for a residual, write onto(residual) or onto:file.py:residual"
            )
        return projected

    def calibrate_support(self) -> None:
        """Adapts the support to how far the network's samples exceed its limits."""
        if self.support.limits is not None:
            count, encoder = (
                16 + _CHUNK_VALUES // 4 // math.prod(self.shape),
                self.condition_encoder,
            )
            rows = (
                encoder.examples[torch.randint(len(encoder.examples), (count,))]
                if encoder
                else None
            )
            self.support.calibrate_limits(self._run_network(self.sample_latent(count), rows))

    def sample_latent(self, count: int, rng: torch.Generator | None = None) -> Tensor:
        parameter = next(self.network.parameters())
        device = parameter.device if rng is None else rng.device
        shape = count, self.latent_size
        return torch.randn(shape, generator=rng, dtype=torch.float32, device=device).to(parameter)

    @torch.no_grad()
    def sample_chunks(
        self, count: int, rng: torch.Generator, condition: Tensor | None
    ) -> Iterator[NDArray[Any]]:
        """`count` samples, for a validated `condition` `[count, columns]` or else the data's."""
        chunk_size = max(1, _CHUNK_VALUES // max(self.latent_size, math.prod(self.shape), 256))
        for start in range(0, count, chunk_size):
            latent, rows = self.sample_latent(min(chunk_size, count - start), rng), None
            if condition is not None:
                rows = condition[start : start + chunk_size].to(latent.device)
            elif self.condition_encoder is not None:
                examples = self.condition_encoder.examples
                rows = examples[torch.randint(len(examples), (len(latent),), generator=rng)]
            with use_default_precision():
                samples = self._run_network(latent, rows)
                if self.schema is not None:
                    self._redraw_invalid_rows(samples, rows, rng, self.schema)
                # A table stays in float64, in which its decimals and relations are exact.
                if self.schema is None or self.project is not None:
                    samples = self.apply_constraints(samples)
            yield samples.cpu().numpy()

    def _run_network(self, latent: Tensor, condition: Tensor | None) -> Tensor:
        if self.condition_encoder is None:
            x: Tensor = self.network(latent)
        else:
            x = self.network(latent, self.encode_condition(condition, latent))
        if math.prod(x.shape[1:]) != math.prod(self.shape):
            raise InputError(
                f"generator returns samples of shape {list(x.shape[1:])}, but the data's have "
                f"{list(self.shape)}; change its last layer"
            )
        return x.reshape(-1, *self.shape)

    def _redraw_invalid_rows(
        self, x: Tensor, condition: Tensor | None, rng: torch.Generator, schema: Schema
    ) -> None:
        """Enforces by rejection what decoding cannot, such as a second inequality of one column."""
        indices = torch.arange(len(x), device=x.device)
        table = cast(TableTransform, cast(BaseModel[Any], self.network).transform.scaler)
        for attempt in range(_MAX_REDRAWS):
            rows = x[indices].reshape(len(indices), -1)
            violations = schema.find_violations(rows.cpu().numpy())
            # An unseen pair of classes is only unlikely, so it never causes an error.
            is_invalid = table.categories.find_excluded_rows(rows) & (attempt < _MAX_PAIR_REDRAWS)
            for is_broken in violations.values():
                is_invalid |= torch.from_numpy(is_broken).to(x.device)
            if not len(indices := indices[is_invalid]):
                return
            latent = self.sample_latent(len(indices), rng)
            x[indices] = self._run_network(
                latent, None if condition is None else condition[indices]
            )
        raise InputError(
            f"{len(indices)} generated rows still break {next(iter(violations))!r} after "
            f"{_MAX_REDRAWS} draws; train for longer, or remove that rule with --schema"
        )

    def _infer_latent_size(self) -> int:
        """The network's attribute, or the inputs of its first linear layer less the condition's."""
        for name in ("latent_size", "latent_dim"):
            if isinstance(size := getattr(self.network, name, None), int):
                return size
        first = next((m for m in self.network.modules() if isinstance(m, nn.Linear)), None)
        condition_size = self.condition_encoder.output_size if self.condition_encoder else 0
        if first and first.in_features > condition_size:
            return first.in_features - condition_size
        raise InputError(
            f"cannot infer the input size of generator {type(self.network).__name__}; "
            "give it a latent_size attribute"
        )
