import numpy as np
import pytest
import torch

from pcgan.evaluation.scoring.features import compute_energy
from tests.evaluation.helpers import draw_normal


@pytest.mark.parametrize("length", [7, 8])
def test_energy_equals_the_sum_over_the_spectrum(length):
    x = draw_normal(3, 2, length)
    expected = (np.abs(np.fft.rfft(x)) ** 2).sum(-1)
    np.testing.assert_allclose(compute_energy(torch.from_numpy(x)), expected)
