"""Estimating how much a model's samples reveal about which rows it was fitted to.

A model is fitted to each of two folds. The same rows thus serve as members and as non-members, and
most of the sampling error cancels.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MAX_FOLD_ROWS = 4000
_MAX_SAMPLES = 4000
_CHUNK_ROWS = 64
MAX_QUERIES = 1000  # of each fold
MAX_COMPARED_VALUES = 1024  # of each row


def draw_folds(row_count: int) -> tuple[Tensor, int]:
    """The row indices `[2, n]` of two disjoint folds, and how many samples to draw for each."""
    fold_size = min(row_count // 2, _MAX_FOLD_ROWS)
    folds = torch.randperm(row_count)[: 2 * fold_size].view(2, -1)
    return folds, min(_MAX_SAMPLES, 16 * fold_size)


def compute_membership_auc(queries: Tensor, samples: Iterable[Tensor]) -> float:
    """The AUC with which the distance to the nearest sample tells fitted rows from others.

    Args:
        queries: `[2, Q, size]`: rows of each fold.
        samples: `[count, size]` from the model of each fold.

    >>> queries = torch.arange(8.0).view(2, 4, 1)
    >>> compute_membership_auc(queries, queries), compute_membership_auc(queries, 2 * [queries[0]])
    (1.0, 0.5)
    """
    chunks = queries.split(_CHUNK_ROWS, 1)
    distances = torch.stack(  # [model, fold, Q]
        [torch.cat([torch.cdist(chunk, x).amin(2) for chunk in chunks], 1) for x in samples]
    )
    members, others = distances.diagonal().flatten(), distances.flip(0).diagonal().flatten()
    total = sum(
        float((others - part[:, None]).sign_().sum()) for part in members.split(_CHUNK_ROWS)
    )
    return (total / (len(members) * len(others)) + 1) / 2
