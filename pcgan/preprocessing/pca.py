"""Principal components, with a noise model for the remainder."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from pcgan.data import Kind
from pcgan.errors import InputError
from pcgan.preprocessing import membership
from pcgan.preprocessing.support import get_pooled_axes
from pcgan.serialization import FittedModule, stored_as

_MAX_AXES = 256
# Of an axis, relative to the first. A signal's spectrum is seen on a log scale, so it keeps more.
_MIN_RELATIVE_VARIANCE, _MIN_SIGNAL_VARIANCE = 1e-7, 1e-12
_MAX_BANDS = 6
# Axes are tested for membership leakage if there are few rows for this many values or more.
_MIN_TESTED_VALUES = 16
_MAX_TESTED_ROWS_PER_VALUE = 8
# Both are measured on half of the rows, which doubles the excess over 0.5.
_MAX_AUC = 0.7
_MAX_AUC_WITH_NOISE_AXES = 0.6


class PCA(FittedModule):
    """The leading principal axes of standardised samples, and noise for the remainder.

    The coordinates of a sample are its scores on the axes, in standard deviations. If the axes miss
    some variance, further coordinates give the remainder's log amplitude in each frequency band;
    `decode` then draws the remainder as Gaussian noise with the data's spectrum and envelope.
    """

    mean: Tensor = stored_as("mean")  # [1, ...]
    axes: Tensor = stored_as("axes")  # [k, values]
    std: Tensor = stored_as("std")  # [k]
    envelope: Tensor = stored_as("envelope")  # [1, ...], or empty without a remainder
    bands: Tensor = stored_as("bands")  # [bands, 1, ...]: the remainder's spectrum, split up
    band_moments: Tensor = stored_as("band_moments")  # [2, bands]: log amplitudes' mean and std
    fourier_axes: Tensor = stored_as("fourier_axes")  # of a batch

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.dims: list[int] = self.fourier_axes.tolist()
        self.coordinate_count = len(self.axes) + len(self.bands)
        self.noise_size = self.envelope.numel()

    @classmethod
    def fit(cls, y: Tensor, kind: Kind) -> Self:
        mean = y.mean(0, keepdim=True)
        centered = (y - mean).reshape(len(y), -1)
        variance, axes = _compute_principal_axes(centered)
        if not variance[0] > 0:
            raise InputError(f"all {len(y)} samples are equal; training needs data that varies")
        count = _limit_axis_count(centered, len(axes))
        variance, axes = variance[:count], axes[:count]
        dims = get_pooled_axes(kind)[1:]
        is_kept = (
            variance > (_MIN_SIGNAL_VARIANCE if dims else _MIN_RELATIVE_VARIANCE) * variance[0]
        )
        pca = cls(
            mean=mean,
            axes=axes[is_kept],
            std=variance[is_kept].sqrt(),
            envelope=torch.zeros(0),
            bands=torch.zeros(0),
            band_moments=torch.zeros(2, 0),
            fourier_axes=torch.tensor(dims, dtype=torch.int64),
        )
        if not is_kept.all() or len(axes) == centered.shape[1]:
            return pca
        remainder = pca._compute_remainder(y)
        pca.envelope = remainder.square().mean(0, keepdim=True).sqrt().clamp_min(1e-12)
        power = _rfft(remainder / pca.envelope, dims).abs().square().mean(0, keepdim=True)
        pca.bands = (_make_band_masks(y.shape, dims) * power.sqrt()).contiguous()
        log_amplitudes = pca._compute_log_amplitudes(y)
        pca.band_moments = torch.stack([log_amplitudes.mean(0), log_amplitudes.std(0) + 1e-3])
        return cls(**pca.state_dict())

    def compute_scores(self, y: Tensor) -> Tensor:
        """The coordinates on the axes alone: `[B, ...]` to `[B, k]`."""
        return (y - self.mean).reshape(len(y), -1) @ self.axes.T / self.std

    def compute_coordinate_weights(self) -> Tensor:
        """Weights that lie halfway between whitening the data and leaving it unchanged."""
        weights = self.std.sqrt()
        weights = torch.cat([weights, weights[-1].expand(len(self.bands))])
        return weights / weights[self._is_major(weights.square())].square().mean().sqrt()

    def count_major_axes(self) -> int:
        """How many axes are long enough for a critic, which would amplify errors on the others."""
        return int(self._is_major(self.std).sum())

    def encode(self, y: Tensor) -> Tensor:
        """`[B, ...]` to `[B, coordinate_count]`."""
        if not self.noise_size:
            return self.compute_scores(y)
        mean, std = self.band_moments
        band_scores = (self._compute_log_amplitudes(y) - mean) / std
        return torch.cat([self.compute_scores(y), band_scores], 1)

    def decode(self, coordinates: Tensor, noise: Tensor) -> Tensor:
        """The inverse of `encode`, given standard normal `noise` `[B, noise_size]`."""
        scores, band_scores = coordinates.split([len(self.axes), len(self.bands)], 1)
        shape = (-1, *self.mean.shape[1:])
        y = torch.addmm(self.mean.flatten(), scores * self.std, self.axes).reshape(shape)
        if not self.noise_size:
            return y
        mean, std = self.band_moments
        gains = torch.addcmul(mean, band_scores.clamp(-6, 6), std).exp()
        amplitudes = (gains @ self.bands.flatten(1)).reshape(-1, *self.bands.shape[2:])
        remainder = _rfft(noise.reshape(shape), self.dims) * amplitudes
        if self.dims:
            sizes = [y.shape[dim] for dim in self.dims]
            remainder = torch.fft.irfftn(remainder, sizes, self.dims, "ortho")
        return torch.addcmul(y, remainder, self.envelope)

    def _is_major(self, std: Tensor) -> Tensor:
        return std.square() > 0.99 * _MIN_RELATIVE_VARIANCE * self.std[0].square()

    def _compute_remainder(self, y: Tensor) -> Tensor:
        return y - self.mean - ((self.compute_scores(y) * self.std) @ self.axes).view_as(y)

    def _compute_log_amplitudes(self, y: Tensor) -> Tensor:
        spectrum = _rfft(self._compute_remainder(y) / self.envelope, self.dims)
        power, bands = spectrum.abs().square().flatten(1), self.bands.flatten(1)
        relative_power = power @ (bands > 0).float().T / bands.square().sum(1).clamp_min(1e-20)
        return (relative_power + 1e-6).log() / 2


def _compute_principal_axes(centered: Tensor) -> tuple[Tensor, Tensor]:
    """The leading variances `[k]`, in descending order, and their axes `[k, values]`."""
    row_count, value_count = centered.shape
    if value_count <= 4 * _MAX_AXES:
        count = value_count if value_count <= _MAX_AXES else min(_MAX_AXES, row_count // 4)
        variance, axes = torch.linalg.eigh(centered.double().T @ centered.double() / row_count)
        return variance.flip(0)[:count].float(), axes.T.flip(0)[:count].float()
    count = min(_MAX_AXES // 2, row_count // 4, 2**23 // value_count)
    _, singular_values, axes = torch.svd_lowrank(centered, count + 8, niter=1)
    return singular_values[:count].square() / row_count, axes.T[:count]


@torch.random.fork_rng([])
def _limit_axis_count(centered: Tensor, count: int) -> int:
    """How many of `count` axes can be kept without revealing which rows they were fitted to."""
    row_count, value_count = centered.shape
    if value_count < _MIN_TESTED_VALUES or row_count >= _MAX_TESTED_ROWS_PER_VALUE * value_count:
        return count
    if row_count < 2 * value_count:  # all axes would span little but the rows themselves
        count = min(count, row_count // 4)
    folds, sample_count = membership.draw_folds(row_count)
    rows = centered[:, :: -(-value_count // membership.MAX_COMPARED_VALUES)][folds]
    means = rows.mean(1, keepdim=True)
    _, singular_values, axes = torch.linalg.svd(rows - means, full_matrices=False)
    factors = axes * singular_values[..., None] / rows.shape[1] ** 0.5
    # An axis that only fits noise has much less variance in the other fold.
    other_std = ((rows.flip(0) - means) @ axes.mT).square().mean(1).sqrt()
    is_noise = 2 * other_std.square().sum(0) < factors.square().sum((0, 2))
    while count > 1:
        kept, remainder = factors.tensor_split([count], 1)
        samples = means + torch.randn(sample_count, kept.shape[1]) @ kept
        samples += torch.randn_like(samples) * remainder.norm(dim=1, keepdim=True)
        queries = rows[:, : membership.MAX_QUERIES]
        max_auc = _MAX_AUC_WITH_NOISE_AXES if is_noise[:count].any() else _MAX_AUC
        if membership.compute_membership_auc(queries, samples) <= max_auc:
            break
        count = count * 3 // 4
    return count


def _rfft(y: Tensor, dims: Sequence[int]) -> Tensor:
    return torch.fft.rfftn(y, dim=dims, norm="ortho") if dims else y


def _make_band_masks(shape: torch.Size, dims: Sequence[int]) -> Tensor:
    """Which frequencies of `_rfft` lie in each octave; a table has one band."""
    squared = torch.zeros([1] * len(shape))
    for dim in dims:
        frequencies = (torch.fft.rfftfreq if dim == dims[-1] else torch.fft.fftfreq)(shape[dim])
        squared = squared + frequencies.square().view(-1, *[1] * (-1 - dim))
    octave = (-squared.log() / math.log(4) - 1).ceil().clamp(0, _MAX_BANDS - 1)
    return torch.stack([octave == band for band in octave.unique()]).float()
