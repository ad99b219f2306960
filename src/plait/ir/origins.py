"""An interpreter that knows, for each NaN or infinity, the first of the operations that led to it."""

from __future__ import annotations

import bisect
import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.ir import dtypes
from plait.ir.graph import OBJECT, Op, Value
from plait.ir.interpret import Interpreter

_NONE = np.iinfo(np.int64).max


class Made(NamedTuple):
    """The elements that one run of an operation has made. They are numbered in turn from `first`."""

    first: int
    op: Op
    indices: Any
    values: Any
    operands: list[Any]
    """Element by element, if the operation works so."""

    @property
    def was_given(self) -> bool:
        """Whether they were there already, in an argument or a constant."""
        return self.op.name in ("constant", "read", "view", "buffer")


def _is_bad(array: Any) -> Any:
    return ~np.isfinite(array) if dtypes.is_inexact(array.dtype) else np.zeros(array.shape, bool)


def deciding_floats(condition: Value) -> list[Value]:
    """Those that are compared or converted to give it."""
    seen, pending = {condition}, [condition]
    while pending:
        if (x := pending.pop()).op and not (x.op.blocks or x.is_buffer or dtypes.is_inexact(x.dtype)):
            pending += set(x.op.inputs) - seen
            seen.update(x.op.inputs)
    return [x for x in seen if x.type != OBJECT and dtypes.is_inexact(x.dtype)]


class Origins(Interpreter):
    def __init__(self) -> None:
        super().__init__()
        self._made: list[Made] = []
        self._count = 0
        self._numbers: dict[int, Any] = {}
        """By the identity of each array that has such an element."""

    def first_in(self, arrays: Sequence[Any]) -> tuple[Made, int] | None:
        number = min((self._of(x).min(initial=_NONE) for x in arrays), default=_NONE)
        if number == _NONE:
            return None
        made = self._made[bisect.bisect(self._made, number, key=lambda x: x.first) - 1]
        return made, int(number - made.first)

    def _of(self, array: Any) -> Any:
        found = self._numbers.get(id(array))
        return np.broadcast_to(_NONE, np.shape(array)) if found is None else found

    def _keep(self, array: Any, numbers: Any) -> None:
        self._numbers[id(array)] = numbers
        weakref.finalize(array, self._numbers.pop, id(array), None)

    def _numbered(
        self, op: Op, result: Any, inherited: Any, operands: Sequence[Any], index: Any = None
    ) -> Any:
        numbers = np.where(is_bad := _is_bad(result), inherited, _NONE)
        if (is_new := is_bad & (numbers == _NONE)).any():
            own = [np.broadcast_to(x, result.shape)[is_new] for x in operands]
            indices = np.argwhere(is_new) if not index else np.stack([x[is_new] for x in index], -1)
            self._made.append(Made(self._count, op, indices, result[is_new], own))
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
        if op.name == "reduce":
            return numbers[0].min(op.attrs["axes"], initial=_NONE), []
        if op.name == "scan":
            return np.minimum.accumulate(numbers[0], op.attrs["axis"]), []
        if op.name == "matmul":
            rows, columns = (x.min(axis, initial=_NONE, keepdims=True) for x, axis in zip(numbers, (-1, -2)))
            return np.minimum(rows, columns), []
        whole = min((x.min(initial=_NONE) for x in numbers), default=_NONE)
        if op.name != "call" or all(x.shape in ((), result.shape) for x in arrays):
            own = functools.reduce(np.minimum, numbers, _NONE)
            return np.where(own == _NONE, whole, own) if op.name == "call" else own, arrays
        return whole, []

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
        numbers[index] = self._numbered(op, np.asarray(target[index]), numbers[index], [written], index)

    def run(self, op: Op, inputs: list[Any]) -> Sequence[Any]:
        results = list(super().run(op, inputs))
        if op.name == "write":
            self._note_write(op, inputs[0], inputs[1])
        elif op.name == "reserve" and id(old := inputs[0]) in self._numbers:
            if (new := self.get(op.inputs[0])) is not old:
                self._keep(new, np.pad(self._of(old), (0, len(new) - len(old)), constant_values=_NONE))
        elif not op.blocks and op.name not in ("choose", "relayout") and not op.attrs.get("growable"):
            for position, output in enumerate(op.outputs):
                if (
                    output.type != OBJECT
                    and _is_bad(result := np.asarray(results[position], output.dtype)).any()
                ):
                    results[position] = result = result.copy()
                    self._keep(result, self._numbered(op, result, *self._inherited(op, inputs, result)))
        return results
