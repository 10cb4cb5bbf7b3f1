"""The loss that matches kernel density estimates of statistics."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, TypeAlias, get_args

import torch
from numpy.typing import ArrayLike
from torch import Tensor, distributed, nn

import pcgan_kernels as kernels
from pcgan.errors import InputError, require_choice
from pcgan.loss.chunks import Rows
from pcgan.loss.conditions import ConditionGroups
from pcgan.loss.extractor import StatisticExtractor, as_batch
from pcgan.loss.fit_inputs import parse_fit_inputs
from pcgan.loss.histograms import Histogram, fit_histogram_target, make_extractor
from pcgan.loss.precision import FixedPrecisionModule
from pcgan.loss.recomputation import copy_history, select_history
from pcgan.loss.targets import FitOptions, Target, fit_paper_target, fit_robust_target
from pcgan.loss.warp import ModeWarp
from pcgan.stats import Statistics
from pcgan_kernels import Backend, Divergence, Kernel, ScoreConfig, layout

Method: TypeAlias = Literal["robust", "paper"]


class StatisticsLoss(FixedPrecisionModule):
    """How far the distributions of a batch's statistics are from the data's.

    Build it with `fit` or `from_histograms`.

    For each statistic, l is the divergence between the data's kernel density estimate and the
    running average of the batches' estimates. The loss is Σ ηl / Σ η, where
    η = l − min l + 0.1 (max l − min l) + 1e-4 favours the statistics that match worst.
    In `eval()` mode a batch is scored alone, and the history is neither read nor written.

    Attributes:
        names: The statistics that are matched.
        left_out: Those that are not, because they are constant in the data.

    >>> real = torch.randn(5000, 32)
    >>> match = StatisticsLoss.fit(real, "extrema").eval()
    >>> match.names
    ['min', 'max']
    >>> bool(10 * match(real[:256]) < match(2 * real[:256]))
    True
    """

    grid: Tensor
    target: Tensor
    history: Tensor
    checksum: Tensor
    statistic_weight: Tensor | None

    def __init__(
        self,
        extractor: StatisticExtractor,
        groups: ConditionGroups | None,
        target: Target,
        statistic_weight: Tensor | None,
        config: ScoreConfig,
        backend: Backend,
    ) -> None:
        super().__init__()
        # The names of submodules and persistent buffers are keys of saved states.
        self.measure, self.groups = extractor, groups
        self.warp, self.alignment = target.warp, target.alignment
        self.config, self._backend = config, backend
        self.names, self.left_out = extractor.names, extractor.left_out
        grid = target.grid
        self.register_buffer("grid", grid)
        self.register_buffer("target", target.mass)
        self.register_buffer("history", torch.zeros_like(nn.functional.pad(target.mass, (0, 2))))
        self.register_buffer("statistic_weight", statistic_weight, persistent=False)
        # Small enough to be exact after a state's cast to float32, or in its running average.
        identity = repr((self.names, config.kernel, config.robust)).encode()
        self.register_buffer("checksum", grid.new_tensor(zlib.crc32(identity) % 2**20))
        self.register_load_state_dict_pre_hook(_prepare_for_state)  # type: ignore[no-untyped-call]
        self._latest = [grid.new_full((len(grid),), torch.nan)]

    @classmethod
    def fit(
        cls,
        real: Rows,
        statistics: Statistics | None = None,
        *,
        sample_weight: Tensor | ArrayLike | None = None,
        statistic_weight: Mapping[str, float] | None = None,
        batch_size: int = 256,
        divergence: Divergence = "kl",
        kernel: Kernel = "gaussian",
        history: float = 0.9,
        method: Method = "robust",
        bandwidth: Tensor | ArrayLike | None = None,
        backend: Backend = "auto",
        condition: Tensor | ArrayLike | None = None,
        categorical: Sequence[bool] | None = None,
        joint: bool | int = False,
        seed: int = 0,
    ) -> Self:
        """Estimates the target densities from `real`, which is read in chunks.

        Args:
            real: The data, `[N, ...]`. The loss is created on its device.
            statistics: A callable from `[B, ...]` to `[B]` or `[B, k]`, a built-in's name, or a
                list or dict of those. By default, the columns of `real`.
            sample_weight: `[N]`, of any sign but with a positive sum.
            statistic_weight: Factors on η, by the name of a value ("min", "spectrum[3]") or of a
                whole statistic ("spectrum"). The others are 1.
            batch_size: The size of later batches, from which the bandwidths follow.
            history: The decay of the running average per batch.
            method: "paper" computes what Pilar and Wahlström's code does.
            bandwidth: One for all statistics or one for each, in their units.
            condition: Class labels or continuous values, `[N]` or `[N, columns]`. Each class or
                bin is matched separately.
            categorical: For each column of `condition`, whether it holds classes. By default,
                those of at most 64 distinct integers do.
            joint: Also matches the dependence between the statistics, through random
                projections of them. An integer is their count.
            seed: For the random draws of the fit, which do not use torch's global generator.
        """
        options = _parse_options(method, divergence, kernel, history, batch_size, backend, seed)
        if method == "paper" and condition is not None:
            raise InputError("method='paper' takes no condition; use the default method")
        if joint < 0:
            raise InputError(f"joint is {joint}; it must be True, False or a count")
        real, weight, groups, group = parse_fit_inputs(
            real, sample_weight, condition, categorical, batch_size
        )

        extractor, data = StatisticExtractor.fit(real, statistics, joint, options.generator, weight)
        factors = extractor.parse_statistic_weight(statistic_weight)
        options = options._replace(bandwidth=extractor.parse_bandwidth(bandwidth))
        if groups is not None and group is not None:
            device = extractor.kept.device
            groups, data = groups.to(device), replace(data, group=group.to(device))
        target = (fit_robust_target if method == "robust" else fit_paper_target)(data, options)

        loss = cls(extractor, groups, target, factors, options.config, backend)
        extractor.move_to_data(loss)
        extractor.warn_about_constants(stacklevel=2)
        return loss

    @classmethod
    def from_histograms(
        cls,
        histograms: Mapping[str, Histogram],
        statistics: Statistics | None = None,
        *,
        statistic_weight: Mapping[str, float] | None = None,
        batch_size: int = 256,
        divergence: Divergence = "kl",
        kernel: Kernel = "gaussian",
        history: float = 0.9,
        bandwidth: Tensor | ArrayLike | None = None,
        backend: Backend = "auto",
    ) -> Self:
        """A loss on the CPU whose targets are histograms. The options are those of `fit`.

        Args:
            histograms: `(counts, edges)` by name, as from `numpy.histogram`. Bins may be uneven.
            statistics: For each name, a function from `[B, ...]` to `[B]`. By default, the
                columns of a batch in the order of `histograms`.

        >>> match = StatisticsLoss.from_histograms(
        ...     {"norm": ([10, 60, 30], [0.0, 1.0, 2.0, 4.0])}, {"norm": lambda x: x.norm(dim=1)}
        ... ).eval()
        >>> bool(10 * match(torch.randn(256, 3)) < match(3 * torch.randn(256, 3)))
        True
        """
        options = _parse_options("robust", divergence, kernel, history, batch_size, backend, seed=0)
        extractor = make_extractor(histograms, statistics)
        factors = extractor.parse_statistic_weight(statistic_weight)
        options = options._replace(bandwidth=extractor.parse_bandwidth(bandwidth))
        # The fit runs on the CPU, also if `backend` is for the device that the loss moves to.
        target = fit_histogram_target(histograms, options._replace(backend="auto"))
        return cls(extractor, None, target, factors, options.config, backend)

    @property
    def divergences(self) -> Tensor:
        """Each statistic's l for the latest batch, detached."""
        return self._latest[0]

    @property
    def backend(self) -> Backend:
        """The backend that runs on the loss's present device."""
        return kernels.select_backend(self._backend, self.grid.device)

    @property
    def bandwidth(self) -> Tensor:
        """Each statistic's bandwidth in its own units; for the default method, at its median.

        Unless it was given, it is in standardised units under a condition, and for a statistic
        with distant clusters.
        """
        grid = self.grid
        return grid[:, layout.WIDTH] * grid[:, layout.SCALE] / grid[:, layout.STRETCH]

    def forward(self, fake: Tensor, condition: Tensor | ArrayLike | None = None) -> Tensor:
        """The loss of the batch `fake`, in float32 unless its statistics are float64.

        In training mode under `torch.distributed`, it is the loss of all ranks' batches joined.
        """
        # `Module.__getattr__` would be a tenth of a small call, so it is bypassed.
        buffers: dict[str, Any] = self._buffers
        grid, stored_history, history = buffers["grid"], buffers["history"], None
        z, group = self.compute_values(as_batch(grid.device, fake), condition)
        is_compiling = torch.compiler.is_compiling()
        if self.training and is_compiling:
            has_node = z.requires_grad and torch.is_grad_enabled()
            history, is_recomputed = copy_history(stored_history, z.detach(), has_node)
        elif self.training:
            history = select_history(stored_history, z)
        loss, divergences = kernels.compute_loss(
            z,
            grid,
            buffers["target"],
            self.config,
            history=history,
            group=group,
            statistic_weight=buffers["statistic_weight"],
            across_ranks=self.training and _has_other_ranks(),
            backend=self._backend,
        )
        if history is not None and is_compiling:
            stored_history.copy_(torch.where(is_recomputed, stored_history, history))
        if history is None or history is stored_history or is_compiling:
            self._latest[0] = divergences
        return loss

    def compute_values(
        self, fake: Tensor, condition: Tensor | ArrayLike | None
    ) -> tuple[Tensor, Tensor | None]:
        """The `[B, S]` values that the grids are for, and each sample's group."""
        modules: dict[str, Any] = self._modules
        z, groups = modules["measure"].forward(fake), modules.get("groups")
        if (condition is None) != (groups is None):
            fitted = "without" if groups is None else "with"
            raise InputError(f"the loss was fitted {fitted} a condition; call it {fitted} one")
        group = None
        if groups is not None:
            group, is_unknown = groups.assign_groups(condition, z.shape[0])
            if is_unknown is not None:  # so that the loss is NaN, and not that of another class
                z = z.masked_fill(is_unknown[:, None], torch.nan)
        for name in ("warp", "alignment"):
            if (transform := modules.get(name)) is not None:
                z = transform.forward(z, group)
        return z, group

    def extra_repr(self) -> str:
        return f"{len(self.names)} statistics, {self.config}"


def _parse_options(
    method: Method,
    divergence: Divergence,
    kernel: Kernel,
    history: float,
    batch_size: int,
    backend: Backend,
    seed: int,
) -> FitOptions:
    require_choice("method", method, get_args(Method))
    require_choice("divergence", divergence, kernels.DIVERGENCES)
    require_choice("kernel", kernel, kernels.KERNELS)
    require_choice("backend", backend, kernels.BACKENDS)
    if not 0 <= history < 1:
        raise InputError(f"history is {history}; it must be at least 0 and below 1")
    if batch_size < 1:
        raise InputError(f"batch_size is {batch_size}; it must be at least 1")
    config = ScoreConfig(kernel, divergence, float(history), robust=method == "robust")
    return FitOptions(config, batch_size, None, backend, torch.Generator().manual_seed(seed))


def _prepare_for_state(
    loss: StatisticsLoss, state: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Rejects the state of another loss, whose shapes may match, and adopts the state's warp."""
    checksum = round(float(state.get(f"{prefix}checksum", loss.checksum)))
    if checksum != int(loss.checksum):
        raise InputError(
            f"the state's checksum is {checksum} and not {int(loss.checksum)}: its loss had other "
            "statistics, another order of them, or another kernel or method; fit this one alike"
        )
    # A saved grid is valid only with the warp that it was fitted with, or without one.
    if f"{prefix}grid" in state:
        warp = ModeWarp.from_state(state, f"{prefix}warp.")
        if warp is None or loss.warp is None or warp.centre.shape != loss.warp.centre.shape:
            loss.warp = None if warp is None else warp.to(loss.grid.device)


def _has_other_ranks() -> bool:
    return (
        distributed.is_available()
        and distributed.is_initialized()
        and distributed.get_world_size() > 1
    )
