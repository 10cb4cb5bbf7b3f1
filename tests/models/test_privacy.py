import numpy as np
import pytest
import torch

from bench.membership import compute_auc
from pcgan.data import as_dataset
from pcgan.training.split import DataSplit


@pytest.mark.parametrize(
    ("row_count", "column_count", "factor_count", "kind", "bound"),
    [
        (200, 250, 0, "table", 0.65),
        (200, 250, 0, "signal", 0.65),
        (200, 250, 3, "table", 0.65),
        (1000, 20, 0, "table", 0.56),
    ],
)
def test_samples_do_not_reveal_the_training_rows(
    fit, rng, row_count, column_count, factor_count, kind, bound
):
    loadings = rng.normal(size=(factor_count, column_count))
    rows = rng.normal(size=(row_count + 1000, column_count))
    rows += rng.normal(size=(len(rows), factor_count)) @ loadings
    real = as_dataset(rows[:row_count], kind=kind)
    fake = fit(real, steps=1).sample(2000, seed=0)
    members = real[DataSplit(real, None, seed=0, max_values=2**25).subsample()]
    assert compute_auc(members, rows[row_count:], fake, kind) < bound
    assert np.abs(np.corrcoef(fake.T) - np.corrcoef(rows.T)).mean() < 0.1


def test_a_row_between_two_modes_shapes_no_component(fit, rng):
    real = rng.normal(size=(1000, 4)) + 1000 * rng.integers(2, size=(1000, 1))
    real[DataSplit(as_dataset(real), None, seed=0, max_values=2**25).subsample()[0]] = 400
    model = fit(real, steps=1)
    assert not model.settings["row_selection"]["outliers"]
    fake = model.sample(20_000, seed=0)
    assert np.minimum(np.abs(fake), np.abs(fake - 1000)).max() < 10


def test_the_transforms_store_no_value_of_a_row(fit, table):
    generator = fit(as_dataset(table, kind="signal"), steps=1).generator
    assert not np.isin(table, torch.cat([x.flatten() for x in generator.support.buffers()])).any()
    assert not (generator.network.transform.scaler.limit % 0.5).any()
