"""Arrays that the program holds as plain numbers, but that the user sees with another class or dtype.

Subclasses, other byte orders and times are all a plain array in a guise. `python/disguises.py` takes the
guises off an operation's arguments, and puts the right ones on its results.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from plait.capture.core.heap import UNBOUND
from plait.capture.core.trace import current, refuse
from plait.capture.core.tracers import Array, Tracer
from plait.ir import dtypes
from plait.ir.dtypes import DType
from plait.ir.graph import Value
from plait.ir.maps import IndexMap

_UNSURE = "whether this array belongs to a subclass could not be found while compiling"


def held_as(dtype: DType) -> DType | None:
    """The dtype of the numbers that stand for these elements, if any do."""
    native = dtypes.INT64 if dtype.kind in "mM" else dtype if dtype.isnative else dtype.newbyteorder("=")
    return native if native in dtypes.SUPPORTED else None


class Guise(NamedTuple):
    cls: type
    """A class of arrays, or that of a NumPy scalar."""
    dtype: DType
    origin: str | None = None
    """The variable in the guards for the caller's array whose attributes it has inherited."""
    is_origin: bool = False
    """Whether it is that very array, and so has all of them."""
    is_sure: bool = True
    """If not, it may really be a plain array. That is refused only where it would show."""

    @property
    def is_time(self) -> bool:
        return self.dtype.kind in "mM"

    @property
    def is_plain(self) -> bool:
        return self.cls is np.ndarray and self.dtype in dtypes.SUPPORTED

    def require_sure(self) -> None:
        if not self.is_sure:
            refuse(_UNSURE, "apply `np.asarray` to the array that it is computed from")


class Disguised(Array):
    guise: Guise

    def __init__(self, plain: Array, guise: Guise) -> None:
        super().__init__(plain.storage, plain.map, plain.writeable, plain.part)
        self.plain, self.guise, self.dtype = plain, guise, guise.dtype
        self.require_writable = plain.require_writable
        current().has_guises = True

    @property
    def python_type(self) -> type:  # type: ignore[override]
        self.guise.require_sure()
        return self.guise.cls

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "origins":
            raise AttributeError(name)
        found = current().language.call(getattr, (self, name, UNBOUND), {})
        if found is UNBOUND:
            raise AttributeError(f"'{self.guise.cls.__name__}' object has no attribute '{name}'")
        return found

    def __repr__(self) -> str:
        return f"<traced {self.guise.cls.__name__} {self.dtype}{list(self.extents)}>"

    def _require_numbers(self, in_any_order: bool = False) -> None:
        """For code that knows nothing of guises."""
        if self.dtype not in dtypes.SUPPORTED and not (in_any_order and self.dtype.kind in "iufc"):
            refuse(f"this is not supported on an array of {self.dtype}", "convert it with `astype` first")

    def viewed(self, map: IndexMap, writeable: bool = True) -> Array:
        self._require_numbers()
        return super().viewed(map, writeable)

    def gather(self, map: IndexMap | None, *lookups: Value) -> Value:
        self._require_numbers(in_any_order=True)
        return super().gather(map, *lookups)

    def assign(self, *args: Any, **kwargs: Any) -> None:
        self._require_numbers()
        super().assign(*args, **kwargs)


def dressed(plain: Array, guise: Guise | None) -> Array:
    return plain if guise is None or guise.is_plain else Disguised(plain, guise)


def undressed(value: Any) -> Any:
    return value.plain if isinstance(value, Disguised) else value


def is_time(value: Any) -> bool:
    return isinstance(value, Tracer | np.generic) and value.dtype.kind in "mM"


def in_guise(array: Any, cls: type, dtype: DType, origin: Any) -> Any:
    """Makes a result what the user would have from NumPy. A view of the caller's memory stays one."""
    if dtype.kind in "mM":
        array = in_guise(array, np.ndarray, dtypes.INT64.newbyteorder(dtype.byteorder), None).view(dtype)
    elif dtype.names is not None:  # that of a recarray compares equal to a plain one
        array = array.view(dtype)
    elif array.dtype != dtype:
        is_writeable, array = array.flags.writeable, array.astype(dtype)
        array.flags.writeable = is_writeable
    if issubclass(cls, np.generic):
        return array[()]
    if cls is np.ndarray or (cls is np.memmap and not array.size):  # as an empty slice of one is
        return array
    if isinstance(origin, np.memmap) and np.may_share_memory(array, origin):
        return _mapped(array, cls, origin)
    made = array.view(cls)
    if origin is not None:
        made.__array_finalize__(origin)
    return made


def _mapped(view: Any, cls: Any, origin: Any) -> Any:
    """`flush` reaches the file only through a chain of bases that have that method."""
    start = view.ctypes.data - np.frombuffer(origin._mmap, np.uint8).ctypes.data
    made = np.ndarray.__new__(cls, view.shape, view.dtype, origin._mmap, start, view.strides)
    made.__array_finalize__(origin)
    made.flags.writeable = view.flags.writeable
    return made
