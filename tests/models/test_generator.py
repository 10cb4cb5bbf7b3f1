import numpy as np
import pytest
import torch
from torch import nn

import pcgan
from pcgan.models.catalog import GENERATORS


@pytest.mark.parametrize("conditional", [False, True])
def test_the_generator_is_differentiable_and_exports(fit, table, conditional):
    model = fit(table, condition=table[:, 0] if conditional else None, project="max_abs")
    latent = torch.randn(4, model.latent_size, requires_grad=True)
    inputs = (latent, torch.zeros(4))[: 1 + conditional]
    (gradient,) = torch.autograd.grad(model.generator(*inputs).sum(), latent)
    assert gradient.isfinite().all()
    assert gradient.any(1).all()
    batch = ({0: torch.export.Dim("batch")},) * len(inputs)
    exported = torch.export.export(model.generator, inputs, dynamic_shapes=batch).module()
    inputs = (torch.randn(7, model.latent_size), torch.ones(7))[: 1 + conditional]
    torch.testing.assert_close(exported(*inputs), model(*inputs))


def test_a_named_network_is_rebuilt(fit, table, tmp_path, monkeypatch):
    monkeypatch.setitem(GENERATORS, "linear", lambda shape, version: nn.Linear(2, shape[0]))
    model = fit(table, out=tmp_path, recipe={"generator": "linear"})
    np.testing.assert_array_equal(pcgan.load(tmp_path).sample(9, seed=0), model.sample(9, seed=0))
