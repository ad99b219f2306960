"""These programs have `plait.jit` on their `main`.
They too were written alongside Plait, and code from published packages gains less. Most have classes,
configuration, logging, input checks and files, and some are loops in the style that Numba accepts. Those with
files or pandas do not compile with `strict=True`. There is little to gain where the time goes into pandas and
SciPy, as in `fitted_decays`, or into a graph that comes as a list of tuples, as in `shortest_routes`. A tiny
function that reads many globals or attributes can be slower compiled, as every call checks what it read.
"""

import logging
import warnings
from functools import cache, partial

import numpy as np

from .. import peers
from ..case import Case, Run
from ..gradients import gradient_error
from ..report import Column, column, details, grid, ratio, table
from .catalogue import APPLICATIONS
from .hand_overs import STEPS

__all__ = ["gradient_error"]

TITLE = "Applications"

# No program changes its arguments, so every call can take the same ones.
CASES = {
    name: Case(program.function, partial(program.arguments, large=True), program.rtol)
    for name, program in APPLICATIONS.items()
}
RUNS = [Run("numpy"), Run("plait"), Run("numba"), Run("plait", "strict"), Run("plait", "gradient")]
UNTIMED_RUNS = RUNS[-2:]
_TINY, _HANDING = ([name for name in CASES if name.startswith(x)] for x in ("tiny_", "handing_"))
_PROGRAMS = [name for name in CASES if name not in _TINY + _HANDING]


@cache
def _has_gradient(name):
    """Whether it makes a real scalar of a first argument that is an array of floats."""
    program = APPLICATIONS[name]
    first, *_ = arguments = program.arguments()
    is_real = isinstance(first, np.ndarray) and first.dtype.kind == "f"
    with warnings.catch_warnings(action="ignore"):
        return is_real and isinstance(program.function(*arguments), float)


def applies(run, name):
    if name in _HANDING:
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


def _verdicts(results, run, title):
    verdicts = {name: not measurement.failure for name, measurement in results.get(run, {}).items()}
    return Column(title, verdicts, lambda works: "yes" if works else "no")


def _successes(verdicts):
    tried = verdicts.among(_PROGRAMS)
    return f"{sum(tried.values.values())} of {tried.count()}"


def _per_step(times):
    return times._replace(values={name: seconds / STEPS for name, seconds in times.values.items()})


def section(names, results):
    python, plait, numba = (column(results, run) for run in RUNS[:3])
    python = python.titled("Python")
    gains, against_numba = ratio(python, plait), ratio(numba, plait)
    first = column(results, Run("plait"), "first_call_seconds", "First call")
    strict, gradient = map(partial(_verdicts, results), UNTIMED_RUNS, ("Strict", "Gradient"))
    whole, shared, firsts = (x.among(_PROGRAMS) for x in (gains, against_numba, first))
    rows = {
        "Speed against plain Python": f"{whole.mean()}, by mean over {whole.count()}",
        "The least gains": whole.listed(whole.ranked()[:3]),
        "Tiny functions": f"{gains.among(_TINY).span()}, on calls of {python.among(_TINY).span()}",
        "Speed against Numba": f"{shared.span()} on the {shared.count()} that it compiles, and "
        f"{shared.median()} at the median",
        "Compile with `strict=True`": _successes(strict),
        "Have a gradient, of those with a real result": _successes(gradient),
        "First call": f"{firsts.median()} at the median, and {firsts.most()} at worst",
    }
    yield grid(["Subject", "Result"], rows.items(), align="left")
    yield table(
        "A step that passes between Python and native code", _HANDING, [*map(_per_step, (python, plait))]
    )
    columns = [python, plait, gains, against_numba, first, strict, gradient]
    yield details("Every application", table("", _PROGRAMS + _TINY, columns))


def headlines(results):
    gains = ratio(*(column(results, run) for run in RUNS[:2])).among(_PROGRAMS)
    yield (
        f"{gains.count()} whole applications, with classes, logging and files",
        f"{gains.mean()} plain Python's, by geometric mean",
    )


# Without a handler, the programs' warnings would be printed among the tables.
logging.getLogger(__name__).addHandler(logging.NullHandler())
