"""What is stored of a run: its directory's hash, and `result.json`. The names are explicit."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pcgan.errors import InputError
from pcgan.gan import Recipe
from pcgan.storage.run_directory import write_json
from pcgan.training.loop import Budget

# A field that is not listed is hashed only if it differs from its default, so that adding one to
# `Recipe` does not invalidate finished runs.
_HASHED_FIELDS = (
    *("gan", "generator", "critic", "width", "depth", "batch_size"),
    *("terms", "balance", "loss", "term_options", "continuous", "residual_noise"),
    *("optimizer", "generator_rate", "critic_rate", "betas", "warm_up", "decay", "halve_after"),
    *("average", "smoothing", "gradient_penalty", "clip"),
    *("validate_every", "tie", "restart_when_flat", "cuda_graph", "values_in_memory"),
    "network_version",
)


def hash_run(
    recipe: Recipe, budget: Budget, data_digest: str, device_type: str, code_digests: Sequence[str]
) -> str:
    settings, defaults = asdict(recipe), asdict(Recipe())
    names = [*_HASHED_FIELDS, *(name for name in settings if settings[name] != defaults[name])]
    length = {"steps": budget.steps, "minutes": budget.minutes}
    content = [{name: settings[name] for name in names}, length, data_digest, device_type]
    text = json.dumps([*content, code_digests], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Result:
    """A finished run. One that diverged has only `failure`."""

    values: dict[str, float] = field(default_factory=dict)  # by the columns of the tables
    densities: list[list[float]] = field(default_factory=list)  # each statistic's histogram
    samples: list[list[float]] = field(default_factory=list)
    failure: str | None = None


def write_result(directory: Path, result: Result) -> None:
    content = {"values": result.values, "densities": result.densities, "samples": result.samples}
    write_json(directory / "result.json", content | {"failure": result.failure})


def read_result(directory: Path) -> Result | None:
    try:
        content = json.loads((directory / "result.json").read_text(encoding="utf-8"))
        return Result(*(content[key] for key in ("values", "densities", "samples", "failure")))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"cannot read result.json in {directory}; delete it") from error
