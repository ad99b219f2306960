"""An interpreter that knows, for each NaN or infinity, the first of the operations that led to it."""

from __future__ import annotations

import bisect
import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.ir import dtypes
from plait.ir.graph import OBJECT, Block, Op, Value
from plait.ir.interpret import Interpreter

_NONE = np.iinfo(np.int64).max
_CHOOSING = ("maximum", "minimum", "fmax", "fmin")
_READING = ("constant", "read", "view")


class Made(NamedTuple):
    """The elements that one run of an operation has made. They are numbered in turn from `first`."""

    first: int
    op: Op
    indices: Any
    values: Any
    operands: list[Any]
    """Element by element, if the operation works so."""

    was_given: bool = False
    """Whether they were there already, in an argument or an outside array."""


def _is_bad(array: Any) -> Any:
    return ~np.isfinite(array) if dtypes.is_inexact(array.dtype) else np.zeros(array.shape, bool)


def _is_literal(op: Op) -> bool:
    """One constant serves every line that writes `np.inf`. So the operation that uses it makes the value."""
    source = op.inputs[0].op if op.name == "view" else op
    return bool(source and source.name == "constant" and not source.output.shape)


def _is_ufunc(call: Op) -> bool:
    module, _, name = call.attrs["callee"].name.rpartition(".")
    return isinstance(getattr(sys.modules.get(module), name, None), np.ufunc)


def _if_chosen(numbers: Any, operand: Any, result: Any) -> Any:
    return np.where((operand == result) | (np.isnan(operand) & np.isnan(result)), numbers, _NONE)


def deciding_floats(condition: Value) -> list[Value]:
    """Those that are compared or converted to give it."""
    seen, pending = {condition}, [condition]
    while pending:
        if (x := pending.pop()).op and not (x.op.blocks or x.is_buffer or dtypes.is_inexact(x.dtype)):
            pending += set(x.op.inputs) - seen
            seen.update(x.op.inputs)
    return [x for x in seen if x.type != OBJECT and dtypes.is_inexact(x.dtype)]


class Origins(Interpreter):
    def __init__(self, arrays_inside: Callable[[Any], list[Any]]) -> None:
        super().__init__()
        self.raised_on: tuple[Made, int] | None = None
        """The origin of an operand of the operation that has raised."""
        self._arrays_inside = arrays_inside
        self._passed: set[Value] = set()
        self._objects: list[Any] = []
        """Those that have a number. Holding them keeps their identities apart."""
        self._made: list[Made] = []
        self._count = 0
        self._numbers: dict[int, Any] = {}
        """By the identity of each array that has such an element."""

    def first_in(self, arrays: Sequence[Any]) -> tuple[Made, int] | None:
        number = self._least(arrays)
        if number == _NONE:
            return None
        made = self._made[bisect.bisect(self._made, number, key=lambda x: x.first) - 1]
        return made, int(number - made.first)

    def _of(self, array: Any) -> Any:
        found = self._numbers.get(id(array))
        return (
            np.broadcast_to(_NONE, array.shape if type(array) is np.ndarray else ())
            if found is None
            else found
        )

    def _keep(self, array: Any, numbers: Any) -> None:
        self._numbers[id(array)] = numbers
        weakref.finalize(array, self._numbers.pop, id(array), None)

    def _numbered(
        self,
        op: Op,
        result: Any,
        inherited: Any,
        operands: Sequence[Any],
        index: Any = None,
        was_given: bool = False,
    ) -> Any:
        numbers = np.where(is_bad := _is_bad(result), inherited, _NONE)
        if (is_new := is_bad & (numbers == _NONE)).any():
            own = [np.broadcast_to(x, result.shape)[is_new] for x in operands]
            indices = np.argwhere(is_new) if not index else np.stack([x[is_new] for x in index], -1)
            self._made.append(Made(self._count, op, indices, result[is_new], own, was_given))
            numbers[is_new] = self._count + np.arange(len(indices))
            self._count += len(indices)
        return numbers

    def _inherited(self, op: Op, inputs: list[Any], result: Any) -> tuple[Any, list[Any]]:
        """With the operands, if each element has its own."""
        arrays = [x for x, value in zip(inputs, op.inputs) if value.type != OBJECT]
        numbers = list(map(self._of, arrays))
        if op.name in ("view", "read"):
            index = self.elements(op)[1]
            return numbers[0][index] if arrays[0].ndim else numbers[0], []
        if op.name == "where":
            return np.where(inputs[0], *numbers[1:]), arrays
        if op.name in _CHOOSING:
            return np.minimum(*(_if_chosen(*pair, result) for pair in zip(numbers, arrays))), arrays
        if op.name == "reduce":
            axes, own = op.attrs["axes"], numbers[0]
            if op.attrs["op"] in _CHOOSING:
                own = _if_chosen(own, arrays[0], np.expand_dims(result, tuple(axes)))
            return own.min(axes, initial=_NONE), []
        if op.name == "scan":
            return np.minimum.accumulate(numbers[0], op.attrs["axis"]), []
        if op.name == "matmul":
            rows, columns = (x.min(axis, initial=_NONE, keepdims=True) for x, axis in zip(numbers, (-1, -2)))
            return np.minimum(rows, columns), []
        if op.name != "call" or (_is_ufunc(op) and all(x.shape in ((), result.shape) for x in arrays)):
            return functools.reduce(np.minimum, numbers, _NONE), arrays
        return self._least(inputs), []

    def _least(self, values: Sequence[Any]) -> Any:
        return min((self._of(x).min(initial=_NONE) for x in values), default=_NONE)

    def _note_objects(self, op: Op, inputs: list[Any], results: list[Any]) -> None:
        """An object, such as a sparse matrix, has one number for all that it holds."""
        made = [x for x, value in zip(results, op.outputs) if value.type == OBJECT]
        for item in [*made, *(inputs[k] for k in op.attrs["callee"].keeps)]:
            number = self._least([*inputs, item])
            for array in self._arrays_inside([item]) if number == _NONE and op.outputs else ():
                if (is_bad := _is_bad(array)).any():
                    number = min(number, self._numbered(op, np.asarray(array[is_bad][0]), _NONE, [])[()])
            if number != _NONE and not isinstance(item, str | bytes | None):
                self._objects.append(item)
                self._numbers[id(item)] = np.asarray(number)

    def _note_arguments(self, op: Op, inputs: list[Any]) -> None:
        """A number that was passed counts from its first use."""
        for position, (value, given) in enumerate(zip(op.inputs, inputs)):
            if (
                value in self._passed
                and id(given) not in self._numbers
                and _is_bad(given := np.array(given)).any()
            ):
                self.values[value] = inputs[position] = given
                self._keep(given, self._numbered(op, given, _NONE, [], was_given=True))

    def _note_write(self, op: Op, base: Any, written: Any) -> None:
        target, index = self.elements(op)
        if id(base) not in self._numbers:
            if not _is_bad(target[index]).any():
                return
            self._keep(base, np.full(base.shape, _NONE))
        numbers, given = (
            self._of(base).reshape(target.shape),
            np.broadcast_to(self._of(written), index[0].shape),
        )
        if op.attrs["combine"]:
            np.minimum.at(numbers, index, given)
        else:
            numbers[index] = given
        numbers[index] = self._numbered(op, np.asarray(target[index]), numbers[index], [], index)

    def search(self, program: Block, arguments: Sequence[Any]) -> list[Any]:
        self._passed = {x for x in program.params if not x.is_buffer and x.type != OBJECT}
        return self.block(program, arguments)

    def _attempt(self, op: Op, inputs: list[Any]) -> list[Any]:
        try:
            return list(super().run(op, inputs))
        except Exception:
            if not op.blocks:
                deciding = deciding_floats(op.inputs[0]) if op.name == "check" else op.inputs
                self.raised_on = self.first_in([*map(self.get, deciding)])
            raise

    def run(self, op: Op, inputs: list[Any]) -> Sequence[Any]:
        self._note_arguments(op, inputs)
        results = self._attempt(op, inputs)
        if op.name == "call":
            self._note_objects(op, inputs, results)
        if op.name == "write":
            self._note_write(op, inputs[0], inputs[1])
        elif op.name == "reserve" and id(old := inputs[0]) in self._numbers:
            if (new := self.get(op.inputs[0])) is not old:
                self._keep(new, np.pad(self._of(old), (0, len(new) - len(old)), constant_values=_NONE))
        elif not (
            op.blocks or op.name in ("choose", "relayout") or op.attrs.get("growable") or _is_literal(op)
        ):
            for position, output in enumerate(op.outputs):
                if (
                    output.type != OBJECT
                    and _is_bad(result := np.asarray(results[position], output.dtype)).any()
                ):
                    results[position] = result = result.copy()
                    inherited = self._inherited(op, inputs, result)
                    self._keep(result, self._numbered(op, result, *inherited, was_given=op.name in _READING))
        return results
