import runpy
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parents[2] / "examples" / "radio_pulses.py"


def test_the_filter_keeps_the_first_lobe_of_the_spectrum():
    """A box of 16 samples has the spectrum sinc(16 f), which first vanishes at f = 1/16."""
    trace = np.zeros(512)
    trace[248:264] = 1e-9
    time, bins = np.arange(200) - 99.5, np.arange(1, 896 // 16)[:, None] / 896
    waves = np.sin(16 * np.pi * bins) / np.sin(np.pi * bins) * np.cos(2 * np.pi * bins * time)
    expected = 16 + 2 * waves.sum(0)
    pulse = runpy.run_path(str(EXAMPLE))["preprocess_trace"](trace)
    np.testing.assert_allclose(pulse, expected / expected.max(), atol=1e-9)
