"""Makes the threads of a group wait for each other wherever one may use memory that another has used.

Before                                 After
    vector for j: t[j] = x[j]              vector for j: t[j] = x[j]
    s = t[0]                               barrier;  s = t[0]
"""

from __future__ import annotations

from dataclasses import dataclass

from plait.ir.sizes import Symbol
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Region


@dataclass(frozen=True, eq=False)
class Barrier(s.Statement):
    pass


def _regions(symbols: frozenset[Symbol], private: frozenset[Symbol]) -> set[Symbol]:
    return {x for x in symbols - private if isinstance(x, Region)}


def with_barriers(body: s.Body, private: frozenset[Symbol], read: frozenset[Symbol] = frozenset()) -> s.Body:
    """Each thread has its own `private` regions. `read` is what has been read since the last barrier."""
    done: list[s.Statement] = []
    used, written = _regions(read, private), set[Symbol]()
    for statement in body:
        reads, writes = (_regions(x, private) for x in statement.effects[:2])
        if not (writes.isdisjoint(used) and reads.isdisjoint(written)):
            done.append(Barrier())
            used, written = set(), set()
        if writes and statement.bodies and getattr(statement, "lanes", 1) == 1:
            own = statement.with_bodies((), ()).effects.reads
            ending = (Barrier(),) * isinstance(statement, s.Loop)
            statement = statement.with_bodies(
                *(with_barriers(x, private, own) + ending for x in statement.bodies)
            )
        done.append(statement)
        used |= reads | writes
        written |= writes
    return tuple(done)
