"""Spares copies, and lets arrays whose lives do not meet share a block of the arena."""

from __future__ import annotations

import functools
import sys
from collections import Counter, defaultdict
from dataclasses import replace

from plait.ir import maps, sizes
from plait.ir.graph import OBJECT
from plait.ir.machine import Planning
from plait.loops.analysis.work import likely_bytes
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Memory


def _copied(made: s.Statement, copy: s.Statement) -> Memory | None:
    """The memory whose start these two statements copy, unchanged, into new scratch memory."""
    if not isinstance(made, s.Allocate) or made.memory.space != "scratch":
        return None
    nest = s.perfect_nest(copy) if isinstance(copy, s.For) else []
    store, *others = nest[-1].body or (copy,) if nest else (copy,)
    if (
        others
        or not isinstance(store, s.Store)
        or store.place.memory is not made.memory
        or store.value.op != "load"
    ):
        return None
    extents = tuple(x.stop for x in nest)
    in_order = maps.flatten([x.index.size for x in nest], extents)
    is_whole = sizes.product(extents) == sizes.product(made.shape) and not store.combine
    return (
        store.value.memory if is_whole and store.place.position == store.value.position == in_order else None
    )


def _defined(statement: s.Statement) -> list[Memory]:
    match statement:
        case s.Allocate():
            return [statement.memory]
        case s.Swap():
            return [statement.target]
        case s.Call():
            return [memory for _, memory in statement.outputs if memory]
        case s.If():
            return [x.target for x in statement.then if isinstance(x, s.Swap)]
    return []


def _with_moves(body: s.Body, inherited: set[Memory], pinned: set[Memory], is_repeated: bool) -> s.Body:
    """`inherited` is memory from outside. Only the next iteration, if any, needs what it has at the end."""
    owned = inherited.union(*map(_defined, body)) - pinned
    needed = set[sizes.Symbol](inherited if is_repeated else ())
    statements, position = list(body), len(body)
    while (position := position - 1) >= 0:
        statement = statements[position]
        made = statements[position - 1]
        source = _copied(made, statement) if position else None
        if source is not None and source.space == "scratch" and source in owned and source not in needed:
            assert isinstance(made, s.Allocate)
            position -= 1
            statements[position : position + 2] = [statement := s.Swap(made.memory, source)]
        elif statement.bodies and s.Allocate in statement.effects.kinds:
            kept = {x for x in getattr(statement, "carries", owned - needed) if isinstance(x, Memory)}
            outer = pinned | (owned.intersection(statement.effects.reads) - kept)
            is_loop = isinstance(statement, s.Loop)
            inside = functools.partial(_with_moves, inherited=kept, pinned=outer, is_repeated=is_loop)
            statements[position] = s.with_changed_bodies(statement, inside)
        if isinstance(statement, s.Swap):
            needed.discard(statement.target)
        needed |= statement.effects.reads
    return _without_relays(statements)


def _without_relays(body: list[s.Statement]) -> s.Body:
    """A move to memory that is only moved on is one move."""
    swaps = [x for x in body if isinstance(x, s.Swap)]
    relays = {x.target for x in swaps} & {x.source for x in swaps}
    uses = (
        Counter(y for x in body for y in relays & (x.effects.reads | x.effects.writes))
        if relays
        else Counter()
    )
    for first in swaps:
        if first not in body or uses[first.target] != 2:
            continue
        position = body.index(first)
        later = next(
            (k for k in range(position + 1, len(body)) if first.target in body[k].effects.reads), None
        )
        between = s.effects_of(body[position + 1 : later])
        if (
            later
            and isinstance(second := body[later], s.Swap)
            and first.source not in between.reads | between.writes
        ):
            body[later] = s.Swap(second.target, first.source)
            del body[position]
    return tuple(body)


def elide_copies(program: s.Program, planning: Planning) -> s.Program:
    """Before                                 After
    allocate b;  for i: b[i] = a[i]        move a to b
    (a is not used again)
    """
    fixed = (x for x in s.flattened(program.body) if isinstance(x, s.Choose | s.Reserve))
    pinned = {y for x in fixed for y in s.memories(x)}
    return replace(program, body=_with_moves(program.body, set(), pinned, is_repeated=False))


def _lifetimes(program: s.Program) -> dict[Memory, tuple[int, int]]:
    spans: dict[Memory, tuple[int, int]] = {}
    clock = 0

    def visit(body: s.Body) -> None:
        nonlocal clock
        for statement in body:
            start = clock = clock + 1
            touched = [y for x in s.memories(statement) for y in sorted(x.choices, key=sizes.age)]
            if statement.bodies and not statement.effects.kinds.isdisjoint(
                [s.Allocate, s.Matmul, s.Call, s.Reserve, s.Swap]
            ):
                for inner in statement.bodies:
                    visit(inner)
                # The next iteration may need what the loop began with.
                touched = [x for x in touched if x in spans and spans[x][0] < start] * isinstance(
                    statement, s.Loop
                )
            spans.update({x: (spans.get(x, (clock,))[0], clock) for x in touched})

    visit(program.body)
    return {memory: span for memory, span in spans.items() if memory.space in ("scratch", "work")}


def _slots(program: s.Program, lifetimes: dict[Memory, tuple[int, int]]) -> dict[Memory, int]:
    """The largest arrays choose first, so that no small one keeps a large block from another's use."""
    statements, nbytes = list(s.flattened(program.body)), dict[Memory, int]()
    for made in (x for x in statements if isinstance(x, s.Allocate)):
        nbytes[made.memory] = likely_bytes(made.array)
    # A tape's large block must stay with tapes: moves would pass it round, and each tape would grow another.
    growing = {x.memory for x in statements if isinstance(x, s.Reserve)}
    slots: dict[Memory, int] = {}
    busy: dict[str, dict[int, int]] = defaultdict(dict)  # by kind and slot, a bit for each moment
    for memory in sorted(lifetimes, key=lambda x: -nbytes.get(x, sys.maxsize)):
        (start, end), own = lifetimes[memory], busy["growing" if memory in growing else memory.space]
        moments = (2 << end) - (1 << start)
        free = (slot for slot, taken in own.items() if not taken & moments)
        slot = slots[memory] = next(free, sum(map(len, busy.values())))
        own[slot] = own.get(slot, 0) | moments
    return slots


def plan_memory(program: s.Program, planning: Planning) -> s.Program:
    slots = _slots(program, lifetimes := _lifetimes(program))
    moved = {y for x in s.flattened(program.body) if isinstance(x, s.Swap) for y in (x.source, x.target)}

    def without_copies(call: s.Statement) -> s.Body | None:
        """Nothing else can change what a pure function of arrays returns."""
        if not isinstance(call, s.Call) or call.callee.has_effect or call.callee.role:
            return None
        arrays = [memory for _, memory in call.outputs if memory]
        if not arrays or not moved.isdisjoint(arrays) or any(x.dtype == OBJECT.dtype for x in call.roots()):
            return None
        return (replace(call, slot=slots[max(arrays, key=lambda x: lifetimes[x][1])]),)

    return replace(program, body=s.rewrite(program.body, without_copies), slots=slots)
