"""Statements that Python runs from inside a program whose frames it cannot run, as in a gradient.

An aside gets copies of the variables that it reads, and may change nothing that the program uses. What it
assigns stays in Python, for other asides, unless the variable holds a number or an array already.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import traceback
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from plait.capture.core import containers
from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError, kept, located
from plait.capture.core.forms import hold_by_value
from plait.capture.core.heap import DEAD, UNBOUND, Cell, Slot
from plait.capture.core.objects import Either, Foreign
from plait.capture.core.outside import surroundings
from plait.capture.core.rebuilding import Rebuilder
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array, Scalar, new_array, python_number
from plait.capture.library import float_errors, warning_filters
from plait.capture.library.library_calls import write_back_now
from plait.capture.library.purity import Conduct
from plait.capture.library.rehearsal import is_rehearsing
from plait.capture.library.stillness import Locks, Stillness
from plait.capture.library.undoing import note_effect
from plait.capture.python import sparse_entry
from plait.capture.python.exceptions import being_handled
from plait.capture.python.variables import assigned
from plait.ir.graph import OBJECT, Type, Value
from plait.ir.primitives import Callee

NAME = "a statement that Python runs"


class Box:
    """At run time, a variable that only asides use. Each call has its own."""

    def __init__(self, number: int) -> None:
        self.value: Any = UNBOUND
        self.locks = Locks()


@dataclass(eq=False)
class Boxed(Foreign):
    origin: CompileError
    """Why Python ran the statement that set it."""


class UsesAside(CompileError):
    origin: CompileError


def boxed_in(value: Any) -> Boxed | None:
    options = value.options if isinstance(value, Either) else [value]
    return next((x for x in options if isinstance(x, Boxed)), None)


def refuse_use(boxed: Boxed) -> NoReturn:
    error = UsesAside(boxed.cause, boxed.fix, builder().location)
    error.origin = boxed.origin
    raise error


class _Boxes(dict[Any, Boxed]):
    """One for each place that assigns, so that capturing a loop again finds the same."""

    def at(self, key: Any, origin: CompileError) -> Boxed:
        if key not in self:
            source = f"{surroundings().guards.constant(Box)}({len(self)})"
            self[key] = Boxed(source, origin.cause, origin.fix, origin)
        return self[key]


def _made_by_program(value: Any) -> list[Any]:
    return [x for x in containers.walk(value, containers.is_callers) if not containers.is_callers(x)]


def _require_like(name: str, new: Any, old: Any) -> Any:
    is_same = type(new) is type(old) and np.shape(new) == np.shape(old)
    if not is_same or np.result_type(new) != np.result_type(old):
        cause = f"Python runs this statement, and it gives `{name}` another type or shape"
        raise CompileError(cause, "use a new variable for it")
    return new


def _is_store(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store)


def _is_lost(node: ast.AST, given: dict[str, Any]) -> bool:
    """Whether it would change or keep a copy, or needs its class for a private name."""
    if isinstance(node, ast.Lambda | ast.GeneratorExp):
        return any(isinstance(x, ast.Name) and x.id in given for x in ast.walk(node))
    if isinstance(node, ast.Attribute) and node.attr.startswith("__") and not node.attr.endswith("__"):
        return True
    root = node.target if isinstance(node, ast.AugAssign) else node if _is_store(node) else None
    while isinstance(root, ast.Subscript | ast.Attribute):
        root = root.value
    return isinstance(root, ast.Name) and isinstance(given.get(root.id), Array | list | dict | set)


class _Copies:
    """Python may keep what it is given. If it gives numbers back, such a copy must not go out of date."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.slots: list[Slot] = []
        self.numbers_given: list[None] = []
        """An item for each aside that gives any. It is read at run time, when it is complete."""
        self.has_containers = False

    def note(self, given: list[Any], gives_numbers: bool) -> None:
        if gives_numbers and (self.slots or any(x.storage.written_in for x in self.arrays)):
            refuse(f"{NAME} gives numbers, and may read an old copy of something that has been changed")
        self.numbers_given += [None] * gives_numbers
        self.arrays += containers.arrays_in(given)
        self.slots += [slot for x in _made_by_program(given) for slot in containers.slots_of(x)]
        self.has_containers |= bool(self.slots)
        if self.numbers_given:
            current().heap.pinned.update(self.slots)
            self.slots = []
            for array in self.arrays:
                if array.storage.block not in builder().open_blocks():  # it goes on under another name
                    refuse(
                        f"{NAME} gives numbers, and may read an old copy of an array of a loop or a branch"
                    )
                hold_by_value(array)
            self.arrays = []


def _function(body: Sequence[ast.stmt], names: list[str], namespace: Any, file: str, name: str) -> Any:
    """Of the helpers and the variables. It gives the variables after the statements."""
    template = ast.parse("def f():\n if x is _unbound: del x\n return _locals()").body[0]
    assert isinstance(template, ast.FunctionDef)
    for node in ast.walk(template):
        ast.copy_location(node, body[0])
        if isinstance(node, ast.Name):
            node.id = node.id.replace("_", ".")
    unbinding, ending = template.body
    template.body = [copy.deepcopy(unbinding) for _ in names]
    for variable, statement in zip(names, template.body):
        for node in (x for x in ast.walk(statement) if isinstance(x, ast.Name) and x.id == "x"):
            node.id = variable
    template.body += [*body, ending]
    template.args.args = [ast.copy_location(ast.arg(x), body[0]) for x in (*_HELPERS, *names)]
    code = compile(ast.Module([template], []), file, "exec", dont_inherit=True).co_consts[0]
    return types.FunctionType(code.replace(co_name=name), namespace)


def _call_whole(function: Any, variables: dict[str, Any], targets: list[str]) -> dict[str, Any]:
    """If it raises, the program goes on with the old values of its `targets`."""
    try:
        return function(*_HELPERS.values(), *variables.values())
    except Exception as error:
        frames = (x for x, _ in traceback.walk_tb(error.__traceback__) if x.f_code is function.__code__)
        left = next(frames).f_locals
        if any(left.get(x, UNBOUND) is not variables.get(x, UNBOUND) for x in targets):
            cause = "Python runs this statement, and it raises after it has assigned to a variable"
            raise CompileError(cause, "make the assignment a statement of its own") from error
        raise


def _in_these_settings(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under the `with` statements around this point. It first takes the exception being handled, or None."""
    modes: dict[str, Any] = float_errors.modes() | (current().error_modes or {})

    def unchanging(*args: Any) -> Any:
        acting, filters = float_errors.acting(), [*warning_filters.in_force()]
        result = function(*args)
        has_new_error = any(x[0] == "error" and x not in filters for x in warning_filters.in_force())
        if has_new_error or acting != float_errors.acting():
            cause = "Python runs this statement, and it changes which errors or warnings are raised"
            raise CompileError(cause, "use `with np.errstate(...)` in code that compiles")
        return result

    def run(handled: BaseException | None, *args: Any) -> Any:
        with np.errstate(**modes) if modes else contextlib.nullcontext():
            if handled is None:
                return unchanging(*args)
            try:
                raise handled
            except BaseException:
                return unchanging(*args)

    return warning_filters.filtered(run, may_add_filters=True)


def run(
    body: Sequence[ast.stmt],
    origin: CompileError,
    cell_of: Callable[[str], Cell | None],
    namespace: dict[str, Any],
    file: str,
    live: Iterable[str],
) -> None:
    """`cell_of` finds any variable that is not global. Only those that are `live` may be read afterwards."""
    trace, location, outside = current(), builder().location, surroundings()
    names = dict.fromkeys(x.id for statement in body for x in ast.walk(statement) if isinstance(x, ast.Name))
    targets = {name: cell_of(name) for name in sorted(assigned(body))}
    if None in targets.values() or {"super", "locals", "vars", "eval", "exec"} & names.keys():
        refuse(origin.cause, origin.fix)
    given = {x: cell.value for x in (*names, *targets) if (cell := cell_of(x)) and cell.value is not DEAD}
    if any(_is_lost(x, given) for statement in body for x in ast.walk(statement)):
        refuse(origin.cause, origin.fix)
    numeric = [
        x for x in targets if x in live and (isinstance(given.get(x), Array) or ops.is_scalar(given.get(x)))
    ]
    boxes = {x: trace.part(_Boxes).at((*location.chain(), x), origin) for x in targets if x not in numeric}
    world = outside.object(trace.part(_Boxes).at(None, origin).source)
    rebuilder = Rebuilder(is_result=False)
    rebuilder.values.append(world)
    call = rebuilder.external("(function, args, kwargs)")
    gather = rebuilder.function(
        ", ".join([call, *map(rebuilder.expression, (given, boxes, being_handled()))])
    )
    call_whole = _in_these_settings(_call_whole)
    function = _function(body, list(given), namespace, file, location.function)
    classes, watched = frozenset(rebuilder.classes), [*targets] if builder().catcher else []
    # Capture cannot stop changes to a stored container, so no copy of one may stay where numbers come from.
    numbers_given = trace.part(_Copies).numbers_given if rebuilder.thaws else []
    trace.part(_Copies).note([*given.values()], any(not x.startswith(".") for x in numeric))
    trace.part(_Copies).has_containers |= bool(rebuilder.thaws)
    stillness, copied = Stillness(outside.guards, location), [x for x in given if boxed_in(given[x]) is None]

    def execute(*operands: Any) -> list[Any]:
        if is_rehearsing():
            return [gather(*map(kept, operands))[1][x] for x in numeric]
        arguments, old, places, handled = gather(*map(kept, operands))
        old = {name: x.value if isinstance(x, Box) else x for name, x in old.items()}
        note_effect(execute, Conduct.REPORTS, (), {})
        try:
            with stillness.kept(
                arguments, [old[x] for x in copied], classes, operands[0].locks, not numbers_given
            ):
                variables = call_whole(handled, function, old, watched)
                for name, box in places.items():
                    box.value = variables.get(name, UNBOUND)
                numbers = [variables.get(x) for x in numeric]
                variables.clear()  # or they would count as kept
            return [_require_like(x, number, old[x]) for x, number in zip(numeric, numbers)]
        except CompileError as error:
            raise located(error, location) from error.__cause__

    if trace.heap.changed_externals:
        write_back_now()
    outputs = [Value(Type(ops.dtype_of(given[x]), ops.extents_of(given[x]))) for x in numeric]
    trace.has_effects = True
    # What one aside is given, another may give back, and so may any object that it has.
    objects = tuple(k for k, x in enumerate(rebuilder.values) if x.type == OBJECT)
    callee = Callee(NAME, execute, has_effect=True, keeps=objects, encodes=True)
    with sparse_entry.watching(given, any(_is_store(x) for statement in body for x in ast.walk(statement))):
        builder().append("call", rebuilder.values, {"callee": callee}, outputs)
    new = dict[str, Any](boxes)
    for name, value in zip(numeric, outputs):
        old = given[name]
        new[name] = (
            new_array(value)
            if isinstance(old, Array)
            else (python_number if ops.is_weak(old) else Scalar)(value)
        )
        if isinstance(old, Array):
            new[name].storage.is_listed = True  # Python may have it under another name
    for name, cell in targets.items():
        assert cell is not None
        trace.heap.set(cell, new[name])


def finish_asides() -> None:
    """At the end of a program: no write may have gone to a copy that an aside kept."""
    if current().part(_Copies).has_containers:
        world = surroundings().object(current().part(_Boxes)[None].source)
        callee = Callee(NAME, lambda box: box.locks.require_unchanged() or (), has_effect=True)
        builder().append_unguarded("call", [world], {"callee": callee}, [])


def _require_item(iterator: Any, expected: Any = UNBOUND) -> None:
    """At run time: the next item is the one that compiled code has taken."""
    if not _is_equal(next(iterator, UNBOUND), expected):
        cause = "Python iterates over this, and its items are not those of its first argument"
        raise CompileError(cause, "loop over a range or an array")


def _is_equal(a: Any, b: Any) -> bool:
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_is_equal, a, b))
    return type(a) is type(b) and (a is b or np.asarray(a).tobytes() == np.asarray(b).tobytes())


def _abandon(stack: contextlib.ExitStack) -> None:
    """At run time: compiled code is raising an exception, which no manager can swallow."""
    error = RuntimeError("compiled code has raised an exception")
    with contextlib.suppress(RuntimeError):
        stack.__exit__(RuntimeError, error, None)


_HELPERS = {
    f".{x.__name__.lstrip('_')}": x
    for x in (_require_item, _abandon, bool, iter, locals, contextlib.ExitStack)
} | {".unbound": UNBOUND}
