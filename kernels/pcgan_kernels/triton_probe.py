"""A trial launch that shows whether Triton works on a GPU."""

import torch
import triton

_MINIMUM_CAPABILITY = (7, 0)


def _do_nothing(unused: int) -> None:
    pass


def launch_empty_kernel(device: torch.device) -> None:
    """Compiles, loads and launches a kernel, and raises whatever prevents that.

    The kernel takes no tensor and nothing synchronises, so the result is the same during a CUDA
    graph capture, under `torch.func` and with fake tensors.
    """
    # On an older card Triton's compiler can abort the process instead of raising.
    if (capability := torch.cuda.get_device_capability(device)) < _MINIMUM_CAPABILITY:
        found, required = (".".join(map(str, pair)) for pair in (capability, _MINIMUM_CAPABILITY))
        raise RuntimeError(f"the GPU has compute capability {found}; Triton requires {required}")
    with torch.cuda.device(device):
        triton.jit(_do_nothing)[(1,)](0)
