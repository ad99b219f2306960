"""Calls that compiled code makes straight to a C function, with neither Python nor the GIL."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from plait.capture.core.trace import builder, current
from plait.ir import dtypes
from plait.ir.dtypes import DType
from plait.ir.graph import Value
from plait.ir.primitives import Callee
from plait.runtime import leases

_C_TYPES = (np.dtype(np.int32), dtypes.INT64, dtypes.FLOAT32, dtypes.FLOAT64)
Kind = Literal["pure", "reads", "leased"]
"""One that reads a clock is made each time. A leased one changes the state at its first operand."""


def c_function(
    name: str, address: int, params: Sequence[DType], result: DType, kind: Kind = "pure"
) -> Callee:
    """It cannot fail."""
    is_leased = kind == "leased"
    assert all(dtype in _C_TYPES for dtype in (result, *params))
    function = ctypes.PYFUNCTYPE(*map(np.ctypeslib.as_ctypes_type, (result, *params)))(address)

    def run(*operands: Any) -> list[Any]:
        numbers = [np.asarray(x).item() for x in operands]
        with leases.holding(numbers[0]) if is_leased else contextlib.nullcontext():
            return [function(*numbers)]

    return Callee(
        name, run, has_effect=kind != "pure", role="leased" if is_leased else "direct", address=address
    )


def call_directly(
    name: str, address: int, operands: Sequence[Value], result: Value, kind: Kind = "pure"
) -> Value:
    """The operands are scalars. Gives `result`, which is a new value."""
    callee = c_function(name, address, [x.dtype for x in operands], result.dtype, kind)
    current().has_effects |= kind == "leased"
    return builder().append_unguarded("call", operands, {"callee": callee}, [result]).output
