"""Containers and objects that live in native memory, where a number refers to each.

Most containers exist only while compiling. One that cannot, as when data chooses its keys or another
container of run-time size holds it, is *stored*. Capture finds that out too late, so it notes where the
container was made and starts again. The same goes for the forms of what stored containers hold.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.heap import Contents
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import BINARY, Symbolic
from plait.ir import maps
from plait.ir.dtypes import INT64
from plait.ir.graph import Block, Location, Op, Value
from plait.ir.sizes import Size

_EXPRESSIONS_BEFORE_STORING = 1500
Site = Any
"""Where containers are made, as something that means the same in another capture. For objects, the class."""
CALLERS = "the caller's"
"""A fact about a family that has copies of the caller's containers, and the start of their sites."""
TUPLES = "holds the items of tuples"
"""A fact about a family of lists, and the start of their sites."""
WRITTEN = "is written"
"""A fact about a family of arrays."""


class Family:
    """Stored things of one class that may stand in one place. Each of their fields is a column."""

    def __init__(self, site: Site, kind: type[Stored], cls: type) -> None:
        self.site, self.kind, self.cls = site, kind, cls
        self.forms: dict[str, Any] = {}
        self.shape: tuple[int | None, ...] | None = None
        """Of arrays: the extents that all of them have."""
        self.facts: set[str] = set()
        self.holders: set[Family] = set()
        self.merged_into: Family | None = None

    @property
    def root(self) -> Family:
        return self.merged_into.root if self.merged_into else self

    def knows(self, fact: str) -> bool:
        arena().used.add((self, fact))
        return fact in self.facts

    def learn(self, fact: str) -> None:
        arena().is_stale |= fact not in self.facts and (self, fact) in arena().used
        self.facts.add(fact)

    def cover_shape(self, shape: tuple[int | None, ...] | None) -> None:
        old = self.shape
        self.shape = (
            old if shape is None else tuple(m if m == n else None for m, n in zip(old or shape, shape))
        )
        arena().is_stale |= self.shape != old and (self, "shape") in arena().used


@dataclass
class Knowledge:
    """What one capture of a call leaves for the next."""

    may_import: bool
    """Whether the caller's containers may be stored, which costs each call time for every item."""
    sites: set[Site] = field(default_factory=set)
    families: dict[Site, Family] = field(default_factory=dict)

    def add(self, sites: set[Site]) -> None:
        """Forms only widen, so they would keep each length that a growing tuple has had."""
        self.sites |= sites
        if any(type(x) is tuple and x[0] == TUPLES for x in sites):
            self.families.clear()


class Stored(Symbolic):
    """Its attributes are private, as those of a stored object are the user's."""

    _origin: Family
    _number: Size

    def __init__(self, family: Family, number: Size) -> None:
        vars(self).update(_origin=family, _number=number)

    @property
    def _family(self) -> Family:
        return self._origin.root

    @property
    def python_type(self) -> type:
        return self._family.cls

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self._family.cls.__name__
        refuse(f"this is not supported on a {name} that is built at run time", kind=NeedsUnrolling)

    __eq__ = __ne__ = __hash__ = __str__ = __format__ = __array__ = __index__ = __len__ = _refuse

    def _method(self, name: str) -> Any:
        """A container's method, bound; or None."""
        return None

    def _rebuilt(self, cell: Any, rebuilder: Any) -> tuple[str, str]:
        """Source that makes an empty one, and source that fills `made`. See `arena_rebuilding`."""
        raise NotImplementedError


class Container(Stored):
    __bool__ = __iter__ = __contains__ = __getitem__ = __setitem__ = Stored._refuse
    __lt__ = __le__ = __gt__ = __ge__ = Stored._refuse

    def _size(self) -> Size:
        raise NotImplementedError

    def _iterated(self) -> Any:
        """A generator of its items, which sees changes as Python's iterator does."""
        raise NotImplementedError

    def _indexed(self) -> Any:
        raise NotImplementedError


for _name in (f"__{prefix}{operation}__" for operation in BINARY for prefix in ("", "r")):
    setattr(Container, _name, Stored._refuse)


class Need(enum.IntEnum):
    """Why a site might have to be stored, from the likeliest."""

    ASKED = enum.auto()
    COPIED = enum.auto()
    CHANGED = enum.auto()


class Arena:
    """One capture's stored things."""

    def __init__(self) -> None:
        self.knowledge: Knowledge | None = None
        """None if nothing may be stored."""
        self.is_stale = False
        """Whether code has been emitted that does not fit what has been learnt since."""
        self.sites: dict[Contents, Site] = {}
        self.needs: dict[Need, set[Site]] = {need: set() for need in Need}
        self.counters: dict[Family, Value] = {}
        self.allocations: set[Op] = set()
        self.buffers: dict[Any, Value] = {}
        self.used: set[tuple[Family, str]] = set()
        self.notes: dict[tuple[Family, str], Any] = {}
        self.imports: list[str] = []
        """The variable in the guards for each of the caller's containers that is stored."""
        self.imported: dict[str, Any] = {}
        """What each of those is in this call."""
        self.large: set[Site] = set()
        """The caller's containers that are to be stored if a loop goes over them."""
        self.is_importing = False
        self.reordered: Location | None = None
        """Where a set is changed in such a way that the one given out may be in another order."""
        self.giving_copies: set[Family | Contents] = set()
        """The families of arrays, and the flat lists, from which copies of arrays have been taken."""

    @contextmanager
    def importing(self) -> Iterator[None]:
        b = builder()
        catcher, b.catcher, self.is_importing = b.catcher, None, True
        try:
            yield
        finally:
            b.catcher, self.is_importing = catcher, False

    def family(self, site: Site, kind: type[Stored], cls: type) -> Family:
        assert self.knowledge is not None
        return self.knowledge.families.setdefault((site, cls), Family(site, kind, cls)).root

    def is_stored(self, site: Site) -> bool:
        return self.knowledge is not None and site in self.knowledge.sites

    def learn(self, site: Site) -> None:
        assert self.knowledge is not None
        self.is_stale |= site not in self.knowledge.sites
        self.knowledge.sites.add(site)

    def note(self, need: Need, sites: Iterable[Site], has_arrays: bool = True) -> None:
        """Arrays lose by being stored, as their shapes are forgotten and they are copied."""
        new = {x for x in sites if x is not None and self.knowledge and x not in self.knowledge.sites}
        self.needs[need] |= new
        if new and need is Need.ASKED:
            trace = current()
            trace.worth_unrolling = min(trace.worth_unrolling, trace.unrolled + (128 if has_arrays else 16))
            limit = trace.budget.expressions + _EXPRESSIONS_BEFORE_STORING
            trace.expressions_worth_unrolling = min(trace.expressions_worth_unrolling, limit)

    def blame_copies(self) -> None:
        """A join has failed, which stored containers might have passed."""
        self.note(Need.ASKED, self.needs[Need.COPIED] or self.needs[Need.CHANGED])

    def blame_held_arrays(self) -> None:
        """Such a copy may be what is being written. The next capture can give views of stored arrays."""
        for source in self.giving_copies:
            if isinstance(source, Family):
                source.root.learn(WRITTEN)
            else:
                self.note(Need.ASKED, [self.sites.get(source)])

    def counter(self, family: Family) -> Value:
        """How many things the family has, and how many places they take. Reading it counts as a use."""
        b = builder()
        if family not in self.counters:
            with b.back_in(b.program):
                self.counters[family] = b.buffer(b.full((2,), 0, INT64))
        b.read(self.counters[family], map=maps.packed(0, ()))
        return self.counters[family]

    def reuse_memory(self) -> None:
        """A family that is used only inside a loop starts empty in each iteration."""
        b, scopes = builder(), dict[Value, list[list[Block]]]()
        for op, loops in _with_loops(b.program, []) if self.counters else ():
            for buffer in op.inputs[:1]:
                scopes.setdefault(buffer, []).append(loops)
            if op.name == "write" and op.inputs[0] in self.counters.values() and op not in self.allocations:
                return  # a transformation has copied it, and may have dropped the reads that mark uses
        for family, counter in self.counters.items():
            counters = [self.counters[x] for x in _with_holders(family) if x in self.counters]
            uses = [loops for x in counters for loops in scopes.get(x, ())]
            if common := [first for first, *others in zip(*uses) if all(x is first for x in others)]:
                with b.inside(start := Block()):
                    b.write(counter, counter.op.inputs[0])  # type: ignore[union-attr]
                common[-1].ops[:0] = start.ops


def _with_holders(family: Family) -> list[Family]:
    found = [family]
    for known in found:
        found += {x.root for x in known.holders}.difference(found)
    return found


def _with_loops(block: Block, loops: list[Block]) -> Iterator[tuple[Op, list[Block]]]:
    for op in block.ops:
        yield op, loops
        for inner in op.blocks:
            yield from _with_loops(inner, [*loops, inner] if op.name == "loop" else loops)


def arena() -> Arena:
    return current().part(Arena)
