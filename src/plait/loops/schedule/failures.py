"""Lets threads share a loop that may fail while it writes the caller's arrays, if its checks are cheap.

Before                                 After
    for i < n:                             f = the least i for which c(i) is false
      check c(i);  y[i] = B(i)             for i < min(f + 1, n): check c(i);  y[i] = B(i)
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from plait.ir.machine import Planning
from plait.loops.analysis import work
from plait.loops.ir import statements as s
from plait.loops.schedule.nests import SHORT
from plait.loops.transforms import Illegal
from plait.loops.transforms.checks import check_first

_SHARE_OF_CHECKS = 3


def _checked(statement: s.Statement, planning: Planning) -> s.Body:
    if s.Check not in statement.effects.kinds or not statement.effects.writes_seen:
        return (statement,)
    if not isinstance(statement, s.For) or not statement.is_independent:
        return (s.with_changed_bodies(statement, lambda body: _all_checked(body, planning)),)
    with contextlib.suppress(Illegal):
        search, *_ = body = check_first(statement)
        whole, ahead = (work.work(x, planning.likely) for x in (statement, search))
        gain = whole - _SHARE_OF_CHECKS * ahead
        if planning.reaches(SHORT, statement.extent) and planning.reaches(planning.machine.launch_work, gain):
            return body
    return (statement,)


def _all_checked(body: s.Body, planning: Planning) -> s.Body:
    return tuple(new for old in body for new in _checked(old, planning))


def check_loops_first(program: s.Program, planning: Planning) -> s.Program:
    return replace(program, body=_all_checked(program.body, planning))
