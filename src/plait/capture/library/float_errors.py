"""`np.errstate` and `np.seterr`, where they ask for more than a warning.

Each NumPy call is then followed by a test for results that an error could have made, such as infinities. If
there are any, NumPy makes the same call on copies, and so decides whether it is an error and what to do.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from plait.capture.core import containers
from plait.capture.core.errors import Failure, NeedsUnrolling, Unsupported
from plait.capture.core.heap import Cell
from plait.capture.core.objects import Invocable
from plait.capture.core.outside import surroundings
from plait.capture.core.predication import Step
from plait.capture.core.rebuilding import Rebuilder
from plait.capture.core.table import implements
from plait.capture.core.trace import as_program, builder, current, emit_check, refuse
from plait.capture.core.tracers import Dated, Symbolic
from plait.capture.library.rehearsal import is_rehearsing
from plait.ir import dtypes
from plait.ir.graph import INDEX, Value, constant_of
from plait.ir.primitives import Callee

T = TypeVar("T")
_PASSIVE = ("ignore", "warn")
_KINDS = ("divide", "over", "under", "invalid")
_VARIES = "what NumPy does about floating-point errors depends on run-time control flow"
_USE_ERRSTATE = "use `with np.errstate(...)`"
_ERRORS = ("divide by zero", "overflow", "underflow", "invalid value")
_EXACT = (
    "where",
    "copy",
    "negative",
    "conjugate",
    "real",
    "imag",
    "complex",
    "maximum",
    "minimum",
    "fmax",
    "fmin",
)
_ARITHMETIC = ("add", "subtract", "multiply")


def _variable_of_modes() -> contextvars.ContextVar[Any]:
    """NumPy's modes belong to the context, and are all that `np.seterr` puts in an empty one."""
    (context := contextvars.Context()).run(np.seterr, all="ignore")
    (variable,) = context
    return variable


_MODES = _variable_of_modes()


def acting(modes: Mapping[str, Any] | None = None) -> dict[str, str]:
    return {kind: str(mode) for kind, mode in (modes or np.geterr()).items() if mode not in _PASSIVE}


class _Mode:
    def __set_name__(self, owner: type, kind: Any) -> None:
        self.kind = kind

    def __get__(self, *_: Any) -> Any:
        return dict(np.geterr())[self.kind]

    def __set__(self, _: Any, mode: Any) -> None:
        np.seterr(**{self.kind: mode})


class _Setting:
    """NumPy's modes as attributes, so that they are read and written back like the caller's variables."""

    divide, over, under, invalid = (_Mode() for _ in _KINDS)


@dataclass
class _Callers:
    """The modes outside any `np.errstate` of the program's."""

    acting: dict[str, str] = field(default_factory=dict)
    cells: dict[str, Cell] = field(default_factory=dict)
    """All of them, once the program has asked for them or set them."""


def _cells() -> dict[str, Cell]:
    callers = current().part(_Callers)
    if not callers.cells:
        outside, holder = surroundings(), _Setting()
        read = outside.guards.bind(f"{outside.guards.constant(np.geterr)}()")
        for kind in _KINDS:
            callers.cells[kind] = outside.setting(holder, kind, f"{read}[{kind!r}]", f"np.geterr()[{kind!r}]")
    return callers.cells


def _requested(function: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, str]:
    """The modes that a call of `np.seterr`, or the like, sets."""
    if any(isinstance(x, Symbolic) for x in (*args, *kwargs.values())):
        refuse(_VARIES, _USE_ERRSTATE, NeedsUnrolling)
    outcomes = []
    for start in _PASSIVE:
        with as_program(), np.errstate(all=start):  # type: ignore[arg-type]
            outcomes.append(function(*args, **kwargs))
    return {kind: mode for kind, mode in outcomes[0].items() if mode == outcomes[1][kind]}


def _after_seterr(*args: Any, **kwargs: Any) -> Any:
    np.seterr(*args, **kwargs)
    return np.geterr()


def _inside_errstate(**options: Any) -> Any:
    with np.errstate(**options):
        return np.geterr()


@implements(np.geterr)
def _geterr() -> dict[str, Any]:
    for cell in _cells().values():
        current().heap.note_use(cell)
    return {kind: cell.value for kind, cell in _cells().items()} | (current().error_modes or {})


@implements(np.seterr)
def _seterr(*args: Any, **kwargs: Any) -> dict[str, Any]:
    if current().error_modes is not None:
        refuse("`np.seterr` is called inside `np.errstate`", _USE_ERRSTATE, Unsupported)
    old = _geterr()
    for kind, mode in _requested(_after_seterr, *args, **kwargs).items():
        current().heap.set(_cells()[kind], mode)
    return old


def adopt_callers_modes() -> None:
    """`np.geterr` takes as long as a small call, so the guard first looks at the variable behind it."""
    callers, constant = current().part(_Callers), surroundings().guards.constant
    callers.acting = acting()
    is_same = f"{constant(_MODES.get)}() is {constant(_MODES.get())}"
    surroundings().guards.require(
        f"{is_same} or {constant(acting)}() == {callers.acting}", "np.errstate or np.seterr changed"
    )


def modes() -> dict[str, str]:
    """Those in force, but none in the code of a built-in rule, which the user did not ask for."""
    trace = current()
    if trace.rules_in_use and trace.rules_in_use[-1].is_builtin:
        return {}
    callers = trace.part(_Callers)
    if not (callers.cells or trace.error_modes):
        return callers.acting
    outer = {kind: cell.value for kind, cell in callers.cells.items()} or callers.acting
    found = outer | (trace.error_modes or {})
    if any(type(mode) is not str for mode in found.values()):
        refuse(_VARIES, _USE_ERRSTATE, NeedsUnrolling)
    return acting(found)


def in_force() -> tuple[Callable[[], Any], Callable[[Any], None]]:
    """For a call at run time: what sets the modes, and what takes its result to put them back.

    `np.errstate` takes longer than a small call, so the value that it gives NumPy's variable is kept.
    """
    wanted: dict[str, Any] = {"all": "ignore", **modes()}
    get, put = _MODES.get, _MODES.set
    known: tuple[Any, Any] = None, None

    def enter() -> Any:
        nonlocal known
        callers, ours = known
        if get() is not callers:
            callers = get()
            with np.errstate(**wanted):
                known = callers, (ours := get())
        return put(ours)

    return enter, _MODES.reset


class ErrorState(Dated):
    """What `np.errstate` gives."""

    def __init__(self, **options: Any) -> None:
        if "call" in options:
            refuse("`np.errstate(call=...)` is not supported", "set it outside the compiled function")
        self._modes, self._before = _requested(_inside_errstate, **options), current().error_modes

    def __call__(self, function: Any) -> None:
        refuse("`np.errstate` is applied to a function in compiled code", "use it in a `with` statement")

    def __enter__(self) -> None:
        self._before = current().error_modes
        current().error_modes = (self._before or {}) | self._modes

    def __exit__(self, *exception: Any) -> None:
        current().error_modes = self._before


def _doubt(step: Step) -> Value | None:
    """Where a primitive may have met an error."""
    b, (name, operands, result, _) = builder(), step
    given = operands[-1]
    if dtypes.is_inexact(result.dtype):
        if name in _EXACT:
            return None
        doubt = b.apply("invert", b.apply("isfinite", result))
        if "under" not in modes() or name in ("add", "subtract"):
            return doubt
        parts = [b.apply(x, result) for x in ("real", "imag")] if result.dtype.kind == "c" else [result]
        tiny = b.constant(
            np.finfo(dtypes.FLOAT32 if dtypes.is_bfloat16(parts[0].dtype) else parts[0].dtype).tiny,
            parts[0].dtype,
        )
        for part in parts:
            is_tiny = b.apply("less", b.apply("absolute", part), tiny)
            for x in operands[: 1 + (name == "multiply")] if name not in ("reduce", "scan", "matmul") else ():
                is_tiny = b.apply("bitwise_and", is_tiny, b.cast(x, dtypes.BOOL))
            doubt = b.apply("bitwise_or", doubt, is_tiny)
        return doubt
    if result.dtype.kind not in "iu":
        return None
    if name == "cast" and dtypes.is_inexact(given.dtype):
        return b.apply(
            "not_equal", b.cast(result, dtypes.FLOAT64), b.apply("trunc", b.cast(given, dtypes.FLOAT64))
        )
    if name in ("floor_divide", "remainder", "fmod"):
        return b.apply("less_equal", given, b.constant(0, given.dtype))
    if name in (*_ARITHMETIC, "negative", "absolute") and not result.shape:  # only scalars report it
        roughly = b.apply(name, *(b.cast(x, dtypes.FLOAT64) for x in operands))
        return b.apply("not_equal", roughly, b.cast(result, dtypes.FLOAT64))
    return None


def _doubts(steps: Sequence[Step]) -> Value:
    b, found = builder(), []
    for step in steps:
        if step.block is not b.block:
            return b.constant(True)
        if (doubt := _doubt(step)) is not None:
            found.append(b.reduce(doubt, "bitwise_or", range(len(doubt.shape))))
    return functools.reduce(functools.partial(b.apply, "bitwise_or"), found, b.constant(False))


def _ask(function: Any, acting: dict[str, Any], args: Any, kwargs: Any) -> list[int]:
    """The position of the error that NumPy raises, counting from 1."""
    acting = {kind: mode for kind, mode in acting.items() if mode == "raise" or not is_rehearsing()}
    try:
        with np.errstate(all="ignore", **acting):
            function(*args, **kwargs)
    except FloatingPointError as error:
        return [next((k for k, kind in enumerate(_ERRORS, 1) if kind in str(error)), len(_ERRORS))]
    return [0]


def _has_function(value: Any) -> bool:
    split = None if isinstance(value, Symbolic) else containers.decompose(value)
    return any(map(_has_function, split[1])) if split else isinstance(value, Invocable)


def watched(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], T]) -> T:
    """`run()`, which does what NumPy's `function` does with these arguments."""
    b, acting = builder(), modes()
    if (
        not acting or b.steps is not None or _has_function((args, kwargs))
    ):  # such a function is watched itself
        return run()
    rebuilder, name = Rebuilder(is_result=False), getattr(function, "__name__", "a call")
    for variable in map(rebuilder.expression, containers.arrays_in((args, kwargs))):
        rebuilder.lines.append(f"{variable} = {variable}.copy('K')")
    given = ", ".join(
        [rebuilder.constant(function), repr(acting), *map(rebuilder.expression, (args, kwargs))]
    )
    with b.noting_steps() as steps:
        result = run()
    doubt = _doubts(steps)
    if constant_of(doubt) is not None and not constant_of(doubt):
        return result
    has_effect = set(acting.values()) != {"raise"}
    callee = Callee(name, rebuilder.function(f"{rebuilder.constant(_ask)}({given})"), has_effect=has_effect)
    (error,) = b.branch(
        doubt,
        lambda: b.append_unguarded("call", rebuilder.values, {"callee": callee}, [Value(INDEX)]).outputs,
        lambda: [b.size(0)],
    )
    failure = Failure(
        lambda k: FloatingPointError(f"{_ERRORS[k - 1]} encountered in {name}"),
        b.location,
        kind=FloatingPointError,
    )
    emit_check(b.apply("equal", error, b.size(0)), failure, error)
    return result
