"""Finds the arrays inside a library's objects."""

from __future__ import annotations

import gc
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

_NOT_PARTS = (type, types.ModuleType, types.FunctionType, np.random.Generator, np.random.RandomState)
_MOST_PARTS = 10_000


def arrays_inside(objects: Iterable[Any]) -> list[Any]:
    """The ndarrays that these objects hold, at any depth."""
    seen = {id(x): x for x in objects}
    pending = list(seen.values())
    while pending and len(seen) < _MOST_PARTS:
        parts = [x for x in gc.get_referents(pending.pop()) if not isinstance(x, _NOT_PARTS)]
        pending += [x for x in parts if id(x) not in seen]
        seen.update((id(x), x) for x in parts)
    return [x for x in seen.values() if isinstance(x, np.ndarray)]
