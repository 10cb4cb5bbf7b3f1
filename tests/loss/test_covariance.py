import pytest
import torch

from pcgan.loss import CovarianceLoss


def test_casting_the_module_does_not_round_its_unit():
    real = torch.tensor([[-1e-12], [1e-12]])
    assert CovarianceLoss.fit(real).half()(2 * real).item() == pytest.approx(3)
