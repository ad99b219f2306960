"""One rank's block of a global array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from plait.mesh import world
from plait.mesh.collectives import AllGather
from plait.mesh.layouts import UNSHARDED, Layout, even_cuts


class Sharded:
    """The data of a `plait.ShardedArray`, without the operators that need the compiler."""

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
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"ShardedArray(shape={self.shape}, dtype={self.dtype}, layout={str(self.layout)!r})"

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"the truth value of an array with {self.size} elements is ambiguous")
        return bool(self.gathered())

    def copy(self) -> Self:
        return type(self)(self.local.copy(), self.layout, self.shape)

    def gathered(self) -> Any:
        mesh, whole = self.layout.mesh, np.asarray(self.local)
        world.rank_in(mesh)
        world.agree(mesh, f"gathering {self!r}")
        for axis, name in enumerate(self.layout.axes):
            if name != UNSHARDED and mesh.length(name) > 1:
                cuts = even_cuts(self.shape[axis], mesh.length(name))
                (whole,) = AllGather(mesh, (name,), 0, "", axis, cuts)(whole)
        return whole.copy() if whole is self.local else np.asarray(whole, order="C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        # One rank alone may be asking, so this must not communicate.
        if any(name != UNSHARDED and self.layout.mesh.length(name) > 1 for name in self.layout.axes):
            raise TypeError("this rank has only a block of the array: call `plait.gather` on every rank")
        return np.array(self.local, dtype, copy=copy)
