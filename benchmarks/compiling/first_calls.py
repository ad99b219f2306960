"""Times an import or a first call, in a process that has compiled only a one-line function."""

import math
import re
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

from .. import peers
from ..case import Measurement
from ..measure import timed, with_peak_bytes
from . import straight_line, transformer

IMPORT, TRAINING_STEP = "import", "transformer_12"
_IMPORTS_TIMED = 5


def kernel_counts(function, *arguments):
    """How many kernels and matmuls a program launches, and how many kernels it has code for."""
    explanation = peers.load("plait").explain(function, *arguments)
    return len(explanation.kernels), len(re.findall(r"(?m)^define .*@\"?kernel", explanation.stage("llvm")))


def _import(peer):
    script = f"import numpy, time; t = time.perf_counter(); import {peer}; print(time.perf_counter() - t)"
    command = [sys.executable, "-c", script]
    return Measurement(min(float(subprocess.check_output(command)) for _ in range(_IMPORTS_TIMED)))


def _first_call(call, expected):
    (answer, seconds), peak = with_peak_bytes(partial(timed, call))
    if not math.isclose(answer, expected, rel_tol=1e-4):
        return Measurement(failure=f"WRONG ANSWER: {float(answer)} where NumPy gives {float(expected)}")
    return Measurement(first_call_seconds=seconds, first_call_peak_bytes=peak)


def _transformer(peer, layers, is_counted):
    weights, _, _, *batch = arguments = transformer.arguments(layers)
    step = transformer.step_in_jax() if peer == "jax" else transformer.step_in_plait()
    measurement = _first_call(partial(step, *arguments), transformer.loss_in(np)(weights, *batch))
    if is_counted:
        measurement.launches, measurement.distinct_kernels = kernel_counts(step, *arguments)
    return measurement


def _straight_line(statements):
    with tempfile.TemporaryDirectory(prefix="plait-benchmarks-") as folder:
        program = straight_line.function(statements, folder)
        call = partial(peers.load("plait").jit(program, strict=True), *straight_line.arguments())
        return _first_call(call, program(*straight_line.arguments()))


def measure_row(peer, name):
    if name == IMPORT:
        return _import(peer)
    peers.start_up(peer)()
    program, _, size = name.rpartition("_")
    if program == "transformer":
        return _transformer(peer, int(size), is_counted=(peer, name) == ("plait", TRAINING_STEP))
    return _straight_line(int(size))
