"""Giving a call that `torch.utils.checkpoint` recomputes the history that it first read.

PyTorch does not tell a module which call it is recomputing. So each call that may be recomputed
leaves a record, which is found again by a fingerprint of the batch and, among equal batches, by
autograd's sequence numbers.
"""

import weakref
from dataclasses import dataclass
from types import FunctionType

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

_MAX_BYTES = 2**26
_MIN_RECORDS, _MAX_RECORDS = 16, 256
_FINGERPRINT_SIZE = 256
_FINGERPRINT_TOLERANCE = 0.02  # a recomputation need not be bitwise deterministic
# Outside the module, because a custom op sees only its tensors.
_records_by_history = WeakTensorKeyDictionary()


@dataclass
class _Record:
    history: Tensor
    fingerprint: Tensor
    sequence_number: int  # of the first autograd node that was created after the record
    # The pack hook of a non-reentrant checkpoint, which lives as long as that checkpoint's graph.
    hook: weakref.ref[FunctionType] | None
    last_recomputation: tuple[int, int] | None = None


def select_history(history: Tensor, z: Tensor, in_compiled_node: bool = False) -> Tensor:
    """The tensor that a call on `z` reads and updates: `history`, unless it is recomputed.

    Args:
        in_compiled_node: Whether this runs within the autograd node of a compiled function.
    """
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    if torch._C._current_graph_task_id() != -1:
        return _get_records(history).find_record(z, has_hooks=hooks is not None).history.clone()
    if hooks is not None and isinstance(hooks[0], FunctionType):
        hook = weakref.ref(hooks[0])
    # A reentrant checkpoint runs in `Function.forward`, which disables forward-mode AD too.
    elif in_compiled_node or torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled():
        return history
    else:
        hook = None
    sequence_number = torch._C._autograd._get_sequence_nr() - in_compiled_node
    record = _Record(history.clone(), _compute_fingerprint(z), sequence_number, hook)
    _get_records(history).add_record(record)
    return history


@torch.library.custom_op("pcgan::copy_history", mutates_args=())
def copy_history(history: Tensor, z: Tensor, in_compiled_node: bool) -> tuple[Tensor, Tensor]:
    """For compiled code, which must decide at run time: a copy of the result of `select_history`,
    and whether the call is recomputed."""
    selected = select_history(history, z, in_compiled_node)
    return selected.clone(), history.new_full((), selected is not history, dtype=torch.bool)


@copy_history.register_fake
def _(history: Tensor, z: Tensor, in_compiled_node: bool) -> tuple[Tensor, Tensor]:
    return torch.empty_like(history), history.new_empty((), dtype=torch.bool)


class _HistoryRecords:
    """The values of one history before the latest calls that may be recomputed."""

    def __init__(self) -> None:
        self._records: list[_Record] = []

    def add_record(self, record: _Record) -> None:
        capacity = max(_MIN_RECORDS, min(_MAX_RECORDS, _MAX_BYTES // record.history.nbytes))
        live = [other for other in self._records if other.hook is None or other.hook()]
        self._records = [*live, record][-capacity:]

    def find_record(self, z: Tensor, has_hooks: bool) -> _Record:
        matches = self._match_fingerprint(z)
        node = torch._C._current_autograd_node()
        node_number = -1 if node is None else node._sequence_nr()
        # The node that needs the recomputation follows the first call of a non-reentrant
        # checkpoint, and precedes the calls of a reentrant one.
        earlier = [r for r in matches if r.hook is not None and r.sequence_number <= node_number]
        if has_hooks and earlier:
            candidates = [r for r in matches if r.hook is earlier[-1].hook]
        else:
            candidates = [r for r in matches if r.sequence_number > node_number] or matches[-1:]
        recomputation = torch._C._current_graph_task_id(), node_number
        record = next(
            (r for r in candidates if r.last_recomputation != recomputation), candidates[-1]
        )
        record.last_recomputation = recomputation
        return record

    def _match_fingerprint(self, z: Tensor) -> list[_Record]:
        """The records whose batch is nearest to `z`, oldest first."""
        records = [record for record in self._records if record.fingerprint.device == z.device]
        distances = []
        if records:
            known, actual = torch.stack([r.fingerprint for r in records]), _compute_fingerprint(z)
            relative = (known - actual).abs() / (known.abs() + actual.abs())
            distances = relative.nan_to_num().mean(1).tolist()
        nearest = min(distances, default=torch.inf)
        if nearest > _FINGERPRINT_TOLERANCE:
            raise RuntimeError(
                "the loss was called during a backward pass with a batch that matches none of its "
                f"{len(records)} recorded calls; under torch.utils.checkpoint, keep "
                "preserve_rng_state=True, and call backward() more often"
            )
        return [r for r, distance in zip(records, distances, strict=True) if distance == nearest]


def _get_records(history: Tensor) -> _HistoryRecords:
    records: _HistoryRecords = _records_by_history.setdefault(history, _HistoryRecords())
    return records


def _compute_fingerprint(z: Tensor) -> Tensor:
    """A fixed number of values from all over `z`."""
    index = torch.arange(_FINGERPRINT_SIZE, device=z.device) * (z.numel() - 1)
    return z.detach().reshape(-1)[index // (_FINGERPRINT_SIZE - 1)].float().nan_to_num()
