"""The programs of `benchmarks/corpus` go to each compiler unedited.
They were written alongside Plait, so expect more refusals on your own. Plait gets them with `strict=True`.
"""

from functools import partial

from . import peers
from .case import Case, Run
from .corpus import PROGRAMS
from .report import column, details, grid, prose, ratio, table

TITLE = "Whole programs"
CASES = {
    name: Case(entry.function, partial(entry.arguments, large=True), entry.rtol, needs_fresh_arguments=True)
    for name, entry in PROGRAMS.items()
}

RUNS = [Run("numpy"), Run("numba"), Run("plait"), Run("plait", "warm")]


def implementation(run, case):
    if run.peer == "plait":
        return peers.load("plait").jit(case.function, strict=True)
    if run.peer == "numba":
        return peers.njit_with_helpers(case.function)
    return case.function


def section(names, results):
    numpy, numba, plait = (column(results, run) for run in RUNS[:3])
    numba_first, first, warm = (column(results, run, "first_call_seconds") for run in RUNS[1:])
    ratios = [
        against_numpy := ratio(numpy, plait),
        ratio(numba, plait),
        ratio(numba_first, first).titled("First call, Numba / Plait"),
        ratio(first, warm).titled("First call, empty / warm cache"),
    ]
    heavy = [name for name in names if PROGRAMS[name].loop_heavy]
    others = [name for name in names if name not in heavy]
    groups = {f"The {len(heavy)} with heavy loops": heavy, f"The other {len(others)}": others, "All": names}
    yield grid(
        ["By mean", *(x.title for x in ratios)],
        [[label, *(x.among(group).mean() for x in ratios)] for label, group in groups.items()],
    )
    yield prose(
        *(f"{x.title} runs {x.count()} of the {len(names)}." for x in (plait, numba)),
        f"The least gains on NumPy are {against_numpy.listed(against_numpy.ranked()[:3])}.",
        "A program that spends its time in LAPACK, as `self_consistent_density` does, has little to gain.",
    )
    columns = [numpy, numba, plait, *ratios[:2], first.titled("First call"), warm.titled("With a warm cache")]
    yield details("Every program", table("", names, columns))
