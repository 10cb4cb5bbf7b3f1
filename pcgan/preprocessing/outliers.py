"""Finding the rows that lie so far from all others that any fitted summary would reveal them."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from pcgan.data import Dataset
from pcgan.preprocessing.support import get_pooled_axes

_MAX_GROUP_SIZE = 7  # more rows beyond a gap are a mode of the data
_TAIL_SIZE = 32
_MAX_FRACTION = 0.01  # many heavy-tailed columns would otherwise remove many rows
_PROBE_ROWS, _PROBE_VALUES = 4096, 2**21
_MIN_VARYING_ROWS = 16  # of the probe, for a value to count in a distance
_MAX_WHITENED_VALUES = 256
_RIDGE = 1e-6
_MAX_SCORE = 1e4


def find_outliers(data: Dataset, extra_columns: Dataset | None = None) -> list[int]:
    """The indices of up to 7 rows per tail that lie beyond a gap wider than the others' range.

    The test is applied to each column of a table or the extrema of each channel, to the Euclidean
    and Mahalanobis distances from the centre, and to each of `extra_columns`.

    >>> from pcgan.data import as_dataset
    >>> find_outliers(as_dataset([*range(50), 1000]))
    [50]
    """
    ratios: dict[int, float] = {}
    for dataset in (data,) if extra_columns is None else (data, extra_columns):
        tail_size = max(_MAX_GROUP_SIZE + 1, min(_TAIL_SIZE, len(dataset) // 4))
        tails = _collect_tails(_compute_scores(dataset), tail_size)
        for index, ratio in _find_isolated_rows(*tails):
            ratios[index] = max(ratio, ratios.get(index, 0))
    max_count = max(_MAX_GROUP_SIZE, int(_MAX_FRACTION * len(data)))
    return sorted(sorted(ratios, key=ratios.__getitem__, reverse=True)[:max_count])


def _compute_scores(data: Dataset) -> Iterator[Tensor]:
    """The values to test, `[rows, S]`, a chunk at a time."""
    probe_size = max(2 * _TAIL_SIZE, min(_PROBE_ROWS, _PROBE_VALUES // data.sample_size))
    probe = torch.from_numpy(data.subsample(probe_size)[:]).reshape(-1, data.sample_size)
    center = probe.nanmedian(0).values.nan_to_num()  # which also stands for a missing value
    probe = center.where(probe.isnan(), probe)
    ordered = probe.sort(0).values
    scale = ordered[-1 - _MAX_GROUP_SIZE] - ordered[_MAX_GROUP_SIZE]
    is_dense = (probe != center).sum(0) >= _MIN_VARYING_ROWS
    scale = scale.where(is_dense & (scale > 0), torch.inf)

    def standardize(x: Tensor) -> Tensor:
        return ((x - center) / scale).nan_to_num_().clamp_(-_MAX_SCORE, _MAX_SCORE).float()

    whitening = torch.zeros(data.sample_size, 0)
    if data.sample_size <= _MAX_WHITENED_VALUES:
        z = standardize(probe).double()
        variances, axes = torch.linalg.eigh(z.T @ z / len(z))
        whitening = (axes * (variances.clamp_min(0) + _RIDGE).rsqrt()).float()

    pooled_axes = get_pooled_axes(data.kind)[1:]
    for chunk in data.chunks(max(_TAIL_SIZE, 2**18 // data.sample_size)):
        x = torch.from_numpy(chunk)
        x = center.view(x.shape[1:]).where(x.isnan(), x)
        z = standardize(x.reshape(len(x), -1))
        values = [x.amin(pooled_axes), x.amax(pooled_axes)] if pooled_axes else [x]
        values += [z.norm(dim=1), (z @ whitening).norm(dim=1)]
        yield torch.cat([value.reshape(len(x), -1) for value in values], 1)


def _collect_tails(chunks: Iterable[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """The `count` largest of each score and of its negative, and their rows: `[count, 2 S]`."""
    tails = rows = torch.zeros(0)
    start = 0
    for scores in chunks:
        values, indices = torch.cat([scores, -scores], 1), start + torch.arange(len(scores))
        if start:
            is_candidate = (values > tails[-1]).any(1)
            values, indices = values[is_candidate], indices[is_candidate]
        indices = indices[:, None].expand_as(values)
        if start:
            values, indices = torch.cat([tails, values]), torch.cat([rows, indices])
        tails, order = values.topk(count, 0)
        rows, start = indices.gather(0, order), start + len(scores)
    return tails.double(), rows


def _find_isolated_rows(tails: Tensor, rows: Tensor) -> Iterator[tuple[int, float]]:
    """Each row beyond a gap, with the ratio of that gap to the range of the remaining rows."""
    opposite, size = -tails.roll(tails.shape[1] // 2, 1), _MAX_GROUP_SIZE
    inner = tails[1 : size + 1]
    ratios = ((tails[:size] - inner) / (inner - opposite[size]).clamp_min(0)).nan_to_num()
    # A nearly constant score has no range to compare with, so only a single row is tested.
    ratios[1:, tails[-1] <= opposite[-1]] = 0
    ratios = ratios.flip(0).cummax(0).values.flip(0)  # a gap isolates all rows beyond it
    is_isolated = ratios > 1
    return zip(rows[:size][is_isolated].tolist(), ratios[is_isolated].tolist(), strict=True)
