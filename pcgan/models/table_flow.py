"""Flow matching for normal scores and one-hot classes."""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from pcgan.models.flow import Flow, FlowOptions
from pcgan.models.velocity import GatedMLP
from pcgan.serialization import stored_as

_TIME_COUNT = 32  # distinct times in a batch, whose size is a multiple of it
_MIN_SOLVER_STEPS, _MAX_SOLVER_STEPS = 6, 12
_MAX_LOGIT = 40.0  # so that exponentials and their ratios are neither infinite nor subnormal
_CLASS_SCALE = 3.0
_TIME_EXPONENT = 0.7  # t = u^0.7 favours the late times, at which detail is resolved
_FREQUENCIES = (2.0, 4.0, 8.0, 16.0)
_MAX_FOURIER_FEATURES = 256
_VALIDATION_ROWS = 4096


class TableFlow(Flow):
    """An MLP corrects the flow that is exact for a Gaussian copula.

    The scores are expressed in their principal axes, where the data has the variances P and the
    noise Q = √P. With V = t²P + (1 − t)²Q, the velocity that is exact for a Gaussian is
    (tP − (1 − t)Q) / V · x_t, and the network adds √(PQ / V) times its output. For classes it
    corrects the logits that independent columns would have, log prior + 3 t x_t / (1 − t)².
    An untrained flow is thus a Gaussian copula.
    """

    network: GatedMLP = stored_as("network")
    mean: Tensor  # [1 + condition size, scores]: linear in the condition
    axes: Tensor = stored_as("axes")  # [scores, scores], as columns
    log_prior: Tensor = stored_as("log_prior")  # [classes]
    groups: Tensor = stored_as("groups")  # [classes]: the categorical column of each
    network_shape: Tensor = stored_as("network_shape")  # the width and the depth
    membership: Tensor
    frequencies: Tensor

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.sizes = score_count, class_count = [len(self.axes), len(self.groups)]
        membership = one_hot(self.groups).float() if class_count else torch.zeros(0, 0)
        # Each categorical column makes the path less straight, and classes are decided early.
        steps = min(_MIN_SOLVER_STEPS + membership.shape[1], _MAX_SOLVER_STEPS)
        self.solver_times = [(index / steps) ** 1.2 for index in range(steps + 1)]
        frequencies = _FREQUENCIES[: _MAX_FOURIER_FEATURES // max(1, 2 * score_count)]
        self.register_buffer("membership", membership, persistent=False)
        self.register_buffer("frequencies", torch.tensor(frequencies), persistent=False)
        input_size = 2 * (1 + len(frequencies)) * score_count + class_count + len(self.mean) - 1
        width, depth = self.network_shape.tolist()
        self.network = GatedMLP(input_size, width, depth, sum(self.sizes)).requires_grad_(False)

    @classmethod
    def fit(cls, y: Tensor, condition: Tensor, groups: Tensor, width: int, depth: int) -> Self:
        """Fits the Gaussian and the prior to encoded rows `y`, whose last columns are one-hot."""
        from scipy.optimize import isotonic_regression  # slow to import, and only a fit needs it

        scores, classes = y.double().split([y.shape[1] - len(groups), len(groups)], 1)
        design = pad(condition.double(), (1, 0), value=1.0)
        mean = torch.linalg.solve(design.T @ design + torch.eye(design.shape[1]), design.T @ scores)
        # Variances along axes that were found on the same rows would reveal those rows.
        first, second = (scores - design @ mean)[torch.randperm(len(y))].chunk(2)
        axes = torch.linalg.eigh(first.T @ first).eigenvectors
        variance = (second @ axes).square().mean(0)
        if len(variance):  # in the order of the axes, up to noise
            variance = torch.from_numpy(isotonic_regression(variance.numpy()).x.copy())
        return cls(
            mean=mean.float(),
            axes=axes.float(),
            variance=variance.clamp_min(1e-6).float(),
            log_prior=(classes.mean(0) + 1e-6).log().float(),
            groups=groups.clone(),
            network_shape=torch.tensor([width, depth]),
        )

    def select_options(self, batch_size: int, learning_rate: float) -> FlowOptions:
        """A regression tolerates a larger batch and learning rate than a GAN does."""
        batch_size = -(-2 * batch_size // _TIME_COUNT) * _TIME_COUNT
        return FlowOptions(batch_size, 2 * learning_rate, _VALIDATION_ROWS, max(1, self.sizes[0]))

    def compute_loss(self, y: Tensor, condition: Tensor) -> Tensor:
        """The squared error of the scores' velocity plus the cross-entropy of the classes."""
        offsets = torch.arange(_TIME_COUNT, device=y.device) + torch.rand_like(y[:_TIME_COUNT, 0])
        t = (offsets / _TIME_COUNT)[:, None] ** _TIME_EXPONENT
        scores, classes = y.split(self.sizes, 1)
        mean = self._compute_mean(condition)
        data = (scores - mean) @ self.axes
        noise = torch.randn_like(data) * self.variance**0.25
        times = t.repeat_interleave(len(y) // _TIME_COUNT, 0)
        noisy_classes = torch.randn_like(classes).lerp(_CLASS_SCALE * classes, times)
        velocity, error_scale, logits = self._predict_velocity(
            noise.lerp(data, times), noisy_classes, t, times, mean, condition
        )
        loss: Tensor = ((velocity - data + noise) / error_scale).square().sum()
        if self.sizes[1]:
            logits = logits.clamp_max(_MAX_LOGIT)
            totals = logits.clamp_min(-_MAX_LOGIT).exp() @ self.membership
            loss = loss + totals.log().sum() - (logits * classes).sum()
        return loss / len(y)

    def forward(self, latent: Tensor, condition: Tensor) -> Tensor:
        """By the midpoint rule."""
        mean = self._compute_mean(condition)

        def compute_velocity(x: Tensor, time: float) -> Tensor:
            (scores, classes), t = x.split(self.sizes, 1), x.new_full((1, 1), time)
            velocity, _, logits = self._predict_velocity(scores, classes, t, t, mean, condition)
            class_velocity = (_CLASS_SCALE * self._compute_posterior(logits) - classes) / (1 - time)
            return torch.cat([velocity, class_velocity], 1)

        x = latent * pad(self.variance**0.25, (0, self.sizes[1]), value=1.0)
        for start, end in pairwise(self.solver_times):
            midpoint = x.add(compute_velocity(x, start), alpha=(end - start) / 2)
            x = x.add(compute_velocity(midpoint, (start + end) / 2), alpha=end - start)
        scores, classes = x.split(self.sizes, 1)
        return torch.cat([torch.addmm(mean, scores, self.axes.T), classes], 1)

    def _compute_mean(self, condition: Tensor) -> Tensor:
        return torch.addmm(self.mean[0], condition, self.mean[1:])

    def _predict_velocity(
        self, x: Tensor, classes: Tensor, t: Tensor, times: Tensor, mean: Tensor, condition: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The scores' velocity, the scale of its error, and the classes' logits.

        `t` holds the distinct times, and `times` that of each row or one for all.
        """
        data_variance, noise_variance = self.variance, self.variance.sqrt()
        variance = times**2 * data_variance + (1 - times) ** 2 * noise_variance
        logits = self.log_prior + classes * (
            _CLASS_SCALE * times / (1 - times).clamp_min(0.02) ** 2
        )
        maxima = logits.new_full((logits.shape[0], self.membership.shape[1]), -torch.inf)
        maxima = maxima.scatter_reduce(1, self.groups.expand_as(logits), logits.detach(), "amax")
        logits = logits - maxima @ self.membership.T
        # Fourier features of the expected scores resolve thresholds. Noise fades them out.
        expected = torch.addmm(mean, x * (times * data_variance / variance), self.axes.T)
        phases = self.frequencies[:, None] * expected[:, None]
        gains = (-((self.frequencies * (1 - times)) ** 2) / 8).clamp_min(-20).exp()[..., None]
        features = [
            x * variance.rsqrt(),
            x @ self.axes.T * (variance @ self.axes.T.square()).rsqrt(),
            (gains * phases.sin()).flatten(1),
            (gains * phases.cos()).flatten(1),
            3 * self._compute_posterior(logits).sqrt(),  # the root makes rare classes visible
            condition,
        ]
        correction, logit_correction = self.network(torch.cat(features, 1), t).split(self.sizes, 1)
        error_scale = (data_variance * noise_variance / variance).sqrt()
        gaussian = x * ((times * data_variance - (1 - times) * noise_variance) / variance)
        return gaussian.addcmul(error_scale, correction), error_scale, logits + logit_correction

    def _compute_posterior(self, logits: Tensor) -> Tensor:
        """Within each group of classes, whose largest logit is not far from 0."""
        exponentials = logits.clamp(-_MAX_LOGIT, _MAX_LOGIT).exp()
        return exponentials * ((exponentials @ self.membership).reciprocal() @ self.membership.T)
