import math
import re
from dataclasses import fields, replace
from pathlib import Path

import pytest

from pcgan import InputError
from pcgan.gan import Recipe


def test_a_loss_option_keeps_the_other_defaults(fit, table):
    loss = {"kernel": "cosine"}
    default, explicit, other = (
        fit(table, recipe={"loss": loss | options, "tie": 0.2}, backend="reference").sample(
            9, seed=0
        )
        for options in ({}, {"divergence": "jd"}, {"divergence": "kl"})
    )
    assert (default == explicit).all()
    assert (default != other).any()


def test_only_the_default_batch_size_is_lowered_for_large_samples():
    assert replace(Recipe(), width=8).resolve_defaults(4096).batch_size == 64
    assert Recipe().resolve_defaults(1024).batch_size == 256
    for batch_size in (100, 256, 512):
        assert Recipe(batch_size=batch_size).resolve_defaults(4096).batch_size == batch_size


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("generator_rate", -1e-3), ("critic_rate", math.nan), ("clip", "0.1"), ("tie", -1)],
        *[("decay", 1.5), ("average", -1), ("betas", (0, 1)), ("betas", 0.9), ("warm_up", -1)],
        *[("width", 2.5), ("values_in_memory", 0), ("residual_noise", -1), ("loss", None)],
        ("terms", {"statistics": -2}),
    ],
)
def test_an_invalid_field_is_named(name, value):
    with pytest.raises(InputError, match=f"^{name}"):
        Recipe(**{name: value})


def test_an_unknown_option_of_a_term_is_rejected_with_the_choices(fit, table):
    with pytest.raises(InputError, match=r"option of loss 'kernal'.*kernel"):
        fit(table, recipe={"loss": {"kernal": "cosine"}})
    with pytest.raises(InputError, match=r"'scale'.*scales"):
        fit(table, recipe={"terms": {"mmd": 1}, "term_options": {"mmd": {"scale": 2}}})


def test_the_manual_lists_every_field():
    manual = (Path(__file__).parents[2] / "docs" / "training.md").read_text("utf-8")
    section = manual.partition("### Recipe fields")[2].partition("\n## ")[0]
    assert {field.name for field in fields(Recipe)} <= set(re.findall(r"`(\w+)`", section))
