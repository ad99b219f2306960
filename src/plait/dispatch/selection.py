"""The variants of one function, and the choice of one for a call."""

from __future__ import annotations

import abc
import contextlib
import itertools
from dataclasses import replace
from typing import Any

from plait.capture.core.budget import Patience
from plait.capture.core.errors import CompileError, LeftCompiledRange, Printed, forget_frames
from plait.capture.core.guards import History
from plait.capture.library.rehearsal import Untried
from plait.capture.library.undoing import not_printing_again
from plait.capture.program import Captured, capture, compiling, location_of
from plait.dispatch import progress, variants
from plait.dispatch.pipeline import Options
from plait.dispatch.variants import MISS, Variant
from plait.runtime import ndarrays
from plait.runtime.gpu.arrays import Resident

_MOST_VARIANTS = 64
_MOST_RACES = 16


class Selector(abc.ABC):
    may_import = False
    """Whether each call may copy large containers. A piece may be entered too often for that."""

    def __init__(self, options: Options, patience: Patience | None = None) -> None:
        self.options, self.history, self.patience = options, History(), patience or Patience()
        self.recompiles: list[str] = []
        """Why each compile happened."""
        self.disk_hits = 0
        self._variants: tuple[Variant, ...] = ()
        self._lessons: dict[Any, Any] = {}
        self._hits = itertools.count()  # without the GIL, `+=` loses counts and `next` does not

    @abc.abstractmethod
    def fall_back(
        self, error: CompileError, callee: Any, args: Any, kwargs: Any, printed: Printed | None = None
    ) -> Any:
        """Makes a call that compiled code cannot. What is `printed` has been written already."""

    @property
    def may_fall_back(self) -> bool:
        return True

    @property
    def allows_asides(self) -> bool:
        return False

    def objection(self, captured: Captured) -> CompileError | None:
        return captured.error

    def accepted(self, captured: Captured, options: Options) -> Variant:
        return variants.native_variant(captured, options)

    def refused(self, captured: Captured) -> Variant:
        return variants.fallback_variant(captured, self.fall_back)

    def dispatch(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        known = self._variants
        for variant in known:
            try:
                result = variant.run(callee, args, kwargs)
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
            return self._miss(known, callee, args, kwargs)
        return self._left_range(stop, variant, callee, args, kwargs)

    def _miss(
        self, known: tuple[Variant, ...], callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        for attempt in range(_MOST_RACES):  # other threads may be changing what it reads
            with compiling(), progress.shown(callee):
                # Code that was made for this very call misses it if a premise is false.
                options = replace(self.options, has_premises=not attempt)
                variant = self._compile(callee, args, kwargs, options) if self._variants is known else None
                known = self._variants
            if variant is None:  # another thread has compiled something meanwhile
                return self.dispatch(callee, args, kwargs)
            try:
                result = variant.run(callee, args, kwargs)
            except LeftCompiledRange as error:
                stop = error
                break
            if result is not MISS:
                return result
        else:
            cause = "what the function reads keeps changing while it is being compiled"
            home = location_of(getattr(callee, "function", callee))
            return self.fall_back(CompileError(cause, "keep it steady", home), callee, args, kwargs)
        return self._left_range(stop, variant, callee, args, kwargs)

    def _compile(
        self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
    ) -> Variant:
        reason = self._why(callee, args, kwargs)
        with contextlib.suppress(OSError):  # capture reports that, but would take a MemoryError for a refusal
            ndarrays.routines()
        captured = capture(
            callee,
            args,
            kwargs,
            self.history,
            self.options.static,
            lessons=self._lessons,
            allows_asides=self.allows_asides,
            may_import=self.may_import,
            patience=self.patience if self.may_fall_back else None,
        )
        options.for_arrays_on(captured.outside.device).backend.require_device()  # even to fall back
        self.history.record(captured.outside.integers)
        if not captured.has_stubs:
            self._lessons = {}  # they hold copies of arguments
        captured.error = self.objection(captured)
        try:
            variant = None if captured.error else self.accepted(captured, options)
        except CompileError as error:
            variant, captured.error = None, error
        # Plain NumPy cannot run on sharded arrays, nor on device arrays that are not ours to exchange.
        is_stuck = len(captured.outside.resident_inputs) > len(residents_among(args, kwargs))
        if captured.error and (captured.outside.sharding or is_stuck):
            raise captured.error
        if variant is None:
            forget_frames(captured.error)
            variant = self.refused(captured)
        else:
            self.recompiles.append(reason)
            self.disk_hits += variant.from_disk
        # Code that allows for overlap or a false premise is valid, but slower, without it.
        kept = (variant, *self._variants)[:_MOST_VARIANTS]
        self._variants = tuple(sorted(kept, key=lambda x: x.caution))
        return variant

    def _why(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        failures = [variant.guards.first_failure(callee, args, kwargs) for variant in self._variants]
        if None in failures:
            return "the arguments overlap in a new way, or would fail a check in a loop"
        return max(filter(None, failures), default=(0, "first call"))[1]

    def _left_range(
        self, error: LeftCompiledRange, variant: Variant, callee: Any, args: tuple[Any, ...], kwargs: Any
    ) -> Any:
        if variant.has_effects and error.printed is None:
            # It cannot be run again, and neither can a compiled function that called it.
            raise CompileError(error.cause, error.fix, error.location).with_traceback(
                error.__traceback__
            ) from None
        if not isinstance(error, Untried) or error.key in self._lessons:
            return self.fall_back(error, callee, args, kwargs, error.printed)
        with compiling():
            self._lessons[error.key] = error.arguments
            self._variants = tuple(x for x in self._variants if x is not variant)
        with not_printing_again(error.printed):
            return self.dispatch(callee, args, kwargs)


def residents_among(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Resident]:
    return [x for x in (*args, *kwargs.values()) if isinstance(x, Resident)]
