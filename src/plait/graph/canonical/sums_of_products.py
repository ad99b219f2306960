"""Makes a matmul of a product that is summed, if each factor is repeated along the other's axes.

Before                                 After
    %p = %A[i0, i1] * %B[i1, i2]           %C = matmul %A, %B
    %C = reduce %p, add, [1]

So is a product with a vector in a loop, where the products of many iterations may make one matmul.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from plait.ir import dtypes, maps, sizes
from plait.ir.graph import Block, Op, Value
from plait.ir.machine import Planning
from plait.ir.maps import IndexMap
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code
from plait.ir.timeline import Timeline

_SHORTEST_SIDE, _SHORTEST_SUM = 16, 8


class _Axes(NamedTuple):
    batch: list[int]
    rows: list[int]
    columns: list[int]
    summed: list[int]


def _repeated_axes(factor: Value) -> set[int]:
    op = factor.made_by("view") or factor.made_by("read")
    return set(op.map.unused_axes()) if op and len(op.inputs) == 1 else set()


def _axes(op: Op, depth: int, planning: Planning) -> _Axes | None:
    product = op.inputs[0].made_by("multiply")
    if product is None or op.attrs["op"] != "add" or not all(x.shape for x in product.inputs):
        return None
    shape, summed = product.output.shape, list(op.attrs["axes"])
    columns, rows = map(_repeated_axes, product.inputs)
    if (
        product.output.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64)
        or rows & columns
        or not (rows | columns).isdisjoint(summed)
    ):
        return None
    axes = _Axes(
        [k for k in range(len(shape)) if k not in {*rows, *columns, *summed}],
        sorted(rows),
        sorted(columns),
        summed,
    )
    lacking = (not rows) + (not columns)  # each needs a loop around it
    if lacking > depth or (lacking and (axes.batch or len(summed) > 1)):
        return None
    sides = ((axes.rows, _SHORTEST_SIDE), (axes.columns, _SHORTEST_SIDE), (summed, _SHORTEST_SUM))
    is_large = all(planning.reaches(least, *(shape[k] for k in side)) for side, least in sides if side)
    return axes if is_large else None


class _Contractor(Rewriter):
    def __init__(self, found: dict[Op, _Axes]) -> None:
        super().__init__()
        self.found = found

    def matrices(self, factor: Value, groups: list[list[int]]) -> Value:
        """With an axis for each group of the factor's, which is repeated along the others."""
        order = [k for group in groups for k in group]
        indices = (maps.AXES[order.index(k)].size if k in order else 0 for k in range(len(factor.shape)))
        narrowed = self.builder.view(
            factor, map=IndexMap(tuple(factor.shape[k] for k in order), tuple(indices))
        )
        return self.builder.reshape(
            narrowed, tuple(sizes.product(factor.shape[k] for k in x) for x in groups)
        )

    def rewrite(self, op: Op) -> None:
        if op not in self.found:
            self.copy(op)
            return
        b, (batch, rows, columns, summed), product = self.builder, self.found[op], op.inputs[0].op
        assert product is not None
        left, right = self.all(product.inputs)
        each, kept = [[k] for k in batch], [*batch, *rows, *columns]
        whole = b.matmul(
            self.matrices(left, [*each, rows, summed]), self.matrices(right, [*each, summed, columns])
        )
        whole = b.reshape(whole, tuple(left.shape[k] for k in kept))
        self.values[op.output] = b.transpose(whole, [kept.index(k) for k in sorted(kept)])


def contract_sums(program: Block, planning: Planning) -> Block:
    sums = [op for op in program.walk() if op.name == "reduce" and op.inputs[0].made_by("multiply")]
    if not sums:
        return program
    uses = Counter(x for op in program.walk() for x in op.inputs)
    timeline = Timeline(program)
    depths = {op: len(timeline.of[op].loops) for op in sums if uses[op.inputs[0]] == 1}
    found = {op: axes for op, depth in depths.items() if (axes := _axes(op, depth, planning))}
    return remove_dead_code(_Contractor(found).program(program)) if found else program
