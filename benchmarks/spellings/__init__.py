"""The same work, written as different people would write it. Each should cost about the same."""

from statistics import geometric_mean

from .. import peers
from ..case import Case, Run
from ..report import Column, column, ratio, show_ratio, table
from .families import FAMILIES

_FAMILY_OF = {function.__name__: family for family in FAMILIES for function in family.spellings}
CASES = {
    function.__name__: Case(function, family.large_arguments, 1e-9, needs_fresh_arguments=True)
    for family in FAMILIES
    for function in family.spellings
}

# Many of these take NumPy minutes. The tests hold them against it at small sizes.
RUNS = [Run("plait"), Run("plait", "after small calls")]


def implementation(run, case):
    compiled = peers.load("plait").jit(case.function, strict=True)
    for size in (10, 20) if run == RUNS[1] else ():
        compiled(*_FAMILY_OF[case.function.__name__].arguments(size))
    return compiled


def tables(names, results):
    first, later = (column(results, run) for run in RUNS)
    if not first:
        return
    best = {
        name: min(seconds for other, seconds in first.values.items() if _FAMILY_OF.get(other) is family)
        for name, family in _FAMILY_OF.items()
        if name in first.values
    }
    against_best = ratio(first, Column("the family's best", best, first.show))
    yield table("Run time", names, [first, later, against_best, ratio(later, first)])
    slowdowns = against_best.values.values()
    yield (
        f"A spelling takes {show_ratio(geometric_mean(slowdowns))} the time of its family's best by "
        f"geometric mean, and {show_ratio(max(slowdowns))} at worst."
    )
