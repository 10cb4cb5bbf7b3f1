import pytest
import torch

from pcgan.training.optimizer import Optimizer


@pytest.mark.parametrize("betas", [(0.0, 0.9), (0.9, 0.99)])
@pytest.mark.parametrize(("eps", "gradient_scale"), [(None, 1), (1e-8, 1), (1e-8, 1e-9)])
def test_adam_agrees_with_torch(betas, eps, gradient_scale):
    actual, expected = (torch.ones(3, 2, requires_grad=True) for _ in range(2))
    optimizer = Optimizer([actual], 0.1, betas, precondition=False, eps=eps)
    reference = torch.optim.Adam([expected], 0.1, betas)
    gradients = gradient_scale * torch.randn(5, 3, 2, generator=torch.manual_seed(0))
    for step, gradient in enumerate(gradients):
        optimizer.prepare_step(step, 1)
        optimizer.step([gradient], True)
        expected.grad = gradient
        reference.step()
    torch.testing.assert_close(actual, expected)


def test_soap_is_adam_on_the_singular_vectors_of_a_steady_gradient():
    gradient = torch.randn(3, 3, dtype=torch.float64)
    left, values, right = torch.linalg.svd(gradient)
    weight = torch.zeros_like(gradient, requires_grad=True)
    optimizer = Optimizer([weight], 1, (0.0, 0.5), precondition=True)
    for step in range(2):
        optimizer.prepare_step(step, rate_factor=step)
        optimizer.step([gradient], True)
    carried = (left.T.square() @ gradient.square() @ right.T.square()).diag()
    mean_square = (carried / 4 + values.square() / 2) / (1 - 0.5**2)
    torch.testing.assert_close(-weight, left @ (values / mean_square.sqrt()).diag() @ right)


def test_only_the_decayed_parameters_shrink():
    decayed, other = (torch.ones(2, requires_grad=True) for _ in range(2))
    optimizer = Optimizer([decayed, other], 0.1, (0.0, 0.0), False, decayed_parameters=[decayed])
    optimizer.prepare_step(0, 1)
    optimizer.step([torch.zeros(2)] * 2, True)
    assert (decayed.tolist(), other.tolist()) == (pytest.approx([0.95] * 2), [1, 1])
