"""Branches and loops on run-time values. Whatever Python state their bodies change is merged afterwards."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from plait.capture.core import forms, pauses, successors
from plait.capture.core import operands as ops
from plait.capture.core.arena import arena
from plait.capture.core.budget import OverBudget
from plait.capture.core.errors import (
    CompileError,
    Failure,
    LeftCompiledRange,
    NeedsUnrolling,
    PathEnded,
    Raised,
)
from plait.capture.core.forms import Composite, Union
from plait.capture.core.heap import DEAD, UNBOUND, Cell, Local
from plait.capture.core.joins import Join, State
from plait.capture.core.narrowing import narrowing
from plait.capture.core.number_forms import Number
from plait.capture.core.objects import Either
from plait.capture.core.regions import Form, Region, Same, Stranded
from plait.capture.core.string_growth import StringGrowth
from plait.capture.core.trace import builder, current, emit_check, fail, refuse, restartable
from plait.capture.core.tracers import Scalar, Tracer, integer, python_number
from plait.ir import facts, sizes
from plait.ir.builder import convert, iteration_number
from plait.ir.dtypes import BOOL
from plait.ir.graph import INDEX, OBJECT, Block, Value, values_in
from plait.ir.sizes import Size

_RESULT = Cell("the result")
_MOST_PEELED = 2
_MOST_ROUNDS, _USUAL_ROUNDS, _COSTLY_JOINS = 12, 6, 1500


@contextmanager
def path() -> Iterator[None]:
    """If the code inside raises whenever it runs, emit that, and skip the rest of it."""
    try:
        yield
    except Raised as raised:
        emit_check(builder().constant(False), raised.failure, *raised.details)
    except PathEnded:
        pass


def unreachable() -> NoReturn:
    fail(RuntimeError("compiled code has read an empty container, which is a fault in Plait"))


def _commit(state: dict[Any, Any]) -> None:
    for slot, value in state.items():
        if slot is not _RESULT:
            current().heap.set(slot, value)


def _is_visible(size: Size) -> bool:
    """The second operand of `and` is computed in a block of its own."""
    blocks, values = builder().open_blocks(), values_in(sizes.symbols(size))
    return all(x.op is None or any(x.op in block.ops for block in reversed(blocks)) for x in values)


def branch(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if condition else otherwise()`, for a bool or a traced one."""
    if not isinstance(condition, Tracer):
        return then() if condition else otherwise()
    trace, b = current(), builder()
    test, location, region = condition.value, b.location, Region()
    blocks, states = [Block(), Block()], []
    for block, run, holds in zip(blocks, (then, otherwise), (True, False)):
        outcome, known = [], [x for x in facts.implied(test, holds) if _is_visible(x)]
        narrowed = narrowing().knowing(test, holds)
        with b.inside(block), trace.heap.undone() as changes, sizes.assuming(known), narrowed, path():
            outcome.append(contained(functools.partial(_deferring_refusals, run), DEAD))
        b.location = location
        states.append({**changes, _RESULT: outcome[0]} if outcome else None)
    result = _join_branches(test, blocks, states, region)
    resume()
    return unreachable() if result is DEAD and b.catcher is not None else result


def _deferring_refusals(run: Callable[[], Any]) -> Any:
    """One path of a branch. A refusal that is known to lie on it is raised only by a call that takes it."""
    try:
        return run()
    except CompileError as error:
        error.is_on_one_path = True
        if error.identity not in current().deferred:
            raise
        failure = Failure(functools.partial(CompileError, error.cause, error.fix), error.location)
        raise Raised(failure, CompileError) from None


def contained(body: Callable[[], Any], on_exception: Any) -> Any:
    """The body of a region. An exception that a `try` around it handles leaves it as a value."""
    catcher = builder().catcher
    return body() if catcher is None else catcher.contained(body, on_exception)


def resume() -> None:
    if (catcher := builder().catcher) is not None:
        catcher.resume()


@contextmanager
def forked(test: Value, otherwise: Callable[[], None]) -> Iterator[None]:
    """A branch whose first path is whatever is captured inside the `with`."""
    trace, b = current(), builder()
    location, region, blocks = b.location, Region(), [Block(), Block()]
    ended = [False, False]
    with b.inside(blocks[1]), trace.heap.undone() as second, path():
        otherwise()
        ended[1] = True
    b.location = location
    with b.inside(blocks[0]), trace.heap.undone() as first, path():
        yield
        ended[0] = True
    states = [{**changes, _RESULT: None} if ends else None for changes, ends in zip((first, second), ended)]
    _join_branches(test, blocks, states, region)


def _join_branches(test: Value, blocks: list[Block], states: Sequence[State | None], region: Region) -> Any:
    """A state is what its path has changed; None if the path raises."""
    b = builder()
    if not any(states):
        b.append("if", [test], {}, [], blocks)
        raise PathEnded
    slots = dict.fromkeys(slot for state in states for slot in state or ())
    full = [{**{slot: slot.value for slot in slots}, **state} if state else {} for state in states]
    stranded = [k for state in full for k, x in state.items() if type(k) is Local and region.strands(x)]
    full = [{k: x for k, x in state.items() if k not in stranded} for state in full] if stranded else full

    join, outputs = Join(region), list[Value]()

    def on_both(step: Callable[[State], Any]) -> list[Any]:
        outcomes = []
        for block, state in zip(blocks, full):
            with b.inside(block):
                outcomes.append(step(state))
        return outcomes

    on_both(join.widen)
    if any(on_both(join.hold_listed)):
        on_both(join.widen)
    on_both(join.spare_absent_arrays)
    on_both(join.note_aliases)
    blocks[0].results, blocks[1].results = on_both(join.pack)
    op = b.append("if", [test], {}, [], blocks)
    merged = join.unpack(outputs)
    op.set_outputs(outputs)
    current().budget.spend_join(len(slots) + len(outputs))
    _commit(merged | dict.fromkeys(stranded, Stranded()))
    return merged[_RESULT]


def negate(condition: Any) -> Any:
    return (
        python_number(builder().apply("invert", condition.value))
        if isinstance(condition, Tracer)
        else not condition
    )


def any_of(*conditions: Any) -> Any:
    if not any(isinstance(condition, Tracer) for condition in conditions):
        return any(conditions)
    b, combined = builder(), builder().constant(False)
    for condition in conditions:
        combined = b.apply("bitwise_or", combined, ops.value_of(condition, BOOL))
    return python_number(combined)


def switch(number: Value, cases: Sequence[Callable[[], Any]], first: int = 0) -> Any:
    return _switch(number, list(enumerate(cases, first)))


def _switch(number: Value, cases: Sequence[tuple[int, Callable[[], Any]]]) -> Any:
    (label, case), *others = cases
    if not others:
        return case()
    is_this = python_number(builder().apply("equal", number, builder().size(label)))
    return branch(is_this, case, lambda: _switch(number, others))


def _leave_to_python(error: CompileError) -> NoReturn:
    """What is refused for None is nearly always an error of Python's too, on a path that never runs."""
    is_remote = not current().budget.has_frames
    make = restartable(functools.partial(LeftCompiledRange, error.cause, error.fix), is_remote)
    raise Raised(Failure(make, builder().location), LeftCompiledRange)


def on_each_option(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, in a branch for each thing that an `Either` among them can be."""
    position = next((k for k, x in enumerate(operands) if isinstance(x, Either)), None)
    if position is None:
        return function(*operands)
    either, answers = operands[position], dict[int, bool]()

    def case(k: int) -> Any:
        try:
            answer = on_each_option(
                function, *operands[:position], either.options[k], *operands[position + 1 :]
            )
        except CompileError as error:
            if either.options[k] is not None or isinstance(error, OverBudget) or len(either.options) < 2:
                raise
            _leave_to_python(error)
        answers.update({k: answer} if isinstance(answer, bool) else {})
        return answer

    result = _switch(either.number, [(k, functools.partial(case, k)) for k in narrowing().options(either)])
    if isinstance(result, Scalar) and result.dtype == BOOL and result.value.made_by("if"):
        narrowing().note_answers(result.value, either, answers)
    return result


def _loses_by_merging(form: Form, initial: Any) -> bool:
    """Whether the first iteration had better run on its own, with the type that this value starts with."""
    if isinstance(form, Union):
        return initial is not UNBOUND and not isinstance(initial, Either)
    if isinstance(form, Composite):
        return any(_loses_by_merging(part, item) for _, part, item in form.parts(initial, Region()))
    if not isinstance(form, Number) or not ops.is_scalar(initial) or ops.dtype_of(initial) == form.dtype:
        return False
    return isinstance(initial, Scalar) or convert(initial, form.dtype).item() != initial


def loop(count: Size | None, go: Any, body: Callable[[Any], Any], changing: Iterable[Cell] = ()) -> None:
    """Run `go = body(iteration)` while `go` holds, at most `count` times.

    `changing` are cells that the body probably sets; naming them saves capturing it a second time.
    """
    changing = list(changing)
    for skipped in range(_MOST_PEELED + 1):
        remaining = None if count is None else count - skipped
        if go is False or (remaining is not None and sizes.at_most(remaining, 0)):
            return
        can_peel = (
            skipped < _MOST_PEELED and go is True and (remaining is None or sizes.at_most(1, remaining))
        )
        if _emit_loop(remaining, go, lambda k: body(integer(k + skipped)), changing, can_peel):  # noqa: B023
            return
        before, region = {cell: cell.value for cell in changing}, Region()
        go = body(skipped)
        _merge_successors(before, region)


def _emit_loop(
    count: Size | None, go: Any, body: Callable[[Size], Any], changing: list[Cell], can_peel: bool
) -> bool:
    """False, having done nothing, if the first iteration should be peeled off."""
    trace, b = current(), builder()
    watch = pauses.Watch(count, branch)
    location, region, first_go = b.location, Region(), ops.value_of(go, BOOL)
    join = Join(region)
    initial: dict[Any, Any] = {cell: cell.value for cell in changing if ops.is_scalar(cell.value)}
    join.forms.update({cell: forms.opened(value, region) for cell, value in initial.items()})
    joins_before, growth = trace.budget.joins, StringGrowth()
    for rounds in range(_MOST_ROUNDS + 1):
        if rounds == _MOST_ROUNDS or (
            rounds > _USUAL_ROUNDS and trace.budget.joins > joins_before + _COSTLY_JOINS
        ):
            arena().blame_copies()
            cause = "the types of this loop's variables keep changing"
            refuse(cause, "give each one a fixed type and rank", NeedsUnrolling)
        block, final = Block([iteration_number(count)]), {}
        with b.inside(block, repeats=True):
            next_go = b.constant(False)
            with trace.heap.undone() as changes, path():
                _commit(carried := join.unpack(block.params))
                iteration = functools.partial(body, block.params[0].size)
                goes_on = contained(functools.partial(watch.iteration, iteration), False)
                _merge_successors(trace.heap.journal | carried, region)
                next_go, final = ops.value_of(goes_on, BOOL), changes
            b.location = location
            trace.budget.spend_join(len(final) + len(block.params))
            newly = {slot: slot.value for slot in final if slot not in initial}
            initial.update(newly)
            try:
                join.widen(newly)
                is_stable = not join.widen(final)
                # The body has yet to be captured with these as parameters.
                is_stable &= all(isinstance(join.forms[slot], Same) for slot in newly)
            except NeedsUnrolling:
                if can_peel:
                    return False
                raise
            growth.note(join.forms)
            if can_peel and any(
                _loses_by_merging(join.forms[slot], value) for slot, value in initial.items()
            ):
                return False
            if join.hold_listed(final):
                is_stable &= not join.widen(final)
            is_stable &= not join.note_aliases(final)
            is_stable &= watch.is_settled(final, block)
            if is_stable:
                block.results = [next_go, *join.pack(final)]
        if join.hold_listed(initial):
            is_stable &= not join.widen(initial)
        if not join.note_aliases(initial) and is_stable:
            break
    if any(param.type == OBJECT for param in block.params):
        refuse(
            "a Python object made in a loop is used by a later iteration, or after it", kind=NeedsUnrolling
        )
    watch.before_loop()
    op, outputs = (
        b.append("loop", [first_go, *join.pack(initial)], {"count": count}, [], [block]),
        [Value(INDEX, 0)],
    )
    merged = join.unpack(outputs)
    op.set_outputs(outputs)
    if go is True and (count is None or sizes.at_most(1, count)):  # the first values do not come out
        merged.update({slot: _as_last(merged[slot], last) for slot, last in final.items()})
    _commit(merged)
    resume()  # first, as any branch forgets an exception that is on its way out
    watch.after_loop()
    return True


def _merge_successors(before: dict[Any, Any], region: Region) -> None:
    for slot, first in before.items():
        if isinstance(slot, Cell) and (alike := successors.rivals(slot.value, first, region)):
            current().heap.set(slot, on_each_option(functools.partial(successors.copied, alike), slot.value))


def _as_last(merged: Any, last: Any) -> Any:
    """A number after a loop that has surely run, with only the type that the body gives it."""
    is_settled = isinstance(last, Scalar) and last.origins is None
    if not (is_settled and isinstance(merged, Scalar) and merged.origins and merged.dtype == last.dtype):
        return merged
    return python_number(merged.value) if last.weak else Scalar(merged.value)
