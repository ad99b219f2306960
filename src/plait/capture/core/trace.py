"""The state of the capture in progress, and the ways in which captured code can fail."""

from __future__ import annotations

import contextvars
import math
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

from plait.capture.core.budget import Budget
from plait.capture.core.errors import (
    DEFAULT_FIX,
    CompileError,
    Failure,
    LeftCompiledRange,
    NeedsUnrolling,
    Raised,
    copier,
    from_operands,
)
from plait.capture.core.heap import Heap, Slot
from plait.capture.core.predication import PredicatingBuilder
from plait.capture.core.upward import Caller, Language, Peeking
from plait.ir.graph import Block, Location, Value, constant_of
from plait.ir.primitives import Callee
from plait.ir.sizes import Size

T = TypeVar("T")
UNROLL_LIMIT = 4096
_PLUMBING = ("plait.", "numpy.", "keras_plait.", "keras.src.ops.", "keras.src.backend.")
_current: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("plait_trace", default=None)


class Trace:
    def __init__(self, language: Language, outside: Caller, peeker: Peeking | None) -> None:
        self.language, self.outside, self.peeker = language, outside, peeker
        self.builder, self.heap = PredicatingBuilder(), Heap(_refuse_change)
        self.budget = Budget()
        self.unrolled = 0
        self.recursive_calls = 0
        self.grows_lists = True
        """Whether a list may have a run-time length. If not, the loops that build lists are unrolled."""
        self.may_roll, self.has_rolled = True, False
        """Whether a short loop with a long body stays a loop, and whether one has."""
        self.expressions_worth_unrolling = math.inf
        self.worth_unrolling = UNROLL_LIMIT
        """Beyond this many iterations, it is better to start again and store some containers."""
        self.expression: Any = None
        """The node that is being evaluated."""
        self.notes: list[tuple[str, Location]] = []
        """What `explain` should say about some lines."""
        self.list_stores: dict[Any, list[Value]] = {}
        self.differentiating = 0
        """How many differentiations enclose this point. Inside one, calls that have rules are marked."""
        self.differentiations = 0
        """How many have been captured so far."""
        self.rules_in_use: tuple[Any, ...] = ()
        self.error_modes: dict[str, str] | None = None
        """What the `np.errstate` blocks around this point have set, if there are any."""
        self.warning_scopes: tuple[Any, ...] = ()
        """Each `with warnings.catch_warnings()` around this point."""
        self.watches_flags, self.has_flags = True, False
        """Whether a loop may read again the caller's flags that end it, and whether any does."""
        self.is_for_export = False
        """Whether the program will run where SciPy's C functions and the caller's variables are not."""
        self.has_guises = False
        """Whether any array so far has had one."""
        self.drives_held = False
        """Whether a generator is running that outlives its loop."""
        self.makes_items = False
        """Whether a `StopIteration` here would leave an iterator's own code."""
        self.has_direct_code = self.is_in_direct_code = False
        self.direct_caller: Location | None = None
        """While code runs directly on tracers, the line that called it."""
        self.direct_error: Exception | None = None
        self.direct_refusals: list[CompileError] = []
        self.on_looking: Callable[[str], None] | None = None
        """Told of each `repr` or method of a tracer, since some give direct code no value, and no error."""
        self.lessons: dict[Any, Any] = {}
        """Real arguments for the calls that rejected made-up ones."""
        self.asides: dict[tuple[str, int], CompileError] = {}
        """The lines that Python runs, each with the refusal that it met."""
        self.deferred: Collection[Any] = ()
        """The identities of the refusals that are left to the calls that reach them."""
        self.handled: Raised | None = None
        """What `sys.exception` gives at this point."""
        self.has_stubs = False
        """Whether there are such calls for which real arguments have yet to be found."""
        self.has_effects = False
        """Whether a library call so far has had one."""
        self.may_outgrow = False
        """Whether, after an effect, the program checks that a number stays within its compiled type."""
        self.will_outgrow = False
        """Whether the caller's ints make one too large, on some path."""
        self.last_line: Location | None = None
        """Where the outermost function has returned, for what is then found wrong with its result."""
        self._parts: dict[type, Any] = {}

    @property
    def settings(self) -> Any:
        """What the `with` statements around this point have set, which a handler outside them is without."""
        b = self.builder
        return (
            self.error_modes,
            self.warning_scopes,
            b.on_discarding_imaginary,
            self.makes_items,
            self.handled,
        )

    @settings.setter
    def settings(self, settings: Any) -> None:
        b = self.builder
        self.error_modes, self.warning_scopes, b.on_discarding_imaginary, self.makes_items, self.handled = (
            settings
        )

    def require_worth_unrolling(self) -> None:
        if self.budget.expressions > self.expressions_worth_unrolling:
            refuse("a container has to be built at run time")

    def part(self, kind: type[T]) -> T:
        """This capture's one object of a class, for state that only one module needs."""
        if kind not in self._parts:
            self._parts[kind] = kind()
        return self._parts[kind]

    def note_line(self) -> None:
        """Code that runs directly on tracers cannot keep the location up to date, so look at its frames."""
        if self.direct_caller is None or self.builder.location.operation:
            return
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PLUMBING):
            frame = frame.f_back
        code, now = frame.f_code, self.builder.location
        line = self.direct_caller.entering(code.co_filename, frame.f_lineno, code.co_qualname)
        self.builder.location = line._replace(is_wide=now.is_wide, precision=now.precision)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def _refuse_change(slot: Slot) -> None:
    current().language.blame_copies()
    cause = (
        f"{slot.name} is changed in place, but which object it belongs to depends on run-time control flow, "
        "or an exception holds it"
    )
    refuse(cause, "build a new object instead of changing this one", NeedsUnrolling)


def is_capturing() -> bool:
    return _current.get() is not None


def current() -> Trace:
    trace = _current.get()
    if trace is None:
        raise RuntimeError("a traced value was used after the function that it belongs to was compiled")
    return trace


def builder() -> PredicatingBuilder:
    return current().builder


def refuse(cause: str, fix: str = DEFAULT_FIX, kind: type[CompileError] = CompileError) -> NoReturn:
    """Give up compiling."""
    error = kind(cause, fix, builder().location)
    if current().direct_caller is not None:
        current().direct_refusals.append(error)
    raise error


def spend_unrolling(iterations: int) -> None:
    trace = current()
    trace.unrolled += iterations
    if trace.worth_unrolling < min(trace.unrolled, UNROLL_LIMIT):
        refuse("a container has to be built at run time")
    if trace.unrolled > UNROLL_LIMIT:
        cause = f"this needs more than {UNROLL_LIMIT} loop iterations to be unrolled"
        refuse(
            cause,
            "loop over a range or an array, and keep ranks and containers the same in every iteration",
        )


def fail(exception: BaseException) -> NoReturn:
    """The program raises this exception if it gets here."""
    raise Raised(Failure(copier(exception), builder().location), type(exception))


@contextmanager
def as_program() -> Iterator[None]:
    """An exception of this code, which handles no tracer, is one that the program would raise too."""
    try:
        yield
    except (CompileError, RecursionError):
        raise
    except Exception as exception:
        fail(exception)


def only_if(condition: Value, effect: Callable[[], None]) -> None:
    """Emit effects that happen under a condition, and that change no Python state."""

    def then() -> list[Value]:
        effect()
        return []

    builder().branch(condition, then, list)


@contextmanager
def briefly() -> Iterator[None]:
    """For loops that are sure to end soon, such as a table's own. Looking for Ctrl-C takes much code."""
    block = builder().block
    start = len(block.ops)
    yield
    for op in Block(ops=block.ops[start:]).walk():
        if op.name == "loop":
            op.attrs["is_brief"] = True


def repeat(count: Size, effect: Callable[[Size], None]) -> None:
    """Emit effects that happen for each position, and that change no Python state."""

    def body(position: Value, carries: list[Value]) -> list[Value]:
        effect(position.size)
        return []

    builder().loop(count, [], body)


def emit_check(condition: Value, failure: Failure, *details: Value) -> None:
    trace = current()
    if trace.builder.catcher is not None:
        trace.builder.catcher.check(condition, failure, details)
        return
    if failure.is_users and details:  # any number of values of any kind, which a check cannot carry
        make = from_operands(failure, details)

        def raise_it(*operands: Any) -> NoReturn:
            raise make(*operands)

        def failing() -> None:
            trace.language.before_failing()
            trace.builder.append(
                "call", details, {"callee": Callee("raise", raise_it, has_effect=True, role="rare")}, []
            )

        only_if(trace.builder.apply("invert", condition), failing)
        return
    if trace.heap.changed_externals:
        only_if(trace.builder.apply("invert", condition), trace.language.before_failing)
    trace.builder.check(condition, *details, failure=failure)


def require(condition: Value, make: Callable[..., BaseException], *details: Value) -> None:
    """Unless the condition holds at run time, the program raises `make(*details)`."""
    known, failure = constant_of(condition), Failure(make, builder().location)
    if known is None:
        emit_check(condition, failure, *details)
    elif not known:
        values = [constant_of(detail) for detail in details]
        raise Raised(failure, type(make(*values)) if all(x is not None for x in values) else None, details)


def restartable(make: Callable[..., BaseException], is_remote: bool = False) -> Callable[..., BaseException]:
    """For a check that may raise `LeftCompiledRange`, after which the call should be made again.

    Nothing is saved for the sake of one that `is_remote`, such as a count reaching 2**63.
    """
    trace, b = current(), builder()
    if (
        trace.has_effects
        or trace.outside.writes_arrays
        or trace.heap.changed_externals
        or b.loops_since(b.program)
    ):
        trace.may_outgrow |= not is_remote or trace.will_outgrow
        return make

    def before_any_effect(*details: Any) -> BaseException:
        error = make(*details)
        if isinstance(error, LeftCompiledRange) and not is_sharded:
            error.printed = {}
        return error

    is_sharded = trace.outside.sharding is not None
    return before_any_effect


def assume(condition: Value, cause: str, fix: str, is_remote: bool = False) -> None:
    """The compiled code is right only if the condition holds at run time."""
    if constant_of(condition) is not None and not constant_of(condition):
        refuse(cause, fix)
    if not constant_of(condition):
        require(condition, restartable(lambda: LeftCompiledRange(cause, fix), is_remote))
