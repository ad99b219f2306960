"""Scientific programs, unedited, against the best of NumPy and of ports that are written by hand.

A port may fuse, reorder, thread and vectorise loops, even into a matrix product or a convolution. It keeps
the method, so none calls a library's factorisation or FFT in place of the program's own.
"""

import importlib
from statistics import geometric_mean, median

from .. import limits, peers
from ..case import Run
from ..report import column, ratio, show_ratio, show_seconds, smallest, table
from .cases import CASES_AT

CASES = CASES_AT["default"]

_NUMBA_LOOPS = Run("numba", "loops")
RUNS = [
    Run("numpy"),
    Run("numba"),
    _NUMBA_LOOPS,
    Run("jax"),
    Run("torch"),
    Run("plait", "fastmath"),
    Run("plait"),
]

# Plait may take a tenth longer than NumPy.
_LEAST_SPEED_UP = 1 / 1.1


def implementation(run, case):
    if run.peer == "numpy":
        return case.function
    if run.peer == "plait":
        return peers.load("plait").jit(case.function, strict=True, fastmath=run.mode == "fastmath")
    if run == Run("numba"):
        return peers.njit_with_helpers(case.function)
    port = getattr(_ports(run.peer, case.function), case.function.__name__, None)
    if port is None:
        raise NotImplementedError("no port, as none is likely to beat the other peers")
    return peers.blocking(port) if run.peer == "jax" else port


def _ports(peer, function):
    """The few ports to torch share a module. The other peers' modules mirror NumPy's."""
    if peer == "torch":
        return importlib.import_module(f"{__name__}.with_torch")
    return importlib.import_module(function.__module__.replace("with_numpy", f"with_{peer}"))


def tables(names, results, scale):
    *others, fastmath, plait = times = [column(results, run) for run in RUNS]
    against_numpy, against_best = ratio(others[0], plait), ratio(smallest("best peer", others), plait)
    ratios = [against_numpy, against_best, ratio(smallest("best peer", others), fastmath)]
    yield table(f"Run time at the {scale} sizes", names, [*times, *ratios], {"all": names})
    if against_numpy and against_numpy.values:
        yield _summary(names, against_numpy.values, against_best.values)
    yield from limits.tables(CASES_AT[scale], names, plait)

    first_calls = [column(results, run, "first_call_seconds") for run in RUNS[1:]]
    first_calls = [entry for entry in first_calls if entry and entry.values.keys() & set(names)]
    yield table("First call (compile and run once), with an empty disk cache", names, first_calls)
    medians = [_median(entry, names) for entry in first_calls]
    yield f"Median first call: {', '.join(medians)}." if medians else ""


def _summary(names, against_numpy, against_best):
    slow = [
        f"{name} ({show_ratio(x)})" for name in names if (x := against_numpy.get(name, 1)) < _LEAST_SPEED_UP
    ]
    return (
        f"Plait ran {len(against_numpy)} of {len(names)} with the right answer, at "
        f"{show_ratio(geometric_mean(against_best.values()))} the speed of the best peer by geometric mean. "
        f"More than 10% slower than NumPy: {', '.join(slow) or 'none'}."
    )


def _median(entry, names):
    seconds = [entry.values[name] for name in names if name in entry.values]
    return f"{entry.title} {show_seconds(median(seconds))} over {len(seconds)}"
