import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pcgan
from pcgan import InputError
from pcgan.cli import main
from pcgan.constraints.newton import solve_chord
from pcgan.data import waves
from pcgan.gan import onto


def compute_sphere_residual(x):
    return x.flatten(1).square().sum(1) - 1


def compute_two_residuals(x):
    return torch.stack([compute_sphere_residual(x), x[:, 0] * x[:, 1] - 0.1], 1)


def shell(x):
    return x[:, 0].square() - x[:, 1:].square().sum(1) - 0.25


@pytest.fixture
def particles():
    p = np.random.default_rng(0).normal(size=(400, 3)) * [1, 3, 10]
    return np.column_stack([np.sqrt((p**2).sum(1) + 0.25), p]).astype(np.float32)


@given(st.integers(0, 99), st.sampled_from([(2,), (7,), (3, 4)]), st.sampled_from([1e-3, 1, 1e3]))
def test_the_sphere_is_reached_along_the_radius(seed, shape, size):
    x = size * torch.randn(5, *shape, generator=torch.Generator().manual_seed(seed)).double()
    expected = torch.nn.functional.normalize(x.flatten(1)).view_as(x)
    torch.testing.assert_close(onto(compute_sphere_residual)(x), expected, rtol=0, atol=1e-14)


def test_linear_constraints_give_least_squares_even_if_dependent():
    a, x = torch.randn(2, 5).double(), torch.randn(9, 5).double()
    a = torch.cat([a, 1e9 * a[:1]])
    torch.testing.assert_close(onto(lambda x: x @ a.T)(x), x - x @ a[:2].pinverse() @ a[:2])


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(unit):
    x, units = torch.randn(9, 3), torch.tensor([unit, 1, 1])
    scaled = onto(lambda x: compute_two_residuals(x / units) * unit, scale=units)(x * units)
    torch.testing.assert_close(scaled / units, onto(compute_two_residuals)(x), rtol=0, atol=1e-4)


def test_steps_that_overshoot_or_leave_the_residuals_domain_are_shortened():
    x = torch.tensor([[30.0]], requires_grad=True)
    assert onto(torch.atan)(x).abs() < 1e-6
    root = onto(torch.log)(x)
    assert root.item() == pytest.approx(1)
    assert torch.autograd.grad(root, x)[0].abs() < 1e-4


def test_the_gradient_is_exact_off_the_constraint_and_on_it():
    project, x = onto(compute_two_residuals), torch.randn(2, 3).double()
    assert torch.autograd.gradcheck(project, torch.cat([x, project(x)]).requires_grad_())


def test_the_gradient_in_training_is_tangent_to_the_constraint():
    x, upstream = (3 * torch.randn(50, 4)).double().requires_grad_(), torch.randn(50, 4).double()
    y = onto(compute_sphere_residual)(x, training=True)
    torch.testing.assert_close(y, x / x.norm(dim=1, keepdim=True))
    along = upstream - y * (y * upstream).sum(1, keepdim=True)
    torch.testing.assert_close(torch.autograd.grad(y, x, upstream)[0], along, rtol=0, atol=1e-6)


@pytest.mark.parametrize("size", [1.001, 30])
def test_the_chord_method_converges_from_near_and_far(size):
    with torch.inference_mode():
        x, one = torch.nn.functional.normalize(torch.randn(5, 3).double()), torch.ones(5, 1)
        solution, converged = solve_chord(
            lambda x: compute_sphere_residual(x)[:, None], 3 * one, 2 * size * x, one
        )
    torch.testing.assert_close(solution, 2 * x, rtol=0, atol=1e-14)
    assert converged.all()


def test_onto_works_in_inference_mode_and_does_not_modify_its_input():
    with torch.inference_mode():
        x = torch.randn(2000, 3)
        before = x.clone()
        assert compute_two_residuals(onto(compute_two_residuals)(x)).abs().max() < 5e-7
    assert torch.equal(x, before)


@pytest.mark.parametrize(
    ("residual", "message"),
    [
        (lambda x: compute_sphere_residual(x) + 2, "did not converge for 4 of 4"),
        (lambda x: (-x.square()).sqrt(), "did not converge for 4 of 4"),
        (lambda x: compute_sphere_residual(x).detach(), "gradient"),
        (lambda x: x.sum(), "one row per sample"),
        (lambda x: x.repeat(1, 100), "limit of 256"),
    ],
)
def test_invalid_arguments_are_rejected(residual, message):
    with pytest.raises(InputError, match=message):
        onto(residual)(torch.randn(4, 3))


def test_invalid_input_is_rejected_and_nan_hides_no_failure():
    for samples in (np.ones((2, 3)), torch.tensor([[3, 4]])):
        with pytest.raises(InputError, match="tensor of floats"):
            onto(compute_sphere_residual)(samples)
    with pytest.raises(InputError, match=r"shape \[3\]"):
        onto(compute_sphere_residual, scale=torch.ones(2))(torch.ones(2, 3))
    x = torch.tensor([[3, 4], [torch.nan, 1]])
    with pytest.raises(InputError, match="1 of 2"):
        onto(lambda x: compute_sphere_residual(x) + 2)(x)
    assert onto(compute_sphere_residual)(x).isnan().any(1).tolist() == [False, True]
    assert onto(compute_sphere_residual)(x[:0]).shape == (0, 2)


def test_a_run_keeps_its_constraint_after_loading(fit, particles, tmp_path):
    model = fit(particles, out=tmp_path, residual=shell, project=onto(shell))
    with pytest.raises(InputError, match=r"onto\(shell\).*pass it again"):
        pcgan.load(tmp_path)
    fake = pcgan.load(tmp_path, project=onto(shell)).sample(3000, seed=0)
    np.testing.assert_array_equal(fake, model.sample(3000, seed=0))
    assert (shell(torch.tensor(fake).double()).abs().numpy() < 1e-6 * fake[:, 0] ** 2).all()


def test_projection_preserves_bounds_and_integers(fit):
    rng = np.random.default_rng(0)
    real = np.column_stack([rng.dirichlet([0.3, 0.3, 2], 400), rng.integers(5, size=400)])
    model = fit(real, project=onto(lambda x: x[:, :3].sum(1) - 1))
    fake = model.sample(5000, seed=0)
    assert fake.min() >= 0
    np.testing.assert_allclose(fake[:, :3].sum(1), 1, atol=1e-6)
    np.testing.assert_array_equal(fake[:, 3], fake[:, 3].round())


def test_the_command_line_accepts_onto(particles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("p.npy", particles)
    (tmp_path / "constraint.py").write_text(
        "def shell(x):\n    return x[:, 0] ** 2 - (x[:, 1:] ** 2).sum(1) - 0.25\n"
    )
    for command in (
        "train p.npy --steps 2 --residual constraint.py:shell -o run",
        "sample run -o f.npy",
    ):
        with pytest.raises(SystemExit, match="0"):
            main([*command.split(), "--project", "onto:constraint.py:shell"])
    fake = np.load("f.npy").astype(float)
    np.testing.assert_allclose(fake[:, 0] ** 2, (fake[:, 1:] ** 2).sum(1) + 0.25, rtol=1e-6)


def test_the_built_in_projection_holds_after_loading(fit, tmp_path):
    fit(waves(100), "extrema", out=tmp_path, project="max-abs")
    assert (np.abs(pcgan.load(tmp_path).sample(50)).max(1) == 1).all()
