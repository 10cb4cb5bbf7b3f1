import numpy as np
import pytest
import torch
from torch import nn

import pcgan
from pcgan.data import as_dataset
from pcgan.training.split import DataSplit
from pcgan.training.validator import Validator


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        ([3, 1, 1.01, 2], 4),
        ([1, 3, 2, 2], 1),
        ([1, 1.1, 0.99, 1.01], 1),
        ([1, 0.9, 0.94, 0.96], 4),
        ([np.nan, 2, np.inf, 3], 2),
    ],
)
def test_the_best_generator_is_kept(fit, table, tmp_path, monkeypatch, scores, best):
    scores, recorded = iter(scores), []

    def compute_score(_, generator):
        recorded.append(generator(torch.ones(1, generator.latent_size)).detach())
        return next(scores)

    monkeypatch.setattr(Validator, "compute_score", compute_score)
    returned = fit(table, out=tmp_path, steps=6, recipe={"validate_every": 2})
    expected = [step == best for step in (1, 2, 4, 6)]
    for model in (returned, pcgan.load(tmp_path)):
        actual = model(torch.ones(1, model.latent_size))
        assert [torch.equal(actual, sample) for sample in recorded] == expected


def test_a_tie_keeps_the_later_generator_if_the_score_cannot_see_the_objective(
    fit, table, monkeypatch
):
    scores, recorded = iter([1, 1.1, 1.2, 1.3]), []
    monkeypatch.setattr(Validator, "compute_score", lambda *_: next(scores))
    recipe, terms = {"validate_every": 2, "terms": {"size": 1}}, {"size": lambda x: x.std()}
    fit(table, steps=6, recipe=recipe, terms=terms, watch=recorded.append)
    assert recorded[-1].best_step == 2


def test_training_that_does_harm_is_discarded(fit, table):
    recorded, recipe = [], {"generator_rate": 0.1, "critic_rate": 0, "warm_up": 20, "terms": {}}
    fit(table, steps=20, recipe=recipe, watch=recorded.append)
    assert recorded[-1].best_step == 1


def test_constant_signals_restart_training(fit):
    generator, restarts = nn.Linear(2, 8), []
    for parameter in generator.parameters():
        nn.init.zeros_(parameter)
    recipe = {"restart_when_flat": True, "validate_every": 2, "generator_rate": 1e-9}
    real = np.random.default_rng(0).normal(size=(100, 8))
    fit(real, generator=generator, recipe=recipe, watch=lambda p: restarts.append(p.restart_count))
    assert restarts == [0, 1, 1, 1, 1]


def test_a_generator_that_has_memorised_its_rows_is_not_kept(fit, rng):
    real = rng.normal(size=(200, 6)).astype(np.float32)
    split = DataSplit(as_dataset(real), None, seed=0, max_values=10**6)

    class MemorizingGenerator(nn.Linear):
        """Gives fresh samples at first, and later the training rows."""

        def __init__(self):
            super().__init__(6, 1)
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, z):
            self.calls += self.training
            rows = torch.from_numpy(real[split.subsample()])[
                (1e4 * z[:, 0]).long() % split.training_count
            ]
            return (rows if self.calls > 2 else z) + 0 * super().forward(z)

    recorded = []
    fit(
        real,
        generator=MemorizingGenerator(),
        steps=4,
        recipe={"validate_every": 2},
        watch=recorded.append,
    )
    assert recorded[-1].best_step == 2
