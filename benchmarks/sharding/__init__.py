"""Each rank has one thread. The mpi4py versions are written by hand around the same
compiled kernels. [Sharding](sharding.md#scaling-to-512-ranks) has a model of larger jobs.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ..case import Measurement, Run
from ..report import column, prose, ratio, table

TITLE = "Sharding"
CASES = ("mlp_step", "stencil_steps", "sharded_arrays")
_ONE, _TWO, _BY_HAND = Run("plait", "1 rank"), Run("plait", "2 ranks"), Run("mpi4py", "2 ranks")


def _job(ranks, name, time_limit):
    """`{peer: Measurement}`"""
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [launcher, "-n", str(ranks), sys.executable, "-m", f"{__name__}.ranks", name]
    with tempfile.TemporaryDirectory(prefix="plait-benchmarks-") as cache:
        settings = {
            "PLAIT_CACHE_DIR": cache,
            "PLAIT_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "MPIEXEC_TIMEOUT": str(max(round(time_limit), 1)),
        }
        root = Path(__file__).parents[2]
        job = subprocess.run(command, env=os.environ | settings, cwd=root, capture_output=True, text=True)
    if job.returncode:
        errors = [line for line in job.stderr.splitlines() if "Error" in line or "TIMED OUT" in line]
        raise OSError(errors[-1] if errors else f"mpiexec exited with code {job.returncode}")
    return {peer: Measurement(**fields) for peer, fields in json.loads(job.stdout.splitlines()[-1]).items()}


def measure(names, peers, time_limit):
    """mpi4py is the reference, so it runs whatever `peers` has."""
    results = {_ONE: {}, _TWO: {}, _BY_HAND: {}}
    for name in names:
        for ranks, runs in ((1, [_ONE]), (2, [_TWO, _BY_HAND])):
            try:
                measured = _job(ranks, name, time_limit)
            except (OSError, ValueError, IndexError) as error:
                measured = {run.peer: Measurement(failure=str(error)) for run in runs}
            for run in runs:
                results[run][name] = measured.get(run.peer, Measurement())
    return results


def section(names, results):
    one, two = (column(results, run, title=run.mode) for run in (_ONE, _TWO))
    by_hand = column(results, _BY_HAND, title="mpi4py, 2 ranks")
    yield table("", names, [one, two, by_hand, ratio(one, two), ratio(by_hand, two).titled("mpi4py / Plait")])
    one, two = (column(results, run, "later_call_peak_bytes").at("sharded_arrays") for run in (_ONE, _TWO))
    yield prose(
        f"A rank that makes two arrays from blocks and computes a third peaks at {one} alone, and at {two} "
        "as one of two."
    )
