import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import pcgan
from pcgan import InputError
from pcgan.data.conditions import as_condition
from pcgan.preprocessing.conditions import ConditionEncoder
from pcgan.training.seeding import seed_rng
from tests.helpers import compute_ks_distance

LOSS_LABELS = "trainer.terms.statistics.state.groups.labels"


def test_classes_and_continuous_conditions_are_followed(fit, rng, tmp_path):
    label = np.r_[rng.integers(0, 2, 1490), [7] * 10]
    angle = rng.uniform(-1, 1, 1500)
    real = np.stack([label, 3 * angle], 1) + 0.1 * rng.normal(size=(1500, 2))
    fit(real, condition=np.stack([label, angle], 1), out=tmp_path, steps=5)
    model = pcgan.load(tmp_path)
    for requested in ([0, -0.5], [1, 0.8]):
        fake = model.sample(500, seed=0, condition=requested)
        np.testing.assert_allclose(fake.mean(0), [requested[0], 3 * requested[1]], atol=0.1)
        np.testing.assert_allclose(fake.std(0), 0.1, atol=0.04)
    assert model.sample(100, seed=0, condition=[7, angle[-1]])[:, 0].mean() > 6
    assert compute_ks_distance(real, model.sample(2000, seed=0)) < 0.07
    with pytest.warns(UserWarning, match="outside the trained range"):
        model.sample(5, condition=[0, 2.0])
    with pytest.raises(InputError, match=r"class 3 was not.*0, 1, 7"):
        model.sample(5, condition=[3, 0.0])
    with pytest.raises(InputError, match="5 samples need 5 rows"):
        model.sample(5, condition=np.zeros((4, 2)))


def test_text_labels_keep_their_names(fit, rng, tmp_path):
    metal, heat = rng.choice(["tin", "lead"], 600), rng.uniform(0, 1, 600)
    real = np.stack([metal == "tin", heat], 1) + 0.02 * rng.normal(size=(600, 2))
    condition = pd.DataFrame({"metal": metal, "heat": heat})
    report = fit(real, condition=condition, out=tmp_path, report=True).report
    assert [group.label for group in report.groups[:2]] == ["metal = lead", "metal = tin"]

    model = pcgan.load(tmp_path)
    for requested in (["tin", 0.3], {"heat": 0.3, "metal": "tin"}, 50 * [["tin", 0.3]]):
        fake = model.sample(50, seed=0, condition=requested)
        np.testing.assert_allclose(fake.mean(0), [1, 0.3], atol=0.03)
    drawn = model.draw_conditions(200, seed=0)
    assert np.array_equal(model.sample(200, condition=drawn)[:, 0] > 0.5, drawn["metal"] == "tin")
    for requested, message in [
        (["gold", 0.3], "'gold' was not.*'lead', 'tin'"),
        (["tin", "hot"], "'heat' was trained on numbers"),
        ("tin", "each of 'metal', 'heat'"),
        (["tin", np.nan], "nan in row 0, column 'heat'"),
    ]:
        with pytest.raises(InputError, match=message):
            model.sample(5, condition=requested)


@pytest.mark.parametrize("gap", [None, np.nan, " "])
def test_a_missing_label_is_rejected(fit, table, gap):
    labels = pd.Series(["a", "b"] * 300, dtype=object)
    labels[41] = gap
    with pytest.raises(InputError, match="no label in row 41"):
        fit(table, condition=labels)


def test_an_integer_condition_can_be_continuous(fit, rng):
    age = rng.choice(np.r_[20:35, 36:70], 300)
    real = age + rng.normal(size=300)
    with pytest.raises(InputError, match="--continuous"):
        fit(real, condition=age).sample(5, condition=35)
    model = fit(real, condition=age, recipe={"continuous": True})
    assert model.sample(500, seed=0, condition=35).mean() == pytest.approx(35, abs=0.7)


@pytest.mark.parametrize("continuous", [False, True])
def test_the_networks_the_loss_and_the_report_share_column_types(fit, rng, tmp_path, continuous):
    age = rng.integers(8, size=300)
    recipe = {"continuous": continuous}
    model = fit(age + rng.normal(size=300), condition=age, recipe=recipe, out=tmp_path, report=True)
    loss_labels = load_file(tmp_path / "checkpoint.safetensors")[LOSS_LABELS]
    assert len(model.generator.condition_encoder.labels) == (0 if continuous else 8)
    assert bool(loss_labels.isnan().all()) == continuous
    assert {" to " in group.label for group in model.report.groups} == {continuous}


def test_stored_conditions_are_distributed_like_the_data_but_are_not_its_rows(rng):
    label, energy = rng.integers(2, size=2000), rng.lognormal(size=2000)
    angle = (label + rng.random(2000)) * (rng.random(2000) < 0.7)
    real = np.stack([label, energy, angle, rng.integers(10**6, size=2000)], 1)
    with seed_rng(0, torch.device("cpu")):
        encoder = ConditionEncoder.fit(as_condition(real))
    examples = encoder.examples.numpy()
    stored = torch.cat([tensor.double().flatten() for tensor in encoder.state_dict().values()])
    assert not np.isin(np.r_[energy, angle[angle > 0]], stored).any()
    assert (examples[:, 2] == 0).sum() == (angle == 0).sum()
    assert np.array_equal(examples[:, 3], examples[:, 3].round())
    assert compute_ks_distance(real, examples) < 0.03
    np.testing.assert_allclose(np.corrcoef(examples.T), np.corrcoef(real.T), atol=0.06)


def test_a_value_far_from_every_trained_one_gives_a_warning(fit, table, rng):
    model = fit(table, condition=rng.choice([0.1, 0.2, 0.9], 600))
    with pytest.warns(UserWarning, match="wide gap"):
        model.sample(5, condition=0.5)
