"""Looping over things. Ranges and arrays stay loops; Python containers are unrolled."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from plait.capture.core import containers, control, lists, table
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container, Need, arena
from plait.capture.core.budget import MOST_UNROLLED_EXPRESSIONS, OverBudget
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.forms import ask_to_store, site_of
from plait.capture.core.heap import Cell
from plait.capture.core.holders import Labels
from plait.capture.core.long_tuples import as_list
from plait.capture.core.objects import Either, Foreign, Instance, getattr_of
from plait.capture.core.outside import surroundings
from plait.capture.core.regions import is_same
from plait.capture.core.texts import Text, as_text
from plait.capture.core.trace import (
    UNROLL_LIMIT,
    as_program,
    assume,
    builder,
    current,
    fail,
    refuse,
    spend_unrolling,
)
from plait.capture.core.tracers import Array, Dated, Int, Opaque, Tracer, integer
from plait.capture.python import container_objects, neighbours, rolling, strings
from plait.capture.python.rolling import SHORT
from plait.capture.python.stopping import making_items
from plait.ir import sizes
from plait.ir.graph import Location, values_in
from plait.ir.sizes import Size

_KEYED: tuple[type[Any], ...] = (dict, set, type({}.keys()), type({}.values()), type({}.items()))

Consumer = Callable[[Any], Any]
"""Takes an item, and says whether to go on."""


class Rolled(NamedTuple):
    """The items of an unrolled loop, by a run-time position."""

    item: Callable[[Any], Any]
    check: Callable[[], Any] = tuple
    """Refuses if the loop's body has changed what they came from."""


class OneShot(Dated):
    """An iterator. Capture does not track how far a loop has taken it, so only one loop can use it."""

    def __post_init__(self) -> None:
        self._used = Cell("an iterator", False)

    def require_unused(self) -> None:
        if self._used.value is not False:
            arena().note(Need.ASKED, [getattr(self, "site", None)])
            refuse("an iterator is used a second time", "make a list of it first", NeedsUnrolling)

    def use(self) -> None:
        self.require_unused()
        current().heap.set(self._used, True)

    def __iter__(self) -> Iterator[Any]:
        return iter(items_of(self))


@dataclass(eq=False)
class Indexed(OneShot):
    """Items that can be had by position. A negative length means that there are none."""

    length: Size
    item: Callable[[Any], Any]
    unrolled: bool = False
    """Whether the position must be known while compiling."""
    is_computed: bool = False
    """Whether making an item runs the user's code, so that it matters which are made."""
    lists: tuple[Any, ...] | None = None
    """The Python lists and tuples for which it is unrolled, if `roll` can do without that."""
    roll: Callable[[], Rolled] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._taken = Cell("the position of an iterator", 0)

    def remaining(self) -> Size:
        self.require_unused()
        return self.length - ops.to_size(self._taken.value)

    def advance(self) -> Any:
        position = self._taken.value
        current().heap.set(self._taken, integer(ops.to_size(position) + 1))
        return self.item(ops.static_int(position) if self.unrolled else position)

    def rest(self) -> Indexed:
        """The items that `next` has not taken."""
        length, taken = self.remaining(), self._taken.value
        self.use()
        if type(taken) is int and not taken:
            return self
        taken = ops.static_int(taken) if self.unrolled else taken
        return Indexed(length, lambda k: self.item(k + taken), self.unrolled, self.is_computed)


def combined(columns: Sequence[Indexed], length: Size, row: Callable[..., Any]) -> Indexed:
    """Its items are `row(position, *items)`, of an item from each column."""
    unrolled = [x for x in columns if x.unrolled]

    def roll() -> Rolled:
        parts = [x.roll() if x.roll else Rolled(x.item) for x in columns]
        return Rolled(lambda k: row(k, *(x.item(k) for x in parts)), lambda: [x.check() for x in parts])

    made = Indexed(length, lambda k: row(k, *(x.item(k) for x in columns)), bool(unrolled))
    if all(x.roll for x in unrolled):
        made.lists, made.roll = tuple(y for x in unrolled for y in x.lists or ()), roll
    return made


def pushing(items: Indexed | Producer) -> Indexed | Producer:
    """A `Producer` in place of computed items."""
    if isinstance(items, Producer) or not items.is_computed:
        return items
    return Producer(lambda consume: for_each(Indexed(items.length, items.item, items.unrolled), consume))


@dataclass(eq=False)
class Producer(OneShot):
    """A generator. It pushes its items, so that its loops become the consumer's."""

    drive: Callable[[Consumer], None]
    is_held: bool = False
    """Whether a variable refers to it. If so, it is not closed when its loop ends."""
    is_iterator: bool = True
    """Not if it stands for the loops of a comprehension."""
    site: Any = None
    """Of a generator function. If it is used again, the next capture makes one that can be."""


def hold(value: Any) -> None:
    if isinstance(value, Producer):
        value.is_held = True


class Cursor(Dated):
    """What `iter` gives: an iterator that knows how far it has got."""

    def __init__(self, iterable: Any) -> None:
        self.items, self.position = indexed(iterable), Cell("the position of an iterator", 0)

    def __iter__(self) -> Iterator[Any]:
        refuse("this function is not supported on what `iter` gives", "make a list of it first")

    def remaining(self) -> Size:
        return self.items.length - ops.to_size(self.position.value)

    def advance(self) -> Any:
        position = self.position.value
        current().heap.set(self.position, integer(ops.to_size(position) + 1))
        return self.items.item(ops.static_int(position) if self.items.unrolled else position)

    def drive(self, consume: Consumer) -> None:
        def step(iteration: Any) -> Any:
            return control.branch(
                integer(self.remaining()) > 0, lambda: consume(self.advance()), lambda: False
            )

        for_each(Indexed(self.remaining(), lambda k: k, self.items.unrolled), step)


def require_iterable(value: Any) -> None:
    """Python asks when an iterator is made, even if no item is ever taken."""
    if isinstance(value, Either) and any(x is None or ops.is_scalar(x) for x in value.options):
        control.on_each_option(require_iterable, value)
    elif value is None or ops.is_scalar(value):
        indexed(value)


def begun(iterable: Any) -> Any:
    """For an iterator to take items from later. One over a dict or a set notices changes from now on."""
    require_iterable(iterable)
    if isinstance(iterable, Container):
        return iterable._iterated() if issubclass(iterable.python_type, _KEYED) else iterable
    if not isinstance(iterable, _KEYED):
        return iterable
    keys = list(getattr(iterable, "mapping", iterable))

    def drive(consume: Consumer) -> None:
        _with_same_keys(iterable, keys)
        for_each(iterable, consume)

    return Producer(drive)


def lazily(iterable: Any) -> Any:
    """A `Producer` if its items cannot be had by position, and otherwise an `Indexed`."""
    iterable = as_list(container_objects.contents(iterable))
    if isinstance(iterable, Instance) and hasattr(iterable._class, "__iter__"):
        made = getattr_of(iterable, "__iter__")()
        is_iterator = isinstance(made, Instance) and hasattr(made._class, "__next__")
        return table.FUNCTIONS[Instance, "__next__"](made) if is_iterator else lazily(made)
    if isinstance(iterable, Instance) and hasattr(iterable._class, "__getitem__"):
        return table.FUNCTIONS[Instance, "__iter__"](iterable)
    if isinstance(iterable, Cursor):
        return Producer(iterable.drive)
    if isinstance(iterable, Container):
        return iterable._iterated()
    return iterable if isinstance(iterable, Producer) else indexed(iterable)


def indexed(iterable: Any) -> Indexed:
    iterable = as_list(container_objects.contents(iterable))
    if isinstance(iterable, Indexed):
        return iterable.rest()
    if isinstance(iterable, Container):
        return iterable._indexed()
    if isinstance(iterable, range | lists.Range):
        start, stop, step = (ops.to_size(x) for x in (iterable.start, iterable.stop, iterable.step))
        if any(isinstance(bound, int) and abs(bound) > sizes.INT64_MAX for bound in (start, stop, step)):
            refuse("a range needs more than 64 bits", "use a smaller bound")
        return Indexed(
            lists.range_length(start, stop, step), lambda k: integer(start + step * ops.to_size(k))
        )
    if isinstance(iterable, Tracer):
        if not isinstance(iterable, Array) or not iterable.ndim:
            fail(TypeError(f"'{iterable.python_type.__name__}' object is not iterable, having no axes"))
        return Indexed(iterable.extents[0], iterable.__getitem__)
    if isinstance(iterable, Text) or (type(iterable) is str and len(iterable) > SHORT):
        return Indexed(strings.length_of(iterable), lambda k: _character(iterable, k))
    if (rows := lists.growing(iterable)) is not None:
        return Indexed(rows.length, lambda k: _unchanged(iterable, rows.length).item(ops.to_size(k)))
    if isinstance(iterable, Producer | Cursor):
        return indexed(collect(iterable))
    if isinstance(iterable, Instance):
        if not hasattr(iterable._class, "__iter__") and not hasattr(iterable._class, "__getitem__"):
            fail(TypeError(f"'{iterable._class.__name__}' object is not iterable"))
        items = lazily(iterable)
        return indexed(items) if isinstance(items, Producer) else items
    if isinstance(iterable, Labels):
        return indexed(table.FUNCTIONS[Labels, "__iter__"](iterable))
    if isinstance(iterable, Foreign):
        iterable._refuse()
    if isinstance(iterable, Either) and any(x is None for x in iterable.options):
        return indexed(control.on_each_option(lambda x: indexed(x) if x is None else x, iterable))
    if isinstance(iterable, Opaque) and _is_a_result(iterable.sample):
        item = functools.partial(current().language.call, operator.getitem)
        return Indexed(len(iterable.sample), lambda k: item((iterable, k), {}), unrolled=True)
    if neighbours.are_pairs(iterable):
        return Indexed(*neighbours.in_order(iterable))
    if isinstance(iterable, Opaque | Either):
        refuse("the items of this object are known only at run time", kind=NeedsUnrolling)
    if isinstance(iterable, Iterator):  # it would not go back with a path that is undone
        refuse("this iterator is not supported", "make a list of it first")
    if arena().large and type(iterable) in (list, dict, set) and site_of(iterable) in arena().large:
        ask_to_store(iterable)
        refuse("a container of the caller's is large")
    if type(iterable) is set and (order := _order_of(iterable)):
        keys = list(iterable)
        return _live(len(order), lambda: _with_same_keys(iterable, keys) and order)
    if isinstance(iterable, _KEYED):
        keys = list(getattr(iterable, "mapping", iterable))
        return _live(len(keys), lambda: _with_same_keys(iterable, keys))
    if isinstance(iterable, list | tuple) and len(iterable) > SHORT and _is_one_thing(iterable):
        return _repeats(iterable)
    with as_program():
        items = iterable if isinstance(iterable, list) else list(iterable)
    live = _live(len(items), functools.partial(_unchanged, items, len(items)))
    if type(iterable) in (list, tuple):
        live.lists, live.roll = (iterable,), functools.partial(_as_rows, iterable, len(items))
    return live


def _as_rows(items: Any, length: int) -> Rolled:
    before, copy = tuple(_unchanged(items, length)), new_list()
    copy += before
    rows = lists.make_growing(copy)

    def check() -> None:
        if not is_same(tuple(items), before):
            refuse("a list is changed while it is being iterated over", kind=NeedsUnrolling)

    return Rolled(lambda k: rows.item(ops.to_size(k)), check)


def _is_a_result(sample: Any) -> bool:
    """One of SciPy's tuples with further attributes, whose class fixes its length."""
    return isinstance(sample, tuple) and hasattr(sample, "_fields")


def _order_of(items: set[Any]) -> list[Any] | None:
    """None if its own will do. That of strings and objects differs from run to run anyway."""
    if (order := getattr(current().heap.slot_of(items), "order", None)) is None or len(items) < 2:
        return None
    if set(order) == items:
        return order
    if all(ops.is_scalar(y) or isinstance(y, tuple) for x in items for y in containers.walk(x)):
        ask_to_store(items)
        refuse("only Python knows the order of this set", "loop over `sorted(...)` of it", NeedsUnrolling)
    return None


def _is_one_thing(items: Sequence[Any]) -> bool:
    return all(x is items[0] for x in items)


def _repeats(items: Any) -> Indexed:
    """As from `[a] * n`. Its items need no known position, unless the loop changes the list."""
    live = _live(len(items), functools.partial(_unchanged, items, len(items)))

    def item(position: Any) -> Any:
        if type(position) is not int and (len(items) != live.length or not _is_one_thing(items)):
            refuse("a list is changed in a loop over it", "loop over a copy", NeedsUnrolling)
        return live.item(position if type(position) is int else 0)

    return Indexed(live.length, item)


def _character(string: Any, position: Any) -> Any:
    is_known = type(string) is str and type(position) is int
    return string[position] if is_known else Text(as_text(string).start + ops.to_size(position), 1)


class _Sources(list[Callable[[], Any]]):
    """The containers that the latest item came from. Python looks at them once more after the last."""


def _live(length: int, items: Callable[[], Any]) -> Indexed:
    def item(position: int) -> Any:
        current().part(_Sources).append(items)
        return items()[position]

    return Indexed(length, item, unrolled=True)


def _with_same_keys(container: Any, keys: list[Any]) -> list[Any]:
    if list(getattr(container, "mapping", container)) != keys:
        refuse("a dict or a set changes its keys while it is being iterated over", "loop over a copy")
    return list(container)


def _unchanged(items: list[Any], length: Size) -> Any:
    rows = lists.growing(items)
    if (len(items) if rows is None else rows.length) != length:
        ask_to_store(items)
        refuse("a list changes length while it is being iterated over", "loop over a copy, or use `while`")
    return items if rows is None else rows


def is_loop_index(key: Any) -> bool:
    """Whether unrolling would make it a constant."""
    symbols = values_in(sizes.symbols(key.expression)) if isinstance(key, Int) else []
    return bool(symbols) and all(
        x.op is None and isinstance(x.upper, int) and x.upper < UNROLL_LIMIT for x in symbols
    )


def or_unrolled(as_loop: Callable[[], None], unrolled: Callable[[], None] | None) -> None:
    """Try to keep a loop a loop. If something in it must be known while compiling, unroll it."""
    if unrolled is None:
        as_loop()
        return
    b, heap = builder(), current().heap
    location = b.location
    try:
        with heap.undone() as changes, b.provisional():
            control.contained(as_loop, None)
    except NeedsUnrolling:
        b.location = location
        unrolled()
    else:
        for slot, value in changes.items():
            heap.set(slot, value)
        control.resume()


def _limit_unrolling(spent: int, done: int, length: int, location: Location) -> None:
    """Compiling a long loop that each call runs only once takes thousands of times as long as Python does."""
    b = builder()
    is_long = (
        done >= SHORT or spent > MOST_UNROLLED_EXPRESSIONS
    ) and spent * length > MOST_UNROLLED_EXPRESSIONS * done
    if is_long and current().budget.has_frames and not b.loops_since(b.program):
        fix = "loop over a range or an array, and keep ranks and containers the same in every iteration"
        raise OverBudget(f"unrolling this loop's {length} iterations would take long", fix, location)


def _likely_length(items: Indexed) -> Size:
    """An array that a library has made is taken to be as long as the list of names that it is zipped with."""
    longest, known = sizes.interval(items.length)[1], surroundings().values.keys()
    if not items.unrolled or sizes.symbols(items.length) <= known or longest > SHORT:
        return items.length
    cause = "an array is shorter than the Python container that a loop also runs over"
    assume(builder().compare("equal", items.length, int(longest)), cause, "cut the container to its length")
    return int(longest)


def _can_roll(items: Indexed) -> bool:
    return items.roll is not None and rolling.is_allowed() and all(map(rolling.has_rows, items.lists or ()))


def _roll(items: Indexed, start: int, go: Any, consume: Consumer, changing: Iterable[Cell]) -> None:
    """The items from `start` on, as a loop."""
    assert items.roll is not None
    current().has_rolled, rolled = True, items.roll()

    def step(position: Any) -> Any:
        go = consume(rolled.item(position + start))
        rolled.check()
        return go

    control.loop(items.length - start, go, step, changing)


def for_each(iterable: Any, consume: Consumer, changing: Iterable[Cell] = ()) -> None:
    if isinstance(iterable, Either):
        control.on_each_option(lambda option: for_each(option, consume, changing), iterable)
        return
    items = lazily(iterable)
    if isinstance(items, Producer):
        items.use()
        trace = current()
        outer, trace.drives_held = trace.drives_held, trace.drives_held or items.is_held
        try:
            as_before = functools.partial(making_items, trace.makes_items, consume)
            making_items(trace.makes_items or items.is_iterator, items.drive, as_before)
        finally:
            trace.drives_held = outer
        return
    length, site = _likely_length(items), (builder().location, items.length)

    def unrolled(first: int = 0, go: Any = True, is_short: bool = items.unrolled) -> None:
        assert isinstance(length, int)
        spend_unrolling(max(length, 0) * (not first))
        sources, code, start = list[Callable[[], Any]](), builder().block.ops, len(builder().block.ops)

        def step(position: int) -> Any:
            current().part(_Sources).clear()
            item = items.item(position)
            sources[:] = current().part(_Sources)
            return consume(item)

        spent, location = current().budget.effort, builder().location
        for position in range(first, length):
            if (first, position) == (0, 1):
                storing = [x for source in sources if rolling.repays_storing(x := source(), code[start:])]
                ask_to_store(*storing)
                is_heavy = is_short and not storing and rolling.repays(items.lists, length, code[start:])
                if is_heavy and _can_roll(items):
                    current().budget.heavy_loops.add(site)
                    rest = functools.partial(_roll, items, 1, go, consume, changing)
                    return or_unrolled(rest, functools.partial(unrolled, 1, go))
            current().require_worth_unrolling()
            _limit_unrolling(current().budget.effort - spent, position, length, location)
            go = control.branch(go, functools.partial(step, position), lambda: False)
            if go is False:
                return
        for source in sources:
            source()

    if items.unrolled and not isinstance(length, int):
        ops.static_size(length, "the length of a loop that also runs over a Python container")
    if items.unrolled and site in current().budget.heavy_loops and _can_roll(items):
        whole = functools.partial(_roll, items, 0, True, consume, changing)
        or_unrolled(whole, functools.partial(unrolled, is_short=False))
    elif items.unrolled or length == 1:
        unrolled()
    else:
        can_unroll = isinstance(length, int) and length <= UNROLL_LIMIT
        or_unrolled(
            lambda: control.loop(length, True, lambda k: consume(items.item(k)), changing),
            unrolled if can_unroll else None,
        )


def new_list() -> list[Any]:
    items: list[Any] = []
    lists.slot_for(items)
    return items


def collect(iterable: Any) -> list[Any]:
    """`list(iterable)`, whose length may be a run-time value."""
    if isinstance(iterable, range) and len(iterable) <= UNROLL_LIMIT:
        return list(iterable)
    items = new_list()
    extend(items, iterable)
    return items


def extend(items: list[Any], iterable: Any) -> None:
    def append(item: Any) -> bool:
        lists.append(items, item)
        return True

    for_each(short_unrolled(iterable), append)


def short_unrolled(iterable: Any) -> Any:
    """What a list is built from: if it is short, it is unrolled, so that the list can hold anything."""
    if isinstance(iterable, Either):
        return iterable
    items = lazily(iterable)
    if isinstance(items, Producer):
        return items
    longest = SHORT if current().grows_lists else UNROLL_LIMIT
    is_short = isinstance(items.length, int) and items.length <= longest
    if items.unrolled:
        return Indexed(items.length, items.item, True, lists=items.lists, roll=items.roll)
    return Indexed(items.length, items.item, is_short, lists=(), roll=lambda: Rolled(items.item))


def items_of(iterable: Any) -> Sequence[Any]:
    """The items of something whose length must be known while compiling."""
    if type(iterable) in (tuple, list) and lists.growing(iterable) is None:
        return iterable
    items = indexed(iterable)
    count = max(ops.static_size(items.length, "the number of these items"), 0)
    spend_unrolling(count)
    return [items.item(position) for position in range(count)]
