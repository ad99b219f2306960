"""The module `cmath`, on traced numbers."""

from __future__ import annotations

import cmath
import functools
from typing import Any

import numpy as np

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.number_forms import is_mixed
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import assume, current
from plait.capture.core.tracers import Scalar, python_number
from plait.capture.library import float_errors
from plait.capture.numpy.composing import traced
from plait.capture.python import protocols
from plait.ir.dtypes import COMPLEX128

_AS_UFUNCS = ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")


def _evaluate(function: Any, native: Any, z: Any, /) -> Any:
    """Python says what a result that is not finite should be, or raises."""
    if not isinstance(z, Scalar) or is_mixed(z) or float_errors.modes():
        raise NotNative
    language = current().language
    result = language.call(native, (traced(z, COMPLEX128)[()],), {})

    def by_python() -> Any:
        return language.call_library(function, (z,), {}, may_raise=True)

    is_finite = protocols.truth(language.call(np.isfinite, (result,), {}))
    if not current().differentiating:
        return control.branch(is_finite, lambda: python_number(ops.value_of(result)), by_python)
    assume(
        ops.value_of(is_finite), f"`cmath.{function.__name__}` is not finite here", "keep clear of that point"
    )
    return python_number(ops.value_of(result))


for _name in _AS_UFUNCS:
    implements(getattr(cmath, _name))(functools.partial(_evaluate, getattr(cmath, _name), getattr(np, _name)))
implements(cmath.phase)(functools.partial(_evaluate, cmath.phase, np.angle))
