import numpy as np
import pytest
import torch
from scipy import stats

from pcgan.data import as_dataset
from pcgan.preprocessing.schema_inference import infer_schema
from pcgan.preprocessing.table import TableTransform

COLUMNS = {
    "gaussian": lambda rng, n: rng.normal(size=n),
    "log-normal": lambda rng, n: rng.lognormal(0, 2, n),
    "uniform": lambda rng, n: rng.uniform(-3, 7, n),
    "counts": lambda rng, n: rng.poisson(30, n) * 1.0,
    "decimals in float32": lambda rng, n: rng.normal(size=n).round(1).astype(np.float32) * 1.0,
    "two modes": lambda rng, n: rng.normal(size=n) + 1000 * (rng.random(n) < 0.3),
    "clipped": lambda rng, n: rng.normal(size=n).clip(-1, 2),
    "many codes": lambda rng, n: rng.choice(np.arange(50) ** 3, n) * 1.0,
}


def fit_transform(rows, is_smooth=False):
    return TableTransform.fit(rows, np.ones(len(rows)), infer_schema(as_dataset(rows)), is_smooth)


@pytest.mark.parametrize("is_smooth", [False, True])
def test_decoding_inverts_encoding(rng, is_smooth):
    rows = np.stack([draw(rng, 3000) for draw in COLUMNS.values()], 1)
    rows[rng.random(rows.shape) < 0.05] = np.nan
    transform = fit_transform(rows, is_smooth)
    decoded = transform.decode(transform.encode(torch.from_numpy(rows))).numpy()
    assert np.isclose(decoded, rows, rtol=1e-4, atol=1e-3, equal_nan=True).mean(0).min() > 0.99
    assert np.array_equal(np.isnan(decoded), np.isnan(rows))


@pytest.mark.parametrize("name", [name for name in COLUMNS if name != "clipped"])
def test_normal_scores_decode_to_the_columns_distribution(rng, name):
    transform = fit_transform(COLUMNS[name](rng, 5000)[:, None].astype(float))
    decoded = transform.decode(torch.randn(20_000, 1, generator=torch.Generator().manual_seed(0)))
    assert stats.ks_2samp(decoded[:, 0], COLUMNS[name](rng, 20_000)).statistic < 0.03


def test_no_value_falls_into_a_wide_gap(rng):
    transform = fit_transform(COLUMNS["two modes"](rng, 5000)[:, None])
    decoded = transform.decode(torch.linspace(-4, 4, 100_000)[:, None])
    assert not ((decoded > 10) & (decoded < 990)).any()


def test_the_knots_do_not_depend_on_an_extreme_row(rng):
    rows = rng.normal(size=(2000, 1))
    shifted = np.where(rows == rows.max(), rows + 3, rows)
    assert torch.equal(*(fit_transform(x).quantiles.values for x in (rows, shifted)))
