"""The systems that `bench.dynamics` simulates. A velocity maps `[d, count]` to the same shape."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

_TRAJECTORY_COUNT, _STATE_COUNT = 16, 8000


@dataclass(frozen=True)
class System:
    compute_velocity: Callable
    center: tuple  # of the initial states, which are within `radius` of it in each coordinate
    radius: float
    step: float
    transient_steps: int = 1000
    lyapunov_exponent: float | None = None

    @cache  # noqa: B019
    def simulate(self, seed):
        """`[16, 8000, d]` by the Runge–Kutta method, with 4 substeps in float64."""
        offsets = np.random.default_rng(seed).uniform(-1, 1, (len(self.center), _TRAJECTORY_COUNT))
        x, h, states = np.array(self.center)[:, None] + self.radius * offsets, self.step / 4, []
        for _ in range(self.transient_steps + _STATE_COUNT):
            states.append(x)
            for _ in range(4):
                k1 = np.array(self.compute_velocity(x))
                k2 = np.array(self.compute_velocity(x + h / 2 * k1))
                k3 = np.array(self.compute_velocity(x + h / 2 * k2))
                x = x + h / 6 * (k1 + 2 * (k2 + k3) + self.compute_velocity(x + h * k3))
        return np.array(states[self.transient_steps :]).transpose(2, 0, 1).copy()


def compute_lorenz(state):
    x, y, z = state
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def compute_rossler(state):
    x, y, z = state
    return -y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)


def compute_lorenz96(x):
    return (np.roll(x, -1, 0) - np.roll(x, 2, 0)) * np.roll(x, 1, 0) - x + 8


def compute_halvorsen(x):
    y, z = x[[1, 2, 0]], x[[2, 0, 1]]
    return -1.4 * x - 4 * y - 4 * z - y**2


def compute_thomas(x):
    return np.sin(x[[1, 2, 0]]) - 0.18 * x


def compute_chua(state):
    x, y, z = state
    return 15.6 * (y - 2 / 7 * x + 3 / 7 * x.clip(-1, 1)), x - y + z, -28 * y


def compute_repressilator(x):
    return 10 / (1 + x[[2, 0, 1]] ** 4) - x


def compute_pendulum(state):
    angle, speed = state
    return speed, -9.81 * np.sin(angle)


SYSTEMS = {
    "lorenz": System(compute_lorenz, (1, 1, 20), 1, 0.015, lyapunov_exponent=0.906),
    "rossler": System(compute_rossler, (1, -6, 0.1), 0.1, 0.1),
    "lorenz-96": System(compute_lorenz96, (8,) * 40, 1, 0.05),
    "halvorsen": System(compute_halvorsen, (-5, 0, 0), 0.1, 0.02),
    "thomas": System(compute_thomas, (1, 0.3, 0), 0.1, 0.25),
    "chua": System(compute_chua, (0.7, 0, 0), 0.1, 0.03),
    "repressilator": System(compute_repressilator, (1, 2, 3), 0.5, 0.1),
    "pendulum": System(compute_pendulum, (2, 0), 0, 0.05),  # one orbit, for its distribution
}
