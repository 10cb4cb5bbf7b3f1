"""What the compiled Triton kernels contain, for GPUs that need not be present."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

KERNELS = {"_sort", "_accumulate", "_reduce", "_tabulate", "_differentiate"}
# The depth of the outermost loop over values: inside that over segments, or on its own.
VALUE_LOOP_DEPTH = {"_accumulate": 2, "_tabulate": 1, "_differentiate": 1}
# Integer sums and the counter. No load takes the cache that ignores barriers.
ATOMICS = {
    "_accumulate": (["red.shared.add.u32"], ["red.shared.add.u64"]),
    "_reduce": (["atom.global.gpu.acq_rel.add.u32"],),
}


def test_every_variant_compiles_within_the_limits():
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, Path(__file__).with_name("compile_triton.py")]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    variants = [json.loads(line) for line in process.stdout.splitlines()]

    for target in ("sm_86", "sm_90", "gfx942"):
        keys = [(v["kernel"], v["key"]) for v in variants if v["target"] == target]
        assert {name for name, _ in keys} == KERNELS
        assert len(keys) == len(set(keys)), "the launcher's key does not determine the code"

    for variant in (v for v in variants if v["target"] != "gfx942"):
        assert variant["shared"] <= 48 * 1024, variant
        assert variant["atomics"] in ATOMICS.get(variant["kernel"], ([],)), variant
        is_float64 = variant["key"].startswith("torch.float64")
        if not is_float64:
            assert variant["registers"] <= 96, variant
            assert variant["stack"] == 0, variant
        if depth := VALUE_LOOP_DEPTH.get(variant["kernel"]):
            assert (variant["float64_depth"] >= depth) == is_float64, variant
