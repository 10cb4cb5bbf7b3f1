"""The pipeline from data to a trained model: `fit`, its `Recipe`, and `load`."""

from pcgan.constraints.projections import onto
from pcgan.gan.model import Model, load
from pcgan.gan.pipeline import fit
from pcgan.gan.recipe import Recipe
from pcgan.training.loop import DivergedError, Progress

__all__ = ["DivergedError", "Model", "Progress", "Recipe", "fit", "load", "onto"]
