"""Training and scoring one variant with one seed."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pcgan.data import Dataset
from pcgan.evaluation import ICECUBE, Scorer
from pcgan.gan import DivergedError, fit
from pcgan.gan.presets import PRESETS
from pcgan.gan.settings import describe_data
from pcgan.reproduce.experiments import Scale, Variant, VariantSet
from pcgan.reproduce.results import Result, hash_run, write_result
from pcgan.reproduce.user_variants import build_fit_arguments
from pcgan.storage.locking import lock_directory
from pcgan.storage.run_directory import RunDirectory
from pcgan.training.loop import Callback
from pcgan.training.seeding import seed_rng

SCORED_SAMPLES, STORED_SAMPLES = 20_000, 4
_BIN_COUNT = 50


class Runner:
    """Trains the variants of one set on one data set."""

    def __init__(
        self, real: Dataset, variant_set: VariantSet, scale: Scale, out: Path, device: torch.device
    ) -> None:
        self.real, self.variant_set, self.scale = real, variant_set, scale
        self.out, self.device, self.budget = out, device, variant_set.get_budget(scale)
        self.statistics = PRESETS[variant_set.preset].statistics
        self.data_digest = describe_data(real, None)["digest"]
        features, paper = ICECUBE if variant_set.needs_data else None, not variant_set.equal_time
        self.scorer = Scorer(real, self.statistics, features=features, paper=paper, kind="signal")
        low, high = self.scorer.statistic_edges[:, [0, -1]].T
        self.edges = np.linspace(low, high, _BIN_COUNT + 1, axis=1)  # over the range of V_c's bins

    def get_directory(self, variant: Variant, seed: int) -> Path:
        """Named by all that determines the result, so experiments share their common runs."""
        recipe = self.variant_set.get_recipe(variant, self.scale)
        key = hash_run(
            recipe, self.budget, self.data_digest, self.device.type, variant.code_digests
        )
        return self.out / f"{self.variant_set.preset}-{key}-seed{seed}"

    def compute_densities(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """The histograms of statistics `[S, N]`. A value outside `edges` still counts in N."""
        counts = [np.histogram(*pair)[0] for pair in zip(values, self.edges, strict=True)]
        return np.asarray(np.array(counts) / values.shape[1] / np.diff(self.edges))

    def train_variant(self, variant: Variant, seed: int, callback: Callback) -> Result:
        """Starts or resumes the run, and writes its result."""
        run = RunDirectory(self.get_directory(variant, seed))
        with lock_directory(run.path):
            if not (resume := run.settings_path.exists()):  # possibly killed in its first save
                shutil.rmtree(run.path, ignore_errors=True)
        with seed_rng(seed, self.device):
            recipe = self.variant_set.get_recipe(variant, self.scale)
            arguments = build_fit_arguments(variant, recipe, self.real)
        try:
            model = fit(
                self.real,
                self.statistics,
                out=run.path,
                steps=self.budget.steps,
                minutes=self.budget.minutes,
                seed=seed,
                device=self.device,
                resume=resume,
                report=False,
                quiet=True,
                watch=callback,
                **arguments,
            )
        except DivergedError as error:
            result = Result(failure=str(error).partition(";")[0])
        else:
            result = self._score_samples(model.sample(SCORED_SAMPLES, seed=seed), run)
        write_result(run.path, result)
        return result

    def _score_samples(self, fake: NDArray[Any], run: RunDirectory) -> Result:
        scores, progress = self.scorer(fake), run.read_checkpoint()[1]["progress"]
        values = {"frechet": scores.frechet, "f1": scores.f1, "v_c": scores.v_c, "v_f": scores.v_f}
        step_seconds = progress["seconds"] / max(progress["step"] - 1, 1)  # the first is not timed
        statistics = self.scorer.statistics.measure(self.scorer.align_columns(fake))
        return Result(
            values | {"steps": progress["step"], "hours": step_seconds * 100_000 / 3600},
            self.compute_densities(statistics.array).tolist(),
            fake[:STORED_SAMPLES].reshape(STORED_SAMPLES, -1).tolist(),
        )
