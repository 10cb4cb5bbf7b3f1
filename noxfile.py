"""The project's tasks. They all run in the current environment, so torch is installed once."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "types", "tests"]


def run_module(session, *arguments):
    session.run(sys.executable, "-m", *arguments, *session.posargs)


@nox.session
def tests(session):
    """The test suite and the docs' examples; on the GPU too, if there is one."""
    run_module(session, "pytest")


@nox.session
def lint(session):
    """ruff on all code."""
    run_module(session, "ruff", "check")
    run_module(session, "ruff", "format", "--check")


@nox.session
def types(session):
    """Strict mypy on the source."""
    run_module(session, "mypy")


@nox.session
def bench(session):
    """CPU speed and memory against the peers, in under 5 minutes; on a GPU, run `bench.gpu`."""
    run_module(session, "pytest", "bench", "-q")


@nox.session
def quality(session):
    """The trainer's quality on real data; slow. Pass its options after `--`."""
    run_module(session, "bench.quality")


@nox.session
def scaling(session):
    """Each feature's time and memory at three sizes; slow."""
    run_module(session, "bench.scaling")


@nox.session
def dynamics(session):
    """The accuracy of interpolation and flow maps; slow."""
    run_module(session, "bench.dynamics")


@nox.session
def wheel(session):
    """Installs the last commit from a wheel and from a git URL, and runs the main job from each."""
    pip = (sys.executable, "-m", "pip", "--quiet")
    repository = f"git+{Path.cwd().as_uri()}"
    with TemporaryDirectory() as directory:
        session.run(*pip, "wheel", "--no-deps", "--wheel-dir", directory, repository)
        for name, source in {
            "wheel": next(Path(directory).glob("*.whl")),
            "git": repository,
        }.items():
            site = Path(directory, name, "site")
            session.run(*pip, "install", "--no-deps", "--target", site, source)
            with session.chdir(site.parent):
                run_main_job(session, site)


def run_main_job(session, site):
    """Trains and samples from the install in `site`, read-only and without Triton."""
    (site / "sitecustomize.py").write_text("import sys; sys.modules['triton'] = None")
    # Files at the paths of Numba's cache directories block it for root too, unlike chmod.
    blocked = site / "pcgan_kernels" / "numba_backend" / "__pycache__"
    shutil.rmtree(blocked)
    blocked.touch()
    environment = {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(blocked)}
    for arguments in (
        ["-c", f"import pcgan; assert pcgan.__file__.startswith({str(site)!r})"],
        [site / "bin" / "pcgan", "train", "--fused", "--steps", "50", "--out", "run"],
        ["-m", "pcgan", "sample", "run", "-n", "100", "-o", "fake.npy"],
    ):
        session.run(sys.executable, *arguments, env=environment)
