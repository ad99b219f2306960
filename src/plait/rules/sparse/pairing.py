"""What ties a matrix that SciPy has made to its model, until something changes the matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from plait.capture.core import containers, forms, libraries
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.trace import builder, refuse
from plait.capture.core.tracers import Opaque, Tracer
from plait.ir import dtypes
from plait.ir.graph import OBJECT, Block, Value
from plait.ir.primitives import Callee
from plait.rules.sparse.callers import Callers, is_callers
from plait.rules.sparse.entries import Entries
from plait.rules.sparse.journal import Journal


def note_model(start: int) -> None:
    """The calls in this block from that position on have a model."""
    for op in builder().block.ops[start:]:
        if op.name == "call":
            op.attrs["callee"] = replace(op.attrs["callee"], has_model=True)


@contextmanager
def modelled() -> Iterator[None]:
    start = len(builder().block.ops)
    yield
    note_model(start)


class Pairing:
    """Without a model, the matrix is taken to be constant, and is read where it was made."""

    def __init__(
        self, real: Opaque, model: Callable[[], Any] | None = None, lenders: Sequence[Any] = ()
    ) -> None:
        """`lenders` are the caller's arrays, if in Python the matrix would share them."""
        self.real, self.model, self.lenders, self._block = real, model, lenders, builder().block
        self.stored: Any = None
        """The values of `data`, if they are known without a search."""
        self.is_apart = False
        """Whether it is known to share no array with the program or with another object."""
        self.exposures = 0
        """How many times `data` has been read. Each gives an array of its own."""
        self.journal: Journal | None = None
        self._is_broken = self._is_attended = False
        self._loops_using: set[Block] = set()
        self._loops_calling: set[Block] = set()
        self._loops_copying: set[Block] = set()
        """Those that use the entries as they were before the loop."""
        self._relatives: list[Pairing] = []
        real.twin, real.form_in = self, self._form_in  # type: ignore[attr-defined]

    @property
    def holds(self) -> bool:
        return not self._is_broken and self._block in builder().open_blocks()

    @property
    def is_local(self) -> bool:
        return self.holds and self._block is builder().block

    def _form_in(self, region: Any) -> Any:
        """It leaves a branch or a loop, and could then be changed unseen."""
        self.end()
        return forms.OpaqueForm(self.real.sample)

    def _refuse_change_in(self, loops: set[Block]) -> None:
        if not loops.isdisjoint(builder().loops_since(self._block)):
            cause = "a sparse matrix, or an array that it refers to, is changed in a loop that uses it"
            refuse(cause, "make the matrix inside the loop", NeedsUnrolling)

    def end(self) -> None:
        if self.lenders:
            cause = "a sparse matrix of the caller's may be changed, or one that shares its arrays"
            refuse(cause, "work on a `.copy()` of it")
        if self._is_broken:
            return
        if self.holds:
            self._refuse_change_in(self._loops_using)
        self._is_broken, self.is_apart = True, False
        builder().undos.append(lambda: setattr(self, "_is_broken", False))
        for relative in self._relatives:
            relative.end()

    def follow(self, data: Any, model: Callable[[], Entries]) -> None:
        """From here on its values are whatever this array holds. Those that share them are not followed."""
        relatives, self._relatives = self._relatives, []
        for relative in relatives:
            relative._relatives.remove(self)
            relative.end()
        self._set(model=model, stored=data, journal=None)

    def _set(self, **state: Any) -> None:
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        builder().undos.append(lambda: vars(self).update(before))

    @property
    def may_have_journal(self) -> bool:
        sample = self.real.sample
        is_alone = self.holds and self.is_apart and not (self.lenders or self.exposures)
        return is_alone and sample.ndim == 2 and dtypes.is_inexact(sample.dtype)

    @property
    def is_in_loop(self) -> bool:
        return bool(builder().loops_since(self._block))

    def _rename(self) -> None:
        """An object is active for all time. Under its old name it need not be, and so can have been read."""
        b, old, new = builder(), self.real.value, Value(OBJECT)
        callee = Callee(self.real.name, lambda real: [real], has_model=True, hands_over=True)
        with b.back_in(self._block):
            b.append_unguarded("call", [old], {"callee": callee}, [new])
        self.real.value = new
        b.undos.append(lambda: setattr(self.real, "value", old))

    def journalled(self, is_to_change: bool = False) -> Journal:
        if is_to_change:
            self._refuse_change_in(self._loops_copying)
        self._loops_using.update(builder().loops_since(self._block))
        if self.journal is None:
            with builder().back_in(self._block):
                journal = Journal(self.entries(), self.real.sample)
            if self._loops_calling.isdisjoint(builder().loops_since(self._block)):
                self._rename()
            self._set(model=journal.entries, stored=None, journal=journal)
        assert self.journal
        return self.journal

    def watch(self, arrays: Sequence[Any]) -> None:
        for array in arrays:
            self.is_apart = False
            array.storage.watchers.append(self.end)

    def watch_held(self, result: Any) -> None:
        if held := [x for x in containers.arrays_in(result) if x.storage.holder is not None]:
            self.watch([*held, *self.lenders])

    def share_with(self, other: Pairing) -> None:
        self.is_apart = other.is_apart = False
        self._relatives.append(other)
        other._relatives.append(self)
        other.lenders = [*other.lenders, *self.lenders]
        other.watch(self.lenders)

    @contextmanager
    def attended(self) -> Iterator[None]:
        """For a call whose effect on the matrix is known. SciPy may sort it, which changes no entry."""
        before, self._is_attended = self._is_attended, True
        try:
            yield
        finally:
            self._is_attended = before

    @contextmanager
    def followed(self) -> Iterator[None]:
        """For a call that the model follows."""
        with self.attended(), modelled():
            yield

    @contextmanager
    def sorted_afresh(self) -> Iterator[None]:
        """For a call that may sort a COO matrix. That makes new arrays, and writes none that it shares."""
        was_apart, self.is_apart = self.is_apart, True
        try:
            yield
        finally:
            self.is_apart = was_apart and self.is_apart

    def after_call(self, is_changed: bool, result: Any) -> None:
        """Of any library function that is given the matrix."""
        self.stored = None  # SciPy may have sorted it
        if self._block in builder().open_blocks():
            self._loops_calling.update(builder().loops_since(self._block))
        if self._is_attended:
            return
        if is_changed:
            self.end()
        self.watch_held(result)
        for made in containers.walk(result):
            if isinstance(made, Opaque) and libraries.has_state(made.sample):
                self.share_with(pairing_of(made) or Pairing(made, None))

    def entries(self) -> Any:
        loops = builder().loops_since(self._block)
        self._loops_using.update(loops)
        if not (self.journal and self.journal.is_changing):
            self._loops_copying.update(loops)
        if self.model:
            return self.model()
        with builder().back_in(self._block), self.attended():
            return Entries.read(self.real)


def pairing_of(value: Any) -> Pairing | None:
    return value.twin if isinstance(value, Opaque) and isinstance(value.twin, Pairing) else None


def model_of(value: Any) -> Any:
    pairing = pairing_of(value)
    return pairing.entries() if pairing and pairing.holds and pairing.model else None


def entries_of(matrix: Any) -> Entries:
    if is_callers(matrix):
        return Callers(matrix).entries()
    pairing = pairing_of(matrix)
    return pairing.entries() if pairing and pairing.holds else Entries.read(matrix)


def may_vary(value: Any) -> bool:
    """Whether it is worth a model. A wrong "no" gives a refusal, and never a wrong derivative."""
    if isinstance(value, Opaque):
        return bool((pairing := pairing_of(value)) and pairing.holds and pairing.model)
    if isinstance(value, forms.Growing):
        return any(dtypes.is_inexact(x.dtype) for x in value.form.column_types)
    pending, seen = [value.value] if isinstance(value, Tracer) else [], set(builder().program.params)
    while pending:
        if (x := pending.pop()) in seen or x.type == OBJECT or not dtypes.is_inexact(x.dtype):
            continue
        if x.op is None or x.op.blocks or x.is_buffer:
            return True
        seen.add(x)
        pending += x.op.inputs
    return False
