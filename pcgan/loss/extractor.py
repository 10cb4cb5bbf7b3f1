"""From a batch to the values that a loss matches."""

import warnings
from collections.abc import Callable, Mapping
from itertools import compress
from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pcgan.errors import InputError, format_names
from pcgan.loss.chunks import Chunks, Rows, as_float_tensor, as_rows
from pcgan.loss.fit_data import FitData
from pcgan.loss.joint import Projections
from pcgan.loss.options import broadcast_option, resolve_statistic_weight
from pcgan.loss.precision import get_fit_device, has_float64, move_tensor
from pcgan.loss.screening import find_matchable_statistics
from pcgan.loss.summary import DataSummary
from pcgan.stats import Statistics, StatisticSet, columns


class StatisticExtractor(nn.Module):
    """The statistics of a batch that vary in the data, then any joint ones: `[B, ...]` to `[B, S]`.

    Args:
        shape: Of one sample, or None if it is unknown.
        names: A name for each value of `statistics`.
        function_names: For each of those values, the member of `statistics` that computes it.
        varies: For each of those values, whether it is matched.

    Attributes:
        names: A name for each of the S values.
        left_out: The statistics that are constant in the data.
    """

    kept: Tensor

    def __init__(
        self,
        statistics: StatisticSet,
        shape: tuple[int, ...] | None,
        names: list[str],
        function_names: list[str],
        varies: Tensor,
    ) -> None:
        super().__init__()
        self.statistics, self.shape = statistics, shape
        self.names = list(compress(names, varies.tolist()))
        self.left_out = list(compress(names, (~varies).tolist()))
        self.function_names = dict(zip(names, function_names, strict=True))
        self.register_buffer("kept", varies.nonzero().flatten())
        self.projections: Projections | None = None
        self._data_device = varies.device
        self._is_identity = list(statistics.functions.values()) == [columns]

    @classmethod
    def fit(
        cls,
        real: Rows,
        statistics: Statistics | None,
        joint: bool | int,
        generator: torch.Generator,
        weight: Tensor | None = None,
    ) -> tuple[Self, FitData]:
        """The extractor and its values on `real`, both on the device of the fit."""
        real = as_rows(real)
        functions = StatisticSet("columns" if statistics is None else statistics)
        probe = as_float_tensor(real[:2])
        names = functions.names(probe)
        with torch.no_grad():
            counts = {
                name: functions.evaluate(name, probe).shape[1] for name in functions.functions
            }
        function_names = [name for name, count in counts.items() for _ in range(count)]

        chunks = Chunks(real, functions)
        weight = None if weight is None else weight.to(get_fit_device(probe.device))
        summary = DataSummary.from_chunks(chunks, len(real), generator, weight)
        varies = find_matchable_statistics(real, functions, names, summary, generator)
        extractor = cls(functions, tuple(real.shape[1:]), names, function_names, varies)
        extractor._data_device = probe.device
        summary = summary.select_columns(extractor.kept)
        data = FitData(lambda: map(extractor._drop_constants, chunks), len(real), summary, weight)

        if joint and len(extractor.names) > 1:
            count = min(4 * len(extractor.names), 32) if joint is True else joint
            extractor.projections = projections = Projections.fit(summary, count, generator)
            joint_names = [f"joint[{index}]" for index in range(count)]
            extractor.names += joint_names
            extractor.function_names |= dict.fromkeys(joint_names, "joint")
            data = data.map_values(lambda chunk: projections(chunk.values), generator)
        return extractor, data

    def forward(self, x: Tensor) -> Tensor:
        shape = x.shape
        if not shape or not shape[0] or (self.shape is not None and shape[1:] != self.shape):
            expected = ", ".join(map(str, ("B", *(("...",) if self.shape is None else self.shape))))
            raise InputError(
                f"the batch has shape {list(shape)}, but the loss was fitted to [{expected}]"
            )
        device_type = "cpu" if x.is_cpu else x.device.type  # the first is much quicker
        if device_type != "meta" and torch.is_autocast_enabled(device_type):
            with torch.autocast(device_type, enabled=False):
                return self.forward(x)
        if not (self._is_identity and len(shape) == 2 and x.dtype == torch.float32):
            x = self.statistics(x)
        if self.shape is None and x.shape[1] != len(self.names):
            raise InputError(
                f"statistics gives {x.shape[1]} values per sample for the {len(self.names)} "
                f"histograms {format_names(self.names, 5)}; it must give one for each"
            )
        z = self._drop_constants(x)
        projections = self._modules.get("projections")
        return z if projections is None else projections.forward(z)

    def move_to_data(self, loss: nn.Module) -> None:
        """Moves `loss` to the data's device, if that lacks float64 and the fit ran on the CPU."""
        if not has_float64(self._data_device):
            loss.to(self._data_device)

    def warn_about_constants(self, stacklevel: int) -> None:
        """`stacklevel` counts from the caller, as for `warnings.warn`."""
        if self.left_out:
            message = f"left out as constant in the data: {', '.join(self.left_out)}"
            warnings.warn(message, stacklevel=stacklevel + 1)

    def parse_statistic_weight(self, statistic_weight: Mapping[str, float] | None) -> Tensor | None:
        """The user's weights by name as `[S]`."""
        if statistic_weight is None:
            return None
        weight = resolve_statistic_weight(statistic_weight, self.names, self.function_names)
        return weight.to(self.kept.device)

    def parse_bandwidth(self, bandwidth: Tensor | ArrayLike | None) -> Tensor | None:
        """The user's bandwidths as `[S]`, with NaN for the joint values, which have no units."""
        if bandwidth is None:
            return None
        count = len(self.kept) + len(self.left_out)
        values = broadcast_option("bandwidth", bandwidth, count, self.kept.device)[self.kept]
        for name, value in zip(self.names, values.tolist(), strict=False):
            if not 0 < value < torch.inf:
                raise InputError(
                    f"bandwidth is {value} for {name!r}; it must be positive and finite"
                )
        return nn.functional.pad(values, (0, len(self.names) - len(values)), value=torch.nan)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Networks among the statistics follow `.to()`, but are not trained or saved as children.
        for function in self.statistics.functions.values():
            if isinstance(function, nn.Module):
                function._apply(fn)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _drop_constants(self, z: Tensor) -> Tensor:
        return z.index_select(1, self.kept) if self.left_out else z


def as_batch(device: torch.device, batch: Tensor | ArrayLike) -> Tensor:
    """A batch for a loss on `device`: an array is moved there, and a tensor must be there."""
    if not isinstance(batch, Tensor):
        return move_tensor(as_float_tensor(batch, "the batch"), device)
    if batch.device != device:
        raise InputError(
            f"the batch is on {batch.device}, but the loss is on {device}; move one with .to()"
        )
    return batch
