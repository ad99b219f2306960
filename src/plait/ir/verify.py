"""Checks that a graph is well formed, and says which rule it breaks if not."""

from __future__ import annotations

from collections.abc import Sequence

from plait.ir import maps, primitives, sizes
from plait.ir.dtypes import INT64
from plait.ir.elementwise import ELEMENTWISE, REDUCIBLE
from plait.ir.graph import FLAG, INDEX, Block, Op, Type, Value, size_of
from plait.ir.sizes import Shape, Size, Symbol


class InvalidGraph(AssertionError):
    pass


def _require(holds: bool, op: Op | None, rule: str) -> None:
    if not holds:
        raise InvalidGraph(f"{op.name} at {op.location}: {rule}" if op else rule)


def _agree(first: Shape, second: Shape) -> bool:
    """Extents that only a run-time check makes equal are allowed; provably different ones are not."""
    return len(first) == len(second) and not any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(first, second)
    )


def _fits(first: Type, second: Type) -> bool:
    return type(first) is type(second) and first.dtype == second.dtype and _agree(first.shape, second.shape)


def _verify_passing(op: Op, given: Sequence[Value], receivers: Sequence[Value]) -> None:
    _require(len(given) == len(receivers), op, "as many values are passed as are received")
    extents: dict[Symbol, Size] = {r: size_of(g) for g, r in zip(given, receivers) if g.type == INDEX}
    for value, receiver in zip(given, receivers):
        _require(not value.is_buffer, op, "buffers are not passed through blocks")
        _require(_fits(value.type, receiver.type.substitute(extents)), op, "a passed value keeps its type")


def _verify_access(op: Op) -> None:
    base, lookups = op.inputs[0], primitives.lookups(op)
    _require(base.is_buffer == (op.name != "view"), op, "buffers are read and written; arrays are viewed")
    _require(len(op.map.indices) == len(base.shape), op, "the map has one index for each axis of its base")
    allowed = {*maps.AXES[: len(op.map.shape)], *maps.LOOKUPS[: len(lookups)]}
    _require(sizes.all_symbols(op.map.indices) & maps.PLACEHOLDERS <= allowed, op, "the map's axes exist")
    for lookup in lookups:
        _require(
            _fits(lookup.type, Type(INT64, op.map.shape)), op, "a lookup is int64 and has the map's shape"
        )
    if op.name == "write":
        stored = op.inputs[1]
        _require(stored.dtype == base.dtype, op, "the value has the buffer's dtype")
        _require(not stored.shape or _agree(stored.shape, op.map.shape), op, "the value has the map's shape")


def _verify_operands(op: Op) -> None:
    inputs = op.inputs
    if op.name in ELEMENTWISE:
        operands = inputs[1:] if op.name == "where" else inputs
        _require(len({x.dtype for x in operands}) == 1, op, "operands share a dtype")
        _require(all(not x.shape or _agree(x.shape, op.output.shape) for x in inputs), op, "shapes agree")
        _require(not any(x.is_buffer for x in inputs), op, "operands are arrays")
    elif op.name in ("view", "read", "write"):
        _verify_access(op)
    elif op.name == "reduce":
        _require(op.attrs["op"] in REDUCIBLE, op, "the operation can be reordered")
    elif op.name == "matmul":
        left, right = inputs
        _require(left.dtype == right.dtype, op, "operands share a dtype")
        _require(_agree(left.shape[:-2] + left.shape[-1:], right.shape[:-1]), op, "shapes agree")
    elif op.name in ("check", "if", "loop"):
        _require(inputs[0].type == FLAG, op, "the condition is a bool scalar")
    if op.name == "if":
        for block in op.blocks:
            _verify_passing(op, block.results, op.outputs)
    elif op.name == "loop":
        (body,) = op.blocks
        _require(body.results[0].type == FLAG, op, "the body first yields whether to go on")
        for given in (inputs[1:], body.results[1:]):
            _verify_passing(op, given, body.params[1:])
            _verify_passing(op, given, op.outputs[1:])
    elif not op.blocks and op.name != "call":
        expected = primitives.result_type(op.name, inputs, op.attrs)
        _require(expected is None or _fits(expected, op.output.type), op, "the output has the inferred type")


def _verify_block(block: Block, visible: set[Value], owner: Op | None) -> None:
    defined = list(block.params)
    visible.update(defined)
    for op in block.ops:
        _require(visible.issuperset(op.uses()), op, "values are defined before they are used")
        _require(visible.isdisjoint(op.outputs), op, "a value is defined once")
        _verify_operands(op)
        for inner in op.blocks:
            _verify_block(inner, visible, op)
        visible.update(op.outputs)
        defined += op.outputs
    _require(visible.issuperset(block.results), owner, "results are defined")
    visible.difference_update(defined)


def verify(program: Block) -> None:
    _verify_block(program, set(), None)
