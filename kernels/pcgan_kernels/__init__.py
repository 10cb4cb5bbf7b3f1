"""The fused operation: kernel density estimates of a batch, and their divergence from a target."""

from pcgan_kernels.backends import BACKENDS, Backend, diagnose_triton, select_backend
from pcgan_kernels.layout import DIVERGENCES, KERNELS, Divergence, Kernel, ScoreConfig, make_grid
from pcgan_kernels.ops import compute_loss, compute_masses

__all__ = [
    "BACKENDS",
    "DIVERGENCES",
    "KERNELS",
    "Backend",
    "Divergence",
    "Kernel",
    "ScoreConfig",
    "compute_loss",
    "compute_masses",
    "diagnose_triton",
    "make_grid",
    "select_backend",
]
