"""Keeps the `precision` of a compiled function when another compiled function calls it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait.capture.core.trace import builder, current


@dataclass(frozen=True)
class InPrecision:
    """A transform that marks the operations of a call with a `MixedPrecision`."""

    precision: Any

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        b = builder()
        location, b.location = b.location, b.location._replace(precision=self.precision)
        try:
            return current().language.call(function, args, kwargs)
        finally:
            b.location = location
