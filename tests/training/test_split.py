import numpy as np
import pytest

from pcgan import InputError
from pcgan.data import as_dataset
from pcgan.training import pool, sampler
from pcgan.training.split import DataSplit


def test_few_rows_train_or_are_rejected_with_the_minimum(fit, table):
    assert fit(table[:40], report=True).report.v_c > 0
    with pytest.raises(InputError, match="39 rows; training needs 40"):
        fit(table[:39])


def test_the_three_splits_are_disjoint_and_complete():
    split = DataSplit(as_dataset(np.zeros(1000)), None, seed=0, max_values=10**6)
    rows = np.concatenate([split.subsample(), split.validation, split.test])
    assert sorted(rows) == list(range(1000))
    assert (len(split.validation), len(split.test)) == (50, 100)


def test_data_on_disk_is_drawn_from_the_entire_file_and_never_from_held_out_rows(fit, monkeypatch):
    monkeypatch.setattr(pool, "_POOL_BLOCKS", 16)
    real, recorded, draw = np.arange(1000.0), set(), sampler.BatchSampler.draw_batches

    def record_batch(self, generator):
        pair = draw(self, generator)
        recorded.update(pair[0].values.tolist())
        return pair

    monkeypatch.setattr(sampler.BatchSampler, "draw_batches", record_batch)
    fit(real, steps=40, recipe={"values_in_memory": 256})
    assert len(recorded) > 300
    assert recorded <= set(DataSplit(as_dataset(real), None, seed=0, max_values=256).subsample())
