"""The leases that one native call holds, as a chain. `runtime/leases.py` says what they are for."""

from __future__ import annotations

from plait.llvm.builder import I1, I64, PTR, UNOPTIMISED, VOID, Function, Val
from plait.runtime.leases import field


def _is_set(pointer: Val) -> Val:
    return pointer.ne(0)


def _keeps_gil(holder: Val) -> Val:
    return holder.offset(I64, 1)


def _need_gil(holder: Val, thread: Val) -> None:
    with holder.fn.when(_is_set(thread) & _keeps_gil(holder).load(I64).eq(0)):
        holder.fn.call("PyEval_RestoreThread", VOID, thread)


def _define_give_back(fn: Function) -> None:
    holder, thread = fn.params
    _need_gil(holder, thread)
    _keeps_gil(holder).store(fn.index(0))
    with fn.forever() as done:
        fn.jump_unless(_is_set(state := holder.load(PTR)), done)
        holder.store(field(state, "next").load(PTR))
        field(state, "holder").store(fn.const(PTR, 0))
        fn.call(field(state, "give_back").load(PTR), VOID, state)


def _define_take(fn: Function) -> None:
    holder, thread, state = fn.params
    _need_gil(holder, thread)
    take = field(state, "take").load(PTR)
    with fn.when(fn.call(take, I64, state, fn.index(0)).eq(0)):
        fn.call("PyErr_Clear", VOID)
        fn.call("give_back_leases", VOID, holder, fn.const(PTR, 0))  # whoever it waits for may want those
        with fn.when(fn.call(take, I64, state, fn.index(1)).eq(0)):
            fn.ret(fn.const(I1, 0))
    field(state, "holder").store(holder)
    field(state, "next").store(holder.load(PTR))
    holder.store(state)
    keeps_gil = _keeps_gil(holder).load(I64) | field(state, "needs_gil").load(I64)
    _keeps_gil(holder).store(keeps_gil)
    with fn.when(_is_set(thread) & keeps_gil.eq(0)):
        fn.call("PyEval_SaveThread", PTR)
    fn.ret(fn.const(I1, 1))


class Leases:
    """A `thread` is Python's state of it, or null in a program that never releases the GIL."""

    def __init__(self, fn: Function) -> None:
        self.fn, self._holder = fn, fn.stack(I64, 2)
        self._holder.store(fn.const(PTR, 0))
        _keeps_gil(self._holder).store(fn.index(0))
        _define_give_back(fn.module.function("give_back_leases", VOID, [PTR] * 2, attributes=UNOPTIMISED))
        _define_take(fn.module.function("take_lease", I1, [PTR] * 3, attributes=UNOPTIMISED))

    def has_any(self) -> Val:
        return _is_set(self._holder.load(PTR))

    def require(self, state: Val, thread: Val, on_exception: str) -> None:
        fn = self.fn
        with fn.when(field(state, "holder").load(PTR).ne(self._holder), rare=True):
            fn.jump_unless(fn.call("take_lease", I1, self._holder, thread, state), on_exception)

    def give_back(self, thread: Val) -> None:
        """The program then has the GIL."""
        self.fn.call("give_back_leases", VOID, self._holder, thread)
