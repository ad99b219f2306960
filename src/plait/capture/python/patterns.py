"""The patterns of `match` statements."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from plait.capture.core import control, lists
from plait.capture.core.arena import Container
from plait.capture.core.long_tuples import LongTuple
from plait.capture.core.objects import Instance
from plait.capture.core.trace import current, refuse
from plait.capture.python import attributes, container_objects, operations, protocols
from plait.capture.python.expressions import Expressions
from plait.capture.python.identity import identical

_MATCH_THEMSELVES = (bool, int, float, str, bytes, tuple, list, dict, set, frozenset)


def _all(tests: Iterable[Callable[[], Any]]) -> Any:
    holds: Any = True
    for test in tests:
        holds = control.branch(holds, test, lambda: False)
    return holds


def matches(scope: Expressions, pattern: ast.pattern, subject: Any) -> Any:
    """A bool, or a traced one. It binds the pattern's names."""
    return control.on_each_option(functools.partial(_matches, scope, pattern), subject)


def _each(scope: Expressions, patterns: Iterable[ast.pattern], subjects: Iterable[Any]) -> Any:
    return _all(functools.partial(matches, scope, *pair) for pair in zip(patterns, subjects))


def _matches(scope: Expressions, pattern: ast.pattern, subject: Any) -> Any:
    if isinstance(pattern, ast.MatchSequence):
        subject = container_objects.contents(subject)
    match pattern:
        case ast.MatchValue():
            return protocols.truth(operations.binary("eq", subject, scope.evaluate(pattern.value)))
        case ast.MatchSingleton():
            return identical(subject, pattern.value)
        case ast.MatchOr():
            holds: Any = False
            for option in pattern.patterns:
                holds = control.branch(
                    holds, lambda: True, functools.partial(matches, scope, option, subject)
                )
            return holds
        case ast.MatchAs() | ast.MatchStar():
            inner = getattr(pattern, "pattern", None)
            holds = inner is None or matches(scope, inner, subject)
            if pattern.name is not None and holds is not False:
                current().heap.set(scope.variable(pattern.name), subject)
            return holds
        case ast.MatchSequence() if not isinstance(subject, range | lists.Range) and not lists.growing(
            subject
        ):
            return _matches_sequence(scope, pattern.patterns, protocols.usable(subject))
        case ast.MatchClass():
            return _matches_class(scope, pattern, subject)
    refuse(f"the pattern `{ast.unparse(pattern)}` is not supported here", "use `if`")


def _matches_sequence(scope: Expressions, patterns: list[ast.pattern], subject: Any) -> Any:
    if isinstance(subject, Instance) and issubclass(subject._class, Sequence):
        refuse("a sequence pattern is matched against an object")
    if isinstance(subject, Container | LongTuple) and issubclass(protocols.type_of(subject), Sequence):
        refuse("a sequence pattern is matched against a sequence of run-time length", "use `if`")
    if not isinstance(subject, tuple | list):
        return False
    items: list[Any] = list(subject)
    star = next((k for k, pattern in enumerate(patterns) if isinstance(pattern, ast.MatchStar)), None)
    if star is not None and (spare := len(items) - len(patterns) + 1) >= 0:
        items[star : star + spare] = [items[star : star + spare]]
    return len(items) == len(patterns) and _each(scope, patterns, items)


def _matches_class(scope: Expressions, pattern: ast.MatchClass, subject: Any) -> Any:
    cls = scope.evaluate(pattern.cls)
    is_instance = current().language.call(isinstance, (subject, cls), {})
    if is_instance is False:
        return False
    if cls in _MATCH_THEMSELVES:
        parts = [subject] * len(pattern.patterns)
    else:
        names = getattr(cls, "__match_args__", ())
        parts = [attributes.get_attribute(subject, names[k]) for k in range(len(pattern.patterns))]
    parts += [attributes.get_attribute(subject, name) for name in pattern.kwd_attrs]
    return _all([lambda: is_instance, lambda: _each(scope, pattern.patterns + pattern.kwd_patterns, parts)])
