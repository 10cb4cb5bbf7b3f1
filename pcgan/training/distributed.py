"""Training in several processes. With one process, these functions do nothing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from itertools import count
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from pcgan.errors import InputError

_group_indices = count()


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if get_world_size() > 1 else 0


@contextmanager
def join_process_group(device: torch.device) -> Iterator[torch.device]:
    """Joins the processes that `torchrun` started, if it did, and yields this one's device."""
    if not dist.is_available() or not dist.is_torchelastic_launched() or dist.is_initialized():
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    # Each group needs its own keys, or it would read the addresses of the previous one.
    store, rank, world_size = _connect_store()
    prefix = f"pcgan/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(_group_indices)}"
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        store=dist.PrefixStore(prefix, store),  # type: ignore[attr-defined]
        rank=rank,
        world_size=world_size,
    )
    try:
        yield device
    finally:
        dist.destroy_process_group()


@cache
def _connect_store() -> Any:
    """The launcher's key-value store, this process's rank and the world size."""
    return next(dist.rendezvous("env://"))  # type: ignore[attr-defined]


@contextmanager
def enter_on_first_rank(context: AbstractContextManager[None]) -> Iterator[None]:
    """Enters `context` on rank 0 only. If that raises an `InputError`, every rank raises it."""
    if get_world_size() == 1:
        with context:
            yield
        return
    with ExitStack() as stack:
        messages: list[str | None] = [None]
        if get_rank() == 0:
            try:
                stack.enter_context(context)
            except InputError as error:
                messages = [str(error)]
        dist.broadcast_object_list(messages)
        if messages[0] is not None:
            raise InputError(messages[0])
        yield


def wait_for_all_ranks() -> None:
    if get_world_size() > 1:
        dist.barrier()


def reduce_mean(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Each tensor's mean over the processes, in one all-reduce."""
    if get_world_size() == 1:
        return tensors
    flat = torch.cat([tensor.flatten() for tensor in tensors]) / get_world_size()
    dist.all_reduce(flat)
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]


def compute_mean_gradients(
    loss: Tensor, weights: Sequence[Tensor], retain_graph: bool = False
) -> Sequence[Tensor]:
    return reduce_mean(
        torch.autograd.grad(loss, weights, retain_graph=retain_graph, materialize_grads=True)
    )


def reduce_max(numbers: Sequence[float], device: torch.device) -> Sequence[float]:
    """Each number's maximum over the processes, so that all of them take the same branch."""
    if get_world_size() == 1:
        return numbers
    maxima = torch.tensor(numbers, dtype=torch.float64, device=device)
    dist.all_reduce(maxima, dist.ReduceOp.MAX)
    return maxima.tolist()


def broadcast_state(module: torch.nn.Module) -> None:
    if get_world_size() > 1:
        for tensor in module.state_dict().values():
            dist.broadcast(tensor, 0)
