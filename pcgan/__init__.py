"""Generative models that get the distributions right."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pcgan.errors import InputError

if TYPE_CHECKING:
    from pcgan import stats
    from pcgan.evaluation import evaluate
    from pcgan.gan import Model, fit, load, onto
    from pcgan.loss import StatisticsLoss, kde

__all__ = [
    "InputError",
    "Model",
    "StatisticsLoss",
    "evaluate",
    "fit",
    "kde",
    "load",
    "onto",
    "stats",
]

# Imported on first use, so that `pcgan --help` does not wait for torch.
_SUBMODULES = {"data", "dynamics", "evaluation", "features", "gan", "loss", "stats"}
_EXPORT_MODULES = {
    "StatisticsLoss": "loss",
    "kde": "loss",
    "evaluate": "evaluation",
    "Model": "gan",
    "fit": "gan",
    "load": "gan",
    "onto": "gan",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"pcgan.{name}")
    if name in _EXPORT_MODULES:
        return getattr(import_module(f"pcgan.{_EXPORT_MODULES[name]}"), name)
    raise AttributeError(f"module 'pcgan' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
