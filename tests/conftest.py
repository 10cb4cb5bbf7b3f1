import os
import signal
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

import pcgan

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when triton is first imported
    if find_spec("triton"):
        from triton.runtime.interpreter import interpreter_builder as builder

        # The interpreter spends a quarter of its time on overflow checks that it then ignores.
        builder.options = replace(builder.options, sanitize_overflow=False)

# A shell's background job ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")

TRITON = pytest.param(
    "triton", marks=pytest.mark.skipif(not find_spec("triton"), reason="needs triton")
)


@pytest.fixture(params=["reference", "numba", TRITON])
def backend(request):
    return request.param


@pytest.fixture
def device(backend):
    """Where `backend` runs: on a GPU if it can and there is one."""
    return torch.device("cuda" if backend != "numba" and torch.cuda.is_available() else "cpu")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def table():
    """Three correlated columns in different units."""
    e = np.random.default_rng(0).normal(size=(600, 3))
    return np.stack([e[:, 0], 5 + 0.1 * (e[:, 0] + e[:, 1]), 30 * e[:, 2]], 1).astype(np.float32)


@pytest.fixture
def fit():
    """`pcgan.fit`, small and quiet. Fields of `Recipe` are passed as a dict."""

    def fit_small_model(real, statistics=None, recipe=None, **options):
        recipe = pcgan.gan.Recipe(**{"width": 16, "depth": 2, "batch_size": 64} | (recipe or {}))
        budget = {} if options.get("resume") or "minutes" in options else {"steps": 3}
        options = {"report": False, "quiet": True, "device": "cpu"} | budget | options
        return pcgan.fit(real, statistics, recipe=recipe, **options)

    return fit_small_model
