import numpy as np
import pytest
import torch
from torch import nn

import pcgan
from pcgan.models.base import BaseModel
from pcgan.models.catalog import BASE_MODELS
from pcgan.preprocessing.coordinates import CoordinateTransform
from pcgan.serialization import select_prefix, stored_as
from tests.helpers import compute_ks_distance


class Gaussian(BaseModel):
    shift = stored_as("mean")

    def __init__(self, transform, shift):
        super().__init__()
        self.transform, self.shift, self.latent_size = transform, nn.Parameter(shift), len(shift)

    @classmethod
    def fit(cls, data, transform, width, depth):
        return cls(transform, data.coordinates.mean(0))

    @classmethod
    def from_tensors(cls, tensors, width, depth):
        transform = CoordinateTransform.from_tensors(select_prefix(tensors, "transform"))
        return cls(transform, torch.zeros_like(tensors["mean"]))

    def forward(self, latent, condition=None):
        return self.transform.decode(latent + self.shift, latent[:, :0])


def test_a_new_base_model_trains_resumes_and_loads(fit, table, tmp_path, monkeypatch):
    monkeypatch.setitem(BASE_MODELS, "gaussian", Gaussian)
    recipe = {"generator": "gaussian", "decay": 0}
    expected = fit(table, steps=6, recipe=recipe).sample(1000, seed=0)
    fit(table, out=tmp_path, steps=3, recipe=recipe)
    fit(table, out=tmp_path, steps=6, resume=True)
    model = pcgan.load(tmp_path)
    assert isinstance(model.generator.network, Gaussian)
    np.testing.assert_array_equal(model.sample(1000, seed=0), expected)
    assert compute_ks_distance(table, expected) < 0.1


def test_an_unknown_generator_is_rejected_with_the_choices(fit, table):
    with pytest.raises(
        pcgan.InputError, match="generator 'vae'; choose one of auto, mixture, flow"
    ):
        fit(table, recipe={"generator": "vae"})
