"""Flow matching for signals and fields, preconditioned per frequency."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from pcgan.models.flow import Flow, FlowOptions
from pcgan.models.unet import UNet
from pcgan.preprocessing.basis import NEGLIGIBLE_VARIANCE, SeparableBasis
from pcgan.serialization import State, select_prefix, stored_as

_SIGNAL_SOLVER_STEPS, _SMOOTH_SOLVER_STEPS, _ROUGH_SOLVER_STEPS = 24, 16, 12
_MIN_ROUGH_VARIANCE = 1e-3  # of the median coefficient, relative to the mean
_TIME_KNOTS = 240
_TIME_FREQUENCIES = 4
_BAND_COUNT = 8
_NEGLIGIBLE_TREND = 0.005  # of the variance
_BASE_WIDTH, _BASE_BATCH_VALUES = 32, 2**14
_VALIDATION_VALUES = 2**18
_CPU_CHUNK_VALUES = 2**16  # whose activations stay in the cache


class ConvFlow(Flow):
    """A U-Net corrects the flow that is exact for a Gaussian with the data's spectrum.

    In a `SeparableBasis`, the data has the variances P and the noise Q ∝ √P. Each coefficient of
    x_t, at unit variance, is z = cos φ · noise + sin φ · data with tan φ = t √P / ((1 − t) √Q).
    The network predicts dz / dφ, which is 0 for a Gaussian, so that part has no solver error.
    Time is measured as the progress u: the mean of 2 φ / π over the coefficients.

    Along an axis without a trend, training mirrors half of the fields. The network is told which,
    and sampling asks for none, so an asymmetric structure keeps its direction.
    """

    basis: SeparableBasis = stored_as("basis")
    network: UNet = stored_as("network")
    is_stationary: Tensor = stored_as("is_stationary")  # along each spatial axis
    network_shape: Tensor = stored_as("network_shape")  # width, condition size, patch size
    weights: Tensor
    ratios: Tensor
    times: Tensor
    bands: Tensor

    def __init__(self, basis: SeparableBasis, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.basis, variance = basis, self.variance
        weights = variance / (variance + NEGLIGIBLE_VARIANCE * variance.mean())
        ratios = (variance.sqrt() * variance.sqrt().mean()).sqrt()  # √(P / Q)
        constants = {
            "weights": weights,
            "ratios": ratios,
            "times": _tabulate_times(ratios, weights),
            "bands": _assign_bands(self.compute_log_ranks()),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)
        self.width, self.condition_size, patch_size = self.network_shape.tolist()
        channel_count, *sides = variance.shape
        field_steps = _ROUGH_SOLVER_STEPS if patch_size == 1 else _SMOOTH_SOLVER_STEPS
        self.solver_steps = _SIGNAL_SOLVER_STEPS if len(sides) == 1 else field_steps
        is_stationary = self.is_stationary.tolist()
        # Signals are rarely symmetric in time, so their mirror images would only cost capacity.
        self.mirror_axes = [2 + i for i, x in enumerate(is_stationary) if x and len(sides) > 1]
        self.network = UNet(
            2 * channel_count,
            channel_count,
            sides,
            self.width,
            2 * _TIME_FREQUENCIES + _BAND_COUNT + self.condition_size + len(self.mirror_axes),
            offset_axes=[axis for axis, x in enumerate(is_stationary) if not x],
            patch_size=patch_size,
        ).requires_grad_(False)

    @classmethod
    def fit(cls, y: Tensor, condition_size: int, width: int) -> Self:
        """Fits the Gaussian to encoded samples `[N, C, *sides]`."""
        is_stationary = [_is_stationary(y, axis) for axis in range(2, y.ndim)]
        pooled_axes = [0, *(axis for axis, x in enumerate(is_stationary, 2) if x)]
        mean = y.mean(pooled_axes, keepdim=True)[0]
        basis = SeparableBasis.fit(y - mean)
        variance = basis.estimate_variance(y - mean)
        # Patches are cheaper, but lose detail at the scale of a pixel.
        is_rough = y.ndim > 3 and variance.median() > _MIN_ROUGH_VARIANCE * variance.mean()
        return cls(
            basis,
            mean=mean,
            variance=variance.clamp_min(1e-12 * variance.mean()),
            is_stationary=torch.tensor(is_stationary),
            network_shape=torch.tensor([width, condition_size, 1 if is_rough else 2]),
        )

    @classmethod
    def from_tensors(cls, tensors: State) -> Self:
        buffers = {cls.attribute_names[name]: x for name, x in tensors.items() if "." not in name}
        return cls(SeparableBasis.from_tensors(select_prefix(tensors, "basis")), **buffers)

    def compute_log_ranks(self) -> Tensor:
        """Like a log frequency, from 0 at the largest variance to nearly 1 at the smallest."""
        ranks = self.variance.flatten().argsort(descending=True, stable=True).argsort()
        return (ranks.log1p() / math.log1p(len(ranks))).view_as(self.variance)

    def select_options(self, batch_size: int, learning_rate: float) -> FlowOptions:
        """A wider network comes with a larger budget, which also affords larger batches."""
        size, growth = self.variance.numel(), max(self.width / _BASE_WIDTH, 1)
        spatial_size = size // len(self.variance)
        batch_size = min(batch_size // 4, _BASE_BATCH_VALUES // spatial_size)
        return FlowOptions(
            batch_size=max(round(batch_size * growth**2), 4),
            learning_rate=learning_rate / growth,
            validation_rows=max(_VALIDATION_VALUES // size, 16),
            value_count=size,
            clips_gradients=True,
        )

    def compute_loss(self, y: Tensor, condition: Tensor) -> Tensor:
        mirrored = torch.rand(len(y), len(self.mirror_axes), device=y.device) < 0.5
        for index, axis in enumerate(self.mirror_axes):
            y = y.flip(axis).where(mirrored[:, index].view(-1, *[1] * (y.ndim - 1)), y)
        data = self.basis.analyze(y - self.mean) * self.variance.rsqrt()
        strata = torch.arange(len(y), device=y.device)
        progress = (strata + torch.rand(len(y), device=y.device)) / len(y)
        cosines, sines, std = self._compute_path(progress)
        noise = torch.randn_like(data)
        features = torch.cat([condition, mirrored.to(y.dtype)], 1)
        velocity = self._predict_velocity(cosines * noise + sines * data, progress, std, features)
        errors = (velocity - cosines * data + sines * noise).square()
        return (errors.mean(0) * self.weights).sum() / self.weights.sum()

    def forward(self, latent: Tensor, condition: Tensor) -> Tensor:
        if not latent.is_cpu or torch.compiler.is_compiling() or torch._C._is_tracing():
            return self._integrate_flow(latent, condition)
        size = max(1, _CPU_CHUNK_VALUES * len(self.variance) // self.variance.numel())
        return torch.cat([*map(self._integrate_flow, latent.split(size), condition.split(size))])

    def _integrate_flow(self, latent: Tensor, condition: Tensor) -> Tensor:
        """The two-step Adams–Bashforth method in each coefficient's own angle."""
        step_count = self.solver_steps
        progress = torch.linspace(0, 1, step_count + 1, device=latent.device).to(latent.dtype)
        cosines, sines, stds = self._compute_path(progress)
        angles = torch.atan2(sines, cosines)
        steps = angles[1:] - angles[:-1]
        features = pad(condition, (0, len(self.mirror_axes)))
        z, previous = latent.reshape(-1, *self.variance.shape), None
        for index in range(step_count):
            slope = velocity = self._predict_velocity(
                z, progress[index : index + 1], stds[index : index + 1], features
            )
            if previous is not None:
                ratio = (steps[index] / steps[index - 1].clamp_min(1e-6)).clamp_max(2)
                slope = velocity.addcmul(velocity - previous, ratio / 2)
            z, previous = z.addcmul(slope, steps[index]), velocity
        return self.basis.synthesize(z * self.variance.sqrt()) + self.mean

    def _compute_path(self, progress: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """cos φ, sin φ, and the std of x_t over its RMS: each `[len(progress), C, *sides]`."""
        position = progress * _TIME_KNOTS
        index = position.long().clamp_max(_TIME_KNOTS - 1)
        t = self.times[index].lerp(self.times[index + 1], position - index)
        t = t.view(-1, *[1] * self.variance.ndim)
        norm = ((t * self.ratios).square() + (1 - t).square()).sqrt()
        std = norm * self.ratios
        rms = std.flatten(1).square().mean(1).sqrt().view_as(t)
        return (1 - t) / norm, t * self.ratios / norm, std / rms

    def _predict_velocity(
        self, z: Tensor, progress: Tensor, std: Tensor, condition: Tensor
    ) -> Tensor:
        """The network sees x_t both whitened and as it is, and the power in each band of z."""
        whitened = z * (self.weights / self.weights.mean()).sqrt()
        inputs = self.basis.synthesize(torch.stack([whitened, z * std], 1)).flatten(1, 2)
        frequencies = torch.arange(1, _TIME_FREQUENCIES + 1, device=z.device) * (math.pi / 2)
        phases = (progress[:, None] * frequencies).expand(z.shape[0], -1)
        log_powers = (z.flatten(1).square() @ self.bands + 0.1).log()
        features = torch.cat([phases.sin(), phases.cos(), log_powers, condition], 1)
        return self.basis.analyze(self.network(inputs, features)) * self.weights


def _is_stationary(y: Tensor, axis: int) -> bool:
    """Whether the mean and the mean deviation vary along `axis` negligibly, or only by chance."""
    lines = y.movedim(axis, 2).reshape(*y.shape[:2], y.shape[axis], -1)
    profiles = torch.cat([lines.mean(3), (lines - lines.mean((0, 2, 3), True)).abs().mean(3)], 1)
    profiles -= profiles.mean(2, keepdim=True)
    trend, noise = profiles.mean(0).square().mean(1), profiles.var(0).mean(1) / len(y)
    return bool((trend <= 5 * noise + _NEGLIGIBLE_TREND * y.var()).all())


def _tabulate_times(ratios: Tensor, weights: Tensor) -> Tensor:
    """The time t at evenly spaced values of the progress."""
    stride = 1 + ratios.numel() // 4096
    ratios, order = ratios.flatten().double().sort()
    ratios, weights = ratios[::stride], weights.flatten()[order][::stride].double()
    times = torch.linspace(-12, 12, 512, dtype=torch.float64).sigmoid()
    times = torch.cat([times.new_zeros(1), times, times.new_ones(1)])[:, None]
    progress = torch.atan2(times * ratios, 1 - times) @ weights / (weights.sum() * math.pi / 2)
    knots = np.interp(np.linspace(0, 1, _TIME_KNOTS + 1), progress.numpy(), times[:, 0].numpy())
    return torch.from_numpy(knots).float()


def _assign_bands(log_ranks: Tensor) -> Tensor:
    """`[coefficients, bands]`: the weights of a mean over each band."""
    bands = one_hot((_BAND_COUNT * log_ranks.flatten()).long(), _BAND_COUNT).float()
    return bands / bands.sum(0).clamp_min(1)
