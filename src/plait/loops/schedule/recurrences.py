"""Takes most of the work out of the chain of a recurrence in which each step sums over all the earlier ones.

Before                                 After
    for i: x[i] = g(L[i, :i] @ x[:i])      for block: (the sums over earlier blocks, which are independent)
                                                      (the steps, which sum over their own block)

The sums of a long block are worth threads. With a short one, no vector waits for a step to store its result.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from plait.ir.machine import Planning
from plait.loops.analysis import work
from plait.loops.ir import statements as s
from plait.loops.schedule.nests import SHORT
from plait.loops.transforms import Illegal
from plait.loops.transforms.recurrences import growing_reductions, separate_old_terms

_FEWEST_BLOCKS, _LONG_BLOCK = 4, 128


def _in_blocks(statement: s.Statement, planning: Planning) -> list[s.Statement] | None:
    if not isinstance(statement, s.For) or statement.is_independent or not growing_reductions(statement):
        return None
    if len(work.own_loops(statement.body)) > 1:
        return None
    short = min(SHORT, planning.machine.vector_bytes // 8)
    if not planning.reaches(_FEWEST_BLOCKS * short, statement.extent):
        return None
    is_long = planning.reaches(
        max(2 * planning.machine.launch_work // _LONG_BLOCK, 2 * _LONG_BLOCK), statement.extent
    )
    with contextlib.suppress(Illegal):
        blocks = separate_old_terms(statement, _LONG_BLOCK if is_long else short)
        *ahead, steps = blocks.body
        return [blocks if is_long else blocks.with_bodies((*ahead, *s.rewrite((steps,), _in_order)))]
    return None


def _in_order(statement: s.Statement) -> list[s.Statement] | None:
    """A few terms, of which the last has just been stored, are quicker one at a time."""
    if (
        isinstance(statement, s.Reduce)
        and len(statement.body) > 1
        and isinstance(terms := statement.body[-1], s.For)
    ):
        return [statement.with_bodies((*statement.body[:-1], replace(terms, is_independent=False)))]
    return None


def block_recurrences(program: s.Program, planning: Planning) -> s.Program:
    return replace(program, body=s.rewrite(program.body, lambda x: _in_blocks(x, planning)))
