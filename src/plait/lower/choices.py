"""Proves that two names for buffers that a loop only exchanges, as in `u, v = v, u`, are never one buffer.

The numbers that choose them take few values, so all the ways in which they can go together are tried.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Value, constant_of

_MOST_STATES = 256
State = dict[Value, Any]
"""What is known on one way through the program. A chosen buffer stands for the buffer that it is."""


class _TooMany(Exception):
    pass


def _given(values: Sequence[Value], state: State) -> tuple[Any, ...]:
    return tuple(state.get(x, constant_of(x)) for x in values)


class Choices:
    def __init__(self, program: Block) -> None:
        self._alike: set[tuple[Value, Value]] = set()
        self._is_known = True
        self._needed = {op.output for op in program.walk() if op.name == "choose"}

        while self._needed and self._add_sources(program):
            pass
        try:
            self._run(program, [{}] if self._needed else [])
        except _TooMany:
            self._is_known = False

    def _add_sources(self, program: Block) -> bool:
        count = len(self._needed)
        for op in reversed(list(program.walk())):
            rows = [op.outputs, *(x.results for x in op.blocks)]
            rows += [op.inputs, op.blocks[0].params] if op.name == "loop" else []
            for passed in zip(*rows) if op.blocks else [(*op.outputs, *op.inputs)] * _is_followed(op):
                if not self._needed.isdisjoint(passed if op.blocks else op.outputs):
                    self._needed.update(x for x in passed if not x.is_buffer and constant_of(x) is None)
        return len(self._needed) > count

    def _run(self, block: Block, states: list[State]) -> list[State]:
        for op in block.ops if states else ():
            if op.blocks or not self._needed.isdisjoint(op.outputs):
                states = [new for state in states for new in self._after(op, state)]
            if len(states) > _MOST_STATES:
                raise _TooMany
        return states

    def _outcomes(self, block: Block, state: State, receivers: list[Value]) -> set[tuple[Any, ...]]:
        ends = (_given(block.results, x) for x in self._run(block, [state]))
        return {tuple(x if y in self._needed else None for x, y in zip(end, receivers)) for end in ends}

    def _after(self, op: Op, state: State) -> Iterator[State]:
        given = _given(op.inputs, state)
        outcomes: set[tuple[Any, ...]] = {(None,) * len(op.outputs)}
        if op.name == "if":
            outcomes = set().union(*(self._outcomes(x, state, op.outputs) for x in op.blocks))
        elif op.name == "loop":
            (body,) = op.blocks
            # First comes whether it goes on, which becomes the number of the iteration. That is never known.
            reached = [(None, *(x if y in self._needed else None for x, y in zip(given[1:], op.outputs[1:])))]
            for carries in reached:
                ends = self._outcomes(body, state | dict(zip(body.params, carries)), op.outputs)
                reached += {(None, *x[1:]) for x in ends}.difference(reached)
                if len(reached) > _MOST_STATES:
                    raise _TooMany
            outcomes = set(reached)
        elif op.name == "choose":
            outcomes = {(x,) for x in (op.inputs[1:] if given[0] is None else [op.inputs[1 + given[0]]])}
            for (chosen,) in outcomes:
                self._alike.update((op.output, x) for x, other in state.items() if other is chosen)
        elif op.name == "where":
            outcomes = {(x,) for x in (given[1:] if given[0] is None else [given[1 if given[0] else 2]])}
        elif _is_followed(op) and all(x is not None for x in given):
            outcomes = {(ELEMENTWISE[op.name].evaluate(*given),)}
        return (state | dict(zip(op.outputs, x)) for x in outcomes)

    def are_apart(self, first: Value, second: Value) -> bool:
        """For two that are in use at one point of the program."""
        one, other = first.made_by("choose"), second.made_by("choose")
        if not self._is_known or one is None or other is None or one is other:
            return False
        is_alike = (first, second) in self._alike or (second, first) in self._alike
        return not is_alike and set(one.inputs[1:]) == set(other.inputs[1:])


def _is_followed(op: Op) -> bool:
    return op.name in ("choose", "where", "equal")
