"""pcgan and its peers, with the accuracy and memory that the sweeps expect of each."""

import copy
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

import torch

from bench import peers
from bench.cases import Step

PCGAN, EAGER, COMPILED = "pcgan", "Eager PyTorch", "`torch.compile`"


class Implementation(NamedTuple):
    make_step: Callable
    dense_tensor_count: int = 0  # float32 tensors of B × S × G that it may hold at once
    package: str | None = None  # an optional dependency; such a peer has only the paper's formula
    tolerance: float = 1e-2  # plain float32 loses digits near a compact kernel's edge
    compiles_per_case: bool = True  # so that the first call in a case cannot be timed

    def supports_case(self, case):
        return self.package is None or (case.uses_paper_formula and bool(find_spec(self.package)))

    def estimate_bytes(self, problem):
        return self.dense_tensor_count * 4 * len(problem.z) * problem.match.target[0].numel()


def make_pcgan_step(problem):
    match, condition = copy.deepcopy(problem.match), problem.condition
    assert match.backend != "reference", "the fused kernels cannot run on this device"

    def run_step(z):
        loss = match(z, condition)
        return loss.detach(), torch.autograd.grad(loss, z)[0]

    return Step(run_step, lambda: match.load_state_dict(problem.match.state_dict()))


IMPLEMENTATIONS = {
    PCGAN: Implementation(make_pcgan_step, tolerance=1e-4),
    EAGER: Implementation(peers.make_eager_step, dense_tensor_count=7, compiles_per_case=False),
    COMPILED: Implementation(peers.make_compiled_step, dense_tensor_count=1),
    "KeOps": Implementation(peers.make_keops_step, package="pykeops", compiles_per_case=False),
    "JAX": Implementation(peers.make_jax_step, dense_tensor_count=3, package="jax"),
}
