"""Stand-ins for run-time values. They behave like what they stand for, so plain Python runs on them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from plait.capture.core import table
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.heap import now
from plait.capture.core.storage import Storage
from plait.capture.core.trace import builder, current, fail, is_capturing, refuse
from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import DType
from plait.ir.graph import INDEX, Value, constant_of, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size

PYTHON_TYPES: dict[DType, type] = {
    dtypes.BOOL: bool,
    dtypes.INT64: int,
    dtypes.FLOAT64: float,
    dtypes.COMPLEX128: complex,
}
PYTHON_DTYPES = {type: dtype for dtype, type in PYTHON_TYPES.items()}
BINARY = "add sub mul truediv floordiv mod divmod pow lshift rshift and or xor matmul".split()  # noqa: SIM905


class Symbolic:
    """What only capture understands. It must not reach code that would take it at face value."""


class Dated(Symbolic):
    """It holds only what is older than itself, and cells. So it outlasts any region that starts later."""

    born: int

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        made.born = now()
        return made


def _unknown(what: str) -> Callable[..., NoReturn]:
    def method(self: Any, *args: Any) -> NoReturn:
        fix = "make it a constant, or name the argument that it comes from in `static=`"
        if current().direct_caller is not None:
            fix = "use the framework's own operations and control flow on it"
        refuse(f"{what} is needed while compiling, but it is known only at run time", fix, NeedsUnrolling)

    return method


def _converted(kind: Callable[..., Any], what: str, is_wanted: bool = False) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: kind(self.concrete(what, is_wanted), *args, **kwargs)


def _from_table(name: str) -> Callable[..., Any]:
    def method(*args: Any) -> Any:
        current().note_line()
        if any(hasattr(type(x), "__plait_value__") for x in args[1:]):
            args = tuple(x.__plait_value__() if hasattr(type(x), "__plait_value__") else x for x in args)
        if current().has_guises:
            return table.METHODS["guised"](name, args)
        return table.METHODS[name](*args)

    return method


class Tracer(Symbolic):
    __array_priority__ = 1000
    dtype: DType
    extents: Shape
    """The shape, as sizes."""

    @property
    def value(self) -> Value:
        """Its elements at this point of the program."""
        raise NotImplementedError

    @property
    def python_type(self) -> type:
        raise NotImplementedError

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(integer, self.extents))

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def size(self) -> Any:
        return integer(sizes.product(self.extents))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.python_type, name):
            raise AttributeError(f"'{self.python_type.__name__}' object has no attribute '{name}'")
        original = getattr(self.python_type, name)
        if callable(original):
            if notice := current().on_looking:
                notice(name)
            current().note_line()
            return functools.partial(current().language.call_method, self, name)
        if "." + name not in table.METHODS:
            refuse(f"the attribute `{name}` of an array is not supported")
        return table.METHODS["." + name](self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        current().note_line()
        return current().language.call(
            ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        current().note_line()
        return current().language.call(function, tuple(args), kwargs)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return current().language.namespace(np)

    def __repr__(self) -> str:
        if is_capturing() and (notice := current().on_looking):
            notice("repr")
        return f"<traced {self.python_type.__name__} {self.dtype}{list(self.extents)}>"

    def __len__(self) -> int:
        if not self.extents:
            fail(TypeError("len() of unsized object"))
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def concrete(self, what: str, is_wanted: bool = False) -> Any:
        """Its value, if the program runs only once. That cuts a derivative, so it must be wanted for that."""
        trace = current()
        trace.note_line()
        may_be_active = trace.differentiating and dtypes.is_inexact(self.dtype)
        if trace.peeker and (is_wanted or not may_be_active or self.value.made_by("stop_gradient")):
            found = trace.peeker.peek(self.value)
            if found is not None:
                return found
        elif trace.peeker:
            cause = f"{what} is needed, and taking it would cut the derivative"
            refuse(cause, "apply `stop_gradient` to it first", NeedsUnrolling)
        _unknown(what)(self)

    def __format__(self, spec: str) -> str:
        if current().direct_caller is not None and current().peeker is None:
            return repr(self)  # as in the message of an exception
        return format(self.concrete("the text of a value", is_wanted=True), spec)

    def __str__(self) -> str:
        return format(self)

    __hash__ = _unknown("a number")
    __index__, __int__ = _converted(operator.index, "a number"), _converted(int, "a number", is_wanted=True)
    __float__, __complex__ = _converted(float, "a number"), _converted(complex, "a number")
    __bool__ = _converted(bool, "the truth of a condition", is_wanted=True)
    __array__ = _converted(np.array, "the contents of an array")

    __getitem__, __setitem__ = _from_table("__getitem__"), _from_table("__setitem__")
    __neg__, __pos__, __abs__, __invert__ = map(_from_table, ("__neg__", "__pos__", "__abs__", "__invert__"))
    __lt__, __le__, __gt__, __ge__ = map(_from_table, ("__lt__", "__le__", "__gt__", "__ge__"))
    __eq__, __ne__ = _from_table("__eq__"), _from_table("__ne__")


for _name in (f"__{prefix}{operation}__" for operation in BINARY for prefix in ("", "r")):
    setattr(Tracer, _name, _from_table(_name))


class Origins(NamedTuple):
    """For a number to which branches gave different types."""

    which: Value
    """The position of the type that it really has."""
    types: tuple[type, ...]
    exact: Value | None
    """Its value if that is an integer, where its dtype might round that."""


class Scalar(Tracer):
    """A NumPy scalar or, if it is weak, a Python number."""

    extents = ()
    origins: Origins | None = None

    def __init__(self, value: Value, weak: bool = False) -> None:
        self._value, self.dtype, self.weak = value, value.dtype, weak

    @property
    def value(self) -> Value:
        return self._value

    @property
    def python_type(self) -> type:
        return PYTHON_TYPES[self.dtype] if self.weak else self.dtype.type


class Int(Scalar):
    """A Python int, kept as an expression so that bounds and equalities can be proved."""

    dtype, weak = dtypes.INT64, True

    def __init__(self, expression: Size) -> None:
        self.expression = expression

    @property
    def value(self) -> Value:
        return builder().size(self.expression)


class Array(Tracer):
    """An ndarray: a view of some storage. `part` makes it the real or imaginary part of that view."""

    python_type: type = np.ndarray
    guise: Any = None
    """How a `Disguised` array looks to the user."""
    require_writable: Callable[[], None] | None = None
    """Called before a write through it, or through a view of it."""

    def __init__(self, storage: Storage, map: IndexMap | None = None, writeable: bool = True, part: str = ""):
        self.storage, self.map = storage, map or maps.identity(storage.shape)
        self.writeable, self.part = writeable and storage.writeable, part
        self.dtype = dtypes.real_part(storage.dtype) if part else storage.dtype
        self.source: str | None = None
        """If it is the very object that the caller has, the Python expression for that."""

    @property
    def extents(self) -> Shape:  # type: ignore[override]
        return self.map.shape

    @property
    def value(self) -> Value:
        return self.gather(None)

    def viewed(self, map: IndexMap, writeable: bool = True) -> Array:
        view = Array(self.storage, self.map.then(map), self.writeable and writeable, self.part)
        view.require_writable = self.require_writable
        return view

    def gather(self, map: IndexMap | None, *lookups: Value) -> Value:
        value = self.storage.read(self.map.then(map) if map else self.map, *lookups)
        return builder().apply(self.part, value) if self.part else value

    def assign(
        self,
        value: Value,
        map: IndexMap | None = None,
        lookups: Sequence[Value] = (),
        combine: str | None = None,
    ) -> None:
        """Store a scalar, or a value of the map's shape, that has this array's dtype."""
        b, whole = builder(), self.map.then(map) if map else self.map
        if not self.writeable:
            fail(ValueError("assignment destination is read-only"))
        if self.require_writable:
            self.require_writable()
        if self.part:
            old = self.storage.read(whole, *lookups)
            if combine:
                refuse("`ufunc.at` on the real or imaginary part of an array is not supported")
            value = b.apply(
                "complex", *(value if part == self.part else b.apply(part, old) for part in ("real", "imag"))
            )
        self.storage.write(whole, value, lookups, combine)

    def address(self) -> Size:
        """Where each element is in the storage's memory, in elements."""
        return maps.dot(self.map.indices, self.storage.strides)

    def steps(self) -> list[Size | None]:
        """The strides, in elements."""
        address = self.address()
        return [sizes.coefficient(address, axis) for axis in maps.AXES[: self.ndim]]


for _name in (f"__i{operation}__" for operation in BINARY if operation != "divmod"):
    setattr(Array, _name, _from_table(_name))


class About(Symbolic):
    """It only tells about an array, and is of use wherever that array is."""

    def __init__(self, array: Array) -> None:
        self._array = array


class Opaque(Symbolic):
    """A Python object that exists only at run time, such as a string or a random generator."""

    def __init__(self, value: Value, sample: Any, name: str = "") -> None:
        self.name = name or type(sample).__name__
        self.value, self.sample = value, sample
        """`sample` is a throwaway object of the same kind, on which calls can be tried."""
        self.twin: Any = None
        """What stands for it in derivatives, if it was made while differentiating."""
        self.known: dict[str, Any] = {}
        """Attributes that the program has traced values for."""

    __bool__ = __hash__ = __eq__ = __str__ = __iter__ = _unknown("an object")


def integer(size: Size) -> Any:
    """A size as the Python int that user code sees."""
    return size if isinstance(size, int) else Int(size)


def python_number(value: Value) -> Any:
    if value.type == INDEX:
        return integer(size_of(value))
    known = constant_of(value)
    return Scalar(value, weak=True) if known is None else known.item()


def numpy_scalar(value: Value) -> Any:
    known = constant_of(value)
    return Scalar(value) if known is None else known


def new_array(value: Value, order: Sequence[int] | None = None) -> Array:
    """A new array. `order` lists its axes from the largest stride to the smallest."""
    if order is None or list(order) == sorted(order):
        return Array(Storage(value))
    stored = builder().transpose(value, order)
    return Array(
        Storage(stored), maps.transpose(stored.shape, [list(order).index(k) for k in range(len(order))])
    )


def result(value: Value, order: Sequence[int] | None = None) -> Any:
    """What most NumPy functions return: a new array, or a scalar if there are no axes."""
    return new_array(value, order) if value.shape else numpy_scalar(value)
