"""The maps that validation selects by default, and the statistics term."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from scipy.stats import wasserstein_distance

from pcgan.dynamics import BlowUpError, FlowMap, fit_flow_map, long_run, validation
from pcgan.dynamics.bases import Polynomial, list_monomials
from pcgan.dynamics.networks import Regressor
from pcgan.dynamics.trajectories import Trajectories
from pcgan.dynamics.windows import Windows


def solve(velocity, start, step, step_count, tolerance=1e-12):
    times = step * np.arange(step_count + 1)
    return solve_ivp(
        lambda _, x: velocity(*x),
        times[[0, -1]],
        start,
        "DOP853",
        times,
        rtol=tolerance,
        atol=1e-13,
    ).y.T


def swing(angle, speed):
    return speed, -9.81 * np.sin(angle)


def compute_lorenz(x, y, z):
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def make_spiral(step_count, damping=0.0):
    t = 0.2 * np.arange(step_count + 1)
    return np.exp(-damping * t)[:, None] * np.stack([np.cos(t), np.sin(t)], 1)


def add_noise(states, fraction):
    return states + fraction * states.std(0) * np.random.default_rng(0).normal(size=states.shape)


def fit_map(trajectory, step=1, **options):
    return fit_flow_map(trajectory, step, **{"model": "least-squares", "quiet": True} | options)


def compute_step_error(flow, states):
    return ((flow(states[:-1]) - states[1:]) / np.diff(states, axis=0).std(0)).std()


def assert_saving_preserves(flow, start, directory):
    flow.save(directory)
    np.testing.assert_array_equal(FlowMap.load(directory).rollout(start, 9), flow.rollout(start, 9))


def test_a_polynomial_map_is_recovered_to_rounding_error(tmp_path):
    states = [(0.1, 0.1)]
    for _ in range(400):
        x, y = states[-1]
        states.append((1 - 1.4 * x * x + y, 0.3 * x))
    states = np.array(states)
    flow = fit_flow_map(states[:200], 1, quiet=True)
    assert compute_step_error(flow, states[200:]) < 1e-14
    assert_saving_preserves(flow, states[0], tmp_path)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), ([1e-20, 1e9], [0, 1e11])])
def test_two_periods_of_a_pendulum_predict_eleven_in_any_units(unit, origin):
    truth = solve(swing, [2, 0], 0.05, 600)
    states = truth * unit + origin
    prediction = fit_flow_map(states[:101], 0.05, quiet=True).rollout(states[0], 600)
    assert np.abs((prediction - origin) / unit - truth).max() < 1e-5


def test_an_rhs_extends_the_map_to_other_orbits():
    def compute_rhs(x):
        return torch.stack([x[..., 1], -9.81 * x[..., 0].sin()], -1)

    flow = fit_map(solve(swing, [2, 0], 0.05, 100), 0.05, rhs=compute_rhs)
    assert compute_step_error(flow, solve(swing, [1.8, 0], 0.05, 50)) < 1e-4


def test_a_localised_nonlinearity_selects_a_radial_basis(tmp_path):
    def advance(x):
        return 0.5 * x + np.exp(-4 * (x - 1) ** 2) + np.exp(-4 * (x + 2) ** 2)

    x = np.random.default_rng(0).uniform(-4, 4, (400, 1))
    flow, new_x = fit_map(np.stack([x, advance(x)], 1)), np.linspace(-3.5, 3.5, 50)[:, None]
    assert "radial" in flow.increment.network.describe()
    np.testing.assert_allclose(flow(new_x), advance(new_x), atol=1e-5)
    assert_saving_preserves(flow, [0.3], tmp_path)


def test_short_trajectories_with_a_parameter_and_a_constant_extrapolate():
    rng = np.random.default_rng(0)

    def compute_brusselator(x, y, b, _):
        return 1 + x * x * y - (b + 1) * x, b * x - x * x * y, 0, 0

    starts = np.c_[rng.uniform(0.5, 2.5, (30, 2)), rng.uniform(2, 3, 30), np.full(30, 300.1)]
    flow = fit_map([solve(compute_brusselator, start, 0.05, 12) for start in starts], 0.05)
    truth = solve(compute_brusselator, [1, 1, 3, 300.1], 0.05, 300)
    prediction = flow.rollout(truth[0], 300)
    assert truth[:, 1].max() > 4
    np.testing.assert_allclose(prediction, truth, atol=0.01)
    np.testing.assert_array_equal(prediction[:, 2:], truth[:, 2:])


def test_noisy_lorenz_data_gives_a_velocity_with_the_true_attractor(tmp_path):
    truth = solve(compute_lorenz, [1, 1, 20], 0.02, 6000, tolerance=1e-6)
    flow = fit_map(add_noise(truth[:1500], 0.1), 0.02)
    assert flow.increment.network.describe().startswith("a polynomial velocity")
    assert compute_step_error(flow, truth[1500:]) < 0.04
    heights = flow.rollout(truth[::200], 500)[200:, :, 2].ravel()
    assert wasserstein_distance(heights, truth[:, 2]) < 0.1 * truth[:, 2].std()
    assert_saving_preserves(flow, truth[0], tmp_path)


@pytest.mark.parametrize("damping", [0, 0.005])
def test_noise_neither_adds_nor_removes_damping(damping):
    truth = make_spiral(600, damping)
    prediction = fit_map(add_noise(truth, 0.1)).rollout(truth[0], 600)
    assert np.hypot(*prediction[-1]) == pytest.approx(np.hypot(*truth[-1]), rel=0.1)


def test_noise_is_estimated_where_the_map_amplifies_it():
    x = np.random.default_rng(0).normal(size=(3000, 1, 1))
    pairs = x * 2.0 ** np.arange(5)[:, None]
    noisy = pairs + 0.5 * np.random.default_rng(1).normal(size=pairs.shape)
    # The residual of x → 2x is anticorrelated, with 5 times the noise's variance.
    assert Trajectories(noisy).estimate_noise(lambda x: x).item() == pytest.approx(0.5, rel=0.1)


def test_growth_is_continued_until_it_blows_up():
    flow = fit_flow_map(1.5 ** np.arange(12.0), 1, quiet=True)
    assert flow.rollout([1.0], 20)[-1, 0] == pytest.approx(1.5**20)
    with pytest.raises(BlowUpError):
        flow.rollout([1.0], 50)


@pytest.mark.parametrize("row_count", [5, 6, 9])
def test_the_shortest_trajectories_are_fitted(row_count):
    flow = fit_map(make_spiral(row_count - 1), cloud=0)
    assert compute_step_error(flow, make_spiral(row_count - 1)) < 1e-6


def test_no_window_spans_two_trajectories_or_a_held_out_step():
    states = torch.arange(12.0).double()[:, None] ** 2
    regressor = Regressor(states, torch.zeros(1), torch.ones(1).double())
    windows = Windows(states, torch.tensor([0, 1, 2, 3, 5, 6, 8, 9, 10]), 3, regressor, 100)
    # The increments are 2i + 1, and a symmetric window gives that of its central step.
    assert windows.average(windows.increments).flatten().tolist() == pytest.approx([3, 5, 19])


def create_linear_map(states, factor):
    """The rotation of `make_spiral` times `factor`, in a `Regressor` for `states`."""
    regressor = Regressor(states, torch.zeros(2).double(), states.diff(dim=0).std(0))
    cos, sin = factor * np.cos(0.2), factor * np.sin(0.2)
    increments = states @ torch.tensor([[cos - 1, sin], [-sin, cos - 1]])
    basis = Polynomial(torch.empty(0, 2), factors=list_monomials([0, 1], 1, 2))
    features = basis.compute_features(regressor.normalize_input(states))
    weight = torch.linalg.lstsq(features, regressor.normalize_difference(increments)).solution
    return regressor.with_network(basis.select_features(weight))


@pytest.fixture
def circle(monkeypatch):
    monkeypatch.setattr(validation, "_LONG_RUN_STEPS", 200)
    states, noise = torch.from_numpy(make_spiral(2000)), torch.full([2], 0.07).double()
    data = Trajectories(add_noise(states.numpy(), 0.1))
    segments, regressor = data.split_indices().segments, create_linear_map(states, 1)
    return data, states, validation.Validator(data, states, noise, segments, 5, False, regressor)


def test_a_map_with_the_wrong_attractor_loses_to_a_less_accurate_one(circle):
    _, states, validator = circle
    candidates = [
        validation.Candidate(error, create_linear_map(states, factor))
        for error, factor in [(0.1, 1.1), (0.11, 0.98), (0.2, 1)]
    ]
    best, run = validator.select_best(candidates)
    assert best is candidates[2]
    assert run.distance < 1


def test_the_statistics_term_alone_removes_a_spurious_damping(circle, monkeypatch, tmp_path):
    monkeypatch.setattr(long_run, "_FORECAST_WEIGHT", 0)
    data, states, validator = circle
    damped, source = create_linear_map(states, 0.98), long_run.RolloutSource(*circle)
    corrected = long_run.match_statistics(damped, source, [], seed=0)
    before, after = (validator.evaluate_long_run(each).distance for each in (damped, corrected))
    assert after < before / 5
    flow = FlowMap(corrected, 0.2, None)
    assert np.hypot(*flow.rollout([1, 0], 500)[-1]) == pytest.approx(1, abs=0.2)  # from 4e-5
    assert_saving_preserves(flow, data.states[0].numpy(), tmp_path)


def test_the_statistics_term_is_the_default_for_a_noisy_fit_with_the_wrong_attractor(monkeypatch):
    monkeypatch.setattr(validation, "_LONG_RUN_STEPS", 200)
    noisy, options = add_noise(make_spiral(1500), 0.1), {"model": "network", "steps": 60}
    radii = [
        np.hypot(*fit_map(noisy, **options, **choice).rollout([1, 0], 500)[-1])
        for choice in ({"statistics": False}, {})
    ]
    assert abs(radii[1] - 1) < 0.05 < abs(radii[0] - 1)
