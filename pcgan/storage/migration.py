"""Converts format 1, which release 0.1.0 wrote, to format 2 on reading.

Format 1 used that release's attribute names. The tables give the names that differ in format 2,
with a nested table for a module's own entries. Settings that were added later are filled in for
both formats.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

from torch import Tensor

FORMAT = 2
# The values that runs were trained with before these fields of `Recipe` existed.
_EARLIER_RECIPE = {"network_version": 1, "eps": None, "repeat_halving": False}

_Renames: TypeAlias = "Mapping[str, str | tuple[str, _Renames]]"

_SUPPORT = {
    "non_negative": "is_non_negative",
    "whole": "is_integer",
    "rise": "relative_step",
    "spread": "std",
}
_CONDITION_ENCODER = {"continuous": "continuous_columns", "spread": "std"}
_SCALER = {"centre": "center", "unit": "scale", "warped": "is_warped", "spread": "std"}
_PCA = {"spread": "std", "level": "band_moments", "ordered": "fourier_axes"}
_TRANSFORM: _Renames = {"scaling": ("transform.scaler", _SCALER), "basis": ("transform.pca", _PCA)}
_MIXTURE = {
    "log_share": "log_weights",
    "curved": "is_curved",
    "noise": "noise_std",
    "centre": "condition_mean",
    "precision": "condition_precision",
}
_REFINED_MIXTURE: _Renames = {
    **_TRANSFORM,
    "mixture": ("mixture", _MIXTURE),
    "own": "affine_maps",
    "shared": "mlp",
}
_FEATURES: _Renames = {
    **_TRANSFORM,
    "conditions": ("condition_encoder", _CONDITION_ENCODER),
    "measure": "statistics",
    "spread": "scale",
    "weights": "coordinate_weights",
    "residual_unit": "residual_scale",
}
_TRAINER: _Renames = {
    "observer": ("source.features", _FEATURES),
    "objective": ("objective", {"boost": "penalty_scale"}),
    "factors": "loss_factors",
    "norms": "gradient_norms",
    "totals": "loss_sums",
}
_REGRESSOR = {"perceptron": "mlp", "terms": "polynomial", "lead": "midpoint_step"}
_DYNAMICS: _Renames = {
    "network": ("network", _REGRESSOR),
    "centre": "input_offset",
    "spread": "input_scale",
    "offset": "output_offset",
    "unit": "output_scale",
}


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    migrated = {**settings, "provenance": []}
    for key in settings.keys() & {"generator", "critic", "project", "residual", "invariant"}:
        migrated[key] = _migrate_code_name(settings[key])
    if settings["kind"] == "generator":
        migrated["statistics"] = {
            key: _migrate_code_name(name) for key, name in settings["statistics"].items()
        }
        network = settings["recipe"]["generator"] or "mixture"
        migrated["network"] = None if settings["generator"] else network
        migrated["data"] = settings["data"] | {"weight_digest": None}
        migrated["table"] = None
        migrated["row_selection"] = {"outliers": [], "rare_class": [], "reserved": []}
        if settings["data"]["condition"]:  # its loss inferred the column types, as None does
            recipe = settings["recipe"]
            migrated["recipe"] = recipe | {"loss": recipe["loss"] | {"categorical": None}}
    return migrated


def complete_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A generator's settings in format 2, with the recipe fields that its writer did not have."""
    return {**settings, "recipe": _EARLIER_RECIPE | settings["recipe"]}


def migrate_model(tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> dict[str, Tensor]:
    """`settings`, here and below, are already in format 2."""
    renames = _get_generator_renames(settings) if settings["kind"] == "generator" else _DYNAMICS
    migrated = {_rename_key(key, renames): tensor for key, tensor in tensors.items()}
    if (labels := migrated.get("condition_encoder.labels")) is not None:
        migrated["condition_encoder.combinations"] = labels.new_zeros(0, 0)
    return migrated


def migrate_checkpoint(
    tensors: Mapping[str, Tensor], metadata: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    generator = _get_generator_renames(settings)
    copies = {"generator": ("generator", generator), "average": ("ema.module", generator)}
    renames: _Renames = {"game": ("trainer", {**_TRAINER, **copies}), "best": ("best", generator)}
    progress = metadata["progress"] | {"restart_count": metadata["progress"]["restarts"]}
    progress |= {"is_base_stage": False, "base_steps": 0}
    return (
        {_rename_key(key, renames): tensor for key, tensor in tensors.items()},
        {**metadata, "progress": progress},
    )


def _get_generator_renames(settings: Mapping[str, Any]) -> _Renames:
    return {
        # A user's network may have any keys, and keeps them.
        "network": ("network", _REFINED_MIXTURE if settings["network"] == "mixture" else {}),
        "domain": ("support", _SUPPORT),
        "conditions": ("condition_encoder", _CONDITION_ENCODER),
    }


def _migrate_code_name(name: str | None) -> str | None:
    return "user:" + name.removeprefix("own:") if name and name.startswith("own:") else name


def _rename_key(key: str, renames: _Renames) -> str:
    name, dot, suffix = key.partition(".")
    entry = renames.get(name, name)
    new_name, nested = (entry, {}) if isinstance(entry, str) else entry
    return new_name + dot + (suffix and _rename_key(suffix, nested))
