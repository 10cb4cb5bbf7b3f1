"""The accuracy of interpolation, flow maps and the iterative projection; slow.

    python -m bench.dynamics [PART...] [--seeds 5] [--systems NAME...] [--cms FILE]

Every metric is the median over the seeds, followed by the worst. Times are CPU seconds.
"""

import argparse
import math
import time
from functools import partial
from itertools import product
from statistics import median

import numpy as np
import torch
from scipy.integrate import solve_ivp
from scipy.stats import ks_2samp, wasserstein_distance

import pcgan
from bench.dynamical_systems import SYSTEMS
from bench.quality import FOUR_VECTORS, compute_mass
from pcgan.data import read
from pcgan.dynamics import (
    BlowUpError,
    Cloud,
    examples,
    fit_flow_map,
    fit_interpolant,
    relative_error,
)
from pcgan.dynamics.examples import Example
from pcgan.dynamics.integrators import compute_trajectory, integrate_euler, integrate_rk4
from pcgan.gan import onto


def solve_system(velocity, start, step, training_steps, steps, invariant=None, factor=1.0):
    """The true system has a parameter of 1 as the last argument of `velocity`; rhs has `factor`."""

    def compute_rhs(x, factor=factor):
        return torch.stack(velocity(*x.unbind(-1), factor), -1)

    times = step * np.arange(steps + 1)
    trajectory = solve_ivp(
        lambda _, x: compute_rhs(torch.from_numpy(x), 1).numpy(),
        (0, times[-1]),
        start,
        "DOP853",
        times,
        rtol=1e-10,
        atol=1e-12 * max(start),
    ).y.T
    return Example(np.ascontiguousarray(trajectory), step, training_steps, compute_rhs, invariant)


def create_pendulum(angle=2.0, **options):
    """Released from `angle`. Two periods are for training, and eleven are predicted."""

    def compute_velocity(angle, speed, k):
        return speed, -9.81 * k * angle.sin()

    def compute_energy(x):
        return x[..., 1] ** 2 / 2 - 9.81 * x[..., 0].cos()

    return solve_system(compute_velocity, [angle, 0.0], 0.05, 100, 600, compute_energy, **options)


def create_lotka_volterra(**options):
    """In individuals and days, at about 15 steps per cycle."""

    def compute_velocity(prey, predators, k):
        return prey * (0.01 * k - 2e-5 * predators), predators * (1e-7 * prey - 0.008)

    return solve_system(compute_velocity, [2e5, 400.0], 50.0, 60, 300, **options)


def create_rossler(**options):
    """Rössler's chaotic system in microvolts and milliseconds, given in volts and seconds."""

    def compute_velocity(x, y, z, k):
        return -1e3 * (y + z), 1e3 * (x + 0.2 * k * y), 1e3 * (0.2e-6 + z * (1e6 * x - 5.7))

    return solve_system(compute_velocity, [1e-6, -6e-6, 0.0], 1e-4, 400, 500, **options)


def compute_horizon(example, prediction):
    """When the error in x₁ first reaches 1; the last time, if it never does."""
    is_accurate = np.cumprod(example.compute_errors(prediction)[:, 0] < 1)
    return float(example.times[is_accurate[:-1].sum()])


def evaluate_flow_map(example, seed, project=False, horizon=False, **options):
    start_time, invariant = time.process_time(), example.invariant if project else None
    flow = example.fit_flow_map(seed=seed, invariant=invariant, quiet=True, **options)
    seconds = time.process_time() - start_time
    prediction = example.predict_trajectory(flow)
    errors = example.compute_errors(prediction)
    metrics = {"error": errors[:, 0].max()}
    if horizon:
        metrics["error < 1 until"] = compute_horizon(example, prediction)
    if project:
        metrics |= {"error in any x": errors.max(), "invariant": example.compute_drift(prediction)}
    return metrics | {"seconds": seconds}


def print_summary(title, evaluate, seeds, **options):
    runs, cells = [evaluate(seed=seed, **options) for seed in seeds], []
    for key in runs[0]:
        values = [run[key] for run in runs]
        cells.append(f"{key} {median(values):.3g} ({(min if 'until' in key else max)(values):.3g})")
    print(f"{title}: {', '.join(cells)}", flush=True)


def evaluate_interpolant(seed, **options):
    start_time = time.process_time()
    pairs = examples.create_oscillator_pairs()
    fit = fit_interpolant(*pairs, tolerance=1e-3, seed=seed, quiet=True, **options)
    step_counts = {
        f"steps to {level}": next((c.step for c in fit.history if c.error <= level), math.inf)
        for level in (1e-2, 1e-3)
    }
    return step_counts | {"RE_m": fit.error, "seconds": time.process_time() - start_time}


def compare_rhs_variants(name, create_system, seeds):
    exact, biased = create_system(), create_system(factor=1.1)
    print_summary(name, evaluate_flow_map, seeds, example=exact)
    print_summary(f"{name}, no rhs", evaluate_flow_map, seeds, example=exact, rhs=None)
    print_summary(f"{name}, biased rhs", evaluate_flow_map, seeds, example=biased)
    prediction = biased.integrate_rhs(partial(integrate_rk4, substep_count=4))
    error, std = biased.compute_errors(prediction)[:, 0].max(), biased.truth[:, 0].std()
    print(f"{name}, integrating that rhs: error {error:.3g}; the std of x1 is {std:.3g}")


def run_targets(seeds):
    lorenz, oscillators = examples.create_lorenz(), examples.create_oscillators()
    options = {"example": lorenz, "horizon": True}
    print_summary("lorenz", evaluate_flow_map, seeds, **options)
    horizon = compute_horizon(lorenz, lorenz.integrate_rhs(integrate_euler))
    print(f"lorenz, Euler: error < 1 until {horizon:.3g}")
    print_summary("oscillators", evaluate_flow_map, seeds, example=oscillators, project=True)
    for variant in ({}, {"adversarial": True}, {"adversarial": True, "residual": False}):
        print_summary(f"interpolation, {variant}", evaluate_interpolant, seeds, **variant)
    compare_rhs_variants("pendulum", create_pendulum, seeds)
    print_summary("lorenz, adversarial", evaluate_flow_map, seeds, adversarial=True, **options)


def run_other_systems(seeds):
    compare_rhs_variants("predators", create_lotka_volterra, seeds)
    compare_rhs_variants("rossler", create_rossler, seeds)
    print_summary("lorenz-96", evaluate_lorenz96, seeds, model="network")


def evaluate_noisy_oscillator(seed):
    """A damped oscillator of amplitude 1, measured with errors of 0.02 over 16 periods."""
    t = 0.1 * np.arange(1001)
    trajectory = np.exp(-0.02 * t)[:, None] * np.stack([np.sin(t), np.cos(t)], 1)
    measured = np.random.default_rng(seed).normal(trajectory, 0.02)
    flow = fit_flow_map(measured, 0.1, seed=seed, quiet=True)
    return {"error": np.abs(flow.rollout(trajectory[0], 1000) - trajectory).max()}


def evaluate_sine_interpolation(seed, adversarial):
    z, test_z = np.random.default_rng(seed).uniform(0, 20 * math.pi, (2, 2000))
    fit = fit_interpolant(z, np.sin(z), adversarial=adversarial, seed=seed, quiet=True)
    return {"RE_m": relative_error(fit(test_z), np.sin(test_z))}


def evaluate_lorenz96(seed, model):
    """In 40 dimensions at a step of 0.05, without its rhs; 2,000 steps train and 2,000 test."""

    def compute_rhs(x):
        return (x.roll(-1) - x.roll(2)) * x.roll(1) - x + 8

    start = torch.from_numpy(np.random.default_rng(seed).normal(8, 1, 40))
    states = compute_trajectory(lambda x: integrate_rk4(compute_rhs, x, 0.05, 2), start, 4200)
    training_states, test_states = states[-4000:].chunk(2)
    flow = fit_flow_map(training_states, 0.05, model=model, seed=seed, quiet=True)
    return {
        "error per step": float(
            (flow(test_states[:-1]) - test_states[1:]).std() / test_states.diff(dim=0).std()
        ),
        "std / true std": float(flow.rollout(test_states[0], 2000).std() / test_states.std()),
    }


ABLATION = {
    "Data alone": {"rhs": None, "cloud": 0},
    "Collapsing cloud": {"rhs": None, "cloud": Cloud(0.02, multiplicative=True, collapse=True)},
    "Contracting cloud": {"rhs": None},
    "+ Euler residual": {"integrator": "euler", "force": None},
    "+ Runge–Kutta residual": {"force": None},
    "+ force, coefficient": {"force": "coefficient"},
    "+ force, network": {},
    "+ projection": {"project": True},
}


def run_ablation(seeds):
    systems = examples.create_lorenz(), create_pendulum(factor=1.1)
    print("| Largest error | lorenz | pendulum, biased rhs |")
    for row, options in ABLATION.items():
        cells = [
            f"{median(evaluate_flow_map(system, seed, **options)['error'] for seed in seeds):.2g}"
            if system.invariant or "project" not in options
            else "–"
            for system in systems
        ]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def compute_step_error(flow, states):
    """The RMS error of one step, relative to each coordinate's increments."""
    errors = (flow(states[:-1]) - states[1:]) / np.diff(states, axis=0).std(0)
    return math.sqrt(np.square(errors).mean())


def fit_timed(trajectory, step, **options):
    start_time = time.process_time()
    flow = fit_flow_map(trajectory, step, quiet=True, **options)
    return flow, {"seconds": time.process_time() - start_time}


def evaluate_precision(seed, name, model):
    """Trained on exact data, and tested on trajectories from other initial states."""
    system, (training, *tests) = SYSTEMS[name], SYSTEMS[name].simulate(seed)
    flow, metrics = fit_timed(training, system.step, model=model, seed=seed)
    truth = np.stack(tests, 1)[:4500]
    metrics["error per step"] = np.mean([compute_step_error(flow, each[:2000]) for each in tests])
    if system.lyapunov_exponent:
        errors = (flow.rollout(truth[0], len(truth) - 1) - truth) / training.std(0)
        step_counts = np.cumprod(np.linalg.norm(errors, axis=2) < 0.5, 0).sum(0)
        metrics["accurate until"] = median(step_counts) * system.step * system.lyapunov_exponent
    return metrics


def run_precision(seeds, names=("lorenz", "thomas", "repressilator", "chua")):
    for name, model in product(names, ("auto", "network")):
        print_summary(f"{name}, {model}", evaluate_precision, seeds, name=name, model=model)


def evaluate_pendulum(seed, model, orbit_count):
    """Trained on 100 steps of each orbit, and tested on later steps of one, or on another orbit."""
    angles = np.random.default_rng(seed).uniform(0.2, 2.8, orbit_count)
    orbits = np.stack([create_pendulum(angle).truth for angle in [2.0, *angles[1:]]])
    flow, metrics = fit_timed(orbits[:, :101], 0.05, model=model, seed=seed)
    test = create_pendulum(2.0 if orbit_count == 1 else 1.7).truth[100:]
    return metrics | {"error per step": compute_step_error(flow, test)}


def run_pendulum(seeds):
    for orbit_count, model in product((1, 10), ("auto", "network")):
        options = {"model": model, "orbit_count": orbit_count}
        print_summary(f"pendulum, {options}", evaluate_pendulum, seeds, **options)


def compute_distances(rollout, trajectories):
    """The Wasserstein distances in standard deviations, of the worst coordinate."""
    distances = {}
    for name, order in ("states", 0), ("increments", 1):
        fake, real = np.diff(rollout, order, 0), np.concatenate(np.diff(trajectories, order, 1))
        columns = zip(fake.T, real.T, strict=True)
        distances[name] = max(wasserstein_distance(x, y) / y.std() for x, y in columns)
    return distances


def evaluate_long_run(seed, name, state_count, noise=0.1, **options):
    """A rollout of 30,000 steps of a map of noisy data, against other exact trajectories."""
    trajectories = SYSTEMS[name].simulate(seed)
    exact = trajectories[0, :state_count]
    measured = np.random.default_rng(seed).normal(exact, noise * exact.std(0))
    flow, metrics = fit_timed(measured, SYSTEMS[name].step, seed=seed, **options)
    metrics["error per step"] = compute_step_error(flow, trajectories[1, :2000])
    try:
        return metrics | compute_distances(flow.rollout(exact[-1], 30_000), trajectories[1:])
    except BlowUpError:
        return metrics | {"states": math.inf, "increments": math.inf}


def run_long_run(seeds, names=("lorenz", "rossler", "lorenz-96", "halvorsen")):
    for name in names:
        print_summary(name, evaluate_long_run, seeds, name=name, state_count=8000)


def run_statistics(seeds, names=("lorenz", "rossler", "lorenz-96", "pendulum")):
    for name, model, statistics in product(names, ("least-squares", "network"), (False, True)):
        options = {"name": name, "state_count": 2000, "model": model, "statistics": statistics}
        print_summary(f"{name}, {model}, {statistics=}", evaluate_long_run, seeds, **options)


def run_sine(seeds):
    for adversarial in (False, True):
        title = f"sine of ten periods, {adversarial=}"
        print_summary(title, evaluate_sine_interpolation, seeds, adversarial=adversarial)


def run_short_data(seeds):
    """The systems of `targets` and `others` with the default model, and no rhs."""
    for create_system in (
        examples.create_lorenz,
        create_pendulum,
        create_lotka_volterra,
        create_rossler,
    ):
        options = {"example": create_system(), "model": "auto", "rhs": None}
        print_summary(create_system.__name__, evaluate_flow_map, seeds, **options)
    print_summary("noisy oscillator", evaluate_noisy_oscillator, seeds)
    print_summary("lorenz-96", evaluate_lorenz96, seeds, model="auto")


def compute_mass_shell(x):
    muons = x.reshape(-1, 2, 4)
    return muons[..., 0] ** 2 - muons[..., 1:].square().sum(-1) - 0.1056584**2


def run_muons(path, seeds, steps):
    data = read(path, FOUR_VECTORS)
    real = compute_mass(torch.from_numpy(data[:]))

    def summarise_peak(masses):
        low, center, high = np.quantile(masses, [0.25, 0.5, 0.75])
        return {"median mass": center, "interquartile range": high - low}

    def evaluate_seed(seed, **options):
        start_time = time.process_time()
        options |= {"steps": steps, "seed": seed, "report": False, "quiet": True}
        fake = torch.from_numpy(
            pcgan.fit(data, ["columns", compute_mass], **options).sample(20_000, seed=0)
        )
        return summarise_peak(compute_mass(fake)) | {
            "KS": ks_2samp(real, compute_mass(fake)).statistic,
            "largest |c|/E²": float((compute_mass_shell(fake).abs() / fake[:, ::4] ** 2).max()),
            "seconds": time.process_time() - start_time,
        }

    print_summary("muons, data", lambda seed: summarise_peak(real), [0])
    options = {"residual": compute_mass_shell, "project": onto(compute_mass_shell)}
    print_summary("muons, generated", evaluate_seed, seeds, **options)


def main():
    by_system = {"precision": run_precision, "long-run": run_long_run, "statistics": run_statistics}
    parts = by_system | {"pendulum": run_pendulum, "short": run_short_data, "sine": run_sine}
    parts |= {"targets": run_targets, "others": run_other_systems, "ablation": run_ablation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"of {', '.join(parts)}; all, unless --cms is given"
    )
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, help=f"for {', '.join(by_system)}")
    parser.add_argument("--cms", help="Zmumu_Run2011A_masses.csv, of CERN Open Data record 545")
    parser.add_argument("--cms-steps", type=int, default=1500)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}")
    seeds = range(arguments.seeds)
    for name in arguments.parts or ([] if arguments.cms else parts):
        parts[name](seeds, *[arguments.systems] * bool(arguments.systems and name in by_system))
    if arguments.cms:
        run_muons(arguments.cms, seeds, arguments.cms_steps)


if __name__ == "__main__":
    main()
