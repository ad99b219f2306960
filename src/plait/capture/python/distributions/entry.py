"""Where capture meets `scipy.stats`. Nothing more is imported until the user has imported that."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

from plait.capture.core.objects import Foreign
from plait.capture.core.outside import surroundings
from plait.capture.python.distributions.frozen import Frozen


def _is_of_stats(value: Any) -> bool:
    return "scipy.stats" in sys.modules and str(getattr(value, "__module__", "")).startswith("scipy.stats.")


def _calls() -> Any:
    return importlib.import_module("plait.capture.python.distributions.calls")


def implementation(function: Any) -> Callable[..., Any] | None:
    """For a distribution, or for one of its methods, bound or not."""
    return _calls().implementation(function) if _is_of_stats(function) else None


def frozen_class(value: Any) -> type | None:
    """That of a frozen distribution, whether compiled code made it or the caller did."""
    if isinstance(value, Frozen):
        return type(value.sample)
    kind = type(surroundings().originals.get(value.source)) if type(value) is Foreign else None
    return kind if _is_of_stats(kind) and kind in _calls().FROZEN else None


def unbound_method(value: Any, name: str) -> Any:
    """The function behind a method of a frozen distribution, if it has an implementation."""
    if isinstance(value, Frozen) and name in ("kwds", "dist", "cov_object"):
        value.expect_change()
    function = getattr(kind, name, None) if (kind := frozen_class(value)) else None
    if function is None or implementation(function) is None:
        return None
    if isinstance(value, Foreign):
        own = f"{name!r} not in {value.source}.__dict__"
        if name in vars(surroundings().originals[value.source]):
            return None
        surroundings().guards.require(own, f"`{name}` of a frozen distribution was replaced")
    return function
