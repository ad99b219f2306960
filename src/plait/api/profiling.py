"""`profile`: where a compiled program spends its time, and how near each kernel is to the machine's limit."""

from __future__ import annotations

import functools
import html
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait.api.devices import to_device
from plait.api.explanation import Item, as_compiled, summarise
from plait.api.repetition import Repetition, Run
from plait.backends.host.program import COUNTER_WORDS
from plait.capture.core.operands import to_size
from plait.capture.core.trace import repeat
from plait.capture.program import Captured, compiling, location_of
from plait.dispatch import pipeline, variants
from plait.dispatch.dispatcher import jit
from plait.llvm import target
from plait.loops.analysis.units import units_of_work
from plait.loops.ir import statements as s
from plait.runtime.gpu.registry import CPU, chosen
from plait.runtime.threads import get_num_threads

_SECONDS_OF_TIMING, _MOST_RUNS, _ROWS_SHOWN = 0.2, 20, 20
_LARGEST_COPY, _COPIES_ON_A_GPU, _MATMUL_SIDES = 2**28, 8, (768, 4096)


@dataclass(frozen=True)
class Measured(Item):
    """One kernel, scalar loop or library call, summed over the `runs` that it has in one call."""

    runs: int
    seconds: float
    nbytes: int
    """The least that it must read and write. It is 0 where that is not known."""
    flops: int
    share_of_limit: float | None
    """Its speed against a copy of as many bytes or, if that is slower, a large matmul of as many flops."""


def _best_seconds(function: Callable[..., Any], device: str, *args: Any) -> float:
    """Of a function that gives an array. Reading an element of that waits for a GPU."""
    times, compiled, args = [], jit(function, device=device), to_device(args, device)
    for _ in range(5):
        start = time.perf_counter()
        compiled(*args)[0, 0]
        times.append(time.perf_counter() - start)
    return min(times)


def _copy(to: Any, source: Any, count: int) -> Any:
    repeat(to_size(count), lambda _: np.copyto(to, source))
    return to


@functools.cache
def _bytes_per_second(nbytes: int, device: str, threads: int) -> float:
    """Of a copy that reads and writes this much in all, and so meets the same level of the cache."""
    count = max(2**24 // nbytes, 1) if device == CPU else _COPIES_ON_A_GPU
    return nbytes * count / _best_seconds(_copy, device, *np.ones((2, 1, nbytes // 16)), count)


@functools.cache
def _flops_per_second(dtype: Any, device: str, threads: int) -> float:
    side = _MATMUL_SIDES[device != CPU]
    return 2 * side**3 / _best_seconds(np.matmul, device, *[np.ones((side, side), dtype)] * 2)


def _measured(
    item: Item, statement: s.Statement, device: str, runs: int, nanoseconds: int, nbytes: int, flops: int
) -> Measured:
    least, seconds = 0.0, max(nanoseconds, 1) * 1e-9
    statement, device = (statement.body[0], device) if isinstance(statement, s.Launch) else (statement, CPU)
    if nbytes:
        each = min(max(2 ** (nbytes // runs).bit_length() // 2, 2**12), _LARGEST_COPY)
        least = nbytes / _bytes_per_second(each, device, get_num_threads())
    if isinstance(statement, s.Matmul):
        least = max(least, flops / _flops_per_second(statement.workspace.dtype, device, get_num_threads()))
    return Measured(
        item.description, item.lines, runs, seconds, nbytes, flops, least / seconds if least else None
    )


@dataclass(frozen=True)
class Profile:
    """`kernels` has the slowest first. `seconds` is the time of the whole call."""

    name: str
    seconds: float
    kernels: tuple[Measured, ...]

    def __str__(self) -> str:
        rows = [f"{self.name}: {self.seconds * 1e3:.3f} ms", "       ms  share    runs         MB  of limit"]
        for x in self.kernels[:_ROWS_SHOWN]:
            moved = f"{x.nbytes / 1e6:.2f}" if x.nbytes else ""
            limit = "" if x.share_of_limit is None else f"{x.share_of_limit:.0%}"
            figures = (
                f"{x.seconds * 1e3:9.3f} {x.seconds / self.seconds:6.0%} {x.runs:7} {moved:>10} {limit:>9}"
            )
            rows += [f"{figures}  {x.description}", *(f"{'':47}{line}  {line.text}" for line in x.lines[-1:])]
        if rest := self.kernels[_ROWS_SHOWN:]:
            rows.append(f"{sum(x.seconds for x in rest) * 1e3:9.3f}  in {len(rest)} more")
        return "\n".join(rows)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def row(seconds: float, limit: float | None, work: str, source: str = "") -> str:
            share = seconds / self.seconds
            bar = f"<div style='width:{120 * min(share, 1):.0f}px;height:1em;background:steelblue'></div>"
            figures = f"{seconds * 1e3:.3f}", f"{share:.0%}", bar, "" if limit is None else f"{limit:.0%}"
            cells = *figures, html.escape(work), f"<code>{html.escape(source)}</code>"
            return "<tr>" + "".join(f"<td style='text-align:left'>{x}</td>" for x in cells) + "</tr>"

        rows = [
            row(x.seconds, x.share_of_limit, x.description, *(f"{y}  {y.text}" for y in x.lines[-1:]))
            for x in self.kernels[:_ROWS_SHOWN]
        ]
        if rest := self.kernels[_ROWS_SHOWN:]:
            rows.append(row(sum(x.seconds for x in rest), None, f"{len(rest)} more"))
        titles = "".join(f"<th>{x}</th>" for x in ("ms", "share", "", "of limit", "work", "line"))
        heading = f"<p><b>{html.escape(self.name)}: {self.seconds * 1e3:.3f} ms</b></p>"
        return f"{heading}<table><tr>{titles}</tr>{''.join(rows)}</table>"


def _timed_variant(
    captured: Captured, options: pipeline.Options
) -> tuple[variants.Variant, list[s.Statement], Any]:
    """With the statements that it times, and the array of their counters."""
    if captured.graph is None:
        raise captured.error or AssertionError
    options = options.for_arrays_on(captured.outside.device)
    with compiling():
        program, _, planning = pipeline.lower(
            captured.graph, options, target.host(), None, captured.outside.sharding
        )
        timed = units_of_work(program.body)
        counters = np.zeros((len(timed), COUNTER_WORDS), np.int64)
        lowered = pipeline.Lowered(
            program, options.backend.emit(program, target.host(), planning.machine, timed), planning
        )
        symbols = {"plait_counters": counters.ctypes.data}
        return variants.native_variant(captured, options, lowered, symbols), timed, counters


def profile(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Time each kernel of a function. It runs several times on copies of the arguments; the best run counts.

    Each run starts from the same state of everything else, which is left as one call would leave it.
    Reading the clock adds some tens of nanoseconds to each run of a kernel.
    """
    compiled, args = as_compiled(fn, args)
    repetition = Repetition(compiled, args, kwargs)
    captured = repetition.captured
    for has_premises in (True, False):
        variant, timed, counters = _timed_variant(
            captured, replace(compiled.options, has_premises=has_premises)
        )
        call = repetition.caller_of(variant)
        if (first := repetition.call(call)).result is not variants.MISS:
            break
    runs: list[tuple[float, list[list[int]]]] = []

    def note(run: Run) -> None:
        if run.result is variants.MISS:
            raise ValueError("the arguments cannot be copied faithfully, so the function cannot be profiled")
        runs.append((run.seconds, counters.tolist()))
        counters[:] = 0

    note(first)
    # Every rank must make as many calls.
    most = 2 if captured.outside.sharding else _MOST_RUNS if repetition.state.can_be_restored else 1
    with repetition.aside():
        while len(runs) < most and (len(runs) < 2 or sum(run[0] for run in runs) < _SECONDS_OF_TIMING):
            note(repetition.call_again(call))
    (seconds, best), home = min(runs), location_of(compiled.function)
    device = chosen(compiled.options.device, captured.outside.device)
    kernels = (
        _measured(summarise(x, home), x, device, *counts) for x, counts in zip(timed, best) if counts[0]
    )
    return Profile(
        getattr(fn, "__qualname__", repr(fn)), seconds, tuple(sorted(kernels, key=lambda x: -x.seconds))
    )
