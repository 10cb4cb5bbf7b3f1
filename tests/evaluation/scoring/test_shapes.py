import numpy as np
import pytest

from pcgan.data import as_dataset
from pcgan.evaluation.scoring.shapes import measure_shapes
from tests.evaluation.helpers import draw_normal


@pytest.mark.parametrize("shape", [(70,), (5, 70), (9, 12), (2, 9, 12)])
def test_shapes_do_not_depend_on_offset_scale_or_dtype(shape):
    samples = draw_normal(20, *shape)
    expected = measure_shapes(as_dataset(samples))
    actual = measure_shapes(as_dataset(np.float32(1e-21 * (samples + 3))))
    assert len(set(actual.names)) == len(actual.array)
    np.testing.assert_allclose(actual.array, expected.array, atol=1e-3)


def test_a_ring_and_a_disk_differ_in_euler_number():
    fields = np.zeros((2, 9, 9))
    fields[:, 3:6, 3:6], fields[0, 4, 4] = 1, 0
    shapes = measure_shapes(as_dataset(fields))
    assert shapes.array[shapes.names.index("Euler number above 1.1σ")].tolist() == [0, 1]
