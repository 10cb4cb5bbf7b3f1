"""The values that statistics take on real and generated samples, with rounding noise removed."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pcgan.data import Dataset
from pcgan.errors import InputError
from pcgan.evaluation.scoring.values import Array, StatisticValues
from pcgan.loss.screening import estimate_precision, estimate_rounding_noise
from pcgan.stats import StatisticSet, columns

MAX_VALUES = 2**28
_MAX_MAGNITUDE = 1e140  # sums of squares must stay finite
_EPS32 = float(np.finfo(np.float32).eps)


class Marginals:
    """Statistics, evaluated once on real data and then on any other samples.

    A statistic `is_constant` if it varies no more than rounding would cause, like bin 0 in the
    spectrum of zero-mean signals. All its values within rounding of the real `mean` are set to
    it, so that no metric compares one rounding error with another. An infinite value becomes NaN.
    """

    def __init__(
        self, real: Dataset, statistics: StatisticSet, weight: Array | None = None
    ) -> None:
        self.statistics = statistics
        probe = _read_probe(real)
        self._dtypes = {name: self._select_dtype(name, probe) for name in statistics.functions}
        self.names: list[str] = []
        self._column_indices: list[int | None] = []  # of the statistics that are a table's columns
        for name, function in statistics.functions.items():
            member = StatisticSet({name: function}, statistics.column_names)
            self.names += (names := member.names(probe[:2].to(self._dtypes[name])))
            is_columns = function is columns and real.kind == "table"
            self._column_indices += range(len(names)) if is_columns else [None] * len(names)
        self.is_column = np.array([index is not None for index in self._column_indices])
        values = self._evaluate_dataset(real)
        for i in np.flatnonzero(np.isnan(values).all(1) & ~self.is_column)[:1]:
            raise InputError(
                f"statistic {self.names[i]!r} is not finite on any row of {real.source}; "
                "check its definition"
            )
        self.mean, self.std = StatisticValues(self.names, values, weight=weight).moments
        is_half = real.storage.dtype.kind == "f" and real.storage.dtype.itemsize == 2
        eps = torch.finfo(torch.float16).eps if is_half else estimate_precision(probe)
        extent = np.fmax.reduce(values, 1) - np.fmin.reduce(values, 1)
        self.is_constant = (self.std <= self._estimate_noise(probe, eps)) | (extent == 0)
        # Generated samples are usually float32, however precise the real ones are.
        self._tolerance = 4 * self._estimate_noise(probe, max(eps, _EPS32))
        for i in np.flatnonzero(self.is_constant & ~np.isnan(extent)):
            self.mean[i], self.std[i] = np.nanmedian(values[i]), 0
            self._tolerance[i] = max(self._tolerance[i], extent[i])
        self.real = StatisticValues(
            self.names, self._snap_constants(values), self._get_labels(real), weight
        )

    def measure(self, data: Dataset) -> StatisticValues:
        values = self._evaluate_dataset(data)
        for i, masses in self._point_masses.items():
            nearest = masses[np.searchsorted((masses[1:] + masses[:-1]) / 2, values[i])]
            tolerance = np.minimum(2 * _EPS32 * np.abs(nearest), 1e-3 * self.std[i])
            np.copyto(values[i], nearest, where=np.abs(values[i] - nearest) <= tolerance)
        return StatisticValues(self.names, self._snap_constants(values), self._get_labels(data))

    def _get_labels(self, data: Dataset) -> Sequence[tuple[str, ...]]:
        if not data.formats:
            return ()
        return [() if i is None else data.formats[i].labels for i in self._column_indices]

    @cached_property
    def _point_masses(self) -> dict[int, Array]:
        """Repeated real values, so that 0.1 in float32 can be snapped to 0.1 in float64."""
        repeated = (np.unique(row[2:][row[2:] == row[:-2]]) for row in self.real.sorted)
        return {i: values for i, values in enumerate(repeated) if len(values)}

    def _snap_constants(self, values: Array) -> Array:
        for i in np.flatnonzero(self.is_constant):
            values[i, np.abs(values[i] - self.mean[i]) <= self._tolerance[i]] = self.mean[i]
        return values

    def _select_dtype(self, name: str, probe: Tensor) -> torch.dtype:
        """float64, where squares of 1e-21 do not underflow, unless `name` has float32 weights."""
        try:
            self.statistics.evaluate(name, probe[:2].double().clone())
        except Exception:  # any other error recurs in float32, where it is reported
            return torch.float32
        return torch.float64

    @torch.no_grad()
    def _evaluate_batch(self, samples: Tensor) -> Tensor:
        x = samples.double()
        parts = [self.statistics.evaluate(key, x.to(dtype)) for key, dtype in self._dtypes.items()]
        return torch.cat(parts, 1).double().cpu()

    def _evaluate_dataset(self, data: Dataset) -> Array:
        if len(self.names) * len(data) > MAX_VALUES:
            raise InputError(
                f"{len(self.names):,} statistics of {len(data):,} samples are over the limit of "
                f"{MAX_VALUES:,} values; evaluate at most {MAX_VALUES // len(self.names):,} samples"
            )
        values, start = np.empty((len(self.names), len(data))), 0
        for chunk in data.chunks():
            block = self._evaluate_batch(torch.from_numpy(chunk)).numpy()
            if not (is_valid := np.abs(block) < _MAX_MAGNITUDE).all():
                for row, column in np.argwhere(~is_valid & np.isfinite(block))[:1]:
                    raise InputError(
                        f"statistic {self.names[column]!r} is {block[row, column]} on row "
                        f"{data.get_storage_rows(start + row)} of {data.source}; "
                        f"it must be under {_MAX_MAGNITUDE:g}"
                    )
                block = np.where(is_valid, block, np.nan)
            values[:, start : start + len(chunk)] = block.T
            start += len(chunk)
        return values

    def _estimate_noise(self, probe: Tensor, eps: float) -> Array:
        generator = torch.Generator().manual_seed(0)
        noise = estimate_rounding_noise(probe.double(), self._evaluate_batch, eps, generator)
        return noise.nan_to_num(posinf=0).numpy()


def _read_probe(data: Dataset) -> Tensor:
    """Return a few samples, with each missing value replaced by a typical one."""
    probe = torch.from_numpy(data.subsample(128 if data.sample_size <= 4096 else 16)[:])
    if probe.isnan().any():
        return probe.where(~probe.isnan(), probe.nanmedian(0).values.nan_to_num())
    return probe
