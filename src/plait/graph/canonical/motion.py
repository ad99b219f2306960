"""Takes out of a loop what is the same in every iteration: scalars, costly arrays, checks, and a list's room.

Before                                 After
    loop %i, count=%n:                     check %m == %k or %n <= 0
      check %m == %k                       reserve %list, count=%n
      reserve %list, count=%i + 1          %s = reduce %x, add
      %s = reduce %x, add                  loop %i, count=%n: ...
"""

from __future__ import annotations

from plait.ir import primitives, sizes
from plait.ir.builder import Builder
from plait.ir.graph import Block, Op, constant_of

_COSTLY = 20
_MOST_ITEMS = 2**60
_DOUBTFUL_ITEMS = 2**31  # a loop this long is likely to end in an exception first


def _is_seen(op: Op) -> bool:
    """Whether anyone could tell that a later check had been made before it."""
    ops = (op, *(x for block in op.blocks for x in block.walk()))
    return any(
        primitives.is_observable(x)
        or any(map(primitives.is_callers, primitives.written_buffers(x)))
        or (x.name == "loop" and x.attrs["count"] is None)
        for x in ops
    )


def _repays_storing(op: Op) -> bool:
    return op.name in ("reduce", "scan", "matmul") or primitives.traits(op).cost >= _COSTLY


class _Motion:
    def __init__(self, loop: Op) -> None:
        (self.body,), self.loop, self.count = loop.blocks, loop, loop.attrs["count"]
        self.varying, self.written = set(self.body.params), primitives.written_regions([loop])
        self.surely_runs = bool(constant_of(loop.inputs[0])) and (
            self.count is None or sizes.at_most(1, self.count)
        )
        self.is_guarded = self.is_seen = False
        self.steady: dict[Op, None] = {}
        self.moved: dict[Op, Op | None] = {}

    def is_steady(self, op: Op) -> bool:
        if not primitives.traits(op).is_pure and not (
            op.name == "read" and not op.inputs[0].regions & self.written
        ):
            return False
        if op.name == "read" and primitives.is_callers(op.inputs[0]) and not primitives.is_counted(self.loop):
            return False  # it may be a flag that another thread sets
        is_safe = "map" not in op.attrs and not any(x.shape for x in op.outputs)
        return self.varying.isdisjoint(op.uses()) and (
            is_safe or op.name == "index" or (self.surely_runs and not self.is_guarded)
        )

    def move(self, op: Op) -> None:
        pending = [op]
        for x in pending:
            self.moved[x] = None
            pending += (y.op for y in x.uses() if y.op in self.steady and y.op not in self.moved)

    def can_reserve_ahead(self, op: Op) -> bool:
        iteration, wanted = self.body.params[0], op.attrs["count"]
        step = sizes.coefficient(wanted, iteration)
        is_known = (
            self.varying.intersection(op.uses()) <= {iteration}
            and step is not None
            and sizes.at_most(0, step)
        )
        return (
            is_known
            and primitives.is_counted(self.loop)
            and sizes.interval(self.count)[1] <= _MOST_ITEMS
            and not (self.is_guarded and sizes.at_most(_DOUBTFUL_ITEMS, self.count))
        )

    def ahead(self) -> list[Op]:
        """Removes them from the body."""
        for op in self.body.ops:
            if self.is_steady(op):
                self.steady[op] = None
                if not any(x.shape for x in op.outputs) or _repays_storing(op):
                    self.move(op)
            elif (op.name == "check" and not self.is_seen and self.varying.isdisjoint(op.inputs)) or (
                op.name == "reserve" and self.can_reserve_ahead(op)
            ):
                self.move(op)
            else:
                self.varying.update(op.outputs)
                self.is_guarded |= any(x.name == "check" for x in Block(ops=[op]).walk())
                self.is_seen |= _is_seen(op)
        b = Builder()
        for op in (op for op in self.body.ops if op in self.moved):
            self.emit(b, op)
        self.body.ops = [op for op in self.body.ops if op not in self.moved]
        return b.program.ops

    def emit(self, b: Builder, op: Op) -> None:
        b.location = op.location
        if op.name == "reserve":
            last = sizes.substitute(op.attrs["count"], {self.body.params[0]: self.count - 1})
            b.branch(b.compare("less", 0, self.count), lambda: b.reserve(op.inputs[0], last) or [], list)  # type: ignore[func-returns-value]
        elif op.name == "check" and not self.surely_runs:
            runs = b.apply(
                "bitwise_and",
                self.loop.inputs[0],
                b.compare("less", 0, 1 if self.count is None else self.count),
            )
            b.check(b.apply("bitwise_or", op.inputs[0], b.apply("invert", runs)), *op.inputs[1:], **op.attrs)
        else:
            b.program.ops.append(op)


def _move_within(block: Block) -> None:
    ops, block.ops = block.ops, []
    for op in ops:
        for inner in op.blocks:
            _move_within(inner)
        block.ops += [*_Motion(op).ahead(), op] if op.name == "loop" else [op]


def move_invariants(program: Block) -> Block:
    """Changes the inner blocks in place."""
    if not any(op.name == "loop" for op in program.walk()):
        return program
    _move_within(moved := Block(program.params, program.ops, program.results))
    return moved
