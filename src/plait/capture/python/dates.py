"""Python's dates and durations, and JSON. They are worked out while compiling, if unrolling allows."""

from __future__ import annotations

import datetime
import functools
import json
from typing import Any

from plait.capture.core import containers, libraries
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.table import implements
from plait.capture.core.trace import as_program, current, refuse
from plait.capture.core.tracers import Symbolic
from plait.capture.python import iteration

_OF_A_DATE = "weekday isoweekday isocalendar toordinal timetuple isoformat replace date total_seconds"
"""The methods that read neither the clock, the time zone nor the locale."""


def is_fixed_method(function: Any) -> bool:
    is_bound = type(getattr(function, "__self__", None)) in libraries.DATES
    return is_bound and function.__name__ in _OF_A_DATE.split()


def evaluate(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    symbolic = [x for x in containers.walk((args, kwargs)) if isinstance(x, Symbolic)]
    if function is not json.loads and not all(map(iteration.is_loop_index, symbolic)):
        return current().language.call_library(function, args, kwargs, may_raise=True)
    if symbolic:
        cause = f"`{libraries.public_name(function)}` is given a value that is known only at run time"
        refuse(cause, "call it outside the compiled function", NeedsUnrolling)
    with as_program():
        return function(*args, **kwargs)


for _function in (
    *libraries.DATES,
    *(x for cls in (datetime.date, datetime.datetime) for x in (cls.fromisoformat, cls.fromordinal)),
    json.loads,
):
    implements(_function)(functools.partial(evaluate, _function))
