"""The caller's objects that hold arrays by name. Each array becomes an input when it is first used."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from plait.capture.core.guises import Disguised, Guise, dressed, undressed
from plait.capture.core.objects import Foreign
from plait.capture.core.trace import current, fail, refuse
from plait.capture.core.tracers import Array, Symbolic
from plait.ir import maps
from plait.ir.dtypes import DType


@dataclass(eq=False)
class Holder(Foreign):
    """An `.npz` file, a DataFrame or a Series."""

    original: Any
    path: str
    is_selection: bool = False
    """Whether the program has made it from some columns of another."""


@dataclass(eq=False)
class Labels(Foreign):
    """An array of strings. Its `source` is None unless it is the caller's."""

    array: Any
    path: str

    @staticmethod
    def of(array: Any, source: Any = None, path: str = "this array") -> Labels:
        cause = f"{path} has the dtype {array.dtype}, and such an array can only be read as a constant"
        return Labels(source, cause, "use numbers as labels", array, path)


def is_holder(kind: type) -> bool:
    pandas = sys.modules.get("pandas")
    return kind is np.lib.npyio.NpzFile or (pandas is not None and kind in (pandas.DataFrame, pandas.Series))


@dataclass(eq=False)
class Table:
    """Records, as an array for each field."""

    field: Callable[[str], Any]
    source: str | None = None
    """For the caller's, the expression for them as a plain ndarray."""


class Records(Disguised):
    """A structured array. `plain` has no contents: it says which view of the table this is."""

    def __init__(self, plain: Array, guise: Guise, table: Table) -> None:
        super().__init__(plain, guise)
        self.table = table

    def _require_numbers(self, in_any_order: bool = False) -> NoReturn:
        refuse_records("this")

    def column(self, name: str, guise_for: Callable[[DType], Guise] | None = None) -> Array:
        """The view of one field. By default it is of no subclass."""
        if name not in (self.dtype.fields or ()):
            fail(ValueError(f"no field of name {name}"))
        whole = self.table.field(name)
        if isinstance(whole, Foreign):
            refuse(whole.cause, whole.fix)
        shape = (*self.extents, *whole.extents[len(self.storage.shape) :])
        indices = (*self.map.indices, *maps.positions(shape)[self.ndim :])
        view = undressed(whole).viewed(maps.IndexMap(shape, indices, self.map.injective))
        guise = guise_for(whole.dtype) if guise_for else Guise(np.ndarray, whole.dtype)
        return Records(view, guise, whole.table) if isinstance(whole, Records) else dressed(view, guise)


def refuse_records(what: str) -> NoReturn:
    refuse(f"{what} is not supported on a structured array", 'use its fields, as in `a["x"]`')


class Record(Symbolic):
    """An element of a structured array. Unlike other scalars, it is a view."""

    def __init__(self, view: Records) -> None:
        self.view, self.python_type, self.names = view, view.guise.cls, view.dtype.names or ()

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Any]:
        return (current().language.call(operator.getitem, (self, name), {}) for name in self.names)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse_records("this")

    __bool__ = __hash__ = __eq__ = __ne__ = __array__ = __str__ = __format__ = _refuse
