"""`ShardedArray`, on which NumPy's operators and functions work outside compiled code too."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.dispatch.dispatcher import Compiled
from plait.dispatch.pipeline import Options
from plait.mesh.arrays import Sharded


@functools.lru_cache(maxsize=512)
def compiled(function: Any) -> Compiled:
    return Compiled(function, Options(), strict=True)


def _compiled_method(name: str) -> Callable[..., Any]:
    def call(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    def method(self: ShardedArray, /, *args: Any, **kwargs: Any) -> Any:
        return compiled(call)(self, *args, **kwargs)

    return method


class ShardedArray(Sharded, np.lib.mixins.NDArrayOperatorsMixin):
    """`local` is this rank's block, a plain C-ordered ndarray; `shape` is the global shape.

    Compiled functions take it as the whole array. Outside them, each operation is compiled by itself.
    """

    __module__ = "plait"

    all, any, astype, reshape = map(_compiled_method, ("all", "any", "astype", "reshape"))
    max, mean, min, sum = map(_compiled_method, ("max", "mean", "min", "sum"))

    @property
    def T(self) -> Any:
        return compiled(np.transpose)(self)

    def __getitem__(self, key: Any) -> Any:
        return compiled(operator.getitem)(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        compiled(operator.setitem)(self, key, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return compiled(ufunc if method == "__call__" else getattr(ufunc, method))(*args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return compiled(function)(*args, **kwargs)
