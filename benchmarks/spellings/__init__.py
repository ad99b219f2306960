"""Each family is one piece of work, written as different people would write it:
with slices or scalar loops, with `np.roll` or a modulo, with masks or `bincount`.
"""

from .. import peers
from ..case import Case, Run
from ..report import Column, column, details, prose, ratio, table
from .families import FAMILIES

TITLE = "Spellings"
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


def section(names, results):
    first, later = (column(results, run) for run in RUNS)
    best = {
        name: min(seconds for other, seconds in first.values.items() if _FAMILY_OF.get(other) is family)
        for name, family in _FAMILY_OF.items()
        if name in first.values
    }
    against_best = ratio(first, Column("the family's best", best, first.show))
    families = len({id(_FAMILY_OF[name]) for name in best})
    yield prose(
        f"Over {first.count()} spellings in {families} families, one takes {against_best.mean()} the time of "
        f"its family's best, by mean. The worst is {against_best.listed(against_best.ranked()[-1:])}.",
        f"Code that was first called at small sizes takes {ratio(later, first).mean()} the time, by mean.",
    )
    yield details("Every spelling", table("", names, [first, against_best, later]))
