"""The pcGAN paper's two systems, with the settings of its Table 8."""

from dataclasses import dataclass, replace

from pcgan.errors import require_choice
from pcgan.gan.recipe import Gan, Recipe


@dataclass(frozen=True)
class Preset:
    """A recipe, with its default statistics and steps.

    >>> get_preset("paper-waves").get_recipe("sngan").terms
    {'statistics': 2500.0}
    """

    recipe: Recipe
    statistics: str
    sngan_weight: float
    steps: int = 100_000

    def get_recipe(self, gan: Gan | None) -> Recipe:
        terms = {"statistics": self.sngan_weight} if gan == "sngan" else self.recipe.terms
        return replace(self.recipe, gan=gan or self.recipe.gan, terms=terms)


def _make_recipe(
    network: str, weight: float, learning_rate: float, halve_after: int, clip: float
) -> Recipe:
    return Recipe(
        gan="wgan",
        generator=network,
        critic=network,
        batch_size=256,
        terms={"statistics": weight},
        balance=False,
        loss={"method": "paper", "divergence": "kl", "history": 0.9},
        optimizer="adam",
        generator_rate=learning_rate,
        critic_rate=learning_rate,
        betas=(0.0, 0.9),
        eps=1e-8,
        warm_up=0,
        decay=0,
        halve_after=halve_after,
        repeat_halving=True,
        average=0,
        clip=clip,
        tie=1e9,  # the paper keeps the last generator, not the best
        restart_when_flat=True,
    )


PRESETS = {
    "paper-waves": Preset(
        _make_recipe("paper-waves", 500.0, 2e-4, 70_000, 0.005), "spectrum", 2500.0
    ),
    "paper-icecube": Preset(_make_recipe("paper-icecube", 2.0, 5e-4, 40_000, 0.1), "extrema", 2.0),
}


def get_preset(name: str) -> Preset:
    require_choice("preset", name, PRESETS)
    return PRESETS[name]
