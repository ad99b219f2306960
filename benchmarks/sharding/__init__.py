"""Sharded programs on 1 and 2 ranks of one thread, against mpi4py written by hand around compiled kernels."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ..case import Measurement, Run
from ..report import column, ratio, table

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
            except OSError as error:
                measured = {run.peer: Measurement(failure=str(error)) for run in runs}
            for run in runs:
                results[run][name] = measured.get(run.peer, Measurement())
    return results


def tables(names, results):
    one, two, by_hand = times = [column(results, run) for run in (_ONE, _TWO, _BY_HAND)]
    timed = [name for name in names if name != "sharded_arrays"]
    yield table("Time, with one thread a rank", timed, [*times, ratio(one, two), ratio(by_hand, two)])

    one, two = peaks = [column(results, run, "later_call_peak_bytes") for run in (_ONE, _TWO)]
    yield table(
        "Peak memory of a rank that makes two arrays from blocks and computes a third",
        [name for name in names if name not in timed],
        [*peaks, ratio(one, two)],
    )

    if timed:
        from .scaling import scaling_table  # the other suites start without Plait

        yield scaling_table()
