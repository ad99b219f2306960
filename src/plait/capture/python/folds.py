"""The functions that make one value of an iterable: `reduce`, `sum`, `any`, `max` and their like."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.heap import UNBOUND, Cell
from plait.capture.core.table import implements, invoke
from plait.capture.core.trace import builder, current, fail, require
from plait.capture.core.tracers import Int, integer
from plait.capture.python import (
    iteration,
    subscripts,
    summing,
)
from plait.capture.python.iteration import Indexed, Producer, for_each, indexed
from plait.capture.python.iterator_functions import with_keys
from plait.capture.python.operations import binary
from plait.capture.python.protocols import truth
from plait.capture.python.stored.making import in_any_order
from plait.ir import sizes


def _fold(iterable: Any, step: Callable[[Any, Any], Any], start: Any, empty: Exception | None = None) -> Any:
    """`functools.reduce`, where an UNBOUND start stands for the first item."""
    if start is UNBOUND and not isinstance(iterable, Producer | iteration.Cursor):
        items = indexed(iterable)
        require(builder().compare("less", 0, items.length), lambda: copy.copy(empty or ValueError()))
        start, iterable = (
            items.item(0),
            Indexed(items.length - 1, lambda k: items.item(k + 1), items.unrolled),
        )
    total = Cell("a running result", start)

    def combine(so_far: Any, item: Any) -> Any:
        return item if so_far is UNBOUND else step(so_far, item)

    def consume(item: Any) -> bool:
        current().heap.set(total, control.on_each_option(combine, total.value, item))
        return True

    for_each(iterable, consume, [total])
    return control.on_each_option(lambda x: fail(empty or ValueError()) if x is UNBOUND else x, total.value)


@implements(functools.reduce)
def _reduce(function: Any, iterable: Any, initial: Any = UNBOUND) -> Any:
    empty = TypeError("reduce() of empty iterable with no initial value")
    return _fold(iterable, lambda a, b: current().language.call(function, (a, b), {}), initial, empty)


implements(sum)(lambda iterable, /, start=0: summing.add_up(_fold, iterable, start))
implements(math.prod)(
    lambda iterable, /, *, start=1: _fold(iterable, functools.partial(binary, "mul"), start)
)


def _search(wanted: bool, iterable: Any) -> Any:
    found = Cell("whether it was found", False)

    def look(item: Any) -> Any:
        current().heap.set(found, truth(item) if wanted else control.negate(truth(item)))
        return control.negate(found.value)

    for_each(iterable, look, [found])
    return found.value if wanted else control.negate(found.value)


implements(any)(functools.partial(_search, True))
implements(all)(functools.partial(_search, False))


def _extreme(name: str, *args: Any, key: Any = None, default: Any = UNBOUND) -> Any:
    """Python keeps the first of equal items, and does not treat NaN specially."""

    def better(best: Any, item: Any) -> Any:
        if all(type(x) in (int, Int) and not getattr(x, "origins", None) for x in (best, item)):
            choose = sizes.maximum if name == "gt" else sizes.minimum
            return integer(choose(ops.to_size(best), ops.to_size(item)))
        scores = (item, best) if key is None else (item[0], best[0])
        # Of two numbers the result is continuous, which the rules of solvers read from this name.
        label = f"builtins.{'max' if name == 'gt' else 'min'}" if key is None and ops.is_scalar(item) else ""
        is_better = invoke(binary, (name, *scores), {}, label)
        return control.branch(truth(is_better), lambda: item, lambda: best)

    items = (args[0] if key else in_any_order(args[0])) if len(args) == 1 else args
    if key is not None:
        items = with_keys(key, items)

    def found(candidates: Any) -> Any:
        best = _fold(candidates, better, UNBOUND, ValueError("iterable argument is empty"))
        return best if key is None else subscripts.get_item(best, 1)

    if default is UNBOUND:
        return found(items)
    items = iteration.collect(items)
    return control.branch(truth(items), lambda: found(items), lambda: default)


implements(max)(functools.partial(_extreme, "gt"))
implements(min)(functools.partial(_extreme, "lt"))
