import numpy as np
import pytest

from pcgan.evaluation.report.charts import Panel
from pcgan.evaluation.report.figures import plot_histogram, plot_tails
from pcgan.evaluation.report.results import Histogram, TailCurves


def test_the_ratio_panel_shows_generated_over_real():
    real_counts, fake_counts = np.array([0, 50, 50, 0, 0]), np.array([0, 120, 80, 0, 0])
    histogram = Histogram("x", np.arange(3.0), real_counts, fake_counts, ())
    panel = plot_histogram(histogram).panels[1]
    expected = Panel(panel.x, panel.y)
    expected.add_points("generated markers", [0.5, 1.5], [1.2, 0.8])
    assert expected.marks[0] in panel.marks


@pytest.mark.parametrize("lowest", [1e-3, -1e6])
def test_heavy_tails_get_a_logarithmic_axis(lowest):
    curve = np.array([[lowest, 1, 100, 1e4], [0.001, 0.5, 0.01, 0.001]])
    [panel] = plot_tails(TailCurves("x", "matches", curve, curve)).panels
    assert np.diff(panel.x([1, 100, 1e4])).tolist() == pytest.approx(
        2 * [np.ptp(panel.x([1, 100]))], 0.01
    )
    assert len(panel.x.ticks) >= 3
