"""Stores an array with its axes in another order if loops keep walking down its columns.

Before                                 After
    loop %k:                               %T = buffer(%A transposed)
      %c = read %A, [i0, %k]               loop %k:
                                             %c = read %T, [%k, i0]

An array that the loops do not write is copied. One of the program's own is laid out that way from the start.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from plait.ir import maps, primitives, sizes
from plait.ir.graph import Block, Op, Type, Value
from plait.ir.maps import IndexMap
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code

_FEWEST_ELEMENTS = 8
_REPAYING_VISITS = 6  # of each element: a transposed copy costs a strided pass and fresh memory
_OWN_VISITS = 2  # the same for an array that needs no copy
_TYPICAL_STEPS = 16


def _preferred(op: Op) -> int | None:
    """The axis of its base that an access would have last; None if it hardly minds."""
    used = [sizes.symbols(index) & maps.PLACEHOLDERS for index in op.map.indices]
    moving = [k for k, symbols in enumerate(used) if symbols]
    if not moving or sizes.estimate(*op.map.shape) < _FEWEST_ELEMENTS:
        return None
    return moving[-1]


def _visits(op: Op) -> int:
    unused = () if primitives.lookups(op) else op.map.unused_axes()
    return sizes.estimate(*(extent for k, extent in enumerate(op.map.shape) if k not in unused))


def _votes(block: Block, repeats: int = 1) -> dict[Value, Counter[int]]:
    """For each array, how many elements are visited by accesses that prefer each axis."""
    votes: dict[Value, Counter[int]] = defaultdict(Counter)
    for op in block.ops:
        is_access = op.name in ("view", "read", "write") and len(op.inputs[0].shape) > 1
        if is_access and (axis := _preferred(op)) is not None:
            votes[op.inputs[0]][axis] += repeats * _visits(op)
        count = op.attrs.get("count", 1) if op.name == "loop" else 1
        for inner in op.blocks:
            for value, counts in _votes(
                inner, repeats * (_TYPICAL_STEPS if count is None else sizes.estimate(count))
            ).items():
                votes[value].update(counts)
    return votes


def _better_axis(value: Value, counts: Counter[int], is_shared: bool) -> int | None:
    """With `is_shared`, the accesses that like it as it is must use the new order too."""
    last = len(value.shape) - 1
    axis = max(range(last), key=counts.__getitem__)
    gain = counts[axis] - 2 * counts[last] * is_shared
    least = (_OWN_VISITS if is_shared else _REPAYING_VISITS) * sizes.estimate(*value.shape)
    return axis if gain >= least and sizes.estimate(value.shape[-1]) > 1 else None


def _order(value: Value, axis: int) -> list[int]:
    return [*(k for k in range(len(value.shape)) if k != axis), axis]


def _repeats_elements(value: Value) -> bool:
    """Whether it may be a broadcast or overlapping windows, of which a copy could be of any size."""
    if not value.is_buffer:
        view = value.made_by("view") or value.made_by("read")
        return view is not None and not view.map.injective and not primitives.lookups(view)
    steps = [sizes.maximum(x, -x) for x in value.buffer_type.strides]
    spans = [*(step * extent for step, extent in zip(steps[1:], value.shape[1:])), 1]
    is_dense = value.buffer_type.strides == maps.c_strides(value.shape)
    return not is_dense and not all(map(sizes.at_most, spans, steps))


def _copies(block: Block, skipped: set[Value]) -> dict[Op, dict[Value, int]]:
    """For each loop, the arrays to copy ahead of it."""
    found: dict[Op, dict[Value, int]] = {}
    for op in block.ops:
        if op.name == "loop":
            own, written = op.blocks[0].defined(), primitives.written_regions([op])
            for value, counts in _votes(Block(ops=[op])).items():
                is_steady = value not in own and not (value.is_buffer and value.regions & written)
                if (
                    is_steady
                    and value not in skipped
                    and not _repeats_elements(value)
                    and (axis := _better_axis(value, counts, False)) is not None
                ):
                    found.setdefault(op, {})[value] = axis
        for inner in op.blocks:
            found |= _copies(inner, skipped | set(found.get(op, ())))
    return found


class _Transposer(Rewriter):
    def __init__(self, relaid: dict[Value, int], copies: dict[Op, dict[Value, int]]) -> None:
        super().__init__()
        self.relaid, self.copies = relaid, copies
        self.twins: dict[Value, tuple[Value, int]] = {}

    def rewrite(self, op: Op) -> None:
        b, base = self.builder, op.inputs[0] if "map" in op.attrs and op.inputs else None
        if op.name == "buffer" and op.output in self.relaid:
            order, shape = _order(op.output, self.relaid[op.output]), self.shape(op.output.shape)
            initial = b.transpose(self.value(op.inputs[0]), order) if op.inputs else None
            self.twins[op.output] = (
                b.buffer(initial, Type(op.output.dtype, tuple(shape[k] for k in order))),
                order[-1],
            )
        elif base in self.twins and (base in self.relaid or _preferred(op) == self.twins[base][1]):
            assert base is not None
            (twin, axis), view = self.twins[base], self.map(op.map)
            view = IndexMap(view.shape, tuple(view.indices[k] for k in _order(base, axis)), view.injective)
            name = "read" if op.name == "view" else op.name
            self.bind(op.outputs, b.emit(name, [twin, *self.all(op.inputs[1:])], {**op.attrs, "map": view}))
        else:
            for old, axis in self.copies.get(op, {}).items():
                whole = b.read(self.value(old)) if old.is_buffer else self.value(old)
                self.twins[old] = b.buffer(b.transpose(whole, _order(old, axis))), axis
            self.copy(op)
            for old in self.copies.get(op, {}):
                del self.twins[old]


def choose_layouts(program: Block) -> Block:
    if not any(op.name == "loop" for op in program.walk()):
        return program
    pinned = {x for op in program.walk() if "map" not in op.attrs for x in op.inputs if x.is_buffer}
    relaid = {
        value: axis
        for value, counts in _votes(program).items()
        if value.made_by("buffer")
        and value not in pinned
        and (axis := _better_axis(value, counts, True)) is not None
    }
    copies = _copies(program, set(relaid))
    return remove_dead_code(_Transposer(relaid, copies).program(program)) if relaid or copies else program
