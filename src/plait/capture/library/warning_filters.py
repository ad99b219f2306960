"""`warnings.catch_warnings` and the filters that are set inside it.

Only library calls give warnings, so each one inside the `with` is made under those filters.
"""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import containers
from plait.capture.core.errors import Unsupported
from plait.capture.core.table import implements
from plait.capture.core.trace import as_program, builder, current, refuse
from plait.capture.core.tracers import Dated, Symbolic
from plait.capture.library.purity import Conduct

_NEVER_GIVEN = (RuntimeWarning, DeprecationWarning, FutureWarning)
"""NumPy has warnings of these kinds where native code has none, so they cannot become errors."""


def _add(function: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    b, scopes, name = builder(), current().warning_scopes, f"warnings.{function.__name__}"
    if scopes and scopes[-1].block is not b.block:
        refuse(f"`{name}` is in a run-time branch or loop inside `catch_warnings`", kind=Unsupported)
    if any(isinstance(x, Symbolic) for x in containers.walk((args, kwargs))):
        refuse("a filter of warnings is known only at run time", kind=Unsupported)
    with as_program(), warnings.catch_warnings():
        function(*args, **kwargs)
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    category = given.get("category", Warning)
    if given["action"] == "error" and category is np.exceptions.ComplexWarning and scopes:
        b.on_discarding_imaginary = _refuse_discarding
    elif given["action"] == "error" and not _is_left_to_libraries(category):
        cause = "compiled code gives none of NumPy's warnings, so it cannot turn them into errors"
        refuse(cause, "use `np.errstate(all='raise')`", Unsupported)
    add = functools.partial(function, *args, **kwargs)
    if scopes:
        scopes[-1].filters.append(add)
    else:  # it outlives the call
        current().language.call_library(add, [], {}, name=name, conduct=Conduct.REPORTS)


def _is_left_to_libraries(category: Any) -> bool:
    if not isinstance(category, type) or any(issubclass(kind, category) for kind in _NEVER_GIVEN):
        return False
    if category is np.exceptions.VisibleDeprecationWarning:  # no native function has a case that gives it
        return True
    return not category.__module__.startswith(("numpy", "scipy"))  # their functions may be native


in_force = getattr(warnings, "_get_filters", lambda: warnings.filters)
"""From Python 3.14, each context may have its own."""


def making_errors() -> list[Any]:
    """The filters in force under which NumPy would raise where compiled code does not."""
    return [x for x in in_force() if x[0] == "error" and not _is_left_to_libraries(x[2])]


def _refuse_discarding() -> None:
    refuse("a complex value is made real where a `ComplexWarning` is an error", "take its `.real`")


for _function in (warnings.simplefilter, warnings.filterwarnings):
    implements(_function)(functools.partial(_add, _function))


class Scope(Dated):
    """What `warnings.catch_warnings` gives."""

    def __init__(self, *, record: Any = False, action: Any = None, **options: Any) -> None:
        with as_program():
            warnings.catch_warnings(record=record, action=action, **options)
        self.record, self._action, self._options = record, action, options

    def __enter__(self) -> None:
        trace, b = current(), builder()
        self.block, self.filters = b.block, list[Callable[[], None]]()
        self._before = trace.settings
        trace.warning_scopes += (self,)
        if self._action is not None:
            try:
                _add(warnings.simplefilter, self._action, **self._options)
            except BaseException:
                self.__exit__()
                raise

    def __exit__(self, *exception: Any) -> None:
        current().settings = self._before


implements(warnings.catch_warnings)(Scope)


def filtered(function: Callable[..., Any], may_add_filters: bool = False) -> Callable[..., Any]:
    """For a call at run time."""
    scopes = current().warning_scopes
    filters, record = [x for scope in scopes for x in scope.filters], any(x.record for x in scopes)
    if not (filters or record or (scopes and may_add_filters)):
        return function

    def run(*operands: Any) -> Any:
        with warnings.catch_warnings(record=record):
            for add in filters:
                add()
            return function(*operands)

    return run
