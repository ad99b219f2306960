"""Chooses variants that serve every call between them, as an exported function cannot compile another.

They are tried in order, from the quickest to the most general:

1. The examples' own sizes, as `jit` compiles a first call.
2. Large sizes that are equal where the examples' are, for each scale, as `jit` compiles a later call.
3. Any large sizes, for each guess at which of the small ones stay as they are.
4. Any sizes.
5. Any strides, and then any overlap as well.
6. Those lengths of 0 and 1 at which NumPy's result has another dtype or layout.

Capture learns which integers vary from a `History`, so each is described by one that is made up.
"""

from __future__ import annotations

import itertools
import math
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from plait.capture.core.guards import LARGE, SCALES, History
from plait.capture.program import Captured
from plait.ir import sizes

_PLANNED = (SCALES[0] // 8, SCALES[0] * 4, SCALES[1] * 4)
"""The elements of the largest array, for each scale."""
_LONG = 64
_SHORTEST_WITH_NEIGHBOURS = 32  # below this, sizes that differ by little do so by chance
_MOST_SPECIAL_CASES, _MOST_TRIED = 16, 4096
_EXTENT = re.compile(r"(.*)\.shape\[(\d+)\]")


@dataclass
class Plan(History):
    values: Mapping[str, int] = field(default_factory=dict)
    """The integers that vary, by their paths, with the values to plan for."""
    ties: Mapping[str, int] = field(default_factory=dict)
    """Those with one number are taken to be equal, and those with near ones to keep their distance."""
    loose: frozenset[str] = frozenset()
    """The arrays that may have any strides."""
    overlapping: frozenset[str] = frozenset()
    _numbers: Iterator[int] = field(default_factory=itertools.count, compare=False)

    @property
    def leaves_large_sizes(self) -> bool:
        return False

    @property
    def is_for_speed(self) -> bool:
        return self.may_assume_large

    def has_varied(self, path: str, value: int) -> bool:
        return path in self.values

    def signature(self, path: str, value: int) -> tuple[int, ...]:
        return (self.ties[path] if path in self.ties else -_LONG * (next(self._numbers) + 1),)

    def planned(self, path: str, value: int) -> int:
        return self.values[path]

    def has_any_strides(self, path: str) -> bool:
        return path in self.loose

    def may_overlap(self, path: str) -> bool:
        return path in self.overlapping


Attempt = Callable[[Plan], Captured | None]
"""Gives None unless the function can be exported as planned."""


def _general(values: Mapping[str, int]) -> Plan:
    return Plan(may_assume_large=False, divides_by_scale=False, values=values)


def _groups(integers: Mapping[str, int]) -> list[list[str]]:
    """Extents that are equal go together."""
    groups = defaultdict(list)
    for path, value in integers.items():
        groups[value if _EXTENT.fullmatch(path) else path].append(path)
    return list(groups.values())


def _scaled(integers: Mapping[str, int], varying: Mapping[str, int], elements: int) -> dict[str, int]:
    """Values for those that vary, in the examples' proportions, that give the largest array this size."""
    shapes = defaultdict(list)
    for path in integers:
        shapes[found[1] if (found := _EXTENT.fullmatch(path)) else path].append(path)
    growing = [x for x in varying if _EXTENT.fullmatch(x)] or list(varying)
    factor = min(
        (elements / math.prod(max(integers[x], 1) for x in shape)) ** (1 / count)
        for shape in shapes.values()
        if (count := sum(x in growing for x in shape))
    )
    return {
        path: min(max(round(max(value, 1) * (factor if path in growing else 1)), LARGE[0]), elements)
        for path, value in varying.items()
    }


def _long(integers: Mapping[str, int], varying: Mapping[str, int]) -> dict[str, int]:
    """What is planned for long axes is right for short ones too, and its sums are as accurate."""
    scaled = _scaled(integers, varying, _PLANNED[-1]) if varying else {}
    return {path: min(max(value, varying[path], _LONG), LARGE[-1]) for path, value in scaled.items()}


def _likely_to_vary(free: Mapping[str, int]) -> list[dict[str, int]]:
    """Guesses, with the best first. A short axis after the first, such as that of x, y and z, usually stays
    as it is. But a tiny example may have as few rows, or just one, or take as few steps."""
    extents = {path: found for path in free if (found := _EXTENT.fullmatch(path))}
    steady = {free[path] for path, found in extents.items() if found[2] != "0" and 0 < free[path] < LARGE[0]}
    unsteady = {path for path in extents if free[path] not in steady}
    counts, large = free.keys() - extents.keys(), {path for path, n in free.items() if n in LARGE}
    best = large | ({x for x in unsteady if free[x] != 1} or unsteady or extents.keys() or counts)
    last_axis = max((found[2] for found in extents.values()), default="0")
    fullest = {found[1] for found in extents.values() if found[2] == last_axis}
    rows = {x for x, found in extents.items() if found[2] == "0" and (x in unsteady or found[1] in fullest)}
    guesses = map(frozenset, (best, best | counts, large | rows))
    return [{x: n for x, n in free.items() if x in guess} for guess in dict.fromkeys(guesses) if guess]


class Coverage:
    def __init__(self, attempt: Attempt, integers: Mapping[str, int], ranks: Mapping[str, int]) -> None:
        """The integers and the ranks of the arrays among the examples, by their paths."""
        self._attempt, self._integers = attempt, integers
        self.free = self._free()
        """The integers that need not be known while compiling."""
        self.plans = [Plan(), *self._for_speed()] if self.free else [Plan(may_assume_large=False)]
        general = _general(_long(integers, self.free))
        self.plans += [general] * bool(self.free) + self._for_any_strides(general, ranks)
        self.most_general = self.plans[-1]
        self.plans += self._special_cases(last) if (last := attempt(self.most_general)) else []

    def _for_any_strides(self, general: Plan, ranks: Mapping[str, int]) -> list[Plan]:
        """Such code takes new arrays to be in C order, where NumPy's follow the arguments'. That may show."""
        loose = replace(general, loose=frozenset(ranks))
        if (captured := self._attempt(loose)) and captured.tells_order:
            loose = replace(general, loose=frozenset(path for path, rank in ranks.items() if rank < 2))
            captured = self._attempt(loose)
        if not (captured and loose.loose):
            return []
        may_matter = len(ranks) > 1 and captured.outside.writes_arrays
        return [loose, *filter(self._attempt, [replace(loose, overlapping=frozenset(ranks))] * may_matter)]

    def _free(self) -> dict[str, int]:
        integers, free = self._integers, dict[str, int]()
        if self._attempt(_general(_long(integers, integers))):
            return dict(integers)
        groups = _groups(integers)
        for group in groups + [[path] for x in groups if len(x) > 1 for path in x]:
            more = free | {path: integers[path] for path in group}
            free = more if more != free and self._attempt(_general(_long(integers, more))) else free
        return free

    def _for_speed(self) -> Iterator[Plan]:
        varying = (guesses := _likely_to_vary(self.free))[0]
        ties = {
            path: value if value >= _SHORTEST_WITH_NEIGHBOURS else value * LARGE[-1]
            for path, value in varying.items()
            if _EXTENT.fullmatch(path)
        }
        plans = [Plan(values=_scaled(self._integers, varying, count), ties=ties) for count in _PLANNED]
        plans += [Plan(divides_by_scale=False, values=_long(self._integers, x)) for x in guesses]
        yield from filter(self._attempt, plans)

    def _short_sizes(self, planned: Mapping[str, int]) -> Iterator[dict[str, int]]:
        """First with equal extents kept equal, and the fewest changes."""
        rng, choices = random.Random(0), (1, 0, 2)
        for groups in _groups(self.free), [[path] for path in self.free]:
            changes = (
                zip(chosen, values)
                for count in range(1, len(groups) + 1)
                for chosen in itertools.combinations(groups, count)
                for values in itertools.product(choices, repeat=count)
            )
            drawn = ([(x, rng.choice(choices)) for x in groups if rng.random() < 0.7] for _ in range(_LONG))
            for change in itertools.chain(itertools.islice(changes, _MOST_TRIED), drawn):
                yield {**planned, **{path: value for group, value in change for path in group}}

    def _special_cases(self, general: Captured) -> list[Plan]:
        plans, served, tried = list[Plan](), [general.outside], 0

        def is_served(values: Mapping[str, int]) -> bool:
            return any(
                all(
                    (sizes.evaluate(size, lambda symbol: values[x.paths[symbol]]) > 0) is sign  # noqa: B023
                    for size, sign in x.signs.items()
                )
                for x in served
            )

        for values in self._short_sizes(self.most_general.values) if general.outside.signs else ():
            if tried < _MOST_SPECIAL_CASES and not is_served(values):
                tried += 1
                if captured := self._attempt(plan := replace(self.most_general, values=values)):
                    plans.append(plan)
                    served.append(captured.outside)
        return plans
