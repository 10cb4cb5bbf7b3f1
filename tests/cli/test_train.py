import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from pcgan.cli import main
from pcgan.data import read, waves, write


@pytest.fixture
def pcgan(tmp_path, monkeypatch, capsys):
    """Runs a command in a directory with `events.csv` and `user.py`; gives its code and output."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    label = random.integers(0, 2, 300)
    columns = {"E": 10 * label + random.random(300), "px": random.normal(size=300), "kind": label}
    pd.DataFrame(columns).to_csv("events.csv", index=False)
    (tmp_path / "user.py").write_text(
        "def product(x): return x[:, 0] * x[:, 1]\n"
        "def unit(x): return x / x.norm(dim=1, keepdim=True)\n"
    )

    def run(line):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        return exit_info.value.code, *capsys.readouterr()

    return run


def test_train_sample_evaluate(pcgan, tmp_path):
    code, out, err = pcgan(
        "train events.csv --condition kind --steps 3 --fused --device cpu --json"
    )
    assert code == 0
    assert "Matching: columns" in err
    assert "numba (fused)" in err
    run = tmp_path / "runs" / "events"
    assert json.loads(out)["v_c"] == json.loads((run / "scores.json").read_text())["v_c"]
    assert (run / "report.html").exists()
    assert list(pd.read_csv(run / "history.csv")) == ["step", "critic", "generator", "statistics"]

    assert pcgan(f"sample {run} -n 50 -o one.csv --condition 1 --seed 0")[0] == 0
    fake = pd.read_csv("one.csv")
    assert (list(fake), len(fake)) == (["E", "px", "kind"], 50)
    assert fake["E"].between(9, 12).all()
    assert pcgan(f"sample {run} -o each.npy --condition events.csv")[0] == 0
    assert np.array_equal(np.load("each.npy")[:, 0] > 5, pd.read_csv("events.csv")["kind"])
    assert json.loads(pcgan("evaluate events.csv each.npy --columns E,px --json")[1])["f1"] > 0.9
    assert "trained on" in pcgan(f"sample {run} -o events.csv")[2]


@pytest.mark.parametrize("out", ["fake.csv", "fake.npy"])
def test_samples_come_with_their_text_labels(pcgan, out):
    events = pd.read_csv("events.csv")
    events["kind"] = events["kind"].map({0: "muon", 1: "tau, slow"})
    events.to_csv("events.csv", index=False)
    assert "kind (2 classes)" in pcgan("train events.csv --condition kind --steps 3 -o run")[2]
    assert pcgan(f"sample run -n 300 -o {out} --seed 0")[0] == 0
    option = "" if out == "fake.csv" else f"--fake-condition {out}.condition.csv"
    scores = json.loads(pcgan(f"evaluate events.csv {out} --condition kind {option} --json")[1])
    assert {group["label"]: group["grade"] for group in scores["conditions"]} == {
        "kind = muon": "matches",
        "kind = tau, slow": "matches",
    }
    assert pcgan("sample run -n 9 -o muons.csv --condition muon")[0] == 0
    assert pd.read_csv("muons.csv").query("E < 5 and kind == 'muon'").shape == (9, 3)


def test_a_numbered_column_is_a_condition_in_training_and_in_evaluation(pcgan):
    np.save("events.npy", pd.read_csv("events.csv"))
    assert pcgan("train events.npy --condition 2 --steps 1 -o run")[0] == 0
    assert pcgan("sample run -n 300 -o fake.npy")[0] == 0
    line = "evaluate events.npy fake.npy --condition 2 --fake-condition fake.npy.condition.csv"
    assert "match within 2 classes" in pcgan(line)[1]
    assert pcgan("sample run -o fake.npy --condition events.npy")[0] == 0
    assert np.array_equal(read("fake.npy.condition.csv")[:][:, 0], np.load("events.npy")[:, 2])
    for name in ("one", "two"):
        assert f"fake.h5.{name}.condition.csv" in pcgan(f"sample run -n 5 -o fake.h5:/{name}")[2]


def test_chosen_columns_are_compared_with_the_same_ones(pcgan):
    events = pd.read_csv("events.csv").to_numpy()
    for name, values in {"all": events, "chosen": events[:, [1, 0]]}.items():
        np.save(name, values)
    for other, columns in (("all", "2,1,0"), ("all", "1,0"), ("chosen", "1,0")):
        line = f"evaluate all.npy {other}.npy --columns {columns} --json"
        assert json.loads(pcgan(line)[1])["v_c"] == 0


@pytest.mark.parametrize("file", ["all.h5", "all.npz"])
def test_samples_never_replace_what_was_trained_on(pcgan, tmp_path, file):
    events = pd.read_csv("events.csv").to_numpy()
    write(f"{file}:x", events[:, :2])
    write(f"{file}:kind", events[:, 2])
    write("requested.npy", events[:, 2])
    assert pcgan(f"train {file}:x --condition {file}:kind --steps 1 -o run")[0] == 0
    for out in (f"{file}:/x", f"{tmp_path / file}:kind", "requested.npy --condition requested.npy"):
        assert "choose another --out" in pcgan(f"sample run -o {out}")[2]
    assert pcgan(f"sample run -n 5 -o {file}:fake")[0] == 0
    assert np.array_equal(read(f"{file}:x")[:], events[:, :2])


def test_user_functions_are_never_run_from_a_run(pcgan, tmp_path, monkeypatch):
    options = "--match user.py:product --project user.py:unit"
    code, _, err = pcgan(f"train events.csv {options} --steps 2 --out run --no-fused --gan wgan")
    assert code == 0
    assert "reference (not fused)" in err
    assert "--project" in pcgan("sample run -o fake.npy")[2]
    assert pcgan("sample run -n 9 -o fake.npy --project user.py:unit")[0] == 0
    np.testing.assert_allclose(np.linalg.norm(np.load("fake.npy"), axis=1), 1, rtol=1e-6)

    assert "--match" in pcgan("train --resume run --steps 4")[2]
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    code, _, err = pcgan(f"train --resume ../run --steps 4 {options.replace('user', '../user')}")
    assert code == 0
    assert "reference (not fused)" in err
    assert pd.read_csv("../run/history.csv")["step"].tolist() == [1, 2, 3, 4]


def test_the_waves_are_the_default_and_are_also_scored_as_in_the_paper(pcgan, monkeypatch):
    monkeypatch.setattr("pcgan.data.waves", lambda: waves(300))
    monkeypatch.setattr(sys.modules["pcgan.cli.train"], "_PAPER_SAMPLES", 300)
    code, out, _ = pcgan("train --steps 2 --no-constraint")
    assert code == 0
    assert "conventions of the paper's tables" in out
    assert list(pd.read_csv("runs/waves/history.csv")) == ["step", "critic", "generator"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train missing.npy", "no file"),
        ("train events.csv --match speed", "unknown statistic"),
        ("train events.csv --condition energy", "no column 'energy'"),
        ("train events.csv --out user.py", "not an empty directory"),
        ("train events.csv --residual shell", "file.py:function"),
        ("train events.csv --minutes -1", "positive"),
        ("train --resume nowhere", "is not a run"),
        ("train --resume nowhere --seed 1", "leave out --seed"),
        ("sample nowhere -o fake.npy", "is not a run"),
        ("sample nowhere -o fake.xlsx", "format"),
        ("sample nowhere -o fake.root", "format"),
    ],
)
def test_an_error_is_one_line(pcgan, tmp_path, line, message):
    code, out, err = pcgan(line)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not (tmp_path / "runs").exists()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pcgan", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--no-constraint" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy"}
