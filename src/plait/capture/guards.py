"""Python source that checks whether a compiled program still applies, and gathers its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

LARGE = range(8, 2**31)
"""Sizes in this range need no special cases: short slices of them are not empty, and products fit 64 bits."""


SCALES = (2**15, 2**19)
"""Where the classes of the largest array or integer that varies begin."""


class Restart(Exception):
    """Capture again, because the sizes cannot all be taken to be large."""


@dataclass
class History:
    """The integers that earlier compiles of a function saw, by where they came from."""

    seen: dict[str, list[int]] = field(default_factory=dict)
    compiles: int = 0
    has_large_variant: bool = False

    def record(self, integers: dict[str, int]) -> None:
        self.compiles += 1
        for path, value in integers.items():
            self.seen.setdefault(path, []).append(value)

    @property
    def leaves_large_sizes(self) -> bool:
        """Whether code for small sizes should decline large ones: not if that would cost a fourth compile."""
        return self.has_large_variant or self.compiles < 2

    def has_varied(self, path: str, value: int) -> bool:
        return any(earlier != value for earlier in self.seen.get(path, ()))

    def signature(self, path: str, value: int) -> tuple[int, ...]:
        """Integers that have always been equal have the same signature, and share a symbol."""
        return (*self.seen[path], value)


@dataclass
class Guards:
    """Straight-line code over `function`, `args` and `kwargs`, in the order in which capture read things."""

    steps: list[tuple[str, str | None]] = field(default_factory=list)
    """An assignment, or a condition and what its failure means."""
    namespace: dict[str, Any] = field(default_factory=dict)
    _names: dict[Any, str] = field(default_factory=dict)

    def constant(self, value: Any) -> str:
        """A name for an object."""
        name = self._names.setdefault(id(value), f"k{len(self.namespace)}")
        self.namespace[name] = value
        return name

    def bind(self, expression: str) -> str:
        """A variable that holds the value of an expression."""
        if expression.isidentifier():
            return expression
        if expression not in self._names:
            self._names[expression] = f"v{len(self.steps)}"
            self.steps.append((f"{self._names[expression]} = {expression}", None))
        return self._names[expression]

    def require(self, condition: str, reason: str) -> None:
        if ("guard", condition) not in self._names:
            self._names["guard", condition] = reason
            self.steps.append((condition, reason))

    def source(self, body: Sequence[str]) -> str:
        """`run(function, args, kwargs)`, which gives `MISS` unless every guard holds."""
        checks = [code if reason is None else f"if not ({code}): return MISS" for code, reason in self.steps]
        lines = [
            "try:",
            *("    " + line for line in checks or ["pass"]),
            "except Exception: return MISS",
            *body,
        ]
        return "\n    ".join(["def run(function, args, kwargs):", *lines])

    def first_failure(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[int, str] | None:
        """How far this call gets through the guards, and why it stops."""
        variables = {**self.namespace, "function": function, "args": args, "kwargs": kwargs}
        for position, (code, reason) in enumerate(self.steps):
            try:
                if reason is None:
                    exec(code, variables)
                elif not eval(code, variables):
                    return position, reason
            except Exception:
                return position, next(
                    (why for _, why in self.steps[position:] if why), "something was deleted"
                )
        return None
