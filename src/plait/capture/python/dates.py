"""Python's dates and durations, and JSON. They are worked out while compiling."""

from __future__ import annotations

import datetime
import functools
import json
from typing import Any

from plait.capture.core import libraries
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.table import implements
from plait.capture.core.trace import as_program, refuse
from plait.capture.python import protocols

_OF_A_DATE = "weekday isoweekday isocalendar toordinal timetuple isoformat replace date total_seconds"
"""The methods that read neither the clock, the time zone nor the locale."""


def is_fixed_method(function: Any) -> bool:
    is_bound = type(getattr(function, "__self__", None)) in libraries.DATES
    return is_bound and function.__name__ in _OF_A_DATE.split()


def evaluate(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if protocols.has_symbolic((args, kwargs)):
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
