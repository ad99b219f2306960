"""A limit on the work of capturing one call, however often parts of it are captured again."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from plait.capture.core.errors import CompileError

MOST_EXPRESSIONS = 400_000
MOST_JOINS = 5_000
MOST_UNROLLED_EXPRESSIONS = 15_000
"""For a loop that Python could run instead, outside any loop that would repeat it."""
_VALUES_IN_A_JOIN, _LEAST_JOINS = 32, 400
_EXPRESSIONS_IN_A_JOIN = 20


class OverBudget(CompileError):
    """Capturing it another way would only take longer."""


@dataclass
class Patience:
    """Failed captures use up the joins of later ones, since a refusal recurs in each caller."""

    wasted: float = 0

    def budget(self) -> Budget:
        return Budget(True, min(self.wasted, max(MOST_JOINS - _LEAST_JOINS, 0)))


@dataclass
class Budget:
    has_frames: bool = False
    forfeit: float = 0
    """The joins that it may not spend."""
    expressions: int = 0
    joins: float = 0
    """Branches, rounds of loops and library calls. One that carries many values counts as more."""
    heavy_loops: set[Any] = field(default_factory=set)
    """Short ones whose bodies have proved too long to unroll."""

    @property
    def effort(self) -> int:
        """In expressions, with the later passes' time for each join."""
        return self.expressions + round(_EXPRESSIONS_IN_A_JOIN * self.joins)

    def spend_expression(self) -> None:
        self.expressions += 1
        if self.expressions > MOST_EXPRESSIONS:
            raise OverBudget(
                f"compiling would follow more than {MOST_EXPRESSIONS:,} expressions",
                "loop over ranges or arrays, which are not unrolled, or compile a part of the function",
            )

    def spend_join(self, values: int = 0) -> None:
        self.joins += 1 + values / _VALUES_IN_A_JOIN
        if self.joins > MOST_JOINS - self.forfeit:
            most = round(MOST_JOINS - self.forfeit)
            raise OverBudget(
                f"compiling would unroll more than {most:,} branches, loops and library calls",
                "keep the data in arrays, not in many Python objects, or compile a part of the function",
            )
