"""Lets plain Python take a variant's calls where it is the quicker.

Estimates cannot see how often a loop will run, and a clock can. But a choice that a clock makes must not
show in a result, so a variant is raced only while the code that it runs is exact.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from plait.capture.core.guards import Guards
from plait.capture.library.warning_filters import making_errors
from plait.dispatch.variants import MISS, Runner, Variant, define

LONGEST_IDLE_SECONDS = 0.005
"""A longer call may have work that its arguments do not show, so the next one looks again."""
_LONGEST_RACED_SECONDS = 0.001  # entering hardly shows in a longer call, and Python could take very long
_BRIEF_ENTRY_SECONDS = 5e-6
_CALLS_BEFORE, _FEW_CALLS, _ROUNDS, _CLEAR_LOSS, _GROWTH = 16, 3, 4, 2, 4
_MOST_GUARDS_FOR_PYTHON, _TURNS = 24, 32


class Race:
    """Times some calls of a variant, takes turns with Python, and makes the winner the variant's `run`."""

    def __init__(
        self,
        variant: Variant,
        guards_on_arguments: int,
        plain_calls: Iterator[int] | None = None,
        entries: Callable[[], tuple[int, int]] = lambda: (0, 0),
    ) -> None:
        """`entries` counts the times that frames have entered compiled code, and code that is not exact."""
        self._variant, self._compiled, self._guards_on_arguments = variant, variant.run, guards_on_arguments
        self._plain_calls, self._entries = plain_calls or itertools.count(), entries
        self.start()

    def start(self) -> None:
        self._times, self._plain_times = list[float](), list[float]()
        self._calls_before, self.longest = _CALLS_BEFORE, math.inf
        """The time past which a plain call has more to do than those that were raced."""
        self._variant.run = self._lap

    def leave_to_python(self, longest: float) -> None:
        self._variant.run, self.longest = self._plain, longest

    @functools.cached_property
    def _plain(self) -> Runner:
        guards, names = (
            self._variant.guards,
            {"race": self, "clock": perf_counter, "calls": self._plain_calls},
        )
        body = [
            "start, _ = clock(), next(calls)",
            "result = function(*args, **kwargs)",
            "if clock() - start > race.longest: race.start()",
            "return result",
        ]
        whole = define(guards, body, **names)
        if len(guards.steps) <= self._guards_on_arguments + _MOST_GUARDS_FOR_PYTHON:
            return whole
        # Python is right whatever has changed, so the rest of the guards are asked only now and then.
        brief = Guards(guards.steps[: self._guards_on_arguments], guards.namespace)
        asking = "if not next(turns): return whole(function, args, kwargs)"
        return define(brief, [asking, *body], whole=whole, turns=itertools.cycle(range(_TURNS)), **names)

    def _lap(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        times, plain_times = self._times, self._plain_times
        is_pythons = len(times) >= self._calls_before + len(plain_times)
        run, before, start = self._plain if is_pythons else self._compiled, self._entries(), perf_counter()
        result = run(callee, args, kwargs)
        if result is not MISS:
            (plain_times if is_pythons else times).append(perf_counter() - start)
            entries, inexact = map(operator.sub, self._entries(), before)
            if self._variant.run == self._lap and times and (inexact or not self._may_go_on(entries)):
                self._variant.run = self._compiled
            elif self._variant.run == self._lap and times and plain_times:
                self._judge()
        return result

    def _may_go_on(self, entries: int) -> bool:
        """A long call is raced only if it spends its time going to and fro, and then soon."""
        if self._plain_times or len(self._times) < _FEW_CALLS:
            return True
        if (best := min(self._times)) > _LONGEST_RACED_SECONDS:
            self._calls_before = _FEW_CALLS
        is_short = best <= max(_LONGEST_RACED_SECONDS, entries * _BRIEF_ENTRY_SECONDS)
        return is_short and not making_errors()  # of the warnings that only Python gives

    def _judge(self) -> None:
        typical, best_plain = sorted(self._times)[len(self._times) // 2], min(self._plain_times)
        if len(self._plain_times) >= _ROUNDS and best_plain < min(self._times):
            self.leave_to_python(_GROWTH * typical)
        elif len(self._plain_times) >= _ROUNDS or best_plain > _CLEAR_LOSS * typical:
            self._variant.run = self._compiled
