"""The thread pool, in native code.

`plait_parallel(task, context, parts)` runs `task(context, part, parts)` for every part. Each thread
prefers its own part, so that it meets the same data in its cache on every call; the caller takes over any
part that no worker has claimed, so a sleeping or descheduled worker never holds it up. A caller that finds
the pool busy runs all the parts itself, which makes the pool re-entrant and leaves results unchanged.
Each part runs in the caller's floating-point mode, so it does not matter which thread takes it.
While OpenBLAS's workers are awake they take the place of these: see `openblas`.

Weak ordering is safe, as work is handed over only through sequentially consistent atomics:
- `_BUSY` is a lock. Its holder alone writes the job, the mode, the handles and `_STARTED`.
- Those plain writes come before the offer, and a worker reads them only once it has claimed that offer.
- A part's writes come before its addition to `_DONE`, which the caller reads before it returns.
- The caller offers and then reads `_SLEEPERS`; a worker adds to that and then reads its offer. So one of
  them sees the other, and the lock keeps the waking from falling between the worker's look and its sleep.
- The caller's core and the number of threads are single words, of which any recent value will do.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import os

from plait.llvm.builder import I1, I8, I64, PTR, VOID, Function, Module, Val
from plait.llvm.target import Target
from plait.runtime import atomics, loader, openblas, systems
from plait.runtime.images import Mapped
from plait.runtime.systems.interface import Gathering

MAX_THREADS = 256
_SPINS_BEFORE_SLEEP = 10_000  # a few hundred microseconds
_SPINS_PER_ROUND = 250
_LOST_CORE_NANOSECONDS = 500_000

# The pool's state is one block of memory. Fields that different threads write have a cache line each.
_LINE = systems.HOST.cache_line
_THREADS, _BUSY, _STARTED, _SLEEPERS, _DONE, _JOB, _FLOATING_POINT_MODE, _MUTEX, _CONDITION, _OFFERS = (
    line * _LINE for line in (0, 1, 2, 3, 4, 5, 6, 7, 9, 11)
)
_CALLERS_CPU = _JOB + 24
_CROWDED = _SLEEPERS + 8  # whether a worker has lost its core to another thread since the last call
# Each worker has a line, with what it is offered and then its handle.
_NOTHING, _PART, _EXIT = range(3)
_HANDLE = 8
_block = ctypes.create_string_buffer(_OFFERS + (MAX_THREADS + 1) * _LINE)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_block))  # workers outlive the interpreter's shutdown
STATE_ADDRESS = -(-ctypes.addressof(_block) // _LINE) * _LINE
_thread_count = ctypes.c_int64.from_address(STATE_ADDRESS + _THREADS)
_chosen: list[int] = []


def get_num_threads() -> int:
    """How many threads compiled code may use, the calling one included."""
    return _thread_count.value


def set_num_threads(count: int) -> None:
    """Set how many threads compiled code may use, the calling one included."""
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    _thread_count.value = count
    _chosen[:] = [count]


def limit_default(count: int) -> None:
    """Use no more threads than this, unless the user has chosen a number."""
    if not _chosen:
        _thread_count.value = min(_thread_count.value, count)


def _chosen_by_environment() -> int | None:
    chosen = os.environ.get("PLAIT_NUM_THREADS", "").strip()
    if chosen:
        if not chosen.isdecimal() or int(chosen) < 1:
            raise ValueError(f"PLAIT_NUM_THREADS must be a positive integer, not {chosen!r}")
        return int(chosen)
    # It has a number for each level of nesting. Other libraries ignore one that is not valid.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() and int(outermost) else None


def _start_with_default() -> None:
    _thread_count.value = min(systems.HOST.useful_threads(), MAX_THREADS)
    if count := _chosen_by_environment():
        set_num_threads(min(count, MAX_THREADS))


def _stop_workers() -> None:
    """Python warns of a fork in a process that has threads. The next call starts them again."""
    if ctypes.c_int64.from_address(STATE_ADDRESS + _STARTED).value:
        ctypes.CFUNCTYPE(None)(library()["plait_stop_workers"])()


def _forget_workers() -> None:
    ctypes.memset(STATE_ADDRESS + _BUSY, 0, _OFFERS + MAX_THREADS * _LINE - _BUSY)


def _field(fn: Function, offset: int | Val) -> Val:
    fn.module.globals["plait_pool"] = "external global i8"
    return fn.symbol("plait_pool").offset(I8, offset)


def thread_count(fn: Function) -> Val:
    """Emit a read of the number of threads in use."""
    return _field(fn, _THREADS).load(I64)


def _gathering(fn: Function) -> Gathering:
    return Gathering(_field(fn, _MUTEX), _field(fn, _CONDITION))


def _offer(fn: Function, part: Val) -> Val:
    return _field(fn, part * _LINE + _OFFERS)


def _claim(fn: Function, part: Val) -> Val:
    return atomics.update(_offer(fn, part), "xchg", _NOTHING)


def _run(fn: Function, part: Val) -> None:
    task, context = _field(fn, _JOB).load(PTR), _field(fn, _JOB + 8).load(PTR)
    fn.call(task, VOID, context, part, _field(fn, _JOB + 16).load(I64))
    atomics.update(_field(fn, _DONE), "add", 1)


def _offer_to_workers(fn: Function, parts: Val, offer: int) -> None:
    with fn.loop(1, parts) as part:
        atomics.update(_offer(fn, part), "xchg", offer)
    with fn.when(atomics.read(_field(fn, _SLEEPERS)).ne(0), rare=True):
        systems.HOST.enter(gathering := _gathering(fn))
        systems.HOST.leave(gathering)
        systems.HOST.wake_all(gathering)


def _define_worker(module: Module, is_x86: bool) -> None:
    system = systems.HOST
    system.step_aside(_field(module.function("step_aside", I1, []), _CALLERS_CPU))
    fn = module.function("worker", PTR, [I64])
    (part,), gathering = fn.params, _gathering(fn)
    with fn.forever():
        offered, sleep = fn.label(), fn.label()
        with fn.loop(0, _SPINS_BEFORE_SLEEP // _SPINS_PER_ROUND):
            fn.jump_unless(fn.call("step_aside", I1), sleep)
            with fn.loop(0, _SPINS_PER_ROUND):
                fn.jump_unless(atomics.read(_offer(fn, part)).eq(_NOTHING), offered)
                atomics.pause(fn, is_x86)
            yielded_at = system.now(fn)
            system.yield_core(fn)  # to a thread with work to do, such as one of OpenBLAS's
            with fn.when(system.now(fn) - yielded_at > _LOST_CORE_NANOSECONDS):
                atomics.update(_field(fn, _CROWDED), "xchg", 1)
                fn.leave(f"br label %{sleep}")
        fn.start(sleep)
        system.enter(gathering)
        atomics.update(_field(fn, _SLEEPERS), "add", 1)
        with fn.when(atomics.read(_offer(fn, part)).eq(_NOTHING)):
            system.sleep_in(gathering)
        atomics.update(_field(fn, _SLEEPERS), "sub", 1)
        system.leave(gathering)
        fn.call("step_aside", I1)
        fn.start(offered)
        offer = _claim(fn, part)
        with fn.when(offer.eq(_EXIT)):
            fn.ret(fn.const(PTR, 0))
        with fn.when(offer.eq(_PART)):
            system.set_float_mode(_field(fn, _FLOATING_POINT_MODE))
            atomics.fetch_afresh(fn, is_x86)
            _run(fn, part)


def _start_workers(fn: Function, parts: Val) -> None:
    started = _field(fn, _STARTED).load(I64)
    with fn.when(started + 1 < parts, rare=True):
        with fn.when(started.eq(0)):
            systems.HOST.prepare(_gathering(fn))
        with fn.loop(started + 1, parts) as part:  # the caller runs the parts of any that does not start
            systems.HOST.start_thread(_offer(fn, part).offset(I8, _HANDLE), fn.symbol("worker"), part)
        _field(fn, _STARTED).store(parts - 1)


def _define_stop_workers(module: Module) -> None:
    """A pool that is busy is left alone, as the process then has another thread in any case."""
    fn = module.function("plait_stop_workers", VOID, [], exported=True)
    with fn.when(atomics.update(_field(fn, _BUSY), "xchg", 1).ne(0)):
        fn.ret()
    parts = _field(fn, _STARTED).load(I64) + 1
    _offer_to_workers(fn, parts, _EXIT)
    with fn.loop(1, parts) as part:
        handle = _offer(fn, part).offset(I8, _HANDLE).load(I64)
        with fn.when(handle.ne(0)):
            systems.HOST.join_thread(handle)
        _claim(fn, part)
    _field(fn, _STARTED).store(fn.index(0))
    atomics.update(_field(fn, _BUSY), "xchg", 0)


def _try_to_borrow(fn: Function) -> None:
    """Workers that are all awake on cores of their own have no rivals, so there is no need to look."""
    borrow, crowded = openblas.define_borrow(fn.module), _field(fn, _CROWDED)
    with fn.when((atomics.read(_field(fn, _SLEEPERS)) | atomics.read(crowded)).ne(0)):
        mode, is_crowded = _field(fn, _FLOATING_POINT_MODE), atomics.update(crowded, "xchg", 0).ne(0)
        with fn.when(fn.call(borrow, I1, *fn.params, mode, is_crowded)):
            atomics.update(_field(fn, _BUSY), "xchg", 0)
            fn.ret()


def _define_parallel(module: Module, is_x86: bool) -> None:
    fn = module.function("plait_parallel", VOID, [PTR, PTR, I64], exported=True)
    task, context, parts = fn.params
    with fn.when(atomics.update(_field(fn, _BUSY), "xchg", 1).ne(0)):
        with fn.loop(0, parts) as part:
            fn.call(task, VOID, context, part, parts)
        fn.ret()
    systems.HOST.save_float_mode(_field(fn, _FLOATING_POINT_MODE))
    if systems.HOST.lends_blas_workers:
        _try_to_borrow(fn)
    systems.HOST.note_core(_field(fn, _CALLERS_CPU))
    _start_workers(fn, parts)
    for position, word in enumerate(fn.params):
        _field(fn, _JOB + 8 * position).store(word)
    _field(fn, _DONE).store(fn.index(1))
    _offer_to_workers(fn, parts, _PART)
    fn.call(task, VOID, context, fn.index(0), parts)
    with fn.loop(1, parts) as part, fn.when(_claim(fn, part).eq(_PART)):
        _run(fn, part)
    with fn.forever() as finished:
        with fn.loop(0, _SPINS_BEFORE_SLEEP // 10):
            fn.jump_unless(atomics.read(_field(fn, _DONE)) < parts, finished)
            atomics.pause(fn, is_x86)
        systems.HOST.yield_core(fn)  # the worker may be waiting for this core
    atomics.update(_field(fn, _BUSY), "xchg", 0)


@loader.Shared
def pool(target: Target) -> str:
    module = Module()
    _define_worker(module, target.is_x86)
    _define_stop_workers(module)
    _define_parallel(module, target.is_x86)
    return str(module)


@functools.cache
def _library() -> Mapped:
    loaded = pool.load({"plait_pool": STATE_ADDRESS, **openblas.IMPORTS})
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(loaded))  # never unmap code that workers are running
    return loaded


def library() -> Mapped:
    if systems.HOST.lends_blas_workers:
        openblas.find_libraries()
    return _library()


_start_with_default()
systems.HOST.at_fork(before=_stop_workers, after_in_child=_forget_workers)
