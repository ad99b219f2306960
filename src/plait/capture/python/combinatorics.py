"""The functions of `itertools` that choose from their inputs or run through them, as loops."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from plait.capture.core import containers, control, lists
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container
from plait.capture.core.heap import Cell
from plait.capture.core.number_forms import is_mixed
from plait.capture.core.objects import Either
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import current, fail
from plait.capture.core.tracers import Array, integer
from plait.capture.python import iteration, protocols, subscripts
from plait.capture.python.iteration import Consumer, Indexed, Producer, for_each
from plait.capture.python.running_ahead import ahead
from plait.capture.python.stored.following import follow

_MOST_UNROLLED = 32


class _Absent:
    """In place of an item. No program has it."""


def _pool(iterable: Any) -> Any:
    """The items as they are now, since `itertools` does not see later changes."""
    if isinstance(iterable, Array):
        return iterable.copy() if iterable.ndim == 1 else iterable[...] if iterable.ndim else iterable
    if isinstance(iterable, range | lists.Range | tuple | str):
        return iterable
    is_fixed = type(iterable) is list and not lists.growing(iterable)
    return tuple(iterable) if is_fixed else iteration.collect(iterable)


def _nested(depth: int, options: Callable[[tuple[Any, ...]], Any], row: Callable[[Any], Any]) -> Producer:
    """A loop for each place in a row. `options` gives its items, from those of the loops around it."""

    def drive(consume: Consumer) -> None:
        go = Cell("whether to go on", True)

        def extend(chosen: tuple[Any, ...]) -> Any:
            if len(chosen) == depth:
                current().heap.set(go, consume(row(chosen)))
            else:
                for_each(options(chosen), lambda item: extend((*chosen, item)))
            return go.value

        extend(())

    return Producer(drive)


@implements(itertools.product)
def product(*iterables: Any, repeat: int = 1) -> Producer:
    if repeat < 0:
        fail(ValueError("repeat argument cannot be negative"))
    factors = list(map(_pool, iterables)) * repeat
    return _nested(len(factors), lambda chosen: factors[len(chosen)], tuple)


def _varies(iterable: Any) -> bool:
    """Whether the number of its items may be unknown while compiling."""
    if isinstance(iterable, Array):
        return bool(iterable.ndim) and not isinstance(iterable.extents[0], int)
    return isinstance(iterable, Container | Either | lists.Range) or bool(lists.growing(iterable))


def _is_long(iterable: Any, count: Callable[[int], int] = int) -> bool:
    """Whether a loop serves better than its items one by one."""
    if not current().grows_lists or _varies(iterable):
        return current().grows_lists
    is_regular = isinstance(iterable, range) or (isinstance(iterable, Array) and iterable.ndim > 0)
    return is_regular and count(len(iterable)) > _MOST_UNROLLED


def _choosing(places: Callable[[Any, tuple[Any, ...]], Any], iterable: Any, r: Any = None) -> Producer:
    if type(r) is not int or r < 0 or not _is_long(iterable, lambda n: math.comb(n, r)):
        raise NotNative
    pool = _pool(iterable)
    count = protocols.length(pool)
    return _nested(
        r, functools.partial(places, count), lambda row: tuple(subscripts.get_item(pool, k) for k in row)
    )


def _later(gap: int, count: Any, chosen: tuple[Any, ...]) -> Any:
    return current().language.call(range, (chosen[-1] + gap if chosen else 0, count), {})


def _others(count: Any, chosen: tuple[Any, ...]) -> Producer:
    def offer(consume: Consumer, place: Any) -> Any:
        is_taken = control.any_of(*(place == k for k in chosen))
        return control.branch(is_taken, lambda: True, lambda: consume(place))

    every = Indexed(ops.to_size(count), lambda k: integer(ops.to_size(k)))
    return Producer(lambda consume: for_each(every, functools.partial(offer, consume)))


implements(itertools.combinations)(functools.partial(_choosing, functools.partial(_later, 1)))
implements(itertools.combinations_with_replacement)(
    functools.partial(_choosing, functools.partial(_later, 0))
)
implements(itertools.permutations)(functools.partial(_choosing, _others))


# Capture follows the generators below.


def _pairwise(iterable: Any, /) -> Iterator[Any]:
    previous = _Absent
    for item in iterable:
        if previous is not _Absent:
            yield previous, item
        previous = item


def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total = _Absent if initial is None else initial
    if initial is not None:
        yield total
    for item in iterable:
        total = item if total is _Absent else total + item if func is None else func(total, item)
        yield total


def _from_iterable(iterables: Any, /) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


def _compress(data: Any, selectors: Any) -> Iterator[Any]:
    for item, is_selected in zip(data, selectors):
        if is_selected:
            yield item


def _takewhile(predicate: Any, iterable: Any, /) -> Iterator[Any]:
    for item in iterable:
        if not predicate(item):
            return
        yield item


def _dropwhile(predicate: Any, iterable: Any, /) -> Iterator[Any]:
    is_dropping = True
    for item in iterable:
        if is_dropping and not predicate(item):
            is_dropping = False
        if not is_dropping:
            yield item


def _filterfalse(predicate: Any, iterable: Any, /) -> Iterator[Any]:
    for item in iterable:
        if not (item if predicate is None else predicate(item)):
            yield item


def _keyed(iterable: Any, key: Any) -> Iterator[Any]:
    for item in iterable:
        yield item if key is None else key(item), item


def _runs(keyed: Any) -> Iterator[Any]:
    """Going on to the next uses a group up."""
    group: list[Any] = []
    shared = _Absent
    for own, item in keyed:
        if shared is _Absent:
            shared = own
        elif not shared == own:  # noqa: SIM201  (it is `==` that is asked)
            yield shared, iter(group)
            group.clear()
            group, shared = [], own
        group.append(item)
    if shared is not _Absent:
        yield shared, iter(group)
        group.clear()


@implements(itertools.groupby)
def _groupby(iterable: Any, key: Any = None) -> Any:
    """A group is whole before it is given, so the items run ahead of the loop."""
    items = iteration.begun(iterable)
    return follow(_runs, ahead(lambda: iteration.collect(follow(_keyed, items, key))))


def _if_long(generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    has_mixed = any(map(is_mixed, containers.walk((args, kwargs), containers.is_callers)))
    if not (has_mixed or any(map(_is_long, args))):
        raise NotNative
    return follow(generator, *map(iteration.begun, args[:1]), *args[1:], **kwargs)


def _if_tested(generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For those whose length depends on their items."""
    if not current().grows_lists or not protocols.has_symbolic((args, kwargs)):
        raise NotNative
    first = 0 if generator is _compress else len(args) - 1
    return follow(generator, *args[:first], *map(iteration.begun, args[first:]), **kwargs)


implements(itertools.pairwise)(functools.partial(_if_long, _pairwise))
implements(itertools.accumulate)(functools.partial(_if_long, _accumulate))
implements(itertools.chain.from_iterable)(functools.partial(_if_tested, _from_iterable))
for _generator in (_compress, _takewhile, _dropwhile, _filterfalse):
    implements(getattr(itertools, _generator.__name__[1:]))(functools.partial(_if_tested, _generator))
