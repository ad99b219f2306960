"""A tuple whose length is a run-time value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.trace import refuse
from plait.capture.core.tracers import BINARY, Symbolic


@dataclass(eq=False)
class LongTuple(Symbolic):
    items: Any
    """A list of run-time length, or a stored one, that nothing else refers to."""
    site: Any = None
    python_type = tuple

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("this is not supported on a tuple of run-time length", "use a list", NeedsUnrolling)

    __bool__ = __iter__ = __len__ = __getitem__ = __contains__ = __hash__ = __str__ = __format__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __array__ = __index__ = _refuse


for _name in (f"__{prefix}{operation}__" for operation in BINARY for prefix in ("", "r")):
    setattr(LongTuple, _name, LongTuple._refuse)


def as_list(value: Any) -> Any:
    """For code that only reads the items, and to which a list is the same."""
    return value.items if isinstance(value, LongTuple) else value
