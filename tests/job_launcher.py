"""Runs a function of a test module, or a script, on real ranks."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
ROOT = Path(__file__).parents[1]
SECONDS = 90


def launch(ranks, *arguments, **environment):
    if MPIEXEC is None or not importlib.util.find_spec("mpi4py"):
        pytest.skip("there is no mpiexec, or no mpi4py")
    folders = ("tests", "tests/mesh", "tests/gpu", "tests/keras_backend", "examples")
    path = os.pathsep.join(str(ROOT / folder) for folder in ("src", *folders))
    environment = os.environ | {"MPIEXEC_TIMEOUT": str(SECONDS), "PYTHONPATH": path} | environment
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
    job = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=SECONDS + 10)
    assert "TIMED OUT" not in job.stdout + job.stderr, f"the job hung:\n{job.stderr}"
    return job


def call_on_ranks(ranks, function, *arguments, **environment):
    module = Path(function.__code__.co_filename).stem
    code = f"import sys, {module}; {module}.{function.__name__}(*sys.argv[1:])"
    return launch(ranks, "-c", code, *arguments, **environment)


def assert_succeeds(job):
    assert job.returncode == 0, job.stdout + job.stderr


def rank_and_size():
    from mpi4py import MPI  # importing it starts MPI, which the test process itself must not do

    return MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
