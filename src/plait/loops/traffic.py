"""The least that a statement must move to and from memory, and the arithmetic of a matmul."""

from __future__ import annotations

from plait.ir import sizes
from plait.ir.sizes import Size
from plait.loops import expressions as ex
from plait.loops import statements as s
from plait.loops.expressions import Expr, Index, Kernel, Memory, Store


def _elements(access: Expr | Store) -> Size:
    loops = {x for x in sizes.symbols(access.position) if isinstance(x, Index)}
    loops.update(*(lookup.indices for lookup in ex.lookups_in(access.position)))
    count = sizes.product(loop.extent for loop in sorted(loops, key=sizes.age))
    return sizes.substitute(count, {x: 0 for x in sizes.symbols(count) if isinstance(x, Index)})


def _kernel_bytes(kernel: Kernel) -> Size:
    """Loads of one array, as in a stencil, count once. Rows that are kept in the cache do not count."""
    counts: dict[tuple[Memory, type], Size] = {}
    accesses: list[Expr | Store] = [*(x for x in ex.walk(kernel.roots()) if x.op == "load"), *kernel.stores]
    for access in accesses:
        assert access.memory is not None
        if access.memory.kind != "row":
            key = access.memory, type(access)
            counts[key] = max(
                counts.get(key, 0), _elements(access), key=lambda n: n != 0 and sizes.estimate(n)
            )
    return sizes.total(count * memory.dtype.itemsize for (memory, _), count in counts.items())


def bytes_moved(statement: s.Statement) -> Size:
    if isinstance(statement, Kernel):
        return _kernel_bytes(statement)
    if not isinstance(statement, s.Matmul):
        return 0
    m, n, k = statement.m, statement.n, statement.k
    sizes_of = ((x.block if isinstance(x, s.Tile) else x.memory).dtype.itemsize for x in statement.operands)
    return sizes.product(statement.batch) * sizes.total(
        a * b for a, b in zip((m * k, k * n, m * n), sizes_of)
    )


def matmul_flops(statement: s.Statement) -> Size:
    if not isinstance(statement, s.Matmul):
        return 0
    return 2 * sizes.product((*statement.batch, statement.m, statement.n, statement.k))
