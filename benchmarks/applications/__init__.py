"""Whole programs with `plait.jit` on their `main`, against the same programs left alone."""

import logging
import warnings
from functools import cache, partial

import numpy as np

from .. import peers
from ..case import Case, Run
from ..gradients import gradient_error
from ..report import Column, column, ratio, table
from .catalogue import APPLICATIONS
from .hand_overs import STEPS

__all__ = ["CASES", "RUNS", "applies", "gradient_error", "implementation", "tables"]

# No program changes its arguments, so every call can take the same ones.
CASES = {
    name: Case(program.function, partial(program.arguments, large=True), program.rtol)
    for name, program in APPLICATIONS.items()
}
RUNS = [Run("numpy"), Run("plait"), Run("numba"), Run("plait", "strict"), Run("plait", "gradient")]


@cache
def _has_gradient(name):
    """Whether it makes a real scalar of a first argument that is an array of floats."""
    program = APPLICATIONS[name]
    first, *_ = arguments = program.arguments()
    is_real = isinstance(first, np.ndarray) and first.dtype.kind == "f"
    with warnings.catch_warnings(action="ignore"):
        return is_real and isinstance(program.function(*arguments), float)


def applies(run, name):
    if name.startswith("handing_"):
        return run in RUNS[:2]
    return run.mode != "gradient" or _has_gradient(name)


def implementation(run, case):
    if run.peer == "numpy":
        return case.function
    if run.peer == "numba":
        return peers.njit_with_helpers(case.function)
    plait = peers.load("plait")
    if run.mode == "gradient":
        return plait.grad(case.function)
    return plait.jit(case.function, strict=run.mode == "strict")


def _verdicts(results, run, title, names):
    if run not in results:
        return None
    verdicts = {name: not results[run][name].failure for name in names if name in results[run]}
    return Column(title, verdicts, lambda works: "yes" if works else "no")


def _per_step(times):
    return times and times._replace(values={name: seconds / STEPS for name, seconds in times.values.items()})


def tables(names, results):
    python, plait, numba, strict, gradient = RUNS
    plain, compiled = column(results, python, title="python"), column(results, plait)
    columns = [
        plain,
        compiled,
        ratio(plain, compiled),
        ratio(column(results, numba), compiled),
        column(results, plait, "first_call_seconds", "first call"),
        _verdicts(results, strict, "strict", names),
        _verdicts(results, gradient, "differentiates", names),
    ]
    tiny, handing = ([name for name in names if name.startswith(x)] for x in ("tiny_", "handing_"))
    programs = [name for name in names if name not in tiny + handing]
    yield table("Run time", programs + tiny, columns, {"programs": programs, "tiny functions": tiny})
    yield table("One step, with its hand-over", handing, [_per_step(plain), _per_step(compiled)])


# Without a handler, the programs' warnings would be printed among the tables.
logging.getLogger(__name__).addHandler(logging.NullHandler())
