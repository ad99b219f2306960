"""Turns copies of dead arrays into moves, and lets arrays whose lives do not meet share a block of the arena.

Before                                 After
    allocate b;  b[i] = a[i] for i         move a to b
    (a is not used again)
"""

from __future__ import annotations

from plait.ir import sizes
from plait.loops import statements as s
from plait.loops.expressions import Kernel, Memory


def _copied(allocation: s.Statement, kernel: s.Statement) -> Memory | None:
    """The memory whose start these two statements copy, unchanged, into new memory."""
    if not isinstance(allocation, s.Allocate) or not isinstance(kernel, Kernel) or len(kernel.stores) != 1:
        return None
    (store,) = kernel.stores
    whole = sizes.product(loop.extent for loop in kernel.loops) == sizes.product(allocation.shape)
    same_place = store.value.op == "load" and store.value.position == store.position
    dense = store.position == (kernel.loops[0].size if len(kernel.loops) == 1 else 0)
    return (
        store.value.memory if store.memory is allocation.memory and whole and same_place and dense else None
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


def _move_instead(
    body: list[s.Statement], inherited: set[Memory], outer: set[Memory], pinned: set[Memory]
) -> None:
    """`inherited` is the part of the `outer` memory whose contents are not needed after this body."""
    visible = outer | {memory for statement in body for memory in _defined(statement)}
    owned = inherited | (visible - outer)
    needed: set[Memory] = set()
    owned -= pinned
    position = len(body)
    while (position := position - 1) >= 0:
        statement = body[position]
        source = _copied(body[position - 1], statement) if position else None
        if source is not None and source.kind == "scratch" and source in owned and source not in needed:
            assert isinstance(statement, Kernel)
            position -= 1
            statement = s.Swap(statement.stores[0].memory, source)
            body[position : position + 2] = [statement]
        if isinstance(statement, s.Loop):
            _move_instead(statement.body, set(statement.carried), visible, pinned)
        elif isinstance(statement, s.If):
            for branch in s.bodies(statement):
                _move_instead(branch, owned - needed, visible, pinned)
        if isinstance(statement, s.Swap):
            needed.add(statement.source)
        else:
            needed.update(memory for inner in s.flattened([statement]) for memory in s.memories(inner))


def _lifetimes(program: s.Program) -> dict[Memory, tuple[int, int]]:
    spans: dict[Memory, tuple[int, int]] = {}
    aliases: dict[Memory, list[Memory]] = {}
    clock = 0

    def visit(body: list[s.Statement]) -> set[Memory]:
        nonlocal clock
        touched: set[Memory] = set()
        for statement in body:
            clock += 1
            if isinstance(statement, s.Choose):
                aliases[statement.alias] = [x for c in statement.choices for x in aliases.get(c, [c])]
            for memory in (x for named in s.memories(statement) for x in aliases.get(named, [named])):
                spans[memory] = (spans.get(memory, (clock,))[0], clock)
                touched.add(memory)
            start = clock
            inner = set().union(*map(visit, s.bodies(statement)))
            if isinstance(statement, s.Loop):  # the next iteration may need what the loop began with
                spans.update(
                    {memory: (spans[memory][0], clock) for memory in inner if spans[memory][0] <= start}
                )
            touched |= inner
        return touched

    visit(program.body)
    return {memory: span for memory, span in spans.items() if memory.kind in ("scratch", "row")}


def elide_copies(program: s.Program) -> s.Program:
    """Changes the program in place."""
    everything = list(s.flattened(program.body))
    pinned = {memory for x in everything if isinstance(x, s.Choose | s.Reserve) for memory in s.memories(x)}
    _move_instead(program.body, set(), set(), pinned)
    return program


def plan_memory(program: s.Program) -> s.Program:
    """Changes the program in place."""
    ends: list[int] = []
    kinds: list[str] = []
    # A tape's large block must stay with tapes: moves would pass it round, and each tape would grow another.
    growing = {x.memory for x in s.flattened(program.body) if isinstance(x, s.Reserve)}
    for memory, (start, end) in _lifetimes(program).items():
        kind = "growing" if memory in growing else memory.kind
        # The most recently freed block is the one most likely to be in cache.
        free = (slot for slot, busy_until in enumerate(ends) if busy_until < start and kinds[slot] == kind)
        slot = program.slots[memory] = max(free, key=ends.__getitem__, default=len(ends))
        ends[slot : slot + 1], kinds[slot : slot + 1] = [end], [kind]
    return program
