"""Runs all the iterations of a loop at once, if they are independent and lie side by side in memory.

Before                                 After
    loop %j, count=n:                      %s: f64[n] = the column sums of %L[:, i] * %B
      %s = dot(%L[:, i], %B[:, %j])        write %C, %s, [i, i0]
      write %C, %s, [i, %j]

Each iteration walked down a column. Now the vectors lie along the rows.

Whatever an iteration stores on the way is then stored for each of them. Unless that is sure to be no more
than they read, they run in blocks, whose length comes from the sizes at run time.
"""

from __future__ import annotations

import functools

from plait.graph.batching import Batcher
from plait.ir import maps, primitives, sizes
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Value
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code
from plait.ir.sizes import Size
from plait.nests.independence import independence

_FEWEST_ITERATIONS = 8
_COSTLY = 20
_BLOCK_ELEMENTS = 2**20  # that a block may always store in one array


def _lies_side_by_side(loop: Op) -> bool:
    """Whether most of what the iterations touch is next to what the one before touched."""
    (body,) = loop.blocks
    iteration, near, far = body.params[0], 0, 0
    for op in body.walk():
        if op.name in ("view", "read", "write") and op.map.indices and iteration in op.map.symbols():
            *others, last = op.map.indices
            is_near = sizes.coefficient(last, iteration) in (1, -1) and iteration not in sizes.all_symbols(
                others
            )
            is_near &= sizes.symbols(last).isdisjoint(maps.PLACEHOLDERS)
            weight = sizes.estimate(*op.map.shape)
            near, far = near + weight * is_near, far + weight * (not is_near)
    return near > 2 * far


def _needs_help(body: Block) -> bool:
    """LLVM vectorises plain arithmetic on scalars by itself."""
    return any(
        op.name == "loop"
        or any(x.shape for x in op.outputs)
        or (op.name in ELEMENTWISE and ELEMENTWISE[op.name].cost >= _COSTLY)
        for op in body.walk()
    )


def _moving(body: Block) -> list[Op]:
    return [op for op in body.walk() if "map" in op.attrs and body.params[0] in op.map.symbols()]


def _stores_little(body: Block) -> bool:
    """It would probably not pay to store more than is read."""
    read = max((sizes.estimate(*op.map.shape) for op in _moving(body)), default=1)
    return all(sizes.estimate(*value.shape) <= read for value in body.defined())


def _has_own_elements(op: Op, iteration: Value) -> bool:
    """Whether each element of this access, in each iteration, is another element of its array."""
    alone = (x for x in op.map.indices if sizes.symbols(x).isdisjoint(maps.PLACEHOLDERS))
    is_plain = op.name != "index" and op.map.injective and not primitives.lookups(op)
    return is_plain and any(sizes.coefficient(x, iteration) in (1, -1) for x in alone)


def _block_length(loop: Op, batcher: Batcher) -> Size | None:
    """How many iterations can run at once in bounded memory. None if that cannot be known before the loop."""
    (body,), count = loop.blocks, loop.attrs["count"]
    own = body.defined()
    accesses = [
        op for op in _moving(body) if _has_own_elements(op, body.params[0]) and op.inputs[0] not in own
    ]
    allowed = {1, *(sizes.product(op.map.shape) for op in accesses)}
    stored = dict.fromkeys(
        sizes.product(x.shape) for x in sorted(own, key=sizes.age) if batcher.is_batched(x)
    )
    unproved = [
        x for x in stored if x not in allowed and not any(sizes.at_most(x, 2 * y + 2) for y in allowed)
    ]
    for position, size in enumerate(unproved):
        if sizes.symbols(size) & own:
            unproved[position] = most = sizes.interval(size)[1]
            if most > _BLOCK_ELEMENTS:
                return None
    arrays = (sizes.product(op.inputs[0].shape) for op in accesses)
    room = functools.reduce(sizes.maximum, [_BLOCK_ELEMENTS, *arrays])
    length = sizes.maximum(room // functools.reduce(sizes.maximum, [1, *unproved]), 1)
    return count if not unproved or sizes.at_most(count, length) else length


def _suits(loop: Op) -> bool:
    (body,), count = loop.blocks, loop.attrs["count"]
    if count is None or len(loop.inputs) > 1 or sizes.estimate(count) < _FEWEST_ITERATIONS:
        return False
    # With several checks, the first to fail might not be that of the first iteration to fail.
    is_simple = sum(op.name == "check" for op in body.walk()) <= 1
    return (
        is_simple
        and _lies_side_by_side(loop)
        and _needs_help(body)
        and _stores_little(body)
        and independence(loop) == []
    )


class _Vectoriser(Rewriter):
    def __init__(self, lengths: dict[Op, Size]) -> None:
        super().__init__()
        self.lengths = lengths

    def rewrite(self, op: Op) -> None:
        if op not in self.lengths:
            self.copy(op)
            return
        b, (body,), count = self.builder, op.blocks, sizes.maximum(self.size(op.attrs["count"]), 0)

        def run(first: Size = 0, number: Size = count) -> list[Value]:
            batcher = Batcher(b, body, number, iteration=body.params[0], first=first)
            batcher.values = self.values
            batcher.inline(body, [b.index(maps.window([first], (number,)))])
            return []

        if self.lengths[op] != op.attrs["count"]:
            length = self.size(self.lengths[op])
            b.loop(sizes.ceil_divide(count, length), [], lambda k, _: run(*sizes.span(count, length, k.size)))
        else:  # what does not depend on the iteration is valid only if there is one
            run() if sizes.at_most(1, count) else b.branch(b.compare("less", 0, count), run, list)
        self.values[op.output] = b.size(count)


def _chosen(block: Block) -> dict[Op, Size]:
    """With the length of a block of each."""
    found: dict[Op, Size] = {}
    for op in block.ops:
        inner = {loop: length for x in op.blocks for loop, length in _chosen(x).items()}
        if not inner and op.name == "loop" and _suits(op):
            batcher = Batcher(None, op.blocks[0], 1, iteration=op.blocks[0].params[0])
            if batcher.is_possible() and (length := _block_length(op, batcher)) is not None:
                inner = {op: length}
        found |= inner
    return found


def vectorise_loops(program: Block) -> Block:
    loops = _chosen(program)
    return remove_dead_code(_Vectoriser(loops).program(program)) if loops else program
