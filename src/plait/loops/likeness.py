"""A key that two kernels share if they differ only in which arrays and scalars they are given."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from plait.ir import sizes
from plait.ir.sizes import Apply, Size, Symbol
from plait.loops import expressions as ex
from plait.loops.expressions import Expr, Index, Kernel, Memory


def form_of(kernel: Kernel, inputs: Sequence[Symbol | Memory]) -> Hashable:
    """A symbol in a size stands for itself, since its bounds shape the code."""
    exprs = ex.walk(kernel.roots())
    loops = [*kernel.loops, *(loop for expr in exprs for loop in expr.loops)]
    number: dict[Symbol | Memory | None, int] = {x: k for k, x in enumerate([None, *inputs, *loops, *exprs])}

    def of_atom(atom: Symbol | Apply) -> Hashable:
        if isinstance(atom, Apply):
            return atom.kind, of_size(atom.left), of_size(atom.right)
        return number[atom] if isinstance(atom, Index | Expr) else (atom, number.get(atom))

    def of_size(size: Size) -> Hashable:
        if isinstance(size, int):
            return size
        return tuple((factor, *map(of_atom, monomial)) for monomial, factor in sizes.ordered_terms(size))

    def of_expr(x: Expr) -> Hashable:
        detail = number[x.detail] if x.op == "scalar" else x.detail
        detail = np.asarray(detail).tobytes() if x.op == "constant" else detail
        links = tuple(number[item] for item in (x.memory, *x.args, None, *x.loops))
        return x.op, x.dtype, detail, of_size(x.position), links

    return (
        tuple((getattr(x, "dtype", None), getattr(x, "kind", None) == "row") for x in inputs),
        tuple((of_size(loop.extent), loop.parallel) for loop in loops),
        tuple(map(of_expr, exprs)),
        tuple((number[x.memory], of_size(x.position), number[x.value]) for x in kernel.stores),
        (len(kernel.loops), number[kernel.value]),
    )
