"""Backend selection where Triton cannot run, and the reference backend that replaces it."""

import subprocess
import sys
import warnings
from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest
import torch

from pcgan_kernels import (
    DIVERGENCES,
    KERNELS,
    ScoreConfig,
    backends,
    compute_loss,
    diagnose_triton,
    reference,
    select_backend,
)
from pcgan_kernels.layout import FRACTION
from tests.kernels.problems import BATCHES, problem, relative_error

CUDA = torch.device("cuda", 0)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def _clear_caches():
    functions = (diagnose_triton, backends._warn_of_fallback)
    for function in functions:
        function.cache_clear()
    yield
    for function in functions:
        function.cache_clear()


@pytest.fixture
def launch(monkeypatch, _clear_caches):
    """The mock of the trial kernel's launch, on a mock of a recent GPU."""
    probe = pytest.importorskip("pcgan_kernels.triton_probe")
    monkeypatch.setattr(probe, "triton", MagicMock())
    monkeypatch.setattr(probe, "torch", MagicMock())
    probe.torch.cuda.get_device_capability.return_value = (9, 0)
    probe.torch.cuda.device = nullcontext
    return probe.triton.jit.return_value.__getitem__.return_value


def assert_fallback(reason):
    with pytest.warns(UserWarning, match=reason) as caught:
        selected = [select_backend("auto", device) for device in (CUDA, CUDA, torch.device("cuda"))]
    assert selected == ["reference"] * 3
    assert len(caught) == 1
    with pytest.raises(ValueError, match=f"cannot run on cuda:0 .*{reason}.*--fused") as error:
        select_backend("triton", CUDA)
    assert "\n" not in str(error.value)


@pytest.mark.filterwarnings("error")
def test_working_triton_is_selected_after_one_launch(launch):
    assert [select_backend(name, CUDA) for name in ("auto", "triton", "auto")] == ["triton"] * 3
    assert launch.call_count == 1


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (RuntimeError("Failed to find C compiler.\nPlease set CC."), "Failed to find C compiler"),
        (subprocess.CalledProcessError(1, ["gcc", "main.c"]), "Python headers"),
    ],
)
def test_a_failed_launch_selects_the_reference(launch, error, reason):
    launch.side_effect = error
    assert_fallback(reason)


def test_an_old_gpu_selects_the_reference_without_a_launch(launch):
    cuda = sys.modules["pcgan_kernels.triton_probe"].torch.cuda
    cuda.get_device_capability.return_value = (6, 1)
    assert_fallback("compute capability 6.1")
    launch.assert_not_called()


@pytest.mark.usefixtures("_clear_caches")
@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (ModuleNotFoundError(name="triton"), "not installed"),
        (OSError("libtriton.so: undefined symbol"), "undefined symbol"),
    ],
)
def test_a_failed_import_selects_the_reference(monkeypatch, error, reason):
    monkeypatch.setattr(backends, "load_backend", MagicMock(side_effect=error))
    assert_fallback(reason)


@pytest.mark.filterwarnings("error")
def test_mps_selects_the_reference():
    assert select_backend("auto", torch.device("mps")) == "reference"
    with pytest.raises(ValueError, match="does not support mps"):
        select_backend("triton", torch.device("mps"))


@pytest.mark.parametrize(("error", "expected"), [(None, 1), (RuntimeError("no compiler"), -1)])
def test_the_first_selection_compiles_as_one_graph(launch, error, expected):
    launch.side_effect = error
    torch.compiler.reset()

    @torch.compile(fullgraph=True, backend="eager")
    def apply_sign(x):
        return x * (1 if select_backend("auto", CUDA) == "triton" else -1)

    with warnings.catch_warnings(action="ignore"):
        assert apply_sign(torch.ones(())) == expected


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
@pytest.mark.usefixtures("_clear_caches")
def test_the_trial_launch_succeeds_on_this_gpu():
    assert diagnose_triton(CUDA) is None


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_the_loss_runs_on_a_gpu_without_a_c_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    program = (
        "import torch, pcgan\n"
        "real = torch.randn(300, 2, device='cuda')\n"
        "match = pcgan.StatisticsLoss.fit(real)\n"
        "print(match.backend, bool(match(real + 1) > 0))\n"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.split() == ["reference", "True"], result.stderr
    assert result.stderr.count("the C compiler failed") == 1


def make_reference_loss(config, dtype=torch.float64, group=None, history=None):
    """A function from a batch of 3 statistics to its loss on a grid of 40 nodes."""
    torch.manual_seed(1)
    grid, target = problem(config, 3, 40, 1 if group is None else 2)
    grid, target = grid.to(DEVICE, dtype), target.to(DEVICE, dtype)
    options = {"group": group, "history": history, "backend": "reference"}
    return lambda z: compute_loss(z, grid, target, config, **options)[0]


def compute_gradient(function, z):
    z = z.detach().requires_grad_()
    return torch.autograd.grad(function(z), z)[0]


def test_autograd_saves_no_kernel_values(monkeypatch):
    row_count = 2000
    loss = make_reference_loss(ScoreConfig(robust=True))
    monkeypatch.setattr(reference, "_CHUNK_ELEMENTS", 3 * 40 * 100)
    z = torch.randn(row_count, 3, device=DEVICE, requires_grad=True)
    saved_sizes = []

    def record_size(tensor):
        saved_sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        loss(z)
    assert 0 < sum(saved_sizes) < 3 * z.numel()  # one copy of the kernel values is 40 × z.numel()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_resident_memory_does_not_grow_with_the_batch():
    program = """
import pathlib, re, torch, pcgan
options = dict(method="paper", bandwidth=0.2, backend="reference")
match = pcgan.StatisticsLoss.fit(torch.randn(10, 100), **options)
for row_count in (200, 1200):
    match(torch.randn(row_count, 100, requires_grad=True)).backward()
    print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
    small, large = map(int, subprocess.check_output([sys.executable, "-c", program]).split())
    assert large - small < 200_000  # KiB; one copy of the extra kernel values is 391,000


TRANSFORMS = {
    "backward": compute_gradient,
    "second derivative": torch.autograd.functional.hessian,
    "func.grad": lambda f, z: torch.func.grad(f)(z),
    "func.hessian": lambda f, z: torch.func.hessian(f)(z),
    "vmap": lambda f, z: compute_gradient(lambda x: torch.vmap(f)(torch.stack([x, -x])).sum(), z),
    "compile": lambda f, z: compute_gradient(
        torch.compile(f, fullgraph=True, backend="aot_eager"), z
    ),
}


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_derivatives_do_not_depend_on_the_chunk_size(name, grouped, monkeypatch):
    group = torch.tensor([0, 1, 1, 0, 1], device=DEVICE) if grouped else None
    loss = make_reference_loss(ScoreConfig(), group=group)
    z = torch.randn(5, 3, dtype=torch.float64, device=DEVICE)
    expected = TRANSFORMS["backward" if name == "compile" else name](loss, z)
    monkeypatch.setattr(reference, "_CHUNK_ELEMENTS", 3 * 40 * 3)
    torch.compiler.reset()
    assert relative_error(TRANSFORMS[name](loss, z), expected) < 1e-12


@pytest.mark.parametrize("robust", [False, True], ids=["paper", "robust"])
@pytest.mark.parametrize("divergence", DIVERGENCES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_float32_grid_is_accurate(kernel, divergence, robust):
    config = ScoreConfig(kernel, divergence, robust=robust)
    actual, expected = (make_reference_loss(config, t) for t in (torch.float32, torch.float64))
    for transform in BATCHES.values():
        z = transform(torch.randn(300, 3, device=DEVICE))
        assert relative_error(actual(z), expected(z)) < 1e-4
        assert relative_error(compute_gradient(actual, z), compute_gradient(expected, z)) < 1e-3


def test_a_float32_grid_creates_no_float64_tensor():
    class RejectFloat64(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            assert getattr(result, "dtype", None) != torch.float64, function
            return result

    loss = make_reference_loss(ScoreConfig(robust=True), torch.float32)
    with RejectFloat64():
        compute_gradient(loss, torch.randn(5, 3, device=DEVICE))


def test_a_float32_history_that_underflows_gives_a_finite_gradient():
    history = torch.zeros(2, 3, 42, device=DEVICE)
    history[1, :, FRACTION] = 1e-43
    group = torch.zeros(9, dtype=torch.int64, device=DEVICE)
    loss = make_reference_loss(ScoreConfig(decay=0.9, robust=True), torch.float32, group, history)
    assert compute_gradient(loss, torch.randn(9, 3, device=DEVICE)).isfinite().all()
