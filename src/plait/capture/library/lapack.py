"""Direct calls of the LAPACK and BLAS that SciPy exports. Each routine comes with its types."""

from __future__ import annotations

import enum
import re
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from plait.capture.core.table import NotNative
from plait.capture.core.trace import builder
from plait.capture.library.direct_calls import Export, Place, call_with_places
from plait.capture.numpy.ufuncs import apply
from plait.ir import sizes
from plait.ir.dtypes import INT64, DType
from plait.ir.graph import Type, Value, size_of
from plait.ir.sizes import Shape, Size

_QUERY = -1  # as a length of room, it has the routine do nothing but put what it needs in that room
_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_POINTER = re.compile(r"(?:__pyx_t_(?:\w+_(?:lapack|blas)_)?)?(\w+) \*")
_DTYPES = {"char": "B", "int": "i", "s": "f", "d": "d", "float_complex": "F", "double_complex": "D"}


class Work(enum.Enum):
    """Room whose size the routine is first asked for."""

    AND_LENGTH = "two arguments"
    ALONE = "one argument"


Argument: TypeAlias = "str | Size | Value | Shape | Work"
"""A letter; an integer; a value, whose copy the routine may change; the shape of a new array; or room.

The routine sees each matrix transposed, since these are in C order.
"""


class Outcome(NamedTuple):
    arrays: list[Value]
    """What the routine leaves in the values that have axes and in the new arrays, in order."""
    has_succeeded: Value


def _signature(routine: str) -> tuple[int, list[DType]]:
    capsule = cython_lapack.__pyx_capi__.get(routine) or cython_blas.__pyx_capi__[routine]
    address, _, params = Export.of(capsule)
    names = [found[1] if (found := _POINTER.fullmatch(x)) else "" for x in params]
    if not _DTYPES.keys() >= set(names):  # as with 64-bit integers
        raise NotNative
    return address, [np.dtype(_DTYPES[x]) for x in names]


def _place(argument: Argument, dtype: DType) -> Place:
    if isinstance(argument, tuple):
        return Place(Type(dtype, argument))
    b = builder()
    if not isinstance(argument, Value):
        assert not isinstance(argument, Work)
        argument = b.size(ord(argument) if isinstance(argument, str) else argument)
    return Place(Type(dtype, argument.shape), b.cast(argument, dtype))


def call(caller: str, routine: str, dtype: DType, *arguments: Argument) -> Outcome:
    """The routine is named without the letter of its dtype, and its last argument, `info`, is left out."""
    b, (address, types) = builder(), _signature(_PREFIXES[dtype.char] + routine)
    flat: list[Argument] = []
    for x in arguments:
        flat += [x, _QUERY] if x is Work.AND_LENGTH else [x]
    has_info = len(types) > len(flat)

    def run(given: list[Argument]) -> list[Value]:
        places = [_place(x, type) for x, type in zip([*given, *[()] * has_info], types, strict=True)]
        return call_with_places(caller, address, places, None)

    kept = [k for k, x in enumerate(flat) if isinstance(x, tuple) or (isinstance(x, Value) and x.shape)]
    if rooms := {k: x for k, x in enumerate(flat) if isinstance(x, Work)}:
        answers = run([() if k in rooms or isinstance(x, tuple | Value) else x for k, x in enumerate(flat)])
        for k, room in rooms.items():
            length = sizes.maximum(size_of(b.cast(answers[k], INT64)), 1)
            given: list[Argument] = [(length,), length] if room is Work.AND_LENGTH else [(length,)]
            flat[k : k + len(given)] = given
    made = run(flat)
    return Outcome([made[k] for k in kept], apply("equal", made[-1], 0) if has_info else b.constant(True))
