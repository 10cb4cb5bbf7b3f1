import json
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.image import imread
from scipy.stats import norm

import pcgan
from pcgan.cli import main
from pcgan.data import waves, write
from pcgan.gan import Progress
from pcgan.gan.presets import PRESETS
from pcgan.loss import bandwidth_search
from pcgan.progress import ProgressDisplay
from pcgan.reproduce import bandwidth_plots, experiments, runner
from pcgan.reproduce.experiments import EXPERIMENTS, Variant, get_scale
from pcgan.reproduce.pipeline import EstimateCallback
from pcgan.reproduce.results import Result
from pcgan.reproduce.tables import format_table
from pcgan.storage.locking import lock_directory


@pytest.fixture
def reproduce(tmp_path, monkeypatch, capsys):
    """Runs the command at a tiny scale, and returns its exit code and output."""
    monkeypatch.chdir(tmp_path)
    for key, value in {"waves": 100, "steps": 2, "seeds": 1, "seconds": 0.01}.items():
        monkeypatch.setitem(experiments._CONFIG["scales"]["small"], key, value)
    monkeypatch.setattr(runner, "SCORED_SAMPLES", 100)
    monkeypatch.setattr(bandwidth_plots, "_BATCH_SIZES", (64,))
    monkeypatch.setattr(bandwidth_search, "_MAX_BATCHES", 2)
    np.save("pulses.npy", 0.1 * waves(100, seed=1))

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["reproduce", *arguments, "-o", "out", "--device", "cpu"])
        return exit_info.value.code, *capsys.readouterr()

    return run_command


def parse_scores(output):
    (section,) = json.loads(output)["sections"]
    return {
        name: [{key: run[key] for key in run if key != "hours"} for run in variant["runs"]]
        for name, variant in section["variants"].items()
    }


def test_every_table_and_figure_exists_with_distinct_variants():
    expected = {f"table{n}" for n in (1, 2, 3, 5, 6, 7)} | {f"figure{n}" for n in range(1, 14)}
    assert expected <= set(EXPERIMENTS)
    for experiment in EXPERIMENTS.values():
        for variant_set in experiment.sets:
            recipes = {
                repr(variant_set.get_recipe(variant, get_scale()))
                for variant in variant_set.variants
            }
            assert len(recipes) == len(variant_set.variants)


@pytest.mark.parametrize("name", ["table1", "table3"])
def test_the_full_scale_is_the_preset(name):
    (variant_set,), scale = EXPERIMENTS[name].sets, get_scale(full=True)
    assert (scale.steps, scale.seeds) == (100_000, 10)
    assert (
        variant_set.get_recipe(variant_set.variants[1], scale) == PRESETS[variant_set.preset].recipe
    )


def test_a_table_has_mean_and_deviation_beside_the_papers():
    variant = Variant("a|\x1b", {}, {"v_c": [1.11, 0.1]})
    results = [Result({"v_c": 0.2}), Result({"v_c": 0.4}), Result(failure="diverged")]
    row = format_table([(variant, results)], ["v_c"]).splitlines()[-1]
    assert row == r"| a\|\x1b (1 of 3 diverged) | 0.300 ± 0.141 | 1.11 ± 0.10 |"


def test_finished_runs_are_skipped_and_shared(reproduce):
    code, out, err = reproduce("table1", "--only", "WGAN", "--seeds", "2")
    assert code == 0
    assert "Not the paper's scale: small networks, 2 steps, 2 seeds" in out
    assert "4894 ± 665" in out
    assert "Runs to train: 2 of 2" in err
    assert imread("out/table1-waves-histograms-small.png").std() > 0
    _, out, err = reproduce("table7", "--only", "WGAN", "--seeds", "3")
    assert "Runs to train: 1 of 3" in err
    assert "1.20" in out
    assert "Runs to train: 1 of 1" in reproduce("table7", "--only", "WGAN", "--steps", "3")[2]


def test_an_interrupted_run_continues_to_the_same_result(reproduce, monkeypatch, tmp_path):
    arguments = "table6", "--only", "σ₀=1+2+5 λ=0.5", "--steps", "4", "--json"
    uninterrupted = parse_scores(reproduce(*arguments)[1])
    (tmp_path / "out").rename(tmp_path / "uninterrupted")
    steps = []

    def interrupt_at_step_2(progress):
        steps.append(progress.step)
        if progress.step == 2:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(
        runner, "fit", lambda *a, **k: pcgan.fit(*a, **k | {"watch": interrupt_at_step_2})
    )
    assert reproduce(*arguments)[0] != 0
    assert parse_scores(reproduce(*arguments)[1]) == uninterrupted
    assert steps == [1, 2, 3, 4]


def test_user_variants_run_with_the_papers(reproduce, tmp_path):
    (tmp_path / "user").mkdir()
    code = tmp_path / "user" / "my.py"
    code.write_text(
        "import torch\n"
        "def network(): return torch.nn.Linear(3, 200)\n"
        "def level(real): return lambda fake: (fake.mean() - real.mean()).abs()\n"
        "def broken(real): return lambda fake: fake.sum() * torch.nan\n"
    )
    (tmp_path / "user" / "my.toml").write_text(
        '["$mine^$"]\ngenerator = "my.py:network"\nterms = { "my.py:level" = 1 }\n'
        '[broken]\nterms = { "my.py:broken" = 1 }\n'
    )
    arguments = "figure3", "--only", "λ=1", "--variants", "user/my.toml", "--json"
    scores = parse_scores(reproduce(*arguments)[1])
    assert list(scores) == ["λ=1", "$mine^$", "broken"]
    assert scores["$mine^$"][0]["v_c"] != scores["λ=1"][0]["v_c"]
    assert "diverged" in scores["broken"][0]["failure"]
    code.write_text(code.read_text() + "# edited\n")
    assert "Runs to train: 2 of 3" in reproduce(*arguments)[2]


@pytest.mark.parametrize("name", ["nan.npy", "nan.csv"])
def test_pulses_with_nan_are_rejected_before_any_training(reproduce, tmp_path, name):
    pulses = np.load("pulses.npy")
    pulses[7, 3] = np.nan
    write(name, pulses)
    code, _, err = reproduce("table3", "--data", name)
    assert code == 1
    assert "has nan in row 7, column 3" in err
    assert not (tmp_path / "out").exists()


def test_a_run_that_another_process_is_starting_is_not_deleted(reproduce, tmp_path):
    arguments = "table7", "--only", "WGAN"
    reproduce(*arguments)
    (directory,) = (tmp_path / "out").iterdir()
    for name in ("result.json", "settings.json"):
        (directory / name).unlink()
    with lock_directory(directory):
        assert "is locked" in reproduce(*arguments)[2]
    assert (directory / "history.csv").exists()
    assert reproduce(*arguments)[0] == 0


def test_a_user_variant_of_losses_has_the_papers_divergence_by_default(reproduce, tmp_path):
    (tmp_path / "my.toml").write_text("[mine]\nterms.statistics = 1")
    reproduce("losses", "--only", "mine", "--variants", "my.toml")
    (path,) = tmp_path.glob("out/*/settings.json")
    assert json.loads(path.read_text())["recipe"]["loss"]["divergence"] == "kl"


@pytest.mark.parametrize("arguments", ["figure1", "figure9 --data pulses.npy"])
def test_figures_without_training(reproduce, arguments):
    code, out, _ = reproduce(*arguments.split())
    assert code == 0
    assert imread(out.split("Plot: ")[1].strip()).std() > 0


def test_the_plotted_estimate_is_the_density():
    z = torch.randn(20_000, 1, generator=torch.Generator().manual_seed(0)).double()
    nodes, density = bandwidth_plots.estimate_density(z, 1024, torch.tensor(0.2), history=0.9)
    np.testing.assert_allclose(density, norm.pdf(nodes, scale=np.hypot(1, 0.2)), atol=0.02)


def test_the_time_for_all_runs_is_logged_once(capsys):
    callback = EstimateCallback(ProgressDisplay(), run_count=80)
    for step in (1, 20, 21):
        callback(Progress(step, seconds=step, budget_fraction=step / 100_000))
    assert capsys.readouterr().err.count("training all 80 takes 92 days, 14:13:00") == 1


def test_losses_train_for_equal_time_with_the_default_recipe():
    for variant_set in EXPERIMENTS["losses"].sets:
        recipes = [variant_set.get_recipe(variant, get_scale()) for variant in variant_set.variants]
        assert variant_set.get_budget(get_scale(seconds=30)).minutes == 0.5
        assert len({repr(replace(r, terms={}, loss={}, term_options={})) for r in recipes}) == 1
        assert all(recipe.balance for recipe in recipes)


@pytest.mark.parametrize(
    ("arguments", "variants", "cause"),
    [
        ("table4", None, "choose one of table1"),
        ("table3", None, "--data"),
        ("table1 --data pulses.npy", None, "omit --data"),
        ("table1 --only GAN", None, "unknown variant 'GAN'"),
        ("table1 --seeds 0", None, "positive"),
        ("table1", "[a", "as TOML"),
        ("table1", "gan = 'wgan'", "needs a line"),
        ("table1", "[a]\nbatchsize = 3", "unknown setting 'batchsize'"),
        ("table1", "[a]\nclip = 'low'", "type float"),
        ("table1", "[a]\nterms.mmd = 'low'", "terms['mmd'] is 'low'"),
        ("table1", "[a]\nloss.kernal = 'cosine'", "no option 'kernal'"),
        ("table1", "[a]\ncritic = 'gone.py:f'", "no file"),
        ("table1", "[WGAN]", "rename yours"),
    ],
)
def test_invalid_input_is_rejected_before_any_training(
    reproduce, tmp_path, arguments, variants, cause
):
    if variants:
        (tmp_path / "my.toml").write_text(variants)
        arguments += " --variants my.toml"
    code, _, err = reproduce(*arguments.split())
    assert code == 1
    assert cause in err
    assert len(err.splitlines()) == 1
    assert not (tmp_path / "out").exists()
