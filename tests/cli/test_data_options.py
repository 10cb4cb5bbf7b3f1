import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from pcgan import InputError
from pcgan.cli import main
from pcgan.cli.data_options import DataSource
from pcgan.cli.overwrite import protect_training_data
from pcgan.data import as_dataset, write
from pcgan.data.conditions import as_condition
from pcgan.gan.settings import describe_data

RNG = np.random.default_rng(0)
EVENTS = pd.DataFrame({"E": RNG.random(200), "px": RNG.normal(size=200), "w": RNG.random(200)})
CODES = np.array(["01", "02"] * 100)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    EVENTS.assign(code=CODES).to_csv("events.csv", index=False)


@pytest.fixture
def pcgan(capsys):
    def run(line):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        return exit_info.value.code, *capsys.readouterr()

    return run


def test_options_select_columns_and_weights():
    source = DataSource(
        ["events.csv"] * 2, exclude_columns="px", weight_column="w", condition="code"
    )
    data, weights = DataSource.from_dict(json.loads(json.dumps(source.to_dict()))).read_samples()
    assert (data.columns, len(data), len(source.read_condition())) == (("E",), 400, 400)
    np.testing.assert_array_equal(weights[200:], EVENTS["w"])
    for options, cause in [
        ({"exclude_columns": "py"}, "no column 'py'"),
        ({"exclude_columns": "E", "columns": "E"}, "no column .* is left"),
        ({"weight_column": "code"}, "not numeric"),
    ]:
        with pytest.raises(InputError, match=cause):
            DataSource(["events.csv"], **options).read_samples()


def test_options_are_kept_for_resuming_and_protect_moved_files(pcgan):
    Path("project").mkdir()
    for name, part in {"a": EVENTS[:120], "b": EVENTS[120:]}.items():
        part.set_axis([0, 1, 2], axis=1).to_csv(f"project/{name}.txt", sep=":", index=False)
    options = "project/a.txt project/b.txt --delimiter : --header --exclude-columns 1"
    assert "Data: 200 × [2]" in pcgan(f"train {options} --steps 1 -o project/run")[2]
    assert pcgan("train --resume project/run --steps 2")[0] == 0
    assert pcgan("sample project/run -n 200 -o fake.csv")[0] == 0
    assert pcgan(f"evaluate {options} fake.csv")[0] == 0
    shutil.move("project", "moved")
    for name in ("a.txt", "b.txt", "run/history.csv"):
        assert "choose another --out" in pcgan(f"sample moved/run -o moved/{name} --overwrite")[2]


def test_a_run_that_read_codes_as_numbers_resumes(pcgan, fit):
    source = {
        "data": "events.csv",
        "columns": None,
        "kind": None,
        "condition": "code",
        "fused": None,
    }
    fit(EVENTS, condition={"code": CODES.astype(int)}, out="run", source=source, steps=1)
    for steps in (2, 3):
        assert pcgan(f"train --resume run --steps {steps}")[0] == 0
    shutil.move("events.csv", "moved.csv")
    assert "holds data" in pcgan("sample run -o moved.csv --overwrite")[2]


def test_a_run_made_in_python_protects_its_file(pcgan, fit):
    np.save("events.npy", EVENTS)
    np.save("labels.npy", labels := CODES.astype(int))
    fit(EVENTS.to_numpy(), condition=labels, out="run", steps=1)
    assert pcgan("sample run -o events.npy")[0] == pcgan("sample run -o labels.npy")[0] == 1
    for _ in range(2):
        assert pcgan("sample run -o fake.npy --condition labels.npy")[0] == 0
    assert np.array_equal(np.load("events.npy"), EVENTS)


@pytest.mark.parametrize(
    ("data", "condition", "output", "expected"),
    [
        (EVENTS[["px", "E"]], None, "events.csv", "holds"),
        (EVENTS, {"code": CODES}, "events.csv", "holds"),
        (EVENTS.to_numpy(np.float32), None, "a.h5:x", "holds"),
        (EVENTS.to_numpy(), None, "a.h5:packed", "holds"),
        (EVENTS.to_numpy(), None, "a.npz", "holds"),
        (EVENTS.to_numpy()[:, :2], None, "events.csv", "may hold"),
        (EVENTS[:150], None, "events.csv", "may hold"),
        (EVENTS.to_numpy(), CODES, "a.h5:x", "may hold"),
        (EVENTS.to_numpy(), None, "a.h5:new", None),
        (EVENTS.to_numpy() + 1, None, "a.h5:x", None),
    ],
)
def test_training_data_is_recognised_by_content(data, condition, output, expected):
    for location in ("a.h5:x", "a.npz"):
        write(location, EVENTS.to_numpy())
    with h5py.File("a.h5", "a") as file:
        file.create_dataset("packed", data=EVENTS).attrs["scale_factor"] = 2
    saved = describe_data(as_dataset(data), None if condition is None else as_condition(condition))
    for overwrite in (False, True):
        arguments = (output, {"source": {}, "data": saved}, [], Path("none.csv"), overwrite)
        if expected == "holds" or (expected and not overwrite):
            with pytest.raises(InputError, match=f"{expected} data"):
                protect_training_data(*arguments)
        else:
            protect_training_data(*arguments)


def test_weights_apply_to_the_real_samples(pcgan):
    EVENTS.assign(w=1.0 * (EVENTS["E"] > 0.5)).to_parquet("real.parquet")
    EVENTS[EVENTS["E"] > 0.5].to_csv("fake.csv.gz", index=False)
    code, out, err = pcgan("evaluate real.parquet fake.csv.gz --weight-column w --json")
    assert (code, json.loads(out)["v_c"]) == (0, pytest.approx(0, abs=0.05))
    assert "'w' of fake.csv.gz is ignored" in err


def test_a_typed_table_is_sampled_as_it_was_spelled(pcgan):
    table = EVENTS.assign(
        id=range(200), code=CODES, n=RNG.integers(0, 3, 200), ok=EVENTS["E"] > 0.5
    )
    table.assign(w=1.0 * table["ok"]).to_csv("typed.csv", index=False)
    assert pcgan("train typed.csv --weight-column w --steps 1 -o run")[0] == 0
    assert pcgan("sample run -n 200 -o fake.csv --seed 0")[0] == 0
    fake = pd.read_csv("fake.csv", dtype=str)
    assert list(fake) == ["E", "px", "code", "n", "ok"]
    assert (set(fake["code"]), set(fake["n"])) == ({"01", "02"}, {"0", "1", "2"})
    assert (fake["ok"] == "True").mean() > 0.9
