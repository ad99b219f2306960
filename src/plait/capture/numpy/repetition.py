"""Whether a call is made often enough to repay compiling it, where compiling it changes its rounding.

Every variant of a function must answer alike, though one may unroll a loop that another keeps: a single
iteration, a first iteration with other types, or a short loop that builds a list.
"""

from __future__ import annotations

import ast
import functools
import linecache
from collections import Counter
from typing import Any

from plait.capture.core import degenerate
from plait.capture.core.trace import builder, current
from plait.capture.numpy.ufuncs import apply
from plait.ir.graph import Block, Value
from plait.ir.sizes import Size

_LONGEST_UNROLLED = 32  # of the loops that build lists
_MOST_COPIES = 16
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class _RepeatedPlaces(set[tuple[tuple[str, int], ...]]):
    """A loop is captured before its first iteration is peeled off, so that iteration finds its calls here."""


class _Copies(Counter[Any]):
    """How often each line has been captured in one loop's body, as by an inner loop over Python objects."""


def exceeds(size: Size, limit: int) -> Value:
    b = builder()
    return b.constant(False) if degenerate.is_at_most(size, limit) else b.compare("less", limit, size)


@functools.lru_cache(16)
def _looping_lines(text: str) -> tuple[set[int], set[int]]:
    """Those of `for` and `while` statements, and those of comprehensions."""
    statements, comprehensions = set[int](), set[int]()
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return statements, comprehensions
    for node in ast.walk(tree):
        if isinstance(node, (ast.For, ast.While, *_COMPREHENSIONS)):
            lines = statements if isinstance(node, ast.stmt) else comprehensions
            lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return statements, comprehensions


def _is_under_statements_only(places: tuple[tuple[str, int], ...]) -> bool:
    found = [(line, *_looping_lines("".join(linecache.getlines(file)))) for file, line in places]
    return any(line in x for line, x, _ in found) and not any(line in x for line, _, x in found)


def _iterations(body: Block) -> Size:
    """The body of `vmap` has no counter, and is never unrolled."""
    last = body.params[0].upper
    return _LONGEST_UNROLLED + 1 if last is None else last + 1


def is_repeated() -> Value:
    """Whether the call that is being captured is in a loop that counts."""
    trace, b = current(), builder()
    known, copies = trace.part(_RepeatedPlaces), trace.part(_Copies)
    places, bodies = tuple((x.file, x.line) for x in b.location.chain()), b.loops_since(b.program)
    if not bodies and places not in known:
        return b.constant(False)
    counts, is_in_statements = list(map(_iterations, bodies)), _is_under_statements_only(places)
    key = places, *bodies[-1:], *map(id, trace.rules_in_use)
    copies[key] += 1
    if copies[key] > (_MOST_COPIES if is_in_statements else 2 * _LONGEST_UNROLLED):
        return b.constant(False)  # compiling them all would take too long
    if is_in_statements:
        if not all(degenerate.is_at_most(count, 1) for count in counts):
            known.add(places)
        return b.constant(places in known)
    are_long = (exceeds(count, _LONGEST_UNROLLED) for count in counts)
    return functools.reduce(functools.partial(apply, "bitwise_or"), are_long, b.constant(False))
