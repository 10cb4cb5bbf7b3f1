"""Training improves a deliberately poor start, by each of its losses alone."""

import numpy as np
import pytest
import torch
from torch import nn

from pcgan.gan.factories import OBJECTIVES
from pcgan.models.mixture import Mixture
from tests.helpers import compute_ks_distance

RECIPE = {"warm_up": 0, "generator_rate": 0.02, "critic_rate": 0.01, "gradient_penalty": 1.0}


REAL = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)


def compute_bias(model):
    return np.linalg.norm(model.sample(2000, seed=0).mean(0) - REAL.mean(0))


@pytest.fixture
def biased_mixture(monkeypatch):
    """Shifts the base model by one standard deviation along each axis."""
    fit_mixture = Mixture.fit

    def fit_with_bias(*arguments):
        mixture = fit_mixture(*arguments)
        mixture.mean += 1
        return mixture

    monkeypatch.setattr(Mixture, "fit", fit_with_bias)


@pytest.mark.usefixtures("biased_mixture")
@pytest.mark.parametrize(
    "recipe",
    [
        *(pytest.param({"gan": gan, "terms": {}}, id=gan) for gan in OBJECTIVES),
        pytest.param({"critic_rate": 0, "terms": {"statistics": 100}}, id="balanced statistics"),
        pytest.param(
            {"critic_rate": 0, "terms": {"statistics": 100}, "balance": False}, id="statistics"
        ),
        pytest.param({}, id="default"),
    ],
)
def test_training_corrects_the_default_generator(fit, recipe):
    initial = compute_bias(fit(REAL, steps=1, recipe={"terms": {}, "generator_rate": 0}))
    recipe = RECIPE | recipe | {"generator_rate": 0.005, "tie": 0.2}
    assert compute_bias(fit(REAL, steps=100, recipe=recipe)) < 0.6 < initial / 2


@pytest.mark.parametrize("gan", OBJECTIVES)
def test_each_objective_corrects_a_user_generator(fit, gan):
    generator = nn.Linear(2, 2)
    nn.init.eye_(generator.weight)
    nn.init.ones_(generator.bias)
    recipe = RECIPE | {"gan": gan, "terms": {}}
    assert compute_bias(fit(REAL, generator=generator, steps=120, recipe=recipe)) < 0.4


def test_the_statistics_term_moves_a_user_generator_to_the_data(fit, rng):
    real = rng.normal(3, 0.5, (1000, 1))
    recipe = {"generator_rate": 0.05, "critic_rate": 0, "balance": False, "warm_up": 0}
    distances = []
    for terms in ({}, {"statistics": 100}):
        torch.manual_seed(0)
        model = fit(real, generator=nn.Linear(2, 1), steps=200, recipe=recipe | {"terms": terms})
        distances.append(compute_ks_distance(real, model.sample(2000, seed=0)))
    assert distances[1] < 0.1 < 0.5 < distances[0]
