"""A short `while` loop over constants is run while compiling, so that what it finds stays constant."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable
from typing import Any

from plait.capture.core import containers
from plait.capture.core.budget import OverBudget
from plait.capture.core.errors import CompileError, PathEnded, Raised
from plait.capture.core.heap import Cell
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Symbolic
from plait.capture.python.exceptions import catching

_MOST_ITERATIONS = 32


class _NotConstant(Exception):
    pass


def _looks_constant(loop: ast.While, cell_of: Callable[[str], Cell | None]) -> bool:
    nodes = list(ast.walk(loop))
    if any(isinstance(x, ast.While | ast.For | ast.Yield | ast.YieldFrom) for x in nodes[1:]):
        return False
    values = [cell.value for x in nodes if isinstance(x, ast.Name) and (cell := cell_of(x.id))]
    return not any(isinstance(x, Symbolic) for x in containers.walk(values))


def run_now(loop: ast.While, cell_of: Callable[[str], Cell | None], step: Callable[[], Any]) -> bool:
    """`step` runs the body and the test. False, having done nothing, unless the loop soon ends."""
    b, heap = builder(), current().heap
    if not _looks_constant(loop, cell_of):
        return False
    location, block, count = b.location, b.block, len(b.block.ops)
    try:
        with heap.undone() as changes, b.provisional(), catching(None):
            go = True
            with contextlib.suppress(Raised, PathEnded):
                for _ in range(_MOST_ITERATIONS):
                    if (go := step()) is not True or len(block.ops) > count:
                        break
            if go is not False or len(block.ops) > count:
                raise _NotConstant
    except OverBudget:
        raise
    except (_NotConstant, CompileError):
        b.location = location
        return False
    for slot, value in changes.items():
        heap.set(slot, value)
    return True
