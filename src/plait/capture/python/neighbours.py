"""What a k-d tree of SciPy's finds within a distance, which it gives as Python's own containers."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from plait.capture.core import libraries
from plait.capture.core.errors import CompileError
from plait.capture.core.table import NotNative
from plait.capture.core.trace import current, refuse
from plait.capture.core.tracers import Array, Opaque, python_number

_PAIRS = frozenset([(0, 1)])
"""The sample of a set of pairs, as a tree of made-up points may have none."""


def _near_one_point(tree: Any, *args: Any, **kwargs: Any) -> Any:
    return np.array(tree.query_ball_point(*args, **kwargs), np.int64)


def search(
    tree: Opaque, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], plainly: Callable[[], Any]
) -> Any:
    if are_pairs(tree):
        refuse_use()
    if libraries.package_of(type(tree.sample)) != "scipy" or not tree.name.endswith("KDTree"):
        raise NotNative
    if name == "query_pairs":
        if isinstance(pairs := plainly(), Opaque):
            pairs.sample = set(_PAIRS)
        return pairs
    is_one_point = bool(args) and isinstance(args[0], Array) and args[0].ndim == 1
    if name != "query_ball_point" or not is_one_point or "return_length" in kwargs or len(args) > 2:
        raise NotNative
    language = current().language
    found = language.call_library(_near_one_point, [tree, *args], kwargs, name=f"{tree.name}.neighbours")
    return language.call_method(found, "tolist")


def are_pairs(value: Any) -> bool:
    return isinstance(value, Opaque) and type(value.sample) is set and value.sample == _PAIRS


def refuse_use() -> NoReturn:
    """Another set's order would depend on this one's table, and a loop over it would miss a change."""
    refuse("the set from `query_pairs` is copied, or a method of it is called", "make a list of it first")


def _table(pairs: set[Any]) -> Any:
    numbers = [*itertools.chain.from_iterable(pairs)]
    if {*map(type, numbers)} - {int} or {*map(len, pairs)} - {2}:
        raise CompileError("a set from `query_pairs` has been given other items", "use a copy of it")
    return np.array(numbers, np.int64).reshape(-1, 2)


def in_order(pairs: Opaque) -> tuple[Any, Callable[[Any], Any]]:
    """Their number, and each by its position in the set."""
    table = current().language.call_library(_table, [pairs], {}, name="set.__iter__", shapes=[(None, 2)])
    return table.extents[0], lambda k: tuple(python_number(table[k, side].value) for side in (0, 1))
