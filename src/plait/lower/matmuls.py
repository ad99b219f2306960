"""Builds a matmul together with the elementwise work before and after it."""

from __future__ import annotations

from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import DType
from plait.ir.graph import Location
from plait.ir.sizes import Shape, Size, Symbol
from plait.loops import expressions as ex
from plait.loops.expressions import Expr, Index, Kernel, Memory, Store, Substitution
from plait.loops.statements import Matmul, Strided, Tile
from plait.lower.elements import Elements
from plait.lower.plan import Root


def _strided(memory: Memory, position: Size, shape: Shape, index: Shape) -> Strided | None:
    """An address as an offset and strides, if it is linear in the loops of `index`."""
    loops = [sizes.as_symbol(place) for place in index]
    strides = [sizes.coefficient(position, loop) if loop else 0 for loop in loops]
    linear = tuple(step for step in strides if step is not None)
    if len(linear) < len(strides) or ex.lookups_in(position) or sizes.all_symbols(linear) & set(loops):
        return None
    return Strided(memory, shape, linear, position - maps.dot(index, linear))


def _tile(shape: Shape, dtype: DType, lines: list[Location]) -> tuple[Tile, Shape, Size]:
    """A tile with no stores yet, the position that its loops are at, and its place in the block."""
    batch, row, column = Index(sizes.product(shape[:-2])), Index(shape[-2]), Index(shape[-1])
    tile = Tile(Kernel((row, column), [], lines), batch, Memory(dtype, "alias"), Symbol(), Symbol())
    index = (*maps.unflatten(batch.size, shape[:-2]), row.size, column.size)
    return tile, index, tile.origin.size + row.size * tile.pitch.size + column.size


def _operand(elements: Elements, root: Root, value: Expr) -> Strided | Tile:
    if value.op == "cast" and value.dtype == dtypes.FLOAT32 and value.args[0].dtype in dtypes.HALVES:
        value = value.args[0]  # the matmul widens it in registers
    if value.op == "load" and value.memory:
        direct = _strided(value.memory, value.position, root.shape, root.index)
        if direct:
            return direct
    tile, index, place = _tile(root.shape, value.dtype, list(elements.lines))
    moved = Substitution({loop: index[root.index.index(loop.size)] for loop in root.loops}, {})
    tile.kernel.stores.append(Store(tile.block, place, moved.expr(value)))
    return tile


def _result(elements: Elements, root: Root, shape: Shape, store: Store) -> tuple[Strided | Tile, bool]:
    """Where the product goes, and whether it is added to what is there."""
    product, value = elements.product, store.value
    assert product is not None

    def moved_to(index: Shape) -> Substitution:
        rows = maps.flatten(index[:-1], shape[:-1])
        place = (*maps.unflatten(rows, root.shape[:-1]), index[-1])
        return Substitution({loop: place[root.index.index(loop.size)] for loop in root.loops}, {})

    accumulates = (
        value.op == "add"
        and product in value.args
        and any(
            x.op == "load" and x.memory is store.memory and x.position == store.position for x in value.args
        )
    )
    if value is product or accumulates:
        index: Shape = tuple(Index(extent).size for extent in shape)
        direct = _strided(store.memory, moved_to(index).position(store.position), shape, index)
        if direct and direct.strides[-1] == 1:
            return direct, accumulates
    tile, index, place = _tile(shape, product.dtype, list(elements.lines))
    moved = moved_to(index)
    moved.exprs[product] = ex.load(tile.block, place)
    tile.kernel.stores.append(Store(store.memory, moved.position(store.position), moved.expr(value)))
    return tile, False


def build_matmul(elements: Elements, root: Root, store: Store) -> Matmul:
    """`store` is the root's own, with `elements.product` standing for the matmul's element."""
    assert root.matmul is not None and root.matmul.op is not None
    op, shape = root.matmul.op, root.matmul.shape
    operands = []
    for side, operand in enumerate(op.inputs):
        part = elements.plan.roots[op, side]
        operands.append(_operand(elements, part, elements.at(operand, part.index)))
    result, accumulate = _result(elements, root, shape, store)
    workspace, (m, n), k = Memory(op.output.dtype, "row"), shape[-2:], op.inputs[0].shape[-1]
    left, right = operands
    return Matmul(shape[:-2], m, n, k, left, right, result, accumulate, workspace, list(elements.lines))
