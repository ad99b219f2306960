"""Clocks and memory gauges."""

import contextlib
import ctypes
import os
import re
import threading
import time
from pathlib import Path

SECONDS_PER_CELL = 0.3
BATCHES = 6
FEWEST_BATCHES = 2


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def best_seconds(call, budget=SECONDS_PER_CELL):
    """Seconds per call in the best of several batches. Noise only ever adds time."""

    def batch(calls):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return time.perf_counter() - start

    _spread_threads(call)
    calls = 1
    while (seconds := batch(calls)) < budget / BATCHES / 8:
        calls *= 4
    per_call = seconds / calls
    calls = max(1, round(budget / BATCHES / per_call))
    return min(per_call, _best_within_budget(lambda: batch(calls) / calls, budget))


def best_seconds_on_copies(function, copy_arguments, budget):
    """Seconds per call when every call needs its own arguments. The copying is not counted."""

    def once():
        fresh = copy_arguments()
        return timed(lambda: function(*fresh))[1]

    _spread_threads(once)
    return _best_within_budget(once, budget)


def _spread_threads(call):
    """Make one call with this thread on a core of its own, then free every thread again.

    Linux can leave a pool's worker on its caller's core for seconds. The two then spin in turn, and every
    parallel region of any peer takes whole scheduler ticks: 14 ms for a product that needs 0.2 ms.
    """
    if not hasattr(os, "sched_setaffinity") or len(cores := os.sched_getaffinity(0)) < 2:
        return
    own_core = {min(cores)}
    original = {}
    for thread in map(int, os.listdir("/proc/self/task")):
        with contextlib.suppress(ProcessLookupError):
            original[thread] = os.sched_getaffinity(thread)
            os.sched_setaffinity(
                thread, own_core if thread == threading.get_native_id() else cores - own_core
            )
    try:
        call()
    finally:
        # A thread started during the call has inherited a narrowed mask.
        for thread in map(int, os.listdir("/proc/self/task")):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, original.get(thread, cores))


def _best_within_budget(sample, budget):
    deadline = time.perf_counter() + budget
    samples = []
    while len(samples) < FEWEST_BATCHES or time.perf_counter() < deadline:
        samples.append(sample())
    return min(samples)


def with_peak_bytes(call):
    """The call's result, and how far resident memory rose during it (None where the system cannot say).

    Resident memory is the only gauge that sees every peer's allocator.
    """
    # Freed pages that malloc still holds would hide new temporaries.
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's high-water mark.
        before = high_water_bytes()
    except OSError:
        return call(), None
    result = call()
    return result, max(0, high_water_bytes() - before)


def high_water_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
