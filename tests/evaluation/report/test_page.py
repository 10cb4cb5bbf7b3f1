from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from pcgan import evaluate
from pcgan.data import as_dataset
from tests.evaluation.helpers import draw_table


class PageParser(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(report.to_html())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.text += text


def test_page_shows_the_worst_channel():
    real, fake = np.random.default_rng(0).normal(size=(2, 50, 6, 40))
    fake[:, 5] *= 2
    assert "Generated, channel 5" in PageParser(evaluate(real, fake)).text


@pytest.mark.parametrize("shape", [(), (3,), (64,), (2, 30), (6, 9), (2, 6, 9)])
@pytest.mark.parametrize("scale", [0, 1e-21])
def test_page_is_self_contained(shape, scale):
    real, fake = scale * np.random.default_rng(0).normal(size=(2, 20, *shape))
    history = {"step": [0, 1, 2], "critic loss": [100, np.nan, 1]}
    page = PageParser(evaluate(real, fake, history=history, condition=np.zeros(20)))
    assert "svg" in page.tags
    assert "critic loss" in page.text
    for name, value in page.attributes:
        assert name not in ("src", "href") or value.startswith("data:image/png")
        assert name not in ("d", "x", "y") or not ("nan" in value or "inf" in value)


def test_column_names_are_escaped():
    names = ["<script>alert(1)</script>", '=1+1 "><img src=x>', "$x^$ [red]", "\x1b[2J"]
    report = evaluate(
        as_dataset(draw_table(300, 0), columns=names), draw_table(300, 1) + np.array([0, 0, 0, 9])
    )
    page = PageParser(report)
    assert not {"script", "img"} & set(page.tags)
    assert all(name in page.text for name in names)
    assert "\\x1b[2J" in report.summary()
    assert "\x1b" not in report.summary()


def test_labels_and_relations_are_escaped_and_plotted():
    low, high = np.sort(np.exp(2 * np.random.default_rng(0).normal(size=(2, 2, 400))), 0)
    real, fake = (
        pd.DataFrame({"<i>": a, "<u>": b, "c": "<img>"}) for a, b in zip(low, high, strict=True)
    )
    fake.loc[:39, ["<i>", "c"]] = -1e6, "<script>"
    fake.loc[40:79, "<u>"] = 0
    page = PageParser(evaluate(real, fake))
    assert not {"script", "img", "i", "u"} & set(page.tags)
    assert all(text in page.text for text in ("<u> > <i>", "c = <script>", "% of samples beyond"))
    assert ("class", "violation markers") in page.attributes
