"""Strings that a run-time loop makes longer. Each round of its capture would give them more options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.regions import Form, Same
from plait.capture.core.trace import refuse

_MOST_TIMES = 3


class StringGrowth:
    def __init__(self) -> None:
        self._longest: dict[Any, list[str]] = {}

    def note(self, forms: Mapping[Any, Form]) -> None:
        for slot, form in forms.items():
            options = (x.value for x in getattr(form, "options", ()) if isinstance(x, Same))
            longest = max((x for x in options if type(x) is str), key=len, default="")
            earlier = self._longest.setdefault(slot, [""])
            if len(longest) > len(earlier[-1]) and set(earlier[-1]) <= set(longest):
                earlier.append(longest)
            if len(earlier) > _MOST_TIMES:
                cause = f"the string `{slot.name}` grows in a run-time loop"
                refuse(cause, "keep its parts in a list, and join them after the loop", NeedsUnrolling)
