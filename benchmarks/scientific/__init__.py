"""Plait gets NumPy programs unedited.
The bar for each is the best of NumPy, Numba on the same source, and ports written by hand: to parallel Numba
loops with `fastmath`, to JAX and to `torch.compile`. A port may fuse, reorder, thread and vectorise loops,
even into a matrix product or a convolution. It keeps the method, so none calls a library's factorisation or
FFT in place of the program's own.
"""

import importlib

from .. import limits, peers
from ..case import Run
from ..report import TIE, Column, column, details, grid, prose, ratio, smallest, table
from .cases import CASES_AT

TITLE = "Scientific programs"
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


def machine_rates(names, scale):
    return limits.measure(CASES_AT[scale], names)


def _times(results):
    """Each peer's, the best peer's, and Plait's with and without `fastmath`."""
    *others, fastmath, plait = (column(results, run) for run in RUNS)
    return others, smallest("Best peer", others), fastmath, plait


def _first_calls(results):
    return [column(results, run, "first_call_seconds") for run in RUNS[1:]]


def speed_ups(results):
    """`(program, Plait's, the best peer's)` over NumPy, in Plait's order. NumPy counts as a peer."""
    (numpy, *_), best, _, plait = _times(results)
    ours, theirs = ratio(numpy, plait), ratio(numpy, best)
    return [(name, ours.values[name], theirs.values[name]) for name in ours.ranked()]


def section(names, results):
    others, best, fastmath, plait = _times(results)
    *peers_first, _, plait_first = _first_calls(results)
    shown = [*others, best, plait]
    yield "![Speed-up over NumPy for each program](speed.svg)"
    yield grid(
        ["", *(x.title for x in shown)],
        [
            [f"Programs that it runs, of {len(names)}", *(x.count() for x in shown)],
            ["Its time / Plait's, by mean", *(ratio(x, plait).mean() for x in shown[:-1]), ""],
            ["Median first call", "", *(x.median() for x in peers_first), "", plait_first.median()],
        ],
    )
    against_best, with_fastmath = ratio(best, plait), ratio(best, fastmath).titled("With `fastmath`")
    yield prose(
        f"With `fastmath=True`, the mean against the best peer is {with_fastmath.mean()}.",
        f"Behind the best peer by more than a tie: {against_best.below(TIE[0])}.",
        f"Slower than NumPy: {ratio(others[0], plait).below(1)}.",
    )
    winners = {name: x.title for x in others for name, time in x.values.items() if time == best.values[name]}
    columns = [*others, plait, Column("Best peer", winners, str), against_best, with_fastmath]
    yield details("Every program", table("", names, columns))
    yield details("Every first call", table("", names, [*peers_first, plait_first]))
    yield (
        "The same run measures the machine's limits. A share counts the fewest bytes that a program must "
        "move. It can exceed the limit, since reading is faster than copying."
    )
    yield from limits.section(CASES, results, plait)


def headlines(results):
    (numpy, numba, _, jax, _), best, _, plait = _times(results)
    yield (
        f"{plait.count()} unedited scientific programs, by geometric mean",
        f"{ratio(numpy, plait).mean()} NumPy's, {ratio(numba, plait).mean()} Numba's and "
        f"{ratio(jax, plait).mean()} that of ports to JAX; {ratio(best, plait).mean()} that of the best "
        "peer on each, hand-written ports included",
    )
    numba, _, jax, *_, plait = _first_calls(results)
    yield (
        "Their first call",
        f"{plait.median()} at the median, against {jax.median()} for JAX and {numba.median()} for Numba",
    )
