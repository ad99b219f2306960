"""`jit`: finds the compiled variant that applies to a call, or makes one."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import os
import sys
import types
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, overload

from plait.capture.core.errors import CompileError, LeftCompiledRange, forget_frames
from plait.capture.core.guards import History
from plait.capture.core.objects import Wrapper
from plait.capture.core.precision_scope import InPrecision
from plait.capture.core.trace import current, is_capturing
from plait.capture.library.rehearsal import Untried
from plait.capture.library.undoing import not_printing_again
from plait.capture.program import capture, compiling, location_of
from plait.dispatch import variants
from plait.dispatch.pipeline import Options
from plait.dispatch.variants import MISS, Variant
from plait.graph.precision.policy import as_policy
from plait.runtime import ndarrays
from plait.runtime.gpu import names as device_names
from plait.runtime.gpu.arrays import Resident
from plait.runtime.gpu.on_host import call_on_host

_MOST_VARIANTS = 64
_MOST_RACES = 16


class FallbackWarning(UserWarning):
    """A function could not be compiled, and runs as plain NumPy."""

    __module__ = "plait"


class CacheInfo(NamedTuple):
    hits: int
    compiles: int
    disk_hits: int
    fallbacks: int


class _Callee(Wrapper):
    def __init__(self, function: Any, transform: Callable[..., Any] | None) -> None:
        self.function, self.transform = function, transform


class Compiled(Wrapper):
    """A function, or a transformation of one, that is compiled when it is called."""

    def __init__(
        self, function: Any, options: Options, strict: bool, transform: Callable[..., Any] | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.transform, self.options, self.strict = function, transform, options, strict
        self.precision = options.precision if transform is None else None
        self.recompiles: list[str] = []
        """Why each compile happened."""
        self.callee = function if transform is None else _Callee(function, transform)
        self._variants: tuple[Variant, ...] = ()
        self._history = History()
        self._lessons: dict[Any, Any] = {}
        self._warned: set[Any] = set()
        self._disk_hits = 0
        # Without the GIL, `+=` loses counts and `next` does not.
        self._hits, self._fallbacks = itertools.count(), itertools.count()
        # A transformation has no plain NumPy to fall back to.
        self.can_run_plainly = not _is_transformed(self)
        self._disabled = os.environ.get("PLAIT_DISABLE", "0") not in ("", "0") and self.can_run_plainly

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        known = self._variants
        for variant in known:
            try:
                result = variant.run(self.callee, args, kwargs)
            except LeftCompiledRange as error:
                stop = error
                break
            except BaseException:  # the program's own
                if variant.is_native:
                    next(self._hits)
                raise
            if result is not MISS:
                if variant.is_native:
                    next(self._hits)
                return result
        else:
            return self._miss(known, args, kwargs)
        return self._left_range(stop, variant, args, kwargs)

    def _miss(self, known: tuple[Variant, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_capturing() and self.precision is not None:
            return InPrecision(self.precision)(self, *args, **kwargs)
        if is_capturing():
            return current().language.call(self, args, kwargs)
        if self._disabled:
            return self.function(*args, **kwargs)
        for attempt in range(_MOST_RACES):  # other threads may be changing what it reads
            with compiling():
                # Code that was made for this very call misses it if a premise is false.
                options = replace(self.options, has_premises=not attempt)
                variant = self._compile(args, kwargs, options) if self._variants is known else None
                known = self._variants
            if variant is None:  # another thread has compiled something meanwhile
                return self(*args, **kwargs)
            try:
                result = variant.run(self.callee, args, kwargs)
            except LeftCompiledRange as error:
                stop = error
                break
            if result is not MISS:
                return result
        else:
            cause = "what the function reads keeps changing while it is being compiled"
            return self._fall_back(
                CompileError(cause, "keep it steady", location_of(self.function)), args, kwargs
            )
        return self._left_range(stop, variant, args, kwargs)

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options) -> Variant:
        reason = self._why(args, kwargs)
        with contextlib.suppress(OSError):  # capture reports that, but would take a MemoryError for a refusal
            ndarrays.routines()
        captured = capture(
            self.callee, args, kwargs, self._history, self.options.static, lessons=self._lessons
        )
        options.for_arrays_on(captured.outside.device).require_device()  # even to fall back
        self._history.record(captured.outside.integers)
        if not captured.has_stubs:
            self._lessons = {}  # they hold copies of arguments
        try:
            variant = None if captured.error else variants.native_variant(captured, options)
        except CompileError as error:
            variant, captured.error = None, error
        # Plain NumPy cannot run on sharded arrays, nor on device arrays that are not ours to exchange.
        is_stuck = captured.outside.sharding or len(captured.outside.resident_inputs) > len(
            _given(args, kwargs)
        )
        if captured.error and is_stuck:
            raise captured.error
        if variant is None:
            forget_frames(captured.error)
            variant = variants.fallback_variant(captured, self._fall_back)
        else:
            self.recompiles.append(reason)
            self._disk_hits += variant.from_disk
        # Code that allows for overlap or a false premise is valid, but slower, without it.
        kept = (variant, *self._variants)[:_MOST_VARIANTS]
        self._variants = tuple(sorted(kept, key=lambda x: x.caution))
        return variant

    def _why(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        failures = [variant.guards.first_failure(self.callee, args, kwargs) for variant in self._variants]
        if None in failures:
            return "the arguments overlap in a new way, or would fail a check in a loop"
        return max(filter(None, failures), default=(0, "first call"))[1]

    def _left_range(
        self, error: LeftCompiledRange, variant: Variant, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if variant.has_effects and error.printed is None:
            # It cannot be run again, and neither can a compiled function that called it.
            raise CompileError(error.cause, error.fix, error.location).with_traceback(
                error.__traceback__
            ) from None
        with not_printing_again(error.printed or 0):
            if not isinstance(error, Untried) or error.key in self._lessons:
                return self._fall_back(error, args, kwargs)
            with compiling():
                self._lessons[error.key] = error.arguments
                self._variants = tuple(x for x in self._variants if x is not variant)
            return self(*args, **kwargs)

    def _fall_back(self, error: CompileError, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.strict or not self.can_run_plainly:
            kind = CompileError if isinstance(error, LeftCompiledRange) else type(error)
            raise kind(error.cause, error.fix, error.location) from error.__cause__
        next(self._fallbacks)
        if (error.location, error.cause) not in self._warned:
            self._warned.add((error.location, error.cause))
            name = getattr(self, "__qualname__", "the function")
            warnings.warn(
                f"{name} runs as plain NumPy. {error}", FallbackWarning, stacklevel=_depth_of_caller()
            )
        return (
            call_on_host(self.function, args, kwargs)
            if _given(args, kwargs)
            else self.function(*args, **kwargs)
        )

    def cache_info(self) -> CacheInfo:
        """`hits` counts calls of code that was compiled already, and `compiles` new variants.

        `disk_hits` are the compiles whose machine code came from the disk; `fallbacks` ran as plain NumPy.
        """
        return CacheInfo(
            _counted(self._hits), len(self.recompiles), self._disk_hits, _counted(self._fallbacks)
        )

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        if found is self:
            return self.__qualname__
        return Compiled, (self.function, self.options, self.strict, self.transform)

    def __repr__(self) -> str:
        return f"<compiled {getattr(self, '__qualname__', self.function)}>"


def _given(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Resident]:
    return [x for x in (*args, *kwargs.values()) if isinstance(x, Resident)]


def _counted(counter: itertools.count[int]) -> int:
    """Only its text tells without advancing it."""
    return int(repr(counter).removeprefix("count(").removesuffix(")"))


def _is_transformed(function: Any) -> bool:
    return isinstance(function, Wrapper) and (
        function.transform is not None or _is_transformed(function.function)
    )


def _depth_of_caller() -> int:
    """The `stacklevel`, for the function that calls this one, of the first frame outside Plait."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename in (__file__, "<plait dispatch>"):
        frame, depth = frame.f_back, depth + 1
    return depth


def _static_parameters(function: Any, static: Iterable[str | int] | str | int) -> frozenset[str | int]:
    """Each by its name and, if it has one, its position."""
    chosen = [static] if isinstance(static, str | int) else list(static)
    if not chosen:
        return frozenset()
    parameters = inspect.signature(function).parameters
    names, kinds = list(parameters), {parameter.kind for parameter in parameters.values()}
    for item in chosen:
        if isinstance(item, str):
            is_known = item in names or inspect.Parameter.VAR_KEYWORD in kinds
        else:
            is_known = 0 <= item < len(names) or inspect.Parameter.VAR_POSITIONAL in kinds
        if not is_known:
            raise ValueError(f"`static` names {item!r}, but the parameters are {', '.join(names)}")
    named = (names[item] for item in chosen if isinstance(item, int) and item < len(names))
    return frozenset([*chosen, *named])


@overload
def jit(
    fn: Callable[..., Any],
    *,
    strict: bool = ...,
    static: Any = ...,
    fastmath: bool = ...,
    precision: Any = ...,
    device: str | None = ...,
) -> Compiled: ...
@overload
def jit(
    *,
    strict: bool = ...,
    static: Any = ...,
    fastmath: bool = ...,
    precision: Any = ...,
    device: str | None = ...,
) -> Callable[[Callable[..., Any]], Compiled]: ...


def jit(
    fn: Any = None,
    *,
    strict: bool = False,
    static: Any = (),
    fastmath: bool = False,
    precision: Any = None,
    device: str | None = None,
) -> Any:
    """Compile a NumPy function when it is first called.

    strict: raise `CompileError` instead of running what cannot be compiled as plain NumPy.
    static: names or positions of arguments whose numbers are compiled in as constants.
    fastmath: allow fused multiply-adds and other changes to rounding.
    precision: "bfloat16", "float16" or a `MixedPrecision`, to run costly float32 operations in 16 bits.
    device: "cpu", "cuda", "cuda:1" or "rocm". By default, where the arguments are, or else `PLAIT_DEVICE`.
    """
    precision, device = as_policy(precision), device if device is None else device_names.checked(device)
    if fn is None:
        return functools.partial(
            jit, strict=strict, static=static, fastmath=fastmath, precision=precision, device=device
        )
    if not callable(fn):
        raise TypeError(f"jit needs a function, not a {type(fn).__name__}")
    return Compiled(fn, Options(_static_parameters(fn, static), fastmath, precision, device=device), strict)
