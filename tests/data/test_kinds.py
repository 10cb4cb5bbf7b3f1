import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

from pcgan.data.kinds import infer_kind

TABLE = load_breast_cancer().data
NOISE = np.random.default_rng(0).normal(size=(400, 48))


@pytest.mark.parametrize(
    "samples", [TABLE, TABLE[:100], TABLE / TABLE.std(0), NOISE[:, 1:] + NOISE[:, :1]]
)
def test_correlated_columns_in_no_order_are_a_table(samples):
    assert infer_kind(samples) == "table"


def test_a_pulse_with_steep_tails_is_a_signal():
    assert infer_kind(np.exp(-np.square(np.arange(48) - 24 - 2 * NOISE[:, :1]) / 18)) == "signal"
