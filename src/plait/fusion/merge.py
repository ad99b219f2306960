"""Merges neighbouring kernels that visit the same positions, so that their data is loaded once.

Before                                 After
    t[i] = f(a[i], b[i]) for i             for i:  t = f(a[i], b[i])
    a[i] = a[i] - t[i] for i                       a[i], b[i] = a[i] - t, b[i] + t
    b[i] = b[i] + t[i] for i
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from plait.ir import maps, sizes
from plait.loops import expressions as ex
from plait.loops import statements as s
from plait.loops.expressions import Expr, Kernel, Memory, Store, Substitution

_MOST_EXPRESSIONS, _MOST_STORES = 160, 8
_LONG_ROW = 32


def _is_elementwise(statement: s.Statement) -> bool:
    if not isinstance(statement, Kernel) or not statement.loops:
        return False
    is_flat = not any(expr.loops for expr in ex.walk(statement.roots()))
    is_regular = not any(ex.lookups_in(store.position) for store in statement.stores)
    return is_flat and is_regular and all(loop.parallel for loop in statement.loops)


def _loads(kernel: Kernel) -> list[Expr]:
    return [expr for expr in ex.walk(kernel.roots()) if expr.op == "load"]


def _on_loops_of(kernel: Kernel, model: Kernel) -> Kernel | None:
    shape = tuple(loop.extent for loop in model.loops)
    place: list[sizes.Size] = [loop.size for loop in model.loops]
    if tuple(loop.extent for loop in kernel.loops) != shape:
        is_same_size = len(kernel.loops) == 1 and kernel.loops[0].extent == sizes.product(shape)
        if not is_same_size or sizes.estimate(shape[-1]) < _LONG_ROW:
            return None
        place = [maps.flatten(place, shape)]
    moved = kernel.rewritten(dict(zip(kernel.loops, place)))
    moved.loops = model.loops
    return moved


class _Sharing(Substitution):
    """Makes equal expressions one, and replaces the load of what has just been stored by the stored value."""

    def __init__(self) -> None:
        super().__init__({}, {})
        self.known: dict[Any, Expr] = {}

    def expr(self, old: Expr) -> Expr:
        if old not in self.exprs:
            new = super().expr(old)
            detail = repr(new.detail) if new.op == "constant" else new.detail
            self.exprs[old] = self.known.setdefault(
                (new.op, new.dtype, new.args, detail, new.position, new.memory), new
            )
        return self.exprs[old]

    def assume(self, store: Store) -> None:
        self.known["load", store.memory.dtype, (), None, store.position, store.memory] = store.value


def _clash(stores: Sequence[Store], accesses: Sequence[Expr | Store]) -> bool:
    """Whether a store may reach what another iteration accesses."""
    for store, access in itertools.product(stores, accesses):
        assert access.memory is not None
        is_same = access.memory is store.memory and access.position == store.position
        if store.memory.may_overlap(access.memory) and not (is_same and not getattr(access, "args", ())):
            return True
    return False


def _merged(first: Kernel, second: Kernel) -> Kernel | None:
    model = max(first, second, key=lambda kernel: len(kernel.loops))
    early, late = (x if x is model else _on_loops_of(x, model) for x in (first, second))
    if early is None or late is None:
        return None
    if _clash(early.stores, [*_loads(late), *late.stores]) or _clash(late.stores, _loads(early)):
        return None
    sharing = _Sharing()
    early = sharing.kernel(early)
    for store in early.stores:
        sharing.assume(store)
    stores = list({(x.memory, x.position): x for x in early.stores + sharing.kernel(late).stores}.values())
    both = Kernel(model.loops, stores, list(dict.fromkeys(first.lines + second.lines)))
    return both if len(stores) <= _MOST_STORES and len(ex.walk(both.roots())) <= _MOST_EXPRESSIONS else None


def _can_wait_for(kernel: Kernel, statement: s.Statement) -> bool:
    """Whether the kernel may run after the statement instead of before it."""
    if isinstance(statement, Kernel):
        written = [store.memory for store in statement.stores]
    elif isinstance(statement, s.Allocate | s.Swap):
        written = s.memories(statement)
    else:
        return False
    pairs = [(store.memory, other) for store in kernel.stores for other in s.memories(statement)]
    pairs += [(own, other) for own in s.memories(kernel) for other in written]
    return not any(first.may_overlap(second) for first, second in pairs)


def _merge_body(body: list[s.Statement]) -> None:
    done: list[s.Statement] = []
    waiting: list[Kernel] = []
    """The latest kernels that could still be moved to this point."""
    for statement in body:
        for inner in s.bodies(statement):
            _merge_body(inner)
        if isinstance(statement, Kernel) and _is_elementwise(statement):
            for candidate in reversed(waiting):
                if (both := _merged(candidate, statement)) is not None:
                    done.remove(candidate)
                    waiting.remove(candidate)
                    statement = both
        waiting = [kernel for kernel in waiting[-3:] if _can_wait_for(kernel, statement)]
        waiting += [statement] if isinstance(statement, Kernel) and _is_elementwise(statement) else []
        done.append(statement)
    body[:] = done


def _drop_unread(program: s.Program) -> None:
    uses = Counter[Memory]()
    for statement in s.flattened(program.body):
        if not isinstance(statement, s.Allocate):
            uses.update(s.memories(statement))
        if isinstance(statement, Kernel) and len(statement.stores) > 1:
            uses.subtract(store.memory for store in statement.stores)

    def is_read(memory: Memory) -> bool:
        return memory.kind != "scratch" or uses[memory] > 0

    def sweep(body: list[s.Statement]) -> None:
        body[:] = [x for x in body if not isinstance(x, s.Allocate) or is_read(x.memory)]
        for statement in body:
            if isinstance(statement, Kernel):
                statement.stores = [store for store in statement.stores if is_read(store.memory)]
            for inner in s.bodies(statement):
                sweep(inner)
        body[:] = [x for x in body if not isinstance(x, Kernel) or x.stores or x.value]

    sweep(program.body)


def merge_kernels(program: s.Program) -> s.Program:
    """Changes the program in place."""
    _merge_body(program.body)
    _drop_unread(program)
    return program
