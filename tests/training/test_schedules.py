import pytest

from pcgan.gan import Progress, Recipe
from pcgan.gan.factories import create_schedule


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (Recipe(warm_up=3, decay=0.4), [0.25, 0.5, 0.75, 1, 1, 1, 1, 0.75, 0.5, 0.25]),
        (Recipe(warm_up=0, decay=0, halve_after=7), [1] * 7 + [0.5] * 3),
        (Recipe(warm_up=0, decay=0, halve_after=3), [1] * 3 + [0.5] * 7),
        (
            Recipe(warm_up=0, decay=0, halve_after=3, repeat_halving=True),
            [1] * 3 + [0.5] * 3 + [0.25] * 3 + [0.125],
        ),
    ],
)
def test_the_learning_rate_follows_the_recipe(recipe, expected):
    schedule = create_schedule(recipe)
    actual = [schedule(Progress(step, budget_fraction=step / 10)) for step in range(10)]
    assert actual == pytest.approx(expected)
