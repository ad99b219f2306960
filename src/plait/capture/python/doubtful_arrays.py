"""A float array made from a list whose items may all turn out to be ints, when NumPy's would be of ints.

Most uses convert ints to floats anyway. Any other use of its dtype or its contents checks at run time that
there was a float.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.storage import Storage
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Array, Tracer
from plait.capture.numpy import mixed_lists
from plait.ir import dtypes
from plait.ir.dtypes import DType
from plait.ir.graph import Block, Value, constant_of

_CONVERTING = (np.mean, np.std, np.var, np.median, np.average, np.interp, np.linalg.norm, np.linalg.solve)
_CONVERTING_METHODS = ("mean", "std", "var")
_PROMOTING = ("add", "sub", "mul", "truediv", "pow", "matmul", "lt", "le", "gt", "ge")


class Doubtful(Array):
    def __init__(self, plain: Array, is_float: Value) -> None:
        self.plain, self._is_float, self._block = plain, is_float, builder().block
        self._checked_in: set[Block] = set()
        self.map, self.writeable, self.part, self.source = plain.map, True, "", None

    def _checked(self) -> Array:
        blocks = builder().open_blocks()
        if self._block in blocks and self._checked_in.isdisjoint(blocks):
            self._checked_in.add(builder().block)
            mixed_lists.require_that(self._is_float)
        return self.plain

    @property
    def storage(self) -> Storage:  # type: ignore[override]
        return self._checked().storage

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self._checked().dtype


def has_a_float(items: Any) -> Value | None:
    """None unless the items are float64 and int64, of which there may be only the second."""
    doubt = None if current().differentiating else mixed_lists.doubt_of(items)
    return doubt.holds if doubt and doubt.is_mild and not constant_of(doubt.holds) else None


def _as_floats(value: Any) -> Any:
    return value.plain if isinstance(value, Doubtful) and value.plain.dtype == dtypes.FLOAT64 else value


def _is_inexact(value: Any) -> bool:
    has_dtype = isinstance(value, Tracer | np.generic) and not isinstance(value, Doubtful)
    return dtypes.is_inexact(value.dtype) if has_dtype else type(value) in (float, complex)


def for_operator(name: str, left: Any, right: Any) -> tuple[Any, Any]:
    converts = name in _PROMOTING and (name == "truediv" or _is_inexact(left) or _is_inexact(right))
    return (_as_floats(left), _as_floats(right)) if converts else (left, right)


def for_method(name: str, owner: Any, has_options: bool) -> Any:
    return _as_floats(owner) if name in _CONVERTING_METHODS and not has_options else owner


def converts(function: Any, kwargs: dict[str, Any]) -> bool:
    """Whether it gives the same for ints as for the floats that they equal."""
    if isinstance(function, np.ufunc):
        return not kwargs and not any(signature[0] in "lq" for signature in function.types)
    return any(function is x for x in _CONVERTING) and kwargs.keys() <= {"axis", "ddof", "ord"}


def for_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    inputs = getattr(function, "nin", 3 if function is np.interp else 2) if converts(function, kwargs) else 0
    if len(args) > inputs:
        return args
    return tuple(
        _as_floats(ops.operand(x) if isinstance(x, list | tuple) and has_a_float(x) else x) for x in args
    )
