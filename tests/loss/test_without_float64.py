"""The losses on a simulated MPS device, which rejects float64."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

from pcgan import StatisticsLoss, kde
from pcgan.loss import CovarianceLoss, GradientBalancer, MMDLoss, SlicedWassersteinLoss
from tests.kernels.problems import relative_error
from tests.loss.helpers import compute_loss_and_gradient

CPU, MPS = torch.device("cpu"), torch.device("mps")


class SimulatedMPS(TorchFunctionMode):
    """Computes on the CPU, but tracks which tensors would be on MPS and enforces its rules."""

    def __init__(self):
        super().__init__()
        self.on_mps = WeakIdKeyDictionary()

    def __torch_function__(self, function, types, arguments=(), options=None):
        leaves = tree_leaves((arguments, options))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        is_mps = any(tensor in self.on_mps for tensor in tensors)
        if is_mps and function == torch.Tensor.device.__get__:
            return MPS
        if is_mps and function == torch.Tensor.is_cpu.__get__:
            return False
        if function is torch._C._nn._parse_to or function is torch.device:
            return function(*arguments, **(options or {}))

        devices = [leaf for leaf in leaves if isinstance(leaf, torch.device)]
        if function is torch.Tensor.cpu:
            devices = [CPU]
        elif function is torch.Tensor.to and len(tensors) == 2:
            devices = [MPS if tensors[1] in self.on_mps else CPU]
        elif is_mps and not devices and function.__name__ not in ("copy_", "__getitem__", "grad"):
            assert all(t in self.on_mps or t.ndim == 0 for t in tensors), (
                f"{function} mixes devices"
            )
        arguments, options = tree_map(
            lambda leaf: CPU if isinstance(leaf, torch.device) else leaf, (arguments, options or {})
        )
        result = function(*arguments, **options)
        if (
            devices
            and tensors
            and result is tensors[0]
            and (result in self.on_mps) != (MPS in devices)
        ):
            result = result.clone()
        if MPS in devices or (is_mps and not devices):
            for tensor in filter(torch.is_tensor, tree_leaves(result)):
                if tensor.dtype == torch.float64:
                    raise TypeError(f"{function} creates a float64 tensor on MPS")
                self.on_mps[tensor] = True
        return result


def draw_data(row_count):
    real, labels = torch.randn(row_count, 3), torch.arange(row_count) % 4
    real[::3, 0] = -999
    return real, labels


OPTIONS = {
    "plain": lambda labels: {},
    "paper": lambda labels: {"method": "paper", "bandwidth": torch.ones_like(labels[:3]) * 20},
    "conditional-joint": lambda labels: {"condition": labels, "joint": True},
    "weighted": lambda labels: {"sample_weight": labels, "statistic_weight": {"columns[1]": 2}},
}


def test_the_simulation_rejects_float64_and_mixed_devices():
    with SimulatedMPS():
        with pytest.raises(TypeError, match="float64"):
            torch.ones(2).double().to(MPS)
        with pytest.raises(TypeError, match="float64"):
            torch.ones(2, device=MPS).double()
        with pytest.raises(AssertionError, match="mixes devices"):
            torch.ones(2, device=MPS) + torch.ones(2)


@pytest.mark.parametrize("make_options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("fit_device", [CPU, MPS], ids=str)
def test_the_loss_equals_the_cpus(fit_device, make_options):
    real, labels = draw_data(400)
    condition = labels[:64] if "condition" in make_options(labels) else None
    on_cpu = StatisticsLoss.fit(real, **make_options(labels))
    expected = compute_loss_and_gradient(on_cpu, real[:64] + 0.3, condition)
    with SimulatedMPS():
        match = StatisticsLoss.fit(real.to(fit_device), **make_options(labels.to(fit_device)))
        assert match.grid.device == fit_device
        match.to(MPS)
        assert {t.dtype for t in match.buffers()} == {torch.float32, torch.int64}
        condition = None if condition is None else condition.to(MPS)
        loss, gradient = compute_loss_and_gradient(match, (real[:64] + 0.3).to(MPS), condition)
        assert match.backend == "reference"
        actual = loss.cpu(), gradient.cpu()
        match.cpu()
    assert max(map(relative_error, actual, expected)) < 1e-3
    # It also compares the dtypes.
    torch.testing.assert_close(
        match.state_dict(), on_cpu.state_dict(), rtol=1e-3, atol=1e-5, equal_nan=True
    )


def test_float64_arrays_and_states_are_accepted():
    real, labels = draw_data(400)
    on_cpu = StatisticsLoss.fit(real, condition=labels).eval()
    batch, condition = real[:64].double().numpy(), labels[:64].numpy()
    with SimulatedMPS():
        match = StatisticsLoss.fit(real.to(MPS) + 1, condition=labels.numpy()).eval()
        match.load_state_dict(on_cpu.state_dict())
        actual = match(batch, condition).cpu()
    assert relative_error(actual, on_cpu(batch, condition)) < 1e-3


@pytest.mark.parametrize(
    "compute_value",
    [
        lambda real, x: kde(x, [-4, -3], 4, 33, real.std(0)).square().sum(),
        lambda real, x: MMDLoss.fit(real)(x, real[:32]),
        lambda real, x: MMDLoss.fit(real, method="paper", batch_size=32)(x, real[:32]),
        lambda real, x: SlicedWassersteinLoss.fit(real, directions="axes")(x),
        lambda real, x: CovarianceLoss.fit(real)(x),
        lambda real, x: GradientBalancer()(x.sum(), x.square().sum(), inputs=x),
    ],
    ids=["kde", "mmd", "paper mmd", "sliced", "covariance", "balancer"],
)
def test_the_other_functions_equal_the_cpus(compute_value):
    real, x = torch.randn(200, 2), 1 + 2 * torch.randn(32, 2, requires_grad=True)
    with SimulatedMPS():
        actual = compute_value(real.to(MPS), x.to(MPS)).cpu()
    assert relative_error(actual, compute_value(real, x)) < 1e-3
