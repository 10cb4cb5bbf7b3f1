"""Selecting the device, and naming the backend that runs on it."""

import torch

import pcgan_kernels
from pcgan.errors import InputError


def select_device(device: str | torch.device | None) -> torch.device:
    """The device of that name; by default CUDA if it is available, else the CPU."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {str(device)!r} is not available; use cpu") from error


def describe_backend(backend: pcgan_kernels.Backend, device: torch.device) -> str:
    try:
        name = pcgan_kernels.select_backend(backend, device)
    except ValueError as error:
        raise InputError(str(error)) from error
    if name != "reference":
        return f"{name} (fused)"
    if backend == "auto" and device.type != "cuda":  # there, `select_backend` has warned with it
        return f"reference (not fused: {pcgan_kernels.diagnose_triton(device)})"
    return "reference (not fused)"
