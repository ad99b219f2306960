"""Room on the interpreter's stack, for code that recurses deeply and often.

CPython keeps frames in blocks of 16 KB. It maps one whenever a call does not fit, and unmaps it when that
call returns, so a loop that calls across such an edge pays two system calls and a page fault each time. A
frame that asks for more than half of a large block leaves the rest of that block to its callees.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_WORDS = 2**15
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def with_room(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(function)
    def roomy(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return function(*args, **kwargs)

    roomy.__code__ = roomy.__code__.replace(co_stacksize=_WORDS)  # type: ignore[attr-defined]
    return roomy
