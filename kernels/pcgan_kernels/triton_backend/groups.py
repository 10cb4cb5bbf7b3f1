"""Sorting samples by group, so that each is binned once however many groups there are."""

import torch
import triton.language as tl
from torch import Tensor

from pcgan_kernels.triton_backend import launcher
from pcgan_kernels.triton_backend.launcher import Tiles, declare_kernel

_TILES = Tiles(16, 2048)


def sort_by_group(group: Tensor, group_count: int) -> Tensor:
    """The samples' indices in order of their group, then the groups' C + 1 bounds among them."""
    sample_count = group.shape[0]
    order = group.new_empty(sample_count + group_count + 1, dtype=torch.int32)
    launcher.launch_kernel(
        _sort, group_count, _TILES, (group, order, sample_count), (_TILES.lanes,)
    )
    return order


@declare_kernel
def _sort(
    group: tl.tensor,  # [B]
    order: tl.tensor,  # [B + C + 1]
    sample_count: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """A stable counting sort, with one program per group."""
    own_group = tl.program_id(0)
    slot = 0
    start = 0
    while start < sample_count:
        index = start + tl.arange(0, BLOCK)
        label = tl.load(group + index, index < sample_count, other=own_group)
        slot += tl.sum((label < own_group).to(tl.int32))
        start += BLOCK
    tl.store(order + sample_count + own_group, slot)

    start = 0
    while start < sample_count:
        index = start + tl.arange(0, BLOCK)
        is_member = tl.load(group + index, index < sample_count, other=-1) == own_group
        tl.store(order + slot + tl.cumsum(is_member.to(tl.int32), 0) - 1, index, is_member)
        slot += tl.sum(is_member.to(tl.int32))
        start += BLOCK
    tl.store(order + sample_count + own_group + 1, slot, own_group == tl.num_programs(0) - 1)
