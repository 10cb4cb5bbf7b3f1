"""The command and the software versions that wrote a run."""

import platform
import sys
from importlib import metadata
from typing import Any

_PACKAGES = ("pcgan", "torch", "numpy", "numba", "triton")


def describe_process() -> dict[str, Any]:
    """An entry of `provenance` in `settings.json`. A package that is not installed has None."""
    versions = {name: _get_version(name) for name in _PACKAGES}
    return {
        "command": list(sys.orig_argv),
        "versions": {"python": platform.python_version(), **versions},
        "platform": f"{platform.system()} {platform.machine()}",
    }


def _get_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
