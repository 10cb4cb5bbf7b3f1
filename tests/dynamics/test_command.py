"""`pcgan dynamics` on a user's files."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pcgan.cli import main
from pcgan.dynamics import FlowMap, fit_flow_map
from pcgan.dynamics.resampling import resample_evenly

pytestmark = pytest.mark.filterwarnings("default::UserWarning")

TIMES = 5 + 0.1 * np.arange(60)


def make_table(times=TIMES, radius=1.0):
    return pd.DataFrame(
        {"t": times, "x": radius * np.cos(times), "y": 1e6 * radius * np.sin(times)}
    )


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("orbit.csv", index=False)

    def run_command(arguments, exit_code=0):
        with pytest.raises(SystemExit, match=str(exit_code)):
            main(["dynamics", *arguments.split()])
        return capsys.readouterr().err

    return run_command


def assert_table_equal(path, expected, tolerance=1e-7):
    pd.testing.assert_frame_equal(pd.read_csv(path), expected, rtol=tolerance, atol=tolerance)


def test_a_file_is_fitted_saved_rolled_out_and_plotted(run):
    make_table().assign(mass=0.1).to_csv("orbit.csv", index=False)
    run("orbit.csv")
    assert_table_equal("runs/orbit/prediction.csv", make_table().assign(mass=0.1))
    assert Path("runs/orbit/prediction.png").read_bytes().startswith(b"\x89PNG")
    assert FlowMap.load("runs/orbit").step == pytest.approx(0.1)
    run("runs/orbit -o long.csv -n 199 --no-figure")
    assert_table_equal("long.csv", make_table(5 + 0.1 * np.arange(200)).assign(mass=0.1))
    assert not Path("long.png").exists()


def test_short_trajectories_come_from_labels_and_from_files_with_reordered_columns(run):
    parts = [make_table(TIMES[:6] + k, radius=k).assign(run=f"r{k}") for k in (1, 2, 3, 4)]
    pd.concat(parts[:3]).sort_values("t").to_csv("a.csv", index=False)
    parts[3][["y", "run", "x", "t"]].to_parquet("b.parquet")
    run("a.csv b.parquet --trajectory-column run --save map --no-figure")
    run("map --start orbit.csv -o out.csv --no-figure")
    assert_table_equal("out.csv", make_table())


def test_an_array_of_trajectories_and_an_invariant(run):
    np.save("all.npy", [make_table(radius=k)[["x", "y"]] for k in (1, 2)])
    Path("my.py").write_text("def radius(x):\n    return x[..., 0] ** 2 + (x[..., 1] / 1e6) ** 2\n")
    run("all.npy --step 0.1 --invariant my.py:radius --no-figure")
    assert "radius" in run("runs/all -o out.npy", exit_code=1)
    run("runs/all -o out.npy --start 1.5,0 -n 20 --invariant my.py:radius --no-figure")
    expected = make_table(0.1 * np.arange(21), radius=1.5)[["x", "y"]]
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-6)


def test_dates_with_a_gap_are_split_and_written_back(run):
    table = make_table().assign(t=pd.date_range("2020", periods=60, freq="h").astype(str))
    table.drop([30, 31]).to_csv("gap.csv", index=False)
    assert "1 of the 57 time steps differ from 3600" in run("gap.csv -o out.csv --no-figure")
    assert_table_equal("out.csv", table)


def test_uneven_times_are_interpolated(run):
    times = np.random.default_rng(0).uniform(0.05, 0.15, 200).cumsum()
    make_table(times).to_csv("uneven.csv", index=False)
    assert "interpolated at steps of 0.1" in run("uneven.csv --step 0.1 -o out.csv --no-figure")
    actual = pd.read_csv("out.csv")
    np.testing.assert_allclose(actual.x, np.cos(actual.t), atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("times", [(np.arange(300) / 30).round(3), np.float32(np.arange(300) / 30)])
def test_rounded_times_are_even(times):
    states = np.random.default_rng(0).normal(size=(300, 2))
    [resampled], step = resample_evenly([states], [times.astype(float)])
    np.testing.assert_array_equal(resampled, states)
    assert step == pytest.approx(1 / 30, rel=1e-4)


def test_interpolation_does_not_amplify_noise_at_nearly_equal_times():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 50, 1000))
    with pytest.warns(UserWarning, match="interpolated"):
        parts, _ = resample_evenly([rng.normal(size=(1000, 1))], [times])
    assert np.concatenate(parts).std() < 1.5


@pytest.mark.parametrize(
    "arguments",
    [
        "orbit.csv -o ./orbit.csv",
        "orbit.csv -o link.csv",
        "map -o orbit.csv",
        "map -o moved.csv",
        "map --start start.csv -o start.csv",
        "orbit.png -o orbit.npy",
    ],
)
def test_no_input_is_overwritten(run, arguments):
    run("orbit.csv --save map --no-figure")
    for name in ("moved.csv", "orbit.png"):
        shutil.copy("orbit.csv", name)
    Path("link.csv").symlink_to("orbit.csv")
    make_table(radius=2).to_csv("start.csv", index=False)
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert "choose another" in run(arguments, exit_code=1)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_a_blow_up_keeps_the_states_before_it(run):
    fit_flow_map(2.0 ** np.arange(9), 1, quiet=True).save("map")
    assert "give --start" in run("map -o out.csv", exit_code=1)
    assert "blew up at step 16" in run("map -o out.csv --start 1 --no-figure", exit_code=1)
    np.testing.assert_allclose(pd.read_csv("out.csv").x1, 2.0 ** np.arange(16))


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (make_table(), "missing.csv", "there is no file"),
        (make_table(), "in.csv --time-column hour", "no column 'hour'"),
        (make_table(), "in.csv --start 1,2,3", "3 values per state"),
        (make_table(), "in.csv --accuracy high", "--accuracy is 'high'"),
        (make_table(), "in.csv --step 0", "--step is 0"),
        (make_table(), "in.csv --save .", "not an empty directory"),
        (make_table(), "lorenz --time-column t", "--time-column does not apply"),
        (make_table()[:1], "in.csv", "has 0 steps"),
        (make_table()[["t"]], "in.csv", "no column besides"),
        (make_table().assign(name="a"), "in.csv", "'name' of in.csv is not numeric.*--exclude"),
        (make_table().assign(t="a"), "in.csv", "holds text"),
        (make_table().replace({"x": {np.cos(5): np.nan}}), "in.csv", "nan in row 0, column 'x'"),
        (pd.concat([make_table()] * 2), "in.csv", "increase in row 60.*--trajectory-column"),
    ],
)
def test_invalid_input_is_rejected_before_anything_is_saved(run, table, arguments, message):
    table.to_csv("in.csv", index=False)
    assert re.search(message, run(arguments, exit_code=1))
    assert not Path("runs").exists()
