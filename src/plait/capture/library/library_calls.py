"""Calls that compiled code makes back into Python: LAPACK, FFTs, sorting, random numbers, printing.

The structure, dtypes and ranks of a result come from a trial on samples, and its extents from a rule or from
the call itself. All of that is checked on every call, since native code relies on it.
"""

from __future__ import annotations

import contextlib
import functools
import io
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from plait.capture.core import containers, forms, libraries
from plait.capture.core.arena import Container, Stored
from plait.capture.core.errors import CompileError, PathEnded, Unsupported, kept, located
from plait.capture.core.object_parts import arrays_inside
from plait.capture.core.objects import Foreign, Function, Instance, Partial
from plait.capture.core.outside import surroundings
from plait.capture.core.rebuilding import Rebuilder
from plait.capture.core.trace import builder, current, refuse, require
from plait.capture.core.tracers import Array, Opaque, Symbolic, Tracer
from plait.capture.library import float_errors, library_shapes, purity, trials, warning_filters
from plait.capture.library.held_arrays import is_shared, shares
from plait.capture.library.library_results import Results, encodes, flatten
from plait.capture.library.purity import Conduct
from plait.capture.library.rehearsal import Untried, is_rehearsing, stand_in_for
from plait.capture.library.routines import routine_of
from plait.capture.library.undoing import note_effect
from plait.ir.graph import OBJECT, Value
from plait.ir.primitives import Callee, Routine

_MOST_RESULTS = 256
_OF_VALUES = (
    "scipy.interpolate",
    "scipy.sparse",
    "scipy.spatial",
    "numpy.polynomial",
    "scipy.optimize._optimize",
    "scipy.optimize._constraints",
    "scipy.optimize._zeros_py",
    "scipy.integrate._ivp.ivp",
    "scipy.integrate._ivp.common",
)
"""The modules whose objects hold numbers, and neither draw nor count."""


def write_back_now() -> None:
    rebuilder = Rebuilder(is_result=False)
    rebuilder.write_back()
    if rebuilder.lines:
        rebuilder.lines.insert(0, f"if {rebuilder.constant(is_rehearsing)}(): return ()")
        callee = Callee("write back", rebuilder.function("()"), has_effect=True, role="write back")
        builder().append_unguarded("call", rebuilder.values, {"callee": callee}, [])


def _objects_in(arguments: Any) -> Iterator[Opaque]:
    for value in containers.walk(arguments):
        if isinstance(value, Opaque):
            yield value
        elif isinstance(value, Foreign | Stored):
            value._refuse()
        elif isinstance(value, Function | Instance | Partial):
            refuse("a function or an object of the user's is passed to a library call", kind=Unsupported)
        elif isinstance(value, forms.Growing) and value.form.item.has_references():
            refuse("a list of containers or objects that is built at run time is passed to a library call")


def _shown(value: Any) -> Any:
    """For a call that only makes text of it, a real copy of a stored container."""
    if type(value) is tuple:
        return tuple(map(_shown, value))
    is_nested = (rows := forms.growing(value)) is not None and rows.form.item.has_references()
    if not (is_nested or isinstance(value, Container)):
        return value
    rebuilder, made = Rebuilder(is_result=False), Value(OBJECT)
    build = rebuilder.function(f"[{rebuilder.expression(value)}]")
    builder().append_unguarded("call", rebuilder.values, {"callee": Callee("copy", build)}, [made])
    return Opaque(made, [] if is_nested else value.python_type())


def _makes_text(function: Any, name: str, args: Sequence[Any]) -> bool:
    is_formatting = name == "str.format" or (function is operator.mod and type(args[0]) is str)
    return is_formatting or name == "format" or function is str or function is repr


def refuse_effects(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """A pure function may yet be given one that is not, or be asked to print."""
    named = library_shapes.named_arguments(function, args, kwargs)
    if option := purity.talking_option(function, named | kwargs):
        name = libraries.public_name(function)
        refuse(f"`{name}` prints or plots when it is given `{option}`", "leave that option out")
    for value in (*args, *kwargs.values()):
        if not isinstance(value, Symbolic) and not purity.is_harmless_argument(value):
            name, given = map(libraries.public_name, (function, value))
            refuse(f"`{name}` is given `{given}`, which is not a pure function")


def _kinds(value: Any) -> Any:
    """What decides the kinds of a call's results, as something that means the same in another capture."""
    if isinstance(value, Tracer):
        return value.python_type, value.dtype, value.ndim
    if split := containers.decompose(value):
        return repr(split[0]), *map(_kinds, split[1])
    return type(getattr(value, "sample", value)) if isinstance(value, Symbolic) else repr(value)


def _documented(function: Any, args: Sequence[Any], name: str) -> Any:
    """What has the call's signature: for a method that is looked up at run time, that method."""
    owner, method = args[0] if args else None, getattr(function, "__name__", "")
    if isinstance(owner, Opaque) and name == f"{owner.name}.{method}":
        return getattr(type(owner.sample), method, function)
    return getattr(np, method, function) if name == f"ndarray.{method}" else function


def _distinct(arrays: Sequence[Array]) -> list[Array]:
    return list({id(array): array for array in arrays}.values())


def _is_among(array: Array, arrays: Sequence[Array]) -> bool:
    return any(array is other for other in arrays)


class _Call:
    """A call in the making. The function works on copies of the arrays that it writes or may keep."""

    def __init__(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], written: list[Array], conduct: Conduct
    ) -> None:
        self.name, self.args, self.kwargs, self.written = name, args, kwargs, written
        self.arrays = _distinct([*containers.arrays_in((args, kwargs)), *written])
        self.objects = list(_objects_in((args, kwargs)))
        self.conduct, self.uses_state = conduct, any(libraries.has_state(x.sample) for x in self.objects)
        self.has_effect = self.uses_state or conduct is not Conduct.PURE
        self.needs_copies = False
        """Whether it demands writeable arrays, even those that it leaves as they are."""
        self.named: dict[str, Any] = {}

    @functools.cached_property
    def key(self) -> Any:
        places = [(place.file, place.line) for place in builder().location.chain()]
        return self.name, *places, _kinds((self.args, self.kwargs))

    def _arguments(self, copied: Sequence[Array]) -> tuple[Rebuilder, list[str]]:
        """With the expressions for the positional arguments, the named ones and the arrays."""
        rebuilder = Rebuilder(is_result=False)
        for variable in map(rebuilder.expression, _distinct(copied)):
            rebuilder.lines.append(f"{variable} = {variable}.copy('K')")
        return rebuilder, [
            rebuilder.expression(x) for x in (self.args, dict(self.kwargs), tuple(self.arrays))
        ]

    def _trial(self, function: Any, written: Sequence[Array]) -> trials.Trial:
        rebuilder, texts = self._arguments(written)
        samples = {x.value: libraries.duplicate(x.sample) for x in self.objects}
        gather = rebuilder.function(", ".join(texts))
        return trials.Trial(
            function, gather, rebuilder.values, samples, (self.args, self.kwargs), surroundings().values
        )

    def _on_lesson(self, function: Any, written: Sequence[Array]) -> trials.Outcome:
        args, kwargs, arrays = libraries.duplicate(current().lessons[self.key])
        for array, sample in zip(self.arrays, arrays):
            sample.flags.writeable = _is_among(array, written)
        try:
            return trials.attempt(function, (args, kwargs, arrays))
        except trials.Rejected as rejection:
            refuse(f"`{self.name}` cannot be tried without making the call itself ({rejection})")

    def _outcome(self, function: Any, written: Sequence[Array]) -> tuple[trials.Outcome, bool]:
        if self.key in current().lessons:
            return self._on_lesson(function, written), True
        if self.name.startswith("scipy.sparse") and any(x.dtype.kind in "iu" for x in self.arrays):
            raise trials.Rejected  # its C code would follow made-up indices out of bounds
        trial = self._trial(function, written)
        outcome = trial.run()
        structure, is_steady = flatten(outcome.result)[0], True
        if structure is not None:
            with contextlib.suppress(trials.Rejected):
                is_steady = flatten(trial.run(start=2).result)[0] == structure
        return outcome, is_steady

    def try_out(self, function: Any) -> tuple[trials.Outcome, bool]:
        """Also whether the result can be taken apart: the length of a list may depend on the sizes."""
        others = [array for array in self.arrays if not _is_among(array, self.written)]
        suspects = [] if self.name.startswith(purity.ONLY_DEMAND_WRITEABLE) else others
        for more in ([], *([array] for array in suspects), others):
            with contextlib.suppress(trials.WantsToWrite):
                outcome, is_steady = self._outcome(function, [*self.written, *more])
                changed = [self.arrays[position] for position in outcome.changed]  # C code ignores the flag
                self.written = _distinct([*self.written, *(changed if more is others else more), *changed])
                self.needs_copies = more is others
                if Results.has_views(outcome):  # only those of writeable samples show which are read-only
                    outcome = self._outcome(function, self.arrays)[0]
                return outcome, is_steady and len(flatten(outcome.result)[1]) <= _MOST_RESULTS
        raise trials.Rejected

    def returned_argument(self, function: Any) -> int | None:
        is_learnt = self.key in current().lessons
        return None if is_learnt else self._trial(function, self.written).returned_argument()

    def _keeps(self, rebuilder: Rebuilder, outcome: trials.Outcome) -> tuple[int, ...]:
        """A generator remembers nothing of the arguments of its draws."""
        is_command = outcome.result is None or outcome.changes_objects or self.name.startswith("operator.i")
        is_command &= not self.conduct.is_a_message
        changed = [
            x.value
            for x in self.objects
            if isinstance(x.sample, io.IOBase)
            or (is_command and libraries.has_state(x.sample) and libraries.stand_in(x.sample) is None)
        ]
        return tuple(k for k, operand in enumerate(rebuilder.values) if operand in changed)

    def _only_looks(self) -> bool:
        modules = (type(x.sample).__module__ for x in self.objects)
        return self.conduct is Conduct.PURE and all(x.startswith(_OF_VALUES) for x in modules)

    def _generators(self, rebuilder: Rebuilder, results: Results) -> tuple[int, ...]:
        stateful = [x for x in self.objects if libraries.has_state(x.sample)]
        if self.conduct is not Conduct.PURE or results.has_objects:
            return ()
        if not all(libraries.is_generator(x.sample) for x in stateful):
            return ()
        return tuple(
            k for k, operand in enumerate(rebuilder.values) if any(operand is x.value for x in stateful)
        )

    def _routine(self, rebuilder: Rebuilder, results: Results) -> Routine | None:
        is_plain = len(results.outputs) == 1 and not (results.extents or float_errors.modes())
        if not is_plain or not (routine := routine_of(self.name, self.named)):
            return None
        arrays = (x for x in self.named.values() if isinstance(x, Array))
        return routine._replace(operands=tuple(rebuilder.copies[id(x)] for x in arrays))

    def _invocation(self, rebuilder: Rebuilder, function: Any, stand_in: Any, args: str, kwargs: str) -> str:
        conduct = self.conduct
        if not self.has_effect:
            return f"{rebuilder.constant(function)}(*{args}, **{kwargs})"

        def invoke(args: Any, kwargs: Any) -> Any:
            if is_rehearsing():
                return stand_in(*args, **kwargs)
            note_effect(function, conduct, args, kwargs)
            return function(*args, **kwargs)

        return f"{rebuilder.constant(invoke)}({args}, {kwargs})"

    def _append(self, callee: Callee, operands: Sequence[Value], outputs: Sequence[Value]) -> None:
        if self.uses_state:
            shares().before_use()
        if current().heap.changed_externals:
            write_back_now()  # it may raise
        current().has_effects |= callee.has_effect
        builder().append("call", operands, {"callee": callee}, outputs)

    def emit(
        self, function: Any, stand_in: Any, results: Results, outcome: trials.Outcome, may_raise: bool
    ) -> Callee:
        """`stand_in` takes the function's place in a rehearsal."""
        # An operand is memory that native code reuses, so no object may be left pointing into it.
        is_brief = self.name.startswith(("print", "numpy.random", "Generator."))
        may_keep = results.has_objects or self.needs_copies or (self.has_effect and not is_brief)
        may_keep |= not libraries.is_library(libraries.package_of(function))
        rebuilder, (args, kwargs, arrays) = self._arguments(
            self.arrays if may_keep else [*self.written, *results.viewed]
        )
        are_ndarrays = not (surroundings().sharding or surroundings().device)
        for array in (array for array, _ in results.kept if array.source and are_ndarrays):
            own, callers = rebuilder.expression(array), rebuilder.external(str(array.source))
            rebuilder.lines.insert(
                rebuilder.lines.index(f"{own} = {own}.copy('K')") + 1,
                f"{own} = {own} if {rebuilder.constant(is_rehearsing)}() else {callers}",
            )
        rebuilder.lines.append(f"result = {self._invocation(rebuilder, function, stand_in, args, kwargs)}")
        rebuilder.lines.append(f"arrays = {arrays}")
        current().has_effects |= self.has_effect
        run = _as_in_program(rebuilder.function(results.extraction(rebuilder)))
        callee = Callee(
            self.name,
            run,
            len(results.extents),
            self.has_effect,
            (),
            may_raise,
            self._keeps(rebuilder, outcome),
            self._generators(rebuilder, results),
            encodes=encodes(self.name, outcome.result),
            only_looks=self._only_looks() and not self._keeps(rebuilder, outcome),
            routine=self._routine(rebuilder, results),
        )
        self._append(callee, rebuilder.values, results.extents + results.outputs)
        return callee

    def emit_stub(self, function: Any, stand_in: Any) -> NoReturn:
        """At run time the function says what it objects to, or else its arguments become the samples."""
        rebuilder, (args, kwargs, arrays) = self._arguments(self.arrays)
        key, cause = self.key, f"what `{self.name}` returns could not be found while compiling"

        def sample(*arguments: Any) -> Any:
            given = (*arguments[0], *arguments[1].values())
            return libraries.duplicate(
                arguments, {id(x): twin for x in given if (twin := libraries.stand_in(x))}
            )

        def stop(arguments: Any, result: Any) -> NoReturn:
            untried = Untried(cause)
            untried.key, untried.arguments = key, arguments
            raise untried

        samples = f"{rebuilder.constant(sample)}({args}, {kwargs}, {arrays})"
        invocation = self._invocation(rebuilder, function, stand_in, args, kwargs)
        run = _as_in_program(rebuilder.function(f"{rebuilder.constant(stop)}({samples}, {invocation})"))
        self._append(Callee(self.name, run, has_effect=self.has_effect, may_raise=True), rebuilder.values, [])
        current().has_stubs = True
        raise PathEnded


def _as_in_program(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under the settings of this point of the program, and with exceptions that name its line."""
    location, function = builder().location, warning_filters.filtered(function)
    set_modes, restore_modes = float_errors.in_force()

    def run(*operands: Any) -> Any:
        before = set_modes()
        try:
            return function(*operands)
        except Exception as exception:
            borrowed = [x for x in operands if type(x) is np.ndarray and x.base is not None]
            held = arrays_inside([exception.args, vars(exception)])
            if any(is_shared(x, borrowed) for x in held):  # it would outlive that memory
                return run(*map(kept, operands))
            if not isinstance(exception, CompileError) and exception.__traceback__ is not None:
                exception.__traceback__ = _library_frames(exception.__traceback__)
            raise located(exception, location)  # noqa: B904  (it is the same exception)
        finally:
            restore_modes(before)

    return run


def _library_frames(traceback: Any) -> Any:
    """Without the frames of the code that gathers the arguments."""
    while traceback is not None and traceback.tb_frame.f_code.co_name in ("run", "build", "invoke"):
        traceback = traceback.tb_next
    return traceback


def call_library(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    *,
    name: str = "",
    conduct: Conduct = Conduct.PURE,
    written: Sequence[Array] = (),
    stand_in: Any = None,
    may_raise: bool = False,
    shapes: Sequence[library_shapes.Prediction] | None = None,
) -> Any:
    """`function(*args, **kwargs)` at run time.

    conduct: what the caller vouches that it does, besides using the objects among its arguments.
    stand_in: tried in its place.
    may_raise: make the call even if nothing uses its result.
    shapes: those of the arrays and scalars in the result, if the caller knows them.
    """
    current().budget.spend_join()
    name = name or libraries.public_name(function)
    if conduct.is_a_message or _makes_text(function, name, args):
        args = _shown(tuple(args))
    documented = _documented(function, args, name)
    if name.endswith(".shuffle") and any(isinstance(x, list) for x in (*args, *kwargs.values())):
        refuse("shuffling a Python list in place is not supported", "shuffle an array instead")
    named = library_shapes.named_arguments(documented, args, kwargs) | kwargs
    declared = containers.arrays_in(purity.written_arguments(documented, args, named))
    call = _Call(name, tuple(args), kwargs, _distinct([*written, *declared]), conduct)
    call.named, stand_in = named, stand_in or stand_in_for(function, conduct)
    try:
        outcome, is_separable = call.try_out(stand_in)
    except trials.Rejected:
        call.emit_stub(function, stand_in)
    for array in call.written:
        if not array.writeable:
            require(builder().constant(False), lambda: ValueError("output array is read-only"))
    results = Results(name, call.arrays)
    if shapes is None:
        shapes = library_shapes.predict(documented, args, kwargs)
    results.describe(outcome, is_separable, shapes, call.written)
    if type(outcome.result) is np.ndarray and not (call.has_effect or call.written):
        results.allow_argument(call.returned_argument(stand_in), outcome)
    callee = call.emit(function, stand_in, results, outcome, may_raise or documented is not function)
    are_apart = (isinstance(x.sample, io.IOBase) or getattr(x.twin, "is_apart", False) for x in call.objects)
    if callee.keeps and not all(are_apart):
        shares().after_change()
    result = results.traced()
    for pairing in (x.twin for x in call.objects if x.twin):
        pairing.after_call(bool(callee.keeps), result)
    return result
