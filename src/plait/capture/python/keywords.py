"""The keyword arguments that `**` makes of a dict that is built at run time."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.arena import Stored
from plait.capture.core.heap import UNBOUND
from plait.capture.core.objects import Function, Partial
from plait.capture.core.trace import assume
from plait.capture.python.source import definition_of
from plait.capture.python.stored.items import thawed
from plait.capture.python.stored.tables import StoredTable

_CAUSE = "a dict that is given with `**` lacks a key that it may have, or has its keys in another order"


def _open_parameters(function: Any, count: int, taken: Collection[str]) -> dict[str, Any]:
    """Those of a function of the user's that have no argument yet, each with a reader of its default."""
    if isinstance(function, Partial) and type(function) is Partial:
        return _open_parameters(function.func, count + len(function.args), [*taken, *function.keywords])
    node = isinstance(function, Function) and (function.node or definition_of(function.original))
    if not node:
        return {}
    named = [*node.args.args[max(count - len(node.args.posonlyargs), 0) :], *node.args.kwonlyargs]
    return {x.arg: functools.partial(function.default, x.arg) for x in named if x.arg not in taken}


def spread(table: Stored, function: Any, count: int, taken: Collection[str]) -> dict[str, Any]:
    """A key that may be absent stands for its parameter's default. Any other must turn out to be there."""
    if not isinstance(table, StoredTable) or not issubclass(table.python_type, dict):
        table._refuse()
    form = table._column("key").form
    keys: list[Any] = [getattr(x, "value", None) for x in getattr(form, "options", [form] if form else [])]
    if not all(type(key) is str for key in keys):
        table._refuse()
    parameters, found, last = _open_parameters(function, count, taken), dict[str, Any](), -1
    for key in keys:
        place, default = table.do_find(key), parameters[key]() if key in parameters else UNBOUND
        item = functools.partial(table.do_value_at, place)
        if default is UNBOUND:
            assume(ops.value_of(place > (-1 if key in parameters else last)), _CAUSE, "name the arguments")
            last, found[key] = last if key in parameters else place, thawed(item())
        else:
            found[key] = control.branch(place >= 0, lambda: thawed(item()), lambda: default)  # noqa: B023
    return found
