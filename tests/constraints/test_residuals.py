import warnings

import numpy as np
import pytest
import torch
from torch import nn

from pcgan.gan import onto
from pcgan.loss.extractor import StatisticExtractor
from pcgan.training.features import FeatureExtractor


def test_the_critic_sees_residuals_with_noise_on_real_samples_only(fit, rng):
    angle = rng.uniform(0, 6.28, 500)
    real, recorded = np.stack([np.cos(angle), np.sin(angle)], 1), []

    class Critic(nn.Linear):
        def forward(self, x, extra):
            recorded.append(extra.detach())
            return super().forward(x)

    def record_residuals(**options):
        recorded.clear()
        fit(real, critic=Critic(2, 1), residual=lambda x: x.norm(dim=1) - 1, steps=1, **options)
        return recorded[0].abs().split(64)

    real_residuals, fake_residuals = record_residuals(
        project=lambda x: x / x.norm(dim=1, keepdim=True)
    )
    assert fake_residuals.max() < 1e-4 < 0.05 < real_residuals.mean()
    real_residuals, fake_residuals = record_residuals(generator=nn.Linear(2, 2))
    assert fake_residuals.mean() > 5 * real_residuals.mean()


def test_a_constraint_that_the_data_violates_gives_a_warning(fit, rng):
    real = 100 * rng.dirichlet([1, 2, 3], 300)
    with pytest.warns(UserWarning, match="violates the constraint.*is 99 "):
        fit(real, residual=lambda x: x.sum(1) - 1)
    with warnings.catch_warnings(action="error"):
        fit(real, residual=lambda x: x.sum(1) - 100, project=onto(lambda x: x.sum(1) - 100))


def test_the_noise_on_real_residuals_is_the_given_accuracy(table):
    rows, accuracy = torch.from_numpy(table), 0.003
    rows[:, 2] = rows[:, 0]
    statistics, _ = StatisticExtractor.fit(rows, None, False, torch.Generator())
    options = {"residual": lambda x: x[:, 2] - x[:, 0], "residual_noise": accuracy}
    extractor = FeatureExtractor(rows, statistics, None, None, **options, row_count=len(rows))
    residuals = extractor(rows, None, is_real=True).features[:, -1] * extractor.residual_scale
    assert residuals.std() == pytest.approx(accuracy, rel=0.15)
