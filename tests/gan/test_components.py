import numpy as np
import pytest
from torch import nn

import pcgan
from pcgan import InputError


def test_a_run_with_a_lambda_loads_without_it(fit, table, tmp_path):
    model = fit(table, lambda x: x[:, 0] * x[:, 1], out=tmp_path)
    np.testing.assert_array_equal(pcgan.load(tmp_path).sample(9, seed=1), model.sample(9, seed=1))
    assert {path.suffix for path in tmp_path.iterdir()} == {
        ".json",
        ".safetensors",
        ".csv",
        ".toml",
    }
    with pytest.raises(InputError, match="code is never saved"):
        fit(table, out=tmp_path, resume=True)


def test_user_components_must_be_passed_again(fit, table, tmp_path):
    def build_network():
        return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))

    def project(x):
        return x / x.norm(dim=1, keepdim=True)

    model = fit(
        table, out=tmp_path, generator=build_network(), critic=nn.Linear(3, 1), project=project
    )
    with pytest.raises(InputError, match=r"your own generator.*generator="):
        pcgan.load(tmp_path, project=project)
    with pytest.raises(InputError, match=r"your own project.*--project"):
        pcgan.load(tmp_path, generator=build_network())
    with pytest.raises(InputError, match="pass the networks that were trained"):
        pcgan.load(tmp_path, generator=nn.Linear(5, 3), project=project)
    fake = pcgan.load(tmp_path, generator=build_network(), project=project).sample(9, seed=0)
    np.testing.assert_array_equal(fake, model.sample(9, seed=0))
    np.testing.assert_allclose(np.linalg.norm(fake, axis=1), 1, rtol=1e-6)
