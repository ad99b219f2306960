"""Runs all the iterations of a loop at once, if they are independent and lie side by side in memory.

Before                                 After
    loop %j, count=n:                      %s: f64[n] = the column sums of %L[:, i] * %B
      %s = dot(%L[:, i], %B[:, %j])        write %C, %s, [i, i0]
      write %C, %s, [i, %j]

Each iteration walked down a column. Now the vectors lie along the rows.
"""

from __future__ import annotations

from plait.ir import maps, sizes
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Value
from plait.ir.rewrite import Rewriter
from plait.nests.batching import Batcher
from plait.nests.independence import independence
from plait.simplify.dead_code import remove_dead_code

_FEWEST_ITERATIONS = 8
_COSTLY = 20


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


def _stays_small(body: Block) -> bool:
    """Whatever is stored on the way is stored for every iteration, so that may be no more than is read."""
    own = body.defined()
    read = max(
        (
            sizes.estimate(*op.map.shape)
            for op in body.walk()
            if "map" in op.attrs and body.params[0] in op.map.symbols()
        ),
        default=1,
    )
    return all(sizes.estimate(*value.shape) <= read for value in own)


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
        and _stays_small(body)
        and independence(loop) == []
    )


class _Vectoriser(Rewriter):
    def __init__(self, loops: set[Op]) -> None:
        super().__init__()
        self.loops = loops

    def rewrite(self, op: Op) -> None:
        if op not in self.loops:
            self.copy(op)
            return
        b, count = self.builder, sizes.maximum(self.size(op.attrs["count"]), 0)

        def run() -> list[Value]:
            batcher = Batcher(b, op.blocks[0], count, iteration=op.blocks[0].params[0])
            batcher.values = self.values
            batcher.inline(op.blocks[0], [b.iota((count,))])
            return []

        # What does not depend on the iteration is valid only if there is one.
        run() if sizes.at_most(1, count) else b.branch(b.compare("less", 0, count), run, list)
        self.values[op.output] = b.size(count)


def _chosen(block: Block) -> set[Op]:
    found: set[Op] = set()
    for op in block.ops:
        inner = set().union(*map(_chosen, op.blocks))
        if not inner and op.name == "loop" and _suits(op):
            (body,) = op.blocks
            inner = {op} if Batcher(None, body, 1, iteration=body.params[0]).is_possible() else set()
        found |= inner
    return found


def vectorise_loops(program: Block) -> Block:
    loops = _chosen(program)
    return remove_dead_code(_Vectoriser(loops).program(program)) if loops else program
