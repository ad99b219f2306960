"""Gives one launch to neighbouring nests that share no element: a small one takes less time than its launch.

Before                                 After
    launch: for i: y[0, i] = a[i]          launch: for i: y[0, i] = a[i];  for j: y[j + 1, 0] = b[j]
    launch: for j: y[j + 1, 0] = b[j]
"""

from __future__ import annotations

from collections.abc import Iterable

from plait.ir import sizes
from plait.ir.machine import Gpu
from plait.loops.analysis import dependence
from plait.loops.ir import statements as s
from plait.loops.schedule.gpu.groups import obstacle

_MOST_NESTS, _MOST_ACCESSES = 8, 24


def _plain_launch(placed: s.Body) -> s.Launch | None:
    if len(placed) != 1 or not isinstance(launch := placed[0], s.Launch) or launch.width != 1:
        return None
    is_plain = launch.effects.kinds.isdisjoint([s.Check, s.Allocate, s.Choose])
    return launch if is_plain and all(getattr(x, "is_threaded", False) for x in launch.body) else None


def _are_apart(first: s.Statement, second: s.Statement) -> bool:
    early, late = dependence.accesses([first]), dependence.accesses([second])
    changing = first.effects.writes | second.effects.writes
    return max(len(early), len(late)) <= _MOST_ACCESSES and not any(
        dependence.may_meet(a.place, b.place, changing)
        for a in early
        for b in late
        if a.is_write or b.is_write
    )


def merged(placements: Iterable[tuple[s.Statement, s.Body]], gpu: Gpu) -> s.Body:
    """Of statements, each with what has been made of it."""
    done: list[s.Statement] = []
    sources: list[s.Statement] = []  # of the launch that `done` ends with
    for source, placed in placements:
        last, launch = done[-1] if sources else None, _plain_launch(placed)
        if last is not None and isinstance(source, s.Allocate) and source.memory not in last.effects.reads:
            done.insert(-1, source)
            continue
        if isinstance(last, s.Launch) and launch and len(sources) < _MOST_NESTS:
            both = s.Launch(last.body + launch.body, sizes.maximum(last.groups, launch.groups), 1)
            is_small = min(sizes.estimate(x.groups) for x in (last, launch)) <= gpu.resident_threads
            if (
                is_small
                and all(_are_apart(x, source) for x in sources)
                and not obstacle(s.Reduce(both.body, ()))
            ):
                done[-1] = both
                sources.append(source)
                continue
        done += placed
        sources = [source] if launch else []
    return tuple(done)
