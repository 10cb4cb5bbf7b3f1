"""Backend selection, and the protocol of a compiled backend."""

import warnings
from functools import cache
from importlib import import_module
from subprocess import CalledProcessError
from typing import Literal, NamedTuple, Protocol, TypeAlias, cast, get_args

import torch
from torch import Tensor

from pcgan_kernels.layout import ScoreConfig

Backend: TypeAlias = Literal["auto", "triton", "numba", "reference"]
BACKENDS: tuple[Backend, ...] = get_args(Backend)


class LossResult(NamedTuple):
    """A forward pass, in the batch's dtype. All but `slope` is NaN if the batch is not finite."""

    loss: Tensor  # []
    divergences: Tensor  # [S]
    slope: Tensor  # [C, S, G + 2]
    weights: Tensor  # [S]: ∂loss/∂mass = weights × slope


class CompiledBackend(Protocol):
    """The stages of the operation, on contiguous tensors; `layout.py` has their shapes."""

    def accumulate_mass(
        self,
        z: Tensor,
        grid: Tensor,
        node_count: int,
        config: ScoreConfig,
        group: Tensor | None,
        group_count: int,
    ) -> Tensor:
        """The batch's `mass`. OVERSHOOT is NaN for a statistic with a value that is not finite."""

    def reduce_mass(
        self,
        mass: Tensor,
        grid: Tensor,
        target: Tensor,
        config: ScoreConfig,
        history: Tensor | None,
        statistic_weight: Tensor | None,
    ) -> LossResult:
        """Scores `mass`. If all of it is finite, `history` is updated in place."""

    def compute_loss(
        self,
        z: Tensor,
        grid: Tensor,
        target: Tensor,
        config: ScoreConfig,
        history: Tensor | None,
        group: Tensor | None,
        statistic_weight: Tensor | None,
    ) -> LossResult:
        """`reduce_mass` of `accumulate_mass`, fused."""

    def compute_gradient(
        self,
        z: Tensor,
        grid: Tensor,
        config: ScoreConfig,
        group: Tensor | None,
        slope: Tensor,
        weights: Tensor,
        upstream: Tensor,
    ) -> Tensor:
        """The gradient with respect to `z` of upstream × Σ weights × slope × mass."""


def select_backend(backend: Backend, device: torch.device) -> Backend:
    """The backend that runs on `device`.

    "auto" is Numba on the CPU, Triton on a CUDA device where it works, and otherwise the reference.

    Raises:
        ValueError: `backend` is unknown, or cannot run on `device`.
    """
    if backend == "auto":
        if device.type == "cpu":
            return "numba"
        return "triton" if device.type == "cuda" and _check_triton(device, False) else "reference"
    if backend not in BACKENDS:
        raise ValueError(f"unknown backend {backend!r}; choose one of {', '.join(BACKENDS)}")
    if backend == "numba" and device.type != "cpu":
        raise ValueError(f"the numba backend runs on the CPU, not on {device}; use 'auto'")
    if backend == "triton":
        _check_triton(device, True)
    return backend


@cache
def load_backend(backend: str) -> CompiledBackend:
    """A compiled backend, imported on first use."""
    return cast(CompiledBackend, import_module(f"pcgan_kernels.{backend}_backend"))


@cache
def diagnose_triton(device: torch.device) -> str | None:
    """Why Triton cannot run on `device`, as one line; None if it can. It is tried once."""
    if device.type not in ("cuda", "cpu"):  # the CPU is for Triton's interpreter
        return f"Triton does not support {device.type} devices"
    try:
        load_backend("triton")
        if device.type == "cuda":
            import_module("pcgan_kernels.triton_probe").launch_empty_kernel(device)
    except Exception as error:  # a broken installation can raise any type
        return _describe_failure(error)
    return None


def _describe_failure(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "triton":
        return "the triton package is not installed"
    if isinstance(error, CalledProcessError):  # its message is only a long command line
        return (
            "the C compiler failed to build Triton's launcher, which needs the Python headers "
            "and libcuda"
        )
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def _check_triton(device: torch.device, required: bool) -> bool:
    """Whether Triton runs on `device`. If not, raises when `required`, and otherwise warns."""
    if (reason := diagnose_triton(device)) is None:
        return True
    if required:
        raise ValueError(
            f"the triton backend cannot run on {device} ({reason}); "
            "use backend='auto', or omit --fused"
        )
    _warn_of_fallback(reason)
    return False


# `torch.compile` calls the function instead of tracing it. This is all that
# `torch.compiler.assume_constant_result` does, but that imports Dynamo, which takes a second.
_check_triton._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _warn_of_fallback(reason: str) -> None:
    warnings.warn(
        f"Triton cannot run on this GPU ({reason}), so the loss uses the slower reference backend",
        stacklevel=4,
    )
