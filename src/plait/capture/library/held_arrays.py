"""Arrays that a library's object shares with the program, such as the `data` of a sparse matrix.

The program works on its own copy of such an array. The object's array, the holder, is kept in step with it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array
from plait.ir.graph import OBJECT, Block, Type, Value
from plait.ir.primitives import Callee


def is_shared(array: Any, others: Sequence[Any]) -> bool:
    return any(np.may_share_memory(array, other) for other in others)


@dataclass(eq=False)
class _Share:
    name: str
    """That of the call in which it came to be shared."""
    array: Array
    holder: Value
    is_argument: bool
    """Whether the object kept one of its arguments, rather than handing out an array of its own."""
    block: Block = field(default_factory=lambda: builder().block)
    is_written: bool = False

    def __post_init__(self) -> None:
        def store(holder: Any, contents: Any) -> tuple[()]:
            if holder.flags.writeable:
                holder[...] = contents
            return ()

        self.store = Callee(self.name, store, has_effect=True, keeps=(0,))

    @property
    def is_open(self) -> bool:
        return self.block in builder().open_blocks()

    def push(self) -> None:
        builder().append_unguarded("call", [self.holder, self.array.value], {"callee": self.store}, [])

    def pull(self) -> None:
        array, contents = self.array, Value(Type(self.array.dtype, self.array.extents))
        if array.writeable:
            callee = Callee(self.name, lambda holder: [holder], has_effect=True)
            builder().append_unguarded("call", [self.holder], {"callee": callee}, [contents])
            array.assign(contents)


class Shares:
    def __init__(self) -> None:
        self._shares: list[_Share] = []
        self._is_pulling = False

    def add(self, name: str, array: Array, holder: Value, is_argument: bool) -> None:
        share = _Share(name, array, holder, is_argument)
        self._shares.append(share)
        if not is_argument:
            array.storage.holder = holder, array.map
        array.storage.watchers.append(lambda: self._after_write(share))
        builder().undos.append(lambda: self._shares.remove(share))

    def is_kept(self, array: Array) -> bool:
        return any(share.array.storage is array.storage for share in self._shares)

    def _open(self, applies: Callable[[_Share], bool] = lambda _: True) -> list[_Share]:
        return [share for share in self._shares if share.is_open and applies(share)]

    def _after_write(self, share: _Share) -> None:
        if self._is_pulling or share not in self._shares:
            return
        share.is_written = True
        twins = self._open(
            lambda x: (
                x is not share
                and x.array.dtype == share.array.dtype
                and not (x.is_argument and share.is_argument)
            )
        )
        # An argument is often written element by element, so that waits until an object is next used.
        if share.is_open and (twins or not share.is_argument):
            self.before_use()
            if not share.is_argument:
                share.push()
            self._pull(twins)

    def _pull(self, shares: list[_Share]) -> None:
        self._is_pulling = True
        try:
            for share in shares:
                share.pull()
        finally:
            self._is_pulling = False

    def before_use(self) -> None:
        """Call this before an object is used. In a loop, the write may be yet to come: see `prune`."""
        for share in self._shares:
            if not share.is_open and share.is_written and any(x.type == OBJECT for x in share.block.results):
                refuse(
                    "an array is changed that a library's object, made inside a run-time branch, refers to",
                    "give the object a copy of it",
                )
        for share in self._open(lambda x: x.is_argument):
            if share.is_written or builder().loops_since(share.block):
                share.push()

    def after_change(self) -> None:
        """Call this when an object may have changed its arrays."""
        self._pull(self._open())

    def prune(self, block: Block) -> None:
        """Remove the updates from arrays that turned out never to be written."""
        idle = {share.store for share in self._shares if not share.is_written}
        for inner in (block, *(x for op in block.walk() for x in op.blocks)) if idle else ():
            inner.ops = [op for op in inner.ops if op.name != "call" or op.attrs["callee"] not in idle]


def shares() -> Shares:
    return current().part(Shares)
