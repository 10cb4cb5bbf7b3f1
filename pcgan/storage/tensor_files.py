"""Safetensors files with JSON metadata and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from pcgan.data.files import replace_atomically
from pcgan.errors import InputError
from pcgan.storage.migration import FORMAT


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
    # Copies, because safetensors rejects tensors that share memory.
    copies = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
    notes = json.dumps({"format": FORMAT, **metadata, "crc32": _compute_checksum(copies)})
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(copies, {"notes": notes}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    message = f"{path} is missing or damaged; restore it from a copy, or start a new run"
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            metadata = dict(json.loads(file.metadata()["notes"]))
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(message) from error
    if "crc32" in metadata and metadata["crc32"] != _compute_checksum(tensors):
        raise InputError(message)
    return tensors, metadata


def _compute_checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for key in sorted(tensors):
        if (tensor := tensors[key]).numel():
            values = tensor.new_empty(tensor.numel()).copy_(tensor.flatten())  # with a stride of 1
            checksum = zlib.crc32(values.view(torch.uint8).numpy().data, checksum)
    return checksum
