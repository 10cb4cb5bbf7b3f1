import sys

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")


def read_history(run):
    return np.loadtxt(run / "history.csv", delimiter=",", skiprows=1)


def compute_ks_distance(real, fake):
    """The largest Kolmogorov-Smirnov distance of any column."""
    return ks_2samp(real, fake, method="asymp").statistic.max()
