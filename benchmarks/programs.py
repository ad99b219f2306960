"""The corpus, unedited, against NumPy and Numba."""

from functools import partial

from . import peers
from .case import START_UP, Case, Run
from .corpus import PROGRAMS
from .report import column, ratio, table

CASES = {
    name: Case(entry.function, partial(entry.arguments, large=True), entry.rtol, needs_fresh_arguments=True)
    for name, entry in PROGRAMS.items()
}

RUNS = [Run("numpy"), Run("numba"), Run("numba", "warm"), Run("plait"), Run("plait", "warm")]


def implementation(run, case):
    if run.peer == "plait":
        return peers.load("plait").jit(case.function, strict=True)
    if run.peer == "numba":
        return peers.njit_with_helpers(case.function)
    return case.function


def tables(names, results):
    loop_heavy = [name for name in names if PROGRAMS[name].loop_heavy]
    groups = {"loop-heavy": loop_heavy, "the others": set(names) - set(loop_heavy), "all": names}

    numpy, numba, plait = (column(results, Run(peer)) for peer in ("numpy", "numba", "plait"))
    ratios = [ratio(numpy, plait), ratio(numba, plait)]
    yield table("Run time", names, [numpy, numba, plait, *ratios], groups)
    counts = [
        f"{entry.title} compiled {len(entry.values)} of {len(names)} whole with the right answer."
        for entry in (numba, plait)
        if entry
    ]
    yield " ".join(counts)

    first_calls = [column(results, run, "first_call_seconds") for run in RUNS[1:]]
    numba_cold, _, plait_cold, plait_warm = first_calls
    yield table(
        "First call (compile and run once), with an empty and with a warm disk cache",
        [START_UP, *names],
        [*first_calls, ratio(numba_cold, plait_cold), ratio(plait_cold, plait_warm)],
        groups,
    )
