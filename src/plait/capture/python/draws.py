"""The methods of random generators that a loop calls without going back to Python.

Each gives the generator's own stream. All other draws, and these with other kinds of argument, are library
calls on the same state. `numpy_draws.py` and `python_draws.py` have the methods.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core import table
from plait.capture.core.errors import LeftCompiledRange
from plait.capture.core.table import NotNative
from plait.capture.core.trace import builder, require
from plait.capture.core.tracers import Opaque, Scalar
from plait.capture.library import sampling
from plait.capture.python import pathwise
from plait.ir import sizes
from plait.ir.dtypes import INT64, DType
from plait.ir.graph import Value, constant_of

SPANS = (0, 5, 2**32 - 1, 3 * 2**40)
"""Ranges of integers that take no word, a half word and a whole one."""
METHODS: dict[tuple[type, str], Callable[..., Any]] = {}


def implements(kind: type, names: str) -> Callable[[table.Implementation], table.Implementation]:
    def register(implementation: table.Implementation) -> table.Implementation:
        METHODS.update({(kind, name): implementation for name in names.split()})
        return implementation

    return register


def draw(generator: Opaque, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Raises `NotNative` for a call that the library should make."""
    kind = type(generator.sample)
    if (kind, name) not in METHODS or not sampling.repays_opening(generator):
        raise NotNative
    # The library's call has the name by which a rule is found, or its lack is reported.
    if pathwise.may_vary(args, kwargs) and (name != "uniform" or kind is random.Random):
        raise NotNative
    if kind is random.Random and sampling.is_patched(generator):
        raise NotNative
    return table.invoke(METHODS[kind, name], (generator, *args), kwargs)


def number_of(x: Any, dtype: DType) -> Value:
    if type(x) is int and not sizes.fits(x):
        raise NotNative
    if not (isinstance(x, Scalar | np.integer | np.floating) or type(x) in (int, float)):
        raise NotNative
    given = x.dtype if isinstance(x, Scalar) else np.asarray(x).dtype
    if (
        given.kind not in "iuf"
        or not np.can_cast(given, dtype)
        or (dtype == INT64 and getattr(x, "origins", None))
    ):
        raise NotNative
    return ops.value_of(x, dtype)


def bounds_of(low: Any, high: Any) -> tuple[Value, Value]:
    return number_of(0 if high is None else low, INT64), number_of(low if high is None else high, INT64)


def require_valid(is_valid: Value, generator: Opaque, call: Callable[..., Any], *details: Value) -> None:
    """The exception is what `call` raises, given a spare generator and the details."""
    kind = type(generator.sample)

    def failure(*numbers: Any) -> BaseException:
        try:
            call(sampling.scratch_generator(kind), *(x.item() for x in numbers))
        except (ValueError, OverflowError, IndexError) as error:
            return error.with_traceback(None)
        return LeftCompiledRange("a random draw has parameters that compiled code does not take")

    require(is_valid, failure, *details)


def calling(name: str, **options: Any) -> Callable[..., Any]:
    return lambda generator, *args: getattr(generator, name)(*args, **options)


def shifted(offset: Value, low: Value, span: Value) -> Value:
    """The span is unsigned, and the sum wraps."""
    b, known = builder(), constant_of(span)
    if known is not None and known >= 0:
        b.bound(offset, 0, int(known))
    return offset if constant_of(low) == 0 else b.apply("add", low, offset)
