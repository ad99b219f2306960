"""A library call's result: its outputs in the IR, the code that checks and extracts them, and its tracers."""

from __future__ import annotations

import array as stdlib_array
import datetime
import decimal
import fractions
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from plait.capture.core import control, libraries, staging
from plait.capture.core import operands as ops
from plait.capture.core.errors import LeftCompiledRange
from plait.capture.core.object_parts import arrays_inside
from plait.capture.core.rebuilding import Rebuilder
from plait.capture.core.trace import current, refuse, restartable
from plait.capture.core.tracers import PYTHON_DTYPES, Array, Opaque, Scalar, integer, new_array, python_number
from plait.capture.library.held_arrays import is_shared, shares
from plait.capture.library.library_shapes import Prediction
from plait.capture.library.trials import Outcome
from plait.ir import dtypes, maps, sizes
from plait.ir.graph import INDEX, OBJECT, Type, Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size

_LONGEST_AXIS = 2**60
_CODES = (str, bytes, bytearray, memoryview, stdlib_array.array, fractions.Fraction, decimal.Decimal)
_TO_INTEGER_CODES = ("as_integer_ratio", "hash", "from_bytes", "unpack", "unpack_from", "iter_unpack", "view")


def encodes(name: str, result: Any) -> bool:
    """Whether a call gives a form of its floats whose digits can be read, or gives those digits."""
    return name.rpartition(".")[2] in _TO_INTEGER_CODES or any(
        isinstance(x, _CODES) for x in flatten(result)[1]
    )


def flatten(result: Any) -> tuple[Any, list[Any]]:
    """The structure of nested tuples and lists, and what they hold."""
    if type(result) not in (tuple, list) and not (isinstance(result, tuple) and hasattr(result, "_make")):
        return None, [result]
    parts = [flatten(item) for item in result]
    return (type(result), [kind for kind, _ in parts]), [leaf for _, leaves in parts for leaf in leaves]


def unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, parts = structure
    return getattr(kind, "_make", kind)([unflatten(part, leaves) for part in parts])


def placement(view: Any, base: Any) -> list[int] | None:
    """The offset and the strides of a view of a dense array, in elements, and then its extents."""
    if not view.size:
        return [0] * (1 + view.ndim) + list(view.shape)
    in_bytes = [view.ctypes.data - base.ctypes.data, *view.strides]
    if not np.may_share_memory(view, base) or any(n % base.itemsize for n in in_bytes):
        return None
    return [n // base.itemsize for n in in_bytes] + list(view.shape)


def view_at(array: Array, offset: Size, strides: Shape, shape: Shape, writeable: bool) -> Array:
    """The view that has this placement in a dense copy of the array."""
    order = ops.memory_order([array], array.ndim) or list(range(array.ndim))
    rest = offset + sizes.total(axis.size * stride for axis, stride in zip(maps.AXES, strides))
    indices: list[Size] = [0] * array.ndim
    for axis in order[:0:-1]:
        rest, indices[axis] = rest // array.extents[axis], rest % array.extents[axis]
    if order:
        indices[order[0]] = rest
    return array.viewed(IndexMap(shape, tuple(indices), writeable), writeable)


class Results:
    """In the code that it writes, `result` is what the function returned and `arrays` are its arrays."""

    def __init__(self, name: str, arrays: list[Array]) -> None:
        self.name, self.arrays = name, arrays
        self.extents: list[Value] = []
        self.outputs: list[Value] = []
        self.viewed: list[Array] = []
        """The arguments that the result holds views of."""
        self.has_objects = False
        self._may_vary = False
        """Whether it has Python's own values, whose type may well depend on the data."""
        self._expressions: list[str] = []
        self._conditions: list[tuple[str, tuple[Any, ...]]] = []
        """Each has a `{}` for every constant or size that goes with it."""
        self._structure: Any = None
        self._tracers: list[Callable[[], Any]] = []
        self._writes: list[tuple[Array, Value]] = []
        self.kept: list[tuple[Array, Value]] = []
        """The arguments that an object goes on referring to, each with the array that it refers to."""

    def _expect(self, condition: str, *operands: Any) -> None:
        self._conditions.append((condition, operands))

    def _output(self, value: Value, expression: str) -> Value:
        self.outputs.append(value)
        self._expressions.append(expression)
        return value

    def describe(
        self, outcome: Outcome, is_separable: bool, shapes: Sequence[Prediction], written: list[Array]
    ) -> None:
        self._structure, leaves = flatten(outcome.result) if is_separable else (None, [outcome.result])
        if not is_separable and any(self._base_of(x, outcome) is not None for x in flatten(leaves)[1]):
            refuse(f"`{self.name}` returns views, and how many is known only at run time")
        predictions = iter(shapes)
        for leaf, path in zip(leaves, list(self._paths(self._structure, "result"))):
            self._tracers.append(self._leaf(leaf, path, next(predictions, None), outcome))
        for position, array in enumerate(self.arrays):
            if any(array is other for other in written):
                path, value = f"arrays[{position}]", Value(Type(array.dtype, array.extents))
                self._expect_shape(path, array.extents)
                self._writes.append((array, self._output(value, path)))
        held = [*outcome.held, *arrays_inside(x for x in leaves if not isinstance(x, np.ndarray))]
        for position, array in enumerate(self.arrays):
            if is_shared(outcome.arrays[position], held):
                self.kept.append((array, self._output(Value(OBJECT), f"arrays[{position}]")))

    @classmethod
    def has_views(cls, outcome: Outcome) -> bool:
        bases = ((leaf, cls._base_of(leaf, outcome)) for leaf in flatten(outcome.result)[1])
        return any(k is not None and leaf is not outcome.arrays[k] for leaf, k in bases)

    def allow_argument(self, position: int | None, outcome: Outcome) -> None:
        """The result, which was a new array in the trial, is this argument itself for some values."""
        if position is None or self._base_of(outcome.result, outcome) is not None:
            return
        is_argument = self._output(Value(Type(dtypes.BOOL)), f"result is arrays[{position}]")
        (new,) = self._tracers
        self._tracers = [
            lambda: control.branch(python_number(is_argument), lambda: self.arrays[position], new)
        ]

    def _paths(self, structure: Any, path: str) -> Iterator[str]:
        if structure is None:
            yield path
            return
        kind, parts = structure
        self._expect(f"type({path}) is {{}} and len({path}) == {len(parts)}", kind)
        for position, part in enumerate(parts):
            yield from self._paths(part, f"{path}[{position}]")

    @staticmethod
    def _base_of(leaf: Any, outcome: Outcome) -> int | None:
        """Which of the call's arrays this is, or is a view of."""
        if not isinstance(leaf, np.ndarray):
            return None
        bases = (
            k for k, array in enumerate(outcome.arrays) if leaf is array or np.may_share_memory(leaf, array)
        )
        return next(bases, None)

    def _leaf(self, leaf: Any, path: str, shape: Prediction | None, outcome: Outcome) -> Callable[[], Any]:
        """Gives what makes its tracer, once the call has been emitted."""
        kind, base = type(leaf), self._base_of(leaf, outcome)
        if base is not None and leaf is outcome.arrays[base]:
            self._expect(f"{path} is arrays[{base}]")
            return lambda: self.arrays[base]
        if isinstance(leaf, logging.Logger):  # the stand-in has a class of its own
            self._expect(f"isinstance({path}, {{}})", logging.Logger)
        else:
            self._expect(f"type({path}) is {{}}", kind)
        is_time = isinstance(leaf, datetime.date | datetime.timedelta)  # NaT gives None
        self._may_vary |= kind is int or is_time
        current().will_outgrow |= is_time or (kind is int and leaf.bit_length() > 32)
        if leaf is None:
            return lambda: None
        is_of_an_object = kind is np.matrix and base is None and outcome.held  # as a sparse matrix's `sum` is
        if isinstance(leaf, np.ndarray) and not is_of_an_object:
            if kind is not np.ndarray or leaf.dtype not in dtypes.SUPPORTED:
                refuse(f"`{self.name}` returns a {kind.__name__} of {leaf.dtype}, which is not supported")
            self._expect(f"{path}.dtype == {{}} and {path}.ndim == {leaf.ndim}", leaf.dtype)
            if base is not None:
                return self._view(leaf, path, base)
            new = self._array(leaf, path, shape)
            return self._held(new, path) if is_shared(leaf, outcome.held) else new
        if kind in PYTHON_DTYPES:
            if kind is int:
                self._expect(f"{sizes.INT64_MIN} <= {path} <= {sizes.INT64_MAX}")
            number = self._output(Value(Type(PYTHON_DTYPES[kind])), path)
            return lambda: python_number(number)
        if isinstance(leaf, np.generic) and leaf.dtype in dtypes.SUPPORTED:
            scalar = self._output(Value(Type(ops.supported(leaf.dtype))), path)
            return lambda: Scalar(scalar)
        self.has_objects |= kind not in (str, bytes)
        held = self._output(Value(OBJECT), path)
        return lambda: Opaque(held, libraries.stand_in(leaf) or leaf)

    def _expect_shape(self, path: str, shape: Prediction) -> None:
        for axis, extent in enumerate(shape):
            if extent is not None:
                self._expect(f"{path}.shape[{axis}] == {{}}", integer(extent))

    def _array(self, leaf: Any, path: str, predicted: Prediction | None) -> Callable[[], Array]:
        if predicted is None or len(predicted) != leaf.ndim:
            predicted = (None,) * leaf.ndim
        self._expect_shape(path, predicted)
        shape = []
        for extent in predicted:
            if extent is None:
                self.extents.append(Value(INDEX, 0, _LONGEST_AXIS, sizes.TYPICAL_SIZE))
            shape.append(self.extents[-1].size if extent is None else extent)
        value = self._output(Value(Type(ops.supported(leaf.dtype), tuple(shape))), path)
        order = list(range(leaf.ndim))[::-1] if leaf.flags.fnc else None
        return lambda: new_array(value, order)

    def _held(self, new: Callable[[], Array], path: str) -> Callable[[], Array]:
        holder = self._output(Value(OBJECT), path)

        def shared() -> Array:
            shares().add(self.name, array := new(), holder, is_argument=False)
            return array

        return shared

    def _view(self, leaf: Any, path: str, base: int) -> Callable[[], Array]:
        """Only where it lies comes back, so that writes reach the original and are seen from it."""
        array, rank, place = self.arrays[base], leaf.ndim, f"place{len(self.outputs)}"
        if leaf.dtype != array.dtype:
            refuse(f"`{self.name}` returns a view with another dtype", "copy its argument first")
        self.viewed.append(array)
        self._expect(f"({place} := {{}}({path}, arrays[{base}]))", placement)
        numbers = [Value(INDEX) for _ in range(1 + rank)] + [
            Value(INDEX, 0, _LONGEST_AXIS) for _ in range(rank)
        ]
        offset, *rest = (self._output(x, f"{place}[{k}]").size for k, x in enumerate(numbers))
        writeable = leaf.flags.writeable and not staging.overlaps_itself(leaf)
        return lambda: view_at(array, offset, tuple(rest[:rank]), tuple(rest[rank:]), writeable)

    def extraction(self, rebuilder: Rebuilder) -> str:
        """Adds the checks to the rebuilder's lines, and gives the expression for the outputs."""
        cause = f"the type or the shape of what `{self.name}` returns depends on the data"
        make = restartable(lambda: LeftCompiledRange(cause), is_remote=not self._may_vary)

        def unexpected() -> NoReturn:
            raise make()

        for condition, operands in self._conditions:
            text = condition.format(*map(rebuilder.expression, operands))
            rebuilder.lines.append(f"if not ({text}): {rebuilder.constant(unexpected)}()")
        return f"[{', '.join(self._expressions)}]"

    def traced(self) -> Any:
        for array, value in self._writes:
            array.assign(value)
        for array, holder in self.kept:
            shares().add(self.name, array, holder, is_argument=True)
        return unflatten(self._structure, (make() for make in self._tracers))
