"""Training batches of a flow map: the data's states, a noisy cloud around them, and residuals."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from pcgan.dynamics.arrays import compute_std, subsample_rows
from pcgan.dynamics.integrators import StateFunction
from pcgan.dynamics.networks import QuadraticMLP, Regressor
from pcgan.dynamics.regression import Prediction, RegressionTask
from pcgan.errors import InputError
from pcgan.gan.recipe import Recipe

Force: TypeAlias = Literal["network", "coefficient"]

MAX_POOL_ROWS = 2**14
_MAX_POOL_VALUES = 2**16
_MIN_POOL_STEPS = 16  # pools of large states are reused, or integrating them would dominate
_CLOUD_WEIGHT = 1e-5  # of the penalty on the map's Jacobian, and so about the bias that it causes
_FINAL_RHS_WEIGHT = 0.003  # the rhs residual decays to it, so that the data determines the fit
# The quadratic part first trains alone, or the MLP would memorise what that part can represent.
_QUADRATIC_ONLY_FRACTION = 0.2
_MAX_RHS_INCREMENT = 5.0  # normalised; a stiff rhs's larger ones are fitted by relative error


@dataclass(frozen=True)
class Cloud:
    """Noisy copies x̃ of the data's states, from which the map learns to return to the data.

    By default half of each batch has no noise, and x̃ contracts no faster than the system moves,
    with a weight so small that the data takes precedence.

    Attributes:
        size: The noise's standard deviation, as a fraction of each coordinate's.
        multiplicative: Makes it a fraction of each value instead.
        collapse: As in the paper: every state is noisy, and its target is the exact next state.
    """

    size: float
    multiplicative: bool = False
    collapse: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.size < math.inf:
            raise InputError(f"the size of cloud is {self.size}; it must be a number from 0")

    def draw_offsets(self, x: Tensor, std: Tensor) -> Tensor:
        return self.size * (x.abs() if self.multiplicative else std) * torch.randn_like(x)


class IncrementWithForce(nn.Module):
    """The map's increment, and the explicit restoring force that is trained with it."""

    def __init__(self, increment: Regressor, force: Force | None, recipe: Recipe) -> None:
        super().__init__()
        self.increment, size = increment, len(increment.output_scale)
        width, depth = math.ceil(recipe.width / 2), math.ceil(recipe.depth / 2)
        self.force = QuadraticMLP(size, size, width, depth).float() if force == "network" else None
        zeros = torch.zeros(size, dtype=torch.float32)
        self.coefficient = nn.Parameter(zeros) if force == "coefficient" else None

    def compute_force(self, u: Tensor) -> Tensor | float:
        if self.coefficient is not None:
            return self.coefficient * u
        return 0 if self.force is None else self.force(u)


@dataclass
class FlowTask(RegressionTask):
    """Single steps, in batches from a pool that is redrawn. The weighted residuals are

    G(x̃) − target   and, with a right-hand side,   G(x̃) − integrate(rhs, x̃) + force(x̃)
    """

    states: Tensor
    increments: Tensor
    regressor: Regressor  # for its normalisation
    cloud: Cloud
    integrate_rhs: StateFunction | None  # from states to their increments

    def __post_init__(self) -> None:
        self.std, batch_size = compute_std(self.states), self.recipe.batch_size
        batch_count = max(4, min(_MAX_POOL_VALUES // len(self.std), MAX_POOL_ROWS) // batch_size)
        self.pool_size = batch_count * batch_size
        self.pool_steps = batch_count * math.ceil(_MIN_POOL_STEPS / batch_count)
        # The normalised RMS error of rhs scales the force and the cloud's weight.
        self.rhs_error = torch.ones_like(self.std).float()
        if self.integrate_rhs is not None:
            rows = subsample_rows(torch.arange(len(self.states)), self.pool_size)
            errors = self.integrate_rhs(self.states[rows]) - self.increments[rows]
            errors = self.regressor.normalize_difference(errors).nan_to_num(0, 0, 0)
            self.rhs_error = errors.square().mean(0).sqrt().float()

    @torch.no_grad()
    def prepare_step(self, step: int) -> None:
        self.budget_fraction = step / (self.budget.steps or 1)
        if step % self.pool_steps == 0:
            batches = (tensor.float().split(self.recipe.batch_size) for tensor in self._draw_pool())
            self.pool = list(zip(*batches, strict=True))
        self.batch = self.pool[step % len(self.pool)]

    def _draw_pool(self) -> list[Tensor]:
        """Inputs, then targets and their weights for the data and for any right-hand side."""
        regressor, cloud = self.regressor, self.cloud
        rows = torch.randint(len(self.states), (self.pool_size,))
        x, targets, weights = self.states[rows], self.increments[rows], torch.ones(len(rows), 1)
        offset = cloud.draw_offsets(x, self.std)
        if cloud.collapse:
            targets = targets - offset
        elif (rms := float((offset / regressor.input_scale).square().mean().sqrt())) > 0:
            offset[::2] = 0
            cloud_weight = _CLOUD_WEIGHT * min(1, float(self.rhs_error.mean()))
            weights[1::2] = min(1, math.sqrt(cloud_weight) / rms)
            contraction = regressor.compute_scale_ratio().clamp_max(1)
            targets = targets - contraction * offset
        x = x + offset
        pool = [regressor.normalize_input(x), regressor.normalize_difference(targets), weights]
        if self.integrate_rhs is None:
            return pool
        rhs_targets = regressor.normalize_difference(self.integrate_rhs(x))
        # The cloud may reach states where rhs is undefined, such as negative concentrations.
        rhs_weights = (_MAX_RHS_INCREMENT / rhs_targets.abs()).clamp_max(1).nan_to_num(0)
        decay = 1 if self.adversarial else _FINAL_RHS_WEIGHT ** (self.budget_fraction**2)
        return [*pool, rhs_targets.where(rhs_weights > 1e-6, 0), math.sqrt(decay) * rhs_weights]

    def predict_batch(self, generator: IncrementWithForce) -> Prediction:
        u, targets, weights = self.batch[:3]
        use_mlp = self.adversarial or self.budget_fraction >= _QUADRATIC_ONLY_FRACTION
        outputs = generator.increment.network(u, use_mlp)
        residuals = [weights * (outputs - targets)]
        if self.integrate_rhs is not None:
            rhs_targets, rhs_weights = self.batch[3:]
            force = self.rhs_error * generator.compute_force(u)
            residuals.append(rhs_weights * (outputs - rhs_targets + force))
        # A critic takes no weights, so its target is that fraction of the way from the output.
        targets = outputs.detach().lerp(targets, weights)
        return Prediction(u, targets, outputs, torch.cat(residuals, 1))
