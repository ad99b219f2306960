"""Lets IPython's `%autoreload` renew a compiled function in place, as it does a plain one.

Otherwise a name from `from module import name` would go on running the old code.
"""

from __future__ import annotations

import sys
from typing import Any

from plait.capture.core.objects import Wrapper


def _are_wrappers(old: Any, new: Any) -> bool:
    return isinstance(old, Wrapper) and type(old) is type(new)


def _renew(old: Wrapper, new: Wrapper) -> None:
    old.__dict__ = new.__dict__


def follow_reloads() -> None:
    """A reload makes its new wrappers before it renews the old, so making one is soon enough to call this."""
    rules = getattr(sys.modules.get("IPython.extensions.autoreload"), "UPDATE_RULES", None)
    if rules is not None and (_are_wrappers, _renew) not in rules:
        rules.append((_are_wrappers, _renew))
