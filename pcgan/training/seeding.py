"""Reproducible random numbers that leave torch's global generators unchanged."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from pcgan.errors import InputError


@contextmanager
def seed_rng(seed: int, device: torch.device) -> Iterator[Callable[[int], None]]:
    """Seeds torch for the block only. Yields a function that selects a numbered random stream."""
    base_seed, is_cuda = hash_seed(seed), device.type == "cuda"

    def select_stream(index: int) -> None:
        torch.default_generator.manual_seed(base_seed + index + 1)
        if is_cuda:
            torch.cuda.manual_seed(base_seed + index + 1)

    with (
        torch.cuda.device(device if is_cuda else -1),
        torch.random.fork_rng([device] if is_cuda else []),
    ):
        select_stream(-1)
        yield select_stream


def hash_seed(seed: int | None) -> int:
    """A seed for torch, which reads only 32 bits. Without `seed`, a new one at every call."""
    if seed is not None and not 0 <= seed < 2**63:
        raise InputError(f"seed is {seed}; it must be from 0 to 2⁶³ − 1")
    return int(np.random.SeedSequence(seed).generate_state(1)[0])
