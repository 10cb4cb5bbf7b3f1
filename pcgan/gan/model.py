"""A trained generator, and loading one."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pcgan.constraints.projections import Projection, resolve_projection
from pcgan.data import as_dataset
from pcgan.data.columns import to_dataframe
from pcgan.data.conditions import Condition, encode_condition
from pcgan.errors import InputError
from pcgan.gan.components import restore_component
from pcgan.gan.devices import select_device
from pcgan.gan.recipe import Recipe
from pcgan.gan.settings import read_run_settings
from pcgan.gan.tables import TableLayout
from pcgan.models.catalog import BASE_MODELS, GENERATORS
from pcgan.models.generator import Generator
from pcgan.precision import use_default_precision
from pcgan.preprocessing.conditions import ConditionEncoder
from pcgan.preprocessing.coordinates import CoordinateTransform
from pcgan.preprocessing.support import SupportTransform
from pcgan.serialization import import_state, select_prefix
from pcgan.storage.run_directory import RunDirectory
from pcgan.training.seeding import hash_seed

if TYPE_CHECKING:
    from pcgan.evaluation import Report


class Model(nn.Module):
    """What `fit` and `load` return. Calling it calls `generator`.

    Attributes:
        generator: A plain differentiable module from standard normal `[B, latent_size]`, and any
            condition, to samples in the data's units.
        columns: The data's column names, if it had any.
        formats: Their dtypes and labels, if they came from a data frame or a file.
        settings: The run's `settings.json`.
        report: The comparison with held-out data, directly after `fit`.
    """

    def __init__(self, generator: Generator, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.generator, self.settings = generator, settings
        self.latent_size = generator.latent_size
        self.columns: list[str] | None = settings["data"]["columns"]
        layout = TableLayout.from_dict(settings["table"])
        self.formats = layout.formats if layout else None
        if self.formats and generator.project is not None:  # rounding would break its constraint
            self.formats = tuple(
                replace(each, dtype="float64") if each.is_integer else each for each in self.formats
            )
        if layout and layout.schema.identifiers and self.columns:
            self.columns = list(layout.schema.names)
        self.report: Report | None = None
        self.eval()

    def forward(self, latent: Tensor, condition: Tensor | None = None) -> Tensor:
        return self.generator.forward(latent, condition)

    def sample(self, n: int, *, seed: int | None = None, condition: Any = None) -> Any:
        """`n` new samples: an array in the data's shape and units, or a data frame if it has text.

        Args:
            seed: The same seed gives the same samples. By default, they differ at every call.
            condition: One for all samples or one for each. By default they are drawn from the
                data's; to know which, take them from `draw_conditions`.
        """
        if all(each.is_numeric or each.label_dtype == "bool" for each in self.formats or ()):
            return self._sample_array(n, seed, condition)
        return self.sample_dataframe(n, seed=seed, condition=condition)

    def sample_dataframe(self, n: int, *, seed: int | None = None, condition: Any = None) -> Any:
        """As `sample`, as a pandas data frame with the data's column names, dtypes and labels."""
        return to_dataframe(self._sample_array(n, seed, condition), self.columns, self.formats)

    def _sample_array(self, n: int, seed: int | None, condition: Any) -> NDArray[Any]:
        chunks, offset = self.chunks(n, seed=seed, condition=condition), 0
        samples = np.empty((n, *self.generator.shape), self.settings["data"]["dtype"])
        for chunk in chunks:
            samples[offset : offset + len(chunk)] = chunk
            offset += len(chunk)
        return samples

    def chunks(
        self, n: int, *, seed: int | None = None, condition: Any = None
    ) -> Iterator[NDArray[Any]]:
        """The samples of `sample`, a few megabytes at a time. Labels are indices into `formats`."""
        if n < 1:
            raise InputError(f"n is {n}; it must be at least 1")
        rng, support = torch.Generator().manual_seed(hash_seed(seed)), self.generator.support
        if condition is not None:
            condition = self._get_encoder()[0].validate_condition(self.interpret(condition), n)
        chunks = self.generator.sample_chunks(n, rng, condition)
        if support.is_quantized and self.generator.project is None:
            chunks = (support.round_to_decimals(torch.from_numpy(x)).numpy() for x in chunks)
        return (chunk.astype(self.settings["data"]["dtype"], copy=False) for chunk in chunks)

    def draw_conditions(self, n: int, *, seed: int | None = None) -> dict[str, NDArray[Any]]:
        """`n` random conditions like the data's, by column, to pass on to `sample`."""
        encoder, columns, classes = self._get_encoder()
        rows = np.random.default_rng(seed).choice(encoder.examples.numpy(force=True), n)
        return Condition.of(as_dataset(rows, columns=columns), classes).to_columns()

    def interpret(self, condition: Any) -> Condition:
        """A condition in the run's columns. Its `[:]` holds the numbers for `generator`."""
        _, columns, classes = self._get_encoder()
        numbers = encode_condition(condition, columns, classes)
        return Condition.of(as_dataset(numbers, columns=columns, source="the condition"), classes)

    def _get_encoder(self) -> tuple[ConditionEncoder, list[str] | None, list[list[str]]]:
        """The condition's encoder, with its column names and text labels."""
        if self.generator.condition_encoder is None:
            raise InputError("the run was trained without a condition; leave out condition")
        saved = self.settings["data"]["condition"]
        return self.generator.condition_encoder, saved["columns"], saved["classes"]


@use_default_precision()
def load(
    run: str | os.PathLike[str],
    *,
    generator: nn.Module | None = None,
    project: str | Projection | None = None,
    device: str | torch.device = "cpu",
) -> Model:
    """The best generator of a run, finished or not. No code from the run is executed.

    Args:
        generator: Your own network again, if the run had one. It receives the saved weights.
        project: Your own projection again, if the run had one.
    """
    directory = RunDirectory(run)
    settings = read_run_settings(directory)
    restored = restore_generator(directory, settings, generator, resolve_projection(project))
    with directory.check_consistency():
        model = Model(restored, settings)
    return model.to(select_device(device))


def restore_generator(
    run: RunDirectory,
    settings: Mapping[str, Any],
    network: nn.Module | None,
    project: Projection | None,
) -> Generator:
    """The generator of a saved run. `network` and `project` are the user's, if it had any."""
    tensors = run.read_model()
    with run.check_consistency(), torch.random.fork_rng([]):
        recipe, shape = Recipe(**settings["recipe"]), tuple(settings["data"]["shape"])
        schema = layout.schema if (layout := TableLayout.from_dict(settings["table"])) else None
        shape = (len(schema.names),) if schema and shape else shape
        network = restore_component(settings, "generator", network)
        if (name := settings["network"]) in BASE_MODELS:
            network_tensors = select_prefix(tensors, "network")
            network = BASE_MODELS[name].from_tensors(network_tensors, recipe.width, recipe.depth)
        encoder_tensors = select_prefix(tensors, "condition_encoder")
        generator = Generator(
            GENERATORS[name](shape, recipe.network_version) if network is None else network,
            shape,
            SupportTransform.from_tensors(select_prefix(tensors, "support")),
            ConditionEncoder.from_tensors(encoder_tensors) if encoder_tensors else None,
            restore_component(settings, "project", project),
            settings["latent_size"],
            schema,
        )
        generator.load_state_dict(import_state(generator, tensors))
    return generator


def restore_critic_transform(run: RunDirectory) -> CoordinateTransform | None:
    """The critic's transform, if the generator has none. A new fit could have other axes."""
    tensors = select_prefix(run.read_checkpoint()[0], "trainer.source.features.transform")
    with run.check_consistency():
        return CoordinateTransform.from_tensors(tensors) if tensors else None
