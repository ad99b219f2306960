"""Which options an `Either` has left, inside a branch on a question about it such as `x is None`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from plait.capture.core.objects import Either
from plait.capture.core.trace import current
from plait.ir.graph import Value


class Narrowing:
    """An `Either` is known by the value that numbers its option."""

    def __init__(self) -> None:
        self._answers: dict[Value, tuple[Value, Mapping[int, bool]]] = {}
        self._excluded: list[tuple[Value, int]] = []

    def note_answers(self, test: Value, either: Either, answers: Mapping[int, bool]) -> None:
        self._answers[test] = either.number, answers

    def options(self, either: Either) -> list[int]:
        every = list(range(len(either.options)))
        return [k for k in every if (either.number, k) not in self._excluded] or every

    @contextmanager
    def knowing(self, test: Value, holds: bool) -> Iterator[None]:
        count = len(self._excluded)
        while negation := test.made_by("invert"):
            test, holds = negation.inputs[0], not holds
        if test in self._answers:
            number, answers = self._answers[test]
            self._excluded += [(number, k) for k, answer in answers.items() if answer != holds]
        try:
            yield
        finally:
            del self._excluded[count:]


def narrowing() -> Narrowing:
    return current().part(Narrowing)
