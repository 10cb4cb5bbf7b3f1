import copy
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pcgan
from pcgan.dynamics import BlowUpError, Cloud, FlowMap, default_recipe
from pcgan.dynamics.cloud import FlowTask, IncrementWithForce
from pcgan.dynamics.integrators import (
    compute_trajectory,
    integrate_euler,
    integrate_rk4,
    select_integrator,
)
from pcgan.dynamics.networks import QuadraticMLP, Regressor
from pcgan.dynamics.trajectories import Trajectories
from pcgan.errors import InputError
from pcgan.training.loop import Budget

STEP = 0.2
FORMAT_1 = Path(__file__).parents[1] / "golden" / "format-1" / "flow-map"


def make_spiral(steps, radius=1.0, damping=0.0):
    t = STEP * np.arange(steps + 1)
    return radius * np.exp(-damping * t)[:, None] * np.stack([np.cos(t), np.sin(t)], 1)


def rotate(x):
    return torch.stack([-x[..., 1], x[..., 0]], -1)


def compute_squared_radius(x):
    return x.square().sum(-1)


def fit_small_map(trajectory, step=STEP, steps=2, **options):
    recipe = default_recipe(options.get("adversarial", False))
    learning_rate = 3 * recipe.generator_rate
    small_recipe = replace(
        recipe, width=16, depth=2, batch_size=128, warm_up=10, generator_rate=learning_rate
    )
    return pcgan.dynamics.fit_flow_map(
        trajectory, step, steps=steps, recipe=small_recipe, quiet=True, **options
    )


def compute_max_error(flow, truth):
    return np.abs(flow.rollout(truth[0], len(truth) - 1) - truth).max()


@pytest.fixture(scope="module")
def flow():
    constraints = {"rhs": rotate, "invariant": compute_squared_radius}
    return pcgan.dynamics.fit_flow_map(
        make_spiral(32), STEP, model="network", steps=700, quiet=True, **constraints
    )


def test_one_period_predicts_five_and_conserves_the_invariant(flow):
    assert compute_max_error(flow, make_spiral(160)) < 0.02
    np.testing.assert_allclose((flow.rollout([1, 0], 160) ** 2).sum(1), 1, rtol=0, atol=1e-14)


def test_the_rhs_extends_the_map_to_states_near_the_data(flow):
    assert compute_max_error(flow, make_spiral(32, radius=1.15)) < 0.03


def test_each_state_of_a_batch_conserves_its_own_invariant(flow):
    starts = torch.tensor([[[1.0, 0.0], [0.0, 1.2], [-0.9, 0.1]]])
    states = flow.rollout(starts, 5)
    assert (states.shape, states.dtype) == ((6, 1, 3, 2), torch.float32)
    torch.testing.assert_close(states[:, 0, 1], flow.rollout(starts[0, 1], 5))
    torch.testing.assert_close(compute_squared_radius(states[-1]), compute_squared_radius(starts))
    torch.testing.assert_close(flow(starts), states[1])
    assert torch.equal(flow.rollout(starts, 0), starts[None])


def test_a_rollout_is_differentiable_through_the_projection(flow):
    start = torch.tensor([0.9, 0.3], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: flow.rollout(x, 3)[-1], start)


def test_the_force_corrects_a_biased_rhs_that_a_rollout_never_calls():
    calls = []

    def rotate_too_fast(x):
        calls.append(1)
        return 1.1 * rotate(x)

    options = {"rhs": rotate_too_fast, "steps": 300}
    with_force, without_force = (
        fit_small_map(make_spiral(32), **options),
        fit_small_map(make_spiral(32), force=None, **options),
    )
    calls.clear()
    assert (
        compute_max_error(with_force, make_spiral(64)) < 0.05
    )  # rhs itself is 1.28 rad ahead by then
    assert compute_max_error(without_force, make_spiral(64)) > 3 * compute_max_error(
        with_force, make_spiral(64)
    )
    assert not calls


@pytest.mark.parametrize("options", [{"rhs": lambda x: -rotate(x)}, {"step": 10 * STEP}])
def test_an_rhs_with_a_wrong_sign_or_unit_of_time_warns(options):
    with pytest.warns(UserWarning, match="rhs differs from the data"):
        fit_small_map(make_spiral(32), **{"rhs": rotate} | options)


def test_a_map_cast_to_float32_still_projects(flow):
    states = copy.deepcopy(flow).float().rollout([1, 0], 5)
    np.testing.assert_allclose(states, flow.rollout([1, 0], 5), atol=1e-5)


def test_the_residuals_of_the_identity_map_with_a_coefficient_force():
    states, recipe = torch.tensor([[-1.0], [1.0]]).double(), default_recipe(False)
    scale = torch.ones(1).double()
    regressor = Regressor(states, 0 * scale, scale).with_network(QuadraticMLP(1, 1, 4, 1))
    generator = IncrementWithForce(regressor, "coefficient", recipe)
    torch.nn.init.constant_(generator.coefficient, 0.5)
    task = FlowTask(
        recipe,
        Budget(1),
        adversarial=False,
        noise=None,
        states=states,
        increments=-states,
        regressor=regressor,
        cloud=Cloud(0.1, collapse=True),
        integrate_rhs=lambda x: 2 * x,
    )
    task.prepare_step(0)
    x, _, _, residuals = task.predict_batch(generator)
    assert (x.abs() - 1).std() == pytest.approx(0.1, rel=0.2)
    # Every next state is 0, and the error of rhs is 3, which is the force's scale.
    torch.testing.assert_close(residuals, torch.cat([x, -2 * x + 3 * 0.5 * x], 1))


def test_a_collapsing_cloud_contracts_states_onto_the_data():
    flow = fit_small_map(make_spiral(200), cloud=Cloud(0.1, collapse=True), steps=400)
    assert abs(np.hypot(*flow.rollout([1.15, 0], 5)[-1]) - 1) < 0.05


def test_several_trajectories_are_not_joined_end_to_end():
    parts = [
        make_spiral(steps, radius, 0.1) for steps, radius in [(20, 1), (9, -2), (0, 5), (30, 0.5)]
    ]
    assert compute_max_error(fit_small_map(parts, steps=300), make_spiral(20, 0.8, 0.1)) < 0.02


def test_noise_is_detected_and_does_not_damp_the_motion():
    noisy = make_spiral(900) + 0.05 * np.random.default_rng(0).normal(size=(901, 2))
    smoothed, unsmoothed = (
        fit_small_map(noisy, steps=50, accuracy=a, statistics=False) for a in (None, 0)
    )
    assert np.hypot(*unsmoothed.rollout([1, 0], 100)[-1]) < 0.8
    assert np.hypot(*smoothed.rollout([1, 0], 100)[-1]) == pytest.approx(1, abs=0.07)


def test_only_measurement_errors_count_as_noise():
    noise = 0.01 * np.random.default_rng(0).normal(size=(2000, 2))
    chaotic = [0.3]
    for _ in noise[1:]:
        chaotic.append(3.9 * chaotic[-1] * (1 - chaotic[-1]))
    rows = np.column_stack([1e-3 * np.arange(2000) + noise[:, 0], noise[:, 1].cumsum(), chaotic])

    def compute_increment(x):
        u = x[:, 2]
        return torch.stack([0 * u + 1e-3, 0 * u, 3.85 * u * (1 - u) - u], 1)

    np.testing.assert_allclose(
        Trajectories(rows).estimate_noise(compute_increment), [0.01, 0, 0], rtol=0.1
    )


def test_smoothing_reduces_noise_and_preserves_exact_coordinates():
    truth = [
        make_spiral(steps, radius) for steps, radius in [(300, 1), (4, 5), (200, -1), (300, 2)]
    ]
    rng = np.random.default_rng(0)
    data = Trajectories([part + [0.05, 0] * rng.normal(size=part.shape) for part in truth])
    errors = data.smooth_states(torch.tensor([0.05, 0])).numpy() - np.concatenate(truth)
    assert errors[:, 0].std() < 0.03
    assert not errors[:, 1].any()


@pytest.mark.parametrize("shape", [(1, 1500), (40, 30), (2000, 2)])
def test_enough_data_is_validated_on_steps_that_are_not_trained_on(shape):
    training, validation = Trajectories(np.zeros((*shape, 1))).split_indices()
    steps = {row for row in range(math.prod(shape)) if (row + 1) % shape[1]}
    assert sorted(training.tolist() + validation[:-1].flatten().tolist()) == sorted(steps)
    assert 0 < validation[:-1].numel() <= len(steps) / 10


def test_an_overfitted_map_warns():
    pairs = np.random.default_rng(0).normal(size=(1000, 2, 96))
    with pytest.warns(UserWarning, match="held-out data"):
        pcgan.dynamics.fit_flow_map(pairs, 1, model="network", cloud=0, steps=400, quiet=True)


def test_a_quadratic_system_of_many_dimensions_is_learned_beyond_eulers_accuracy():
    def compute_lorenz96(x):
        return (x.roll(-1, -1) - x.roll(2, -1)) * x.roll(1, -1) - x + 8

    start = 8 + torch.randn(20, 10, generator=torch.Generator().manual_seed(0)).double()
    states = compute_trajectory(lambda x: integrate_rk4(compute_lorenz96, x, 0.05), start, 90)
    training, test = states[50:].transpose(0, 1).split([15, 5])
    errors = fit_small_map(training, 0.05, steps=500)(test[:, :-1]) - test[:, 1:]
    euler_errors = integrate_euler(compute_lorenz96, test[:, :-1], 0.05) - test.diff(dim=1)
    assert errors.std() < 0.3 * euler_errors.std()


def test_a_chunked_batch_matches_a_single_rollout(flow):
    starts = make_spiral(1200, damping=1e-3)
    np.testing.assert_allclose(flow.rollout(starts, 2)[:, -1], flow.rollout(starts[-1], 2))


def test_the_adversarial_form_learns():
    flow = fit_small_map(make_spiral(32), rhs=rotate, adversarial=True, steps=400)
    assert compute_max_error(flow, make_spiral(32)) < 0.1


def test_units_and_offsets_do_not_matter():
    unit, origin = np.array([1e-21, 1e12]), np.array([0, 1e18])
    scale, shift = torch.tensor(unit), torch.tensor(origin)
    plain = fit_small_map(make_spiral(32), rhs=rotate, steps=1)
    rescaled = fit_small_map(
        make_spiral(32) * unit + origin,
        STEP * 1e-9,
        rhs=lambda x: 1e9 * scale * rotate((x - shift) / scale),
        steps=1,
    )
    restored = (rescaled.rollout(unit * [1, 0] + origin, 5) - origin) / unit
    np.testing.assert_allclose(restored, plain.rollout([1, 0], 5), atol=1e-6)


def test_a_constant_coordinate_stays_exactly_constant():
    parts = np.stack([np.insert(make_spiral(9), 2, [[k] * 10, [0] * 10], 1) for k in (1e-9, 3e-9)])
    flow = fit_small_map(
        parts, invariant=lambda x: x[..., 2] * compute_squared_radius(x[..., :2]), steps=20
    )
    states = flow.rollout([1, 0, 2e-9, 0], 9)
    np.testing.assert_array_equal(states[:, 2:], [[2e-9, 0]] * 10)


def test_an_rhs_may_hold_float32_matrices_and_be_undefined_in_the_cloud():
    matrix, decay = torch.tensor([[-1.0]]), np.exp(-STEP * np.arange(30.0))[:, None]
    assert (
        compute_max_error(
            fit_small_map(decay, rhs=lambda x: x.sqrt().square() @ matrix, steps=200), decay
        )
        < 0.02
    )


def test_a_seed_determines_the_map_and_preserves_the_global_rng():
    before = torch.get_rng_state()
    first, again, other = (
        fit_small_map(make_spiral(9), seed=seed).rollout([1, 0], 2) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_blow_up_names_its_step():
    flow = fit_small_map(1.5 ** np.arange(12.0), steps=100)
    with pytest.raises(BlowUpError, match=r"step \d+ .*state 1") as caught:
        flow.rollout([[1.0], [50.0]], 500)
    step, states = caught.value.step, caught.value.states
    assert f"step {step} " in str(caught.value)
    np.testing.assert_array_equal(states, flow.rollout([[1.0], [50.0]], step - 1))


def test_saving_and_loading(flow, tmp_path):
    flow.save(tmp_path / "map")
    loaded = FlowMap.load(tmp_path / "map", invariant=compute_squared_radius)
    np.testing.assert_array_equal(loaded.rollout([1, 0], 9), flow.rollout([1, 0], 9))
    assert loaded.step == STEP
    with pytest.raises(InputError, match=r"squared_radius.*invariant="):
        FlowMap.load(tmp_path / "map")
    with pytest.raises(InputError, match="not an empty directory"):
        flow.save(tmp_path / "map")
    with pytest.raises(InputError):
        pcgan.load(tmp_path / "map")
    shutil.copy(FORMAT_1.parent / "run" / "model.safetensors", tmp_path / "map")
    with pytest.raises(InputError, match="do not agree"):
        FlowMap.load(tmp_path / "map", invariant=compute_squared_radius)


def test_format_1_rolls_out_as_it_did_when_saved():
    """Never regenerate that directory."""
    before = torch.get_rng_state()
    flow = FlowMap.load(FORMAT_1, invariant=compute_squared_radius)
    expected = [[0.99751703272, 0.070425630512], [0.847362639686, 0.531014648447]]
    np.testing.assert_allclose(flow.rollout([1, 0], 10)[[1, 10]], expected, rtol=1e-9)
    assert flow.step == STEP
    assert torch.equal(torch.get_rng_state(), before)


def test_a_format_2_map_without_a_source_rolls_out_as_it_did_when_saved():
    """Never regenerate that directory."""
    flow = FlowMap.load(FORMAT_1.parents[1] / "format-2" / "flow-map")
    expected = [[0.9945984716304478, 0.1951403644390714], [-0.26430457925092216, 0.86227842956664]]
    np.testing.assert_allclose(flow.rollout([1, 0], 10)[[1, 10]], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trajectory": make_spiral(99).T}, "time on the first axis"),
        ({"trajectory": [make_spiral(9), np.ones((9, 3))]}, "dimensions"),
        ({"trajectory": np.ones((9, 2))}, "constant in time"),
        ({"trajectory": make_spiral(9) * [1, np.nan]}, "row 0, column 1"),
        ({"trajectory": [make_spiral(9), np.full((9, 2), np.nan)]}, r"trajectory\[1\] has nan"),
        ({"trajectory": np.full((3, 9, 2), np.nan)}, "trajectory has nan"),
        ({"trajectory": pd.DataFrame({"x": [1, 2, 3, 4, None]})}, "nan in row 4, column 'x'"),
        ({"trajectory": pd.DataFrame({"x": list("abcde")})}, "'x' of trajectory is not numeric"),
        ({"trajectory": pd.DataFrame({"t": pd.date_range("2020", periods=9)})}, "not numeric"),
        ({"step": 0}, "step is 0.*time between rows"),
        ({"step": STEP * np.arange(10)}, r"shape \[10\].*time between rows"),
        ({"steps": 0}, "positive"),
        ({"model": "spline"}, "least-squares"),
        ({"model": "least-squares"}, "recipe needs a network"),
        ({"rhs": lambda t, x: x}, r"rhs\(x\)"),
        ({"rhs": lambda x: torch.stack([-x[1], x[0]])}, r"x\[\.\.\., i\]"),
        ({"rhs": lambda x: x / 0}, "cannot be integrated"),
        ({"rhs": lambda x: x / 0, "integrator": "euler"}, "cannot be integrated"),
        ({"invariant": lambda x: x[..., 0]}, "not conserved"),
        ({"invariant": lambda x: x.sum()}, "a row for each"),
        ({"integrator": "rk45"}, "euler"),
        ({"force": "spring"}, "coefficient"),
        ({"cloud": -1}, "cloud is -1"),
        ({"accuracy": [1, 2, 3]}, r"accuracy is \[1.0, 2.0, 3.0\].*1 or 2 numbers"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        fit_small_map(**{"trajectory": make_spiral(19)} | options)


@pytest.mark.parametrize(
    ("x0", "steps", "message"),
    [
        ([1, 0, 0], 1, "2 values"),
        ([1, math.nan], 1, "x0 contains nan"),
        ([1, 0], 2.5, "steps is 2.5"),
    ],
)
def test_invalid_rollout_arguments_are_rejected(flow, x0, steps, message):
    with pytest.raises(InputError, match=message):
        flow.rollout(x0, steps)


@given(st.floats(-1, 1))
def test_the_integrators_are_taylor_polynomials_of_the_exponential(h):
    one = torch.ones(1, dtype=torch.float64)
    assert integrate_euler(lambda x: x, one, h).item() == h
    taylor = h + h**2 / 2 + h**3 / 6 + h**4 / 24
    assert integrate_rk4(lambda x: x, one, h).item() == pytest.approx(taylor)


def test_a_long_step_is_integrated_in_substeps():
    x = torch.tensor([[1.0, 0.0]], dtype=torch.float64)
    integrate = select_integrator(rotate, math.pi, "rk4", x, lambda difference: difference)
    torch.testing.assert_close(x + integrate(x), -x, rtol=0, atol=1e-4)
