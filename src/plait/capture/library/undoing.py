"""Takes back a call that cannot go on as compiled, as when an int outgrows 64 bits, for Python to make.

Arrays, objects and generators are restored. What was printed cannot be, so the second run leaves that out.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import logging
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from plait.capture.core import libraries
from plait.capture.core.errors import LeftCompiledRange, Printed
from plait.capture.core.mirrors import Mirror
from plait.capture.library.purity import Conduct

SMALL_BYTES = 2**17
"""Arrays up to this size in all are saved even if that takes longer than the program does."""


class _Journal:
    def __init__(self) -> None:
        self.undos: dict[int, Callable[[], None]] = {}
        self.printed = collections.Counter[Any]()
        self.made: set[int] = set()
        """An object that takes over one of these ids is as new."""
        self.is_complete = True

    def save_array(self, array: Any) -> None:
        contents = array.copy("K")
        self.undos[id(array)] = lambda: np.copyto(array, contents)

    def save_generator(self, source: Any) -> None:
        source = source.bit_generator if isinstance(source, np.random.Generator) else source
        if id(source) in self.undos or isinstance(source, random.SystemRandom):
            return
        if isinstance(source, random.Random):
            self.undos[id(source)] = _later(source.setstate, source.getstate())
        elif isinstance(source, np.random.BitGenerator):
            self.undos[id(source)] = _later(setattr, source, "state", source.state)
        elif source is np.random or isinstance(source, np.random.RandomState):
            self.undos[id(source)] = _later(source.set_state, source.get_state(legacy=False))
        elif id(source) not in self.made:
            self.is_complete = False


def _later(function: Callable[..., Any], *args: Any) -> Callable[[], None]:
    return lambda: function(*args)


_journal: contextvars.ContextVar[_Journal | None] = contextvars.ContextVar("plait_journal", default=None)


def note_effect(function: Any, conduct: Conduct, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Call this at run time, before a call that has an effect."""
    journal = _journal.get()
    if journal is None or conduct is Conduct.LOGS:
        return
    if function is print and kwargs.get("file") in (None, sys.stdout):
        journal.printed[None] += max(2 * len(args), 1)
        return
    journal.is_complete &= conduct is not Conduct.REPORTS
    if conduct is Conduct.DRAWS:
        journal.save_generator(np.random)
    for value in filter(libraries.is_stateful, (*args, *kwargs.values())):
        journal.save_generator(value)


def note_made(value: Any) -> None:
    """A second run makes this object anew, so its state needs no restoring."""
    if (journal := _journal.get()) is not None and libraries.is_stateful(value):
        journal.made.add(id(value))


def note_record(logger: logging.Logger, level: int) -> None:
    if (journal := _journal.get()) is not None and logger.isEnabledFor(level):
        journal.printed[logger] += 1


def undoably(native: Callable[..., Any], written: Sequence[int], is_worth_it: bool) -> Callable[..., Any]:
    """`written` has the positions of the operands that it may change."""

    def run(objects: dict[int, Any] | None, *operands: Any) -> Any:
        if not is_worth_it and sum(operands[k].nbytes for k in written) > SMALL_BYTES:
            return native(objects, *operands)
        journal = _Journal()
        for position in written:
            journal.save_array(operands[position])
        token = _journal.set(journal)
        try:
            return native(objects, *operands)
        except LeftCompiledRange as error:
            if journal.is_complete:
                mirrors = [x.undo for x in (objects or {}).values() if isinstance(x, Mirror)]
                for undo in (*reversed(journal.undos.values()), *mirrors):
                    undo()
                error.printed = journal.printed
            raise
        finally:
            _journal.reset(token)

    return run


class _Skipping:
    """A stream that drops this thread's first writes, or a filter that drops its first records."""

    def __init__(self, stream: Any, count: int) -> None:
        self._stream, self._count, self._thread = stream, count, threading.get_ident()

    def filter(self, record: Any) -> bool:
        is_dropped = self._count > 0 and threading.get_ident() == self._thread
        self._count -= is_dropped
        return not is_dropped

    def write(self, text: str) -> Any:
        return self._stream.write(text) if self.filter(text) else len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _skipping(printed: Printed) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for logger, count in printed.items():
            if logger is None:
                stack.enter_context(contextlib.redirect_stdout(_Skipping(sys.stdout, count)))
            else:
                logger.filters.insert(0, skipping := _Skipping(None, count))
                stack.callback(logger.removeFilter, skipping)
        yield


def not_printing_again(printed: Printed | None) -> contextlib.AbstractContextManager[None]:
    return _skipping(printed) if printed else contextlib.nullcontext()
