"""The statistics in which the rows of a mixture's cluster are alike."""

import torch
from torch import Tensor

from pcgan.models.base import EncodedData
from pcgan.preprocessing.coordinates import CoordinateTransform

_WEIGHT, _BAND_WEIGHT = 1.2, 0.54  # relative to the coordinates
_SIGNAL_WEIGHTS = 2.0, 1.07  # of few statistics, which take few splits to resolve, and of many
_FEW_STATISTICS = 4
_BANDS_PER_OCTAVE = 2
_MIN_RELATIVE_POWER = 1e-15  # float32's rounding noise
_CHUNK_ROWS = 4096


def weigh_statistics(data: EncodedData, transform: CoordinateTransform) -> EncodedData:
    """`data` with the statistics to cluster by, each group scaled to its weight in a distance.

    Signals also get their log power per frequency band: a distance cannot see weak bands, and one
    row with a strong one would put it in all samples of its cluster. A PCA with a remainder has
    such coordinates already.
    """
    groups = [(data.statistics, _WEIGHT)]
    if len(transform.pca.dims) == 1 and not transform.pca.noise_size:
        chunks = data.coordinates.split(_CHUNK_ROWS)
        powers = torch.cat([_compute_log_powers(transform.decode(x, x[:, :0])) for x in chunks])
        weight = _SIGNAL_WEIGHTS[data.statistics.shape[1] > _FEW_STATISTICS]
        groups = [(data.statistics, weight), (powers, _BAND_WEIGHT)]
    scaled = [x * w / x.std(0).norm().clamp_min(1e-3) if x.numel() else x for x, w in groups]
    return data._replace(statistics=torch.cat(scaled, 1))


def _compute_log_powers(x: Tensor) -> Tensor:
    """From signals `[B, ..., L]` to `[B, bands]`, averaged over the channels."""
    power = torch.fft.rfft(x.reshape(len(x), -1, x.shape[-1])).abs().square()
    bands = (_BANDS_PER_OCTAVE * (torch.arange(power.shape[2]) + 0.5).log2()).floor()
    sums: Tensor = power @ (bands[:, None] == bands.unique()).to(power.dtype)
    floor = _MIN_RELATIVE_POWER * sums.mean((0, 2), keepdim=True) + torch.finfo(sums.dtype).tiny
    return (sums + floor).log().mean(1).float()
