"""Adam, optionally in the eigenbases of each layer's gradients."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

_EIGENBASIS_INTERVAL = 40  # steps
_GRAM_DECAY = 0.95
_WEIGHT_DECAY = 0.5
_MIN_DENOMINATOR = 1e-10
_MAX_PRECONDITIONED_SIZE = 128  # beyond this, an eigenbasis costs more than it gains


class Optimizer(nn.Module):
    """Adam; with `precondition`, SOAP (Vyas et al. 2024, arXiv 2409.11321) for weight matrices.

    A layer's inputs are strongly correlated, and so are its outputs, so most of Adam's step goes
    into a few directions. SOAP runs Adam on Lᵀ G R, where L and R hold the eigenvectors of the
    running means of G Gᵀ and Gᵀ G.

    `step` touches only tensors on the device, so that a CUDA graph can capture it; whatever needs
    the host is in `prepare_step`. The state is in buffers, whose names are stored in checkpoints.

    Args:
        eps: As in `torch.optim.Adam`, where it damps the updates of gradients below it. None only
            prevents a division by zero.
    """

    step_size: Tensor
    denominator_offset: Tensor

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        betas: Sequence[float],
        precondition: bool,
        decayed_parameters: Sequence[Tensor] = (),
        eps: float | None = None,
    ) -> None:
        super().__init__()
        self.weights = [parameter for parameter in parameters if parameter.requires_grad]
        self.decayed_parameters = list(decayed_parameters)
        self.learning_rate, (self.beta1, self.beta2) = learning_rate, betas
        self.register_buffer("step_size", self.weights[0].new_zeros(()), persistent=False)
        self.eps, offset = eps, self.weights[0].new_full((), _MIN_DENOMINATOR)
        self.register_buffer("denominator_offset", offset, persistent=False)
        self.means: list[Tensor] = []
        self.squares: list[Tensor] = []
        # The weight's index, its axis, the Gram matrix and its eigenvectors.
        self.preconditioners: list[tuple[int, int, Tensor, Tensor]] = []
        for index, weight in enumerate(self.weights):
            if self.beta1:
                self.means.append(self._add_state(f"mean{index}", torch.zeros_like(weight)))
            self.squares.append(self._add_state(f"square{index}", torch.zeros_like(weight)))
            for axis, size in enumerate(weight.shape if precondition and weight.ndim == 2 else ()):
                if 1 < size <= _MAX_PRECONDITIONED_SIZE:
                    gram = self._add_state(f"gram{index}_{axis}", weight.new_zeros(size, size))
                    basis = self._add_state(f"basis{index}_{axis}", weight.new_ones(size).diag())
                    self.preconditioners.append((index, axis, gram, basis))

    def _add_state(self, name: str, tensor: Tensor) -> Tensor:
        self.register_buffer(name, tensor)
        return tensor

    def reset_moments(self) -> None:
        torch._foreach_zero_(self.means + self.squares)

    def prepare_step(self, step: int, rate_factor: float) -> None:
        """The host's work for `step`, counted from 0, at `rate_factor` times the learning rate."""
        rms_correction = (1 - self.beta2 ** (step + 1)) ** 0.5
        bias_correction = rms_correction / (1 - self.beta1 ** (step + 1))
        self.step_size.fill_(rate_factor * self.learning_rate * bias_correction)
        if self.eps is not None:
            self.denominator_offset.fill_(self.eps * rms_correction)
        if step % _EIGENBASIS_INTERVAL != 1:
            return
        for index, axis, gram, basis in self.preconditioners:
            if (trace := gram.trace()).isfinite() and trace > 0:
                ridge = 1e-7 * torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
                new_basis = torch.linalg.eigh(gram / trace + ridge).eigenvectors
                squares = self.squares[index]
                squares.copy_(_rotate_axis(squares, axis, (basis.T @ new_basis).square()))
                basis.copy_(new_basis)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], update_grams: bool) -> None:
        if update_grams:
            for index, axis, gram, _ in self.preconditioners:
                rows = gradients[index].T if axis else gradients[index]
                gram.addmm_(rows, rows.T, beta=_GRAM_DECAY)
        directions = rotated = self._rotate_to_eigenbases(gradients)
        if self.beta1:
            torch._foreach_lerp_(self.means, list(gradients), 1 - self.beta1)
            directions = self._rotate_to_eigenbases(self.means)
        torch._foreach_mul_(self.squares, self.beta2)
        torch._foreach_addcmul_(self.squares, rotated, rotated, 1 - self.beta2)
        denominators = torch._foreach_sqrt(self.squares)
        # `alpha` selects the overload that does not read the tensor on the host.
        torch._foreach_add_(denominators, self.denominator_offset, alpha=1)
        updates = list(torch._foreach_div(directions, denominators))
        for index, axis, _, basis in self.preconditioners:
            updates[index] = _rotate_axis(updates[index], axis, basis.T)
        torch._foreach_mul_(updates, self.step_size)
        torch._foreach_sub_(self.weights, updates)
        for parameter in self.decayed_parameters:
            parameter.mul_(1 - _WEIGHT_DECAY * self.step_size)

    def _rotate_to_eigenbases(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        rotated = list(tensors)
        for index, axis, _, basis in self.preconditioners:
            rotated[index] = _rotate_axis(rotated[index], axis, basis)
        return rotated


def _rotate_axis(matrix: Tensor, axis: int, basis: Tensor) -> Tensor:
    return matrix @ basis if axis else basis.T @ matrix
