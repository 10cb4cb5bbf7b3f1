import numpy as np
import pytest
from scipy.integrate import solve_ivp

from pcgan.cli import main
from pcgan.dynamics import examples
from pcgan.dynamics.integrators import integrate_euler, integrate_rk4


def test_the_lorenz_truth_matches_scipy_and_coarse_euler_diverges_from_it():
    def compute_velocity(_, x):
        return 10 * (x[1] - x[0]), 28 * x[0] - x[1] - x[0] * x[2], x[0] * x[1] - 8 * x[2] / 3

    lorenz = examples.create_lorenz()
    exact = solve_ivp(
        compute_velocity, (0, 9), [0, 1, 0], t_eval=np.linspace(0, 9, 601), rtol=1e-7
    ).y.T
    assert lorenz.compute_errors(exact)[:, 0].max() < 0.5
    assert lorenz.times[-1] == pytest.approx(9)
    euler_errors = lorenz.compute_errors(lorenz.integrate_rhs(integrate_euler))[:, 0]
    assert lorenz.times[np.argmax(euler_errors >= 1)] == pytest.approx(0.255)


def test_the_oscillators_rhs_and_invariant_agree_with_their_solution():
    system = examples.create_oscillators()
    integrated = system.integrate_rhs(integrate_rk4)
    assert system.compute_errors(integrated).max() < 1e-4
    assert system.compute_drift(system.truth) < 1e-14


@pytest.mark.parametrize(
    ("system", "shape", "start"),
    [("lorenz", (601, 3), [0, 1, 0]), ("oscillators", (1001, 2), [2, 3])],
)
def test_the_command_writes_a_prediction_and_a_figure(system, shape, start, tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["dynamics", system, "-o", str(tmp_path / "p.npy"), "--steps", "2", "--seed", "1"])
    prediction = np.load(tmp_path / "p.npy")
    assert (prediction.shape, prediction[0].tolist()) == (shape, start)
    max_error = getattr(examples, f"create_{system}")().compute_errors(prediction)[:, 0].max()
    assert f"x1 {max_error:.2g}" in capsys.readouterr().out
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("option", [["-o", "p.pickle"], ["--figure", "f.doc"]])
def test_an_unknown_format_is_rejected_before_training(option, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["dynamics", "lorenz", *option])
    assert capsys.readouterr().err.startswith("Error: the format")
