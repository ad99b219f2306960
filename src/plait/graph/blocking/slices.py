"""What a web's sinks get from one block of rows, as operations on arrays of (rows, columns)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from plait.graph.blocking.webs import Unfit, Web, is_pointwise
from plait.ir import dtypes, maps, primitives, sizes
from plait.ir.builder import Builder, iteration_number
from plait.ir.graph import Block, Op, Value
from plait.ir.maps import AXES, IndexMap
from plait.ir.sizes import Shape, Size

_ROW, _COLUMN = AXES[0].size, AXES[1].size
_COSTLY = 20  # as `exp` is


class Share(NamedTuple):
    """One block's part of a sink. The parts are gathered in an array of `(members, *shape)`."""

    value: Value
    shape: Shape
    combine: str | None
    """How the parts of one member of the batch are joined. Without it, each has rows of its own."""
    layout: IndexMap
    """That array, with its batch unflattened, as the sink's result before the `axes` are reduced."""
    axes: tuple[int, ...] = ()


def _mentions(indices: Sequence[Size], *axes: Size) -> bool:
    return not sizes.all_symbols(indices).isdisjoint(sizes.all_symbols(axes))


def _axis_of(indices: Shape, axis: Size) -> int | None:
    """The one that runs along this axis of the frame, if no other does."""
    found = [k for k, index in enumerate(indices) if _mentions([index], axis)]
    return found[0] if len(found) == 1 and indices[found[0]] == axis else None


def _without(items: Shape, position: int) -> Shape:
    return items[:position] + items[position + 1 :]


def _swapped(items: Shape, is_needed: bool = True) -> Shape:
    return (*items[:-2], items[-1], items[-2]) if is_needed else items


class Slice:
    """Its operations use the program's values, and the numbers of a member of the batch and of a block."""

    def __init__(self, web: Web, block: Block, length: Size) -> None:
        self.web, self.builder = web, Builder()
        *batch, height, self.width = web.frame
        self.members, self.blocks = sizes.product(batch), sizes.ceil_divide(height, length)
        self.member, self.number = iteration_number(self.members), iteration_number(self.blocks)
        self.start, self.rows = sizes.span(height, length, self.number.size)
        corner = *maps.unflatten(self.member.size, tuple(batch)), self.start + _ROW, _COLUMN
        self._window = IndexMap((self.rows, self.width), corner)
        self._made: dict[tuple[Value, Shape], Value] = {}
        self._derived = set(web.places)
        """With the sums of rows, and what is computed from those. A slice makes them again for itself."""
        self.factors: set[Value] = set()
        """The block's own arrays that its matmuls read."""
        self._ops = set(block.ops)
        self._normalised: set[Value] = set()
        self._stored: dict[Value, Value] = {}
        for op in block.ops:
            is_local = is_pointwise(op) or (op.name == "view" and len(op.inputs) == 1) or self._sums_rows(op)
            if is_local and not self._derived.isdisjoint(op.inputs):
                self._derived.add(op.output)
                if op.name == "reduce" or not self._normalised.isdisjoint(op.inputs):
                    self._normalised.add(op.output)
        self.shares = {
            op: self._reduction(op) if op.name == "reduce" else self._product(op) for op in web.sinks
        }

    def _indices(self, value: Value) -> Shape:
        return self.web.places[value].then(self._window).indices

    def _own(self, value: Value) -> Value:
        return self._at(value, self._indices(value))

    def _sums_rows(self, op: Op) -> bool:
        if op.name != "reduce" or op not in self.web.sinks:
            return False
        return op.attrs["axes"] == (_axis_of(self._indices(op.inputs[0]), _COLUMN),)

    def _at(self, value: Value, indices: Shape) -> Value:
        if value.shape and (value, indices) not in self._made:
            self._made[value, indices] = self._computed(value, indices)
        return self._made.get((value, indices), value)

    def _is_better_shared(self, op: Op) -> bool:
        """As is a bias that takes long to compute, and that all of the batch uses."""
        is_costly = is_pointwise(op) and primitives.traits(op).cost >= _COSTLY
        return is_costly and sizes.product(op.output.shape) != sizes.product(self.web.frame)

    def _computed(self, value: Value, indices: Shape) -> Value:
        b, op, view = self.builder, value.op, IndexMap(self._window.shape, indices, injective=False)
        is_large = _mentions(indices, _ROW) and _mentions(indices, _COLUMN)  # such as a mask
        if op is None or not (value in self._derived or (is_large and not self._is_better_shared(op))):
            return b.view(value, map=view)
        if op.name == "view" and len(op.inputs) == 1:
            return self._at(op.inputs[0], op.map.at(indices))
        if op.name == "matmul" and value in self.web.places:
            return self._source(op, indices)
        if is_pointwise(op):
            operands, b.location = [self._at(x, indices) for x in op.inputs], op.location
            return b.broadcast(b.emit(op.name, operands, op.attrs)[0], view.shape)
        if self._sums_rows(op) and indices == _without(self._indices(op.inputs[0]), op.attrs["axes"][0]):
            return b.view(self._reduced(op, 1), map=maps.spread(view.shape, [0]))
        return b.view(value, map=view)

    def _matrix(self, value: Value, shape: Shape, indices: Shape) -> Value:
        op = value.op
        if op and op.name == "view" and len(op.inputs) == 1:
            return self._matrix(op.inputs[0], shape, op.map.at(indices))
        if op and op.name == "cast" and op.inputs[0].dtype in dtypes.HALVES:  # the matmul widens it
            return self.builder.cast(self._matrix(op.inputs[0], shape, indices), value.dtype)
        self.factors.update([value] if op in self._ops else [])
        return self.builder.view(value, map=IndexMap(shape, indices, injective=False))

    def _source(self, op: Op, indices: Shape) -> Value:
        is_swapped = indices[-1] != _COLUMN
        *batch, row, column = _swapped(indices, is_swapped)
        if column != _COLUMN or _mentions([row, *batch], _COLUMN) or _mentions(batch, _ROW):
            raise Unfit
        depth, (first, second) = op.inputs[0].shape[-1], op.inputs[:: -1 if is_swapped else 1]
        self.builder.location = op.location
        return self.builder.matmul(
            self._matrix(first, (self.rows, depth), _swapped((*batch, row, _COLUMN), is_swapped)),
            self._matrix(second, (depth, self.width), _swapped((*batch, _ROW, _COLUMN), is_swapped)),
        )

    def _reduced(self, op: Op, axis: int) -> Value:
        terms, self.builder.location = self._own(op.inputs[0]), op.location
        return self.builder.reduce(terms, op.attrs["op"], [axis])

    def _operand(self, wide: Value) -> Value:
        """One that needs sums of its rows is stored, so that one pass over each row makes all of it."""
        b, terms = self.builder, self._own(wide)
        if wide in self._normalised and terms not in self._stored:
            self._stored[terms] = b.read(b.buffer(terms))
        return self._stored.get(terms, terms)

    def _layout(self, shape: Shape, indices: Shape, whole: Shape) -> IndexMap:
        layout = IndexMap((*self.web.frame[:-2], *shape), indices).inverse(whole)
        if layout is None:
            raise Unfit
        return layout

    def _reduction(self, op: Op) -> Share:
        (terms,), axes, (*_, row, column) = op.inputs, op.attrs["axes"], maps.positions(self.web.frame)
        indices = self.web.places[terms].indices
        for gone, kept, extent in ((column, row, self.web.frame[-2]), (row, column, self.width)):
            if (axis := _axis_of(indices, gone)) in axes and axis is not None:
                rest = sizes.substitute_all(_without(indices, axis), dict.fromkeys(sizes.symbols(kept), row))
                layout = self._layout((extent,), rest, _without(terms.shape, axis))
                others = tuple(k - (k > axis) for k in axes if k != axis)
                combine = None if gone is column else op.attrs["op"]
                return Share(self._reduced(op, int(gone is column)), (extent,), combine, layout, others)
        raise Unfit

    def _product(self, op: Op) -> Share:
        """As if the wide operand were the left one."""
        b, is_right = self.builder, op.inputs[1] in self.web.places
        wide, other = op.inputs[:: -1 if is_right else 1]
        *batch, free, inner = _swapped(self._indices(wide), is_right)
        if other in self.web.places or op.output in self.web.places or _mentions(batch, _ROW, _COLUMN):
            raise Unfit
        count, (*_, row, column) = _swapped(other.shape, is_right)[-1], maps.positions(self.web.frame)
        *members, place, _ = _swapped(self.web.places[wide].indices, is_right)
        terms, b.location = self._operand(wide), op.location
        if inner == _COLUMN and not _mentions([free], _COLUMN):
            factors = self._matrix(other, (self.width, count), _swapped((*batch, _ROW, _COLUMN), is_right))
            shape, indices = (self.web.frame[-2], count), (*members, place, column)
            return Share(
                b.matmul(terms, factors),
                shape,
                None,
                self._layout(shape, _swapped(indices, is_right), op.output.shape),
            )
        if free != _COLUMN or _mentions([inner], _COLUMN):
            raise Unfit
        inner = sizes.substitute(inner, {AXES[0]: _COLUMN})
        factors = self._matrix(other, (count, self.rows), _swapped((*batch, inner, _ROW), is_right))
        shape, indices = (count, self.width), _swapped((*members, column, row), is_right)
        return Share(b.matmul(factors, terms), shape, "add", self._layout(shape, indices, op.output.shape))

    def recipe(self, sinks: Sequence[Op]) -> Block:
        """The operations that these need."""
        results, ops = [self.shares[x].value for x in sinks], list[Op]()
        needed = set(results)
        for op in reversed(self.builder.program.ops):
            if op.output in needed:
                needed.update(op.uses())
                ops.append(op)
        return Block([self.member, self.number], ops[::-1], results)
