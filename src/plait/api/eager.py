"""NumPy's operators, functions and methods for an array that is no ndarray. Each is compiled alone."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.dispatch.dispatcher import Compiled
from plait.dispatch.pipeline import Options


@functools.lru_cache(maxsize=512)
def compiled(function: Any) -> Compiled:
    return Compiled(function, Options(), strict=True)


def compiled_method(name: str) -> Callable[..., Any]:
    def call(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    def method(self: Eager, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(call, self, *args, **kwargs)

    return method


class Eager(np.lib.mixins.NDArrayOperatorsMixin):
    all, any, astype, reshape = map(compiled_method, ("all", "any", "astype", "reshape"))
    max, mean, min, sum = map(compiled_method, ("max", "mean", "min", "sum"))

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return compiled(function)(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._call(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._call(operator.setitem, self, key, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._call(function, *args, **kwargs)
