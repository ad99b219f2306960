"""Cuts a captured call loose from this process: what it reads from outside is read now, once."""

from __future__ import annotations

import ast
import enum
import re
from typing import Any

import numpy as np

from plait.api.exporting import classes
from plait.api.exporting.restoring import GLOBAL_GENERATORS
from plait.capture.core import libraries
from plait.capture.core.errors import CompileError
from plait.capture.core.guards import Guards
from plait.capture.core.mirrors import Mirror
from plait.capture.library import sampling
from plait.capture.program import Captured
from plait.ir import dtypes, primitives, sizes
from plait.ir.graph import Block, Location, Op

NEVER = "True"
"""A guard that no call passes."""
_OWN_ROLES = ("rare", "pause", "interrupt", "write back")
_DRAWING = ("numpy.random.", "random.", "Generator.", "RandomState.", "Random.")
_IDENTITY = re.compile(r"(?<=\()(type\(\w+\)|\w+) is (k\d+)(?=\)$)")
_DATA = (int, float, complex, str, bytes, set, frozenset, enum.Enum, np.dtype, np.generic, np.ndarray)
_PART = re.compile(r"^part \d+ of ")
"""Starts the paths of the arrays that a large container travels as."""


def _names(code: str) -> set[str]:
    return {x.id for x in ast.walk(ast.parse(code)) if isinstance(x, ast.Name)}


def _derived(guards: Guards, roots: set[str]) -> set[str]:
    """Those, and the variables in the guards that depend on them."""
    found = set(roots)
    for code, reasons in guards.steps:
        if not reasons and _names(code) & found:
            found.add(code.partition(" = ")[0])
    return found


def from_arguments(captured: Captured) -> set[str]:
    return _derived(captured.outside.guards, {"args", "kwargs"})


def frozen(captured: Captured, function: Any) -> Guards:
    """The guards on the arguments alone. The variables of the others have become constants."""
    guards, varying = captured.outside.guards, from_arguments(captured)
    kept = Guards(namespace={**guards.namespace, "function": function, "div": sizes.floor_divide})

    def by_name(test: re.Match[str]) -> str:
        """Any class of this name will do. Its methods are compiled in, and its objects are read as data."""
        subject, value = test[1], guards.namespace[test[2]]
        if isinstance(value, enum.Enum) and classes.is_users(type(value)):
            return f"(type({subject}).__name__, {subject}.name) == {type(value).__name__, value.name}"
        if not (subject.startswith("type(") and classes.is_users(value)):
            return test[0]
        fields = f" and {subject}._fields == {value._fields}" if hasattr(value, "_fields") else ""
        return f"({subject}.__name__ == {value.__name__!r}{fields})"

    for code, reasons in guards.steps:
        if _names(code) & varying:
            kept.steps.append((_IDENTITY.sub(by_name, code), reasons))
        elif not reasons:
            exec(code, kept.namespace)
        elif eval(code, kept.namespace):  # a plan goes by names, and a global may have an argument's
            kept.steps.append((NEVER, reasons))
    return kept


def _label(captured: Captured, name: str) -> str:
    return _PART.sub("", captured.outside.paths.get(name, "")).removeprefix("the function.")


def outside_values(captured: Captured) -> dict[str, Any]:
    """The user's numbers, strings, arrays and large containers, by how the user would name them."""
    outside = captured.outside
    modules = {
        name
        for name, x in outside.guards.namespace.items()
        if type(x) is dict and libraries.is_library(str(x.get("__name__")).partition(".")[0])
    }
    others = _derived(outside.guards, modules) | from_arguments(captured)
    own = {name: x for name, x in outside.originals.items() if name in outside.paths and name not in others}
    whole = {_label(captured, name) for name in own if _PART.match(outside.paths[name])}
    return {
        label: value
        for name, value in own.items()
        if not _PART.match(outside.paths[name])
        and ((label := _label(captured, name)) in whole or isinstance(value, _DATA))
    }


def drop_unread(captured: Captured, graph: Block) -> set[str]:
    """Gives the expressions for the inputs that it has removed.

    Capture takes every item of a dict, and a whole array for its length. Those may be private.
    """
    outside, varying = captured.outside, from_arguments(captured)
    used = {*Block([], graph.ops, graph.results).free_values()}
    inputs = dict(zip(graph.params, outside.inputs, strict=True))
    data = (x for x in inputs if x not in used and (x.shape or dtypes.is_inexact(x.dtype)))
    dropped = {inputs.pop(x) for x in [*data] if not _names(inputs[x]) & varying}
    graph.params, outside.inputs = [*inputs], [*inputs.values()]
    return dropped


def labels_in(captured: Captured, *sources: str) -> set[str]:
    """Those of the outside values that they name, or whose converted copies they name."""
    outside, names = captured.outside, {name for source in sources for name in _names(source)}
    for code, reasons in reversed(outside.guards.steps):
        if not reasons and (name := code.partition(" = ")[0]) in names and name not in outside.paths:
            names |= _names(code)
    return {_label(captured, name) for name in names}


def _needs_python(op: Op) -> bool:
    """A call of NumPy does not count, and nor does what Plait adds to raise errors or to hear Ctrl-C."""
    callee = op.attrs["callee"]
    if callee.address:
        return callee.address not in sampling.LOCATORS
    is_a_draw = callee.generators or callee.name.startswith(_DRAWING)
    return bool(callee.has_effect and callee.role not in _OWN_ROLES and not is_a_draw)


def require_closed(captured: Captured, function: Any, home: Location) -> None:
    """Raises unless it runs without the user's Python, and changes nothing but its arguments."""
    graph, outside = captured.graph, captured.outside
    if graph is None:
        raise captured.error or AssertionError
    if outside.device or outside.sharding:
        raise CompileError("only code for one CPU can be exported", "use ndarrays", home)
    calls = [op for op in graph.walk() if op.name == "call"]
    if op := next((x for x in calls if _needs_python(x) and x.attrs["callee"].name), None):
        raise refusal(op.location, f"Python, to call `{op.location.operation or op.attrs['callee'].name}`")
    if captured.has_stubs:
        op = [x for x in calls if x.attrs["callee"].may_raise][-1]
        raise refusal(op.location, f"to try `{op.attrs['callee'].name}` on real data")
    varying, constants = from_arguments(captured), frozen(captured, function).namespace
    fix = "pass it as an argument, as an exported function's outside values are fixed"
    for storage in outside.written:
        name, path, _ = storage.argument or ("", "", False)
        if name not in varying:
            regions = storage.contents.regions
            writes = (
                x for x in graph.walk() if any(y.regions & regions for y in primitives.written_buffers(x))
            )
            raise CompileError(f"{path} is changed", fix, next((x.location for x in writes), home))
    for name, value in constants.items():
        has_state = libraries.is_stateful(value) and all(value is not x() for x in GLOBAL_GENERATORS)
        if isinstance(value, Mirror) or (has_state and name in outside.objects):
            raise CompileError(f"{outside.paths.get(name, 'an object')} is changed", fix, home)


def refusal(location: Location, need: str, fix: str = "move it out of the exported function") -> CompileError:
    return CompileError(f"this cannot be exported, as it needs {need}", fix, location)
