"""What the compiled backends need to know about each kernel shape."""

import math
from functools import cache

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray

from pcgan_kernels.layout import Kernel

# A Gaussian's tail is dropped where it falls below this share of the grid's floor.
TOLERANCE = {torch.float32: 1e-6, torch.float64: 1e-14}
# ... and a floor counts as at most this share of the kernel's peak, since TV has no floor.
HIGHEST_FLOOR = 1e-3


@cache
def get_edge_polynomials(
    kernel: Kernel, cell_averaged: bool, dtype: torch.dtype
) -> NDArray[np.float64]:
    """A compact kernel and its derivative: two rows of coefficients, highest power first.

    The variable is e = 1 − |t|, the distance from the edge of the support, and holds on [0, 2].
    KL divides by the small values near that edge, which a polynomial in t would round away.
    For a cell-averaged kernel the rows are the kernel's integral and the kernel.
    """
    e = Polynomial([0, 1])
    if kernel == "gaussian":
        return np.zeros((2, 0))
    if kernel == "uniform":
        density = Polynomial([1 / 2])
    elif kernel == "epanechnikov":
        density = 3 / 4 * e * (2 - e)
    elif kernel == "triweight":
        density = 35 / 32 * (e * (2 - e)) ** 3
    else:
        degree = 10 if dtype == torch.float32 else 16
        sinc = Chebyshev.interpolate(lambda e: np.sinc(e / 2), degree, domain=[0, 2])
        density = math.pi**2 / 8 * e * sinc.convert(kind=Polynomial)
    value = density.integ() if cell_averaged else density
    return np.array([value.coef[::-1], [0, *value.deriv().coef[::-1]]])
