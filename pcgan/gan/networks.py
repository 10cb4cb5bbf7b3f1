"""Choosing the generator and the critic."""

import inspect
from dataclasses import replace

from torch import Tensor

from pcgan.errors import InputError, require_choice
from pcgan.gan.components import UserComponents
from pcgan.gan.recipe import Recipe
from pcgan.models.catalog import BASE_MODELS, CRITICS, GENERATORS
from pcgan.models.layers import unwrap_compiled
from pcgan.models.paper import check_output_range


def require_extra_inputs(components: UserComponents, recipe: Recipe, has_condition: bool) -> None:
    """Raises unless each network that gets a condition or a residual takes a second argument."""
    extra = "a condition" if has_condition else None
    for role, network, name, argument in (
        ("generator", components.generator, recipe.generator, extra),
        (
            "critic",
            components.critic,
            recipe.critic,
            extra or (components.residual and "a residual"),
        ),
    ):
        if network is None or not argument:
            continue
        try:
            inspect.signature(unwrap_compiled(network).forward).bind(None, None)
        except TypeError:
            raise InputError(
                f"{role} {name or type(network).__name__!r} takes one input, so it cannot be given "
                f"{argument}; use the default {role}, or a network whose forward takes two"
            ) from None
        except ValueError:  # a TorchScript module has no signature
            continue


def add_named_networks(components: UserComponents, recipe: Recipe, rows: Tensor) -> UserComponents:
    """Builds the untrained networks that `recipe` names, which are then treated as a user's."""
    generator, critic, shape = components.generator, components.critic, tuple(rows.shape[1:])
    if generator is None and recipe.generator not in (None, "auto", *BASE_MODELS):
        require_choice("generator", recipe.generator, ["auto", *BASE_MODELS, *GENERATORS])
        generator = GENERATORS[str(recipe.generator)](shape, recipe.network_version)
        check_output_range(generator, rows)
    if critic is None and recipe.critic is not None:
        require_choice("critic", recipe.critic, CRITICS)
        critic = CRITICS[recipe.critic](shape, recipe.network_version)
    return replace(components, generator=generator, critic=critic)
