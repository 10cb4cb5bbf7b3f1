import torch

from pcgan.loss.extractor import StatisticExtractor
from pcgan.stats import StatisticSet
from pcgan.training.features import FeatureExtractor


def compute_mass(x):
    return (x[:, 0] ** 2 - x[:, 1] ** 2).sqrt()


def test_a_statistic_has_its_gradient_where_it_is_defined_and_none_elsewhere():
    momentum = torch.linspace(-2, 2, 100)
    rows = torch.stack([momentum.hypot(torch.linspace(0.01, 0.1, 100)), momentum], 1)
    statistics = StatisticExtractor.fit(rows, StatisticSet(compute_mass), False, torch.Generator())
    features = FeatureExtractor(
        rows, statistics[0], None, None, residual=None, residual_noise=None, row_count=100
    )
    x = torch.tensor([[5.0, 3.0], [1.0, 2.0], [2.0, 2.0]], requires_grad=True)
    masses = features(x, None, is_real=False).statistics
    masses.sum().backward()
    assert masses.isfinite().all()
    torch.testing.assert_close(x.grad, torch.tensor([[1.25, -0.75], [0, 0], [0, 0]]))
