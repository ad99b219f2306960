"""Answers that the compiler remembers. They hold pieces of programs, so they end with a long compile."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_memos: list[Any] = []


def latest(
    count: int, typed: bool = False
) -> Callable[[Callable[..., _Result]], functools._lru_cache_wrapper[_Result]]:
    """As `functools.lru_cache`."""

    def remembering(function: Callable[..., _Result]) -> Any:
        _memos.append(functools.lru_cache(count, typed)(function))
        return _memos[-1]

    return remembering


def forget() -> None:
    for memo in _memos:
        memo.cache_clear()
