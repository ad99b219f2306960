"""Calls that compiled code makes straight to a C function, with neither Python nor the GIL."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from plait.capture.core.outside import surroundings
from plait.capture.core.trace import builder, current
from plait.ir import dtypes
from plait.ir.graph import Type, Value, constant_of
from plait.ir.primitives import Callee, Parameter
from plait.runtime import leases

_C_TYPES = (np.dtype(np.int32), dtypes.INT64, dtypes.FLOAT32, dtypes.FLOAT64)
Kind = Literal["pure", "reads", "leased"]
"""One that reads a clock is made each time. A leased one changes the state at its first operand."""
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Place(NamedTuple):
    """An argument that is the address of new memory, whose contents are then a result of the call."""

    type: Type
    initial: Value | None = None


class Export(NamedTuple):
    """A function that a Cython module exports, with its types as C spells them."""

    address: int
    result: str
    params: list[str]

    @classmethod
    def of(cls, capsule: Any) -> Export:
        name = _capsule_name(capsule)
        result, _, params = name.decode().removesuffix(")").partition(" (")
        return cls(_capsule_pointer(capsule, name), result, params.split(", "))


def may_replace_python() -> bool:
    """Whether this point is repeated, and nothing needs to see the library's own call."""
    trace, b = current(), builder()
    is_plain = not (trace.error_modes or trace.peeker or surroundings().sharding)
    return is_plain and bool(b.loops_since(b.program))


def c_function(
    name: str, address: int, params: Sequence[Type | Place], result: Type | None, kind: Kind = "pure"
) -> Callee:
    """It cannot fail. Its outputs are the places, and then the result.

    Its operands are the scalars and the initial contents, and then the extents of the other places.
    """
    is_leased, places = kind == "leased", [x for x in params if isinstance(x, Place)]
    assert all(x.dtype in _C_TYPES for x in (result, *params) if isinstance(x, Type))
    returned, *types = (
        ctypes.c_void_p if isinstance(x, Place) else x and np.ctypeslib.as_ctypes_type(x.dtype)
        for x in (result, *params)
    )
    function = ctypes.PYFUNCTYPE(returned, *types)(address)  # type: ignore[arg-type]
    given, made = itertools.count(), itertools.count()
    parameters = tuple(
        Parameter(None if x.initial is None else next(given), next(made))
        if isinstance(x, Place)
        else Parameter(next(given))
        for x in params
    )
    first_extent = next(given)

    def run(*operands: Any) -> list[Any]:
        extents, arrays, numbers = map(int, operands[first_extent:]), list[Any](), list[Any]()
        for operand, output in parameters:
            if output is None:
                numbers.append(np.asarray(operands[operand or 0]).item())
                continue
            type = places[output].type
            if operand is None:
                arrays.append(np.zeros([next(extents) for _ in type.shape], type.dtype))
            else:
                arrays.append(np.array(operands[operand], type.dtype, order="C"))
            numbers.append(arrays[-1].ctypes.data)
        with leases.holding(numbers[0]) if is_leased else contextlib.nullcontext():
            answer = function(*numbers)
        return arrays if result is None else [*arrays, result.dtype.type(answer)]

    callee = Callee(
        name, run, has_effect=kind != "pure", role="direct", address=address, parameters=parameters
    )
    return dataclasses.replace(callee, role="leased", generators=(0,)) if is_leased else callee


def call_with_places(
    name: str, address: int, arguments: Sequence[Value | Place], result: Value | None, kind: Kind = "pure"
) -> list[Value]:
    """The values are scalars. Gives the contents of the places and then `result`, which is a new value."""
    b, places = builder(), [x for x in arguments if isinstance(x, Place)]
    params = [x if isinstance(x, Place) else x.type for x in arguments]
    callee = c_function(name, address, params, result.type if result else None, kind)
    operands = [y for x in arguments if (y := x.initial if isinstance(x, Place) else x) is not None]
    operands += [b.size(n) for x in places if x.initial is None for n in x.type.shape]
    outputs = [*(Value(x.type) for x in places), *filter(None, [result])]
    known = [constant_of(x) for x in operands]
    if kind == "pure" and all(x is not None for x in known) and not any(x.shape for x in outputs):
        return [b.constant(x) for x in callee.run(*known)]
    current().has_effects |= kind == "leased"
    return b.append_unguarded("call", operands, {"callee": callee}, outputs).outputs


def call_directly(
    name: str, address: int, operands: Sequence[Value], result: Value, kind: Kind = "pure"
) -> Value:
    return call_with_places(name, address, operands, result, kind)[0]
