"""The moving average of a generator's weights."""

import copy

import torch
from torch import Tensor, nn

from pcgan.serialization import FittedModule, StoredModule, stored_as


class EMA(StoredModule):
    """`module` is a copy of `source` whose weights average over `fraction` of the steps so far."""

    module: nn.Module = stored_as("module")
    update_weight: Tensor

    def __init__(self, source: nn.Module, fraction: float, module: nn.Module | None = None) -> None:
        super().__init__()
        constants = {id(m): m for m in source.modules() if isinstance(m, FittedModule)}
        module = copy.deepcopy(source, constants).eval() if module is None else module
        self.module, self.fraction = module, fraction
        pairs = zip(module.parameters(), source.parameters(), strict=True)
        self._parameter_pairs = [pair for pair in pairs if pair[1].requires_grad]
        state = source.state_dict(keep_vars=True)
        self._buffer_pairs = [  # such as batch norm's running statistics
            (buffer, state[name])
            for name, buffer in module.named_buffers()
            if state.get(name, buffer) is not buffer and not isinstance(source, FittedModule)
        ]
        device = next(source.parameters()).device
        self.register_buffer("update_weight", torch.ones((), device=device), persistent=False)

    def prepare_step(self, step: int) -> None:
        self.update_weight.fill_(1 / (1 + self.fraction * step))

    @torch.no_grad()
    def step(self) -> None:
        for average, parameter in self._parameter_pairs:
            average.lerp_(parameter, self.update_weight)
        for buffer, source_buffer in self._buffer_pairs:
            buffer.copy_(source_buffer)
