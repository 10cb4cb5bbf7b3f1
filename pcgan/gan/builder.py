"""From the data to a trainer: transforms, base model, critic and terms."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pcgan.constraints.projections import NewtonProjection
from pcgan.constraints.residuals import measure_residual
from pcgan.data import as_dataset
from pcgan.data.schema import Schema
from pcgan.errors import InputError
from pcgan.gan.factories import create_flow_trainer, create_trainer
from pcgan.gan.networks import add_named_networks, require_extra_inputs
from pcgan.gan.recipe import Recipe
from pcgan.gan.settings import BaseModelPlan, RunSettings
from pcgan.gan.terms import fit_term, wrap_user_term
from pcgan.loss.extractor import StatisticExtractor
from pcgan.models.base import BaseModel, EncodedData
from pcgan.models.catalog import BASE_MODELS, GENERATORS
from pcgan.models.conv_refiner import RefinedConvFlow
from pcgan.models.critics import SampleCritic, build_default_critic
from pcgan.models.flow import RefinedFlow
from pcgan.models.generator import Generator
from pcgan.models.refiner import RefinedMixture
from pcgan.preprocessing.conditions import MAX_FIT_ROWS, ConditionEncoder
from pcgan.preprocessing.coordinates import CoordinateTransform
from pcgan.preprocessing.fields import FieldTransform
from pcgan.preprocessing.scaling import Scaler
from pcgan.preprocessing.support import SupportTransform, select_dtype
from pcgan.preprocessing.table import TableTransform
from pcgan.preprocessing.zeros import ZeroTransform
from pcgan.stats import StatisticSet
from pcgan.training import distributed
from pcgan.training.features import FeatureExtractor, fill_missing
from pcgan.training.sampler import BatchSampler, FlowBatchSampler
from pcgan.training.split import DataSplit, MappedRows
from pcgan.training.trainer import GANTrainer, LossTerm
from pcgan_kernels import Backend

_MAX_TRANSFORM_ROWS = 20_000
_CORRECTION_WEIGHT = 2.0


@torch.no_grad()
def build_trainer(
    split: DataSplit,
    settings: RunSettings,
    backend: Backend,
    device: torch.device,
    generator: Generator | None = None,
    transform: CoordinateTransform | None = None,
) -> tuple[GANTrainer, FeatureExtractor]:
    """Fits everything on the CPU, then moves it to `device`.

    A new base model needs `settings.plan`. A resumed run passes its `generator`, and
    the critic's `transform` if that has its own.
    """
    components, recipe = settings.components, settings.recipe
    for name in components.terms.keys() - recipe.terms.keys():
        raise InputError(f"terms[{name!r}] has no weight; add it to recipe.terms")

    # The support and the statistics.
    kind, shape = split.data.kind, split.data.shape[1:]
    schema = settings.table.schema if settings.table else None
    raw = torch.from_numpy(split.data[split.subsample(_MAX_TRANSFORM_ROWS, split.max_values // 2)])
    fill_values = raw.nanmedian(0).values.nan_to_num() if schema else None
    rows = fill_missing(raw, fill_values)
    dtype = select_dtype(rows, kind)
    if schema:
        support = SupportTransform.from_schema(schema, rows.to(dtype))
    else:
        is_projected = not isinstance(components.project, NewtonProjection | None)
        support = SupportTransform.fit(as_dataset(rows, kind=kind), dtype, is_projected)
    if recipe.generator in GENERATORS:  # the paper's generators must learn these themselves
        support.limits = support.constants = None
    rows = rows.to(dtype)
    statistics = _fit_statistics(split, components.statistics, dtype, fill_values)

    # The transforms, and the critic's features.
    components, encoder = add_named_networks(components, recipe, rows), None
    require_extra_inputs(components, recipe, has_condition=split.condition is not None)
    plan, is_convolutional = settings.plan, _is_convolutional(settings.plan, generator)
    # A convolutional flow's refiner follows the terms alone, unless a critic is asked for.
    is_adversarial = recipe.gan != Recipe.gan or components.residual or not recipe.terms
    has_critic = not is_convolutional or is_adversarial or components.critic is not None
    if generator is not None:  # its fitted modules are not stored again in the checkpoint
        encoder = generator.condition_encoder
        if isinstance(generator.network, BaseModel) and not is_convolutional:
            transform = generator.network.transform
    elif split.condition is not None:
        encoder = _fit_condition_encoder(split)
    if plan and schema:
        table = _fit_table_transform(split, schema, BASE_MODELS[plan.name].needs_geometry)
        transform = CoordinateTransform.fit(raw, kind, table)
    elif transform is None and has_critic and None in (components.generator, components.critic):
        # Only a base model has the channels that restore zeros.
        zeros = ZeroTransform.fit(rows, kind, support) if components.generator is None else None
        transform = CoordinateTransform.fit(rows, kind, Scaler.fit(rows, kind, support), zeros)
    subset = rows[:: max(1, len(rows) // 4096, rows.numel() // 2**22)]
    features = FeatureExtractor(
        subset,
        statistics,
        transform if components.critic is None else None,
        encoder,
        residual=components.residual,
        residual_noise=recipe.residual_noise,
        row_count=split.training_count,
        fill_values=fill_values,
    )
    project = components.project
    if isinstance(project, NewtonProjection) and project.residual is not components.residual:
        measure_residual(project.residual, subset)  # warns if the data violates the constraint

    # The networks and the terms.
    if generator is None:
        if (network := components.generator) is None:
            coordinates = FieldTransform.fit(rows, kind, support) if is_convolutional else transform
            assert plan is not None
            assert coordinates is not None
            network = _fit_base_model(plan, split, coordinates, features, recipe)
        generator = Generator(network, shape, support, encoder, project, schema=schema)
        if isinstance(network, RefinedMixture):
            generator.calibrate_support()
    critic = _build_critic(components.critic, rows, features, recipe) if has_critic else None
    terms = {
        name: wrap_user_term(components.terms[name], weight).to(device)
        if name in components.terms
        else fit_term(name, split, features, recipe, backend).to(device)
        for name, weight in recipe.terms.items()
    }

    network = generator.to(device).network
    base_model = network if isinstance(network, BaseModel) else None
    if isinstance(network, RefinedConvFlow) and not has_critic:
        terms["correction"] = LossTerm(lambda _: network.compute_penalty(), _CORRECTION_WEIGHT)
    sampler_class = FlowBatchSampler if isinstance(network, RefinedFlow) else BatchSampler
    trainer = create_trainer(
        generator,
        None if critic is None else critic.to(device),
        terms,
        sampler_class(split, features, recipe.batch_size, device),
        recipe,
        decayed_parameters=base_model.get_decayed_parameters() if base_model else (),
        minimax=base_model is not None,  # it starts close to the data
    )
    if isinstance(network, RefinedFlow):
        trainer.base_trainer = create_flow_trainer(generator, split, recipe)
    distributed.broadcast_state(trainer)
    return trainer, features


def _is_convolutional(plan: BaseModelPlan | None, generator: Generator | None) -> bool:
    if generator is not None:
        return isinstance(generator.network, RefinedConvFlow)
    return plan is not None and BASE_MODELS[plan.name] is RefinedConvFlow


def _fit_table_transform(split: DataSplit, schema: Schema, is_smooth: bool) -> TableTransform:
    indices = split.subsample(100_000, split.max_values // 4)
    rows = split.data[indices].reshape(len(indices), -1).astype(np.float64)
    return TableTransform.fit(rows, split.get_weights(indices), schema, is_smooth)


def _fit_condition_encoder(split: DataSplit) -> ConditionEncoder:
    assert split.condition is not None
    indices = split.apply_weights(split.add_held_out(split.subsample(MAX_FIT_ROWS)))
    if split.weights is not None:  # a class of little weight must still be known
        indices = np.sort(np.r_[indices, split.selection.reserved].astype(np.intp))
    storage_rows = split.condition.get_storage_rows(indices)
    return ConditionEncoder.fit(replace(split.condition, storage_rows=storage_rows))


def _fit_statistics(
    split: DataSplit, statistics: StatisticSet, dtype: torch.dtype, fill_values: Tensor | None
) -> StatisticExtractor:
    """Includes the held-out rows, so that an invalid one raises an error before training."""
    indices = split.add_held_out(split.get_fit_indices())
    fill = partial(fill_missing, fill_values=fill_values)
    rows = MappedRows(split.data.subset(indices), lambda x: fill(x).to(dtype))
    extractor = StatisticExtractor.fit(rows, statistics, False, torch.Generator())[0]
    # An outlier may be invalid data, which is reported instead of being left out.
    if outliers := split.selection.outliers:
        limit = torch.finfo(dtype).max ** 0.25  # so that an overflow does not count as invalid
        x = fill(torch.from_numpy(split.data[outliers])).double().clamp(-limit, limit)
        for row, column in extractor(x.to(dtype)).isnan().nonzero()[:1].tolist():
            raise InputError(
                f"statistic {extractor.names[column]!r} is nan for row "
                f"{split.data.get_storage_rows(outliers[row])} of the data (counting from 0); "
                "remove or repair such rows"
            )
    return extractor


def _fit_base_model(
    plan: BaseModelPlan,
    split: DataSplit,
    transform: CoordinateTransform | FieldTransform,
    features: FeatureExtractor,
    recipe: Recipe,
) -> BaseModel[Any]:
    model_class, indices = BASE_MODELS[plan.name], split.get_fit_indices()
    coordinates, statistics = [], []
    for chunk in split.data.subset(indices).chunks():
        x = torch.from_numpy(chunk)
        x = x if isinstance(transform.scaler, TableTransform) else x.to(features.dtype)
        coordinates.append(model_class.encode_rows(x, transform))
        z = (
            features.standardize_statistics(features.compute_statistics(x))
            if recipe.terms
            else None
        )
        statistics.append(torch.zeros(len(x), 0) if z is None else z)
    labels = continuous = torch.zeros(len(indices), 0)
    if (encoder := features.condition_encoder) is not None:
        encoded = encoder(split.get_condition(indices))
        labels, continuous = encoded.tensor_split([len(encoder.labels)], 1)
    weights = torch.from_numpy(split.get_weights(indices))
    data = EncodedData(torch.cat(coordinates), torch.cat(statistics), labels, continuous, weights)
    return model_class.fit(data, transform, plan.width, recipe.depth)


def _build_critic(
    network: nn.Module | None, rows: Tensor, features: FeatureExtractor, recipe: Recipe
) -> nn.Module:
    if network is not None:
        return SampleCritic(network, tuple(rows.shape[1:]))
    encoder = features.condition_encoder
    example = features.forward(rows[:2], encoder.examples[:2] if encoder else None, is_real=True)
    return build_default_critic(example.features.shape[1], recipe.width, recipe.depth)
