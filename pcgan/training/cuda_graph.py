"""A training step as a CUDA graph, which replays all its kernels in one launch."""

import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import torch

from pcgan.errors import format_error

_WARMUP_STEPS = 3


class CUDAGraphRunner:
    """Runs `step(apply_regularization)`: eagerly at first, then as one graph per argument value.

    A replay does not run the Python code of `step`, so that code must have no state.
    If a capture fails, that step and all later ones run eagerly.
    """

    def __init__(self, step: Callable[[bool], None]) -> None:
        self.step = step
        self.graphs: dict[bool, torch.cuda.CUDAGraph] = {}
        self.call_counts: Counter[bool] = Counter()
        self.stream = torch.cuda.Stream()
        self.capture_failed = False

    def __call__(self, apply_regularization: bool) -> None:
        self.call_counts[apply_regularization] += 1
        warmed_up = self.call_counts[apply_regularization] > _WARMUP_STEPS
        if warmed_up and not self.capture_failed and apply_regularization not in self.graphs:
            self._capture_step(apply_regularization)
        if self.capture_failed:
            self.step(apply_regularization)
        elif warmed_up:
            self.graphs[apply_regularization].replay()
        else:
            self._run_warmup_step(apply_regularization)

    def _run_warmup_step(self, apply_regularization: bool) -> None:
        """An eager step on the capture stream, for which libraries allocate their workspaces."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.step(apply_regularization)
        torch.cuda.current_stream().wait_stream(self.stream)

    def _capture_step(self, apply_regularization: bool) -> None:
        """Records the step's kernels without running them, so a failure changes no tensor."""
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        device_index = torch.cuda.current_device()
        cuda_generator = torch.cuda.default_generators[device_index]
        cuda_rng_state, cpu_rng_state = cuda_generator.clone_state(), torch.get_rng_state()
        try:
            # `torch.cuda.graph` does not restore the current stream after an invalid capture.
            with torch.cuda.stream(self.stream), torch.cuda.graph(graph, pool, self.stream):
                self.step(apply_regularization)
        except Exception as error:
            self.capture_failed = True
            self.graphs.clear()
            graph.reset()
            _release_pool(device_index, pool)
            # An invalid capture leaves the generator's state in capture mode, so it is replaced.
            cuda_generator.graphsafe_set_state(cuda_rng_state)
            torch.set_rng_state(cpu_rng_state)
            # Ending an invalid capture raises again; the step's own error is then the context.
            cause = error.__context__ if isinstance(error.__context__, RuntimeError) else error
            warnings.warn(
                f"the capture failed, so training continues without a CUDA graph "
                f"({format_error(cause)[:160]}); a step must not synchronise, "
                "as .item() and boolean indexing do",
                stacklevel=3,
            )
        else:
            self.graphs[apply_regularization] = graph


def _release_pool(device_index: int, pool: tuple[int, int]) -> None:
    """Ends the allocator's capture mode, in which some releases of torch leave it on failure."""
    with suppress(RuntimeError):  # raised by the first call if torch has already ended it
        torch._C._cuda_endAllocateToPool(device_index, pool)
        torch._C._cuda_releasePool(device_index, pool)
