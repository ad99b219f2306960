"""Calls of C functions. `Parameter` says what each is given."""

from __future__ import annotations

from plait.backends.host.calls import SCALAR_WORDS
from plait.backends.host.frame import Frame
from plait.backends.host.scope import Scope
from plait.backends.scalar.numbers import register_type
from plait.ir import maps, sizes
from plait.llvm.builder import I8, I64, PTR, VOID, Val
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr

_WORK_OF_A_COMPUTATION = 2**14  # generous, so that Ctrl-C does not wait long for slow ones


def _copy(source: Array, target: Val, scope: Scope) -> None:
    """Into C order."""
    fn, itemsize, packed = target.fn, source.memory.dtype.itemsize, maps.c_strides(source.shape)

    def copy_from(axis: int, reader: Val, writer: Val) -> None:
        if source.strides[axis:] == packed[axis:]:
            fn.call("memcpy", PTR, writer, reader, scope.size(sizes.product(source.shape[axis:]) * itemsize))
            return
        steps = [scope.size(x[axis] * itemsize) for x in (source.strides, packed)]
        with fn.loop(0, scope.size(source.shape[axis])) as k, scope.known.nested():
            copy_from(axis + 1, reader.offset(I8, k * steps[0]), writer.offset(I8, k * steps[1]))

    copy_from(0, scope.variable(source.memory), target)


def emit_direct_call(call: s.Call, frame: Frame, scope: Scope) -> None:
    places: dict[int, Val] = {}

    def argument(operand: Expr | Array | None, output: int | None) -> Val:
        if output is None:
            assert isinstance(operand, Expr)
            return scope.value(operand)
        value, memory = call.outputs[output]
        if memory is None:
            places[output] = frame.fn.stack(I64, SCALAR_WORDS)
        else:
            frame.allocate(memory, value.shape)
            places[output] = scope.variable(memory)
        if isinstance(operand, Expr):
            frame.scalar_at(places[output], value.dtype).store(scope.value(operand))
        elif operand is not None:
            _copy(operand, places[output], scope)
        return places[output]

    arguments = [argument(None if k is None else call.inputs[k], out) for k, out in call.callee.parameters]
    types = (register_type(x.dtype) for k, (x, _) in enumerate(call.outputs) if k not in places)
    returned = frame.call_directly(call, next(types, VOID), arguments)
    scope.known.forget(call.effects.writes)
    for k, (value, memory) in enumerate(call.outputs):
        if memory is None:
            scope.set(value, frame.scalar_at(places[k], value.dtype).load() if k in places else returned)
    if call.callee.is_computation:
        frame.spend(_WORK_OF_A_COMPUTATION)
