"""Python's operators on tracers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core.operands import is_scalar, is_sequence, is_weak, promotion_key, value_of
from plait.capture.core.table import METHODS
from plait.capture.core.trace import current
from plait.capture.core.tracers import Array, Tracer, python_number
from plait.capture.numpy import python_numbers
from plait.capture.numpy.ufuncs import POWER_SPELLING

_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "matmul": np.matmul,
}
_OTHERS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}


# `np.float64` is a subclass of `float`, so a Python complex number on its left does these itself.
_COMPLEX_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow")


def _is_python_complex(x: Any) -> bool:
    return is_weak(x) and promotion_key(x) is complex


def _is_float64(x: Any) -> bool:
    return (x.python_type if isinstance(x, Tracer) else type(x)) is np.float64


def _call(ufunc: Any, operands: tuple[Any, ...], **options: Any) -> Any:
    token = POWER_SPELLING.set(operator.pow)
    try:
        return current().language.call(ufunc, operands, options)
    finally:
        POWER_SPELLING.reset(token)


def _operator(name: str, ufunc: Any, reflected: bool = False) -> Callable[..., Any]:
    function = divmod if name == "divmod" else getattr(operator, f"__{name}__")

    def method(*operands: Any) -> Any:
        other = operands[-1]
        operands = operands[::-1] if reflected else operands
        if _is_python_complex(operands[0]) and name in _COMPLEX_ARITHMETIC and _is_float64(operands[1]):
            operands = (operands[0], python_number(value_of(operands[1])))
        if all(map(is_weak, operands)):
            return python_numbers.operate(function, ufunc, *operands)
        is_array_like = is_sequence(other) and not any(map(is_weak, operands))
        if not (isinstance(other, Tracer | np.ndarray) or is_scalar(other) or is_array_like):
            return NotImplemented
        if name == "pow" and isinstance(operands[0], Array) and type(operands[1]) is int and operands[1] == 2:
            return current().language.call(
                np.square, operands[:1], {}
            )  # as NumPy does, which shows in the dtype of bools
        return _call(ufunc, operands)

    return method


def _in_place(ufunc: Any) -> Callable[..., Any]:
    return lambda array, other: _call(ufunc, (array, other), out=array)


for _name, _ufunc in (_BINARY | _OTHERS).items():
    METHODS[f"__{_name}__"] = _operator(_name, _ufunc)
for _name, _ufunc in _BINARY.items():
    METHODS[f"__r{_name}__"] = _operator(_name, _ufunc, reflected=True)
    METHODS[f"__i{_name}__"] = _in_place(_ufunc)
