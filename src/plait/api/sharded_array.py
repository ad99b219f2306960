"""`ShardedArray`, on which NumPy's operators and functions work outside compiled code too."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.api.eager import Eager, compiled
from plait.mesh.arrays import Sharded


class ShardedArray(Sharded, Eager):
    """`local` is this rank's block, a C-ordered ndarray or `DeviceArray`; `shape` is the global shape.

    Compiled functions take it as the whole array. Outside them, each operation is compiled by itself.
    """

    __module__ = "plait"

    @property
    def T(self) -> Any:
        return compiled(np.transpose)(self)
