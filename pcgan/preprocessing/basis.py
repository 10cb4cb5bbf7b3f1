"""An orthonormal basis in which the values of signals and fields are nearly uncorrelated."""

import math
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from pcgan.serialization import FittedModule, stored_as

NEGLIGIBLE_VARIANCE = 1e-3  # of a coefficient, relative to the mean of all
_MAX_MATRIX_SIDE = 256
_MIN_LINES_PER_VALUE = 8  # with fewer, principal axes would fit the rows' noise
_SMOOTHING_RADIUS = 8


class SeparableBasis(FittedModule):
    """A rotation of each axis of `[..., C, *sides]`, with the channels as one more axis.

    It is the DCT-II, except that a short axis with enough data gets its own principal axes. For
    stationary data those are the frequencies again, without the DCT's leakage at the edges.

    >>> basis = SeparableBasis.fit(torch.randn(3, 1, 300))
    >>> basis.analyze(torch.ones(1, 1, 300))[0, 0, 0].square().round().item()
    300.0
    """

    matrices: Tensor = stored_as("matrices")  # flattened and concatenated
    matrix_sides: Tensor = stored_as("matrix_sides")  # of each axis, or 0 for the DCT

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.sides: list[int] = self.matrix_sides.tolist()

    @classmethod
    def fit(cls, y: Tensor) -> Self:
        """From centred samples."""
        matrices = []
        for axis, side in enumerate(y.shape[1:], 1):
            if side > _MAX_MATRIX_SIDE or y.numel() < _MIN_LINES_PER_VALUE * side**2:
                matrices.append(torch.zeros(0, 0))
                continue
            lines = y.movedim(axis, -1).reshape(-1, side).double()
            axes = torch.linalg.eigh(lines.T @ lines).eigenvectors.flip(1)
            matrices.append(axes.float() if side > 1 else torch.ones(1, 1))
        return cls(
            matrices=torch.cat([matrix.flatten() for matrix in matrices]),
            matrix_sides=torch.tensor([len(matrix) for matrix in matrices]),
        )

    def analyze(self, y: Tensor) -> Tensor:
        """The coefficients of `y`, in the same shape."""
        return self._rotate_axes(y, is_inverse=False)

    def synthesize(self, coefficients: Tensor) -> Tensor:
        return self._rotate_axes(coefficients, is_inverse=True)

    def estimate_variance(self, y: Tensor) -> Tensor:
        """Each coefficient's mean square, smoothed over frequencies that differ only by noise."""
        variance = self.analyze(y).square().mean(0)
        for axis in (axis for axis, side in enumerate(self.sides) if not side):
            lines = variance.movedim(axis, -1)
            window = 2 * _SMOOTHING_RADIUS + 1
            smooth = avg_pool1d(lines.flatten(0, -2), window, 1, window // 2, False, False)
            smooth = smooth.view_as(lines)
            is_noise = (lines / smooth).log().abs() < 3 * (2 / len(y)) ** 0.5
            variance = smooth.where(is_noise, lines).movedim(-1, axis)
        return variance

    def _rotate_axes(self, x: Tensor, is_inverse: bool) -> Tensor:
        matrices = self.matrices.split([side**2 for side in self.sides])
        for axis, side in enumerate(self.sides, -len(self.sides)):
            if side > 1:
                matrix = matrices[axis].view(side, side)
                matrix = matrix.T if is_inverse else matrix
                x = x @ matrix if axis == -1 else _multiply_axis(matrix.T, x, axis)
            elif not side:
                x = (_invert_dct if is_inverse else _compute_dct)(x.movedim(axis, -1))
                x = x.movedim(-1, axis)
        return x


def _multiply_axis(matrix: Tensor, x: Tensor, axis: int) -> Tensor:
    """As a batch of products, which needs no transposed copy of `x`."""
    stacked = x.reshape(-1, x.shape[axis], math.prod(x.shape[axis + 1 :]))
    return torch.bmm(matrix.expand(stacked.shape[0], -1, -1), stacked).view(x.shape)


def _compute_twiddles(x: Tensor) -> Tensor:
    """`[L, 2]`: the phases and the scale that turn an FFT of length 2 L into the DCT-II."""
    indices = torch.arange(x.shape[-1], dtype=x.dtype, device=x.device)
    phases = indices * (math.pi / (2 * x.shape[-1]))
    scale = ((1 + indices.clamp_max(1)) / x.shape[-1]).sqrt()
    return torch.stack([phases.cos(), phases.sin()], 1) * scale[:, None]


def _compute_dct(x: Tensor) -> Tensor:
    spectrum = torch.view_as_real(torch.fft.rfft(x, 2 * x.shape[-1]))[..., :-1, :]
    cosines, sines = _compute_twiddles(x).unbind(1)
    return spectrum[..., 0] * cosines + spectrum[..., 1] * sines


def _invert_dct(coefficients: Tensor) -> Tensor:
    """The transpose of `_compute_dct`."""
    weighted = coefficients[..., None, :] * _compute_twiddles(coefficients).T
    spectra = torch.view_as_real(torch.fft.rfft(weighted, 2 * coefficients.shape[-1]))
    return spectra[..., 0, :-1, 0] + spectra[..., 1, :-1, 1]
