"""The state of one native call: its scalars and memory, the GIL, and the way back into Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from plait.backends.host.calls import SCALAR_WORDS, direct_symbol
from plait.backends.host.leases import Leases
from plait.backends.host.scope import Scope, Variables
from plait.backends.scalar import arithmetic
from plait.backends.scalar.access import Access
from plait.backends.scalar.numbers import Cell, Number
from plait.ir import sizes
from plait.ir.dtypes import DType
from plait.ir.primitives import DUE, INTERRUPTED
from plait.ir.sizes import Shape, Size
from plait.llvm.builder import I1, I8, I32, I64, PTR, VOID, Function, Type, Val
from plait.llvm.target import Target
from plait.loops.ir.expressions import Memory
from plait.runtime import arena, ndarrays, systems

DETAIL_WORDS = 16
_WORK_BETWEEN_CLOCK_READS = 2**22
_NANOSECONDS_BETWEEN_SIGNAL_CHECKS = 10**8  # each one has to wait for the GIL
_PATIENCE = 10  # how many of those may be missed while waiting for a pause
_WORK_OF_A_PAUSE = 4
_MICROSECONDS_TO_WAKE = 100  # for a thread that waits for a lease


class Frame(Variables):
    """Emits into `entry(handler, args, count)`, a CPython function; `args[0]` is the call's objects."""

    def __init__(self, fn: Function, target: Target, slots: dict[Memory, int], releases_gil: bool) -> None:
        super().__init__(fn, target)
        self.slots, self.releases_gil, self.scope = slots, releases_gil, Scope(self)
        self.sites: list[Any] = []
        """The checks and calls that native code may ask Python to act on, by number."""
        self._slot_count = len(set(slots.values()))
        self._table = fn.stack(I64, arena.SLOT_WORDS * (self._slot_count + 1))
        self._thread_state = fn.variable(fn.const(PTR, 0))
        self._budget = fn.variable(fn.index(_WORK_BETWEEN_CLOCK_READS))
        self._last_check = fn.stack(I64)
        self._last_check.store(fn.index(0))
        self._failed_site, self._details = fn.variable(fn.index(0)), fn.stack(I64, DETAIL_WORDS)
        self._on_check, self._on_no_memory, self._on_exception = fn.label(), fn.label(), fn.label()
        self._tags: dict[Any, str] = {}
        self.can_fail = self.can_pause = False
        self.awaits_pause = False
        """Whether a loop around this point has a pause, which is the better place for an interrupt."""
        self._is_spent = fn.variable(fn.const(I1, 0))
        self._interrupt = fn.stack(PTR, 3)
        self._set_aside = fn.stack(PTR, 3)
        self._reserved: dict[Memory, Cell] = {}
        self.leases: Leases | None = None
        """If the program takes any."""

    def size(self, size: Size) -> Val:
        return self.scope.size(size)

    def separate_arguments(self, arguments: Sequence[Memory]) -> None:
        """Tell LLVM which arguments overlap no other memory that is written."""
        metadata = self.fn.module.metadata
        root = metadata('!{!"plait"}')
        sharers = Counter(region for memory in arguments for region in memory.regions)
        for number, memory in enumerate([None, *arguments]):
            if memory is None or all(sharers[region] == 1 for region in memory.regions):
                type = metadata(f'!{{!"memory{number}", {root}, i64 0}}')
                self._tags[memory] = ", !tbaa " + metadata(f"!{{{type}, {type}, i64 0}}")

    def alias_tag(self, memory: Memory) -> str:
        return self._tags.get(None if memory.space in ("scratch", "result", "work") else memory, "")

    def store_words(self, values: Sequence[Val], start: int = 0, room: int = 0) -> Val:
        block = self.fn.stack(I64, max(start + len(values), room, 2))
        for position, value in enumerate(values):
            block.offset(I64, start + position).store(value)
        return block

    def begin(self) -> None:
        if self._slot_count:
            self.fn.call("plait_borrow", VOID, self._table, self.fn.index(self._slot_count))
        self._release_gil()

    def _release_gil(self) -> None:
        if self.releases_gil:
            self._thread_state.set(self.fn.call("PyEval_SaveThread", PTR))

    def _take_gil(self) -> None:
        if self.leases:
            self.leases.give_back(self._thread_state.get())
        elif self.releases_gil:
            self.fn.call("PyEval_RestoreThread", VOID, self._thread_state.get())

    def give_back_leases(self) -> None:
        if self.leases:
            with self.fn.when(self.leases.has_any()):
                self._take_gil()
                self._release_gil()

    def _return(self, result: Val) -> None:
        if self._slot_count:
            self.fn.call("plait_leave", VOID, self._table, self.fn.index(self._slot_count))
        self.fn.ret(result)

    def _ask_python(self, site: Val, words: Val) -> Val:
        self.fn.module.table("format", I8, b"LLO\0")
        self.fn.module.declare("PyObject_CallFunction", PTR, [PTR, PTR, "..."])  # type: ignore[list-item]
        handler, args, _ = self.fn.params
        operands = [handler, self.fn.symbol("format"), site, words.convert("ptrtoint", I64), args.load(PTR)]
        return self.fn.emit(
            PTR, f"call ptr (ptr, ptr, ...) @PyObject_CallFunction({', '.join(map(str, operands))})"
        )

    def end(self) -> None:
        fn = self.fn
        self._take_gil()
        self._return(fn.call("PyLong_FromLongLong", PTR, fn.index(0)))
        if self.can_fail:
            fn.start(self._on_check)
            self._take_gil()
            self._ask_python(self._failed_site.get(), self._details)
            fn.leave(f"br label %{self._on_exception}")
            fn.start(self._on_no_memory)
            self._take_gil()
            fn.call("PyErr_NoMemory", PTR)
        fn.start(self._on_exception)
        self._return(fn.const(PTR, 0))

    def _site(self, site: Any) -> Val:
        self.sites.append(site)
        return self.fn.index(len(self.sites) - 1)

    def note_failure(self, site: Any, details: Sequence[tuple[Number, DType]]) -> None:
        self.can_fail = True
        self._failed_site.set(self._site(site))
        for position, (value, dtype) in enumerate(details):
            self.scalar_at(self._details.offset(I64, position * SCALAR_WORDS), dtype).store(value)

    def withdraw(self) -> None:
        """Returns 1, which says that nothing has been done."""
        self._take_gil()
        self._return(self.fn.call("PyLong_FromLongLong", PTR, self.fn.index(1)))

    def fail(self) -> None:
        """With the failure that was noted last."""
        self.fn.leave(f"br label %{self._on_check}")

    def scalar_at(self, pointer: Val, dtype: DType) -> Access:
        return Access(pointer, dtype, self.fn.index(0), self.target)

    def call_python(self, site: Any, words: Val) -> None:
        self._take_gil()
        result = self._ask_python(number := self._site(site), words)
        is_fine = result.convert("ptrtoint", I64).ne(0)
        if site.callee.role == "write back":
            with self.fn.when(~is_fine, rare=True):
                parts = [self._set_aside.offset(PTR, k) for k in range(3)]
                self.fn.call("PyErr_Fetch", VOID, *parts)
                self.fn.call("Py_DecRef", VOID, self._ask_python(number, words))
                self.fn.call("PyErr_Restore", VOID, *(part.load(PTR) for part in parts))
        self.fn.jump_unless(is_fine, self._on_exception)
        self.fn.call("Py_DecRef", VOID, result)
        self._release_gil()

    def call_directly(self, site: Any, result: Type, operands: Sequence[Val]) -> Val:
        if site.callee.role == "leased":
            assert self.leases is not None
            operands = [operands[0].convert("inttoptr", PTR), *operands[1:]]
            self.leases.require(operands[0], self._thread_state.get(), self._on_exception)
        self.sites.append(site)
        return self.fn.call(direct_symbol(len(self.sites) - 1), result, *operands)

    def new_result(self, holder: Val, shape: Shape) -> Val:
        """Makes an array of the dtype that is first in a list, and puts it second."""
        fn, extents = self.fn, self.store_words([self.size(n) for n in shape])
        self._take_gil()
        dtype = fn.call("PyList_GetItem", PTR, holder, fn.index(0))
        array = ndarrays.new_array(dtype, fn.index(len(shape)), extents)
        fn.jump_unless(array.convert("ptrtoint", I64).ne(0), self._on_exception)
        fn.call("PyList_SetItem", I32, holder, fn.index(1), array)
        self._release_gil()
        return array

    def spend(self, work: Val | int) -> None:
        self._budget.set(self._budget.get() - work)

    def allow_interrupt(self) -> None:
        """Now and then, let Python run its signal handlers."""
        self.can_pause = True
        with self.fn.when(self._budget.get() < 0, rare=True):
            self._budget.set(_WORK_BETWEEN_CLOCK_READS)
            self._on_pause()

    def _on_pause(self) -> None:
        self.give_back_leases()
        fn, state = self.fn, self._thread_state.get()
        self._is_spent.set(fn.const(I1, 1))
        checker = self._signal_checker(_PATIENCE if self.awaits_pause else 1)
        fn.jump_unless(fn.call(checker, I1, state, self._last_check), self._on_exception)

    def pause(self) -> Val:
        """See `Callee.role`."""
        fn, state = self.fn, self.fn.variable(self.fn.index(0))
        state.set(fn.index(0))
        self.spend(_WORK_OF_A_PAUSE)
        with fn.when((self._budget.get() < 0) | self._is_spent.get(), rare=True):
            self._budget.set(_WORK_BETWEEN_CLOCK_READS)
            self._is_spent.set(fn.const(I1, 0))
            self.give_back_leases()
            before = self._last_check.load(I64)
            is_fine = fn.call(self._signal_checker(), I1, self._thread_state.get(), self._last_check)
            state.set(self._last_check.load(I64).ne(before).select(fn.index(DUE), fn.index(0)))
            with fn.when(~is_fine):
                fn.call("PyErr_Fetch", VOID, *(self._interrupt.offset(PTR, k) for k in range(3)))
                self._release_gil()
                state.set(fn.index(INTERRUPTED))
        return state.get()

    def interrupt(self) -> Val:
        """Puts the exception of the last pause among the call's objects, and gives its key."""
        fn, parts = self.fn, [self._interrupt.offset(PTR, k) for k in range(3)]
        self._take_gil()
        fn.call("PyErr_NormalizeException", VOID, *parts)
        address = parts[1].load(PTR).convert("ptrtoint", I64)
        key = fn.call("PyLong_FromLongLong", PTR, address)
        fn.call("PyDict_SetItem", I32, fn.params[1].load(PTR), key, parts[1].load(PTR))
        for reference in (key, *(part.load(PTR) for part in parts)):
            fn.call("Py_DecRef", VOID, reference)
        self._release_gil()
        return address

    def _signal_checker(self, intervals: int = 1) -> str:
        """A function that gives false, holding the GIL, if a handler raised."""
        module, name = self.fn.module, f"check_signals{intervals}"
        if name not in module.functions:
            fn = module.function(name, I1, [PTR, PTR], attributes="noinline cold")
            state, last_check = fn.params
            now = systems.HOST.now(fn)
            with fn.when(last_check.load(I64).eq(0)):
                last_check.store(now)
            with fn.when(now - last_check.load(I64) > intervals * _NANOSECONDS_BETWEEN_SIGNAL_CHECKS):
                last_check.store(now)
                fn.call("PyEval_RestoreThread", VOID, state)
                with fn.when(fn.call("PyErr_CheckSignals", I32).ne(0)):
                    fn.ret(fn.const(I1, 0))
                fn.call("PyEval_SaveThread", PTR)
                if self.leases:
                    systems.HOST.nap(fn, _MICROSECONDS_TO_WAKE)
            fn.ret(fn.const(I1, 1))
        return name

    def _element_count(self, memory: Memory, shape: Shape) -> Val:
        """At least one, and too many for any allocator if the product overflows."""
        count = sizes.product(shape)
        if sizes.interval(count)[1] * memory.dtype.itemsize <= sizes.INT64_MAX:
            return self.size(sizes.maximum(count, 1))
        total, *others = map(self.size, shape)
        for extent in others:
            total = arithmetic.overflows("umul", total, extent).select(-1, total * extent)
        return total.intrinsic("umax", 1)

    def allocate(self, memory: Memory, shape: Shape, keep_contents: bool = False) -> None:
        fn, count = self.fn, self._element_count(memory, shape)
        if not fn.loop_depth and not keep_contents:  # a call is a tenth of the code
            start = fn.call("plait_allocate", PTR, *self._request(memory, count))
            fn.jump_unless(start.ne(0), self._on_no_memory)
            return self.scope.set(memory, start)
        with fn.when(self._room(memory).compare("ult", count), rare=True):
            self._grow(memory, count, keep_contents)
        self._point_at_slot(memory, aligned=not keep_contents)

    def _room(self, memory: Memory) -> Val:
        """In elements."""
        nbytes = arena.capacity_field(self._table, self.slots[memory]).load(I64)
        return nbytes.binary("udiv", memory.dtype.itemsize)

    def _request(self, memory: Memory, count: Val) -> tuple[Val, Val, Val]:
        self.can_fail = True
        return (
            arena.pointer_field(self._table, self.slots[memory]),
            count,
            self.fn.index(memory.dtype.itemsize),
        )

    def _grow(self, memory: Memory, count: Val, keep_contents: bool) -> None:
        request = *self._request(memory, count), self.fn.const(I1, keep_contents)
        self.fn.jump_unless(self.fn.call("plait_grow", I1, *request), self._on_no_memory)

    def reserve(self, memory: Memory, count: Size, is_first: bool) -> None:
        wanted = self.size(count)
        if is_first:
            self.allocate(memory, (count,), keep_contents=True)
            self._reserved[memory] = Cell(wanted)
            return
        with self.fn.when(wanted > self._room(memory), rare=True), self.scope.known.nested():
            self._grow(memory, wanted, keep_contents=True)
            self._point_at_slot(memory, aligned=False)
        self._reserved[memory].set(self.capacity(memory).intrinsic("smax", wanted))

    def capacity(self, memory: Memory) -> Any:
        """Not that of its slot, which another program may have left far larger."""
        return self._reserved[memory].get()

    def _point_at_slot(self, memory: Memory, aligned: bool = True) -> None:
        """Memory that may be moved by `realloc` cannot be aligned, as its offset would have to change."""
        block = arena.pointer_field(self._table, self.slots[memory]).load(PTR)
        self.scope.set(memory, arena.start_of(block) if aligned else block)

    def swap(self, target: Memory, source: Memory) -> None:
        for field in (arena.pointer_field, arena.capacity_field):
            first, second = (field(self._table, self.slots[memory]) for memory in (target, source))
            type = PTR if field is arena.pointer_field else I64
            held = first.load(type)
            first.store(second.load(type))
            second.store(held)
        self.scope.set(target, self.scope.variable(source))
        self._point_at_slot(source)
