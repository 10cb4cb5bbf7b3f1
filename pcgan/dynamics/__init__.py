"""Interpolants and flow maps, learned under constraints (Stinis et al., arXiv 1803.08182)."""

from pcgan.dynamics.cloud import Cloud
from pcgan.dynamics.fitting import fit_flow_map
from pcgan.dynamics.flow_map import BlowUpError, FlowMap
from pcgan.dynamics.interpolation import Interpolant, fit_interpolant, relative_error
from pcgan.dynamics.regression import default_recipe

__all__ = [
    "BlowUpError",
    "Cloud",
    "FlowMap",
    "Interpolant",
    "default_recipe",
    "fit_flow_map",
    "fit_interpolant",
    "relative_error",
]
