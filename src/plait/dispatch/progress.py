"""Tells someone at a terminal or in a notebook that a long wait is a compile."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from plait.capture.program import location_of

PATIENCE_SECONDS = 2.0
_line = threading.Lock()
"""A compile within a compile leaves the line to the outer one."""


def _is_watched(stream: Any) -> bool:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # it may be None, or closed
        return type(stream).__module__.startswith("ipykernel.") or bool(stream.isatty())
    return False


def _report(stream: Any, callee: Any, has_ended: threading.Event) -> None:
    start = time.monotonic()
    if has_ended.wait(PATIENCE_SECONDS):
        return
    name = location_of(callee).function or "a function"

    def say(ending: str) -> None:
        stream.write(f"\rPlait is compiling {name}: {time.monotonic() - start:.0f} s{ending}")
        stream.flush()

    with contextlib.suppress(OSError, ValueError):  # the terminal may have gone
        say("")
        while not has_ended.wait(1):
            say("")
        say(" in all\n")


@contextlib.contextmanager
def shown(callee: Any) -> Iterator[None]:
    """For a holder of the compiler's lock, so that the thread has ended before any fork."""
    with contextlib.ExitStack() as stack:
        if _is_watched(sys.stderr) and _line.acquire(blocking=False):
            stack.callback(_line.release)
            has_ended = threading.Event()
            reporter = threading.Thread(target=_report, args=(sys.stderr, callee, has_ended), daemon=True)
            with contextlib.suppress(RuntimeError):  # no thread can start while Python shuts down
                reporter.start()
                stack.callback(reporter.join)
            stack.callback(has_ended.set)
        yield
