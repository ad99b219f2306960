"""The frame of a parallel loop's body, which threads run as `task(context, part, parts)`.

The context starts with the words below, and then has whatever the body needs from the program around it.
A thread that fails leaves a note there, and the note of the earliest iteration is the one that counts.

Ctrl-C should leave the caller's arrays as they are at some moment of the loop run in order. So threads take
chunks of iterations in order, and a loop that writes such arrays is given time: first to finish before
signals are looked at, and then to finish the chunks that have been taken.

No data passes between threads here: the pool publishes the context, and collects the results and the note.
Chunks are dealt by an atomic addition and notes are written under a lock, so a stale peek only delays a stop.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from plait.backends.cpu.kernels import word_types
from plait.backends.host.frame import DETAIL_WORDS, Frame
from plait.backends.scalar import numbers
from plait.ir.sizes import Symbol
from plait.llvm.builder import I1, I64, PTR, VOID, Val
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import THREAD, THREADS
from plait.runtime import arena, atomics, systems

_COUNT, _THREADS, _CALLER, _THREAD_STATE, _LAST_CHECK, _CHUNK, _INTERRUPTED_AT = range(7)
# Those that threads change have a cache line of their own.
_NEXT, _RUNNING = 8, 9
_FAILED_AT, _LOCK, _SITE, _DETAILS = 16, 17, 18, 19
_INPUTS = _DETAILS + DETAIL_WORDS
_NO_MEMORY = -1
_CHUNKS_PER_THREAD = 8
_NANOSECONDS_TO_FINISH = 5 * 10**8


class TaskFrame(Frame):
    """Its scratch memory is its own, and lasts for one call."""

    def __init__(self, outer: Frame, loop: s.For, is_seen: bool) -> None:
        """`is_seen` says whether the loop may write the caller's arrays."""
        self.loop, self.is_seen, module = loop, is_seen, outer.fn.module
        memories = [x for x in s.memories(loop) if x in outer.slots]
        fn = module.function(f"task{len(module.functions)}", VOID, [PTR, I64, I64], attributes="noinline")
        numbering = {slot: k for k, slot in enumerate(dict.fromkeys(outer.slots[x] for x in memories))}
        super().__init__(
            fn, outer.target, {x: numbering[outer.slots[x]] for x in memories}, outer.releases_gil
        )
        self.outer, self.sites, self._tags = outer, outer.sites, outer._tags
        self._inputs: dict[Symbol, int] = {}
        self._words = _INPUTS
        self._iteration = fn.variable(fn.index(0))
        self._is_caller = systems.HOST.this_thread(fn).eq(self._word(_CALLER).load(I64))
        for slot in range(self._slot_count):
            arena.set_slot(self._table, fn.index(slot), fn.const(PTR, 0), fn.index(0))
        self.set(THREADS, self._word(_THREADS).load(I64))
        self.set(THREAD, fn.params[1])
        atomics.update(self._word(_RUNNING), "add", 1)

    def _word(self, position: int) -> Val:
        return self.fn.params[0].offset(I64, position)

    def get(self, item: Symbol) -> Any:
        if item in self.cells:
            return super().get(item)
        types = word_types(item)
        if item not in self._inputs:
            self._inputs[item], self._words = self._words, self._words + len(types)
        fixed = ", !invariant.load " + self.fn.module.metadata("!{}")
        return numbers.joined(
            [self._word(self._inputs[item] + k).load(x, None, fixed) for k, x in enumerate(types)]
        )

    @contextmanager
    def ranges(self) -> Iterator[tuple[Val, Val]]:
        """This thread's chunks. The first is the same each time, so that it meets the same data."""
        fn, count, chunk = self.fn, self._word(_COUNT).load(I64), self._word(_CHUNK).load(I64)
        following = fn.variable(chunk * fn.params[1])
        with fn.forever() as finished:
            start = following.get()
            fn.jump_unless(start < atomics.peek(self._word(_FAILED_AT)), finished)
            yield start, (start + chunk).intrinsic("smin", count)
            fn.jump_unless(atomics.peek(self._word(_NEXT)) < count, finished)
            if self.can_pause:
                self._on_pause()
            following.set(atomics.update(self._word(_NEXT), "add", chunk))

    def set(self, item: Symbol, value: numbers.Number) -> None:
        if item is self.loop.index:
            self._iteration.set(numbers.parts(value)[0] - self.size(self.loop.start))
        super().set(item, value)

    def _on_pause(self) -> None:
        """Only the calling thread can run Python's signal handlers."""
        fn = self.fn
        with fn.when(self._is_caller):
            self._check_signals()
        fn.jump_unless(self._iteration.get() <= atomics.peek(self._word(_FAILED_AT)), self._on_exception)

    def _check_signals(self) -> None:
        fn, state, since = self.fn, self._word(_THREAD_STATE).load(PTR), self._word(_INTERRUPTED_AT)
        with (
            fn.when(since.load(I64).eq(0)),
            fn.when(~fn.call(self._signal_checker(), I1, state, self._word(_LAST_CHECK))),
        ):
            fn.call("PyEval_SaveThread", PTR)
            since.store(systems.HOST.now(fn))
            atomics.update(self._word(_NEXT), "xchg", self._word(_COUNT).load(I64))
        with (
            fn.when(since.load(I64).ne(0)),
            fn.when(systems.HOST.now(fn) - since.load(I64) >= _NANOSECONDS_TO_FINISH * self.is_seen),
        ):
            self._note_failure(fn.index(-1), fn.index(0))

    def _note_failure(self, iteration: Val, site: Val) -> None:
        fn = self.fn
        with fn.forever() as locked:
            fn.jump_unless(atomics.update(self._word(_LOCK), "xchg", 1).ne(0), locked)
        with fn.when(iteration < atomics.peek(self._word(_FAILED_AT))):
            atomics.update(self._word(_FAILED_AT), "xchg", iteration)
            self._word(_SITE).store(site)
            self._word(_DETAILS).store(self._details.load(I64.times(DETAIL_WORDS)))
        atomics.update(self._word(_LOCK), "xchg", 0)

    def end(self) -> None:
        fn = self.fn
        # Otherwise an input that is used after a check is loaded again in each iteration.
        fn.param_attributes[0] = f"align 8 dereferenceable({8 * self._words})"
        fn.leave(f"br label %{self._on_exception}")
        if self.can_fail:
            fn.start(self._on_no_memory)
            self._failed_site.set(_NO_MEMORY)
            fn.start(self._on_check)
            self._note_failure(self._iteration.get(), self._failed_site.get())
        fn.start(self._on_exception)
        for slot in range(self._slot_count):
            fn.call("free", VOID, arena.pointer_field(self._table, slot).load(PTR))
        atomics.update(self._word(_RUNNING), "sub", 1)
        if self.can_pause:  # another thread's iteration may never end
            with fn.when(self._is_caller), fn.forever() as alone:
                with fn.loop(0, 2**12):
                    fn.jump_unless(atomics.peek(self._word(_RUNNING)).ne(0), alone)
                systems.HOST.yield_core(fn)
                with fn.when(atomics.peek(self._word(_FAILED_AT)) >= 0):
                    self._check_signals()

    def launch(self, count: Val, parts: Val, work: Val, is_even: bool, most_work: int) -> None:
        """Emits, in the outer frame, the running of the task and the raising of its failure.

        No chunk is more than `most_work`, if it can be helped.
        """
        outer, fn = self.outer, self.outer.fn
        inputs = [part for item in self._inputs for part in numbers.parts(outer.get(item))]
        context, zero, is_shared = outer.store_words(inputs, start=_INPUTS), fn.index(0), parts > 1
        parts = parts.intrinsic("smax", 1)
        each = work.binary("udiv", parts * most_work) + 1
        chunks = parts * (each if is_even else each.intrinsic("smax", _CHUNKS_PER_THREAD))
        chunk = (count + (chunks - 1 if is_even else 0)).binary("udiv", chunks).intrinsic("smax", 1)
        chunk = (chunk + (self.loop.lanes - 1)) & -self.loop.lanes
        is_given_time = self.is_seen and self.can_pause
        words = {_COUNT: count, _THREADS: is_shared.select(1, outer.get(THREADS)), _FAILED_AT: count}
        words |= {_CALLER: systems.HOST.this_thread(fn), _THREAD_STATE: outer._thread_state.get()}
        words |= {_CHUNK: chunk, _NEXT: chunk * parts, _RUNNING: zero, _LOCK: zero, _INTERRUPTED_AT: zero}
        words[_LAST_CHECK] = (
            systems.HOST.now(fn) + _NANOSECONDS_TO_FINISH if is_given_time else outer._last_check.load(I64)
        )
        for position, word in words.items():
            context.offset(I64, position).store(word)
        for taken in fn.branches(is_shared):
            if taken:
                fn.call("plait_parallel", VOID, fn.symbol(self.fn.name), context, parts)
            else:
                fn.call(self.fn.name, VOID, context, zero, fn.index(1))
        if not is_given_time:
            outer._last_check.store(context.offset(I64, _LAST_CHECK).load(I64))
        if self.can_pause:
            with fn.when(context.offset(I64, _INTERRUPTED_AT).load(I64).ne(0), rare=True):
                outer._take_gil()
                fn.leave(f"br label %{outer._on_exception}")
        if self.can_fail:
            outer.can_fail = True
            with fn.when(context.offset(I64, _FAILED_AT).load(I64) < count, rare=True):
                site = context.offset(I64, _SITE).load(I64)
                fn.jump_unless(site.ne(_NO_MEMORY), outer._on_no_memory)
                outer._details.store(context.offset(I64, _DETAILS).load(I64.times(DETAIL_WORDS)))
                outer._failed_site.set(site)
                fn.leave(f"br label %{outer._on_check}")
