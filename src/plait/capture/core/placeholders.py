"""`functools.Placeholder`, which Python has since 3.14."""

from __future__ import annotations

import functools
from typing import Any

from plait.capture.core.trace import fail

PLACEHOLDER = getattr(functools, "Placeholder", object())


def filled(held: tuple[Any, ...], given: tuple[Any, ...]) -> tuple[Any, ...]:
    """The positional arguments with which a partial that holds some calls its function."""
    wanted = sum(x is PLACEHOLDER for x in held)
    if len(given) < wanted:
        fail(TypeError(f"missing positional arguments in 'partial' call; expected at least {wanted}"))
    rest = iter(given)
    return (*(next(rest) if x is PLACEHOLDER else x for x in held), *rest)
