"""`ShardedArray`: one rank's block of a global array."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.sharding import world
from plait.sharding.collectives import AllGather
from plait.sharding.layouts import UNSHARDED, Layout, even_cuts


def _run(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return eager[0](function)(*args, **kwargs)


eager: list[Callable[[Any], Any]] = []
"""Holds what compiles a function. `plait.distribution`, which makes every sharded array, puts it here."""


class ShardedArray(np.lib.mixins.NDArrayOperatorsMixin):
    """`local` is this rank's block, a plain C-ordered ndarray; `shape` is the global shape.

    Compiled functions take it as the whole array. NumPy's functions and operators compile themselves for it.
    """

    def __init__(self, local: Any, layout: Layout, shape: Sequence[int]) -> None:
        self.local, self.layout, self.shape = local, layout, tuple(shape)

    @property
    def dtype(self) -> Any:
        return self.local.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def block(self) -> tuple[slice, ...]:
        """Where `local` lies in the global array."""
        return self.layout.block(self.shape, world.rank_in(self.layout.mesh))

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"ShardedArray(shape={self.shape}, dtype={self.dtype}, layout={str(self.layout)!r})"

    def __bool__(self) -> bool:
        return bool(self.gathered())

    def __getitem__(self, key: Any) -> Any:
        return _run(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _run(operator.setitem, self, key, value)

    def copy(self) -> ShardedArray:
        return ShardedArray(self.local.copy(), self.layout, self.shape)

    def gathered(self) -> Any:
        mesh, whole = self.layout.mesh, self.local
        world.agree(mesh, f"gathering {self!r}")
        for axis, name in enumerate(self.layout.axes):
            if name != UNSHARDED and mesh.length(name) > 1:
                (whole,) = AllGather(
                    mesh, (name,), 0, "", axis, even_cuts(self.shape[axis], mesh.length(name))
                )(whole)
        return whole.copy() if whole is self.local else np.asarray(whole, order="C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        # One rank alone may be asking, so this must not communicate.
        if any(name != UNSHARDED and self.layout.mesh.length(name) > 1 for name in self.layout.axes):
            raise TypeError("this rank has only a block of the array: call `plait.gather` on every rank")
        return np.array(self.local, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _run(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _run(function, *args, **kwargs)
