"""The measurements, each of which runs in a worker process."""

import warnings
from functools import lru_cache, partial

import torch

from bench.cases import Step, make_problem
from bench.implementations import COMPILED, IMPLEMENTATIONS
from bench.jobs import measure_training_step
from bench.timing import MEASUREMENT_SECONDS, measure_seconds, synchronize
from pcgan.gan import Recipe

DEVICE_COPY = "device copy"


def compile_step(case, name, device, tiny):
    """Fills the compilers' on-disk caches."""
    problem = make_problem(case, device)
    if _fits_in_memory(name, problem):
        _make_step(case, name, device, tiny).run(problem.z)
        synchronize(device)


def measure_step(case, name, device, tiny, graphed):
    """The seconds per call of a step that agrees with the reference; None if out of memory."""
    problem = make_problem(case, device)
    if not _fits_in_memory(name, problem):
        return None
    try:
        step = _make_step(case, name, device, tiny)
        if graphed:
            step = _capture_step(step, problem.z)
        if name == DEVICE_COPY:
            step.run(problem.z)
        else:
            problem.check_step(step, IMPLEMENTATIONS[name].tolerance)
        duration = 0 if tiny else MEASUREMENT_SECONDS
        return measure_seconds(partial(step.run, problem.z), device, duration)
    except torch.OutOfMemoryError:
        if name == DEVICE_COPY or not IMPLEMENTATIONS[name].dense_tensor_count:
            raise
        return None


def measure_training(device, tiny, graphed):
    sizes = {"step_count": 6, "row_count": 100} if tiny else {"step_count": 600}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the capture failed|Triton cannot run")
        return measure_training_step(Recipe(cuda_graph=graphed), device, **sizes)


@lru_cache(maxsize=1)
def _make_step(case, name, device, tiny):
    problem = make_problem(case, device)
    if name == DEVICE_COPY:
        source, destination = problem.z.detach(), torch.empty_like(problem.z)
        return Step(lambda _: destination.copy_(source), reset_history=None)
    # Generating code would take most of a tiny run.
    options = {"backend": "aot_eager"} if tiny and name == COMPILED else {}
    return IMPLEMENTATIONS[name].make_step(problem, **options)


def _fits_in_memory(name, problem):
    if name == DEVICE_COPY or not problem.z.is_cuda:
        return True
    torch.cuda.empty_cache()
    free_bytes, _ = torch.cuda.mem_get_info()
    return IMPLEMENTATIONS[name].estimate_bytes(problem) < free_bytes


def _capture_step(step, z):
    """`step` on the batch `z` as a CUDA graph."""
    # A new leaf, because autograd ties a leaf to the stream on which it was first used.
    z = z.detach().requires_grad_()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step.run(z)
        with torch.cuda.graph(graph, stream=stream):
            outputs = step.run(z)
    torch.cuda.synchronize()

    def replay_graph(_):
        graph.replay()
        return outputs

    return Step(replay_graph, step.reset_history)
