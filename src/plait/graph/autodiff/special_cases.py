"""Refuses a derivative at a point that a library's source treats apart, as that case need not have the slope.

Before                                 After
    %c = %rate == 0                        %c = %rate == 0;  check not any(%c)
    %y = where %c, log(%x), ...            %y = where %c, log(%x), ...

The user's own branches mean what they say. But whoever calls a library means its mathematical function.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from plait.graph.autodiff.activity import Activity, own_ops
from plait.graph.autodiff.kinks import known
from plait.graph.autodiff.prepare import rewritten
from plait.ir.builder import Builder
from plait.ir.graph import Block, Location, Op, Value
from plait.ir.primitives import Failure
from plait.ir.rewrite import Rewriter

_LARGEST_TOLERANCE = 1e-4
_ORDERS = {"less": True, "less_equal": True, "greater": False, "greater_equal": False}
"""Whether the first operand is the smaller."""
_TESTS = ("", "equal", "not_equal", *_ORDERS, "isclose", "allclose")
"""What the line must have been calling. Plait's own compositions take care of their special points."""


def _special_outcome(op: Op) -> tuple[Value, bool] | None:
    """For a test of whether a float is at or very near a constant: that float, and the answer there."""
    if op.name not in _TESTS or op.location.operation.rpartition(".")[2] not in _TESTS:
        return None
    for is_first, (subject, other) in ((True, op.inputs), (False, op.inputs[::-1])):
        level = known(other)
        if subject.dtype.kind not in "fc" or level is None or not math.isfinite(abs(level)):
            continue
        if op.name not in _ORDERS:
            return subject, op.name == "equal"
        if subject.made_by("absolute") and 0 <= level <= _LARGEST_TOLERANCE:
            return subject, _ORDERS[op.name] == is_first
    return None


class _Checking(Rewriter):
    def __init__(
        self, builder: Builder, outcomes: dict[Op, bool], failure: Callable[[Location], Failure]
    ) -> None:
        super().__init__(builder)
        self.outcomes, self.failure = outcomes, failure

    def rewrite(self, op: Op) -> None:
        self.copy(op)
        if op in self.outcomes:
            b, answer = self.builder, self.value(op.output)
            is_usual = b.apply("invert", answer) if self.outcomes[op] else answer
            b.check(
                b.reduce(is_usual, "bitwise_and", range(len(answer.shape))), failure=self.failure(op.location)
            )


def refusing(
    builder: Builder,
    block: Block,
    is_librarys: Callable[[Location], bool],
    failure: Callable[[Location], Failure],
) -> Block:
    tests = {
        op: found for op in own_ops(block) if (found := _special_outcome(op)) and is_librarys(op.location)
    }
    varied = Activity(block, []).varied if tests else set()
    outcomes = {op: outcome for op, (subject, outcome) in tests.items() if subject in varied}
    return rewritten(_Checking(builder, outcomes, failure), block) if outcomes else block
