"""The logistic function, whose derivative needs only its value."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.api.tracing import Tracer, call
from plait.capture.core.registry import derivative


def _logistic(x: Any) -> Any:
    one = x.dtype.type(1)
    with np.errstate(over="ignore"):
        return one / (one + np.exp(-x))


def logistic(x: Any) -> Any:
    return call(_logistic, x) if isinstance(x, Tracer) else _logistic(x)


@derivative(of=_logistic, mode="forward")
def _logistic_slope(x: Any) -> Any:
    y = logistic(x)
    return y, lambda tangent: tangent * (y * (y.dtype.type(1) - y))
