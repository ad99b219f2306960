"""Python source that checks whether a compiled program still applies, and gathers its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

LARGE = range(8, 2**31)
"""Sizes in this range need no special cases: short slices of them are not empty, and products fit 64 bits."""

DISPATCH_FILE = "<plait dispatch>"
"""What tracebacks call the source of the guards."""

SCALES = (2**15, 2**19)
"""Where the classes of the largest array or integer that varies begin."""


Steps = list[tuple[str, Sequence[str]]]
"""Each is an assignment, or the arguments of `Guards.reject`."""


class Restart(BaseException):
    """Capture again, as the sizes cannot all be taken to be large. No handler on the way may take it."""


@dataclass
class History:
    """The integers that earlier compiles of a function saw, by where they came from."""

    seen: dict[str, list[int]] = field(default_factory=dict)
    compiles: int = 0
    has_large_variant: bool = False
    may_assume_large: bool = True
    """If not, no guard is added for the sake of speed alone."""
    divides_by_scale: bool = True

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

    def planned(self, path: str, value: int) -> int:
        """What to plan for, where an integer that varies has this value."""
        return value

    def has_any_strides(self, path: str) -> bool:
        return False

    def may_overlap(self, path: str) -> bool:
        """Whether to allow for its overlapping the others of which that is said."""
        return False


@dataclass
class Guards:
    """Straight-line code over `function`, `args` and `kwargs`, in the order in which capture read things."""

    steps: Steps = field(default_factory=list)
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
            self.steps.append((f"{self._names[expression]} = {expression}", ()))
        return self._names[expression]

    def bound(self, expression: str) -> str:
        """The variable that already holds it, or an empty string."""
        return self._names.get(expression, "")

    def require(self, condition: str, reason: str) -> None:
        self.reject(f"not ({condition})", [reason])

    def reject(self, fault: str, reasons: Sequence[str]) -> None:
        """The expression gives 0, or which of the reasons holds, counting from 1."""
        if ("guard", fault) not in self._names:
            self._names["guard", fault] = ""
            self.steps.append((fault, reasons))

    def source(self, body: Sequence[str]) -> str:
        """`run(function, args, kwargs)`, which gives `MISS` unless every guard holds."""
        checks = [f"if {code}: return MISS" if reasons else code for code, reasons in self.steps]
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
        variables = {"function": function, "args": args, "kwargs": kwargs}
        return first_failure(self.steps, self.namespace, variables)


def first_failure(steps: Steps, constants: dict[str, Any], given: dict[str, Any]) -> tuple[int, str] | None:
    """How far a call gets through the guards, and why it stops."""
    variables, passed = constants | given, 0
    for position, (code, reasons) in enumerate(steps):
        try:
            if not reasons:
                exec(code, variables)
            elif fault := eval(code, variables):
                return passed + fault - 1, reasons[fault - 1]
        except Exception:
            return passed, next((why[0] for _, why in steps[position:] if why), "something was deleted")
        passed += len(reasons) or 1
    return None
