"""Where each lane uses neighbouring elements, moves them in whole vectors and sorts them in registers.

That serves short rows, such as the coordinates of points, and the square blocks of a transposed array.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from plait.ir import sizes
from plait.ir.sizes import Size
from plait.llvm.builder import Val
from plait.loops.analysis.dependence import accesses
from plait.loops.analysis.lanes import Lanes
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Expr

_WIDTHS = (2, 3, 4)


def _width(place: Expr, found: Lanes) -> int:
    """How far apart the lanes' elements are, if that is a little; or 0."""
    step = found.stride(place.position)
    is_plain = place.dtype.kind != "c" and place.memory not in found.varying
    return step if is_plain and isinstance(step, int) and step in _WIDTHS else 0


def row_around(place: Expr, found: Lanes) -> list[Expr]:
    """The places of its row, if the rows of the lanes lie end to end."""
    array, width = place.array, _width(place, found)
    if not width or (array.shape[-1], array.strides[-1]) != (width, 1) or place.index[-1] not in range(width):
        return []
    return [array.at(*place.index[:-1], column) for column in range(width)]


def _can_wait(stores: list[s.Store], between: s.Body) -> bool:
    """Whether the earlier stores may be put off until the last."""
    effects, regions = s.effects_of(between), stores[0].place.memory.regions
    if not effects.kinds <= {s.Set, s.Store} or not effects.writes.isdisjoint(
        ex.reads_of(stores[0].place.position)
    ):
        return False
    waiting = [x.place for x in stores]
    for statement in between:
        touched = (x.place for x in accesses([statement]))
        if not all(x in waiting or regions.isdisjoint(x.memory.regions) for x in touched):
            return False
        if isinstance(statement, s.Store) and statement in stores:
            waiting.remove(statement.place)
    return True


def filled_rows(body: s.Body, found: Lanes) -> list[list[s.Store]]:
    """Stores that together leave no gap between the lanes, in the order of their places."""
    groups: dict[tuple[object, Size], list[tuple[int, s.Store]]] = defaultdict(list)
    for store in (x for x in body if isinstance(x, s.Store) and _width(x.place, found)):
        offset = sizes.terms_of(store.place.position).get((), 0)
        groups[store.place.memory, store.place.position - offset].append((offset, store))
    rows = []
    for group in groups.values():
        (_, first), (_, last), lowest = group[0], group[-1], min(offset for offset, _ in group)
        is_full = sorted(offset - lowest for offset, _ in group) == list(range(_width(first.place, found)))
        if is_full and _can_wait([x for _, x in group], body[body.index(first) : body.index(last) + 1]):
            rows.append([store for _, store in sorted(group, key=lambda pair: pair[0])])
    return rows


def squares(body: s.Body, found: Lanes, lanes: int) -> dict[Expr, list[Expr]]:
    """For loads whose lanes lie far apart: as many neighbours as there are lanes, if all are loaded."""
    groups: dict[tuple[object, Size], dict[int, Expr]] = defaultdict(dict)
    if not (effects := s.effects_of(body)).kinds <= {s.Set, s.Store}:
        return {}
    for place in (x for x in s.expressions(body) if x.op == "load" and effects.writes.isdisjoint(x.reads)):
        if place.dtype.kind != "c" and found.stride(place.position) not in (None, 0, 1, -1, *_WIDTHS):
            offset = sizes.terms_of(place.position).get((), 0)
            groups[place.memory, place.position - offset][offset] = place
    runs = ([x[k] for k in range(min(x), min(x) + lanes) if k in x] for x in groups.values())
    return {place: run for run in runs if len(run) == lanes for place in run}


def transposed(rows: list[Val]) -> list[Val]:
    """Each round exchanges the blocks off the diagonal, of half the side of the round before."""
    lanes = side = len(rows)
    while side := side // 2:
        upper = [lanes + k - side if k & side else k for k in range(lanes)]
        lower = [lanes + k if k & side else k + side for k in range(lanes)]
        rows = [rows[k & ~side].shuffle(lower if k & side else upper, rows[k | side]) for k in range(lanes)]
    return rows


def picked(vectors: Sequence[Val], picks: Sequence[int]) -> Val:
    """Some lanes of up to four vectors laid end to end."""
    first, second, third, fourth = *vectors, *[vectors[-1]] * (4 - len(vectors))
    both = range(2 * first.type.lanes)
    return first.shuffle(both, second).shuffle(picks, third.shuffle(both, fourth))
