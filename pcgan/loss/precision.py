"""The dtype of a loss's state, which depends on the device and not on the model around it."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def get_fit_device(device: torch.device) -> torch.device:
    """The device on which data from `device` is summarised in float64."""
    return device if has_float64(device) else torch.device("cpu")


def get_widest_dtype(device: torch.device) -> torch.dtype:
    return torch.float64 if has_float64(device) else torch.float32


def as_float64(tensor: Tensor) -> Tensor:
    """`tensor` in float64: on the CPU if its own device lacks that dtype."""
    return tensor.to(get_fit_device(tensor.device)).double()


def move_tensor(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, rounded to float32 if `device` lacks its dtype."""
    if tensor.dtype == torch.float64 and not has_float64(device):
        tensor = tensor.float()
    return tensor.to(device)


class FixedPrecisionModule(nn.Module):
    """Follows `.to()` to a device, but not to a dtype, because a rounded grid is another grid.

    A float64 buffer is float32 only while it is on a device without float64.
    """

    def __init__(self) -> None:
        super().__init__()
        self._registered_dtypes: dict[str, torch.dtype] = {}

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        if tensor is not None:  # an assignment to the attribute also arrives here
            self._registered_dtypes.setdefault(name, tensor.dtype)
        super().register_buffer(name, tensor, persistent)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        dtypes = {id(self._buffers.get(name)): t for name, t in self._registered_dtypes.items()}

        def convert(tensor: Tensor) -> Tensor:
            dtype = dtypes.get(id(tensor))
            return fn(tensor) if dtype is None else _apply_with_dtype(fn, tensor, dtype)

        for child in self.children() if recurse else ():
            child._apply(fn)
        super()._apply(convert, recurse=False)  # type: ignore[no-untyped-call]
        return self


class FixedTransform(FixedPrecisionModule):
    """A transform with constant float64 buffers, and float32 copies that spare a cast per call."""

    def __init__(self, **constants: Tensor) -> None:
        super().__init__()
        for name, tensor in constants.items():
            self.register_buffer(name, tensor)
        self._constant_names = list(constants)
        self._float32_constants: list[Tensor] = []
        self._update_float32_constants()

    def get_constants(self, dtype: torch.dtype) -> list[Tensor]:
        """The constructor's tensors in its order, for a batch in float32 or float64."""
        if dtype == torch.float32:
            return self._float32_constants
        return [getattr(self, name) for name in self._constant_names]

    @torch.inference_mode(False)  # autograd must be able to save the copies
    def _update_float32_constants(self) -> None:
        copies = [t.to(torch.float32, copy=True) for t in self.get_constants(torch.float64)]
        if self._float32_constants and self._float32_constants[0].device == copies[0].device:
            # In place, because a captured CUDA graph holds their addresses.
            torch._foreach_copy_(self._float32_constants, copies)
        else:
            self._float32_constants = copies

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._update_float32_constants()
        return self

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._update_float32_constants()


def _apply_with_dtype(fn: Callable[[Tensor], Tensor], buffer: Tensor, dtype: torch.dtype) -> Tensor:
    """`fn(buffer)`, but in `dtype` or the nearest dtype that the resulting device has."""
    # `fn` is opaque and may fail on float64, so an empty tensor finds its device.
    device = fn(buffer.new_empty(0, dtype=torch.float32)).device
    if dtype == torch.float64:
        dtype = get_widest_dtype(device)
    if buffer.dtype == dtype and (result := fn(buffer)).dtype == dtype:
        return result
    return move_tensor(buffer, device).to(dtype)
