"""The scientific programs at their small sizes, where the cost of a call shows most, exported and with `jit`.
Both run in one process, by turns. The last row imports a package into a new process that has NumPy loaded.
"""

import importlib
import subprocess
import sys
import tempfile
from functools import partial
from statistics import geometric_mean

from . import peers
from .agreement import disagreement
from .case import Measurement, Run
from .measure import best_seconds_on_copies, timed
from .report import column, prose, ratio, show_ratio, table
from .runner import run_each_afresh
from .scientific import CASES_AT

TITLE = "Exported functions"
_PROGRAMS = "scaled_gemm normal_matvec lu jacobi_2d floyd_warshall crc_16 mandelbrot great_circle softmax"
CASES = (*_PROGRAMS.split(), "import")
_EXPORTED = Run("plait")
_TURNS, _SECONDS_FOR_A_TURN, _IMPORTS_TIMED = 8, 0.04, 5


def _import_seconds(folder):
    script = "import numpy, time; t = time.perf_counter(); import shipped; print(time.perf_counter() - t)"
    command = [sys.executable, "-c", script]
    return min(float(subprocess.check_output(command, cwd=folder)) for _ in range(_IMPORTS_TIMED))


def measure_row(peer, name):
    plait, case = peers.load(peer), CASES_AT["small"]["scaled_gemm" if name == "import" else name]
    with tempfile.TemporaryDirectory(prefix="plait-benchmarks-") as folder:
        _, exporting = timed(
            partial(plait.export, case.function, *case.arguments(), path=f"{folder}/shipped")
        )
        if name == "import":
            return Measurement(_import_seconds(folder))
        sys.path.insert(0, folder)
        exported = getattr(importlib.import_module("shipped"), name)
    if fault := disagreement(exported(*case.arguments()), case.function(*case.arguments()), case.rtol):
        return Measurement(failure=f"WRONG ANSWER: {fault}")
    steady = case.arguments()
    arguments = case.arguments if case.needs_fresh_arguments else lambda: steady
    functions = exported, plait.jit(case.function, strict=True)
    turns = [
        [best_seconds_on_copies(f, arguments, _SECONDS_FOR_A_TURN) for f in functions] for _ in range(_TURNS)
    ]
    ours, theirs = map(min, zip(*turns))
    return Measurement(ours, first_call_seconds=exporting, jit_seconds=theirs)


def measure(names, peers, time_limit):
    return run_each_afresh(measure_row, {_EXPORTED: names} if "plait" in peers else {}, time_limit)


def section(names, results):
    exported, jit = (
        column(results, _EXPORTED, title="Exported"),
        column(results, _EXPORTED, "jit_seconds", "jit"),
    )
    exporting, speed = (
        column(results, _EXPORTED, "first_call_seconds", "Time to export"),
        ratio(jit, exported),
    )
    yield table("A call", [x for x in names if x != "import"], [jit, exported, speed, exporting])
    mean = show_ratio(geometric_mean(speed.values.values())) if speed.values else None
    yield prose(
        f"By geometric mean an exported function has {mean} the speed of `jit`'s." if mean else "",
        f"Importing a package takes {exported.at('import')}.",
    )
