"""Increments that are linear in their weights, for inputs and outputs of unit scale."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, combinations_with_replacement
from typing import Self

import torch
from torch import Tensor, nn

from pcgan.dynamics.integrators import integrate_rk4
from pcgan.serialization import FittedModule, State, stored_as


class Basis(FittedModule, ABC):
    """`compute_features(u) @ weight`."""

    weight: Tensor = stored_as("weight")

    def __init__(self, weight: Tensor, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        # With the strides that it has after loading, since they affect rounding.
        self.weight = nn.Parameter(weight.clone(memory_format=torch.contiguous_format), False)

    @abstractmethod
    def compute_features(self, u: Tensor) -> Tensor: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def select_features(self, weight: Tensor) -> Self:
        """The basis of the first `len(weight)` features, with those weights."""

    def forward(self, u: Tensor) -> Tensor:
        return self.compute_features(u) @ self.weight


class Polynomial(Basis):
    """Monomials of the inputs. `factors` is a result of `list_monomials`."""

    factors: Tensor = stored_as("factors")

    def __init__(self, weight: Tensor, **buffers: Tensor) -> None:
        super().__init__(weight, **buffers)
        self.max_exponent = int(self.factors.max()) // weight.shape[1]

    def compute_features(self, u: Tensor) -> Tensor:
        columns = u.T.contiguous()
        powers = [torch.ones_like(columns), *accumulate([columns] * self.max_exponent, torch.mul)]
        table = torch.cat(powers)
        features, *others = (table.index_select(0, indices) for indices in self.factors)
        for other in others:
            features = features * other
        return features.T

    def select_features(self, weight: Tensor) -> Self:
        return type(self)(weight, factors=self.factors[:, : len(weight)])

    def describe(self) -> str:
        return f"a polynomial of degree {int((self.factors // self.weight.shape[1]).sum(0).max())}"


class Velocity(Polynomial):
    """A polynomial velocity, which the Runge–Kutta method integrates over one step."""

    offset: Tensor = stored_as("offset")  # the monomials are those of u + offset
    output_to_input: Tensor = stored_as("output_to_input")  # the ratio of their scales
    substep_count: Tensor = stored_as("substep_count")

    def forward(self, u: Tensor) -> Tensor:
        start, ratio, weight = u + self.offset, self.output_to_input, self.weight

        def compute_velocity(increment: Tensor) -> Tensor:
            return self.compute_features(start.addcmul(increment, ratio)) @ weight

        return integrate_rk4(compute_velocity, torch.zeros_like(u), 1, int(self.substep_count))

    def describe(self) -> str:
        return f"a polynomial velocity of {int(self.weight.count_nonzero())} terms"


class RadialBasis(Basis):
    """A constant, the inputs, and Gaussians exp(−|u / width − center|²)."""

    centers: Tensor = stored_as("centers")
    width: Tensor = stored_as("width")

    def compute_features(self, u: Tensor) -> Tensor:
        v = u / self.width
        squared_norms = v.square().sum(1, keepdim=True) + self.centers.square().sum(1)
        gaussians = squared_norms.addmm(v, self.centers.T, beta=-1, alpha=2).exp_()
        return torch.cat([torch.ones_like(u[:, :1]), u, gaussians], 1)

    def select_features(self, weight: Tensor) -> Self:
        center_count = len(weight) - weight.shape[1] - 1
        return type(self)(weight, centers=self.centers[:center_count], width=self.width)

    def describe(self) -> str:
        return f"a radial basis of {len(self.centers)} Gaussians"


def restore_basis(tensors: State) -> Basis:
    if "centers" in tensors:
        return RadialBasis.from_tensors(tensors)
    return (Velocity if "substep_count" in tensors else Polynomial).from_tensors(tensors)


def list_monomials(columns: Sequence[int], degree: int, dimension: int) -> Tensor:
    """The monomials of `columns` up to `degree`, in order of degree, as `[factors, monomials]`.

    The factor uᵢᵏ is stored as k · dimension + i, so 0 is the constant 1.

    >>> list_monomials([0, 1], 2, dimension=2).T.tolist()
    [[0, 0], [2, 0], [3, 0], [4, 0], [2, 3], [5, 0]]
    """
    factor_count, monomials = min(degree, len(columns)), []
    for total in range(degree + 1):
        for variables in combinations_with_replacement(columns, total):
            factors = [power * dimension + i for i, power in Counter(variables).items()]
            monomials.append(factors + [0] * (factor_count - len(factors)))
    return torch.tensor(monomials).T
