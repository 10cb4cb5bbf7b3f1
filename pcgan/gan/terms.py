"""The matching terms that a recipe can name."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pcgan.errors import InputError, require_choice
from pcgan.features import PrincipalAxes
from pcgan.gan.components import UserTerm
from pcgan.gan.recipe import Recipe
from pcgan.loss import CovarianceLoss, MMDLoss, SlicedWassersteinLoss, StatisticsLoss
from pcgan.loss.summary import SAMPLE_ROWS
from pcgan.stats import StatisticSet
from pcgan.training import distributed
from pcgan.training.features import FeatureExtractor, fill_missing
from pcgan.training.split import DataSplit, Indices, MappedRows
from pcgan.training.trainer import Batch, LossTerm
from pcgan_kernels import Backend

_MAX_COVARIANCE_SIZE = 4096
_TRAINER_ARGUMENTS = ("real", "statistics", "condition")


def fit_term(
    name: str, split: DataSplit, features: FeatureExtractor, recipe: Recipe, backend: Backend
) -> LossTerm:
    """The term `name` of `recipe.terms`, fitted to the training rows on the CPU.

    - `statistics`: `StatisticsLoss`, per class or bin of any condition. `pooled` ignores that.
    - `dependence`: the same on the principal components of the standardised statistics.
    - `covariance`: `CovarianceLoss`, relative. `absolute-covariance` is the form of Wu et al.
    - `mmd` and `sliced`: `MMDLoss` and `SlicedWassersteinLoss` on the same statistics.
    """
    weight, extractor = recipe.terms[name], features.statistics

    def map_statistics(indices: Indices) -> MappedRows:
        return MappedRows(split.data.subset(indices), features.compute_statistics)

    if name in ("statistics", "pooled", "dependence"):
        indices = split.subsample(SAMPLE_ROWS) if name == "dependence" else split.subsample()
        condition = split.get_condition(indices) if name != "pooled" else None
        _validate_options("loss", recipe.loss, StatisticsLoss.fit, "batch_size")
        options: dict[str, Any] = {"backend": backend, "seed": split.seed}
        if split.condition is not None:
            options["categorical"] = split.condition.is_categorical
        fit_loss: Callable[..., StatisticsLoss] = partial(
            StatisticsLoss.fit,
            batch_size=recipe.batch_size * distributed.get_world_size(),
            condition=condition,
            sample_weight=None if split.weights is None else split.weights[indices],
            **options | recipe.loss,
        )
        if name == "dependence":
            return _fit_dependence(map_statistics(indices)[:], features, fit_loss, weight)
        match = fit_loss(map_statistics(indices), StatisticSet("columns", extractor.names))
        return LossTerm(
            lambda fake: match(fake.statistics, None if condition is None else fake.condition),
            weight,
            match,
        )
    if name in ("mmd", "sliced"):
        fit_functions: dict[str, Callable[..., nn.Module]] = {
            "mmd": partial(MMDLoss.fit, batch_size=recipe.batch_size, backend=backend),
            "sliced": SlicedWassersteinLoss.fit,
        }
        options = {"seed": split.seed} | recipe.term_options.get(name, {})
        _validate_options(f"term_options[{name!r}]", options, fit_functions[name])
        indices = split.apply_weights(split.subsample(SAMPLE_ROWS))
        loss = fit_functions[name](map_statistics(indices), **options)
        return LossTerm(lambda fake: loss(fake.statistics), weight, loss)
    if name in ("covariance", "absolute-covariance"):
        if split.sample_size > _MAX_COVARIANCE_SIZE:
            raise InputError(
                f"the data has {split.sample_size} values per sample, but the {name} term takes at "
                f"most {_MAX_COVARIANCE_SIZE}"
            )
        indices = split.apply_weights(split.subsample(max_values=split.max_values))
        real = fill_missing(torch.from_numpy(split.data[indices]), features.fill_values)
        covariance = CovarianceLoss.fit(real, relative=name == "covariance")
        return LossTerm(lambda fake: covariance(fake.values), weight, covariance)
    raise InputError(
        f"unknown term {name!r}; pass it in terms=, or choose among statistics, pooled, "
        "dependence, covariance, absolute-covariance, mmd, sliced"
    )


def _fit_dependence(
    real: Tensor, features: FeatureExtractor, fit_loss: Callable[..., StatisticsLoss], weight: float
) -> LossTerm:
    """The narrowest components are the near-exact relations, which a classifier finds first."""
    standardized = features.standardize_statistics(real)
    axes = PrincipalAxes.fit(standardized, min(standardized.shape[1], len(real) // 4))
    # The weights of named statistics do not apply to the components.
    match = fit_loss(axes(standardized), "columns", statistic_weight=None)

    def compute_loss(fake: Batch) -> Tensor:
        assert fake.statistics is not None
        loss: Tensor = match(axes(features.standardize_statistics(fake.statistics)), fake.condition)
        return loss

    return LossTerm(compute_loss, weight, nn.ModuleList([axes, match]))


def _validate_options(
    field: str, options: Mapping[str, Any], fit: Callable[..., Any], *fixed: str
) -> None:
    parameters = inspect.signature(fit).parameters
    choices = [name for name in parameters if name not in (*_TRAINER_ARGUMENTS, *fixed)]
    for option in options:
        require_choice(f"option of {field}", option, choices)


def wrap_user_term(loss: UserTerm, weight: float) -> LossTerm:
    """A user's loss of the generated samples. If it is a module, checkpoints hold its state."""
    state = loss if isinstance(loss, nn.Module) else None
    return LossTerm(lambda fake: loss(fake.values), weight, state)
