"""Compiles variants of the Triton kernels for several GPUs, and needs none of them.

    python tests/kernels/compile_triton.py [--all] [TARGET ...]

Run it without the interpreter. It calls the stages with each of their tiles, and has Triton compile
each launch for the arguments it was given. It prints a line of JSON per variant. Without `--all`,
the first target gets every option and tile size at least once, and the others the default method.
"""

import argparse
import itertools
import json
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from pcgan_kernels import DIVERGENCES, KERNELS, ScoreConfig, layout, triton_backend
from pcgan_kernels.triton_backend import accumulate, dispatch, launcher
from pcgan_kernels.triton_backend.tiles import Shape

TARGETS = {
    "sm_90": GPUTarget("cuda", 90, 32),
    "sm_86": GPUTarget("cuda", 86, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}
# B, S, G and C. Triton would specialise on sizes of 1 and multiples of 16.
SMALL, PAPER, TALL, LARGE = (
    (1, 1, 16, 1),
    (256, 101, 501, 3),
    (2**17, 3, 128, 1),
    (4096, 1024, 128, 1),
)
DEFAULT_CASES = [(torch.float32, ScoreConfig(robust=True), [PAPER, (4096, 16, 128, 1)])]
COVERING_CASES = [
    (torch.float32, ScoreConfig(robust=True), [SMALL, PAPER, TALL, LARGE]),
    (torch.float32, ScoreConfig(), [PAPER, LARGE]),
    (torch.float32, ScoreConfig("cosine", "jd", robust=True), [PAPER]),
    (torch.float32, ScoreConfig("uniform", "tv"), [PAPER]),
    (torch.float64, ScoreConfig(), [PAPER, (4096, 1, 501, 1)]),
    (torch.float64, ScoreConfig("triweight", robust=True), [PAPER]),
]
ALL_CASES = [
    (dtype, ScoreConfig(kernel, divergence, robust=robust), [SMALL, PAPER, TALL, LARGE])
    for dtype, kernel, divergence, robust in itertools.product(
        (torch.float32, torch.float64), KERNELS, DIVERGENCES, (False, True)
    )
]


def call_stages(dtype, config, shape):
    sample_count, statistic_count, node_count, group_count = shape
    z = torch.empty(sample_count, statistic_count, dtype=dtype)
    grid = torch.empty(statistic_count, layout.COLUMNS, dtype=torch.float64)
    target = grid.new_empty(group_count, statistic_count, node_count)
    history = group = None
    if group_count > 1:
        history = grid.new_empty(group_count, statistic_count, node_count + 2)
        group = torch.empty(sample_count, dtype=torch.int64)
    result = triton_backend.compute_loss(z, grid, target, config, history, group, None)
    triton_backend.compute_gradient(
        z, grid, config, group, result.slope, result.weights, result.loss
    )


def run_with_all_tiles(self, variant, shape, *arguments):
    candidates = self.list_tiles(Shape(*shape), variant[1])
    return [self.function(tiles, *arguments) for tiles in candidates][-1]


def compile_variants(target_name, cases):
    """Each compiled kernel, and the key under which the launcher would look it up."""
    target, variants = TARGETS[target_name], {}

    def compile_kernel(kernel, program_count, tiles, arguments, constants):
        options = launcher.get_compiler_options(tiles)
        compiled = kernel.warmup(*arguments, *constants, grid=(program_count,), **options)
        settings = [c for c in constants if not isinstance(c, tuple)]
        key = f"{arguments[0].dtype} {tuple(tiles)} {settings} {hash(constants):x}"
        variants.setdefault(compiled.hash, (compiled, key))

    launcher.VENDOR, launcher.launch_kernel = target.backend, compile_kernel
    accumulate.USE_SHARED_MEMORY = target.backend == "cuda"
    dispatch.Dispatcher.__call__ = run_with_all_tiles
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: target_name,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: target,
        )
    )
    for dtype, config, shapes in cases:
        for shape in shapes:
            call_stages(dtype, config, shape)
    return variants.values()


def find_float64_depth(ptx):
    """The depth of the innermost loop that holds a float64 instruction; -1 if there is none."""
    depths = [-1]
    for block in re.split(r"^(?:\$L__BB\w+:|// %bb\.\d+:)", ptx, flags=re.M):
        if re.search(r"^\s+(@\S+\s+)?[a-z][\w.]*\.f64", block, re.M):
            loop = re.search(r"(?:Loop Header:|in Loop: Header=\w+) Depth=(\d+)", block)
            depths.append(int(loop[1]) if loop else 0)
    return max(depths)


def describe_code(compiled):
    if "cubin" not in compiled.asm:
        return {}
    with tempfile.TemporaryDirectory() as directory:
        cubin = Path(directory, "kernel.cubin")
        cubin.write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin]
        usage = subprocess.check_output(command, text=True)
    registers, stack, shared = map(
        int, re.search(r"REG:(\d+) STACK:(\d+) SHARED:(\d+)", usage).groups()
    )
    ptx = compiled.asm["ptx"]
    return {
        "registers": registers,
        "stack": stack,
        "shared": shared + compiled.metadata.shared,
        "float64_depth": find_float64_depth(ptx),
        "atomics": sorted(set(re.findall(r"\b(?:atom|red)\.\S+|\bld\.global\S*\.nc\b", ptx))),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    parser.add_argument("--all", action="store_true")
    options = parser.parse_args()
    for index, name in enumerate(options.targets):
        cases = ALL_CASES if options.all else DEFAULT_CASES if index else COVERING_CASES
        for compiled, key in compile_variants(name, cases):
            variant = {"target": name, "kernel": compiled.name, "key": key}
            print(json.dumps(variant | describe_code(compiled)), flush=True)
