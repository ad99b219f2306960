"""The arguments of a call of a function that has rules, and which parameter of a rule each one is."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from plait.capture.core.heap import UNBOUND
from plait.capture.core.objects import Function
from plait.capture.core.registry import VARIADIC, Rule, name_of, parameters_of
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Tracer
from plait.capture.python import trees
from plait.ir.graph import Value

Key = int | str
"""An argument, by its position or its keyword."""


def is_traced(value: Any) -> bool:
    return isinstance(value, Tracer)


class BoundCall:
    result: Any
    written: list[int]
    """Which of the arguments' leaves the body writes."""
    unknown: list[tuple[int, int]]
    """The results and axes whose extents are found inside the body."""

    def __init__(
        self,
        function: Any,
        original: Any,
        rules: Sequence[Rule],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ):
        self.function, self.original, self.rules, self.name = function, original, rules, name_of(original)
        self.location, self.chain = builder().location, current().rules_in_use
        self.names = [p.name for p in parameters_of(original) or () if p.kind not in VARIADIC]
        if isinstance(function, Function):
            own = inspect.signature(original, follow_wrapped=False).parameters.values()
            omitted = [p.name for k, p in enumerate(own) if k >= len(args) or p.kind is p.KEYWORD_ONLY]
            defaults = {name: function.default(name) for name in omitted if name not in kwargs}
            kwargs = kwargs | {name: value for name, value in defaults.items() if value is not UNBOUND}
        given: dict[Key, Any] = dict([*enumerate(args), *kwargs.items()])
        self.arguments = {key: trees.flatten(x, is_traced) for key, x in given.items()}
        self.with_floats = {key for key, x in given.items() if trees.flatten(x).leaves()}
        """A list among the arguments may have changed by the time that a rule is chosen."""
        self.changes_objects = self.is_opaque = False

    def copies(self, values: Sequence[Value]) -> dict[Key, Any]:
        supply = iter(values)
        return {
            key: tree.holding([next(supply) for _ in tree.leaves()]) for key, tree in self.arguments.items()
        }

    @staticmethod
    def traced_leaves(copies: dict[Key, Any]) -> list[Any]:
        return trees.flatten(tuple(copies.values()), is_traced).leaves()

    def positions(self, rule: Rule) -> dict[Key, int] | None:
        """Which of the rule's parameters each argument is; None if it does not take them all."""
        kinds = {parameter.kind for parameter in rule.parameters}
        names = [parameter.name for parameter in rule.parameters if parameter.kind not in VARIADIC]
        places: dict[Key, int] = {name: k for k, name in enumerate(names)}
        # A rule may have its own names for the parameters.
        places |= {
            theirs: k for k, (theirs, ours) in enumerate(zip(self.names, names)) if ours not in self.names
        }
        positions: dict[Key, int] = {}
        for key in self.arguments:
            if isinstance(key, int) and (key < len(names) or inspect.Parameter.VAR_POSITIONAL in kinds):
                positions[key] = key
            elif key in places:
                positions[key] = places[key]
            elif isinstance(key, str) and inspect.Parameter.VAR_KEYWORD in kinds:
                known = key in self.names and self.names.index(key) >= len(names)
                positions[key] = self.names.index(key) if known else len(self.names + names) + len(positions)
            else:
                return None
        return positions

    def in_order(self, rule: Rule) -> list[Key]:
        positions = self.positions(rule) or {}
        return sorted(positions, key=positions.__getitem__)

    def covered(self, rule: Rule) -> list[Key]:
        """The arguments that a rule differentiates, in its order."""
        if rule.wrt is None:
            return [key for key in self.in_order(rule) if key in self.with_floats]
        positions = self.positions(rule) or {}
        return [key for key in self.in_order(rule) if positions[key] in rule.wrt]
