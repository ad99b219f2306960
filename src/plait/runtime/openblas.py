"""Runs parallel work on OpenBLAS's workers while they are awake, so that two pools never share the cores.

After each job those workers spin for about 0.1 s and yield to no one. Threads of Plait's would have to take
turns with them. OpenBLAS's `gotoblas_pthread` runs any function on them, and needs no change of its settings.

A worker is awake if its CPU clock is running. That clock is learnt from a first loan, which is made only once
Plait's own workers have lost their cores. Each loan keeps the workers awake in turn, so they are left to fall
asleep when OpenBLAS has had no work for them for a while. Its work shows in their floating-point flags.

The words of a loan are plain: the fences with which OpenBLAS hands over its own jobs and results cover them.
"""

from __future__ import annotations

import ctypes
import sys
import threading

from plait.llvm import target
from plait.llvm.builder import I1, I32, I64, PTR, UNOPTIMISED, VOID, Function, Module, Val
from plait.runtime import atomics

# An extension module finds the symbols of the library that it links to. NumPy and SciPy may have one each.
_USERS = ("numpy.linalg._umath_linalg", "scipy.linalg._flapack")
_SYMBOLS = ("gotoblas_pthread", "blas_cpu_number", "blas_server_avail")

# Loans end this long after OpenBLAS's last work, and the rest that follows is longer than its workers spin.
_LEASE_NANOSECONDS, _REST_NANOSECONDS = 100_000_000, 200_000_000
# A worker that comes this late is busy or has lost its core, and is left alone many times as long.
_LATE_NANOSECONDS, _REST_AFTER_LATENESS = 1_000_000, 20
# Another thread's clock takes microseconds to read, so it is not read more often than this between loans.
_TRUSTED_NANOSECONDS = 200_000
_ALL_FLOATING_POINT_FLAGS = 0x3F
_ENVIRONMENT_WORDS = 8  # room for a `fenv_t`
_MONOTONIC = 1

# The words of a library's record, which start with the addresses of `_SYMBOLS`.
_RUN, _COUNT, _HAS_WORKERS, CLOCK, WORKED_AT, RESTS_UNTIL, LOANS, SEEN_AWAKE_AT = range(8)
_WORDS = 8
libraries = (ctypes.c_int64 * _WORDS * len(_USERS))()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(libraries))  # threads outlive the interpreter's shutdown
_main_thread = ctypes.c_uint64(threading.main_thread().ident or 0)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_main_thread))
_seen: set[str] = set()

# The words of the loan in hand.
_TASK, _CONTEXT, _PARTS, _MODE, _LIBRARY, _BEGAN_AT = range(6)
_loan = (ctypes.c_int64 * _WORDS)()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_loan))

IMPORTS = {
    "plait_blas_libraries": ctypes.addressof(libraries),
    "plait_blas_loan": ctypes.addressof(_loan),
    "plait_main_thread": ctypes.addressof(_main_thread),
}


def find_libraries() -> None:
    """Note each copy of OpenBLAS with workers of its own that has been imported."""
    for name, record in zip(_USERS, libraries):
        if name in _seen or name not in sys.modules:
            continue
        _seen.add(name)
        library = ctypes.CDLL(getattr(sys.modules[name], "__file__", None))
        if all(hasattr(library, symbol) for symbol in _SYMBOLS):
            run, *others = (ctypes.addressof(ctypes.c_char.in_dll(library, symbol)) for symbol in _SYMBOLS)
            if all(other[_RUN] != run for other in libraries):
                record[_RUN], record[_COUNT], record[_HAS_WORKERS] = run, *others


def nanoseconds(fn: Function, clock: Val | None = None) -> Val:
    """The time on a clock, which by default is the monotonic one. It is zero if there is no such clock."""
    time = fn.stack(I64, 2)
    time.store(fn.const(I64.times(2), 0))
    fn.call("clock_gettime", I32, fn.const(I32, _MONOTONIC) if clock is None else clock, time)
    return time.load(I64) * 10**9 + time.offset(I64, 1).load(I64)


def _global(fn: Function, name: str) -> Val:
    fn.module.globals[name] = "external global i8"
    return fn.symbol(name)


def _loaned(fn: Function, word: int) -> Val:
    return _global(fn, "plait_blas_loan").offset(I64, word)


def _define_guest(module: Module) -> str:
    """Run one part, and leave a worker in its own floating-point mode with no flag raised."""
    fn = module.function("guest", VOID, [I64], attributes=UNOPTIMISED)
    (part,), record = fn.params, _loaned(fn, _LIBRARY).load(PTR)
    task, context, parts = _loaned(fn, _TASK).load(PTR), _loaned(fn, _CONTEXT).load(PTR), _loaned(fn, _PARTS)
    with fn.when(part.eq(0)):
        fn.call(task, VOID, context, part, parts.load(I64))
        fn.ret()
    flags, own = fn.const(I32, _ALL_FLOATING_POINT_FLAGS), fn.stack(I64, _ENVIRONMENT_WORDS)
    with fn.when(fn.call("fetestexcept", I32, flags).ne(0)):
        fn.call("feclearexcept", I32, flags)
        with fn.when(part.eq(1)):
            record.offset(I64, WORKED_AT).store(nanoseconds(fn))
    with fn.when(part.eq(1)):
        _loaned(fn, _BEGAN_AT).store(nanoseconds(fn))
        fn.call("pthread_getcpuclockid", I32, fn.call("pthread_self", I64), record.offset(I64, CLOCK))
    fn.call("fegetenv", I32, own)
    fn.call("fesetenv", I32, _loaned(fn, _MODE).load(PTR))
    atomics.fetch_afresh(fn, target.host().is_x86)
    fn.call(task, VOID, context, part, parts.load(I64))
    fn.call("fesetenv", I32, own)
    return fn.name


def define_borrow(module: Module) -> str:
    """Define `borrow_workers(task, context, parts, mode, is_crowded)`, which says whether it ran the parts.

    Only the main thread borrows, since OpenBLAS stops its workers at exit even if they are in use.
    """
    guest = _define_guest(module)
    fn = module.function("borrow_workers", I1, [PTR, PTR, I64, PTR, I1], attributes=UNOPTIMISED)
    parts, is_crowded = fn.params[2], fn.params[4]
    with fn.when(fn.call("pthread_self", I64).ne(_global(fn, "plait_main_thread").load(I64))):
        fn.ret(fn.const(I1, 0))
    now = nanoseconds(fn)
    with fn.loop(0, len(_USERS)) as number:
        record, unfit = _global(fn, "plait_blas_libraries").offset(I64, number * _WORDS), fn.label()
        # Another thread may be filling these in, and Arm may show them in any order.
        run, *places = (record.offset(I64, word).load(PTR) for word in (_RUN, _COUNT, _HAS_WORKERS))
        is_known, rests_until = run.ne(0) & places[0].ne(0) & places[1].ne(0), record.offset(I64, RESTS_UNTIL)
        fn.jump_unless(is_known & (now >= rests_until.load(I64)), unfit)
        count, has_workers = (place.load(I32) for place in places)
        fn.jump_unless(has_workers.ne(0) & (count.convert("sext", I64) >= parts), unfit)

        clock, is_awake = record.offset(I64, CLOCK).load(I32), fn.variable(is_crowded)
        is_trusted = now - record.offset(I64, SEEN_AWAKE_AT).load(I64) < _TRUSTED_NANOSECONDS
        is_awake.set(is_awake.get() | is_trusted)
        with fn.when(clock.ne(0) & ~is_trusted):
            used = nanoseconds(fn, clock)
            with fn.when(used.ne(0)):  # or a fork has ended that worker
                is_awake.set(nanoseconds(fn, clock) > used)
        fn.jump_unless(is_awake.get(), unfit)
        with fn.when(~is_trusted):
            record.offset(I64, SEEN_AWAKE_AT).store(now)

        for word, value in {
            _LIBRARY: record,
            **dict(zip((_TASK, _CONTEXT, _PARTS, _MODE), fn.params)),
        }.items():
            _loaned(fn, word).store(value)
        # Each thread is given a pointer one byte further on, which serves as the number of its part.
        fn.call(run, I32, parts.convert("trunc", I32), fn.symbol(guest), fn.const(PTR, 0), fn.const(I32, 1))
        record.offset(I64, LOANS).store(record.offset(I64, LOANS).load(I64) + 1)
        waited = _loaned(fn, _BEGAN_AT).load(I64) - now
        with fn.when(now - record.offset(I64, WORKED_AT).load(I64) > _LEASE_NANOSECONDS):
            rests_until.store(nanoseconds(fn) + _REST_NANOSECONDS)
        with fn.when(waited > _LATE_NANOSECONDS):
            rested = nanoseconds(fn) + waited * _REST_AFTER_LATENESS
            rests_until.store(rested.intrinsic("smax", rests_until.load(I64)))
        fn.ret(fn.const(I1, 1))
        fn.start(unfit)
    fn.ret(fn.const(I1, 0))
    return fn.name
