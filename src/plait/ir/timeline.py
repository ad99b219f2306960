"""When each operation runs, and until when the memory behind each read stays unchanged."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass

from plait.ir import maps, primitives
from plait.ir.graph import Block, Op
from plait.ir.sizes import Symbol

_WRITES_EXAMINED = 16  # for each read, which keeps planning linear in the size of the program


@dataclass(frozen=True)
class Moment:
    time: int
    loops: tuple[Op, ...]
    """The loops around it, outermost first."""


def touches(read: Op, write: Op) -> bool:
    """Whether a write to the same region may change what a read sees."""
    return (
        write.name != "write"
        or write.inputs[0] is not read.inputs[0]
        or not maps.disjoint(read.map, write.map)
    )


class Timeline:
    def __init__(self, program: Block) -> None:
        self.of: dict[Op | Block, Moment] = {}
        """The moment of an operation, or of the end of a block."""
        self._writes: dict[Symbol, list[tuple[int, Op]]] = defaultdict(list)
        self._number(program, ())

    def _number(self, block: Block, loops: tuple[Op, ...]) -> None:
        for op in block.ops:
            self.of[op] = Moment(len(self.of), loops)
            for buffer in primitives.written_buffers(op):
                for region in buffer.regions:
                    self._writes[region].append((self.of[op].time, op))
            for inner in op.blocks:
                self._number(inner, (*loops, op) if op.name == "loop" else loops)
        self.of[block] = Moment(len(self.of), loops)

    def last_time(self, use: Moment, definition: Op) -> float:
        """The latest time at which a use happens. Inside a further loop, that is after all of its body."""
        depth = len(self.of[definition].loops)
        return self.of[use.loops[depth].blocks[0]].time + 0.5 if len(use.loops) > depth else use.time

    def deadline(self, read: Op) -> float:
        """The time of the first later write that may change what this read sees."""
        earliest = math.inf
        for region in read.inputs[0].regions:
            writes = self._writes[region]
            start = bisect.bisect(writes, self.of[read].time, key=lambda write: write[0])
            for count, (time, write) in enumerate(writes[start : start + _WRITES_EXAMINED + 1]):
                if count == _WRITES_EXAMINED or touches(read, write):
                    earliest = min(earliest, time)
                    break
        return earliest
