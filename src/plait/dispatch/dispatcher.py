"""`jit`: finds the compiled variant that applies to a call, or makes one."""

from __future__ import annotations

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

from plait.capture.core.errors import CompileError, LeftCompiledRange, Printed
from plait.capture.core.guards import DISPATCH_FILE
from plait.capture.core.objects import Wrapper
from plait.capture.core.precision_scope import InPrecision
from plait.capture.core.trace import current, is_capturing
from plait.capture.library.undoing import not_printing_again
from plait.capture.program import Captured
from plait.dispatch import racing, selection, variants
from plait.dispatch.frames import savings
from plait.dispatch.frames.running import Python
from plait.dispatch.pipeline import Options
from plait.dispatch.reloading import follow_reloads
from plait.dispatch.selection import Selector, residents_among
from plait.dispatch.variants import Variant
from plait.graph.precision.policy import as_policy
from plait.runtime import loader
from plait.runtime.gpu import names as device_names
from plait.runtime.gpu.on_host import call_on_host

_MOST_LINES_NAMED = 12


class FallbackWarning(UserWarning):
    """Some statements could not be compiled, and run as plain NumPy."""

    __module__ = "plait"


class CacheInfo(NamedTuple):
    hits: int
    compiles: int
    disk_hits: int
    fallbacks: int


class _Callee(Wrapper):
    def __init__(self, function: Any, transform: Callable[..., Any] | None) -> None:
        self.function, self.transform = function, transform


class Compiled(Selector, Wrapper):
    """A function, or a transformation of one, that is compiled when it is called."""

    def __init__(
        self, function: Any, options: Options, strict: bool, transform: Callable[..., Any] | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(options)
        follow_reloads()
        self.function, self.transform, self.strict = function, transform, strict
        self.precision = options.precision if transform is None else None
        self.callee = function if transform is None else _Callee(function, transform)
        self._pythons: dict[str | None, Python] = {}
        """By the device that the arguments were on."""
        self._warned: set[Any] = set()
        self._fallbacks = itertools.count()
        # A transformation has no plain NumPy to fall back to.
        self.can_run_plainly = not _is_transformed(self)
        self._disabled = os.environ.get("PLAIT_DISABLE", "0") not in ("", "0") and self.can_run_plainly

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.dispatch(self.callee, args, kwargs)

    def _miss(
        self, known: tuple[Variant, ...], callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if is_capturing() and self.precision is not None:
            return InPrecision(self.precision)(self, *args, **kwargs)
        if is_capturing():
            return current().language.call(self, args, kwargs)
        self.patience.wasted = 0
        if not self._disabled and (reason := loader.obstacle()):
            if not self.may_fall_back:
                raise CompileError(reason, "use a system that docs/platforms.md lists")
            _warn_of_system(reason)
            self._disabled = True
        return (
            self.function(*args, **kwargs) if self._disabled else super()._miss(known, callee, args, kwargs)
        )

    may_import = True

    @property
    def may_fall_back(self) -> bool:
        return self.can_run_plainly and not self.strict

    @property
    def allows_asides(self) -> bool:
        return not (self.can_run_plainly or self.strict)

    def objection(self, captured: Captured) -> CompileError | None:
        refusals = {x.location[:2]: x for x in captured.asides}
        if not self._warned.issuperset(refusals):
            self._warn(refusals)
        return captured.error

    @property
    def _may_run_plainly(self) -> bool:
        """Without any of Plait's machinery round it."""
        is_ordinary = self.options.precision is None and not self.options.fastmath
        return self.may_fall_back and is_ordinary and not isinstance(self.callee, Wrapper)

    def accepted(self, captured: Captured, options: Options) -> Variant:
        if not self._may_run_plainly or not options.for_arrays_on(captured.outside.device).is_for_cpu:
            return super().accepted(captured, options)
        if savings.is_better_left_to_python(captured):
            return variants.plain_variant(captured)
        if savings.is_mostly_guards(captured):
            return variants.plain_variant(captured, checks_arguments_only=True)
        may_lose, variant = savings.may_lose(captured), super().accepted(captured, options)
        if may_lose:
            racing.Race(variant, captured.guards_on_arguments)
        return variant

    def refused(self, captured: Captured) -> Variant:
        """Only a variant's own guards say that a call is like the last, so its sizes must be constants."""
        if not self._may_run_plainly or captured.outside.is_symbolic or captured.outside.device:
            return super().refused(captured)

        def fall_back(error: CompileError, callee: Any, args: Any, kwargs: Any) -> Any:
            result = self.fall_back(error, callee, args, kwargs)
            if None in self._pythons and self._pythons[None].was_idle(callee, args, kwargs):
                race.leave_to_python(racing.LONGEST_IDLE_SECONDS)
            return result

        def entries() -> tuple[int, int]:
            python = self._pythons.get(None)
            return (0, 0) if python is None else (python.entries, python.inexact_entries)

        variant = variants.fallback_variant(captured, fall_back)
        race = racing.Race(variant, captured.guards_on_arguments, self._fallbacks, entries)
        return variant

    def fall_back(
        self, error: CompileError, callee: Any, args: Any, kwargs: Any, printed: Printed | None = None
    ) -> Any:
        if not self.may_fall_back:
            kind = CompileError if isinstance(error, LeftCompiledRange) else type(error)
            raise kind(error.cause, error.fix, error.location) from error.__cause__
        next(self._fallbacks)
        device = next((x.device for x in residents_among(args, kwargs)), None)
        if (python := self._pythons.get(device)) is None:
            options = replace(self.options, device=device or self.options.device)
            python = self._pythons.setdefault(device, Python(self.function, options, self.patience))
        python.take_callers_filters()
        while isinstance(callee, Compiled):
            callee = callee.function
        try:
            with not_printing_again(printed):
                if device is None:
                    return python.run(error, callee, args, kwargs)
                return call_on_host(lambda *a, **k: python.run(error, callee, a, k), args, kwargs)
        finally:  # only the run shows what the later statements are given
            if len(python.refusals) > len(self._warned):
                self._warn(python.refusals)

    def _warn(self, refusals: dict[Any, CompileError]) -> None:
        new = [str(error) for place, error in list(refusals.items()) if place not in self._warned]
        self._warned.update(refusals)
        name, rest = getattr(self, "__qualname__", "the function"), len(new) - _MOST_LINES_NAMED
        text = "\n".join([*new[:_MOST_LINES_NAMED], *[f"`plait.explain` lists {rest} more."] * (rest > 0)])
        warnings.warn(f"{name} runs partly as plain NumPy. {text}", FallbackWarning, _depth_of_caller())

    @property
    def refusals(self) -> list[CompileError]:
        """Those that the calls so far have met."""
        return [error for python in self._pythons.values() for error in python.refusals.values()]

    def cache_info(self) -> CacheInfo:
        """`hits` counts calls of code that was compiled already, and `compiles` new variants.

        `disk_hits` are the compiles whose machine code came from the disk. `fallbacks` are the calls of which
        Python ran a part, and the pieces of those count among the compiles.
        """
        every = [self, *(x for python in self._pythons.values() for x in python.selectors)]
        compiles, disk_hits = sum(len(x.recompiles) for x in every), sum(x.disk_hits for x in every)
        return CacheInfo(_counted(self._hits), compiles, disk_hits, _counted(self._fallbacks))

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


@functools.cache
def _warn_of_system(reason: str) -> None:
    warnings.warn(f"{reason}, so every function runs as plain NumPy.", FallbackWarning, _depth_of_caller())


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
    while frame.f_back and frame.f_code.co_filename in (
        __file__,
        selection.__file__,
        racing.__file__,
        DISPATCH_FILE,
    ):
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
