import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from pcgan import evaluate
from pcgan.cli.evaluate import evaluate as command
from pcgan.data import write
from pcgan.evaluation import metrics
from tests.evaluation.helpers import (
    draw_fields,
    draw_signals,
    draw_table,
)

FAKE = draw_table(1500, 1)
FAULTS = {
    "shifted": (FAKE + np.array([0, 0, 0.4, 0]), "v_c"),
    "collapsed": (np.tile(FAKE[:1], (500, 1)), "f1"),
    "mode dropped": (FAKE[FAKE[:, 3] > 0], "f1"),
    "correlations lost": (np.random.default_rng(0).permuted(FAKE, axis=0), "auc"),
    "rare outliers": (FAKE * np.where(np.arange(1500) % 300, 1, 300)[:, None], "frechet"),
}


@pytest.mark.parametrize("draw", [draw_table, draw_signals, draw_fields])
@pytest.mark.parametrize("sizes", [(11, 11), (60, 900), (800, 600)])
def test_independent_real_samples_match(draw, sizes):
    report = evaluate(draw(sizes[0], 0), draw(sizes[1], 1))
    assert report.verdict == "matches", report
    assert ("reveal only large" in report.summary()) == (sizes[0] < 300)
    json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_samples_differ(fault):
    fake, score = FAULTS[fault]
    report = evaluate(draw_table(1500, 0), fake)
    assert report.results[score].grade in ("close", "differs")
    assert report.verdict == "differs"
    assert report.summary().startswith("The generated data differs")


def test_unconstrained_statistics_detect_a_sign_flip():
    report = evaluate(draw_signals(600, 0), -draw_signals(600, 1))
    assert report.results["v_c"].grade == "matches"
    assert {item.name: item.distance.grade for item in report.unconstrained}["mean"] == "differs"


@pytest.mark.parametrize("paper", [False, True])
def test_report_agrees_with_metrics(paper):
    real, fake = draw_signals(200, 0), 0.8 * draw_signals(100, 1)
    actual = evaluate(real, fake, paper=paper).to_dict()
    for name, value in vars(metrics(real, fake, paper=paper)).items():
        assert actual[name] == pytest.approx(value)


def test_evaluate_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(command)
    real, fake = draw_table(300, 0), draw_table(200, 1)
    write("real.csv", real, columns=["a", "b", "c", "sign"])
    write("fake.npy", fake[:, [2, 0]])
    write("signs.npy", fake[:, 3])
    (tmp_path / "my.py").write_text("def total(x):\n    return x.sum(1)\n")
    (tmp_path / "history.csv").write_text("step,validation\n1,0.5\n2,\n3,0.1\n")
    result = CliRunner().invoke(
        app,
        "real.csv fake.npy --columns c,a --match columns,my.py:total --condition sign "
        "--fake-condition signs.npy --history history.csv --json -o report.html",
        catch_exceptions=False,
    )
    actual = json.loads(result.stdout)
    expected = metrics(real[:, [2, 0]], fake[:, [2, 0]], ["columns", lambda x: x.sum(1)])
    assert {name: actual[name] for name in vars(expected)} == pytest.approx(vars(expected))
    assert [item["name"] for item in actual["statistics"]] == ["c", "a", "total"]
    assert [item["label"] for item in actual["conditions"]] == ["sign = -1", "sign = 1"]
    assert "validation" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ".html" in str(CliRunner().invoke(app, "real.csv real.csv -o real.csv").exception)


def test_a_dropped_mode_lowers_recall_but_not_precision():
    report = evaluate(draw_table(300, 0), FAKE[FAKE[:, 3] > 0][:300])
    assert report.precision > 0.95
    assert report.recall == pytest.approx(0.5, abs=0.1)
