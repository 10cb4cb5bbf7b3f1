"""Tables of every column type, through `fit`, a saved run and sampling."""

import numpy as np
import pandas as pd
import pytest
import torch

import pcgan
from pcgan.errors import InputError
from pcgan.gan import Recipe
from pcgan.storage.run_directory import RunDirectory

ROW_COUNT = 5000
GENERATORS = ["flow", "mixture"]


def fit_table(table, generator="flow", steps=4, **options):
    recipe = Recipe(generator=generator)
    return pcgan.fit(table, steps=steps, recipe=recipe, report=False, quiet=True, **options)


def make_table(rng, n=ROW_COUNT):
    start, low = 1.7e9 + rng.integers(31_536_000, size=n), rng.normal(100, 10, n)
    hours, minutes = rng.integers(24, size=n), rng.integers(60, size=n)
    code = rng.choice([11, 13, 22, 211], n, p=[0.1, 0.2, 0.3, 0.4])
    return pd.DataFrame(
        {
            "row": np.arange(n),
            "name": [f"event {index:x}" for index in rng.permutation(n)],
            "code": code.astype(np.int16),
            "family": np.where(code < 20, "lepton", "boson"),
            "sparse": rng.normal(size=n) * (rng.random(n) > 0.3),
            "sentinel": np.where(rng.random(n) < 0.01, -999, rng.normal(size=n)),
            "uniform": rng.random(n),
            "gaussian": rng.normal(size=n).astype(np.float32),
            "decimal": rng.normal(size=n).round(2),
            "start": start,
            "end": start + rng.gamma(3, 100, n).round(),
            "low": low,
            "high": low + rng.exponential(2, n),
            "hours": hours,
            "minutes": minutes,
            "total": minutes + 60 * hours,
            "flag": rng.random(n) < 0.2,
            "padded": rng.choice(["01", "1", "001"], n),
            "optional": np.where(rng.random(n) < 0.25, np.nan, rng.normal(size=n)),
        }
    )


@pytest.fixture(scope="module", params=GENERATORS)
def tables(request, tmp_path_factory):
    real, run = make_table(np.random.default_rng(0)), tmp_path_factory.mktemp("tables") / "run"
    fit_table(real, request.param, out=run)
    return real, pcgan.load(run).sample_dataframe(20_000, seed=0), run


def test_samples_have_the_names_order_and_dtypes_without_identifiers(tables):
    real, fake, run = tables
    assert fake.dtypes.equals(real.drop(columns=["row", "name"]).dtypes)
    assert not any(real["name"][0].encode() in path.read_bytes() for path in run.iterdir())


@pytest.mark.parametrize("name", ["code", "family", "flag", "padded"])
def test_codes_and_labels_keep_their_spelling_and_rates(tables, name):
    expected, actual = (table[name].value_counts(normalize=True).to_dict() for table in tables[:2])
    assert actual == pytest.approx(expected, abs=0.03)


def test_point_masses_and_missing_values_keep_their_rates(tables):
    fake = tables[1]
    assert (fake["sparse"] == 0).mean() == pytest.approx(0.3, abs=0.03)
    assert fake["optional"].isna().mean() == pytest.approx(0.25, abs=0.03)
    assert (fake["sentinel"] == -999).mean() == pytest.approx(0.01, abs=0.005)
    assert ((fake["sentinel"] == -999) | (fake["sentinel"].abs() < 7)).all()


def test_only_an_abrupt_edge_is_a_bound(tables):
    real, fake, _ = tables
    assert fake["uniform"].between(0, 1).all()
    assert not fake["gaussian"].between(real["gaussian"].min(), real["gaussian"].max()).all()
    assert fake["decimal"].equals(fake["decimal"].round(2))


def test_relations_hold_in_every_row(tables):
    real, fake, _ = tables
    assert (fake["end"] - fake["start"]).std() == pytest.approx(
        (real["end"] - real["start"]).std(), rel=0.1
    )
    assert (fake["end"] >= fake["start"]).all()
    assert (fake["high"] >= fake["low"]).all()
    assert fake["total"].equals(fake["minutes"] + 60 * fake["hours"])
    assert (fake["code"] < 20).equals(fake["family"] == "lepton")


def test_the_written_schema_is_accepted_and_changes_nothing(tables):
    real, _, run = tables
    expected = pcgan.load(run).generator.schema
    assert fit_table(real, steps=1, schema=run / "schema.toml").generator.schema == expected


def test_a_second_inequality_of_a_column_holds_by_rejection(rng):
    a, b = rng.normal(size=(2, 2000))
    real = np.c_[a, b, np.maximum(a, b) + rng.exponential(0.3, 2000)]
    fake = fit_table(real).sample(5000, seed=0)
    assert (fake[:, 2] >= fake[:, :2].max(1)).all()


def test_a_pair_of_labels_that_the_data_lacks_is_not_sampled(rng):
    real = pd.DataFrame({name: rng.choice(["a", "b", "c"], 1000) for name in ("first", "second")})
    fake = fit_table(real.query("not (first == 'a' and second == 'b')")).sample(2000, seed=0)
    pairs = set(fake["first"] + fake["second"])
    assert pairs == {"aa", "ac", "ba", "bb", "bc", "ca", "cb", "cc"}


def test_the_flow_learns_how_missing_values_and_labels_depend_on_a_number(rng):
    x = rng.normal(size=3000)
    is_missing = rng.random(3000) < np.where(x > 0, 0.8, 0.1)
    labels = np.where(np.abs(x) > 1, "outer", "inner")
    real = pd.DataFrame({"x": x, "y": np.where(is_missing, np.nan, x**2), "ring": labels})
    fake = fit_table(real, steps=200).sample(4000, seed=0)
    rates = fake["y"].isna().groupby(fake["x"] > 0).mean()
    assert rates.tolist() == pytest.approx([0.1, 0.8], abs=0.08)
    assert ((fake["x"].abs() > 1) == (fake["ring"] == "outer")).mean() > 0.88
    assert fake["y"].corr(fake["x"] ** 2) > 0.85


def test_a_periodic_column_is_continuous_across_the_seam(rng):
    real = pd.DataFrame({"angle": rng.vonmises(np.pi, 1, 3000), "x": rng.normal(size=3000)})
    model = fit_table(real, schema={"columns": {"angle": "periodic"}})
    angles = model.sample(20_000, seed=0)[:, 0]
    assert np.abs(angles).max() <= np.pi
    assert (angles > 2.9).mean() == pytest.approx((angles < -2.9).mean(), rel=0.3)
    table = model.generator.network.table
    ends = table.encode(torch.tensor([[-3.141, 0.0], [3.141, 0.0]]))[:, [0, 2]]
    assert torch.cosine_similarity(*ends, 0) > 0.999


def test_the_schema_can_keep_a_column_that_numbers_the_rows(rng):
    real = pd.DataFrame({"row": np.arange(500), "x": rng.normal(size=500)})
    assert fit_table(real).columns == ["x"]
    assert fit_table(real, schema={"columns": {"row": "integer"}}).columns == ["row", "x"]
    assert fit_table(real, statistics=lambda x: x[:, 1]).columns == ["row", "x"]
    assert fit_table(real.to_numpy()).sample(3).shape == (3, 2)


@pytest.mark.parametrize("generator", GENERATORS)
def test_samples_follow_the_weighted_distribution(rng, generator):
    """Weights of exp(x) shift a standard normal by 1, and a column that follows it by as much."""
    x = rng.normal(size=6000)
    real = pd.DataFrame({"x": x, "y": x + rng.normal(size=6000), "sign": x > 0})
    fake = fit_table(real, generator, sample_weight=np.exp(x)).sample_dataframe(8000, seed=0)
    assert fake.mean().tolist() == pytest.approx([1, 1, 0.841], abs=0.1)


def test_weights_apply_to_signals_and_their_conditions(rng):
    labels = np.arange(1000) % 2
    real = labels[:, None] + 0.1 * rng.normal(size=(1000, 32)).cumsum(1)
    options = {"sample_weight": 1 + 8 * labels, "generator": "mixture"}
    assert fit_table(real, **options).sample(8000, seed=0).mean() == pytest.approx(0.9, abs=0.06)
    conditional = fit_table(real, condition=labels, **options)
    assert conditional.sample(8000, seed=0).mean() == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("generator", GENERATORS)
def test_rows_of_weight_zero_leave_no_trace(rng, generator):
    x = rng.exponential(size=2000)
    real = pd.DataFrame({"x": x, "cut": np.where(x > 2, np.nan, x)})
    fake = fit_table(real, generator, sample_weight=x > 2).sample(2000, seed=0)
    assert fake[:, 0].min() >= 2
    assert np.isnan(fake[:, 1]).all()


def test_uneven_weights_train_and_are_reported(rng):
    options = {"sample_weight": rng.lognormal(0, 3, 1000), "steps": 2, "quiet": True}
    with pytest.warns(UserWarning, match="the report caps it"):
        assert pcgan.fit(rng.normal(size=(1000, 2)), **options).report.weighting


@pytest.mark.parametrize("generator", GENERATORS)
def test_awkward_columns_keep_their_values(rng, generator):
    n, amount = 2000, rng.exponential(50, 2000).round(2)
    real = pd.DataFrame(
        {
            "fill": np.where(rng.random(n) < 0.02, 9.96921e36, rng.normal(size=n)),
            "off_lattice": np.where(rng.random(n) < 0.02, -99.9, rng.poisson(300, n)),
            "date_code": rng.integers(20240101, 20240105, n),
            "angle": np.where(rng.random(n) < 0.02, -999, rng.integers(360, size=n)),
            "few": np.r_[rng.normal(0, 1000, 9), np.full(n - 9, np.nan)],
            "amount": amount,
            "tax": (0.19 * amount).round(2),
        }
    ).join(pd.get_dummies(rng.integers(4, size=n), prefix="dummy"))
    schema = {"columns": {"angle": "periodic"}}
    fake = fit_table(real, generator, schema=schema).sample_dataframe(8000, seed=0)
    assert fake["fill"].max() == 9.96921e36
    assert fake["fill"][fake["fill"] < 1e36].std() == pytest.approx(1, abs=0.1)
    assert fake["off_lattice"].min() == -99.9
    assert fake["date_code"].value_counts(normalize=True).tolist() == pytest.approx(
        [0.25] * 4, abs=0.05
    )
    assert {-999} < set(fake["angle"]) <= {-999, *range(360)}
    assert not fake["few"].dropna().isin(real["few"]).any()
    assert (fake["tax"] - 0.19 * fake["amount"]).abs().max() < 0.0051
    assert (fake.filter(like="dummy").sum(axis=1) == 1).all()


def test_the_mixture_fits_clusters_of_equal_rows():
    rng = np.random.default_rng(3)
    a, b = rng.poisson(1, (2, 2000))
    real = pd.DataFrame({"a": a, "b": b, "t": a + b, "k": rng.choice(list("abc"), 2000)})
    assert fit_table(real, "mixture").sample(2000, seed=0)["t"].mean() == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.r_[-np.ones(25), np.ones(75)], "25.00% of sample_weight is negative"),
        (np.zeros(100), "positive in 0 rows"),
        (np.ones(99), r"shape \[99\]"),
        (np.r_[np.nan, np.ones(99)], "sample_weight has nan in row 0"),
    ],
)
def test_invalid_weights_are_rejected(rng, weights, message):
    with pytest.raises(InputError, match=message):
        fit_table(rng.normal(size=(100, 2)), sample_weight=weights)


@pytest.mark.parametrize("stop_step", [7, 38, 39])  # the flow ends at step 38
def test_a_conditional_flow_resumes_exactly_in_either_stage(rng, tmp_path, stop_step):
    real = make_table(rng, 400)[["family", "sparse", "optional"]]
    options = {
        "condition": rng.integers(2, size=400),
        "sample_weight": rng.random(400),
        "steps": 40,
    }

    def stop_training(progress):
        progress.stop = progress.step == stop_step

    fit_table(real, out=tmp_path / "whole", **options)
    fit_table(real, out=tmp_path / "parts", watch=stop_training, **options)
    fit_table(real, out=tmp_path / "parts", resume=True, **options)
    whole, parts = (
        RunDirectory(tmp_path / name).read_checkpoint()[0] for name in ("whole", "parts")
    )
    torch.testing.assert_close(parts, whole, rtol=0, atol=0, equal_nan=True)


def test_a_raised_budget_goes_back_to_the_flow(rng, tmp_path):
    real, log = rng.normal(size=(300, 2)), []
    fit_table(real, steps=20, out=tmp_path)
    fit_table(real, steps=40, out=tmp_path, resume=True, watch=lambda p: log.append(p.base_steps))
    assert (log[0], log[-1]) == (20, 37)


def test_the_generator_is_differentiable_and_exportable(rng):
    model = fit_table(make_table(rng, 500)[["code", "family", "low", "high", "sparse"]])
    latent = torch.randn(16, model.latent_size, requires_grad=True)
    (gradient,) = torch.autograd.grad(model.generator(latent).sum(), latent)
    assert gradient.isfinite().all()
    assert gradient.any(1).all()
    program = torch.export.export(model.generator, (latent.detach(),))
    torch.testing.assert_close(program.module()(latent.detach()), model.generator(latent))


@pytest.mark.parametrize("generator", GENERATORS)
@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": ["x", "y"] * 30, "b": ["u", "v", "w"] * 20}),
        pd.DataFrame({"a": np.linspace(0, 1, 60) ** 2, "empty": np.nan, "constant": 7}),
        pd.DataFrame({"a": [1.5, 2.5, 4.0] + [np.nan] * 57, "b": np.sin(np.arange(60))}),
    ],
    ids=["only text", "empty and constant", "nearly empty"],
)
def test_degenerate_tables_train(table, generator):
    fake = fit_table(table, generator, steps=25).sample_dataframe(200, seed=0)
    assert fake.isna().mean().tolist() == pytest.approx(table.isna().mean().tolist(), abs=0.1)
    assert fake.dtypes.equals(table.dtypes)
