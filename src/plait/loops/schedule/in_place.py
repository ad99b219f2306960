"""Updates the array that a loop carries where it lies, if each element needs only its own old value.

Before                                 After
    allocate t;  (fill t);  move t to y    allocate y;  (fill y)
    for step: allocate t                   for step: for i: y[i] = f(y[i])
              for i: t[i] = f(y[i])
              move t to y
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from plait.ir import sizes
from plait.ir.machine import Planning
from plait.loops.analysis.dependence import accesses
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.substitution import Substitution
from plait.loops.transforms import storage
from plait.loops.transforms.fuse import loop_of, reducing, totals_of


def _in_place(body: s.Body, swap: s.Swap) -> s.Body | None:
    old, new, end = swap.target, swap.source, body.index(swap)
    made = next((x for x in body[:end] if isinstance(x, s.Allocate) and x.memory is new), None)
    position = next((k for k, x in enumerate(body[:end]) if new in x.effects.reads), None)
    if made is None or position is None or (loop := loop_of(body[position])) is None:
        return None
    later, nest = s.effects_of(body[position + 1 : end]), s.perfect_nest(loop)
    places = [x.place for x in nest[-1].body if isinstance(x, s.Store) and x.place.memory is new]
    if not later.reads.isdisjoint(old.regions) or not later.writes.isdisjoint([old, new]):
        return None
    target = made.array._replace(memory=old)
    touched = {x.place for x in accesses(loop.body) if x.place.memory in (old, new)}
    is_plain = all(x.is_independent for x in nest) and loop.effects.kinds.isdisjoint(
        [s.Matmul, s.Swap, s.Check]
    )
    is_own = touched <= {y for x in places for y in (x, target.at(*x.index))} and len(touched) > len(places)
    if not is_plain or not is_own or not later.kinds.isdisjoint([s.Call, s.Choose]):
        return None
    is_whole = len(set(places)) * sizes.product(x.extent for x in nest) == sizes.product(made.shape)
    are_apart = all(sizes.differ(a.position, b.position) for a, b in itertools.combinations(places, 2))
    if not is_whole or not are_apart or not all(x.index in y.reads for x in nest for y in places):
        return None
    inner, variables = nest[-1].body, {x: ex.new_variable(x.dtype) for x in places}
    for place, variable in variables.items():
        inner = storage.held_in(variable, place, inner)
    inner += tuple(s.Store(target.at(*x.index), ex.variable(y)) for x, y in variables.items())
    rest = storage.redirected(
        body[position + 1 : end], new, lambda x: x.array._replace(memory=old).at(*x.index)
    )
    updated = reducing(totals_of(body[position]), *s.nested(nest, inner))
    return *(x for x in body[:position] if x is not made), *updated, *rest, *body[end + 1 :]


def _update_in_place(statement: s.Statement) -> list[s.Statement] | None:
    if not isinstance(statement, s.Loop) or s.Swap not in statement.effects.kinds:
        return None
    body = statement.body
    for swap in (x for x in statement.body if isinstance(x, s.Swap) and x.target in statement.carries):
        body = _in_place(body, swap) or body
    writes = s.effects_of(body).writes
    loop = replace(statement, body=body, carries=tuple(x for x in statement.carries if x in writes))
    return [loop]


def _without_first_moves(body: s.Body) -> s.Body:
    for swap in [x for x in body if isinstance(x, s.Swap)]:
        end = body.index(swap)
        before, after = body[:end], [x.effects for x in body[end + 1 :]]
        if (
            any(isinstance(x, s.Allocate) and x.memory is swap.source for x in before)
            and not any(isinstance(x, s.Call) and swap.source in x.effects.writes for x in before)
            and any(swap.target in x.reads for x in after)
            and not any(swap.target in x.writes or swap.source in x.reads for x in after)
            and not any(swap.target in x.effects.reads or swap.target in x.effects.writes for x in before)
        ):
            renaming = Substitution()
            renaming.rename_memory(swap.source, swap.target)
            body = *renaming.body(before), *body[end + 1 :]
    return body


def update_in_place(program: s.Program, planning: Planning) -> s.Program:
    return replace(program, body=_without_first_moves(s.rewrite(program.body, _update_in_place)))
