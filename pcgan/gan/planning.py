"""What a run does by default: its statistics, its base model, that model's size, and the budget."""

import math
from dataclasses import replace
from itertools import starmap

import torch
from torch import Tensor

from pcgan.data import Dataset
from pcgan.data.kinds import STRUCTURE_STATISTICS
from pcgan.data.schema import Schema
from pcgan.errors import InputError
from pcgan.gan.settings import BaseModelPlan, RunSettings
from pcgan.models.catalog import BASE_MODELS, FLOWS
from pcgan.models.partition import is_manifold
from pcgan.preprocessing.categories import select_classes
from pcgan.stats import StatisticSet
from pcgan.structure import MIN_SIDE
from pcgan.training.loop import Budget, Progress
from pcgan.training.seeding import seed_rng
from pcgan.training.split import DataSplit

DEFAULT_BUDGET = Budget(minutes=1.0)

_MAX_ROWS, _MAX_VALUES = 20_000, 2**23
_MAX_FLOW_INPUTS = 1024
_MIN_FLOW_PROGRESS = Progress(step=500, seconds=6)
_PROBE_COUNT = 256
_MAX_MIXTURE_DISTANCE = 0.04
# The default minutes of a convolutional flow on a CPU, for samples of up to so many values.
_CONV_FLOW_MINUTES = {512: 2.0, 4096: 3.0, 16_384: 6.0, math.inf: 10.0}
# The work for which `Recipe.width` suits a convolutional flow, and a GPU's speed in CPU threads.
_REFERENCE_THREAD_MINUTES, _REFERENCE_STEPS = 8, 8000
_GPU_THREADS, _MAX_CPU_THREADS = 64, 8
_MAX_GROWTH = 4


def plan_base_model(
    split: DataSplit, settings: RunSettings, device: torch.device, has_statistics: bool = True
) -> RunSettings:
    """`settings` with a plan, unless the generator is a network.

    A convolutional flow gets a longer default budget and, unless `has_statistics` says that they
    were given, statistics of structure. Those did not improve the mixture.
    """
    recipe, budget = settings.recipe, settings.budget
    has_network = settings.components.generator is not None
    if has_network or recipe.generator not in (None, "auto", *BASE_MODELS):
        return settings
    with seed_rng(settings.seed, torch.device("cpu")):
        name, reason = _select_base_model(split, settings)
    if name != "conv-flow":
        return replace(settings, plan=BaseModelPlan(name, reason, recipe.width))
    if budget is DEFAULT_BUDGET and device.type == "cpu":
        minutes = next(x for size, x in _CONV_FLOW_MINUTES.items() if split.sample_size <= size)
        budget = Budget(minutes=minutes)
        reason += f"; it trains for {minutes:g} minutes, since 1 is too short (see --minutes)"
    plan = BaseModelPlan(name, reason, _select_width(recipe.width, budget, device))
    if "statistics" in recipe.terms:  # no critic sees how they depend on each other
        recipe = replace(recipe, terms={"dependence": recipe.terms["statistics"]} | recipe.terms)
    components = settings.components
    if not has_statistics:
        components = replace(components, statistics=_add_structure_statistics(split.data))
    return replace(settings, plan=plan, budget=budget, recipe=recipe, components=components)


def _add_structure_statistics(data: Dataset) -> StatisticSet:
    sides = data.shape[-2:] if data.kind == "field" else data.shape[-1:]
    added = STRUCTURE_STATISTICS[data.kind] if min(sides) >= MIN_SIDE else ()
    return StatisticSet(data.default_statistics + added)


def _select_width(width: int, budget: Budget, device: torch.device) -> int:
    """The cost of a sample grows with the square root of the work that the budget allows."""
    if budget.steps is not None:
        work = budget.steps / _REFERENCE_STEPS
    else:
        threads = min(torch.get_num_threads(), _MAX_CPU_THREADS)
        threads = threads if device.type == "cpu" else _GPU_THREADS
        work = (budget.minutes or 0) * threads / _REFERENCE_THREAD_MINUTES
    growth = min(max(work, 1) ** 0.25, _MAX_GROWTH)
    return width + round(width * (growth - 1) / 16) * 16  # whole vectors of channels


def _select_base_model(split: DataSplit, settings: RunSettings) -> tuple[str, str]:
    """The name of a base model, and the reason for it."""
    requested, kind, table = settings.recipe.generator, split.data.kind, settings.table
    if requested in FLOWS and kind == "table" and table is None:
        raise InputError(
            f"generator {requested!r} needs signals, fields or an [N, L] table, but the data is a "
            f"table of shape {list(split.data.shape)}; use --generator mixture, or --kind"
        )
    flow = "flow" if kind == "table" else "conv-flow"
    if requested in BASE_MODELS:
        return flow if requested in FLOWS else requested, "as requested"
    if kind == "table" and table is None:
        return "mixture", "since the samples are not rows of a table"
    indices = split.subsample(_MAX_ROWS, min(split.max_values // 2, _MAX_VALUES))
    rows = torch.from_numpy(split.data[indices]).double()
    if table and (choice := _select_by_columns(rows.reshape(len(rows), -1), table.schema)):
        return choice
    if settings.budget.compute_fraction(_MIN_FLOW_PROGRESS) > 1:
        return "mixture", "since the budget is too short for a flow"
    if table is None:
        if _measure_neighbor_distance(rows) < _MAX_MIXTURE_DISTANCE:
            return "mixture", f"since each {kind} has close neighbours in the data"
        return flow, f"since the {kind}s differ in their details"
    if settings.components.has_objective:
        return "mixture", "since it adapts best to a statistic or a constraint"
    rows = rows.reshape(len(rows), -1)
    if is_manifold(((rows - rows.mean(0)) / rows.std(0)).nan_to_num().float()):
        return "mixture", "since the rows lie on a thin manifold"
    return flow, "since the rows fill a volume"


def _select_by_columns(rows: Tensor, schema: Schema) -> tuple[str, str] | None:
    columns = zip(rows.T.numpy(), schema.columns, strict=True)
    class_count = sum(len(classes) - 1 for classes in starmap(select_classes, columns))
    if rows.shape[1] + class_count > _MAX_FLOW_INPUTS:
        return "mixture", f"since the table has over {_MAX_FLOW_INPUTS:,} columns and classes"
    if class_count or rows.isnan().any():
        return "flow", "since the table has categories, point masses or missing values"
    return None


def _measure_neighbor_distance(rows: Tensor) -> float:
    """The typical fraction of a sample's variation that its nearest other sample does not share.

    A mixture interpolates between neighbours, so it needs a small one. Offsets do not count.
    """
    rows = rows.reshape(len(rows), -1, rows.shape[-1])
    rows = rows - rows.mean(2, keepdim=True)
    rows = (rows / rows.std((0, 2), keepdim=True).clamp_min(1e-300)).flatten(1).float()
    probes = rows[:: max(1, len(rows) // _PROBE_COUNT)]
    distances, norms = torch.cdist(probes, rows).square(), probes.square().sum(1)
    # Repeated rows, and the probe itself, are no evidence.
    nearest = distances.where(distances > 1e-5 * norms[:, None], torch.inf).amin(1)
    return float((nearest / norms).where(norms > 0, torch.nan).nanmedian())
