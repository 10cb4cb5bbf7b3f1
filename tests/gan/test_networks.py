import numpy as np
import pytest

import pcgan
from pcgan.gan import Recipe, stages


def draw_ring(rng):
    angle = rng.uniform(0, 2 * np.pi, 1000)
    return np.c_[np.cos(angle), np.sin(angle)]


@pytest.mark.parametrize(
    ("draw", "options", "expected"),
    [
        (lambda rng: rng.normal(size=(500, 4)), {}, "flow"),
        (lambda rng: rng.normal(size=(500, 4)), {"steps": 100}, "mixture"),
        (lambda rng: rng.normal(size=(500, 4)), {"project": "max_abs"}, "mixture"),
        (lambda rng: np.c_[rng.normal(size=500), [1, 7] * 250], {"steps": 100}, "flow"),
        (draw_ring, {}, "mixture"),
        (lambda rng: pcgan.data.waves(2000), {}, "mixture"),
        (lambda rng: rng.normal(size=(200, 64)), {}, "conv-flow"),
    ],
    ids=["volume", "short budget", "projection", "categories", "manifold", "waves", "noise"],
)
def test_auto_chooses_a_base_model_and_says_which(rng, capsys, draw, options, expected):
    model = pcgan.fit(draw(rng), watch=lambda progress: setattr(progress, "stop", True), **options)
    assert model.settings["network"] == expected
    assert f"Generator: {expected}, since" in capsys.readouterr().err


def test_the_flow_rejects_a_table_of_matrices(rng):
    with pytest.raises(
        pcgan.InputError, match=r"'flow' needs signals, fields or an \[N, L\] table"
    ):
        pcgan.fit(
            rng.normal(size=(200, 3, 3)), recipe=Recipe(generator="flow"), steps=1, quiet=True
        )


def test_the_flows_refiner_learns_a_statistic_that_the_flow_misses(rng, monkeypatch):
    monkeypatch.setattr(stages, "_FLOW_FRACTION_WITH_OBJECTIVE", 0.05)
    ring = draw_ring(rng) * rng.normal(1, 0.03, (1000, 1))
    recipe = Recipe(generator="flow", width=32, batch_size=128, warm_up=5)
    options = {"steps": 100, "recipe": recipe, "report": False, "quiet": True}
    model = pcgan.fit(ring, {"radius": lambda x: x.norm(dim=1)}, **options)
    refined = np.linalg.norm(model.sample(2000, seed=0), axis=1).std()
    for parameter in model.generator.network.mlp[-1].parameters():
        parameter.data.zero_()
    assert refined < 0.6 * np.linalg.norm(model.sample(2000, seed=0), axis=1).std()
