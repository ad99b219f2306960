"""Numbers whose type depends on the path taken, such as one that is an int here and a float there.

Such a number is one value of a common dtype, with a tag for its real type. Where every type would compute the
same thing, it is computed once and the result gets a tag. Otherwise there is a branch for each type.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.capture.core import control, libraries
from plait.capture.core import operands as ops
from plait.capture.core.number_forms import as_each_type, is_mixed
from plait.capture.core.trace import assume, builder
from plait.capture.core.tracers import PYTHON_DTYPES, Array, Origins, Scalar, Tracer, integer, python_number
from plait.capture.numpy.python_numbers import OUTGROWN
from plait.ir import dtypes, sizes
from plait.ir.graph import Value

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_RING = {"add": "add", "sub": "subtract", "mul": "multiply"}
_ON_NUMBERS = (int, operator.index)
_RAISING_IN_PYTHON = ("truediv", "floordiv", "mod")


def as_index(number: Any) -> Any:
    """It raises on the paths where it is a float."""
    if not is_mixed(number) or number.dtype.kind in "iu":
        return number
    return control.on_each_option(lambda x: integer(ops.to_size(x)), as_each_type(number))


def differs_in_dtype(value: Any) -> bool:
    return is_mixed(value) and len({*map(np.dtype, value.origins.types)}) > 1


def _examples(value: Any) -> list[Any]:
    """One of each type that it may have."""
    if isinstance(value, Array):
        return [np.ones(1, value.dtype)]
    if is_mixed(value):
        return [kind(1) for kind in value.origins.types]
    return [(value.python_type if isinstance(value, Tracer) else type(value))(1)]


def _is_number(value: Any) -> bool:
    return isinstance(value, Tracer | np.generic) or type(value) in PYTHON_DTYPES


def _common(value: Any) -> Any:
    return value.python_type(1) if is_mixed(value) else _examples(value)[0]


def _promote_alike(operands: Sequence[Any]) -> bool:
    common = np.result_type(*map(_common, operands))
    return all(np.result_type(*each) == common for each in itertools.product(*map(_examples, operands)))


def matters_to_call(function: Any, arguments: Sequence[Any]) -> bool:
    """Whether a function of these may do something else for each type."""
    if not any(map(is_mixed, arguments)):
        return False
    if function in (divmod, pow, round):  # these keep a NumPy scalar one
        return True
    if function not in _ON_NUMBERS and libraries.package_of(function) not in ("math", *libraries.NUMERIC):
        return False
    numbers = [x for x in arguments if _is_number(x)]
    return any(map(differs_in_dtype, arguments)) or not _promote_alike(numbers)


def _is_nonzero(number: Any) -> bool:
    if isinstance(number, Tracer):
        return number.dtype == dtypes.INT64 and sizes.differ(ops.to_size(number), 0)
    return bool(number)


def _may_be_integer(number: Any) -> bool:
    return any(np.asarray(x).dtype.kind in "iub" for x in _examples(number))


def _is_small(number: Any) -> bool:
    return type(number) in (int, bool) and abs(number) < 2**11


def _is_huge(number: Any) -> bool:
    return type(number) is int and abs(number) > sizes.INT64_MAX


def result_types(name: str, operands: Sequence[Any]) -> list[type] | None:
    """The type that an operator gives for each choice of types. None if it must be done for each."""
    if not all(map(_is_number, operands)) or any(map(_is_huge, operands)):
        return None
    integral = [x for x in operands if _may_be_integer(x) and not (name in _COMPARISONS and _is_small(x))]
    if len(integral) == len(operands) and any(is_mixed(x) and x.origins.exact for x in operands):
        return None
    name = name if name == "invert" else name.removeprefix("i")
    function = getattr(operator, f"__{name}__")
    try:
        results = [function(*each) for each in itertools.product(*map(_examples, operands))]
        common = np.asarray(function(*map(_common, operands))).dtype
    except (TypeError, ValueError):
        return None
    is_exact_comparison = name in _COMPARISONS and any(map(_is_small, operands))
    if any(np.asarray(x).dtype != common for x in results) or not (
        is_exact_comparison or _promote_alike(operands)
    ):
        return None
    if name in ("pow", "lshift") and any(type(x) is int for x in results):  # it may outgrow 64 bits
        return None
    if name == "pow":
        may_raise = type(operands[1]) is not int or not 0 <= operands[1] <= 3
    else:
        may_raise = name in _RAISING_IN_PYTHON and not _is_nonzero(operands[1])
    return None if may_raise and any(type(x) in PYTHON_DTYPES for x in results) else [*map(type, results)]


def tagged(result: Any, types: Sequence[type], operands: Sequence[Any]) -> Any:
    """The result of an operator, with the tag that `result_types` implies."""
    kinds, b = tuple(dict.fromkeys(types)), builder()
    if not isinstance(result, Scalar):
        return result
    if len(kinds) == 1:
        return python_number(result.value) if kinds[0] in PYTHON_DTYPES and not result.weak else result
    choice: sizes.Size = 0
    for number in filter(is_mixed, operands):
        choice = choice * len(number.origins.types) + ops.to_size(python_number(number.origins.which))
    which = b.size(0)
    for position, kind in enumerate(types):
        which = b.apply("where", b.compare("equal", choice, position), b.size(kinds.index(kind)), which)
    number = Scalar(result.value)
    number.origins = Origins(which, kinds, None)
    return number


def require_room(name: str, result: Any, operands: Sequence[Any]) -> None:
    """It was computed as a NumPy integer, which wraps round. Where it is a Python int, it must not have."""
    b, primitive = builder(), _RING.get(name.removeprefix("i"))
    if primitive and is_mixed(result) and result.dtype == dtypes.INT64 and int in result.origins.types:
        is_python = b.apply("equal", result.origins.which, b.size(result.origins.types.index(int)))
        overflows = b.apply(f"{primitive}_overflows", *(ops.value_of(x, dtypes.INT64) for x in operands))
        is_remote = primitive != "multiply"
        assume(b.apply("invert", b.apply("bitwise_and", overflows, is_python)), *OUTGROWN, is_remote)


def in_both_types(name: str, operands: Sequence[Any]) -> Any:
    """A sum or a product of ints and floats, done both ways: a branch on the type would be unpredictable.

    NotImplemented for other operators and types.
    """
    b, primitive = builder(), _RING.get(name.removeprefix("i"))
    if primitive is None or not all(_is_number(x) and not isinstance(x, Array) for x in operands):
        return NotImplemented
    examples = [*map(_examples, operands)]
    if not {type(x) for each in examples for x in each} <= {int, float, np.int64, np.float64}:
        return NotImplemented
    if any(map(_is_huge, operands)):
        return NotImplemented
    types = [type(first + second) for first, second in itertools.product(*examples)]
    if len({*map(np.dtype, types)}) == 1:
        return NotImplemented
    rough = b.apply(primitive, *(ops.value_of(x, dtypes.FLOAT64) for x in operands))
    whole = [(is_mixed(x) and x.origins.exact) or b.cast(ops.value_of(x), dtypes.INT64) for x in operands]
    which, kinds, _ = tagged(Scalar(rough), types, operands).origins
    # Ints that a float holds exactly have room for a sum, or for a small factor.
    fit_floats = [is_mixed(x) and not x.origins.exact and x.dtype == dtypes.FLOAT64 for x in operands]
    small = [type(x) is int and abs(x) < 2**10 for x in operands]
    has_room = all(map(operator.or_, fit_floats, small)) and (primitive != "multiply" or any(small))
    if int in kinds and not has_room:
        overflows = b.apply(
            "bitwise_and",
            b.apply("equal", which, b.size(kinds.index(int))),
            b.apply(f"{primitive}_overflows", *whole),
        )
        assume(b.apply("invert", overflows), *OUTGROWN)
    exact = b.apply(primitive, *whole)
    value = b.apply("where", _is_inexact(which, kinds), rough, b.cast(exact, dtypes.FLOAT64))
    number = Scalar(value, weak=all(kind in PYTHON_DTYPES for kind in kinds))
    number.origins = Origins(which, kinds, exact)
    return number


def _is_inexact(which: Value, kinds: Sequence[type]) -> Value:
    b = builder()
    tests = (
        b.apply("equal", which, b.size(k))
        for k, kind in enumerate(kinds)
        if dtypes.is_inexact(np.dtype(kind))
    )
    return functools.reduce(
        functools.partial(b.apply, "bitwise_or"), tests, b.full(which.shape, False, dtypes.BOOL)
    )
