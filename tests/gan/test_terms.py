import numpy as np
import pytest
import torch
from torch import nn

from pcgan.loss.covariance import CovarianceLoss


@pytest.mark.parametrize("scale", [1.0, 1e-21, 1e12])
def test_covariance_term_against_numpy(scale):
    rng = np.random.default_rng(0)
    real, fake = rng.normal(size=(200, 2, 3)), 1 + 2 * rng.normal(size=(50, 2, 3))
    covariances = [np.cov(x.reshape(len(x), -1).T) for x in (real, fake)]
    distance = np.linalg.norm(covariances[0] - covariances[1])
    relative = CovarianceLoss.fit(np.float32(real * scale))(torch.tensor(fake * scale).float())
    absolute = CovarianceLoss.fit(real * scale, relative=False)(torch.tensor(fake * scale))
    assert relative.item() == pytest.approx(distance / np.linalg.norm(covariances[0]), rel=1e-4)
    assert absolute.item() / scale**2 == pytest.approx(distance, rel=1e-4)


def test_gradient_descent_on_the_covariance_term_reaches_the_covariance():
    real = torch.randn(500, 2) @ torch.tensor([[1.0, 0.8], [0.0, 0.6]])
    points = torch.randn(100, 2, requires_grad=True)
    term = CovarianceLoss.fit(real)
    for _ in range(100):
        points = points - torch.autograd.grad(term(points), points)[0]
    torch.testing.assert_close(points.T.cov(), real.T.cov(), atol=0.05, rtol=0)


@pytest.mark.parametrize("term", ["mmd", "sliced", "user"])
def test_each_term_moves_the_generator_to_the_data(fit, term):
    real = 3 + np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    real[0] = -1  # so that the data is not all positive
    recipe = {
        "terms": {term: 1000.0},
        "term_options": {"mmd": {"scales": 10}},
        "balance": False,
        "warm_up": 0,
        "generator_rate": 0.2,
        "critic_rate": 0.0,
    }
    user_terms = {term: lambda x: (x.mean(0) - 3).square().sum()} if term == "user" else None
    model = fit(real, recipe=recipe, generator=nn.Linear(2, 2), terms=user_terms, steps=50)
    np.testing.assert_allclose(model.sample(1000, seed=0).mean(0), 3, atol=0.4)


def test_the_statistics_term_matches_each_class_and_the_pooled_term_does_not(fit, rng):
    label = rng.integers(2, size=400)
    real = 6 * label - 3 + rng.normal(size=400)

    class SwappedClasses(nn.Linear):
        latent_size = 1

        def forward(self, latent, condition):
            return latent + 3 - 6 * condition[:, 1:] + 0 * super().forward(latent)

    recorded, recipe = [], {"terms": {"statistics": 1, "pooled": 1}}
    generator = SwappedClasses(1, 1)
    fit(real, condition=label, generator=generator, recipe=recipe, watch=recorded.append)
    assert recorded[-1].losses["statistics"] > 10 * recorded[-1].losses["pooled"]
