"""A run of the program that has no effect, to find real arguments for a call that rejects made-up ones.

Such a call is compiled as a stub, which records its arguments and stops the program. The function is then
captured again with those as the samples. A program that has effects is first rehearsed: run on copies of its
arrays, with a stand-in for each call that has an effect.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.capture.core import libraries
from plait.capture.core.errors import LeftCompiledRange
from plait.capture.library.purity import Conduct

_is_rehearsing = contextvars.ContextVar("plait_rehearsing", default=False)


class Untried(LeftCompiledRange):
    """The program has reached a stub. `arguments` are the samples for the call that `key` stands for."""

    key: Any
    arguments: Any


def do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


def stand_in_for(function: Any, conduct: Conduct) -> Any:
    """What returns the same kind of result as the function, but has no effect."""

    def keeping_state(*args: Any, **kwargs: Any) -> Any:
        state = np.random.get_state(legacy=False)
        try:
            return function(*args, **kwargs)
        finally:
            np.random.set_state(state)

    if conduct is not Conduct.DRAWS:
        return do_nothing if conduct.is_a_message else function
    return keeping_state


def is_rehearsing() -> bool:
    return _is_rehearsing.get()


def rehearse(
    native: Callable[..., Any], objects: dict[int, Any], operands: Sequence[Any], written: Any
) -> None:
    """Raises `Untried` if the real run would. `written` has the positions of the operands to copy."""
    token = _is_rehearsing.set(True)
    try:
        copies = [libraries.copy_with_strides(x) if k in written else x for k, x in enumerate(operands)]
        stand_ins = {id(x): libraries.stand_in(x) or x for x in objects.values()}
        native({key: stand_ins[id(x)] for key, x in objects.items()}, *copies)
    except Untried as untried:
        untried.printed = {}
        raise
    except Exception:  # the real run will raise it, after the effects that come before
        pass
    finally:
        _is_rehearsing.reset(token)
