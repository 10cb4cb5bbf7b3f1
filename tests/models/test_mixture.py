import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import pad

from pcgan.data import as_dataset
from pcgan.models.charts import select_charts
from pcgan.models.partition import fit_weights
from tests.helpers import compute_ks_distance


def test_the_mixture_follows_a_curved_manifold(fit, rng):
    real = rng.normal(size=(2000, 3))
    real /= np.linalg.norm(real, axis=1, keepdims=True)
    fake = fit(real, steps=1).sample(2000, seed=0)
    assert np.median(np.abs(np.linalg.norm(fake, axis=1) - 1)) < 0.004
    assert compute_ks_distance(real, fake) < 0.05


def test_the_mixture_keeps_a_gap_in_a_matched_statistic(fit, rng):
    real = rng.normal(size=(4000, 8))
    real[:, 0] = rng.choice([-0.5, 0.5], 4000) - real[:, 1:].sum(1)

    def compute_gap_fraction(terms):
        model = fit(real, lambda x: x.sum(1), steps=1, recipe={"terms": terms})
        return (np.abs(model.sample(4000, seed=0).sum(1)) < 0.25).mean()

    assert compute_gap_fraction({"statistics": 1}) < 0.01 < 0.1 < compute_gap_fraction({})


def test_the_mixture_follows_a_curve_in_the_condition(fit, rng):
    angle = rng.uniform(-1, 1, 600)
    real = np.stack([np.sin(6 * angle), np.cos(6 * angle)], 1) + 1e-3 * rng.normal(size=(600, 2))
    requested = np.linspace(-0.9, 0.9, 500)
    fake = fit(real, condition=angle, steps=1).sample(500, seed=0, condition=requested)
    assert np.median(np.abs(fake[:, 0] - np.sin(6 * requested))) < 0.003


def test_charts_follow_a_surface_to_its_edges(fit, rng):
    u, v = rng.random((2, 4000))
    real = np.stack([np.cos(6 * u), np.sin(6 * u), np.cos(3 * v), np.sin(3 * v)], 1)
    fake = fit(real, steps=1, recipe={"generator": "mixture"}).sample(4000, seed=0)
    errors = np.abs(np.hypot(fake[:, ::2], fake[:, 1::2]) - 1).max(1)
    assert np.median(errors) < 1e-4
    assert np.quantile(errors, 0.99) < 0.01
    angles = np.arctan2(fake[:, 3], fake[:, 2])
    assert (np.abs(angles - 1.5) > 1.52).mean() < 0.004
    assert compute_ks_distance(real, fake) < 0.04


def test_no_chart_bridges_two_sheets(rng):
    t = torch.from_numpy(rng.uniform(-1, 1, (20, 32, 1))).float()
    t[10:] = t[10:].sign() + t[10:] / 10
    t = (t - t.mean(1, True)) / t.std(1, keepdim=True)
    x = torch.cat([t, 0.2 * t**2], 2)
    orders, errors = select_charts(x - x.mean(1, True), pad(t, (0, 2)))
    assert orders[:, 0].tolist() == 10 * [1] + 10 * [0]
    assert errors[:10].max() < 1e-4


def test_overlapping_clusters_add_up_to_the_weights_of_their_rows():
    clusters = [torch.arange(4), torch.arange(2, 6), torch.arange(6, 8)]
    weights = fit_weights(clusters, torch.tensor([1, 1, 4, 4, 3, 3, 2, 2]).double())
    np.testing.assert_allclose(weights, [0.2, 0.6, 0.2], atol=1e-3)


@pytest.mark.parametrize("noise_std", [0, 0.01])
def test_signals_keep_their_empty_bands_or_their_noise(fit, rng, noise_std):
    center, width = rng.uniform(24, 40, (2000, 1)), rng.uniform(1.5, 5, (2000, 1))
    times = (np.arange(64) - center) / width
    real = np.exp(-(times**2) / 2) * np.polyval(rng.normal(size=(3, 2000, 1)), times)
    real += noise_std * rng.normal(size=real.shape)
    fake = fit(as_dataset(real, kind="signal"), steps=1).sample(2000, seed=0)
    expected, actual = (
        np.log10(np.abs(np.fft.rfft(x))[:, 28:].mean(1) + 1e-5) for x in (real, fake)
    )
    quantiles = [0.25, 0.5, 0.75]
    np.testing.assert_allclose(
        np.quantile(actual, quantiles), np.quantile(expected, quantiles), atol=0.5
    )


def test_missing_values_do_not_disable_the_membership_test(fit, rng):
    real = rng.normal(size=(1000, 20))
    real[rng.random(1000) < 0.3, 0] = np.nan
    mixture = fit(real, steps=1, recipe={"generator": "mixture"}).generator.network.mixture
    assert len(mixture.mean) < 850 / 64


def test_rare_classes_keep_their_rates(fit, rng):
    real = pd.DataFrame(rng.normal(size=(2000, 20)), columns=list("abcdefghijklmnopqrst"))
    real["label"] = rng.choice(list("uvwx"), 2000, p=[0.6, 0.37, 0.02, 0.01])
    fake = fit(real, steps=1, recipe={"generator": "mixture"}).sample(10_000, seed=0)
    expected, actual = (x["label"].value_counts(normalize=True).to_dict() for x in (real, fake))
    assert actual == pytest.approx(expected, rel=0.25)
