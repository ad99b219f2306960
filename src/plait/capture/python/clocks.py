"""The clocks of the `time` module, which a loop may read without going back to Python."""

from __future__ import annotations

import functools
import time
from typing import Any

import numpy as np

from plait.capture.core.outside import surroundings
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import python_number
from plait.capture.library.direct_calls import call_directly
from plait.ir.dtypes import FLOAT64
from plait.ir.graph import INDEX, Value
from plait.runtime import clocks


def _read(name: str, in_seconds: bool) -> Any:
    if (number := clocks.number_of(name)) is None or current().differentiating or surroundings().sharding:
        raise NotNative
    b = builder()
    now = call_directly(name, clocks.reader(), [b.constant(np.int32(number))], Value(INDEX), "reads")
    return python_number(b.apply("divide", b.cast(now, FLOAT64), b.constant(1e9)) if in_seconds else now)


for _name in ("time", "perf_counter", "monotonic"):
    for _suffix in ("", "_ns"):
        if (
            getattr(_function := getattr(time, _name + _suffix), "__self__", None) is time
        ):  # not a test's mock
            implements(_function)(functools.partial(_read, _name, not _suffix))
