"""Python's builtins, and the parts of its library that take functions or iterables, on traced values."""

from __future__ import annotations

import copy
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import containers, control, lists
from plait.capture.core import operands as ops
from plait.capture.core.arena import Stored
from plait.capture.core.errors import NeedsUnrolling, Raised
from plait.capture.core.guises import Disguised
from plait.capture.core.heap import UNBOUND, Cell
from plait.capture.core.objects import (
    Either,
    Function,
    Instance,
    Namespace,
    Partial,
    cell_of,
    is_maybe_unbound,
)
from plait.capture.core.outside import surroundings
from plait.capture.core.regions import is_same
from plait.capture.core.table import NotNative, implements, invoke
from plait.capture.core.trace import as_program, builder, current, fail, refuse, require
from plait.capture.core.tracers import BINARY, Array, Int, Opaque, Scalar, Tracer, integer
from plait.capture.library.purity import Conduct
from plait.capture.numpy import indexing, placeholder_arrays
from plait.capture.python import (
    attributes,
    container_objects,
    event_marks,
    iteration,
    methods,
    operations,
    protocols,
    stopping,
    subscripts,
    summing,
)
from plait.capture.python.combinatorics import product
from plait.capture.python.exceptions import ClassOf
from plait.capture.python.iteration import Indexed, Producer, for_each, indexed
from plait.capture.python.library_functions import runs_code
from plait.capture.python.mixed_numbers import as_each_type, as_index
from plait.capture.python.operations import binary
from plait.capture.python.protocols import truth
from plait.capture.python.running_ahead import ahead
from plait.capture.python.stored.making import born_at, in_any_order, site_here
from plait.ir import sizes

_ENDLESS = 2**62
_ITERATORS = (types.GeneratorType, zip, map, filter, enumerate, reversed, itertools.chain, itertools.islice)

implements(len)(protocols.length)
implements(bool, operator.truth)(lambda value=False: truth(value))
implements(operator.not_)(lambda value: control.negate(truth(value)))
implements(abs, operator.abs)(functools.partial(operations.unary, "abs"))
implements(operator.neg)(functools.partial(operations.unary, "neg"))
implements(operator.getitem)(subscripts.get_item)
implements(operator.setitem)(subscripts.set_item)
implements(operator.contains)(operations.contains)
implements(setattr)(attributes.set_attribute)
implements(delattr)(attributes.delete_attribute)
implements(object.__setattr__)(attributes.store_attribute)
implements(object.__init__)(lambda instance: None)
implements(super)(attributes.Super)
implements(functools.partial)(lambda function, /, *args, **kwargs: Partial(function, args, kwargs))
implements(list)(lambda iterable=(): iteration.collect(iterable))
implements(divmod)(
    lambda a, b: (
        divmod(a, b) if protocols.has_symbolic((a, b)) else (binary("floordiv", a, b), binary("mod", a, b))
    )
)
for _name in (*(name for name in BINARY if name != "divmod"), "lt", "le", "gt", "ge", "eq", "ne"):
    implements(getattr(operator, f"__{_name}__"))(functools.partial(binary, _name))


for _name in (name for name in BINARY if name != "divmod"):
    implements(getattr(operator, f"__i{_name}__"))(functools.partial(binary, f"i{_name}"))
implements(operator.iconcat)(functools.partial(binary, "iadd"))
implements(operator.delitem)(
    lambda container, key: current().language.call_method(container, "__delitem__", key)
)
implements(operator.call)(
    lambda function, /, *args, **kwargs: current().language.call(function, args, kwargs)
)


@implements(operator.methodcaller)
def _method_caller(name: str, /, *args: Any, **kwargs: Any) -> Partial:
    return Partial(_call_attribute, (name, args, kwargs))


def _call_attribute(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], owner: Any) -> Any:
    return current().language.call(attributes.get_attribute(owner, name), args, kwargs)


@implements(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return binary("pow", base, exp)
    return current().language.call_library(pow, [base, exp, mod], {}, name="pow", stand_in=lambda *_: 0)


@implements(print)
def _print(*values: Any, **options: Any) -> None:
    current().language.call_library(print, values, options, name="print", conduct=Conduct.REPORTS)


@implements(type)
def _type(value: Any) -> Any:
    if protocols.is_exception(value):
        return ClassOf(value)
    if isinstance(value, Partial | iteration.Cursor):
        refuse("the exact type of a method, a partial or an iterator is asked for")
    return control.on_each_option(protocols.type_of, as_each_type(value))


def _possible_types(value: Any) -> tuple[type, ...]:
    """Capture has one thing for several of Python's."""
    if not isinstance(value, Partial):
        return _ITERATORS
    if isinstance(value.func, type) and issubclass(value.func, BaseException):
        return (value.func,)
    return (types.MethodType, types.BuiltinMethodType, functools.partial)


@implements(isinstance)
def _isinstance(value: Any, classes: Any) -> Any:
    if isinstance(value, iteration.OneShot | iteration.Cursor | Partial):
        with as_program():
            verdicts = {issubclass(kind, classes) for kind in _possible_types(value)}
        return (
            verdicts.pop()
            if len(verdicts) == 1
            else refuse("the exact type of an iterator or a method is tested")
        )
    if protocols.is_exception(value):
        return current().language.call_library(isinstance, [value, classes], {})
    if not isinstance(value, Scalar) or not value.origins:
        kind = protocols.type_of(value)
        with as_program():
            return surroundings().is_subclass(kind, classes)
    number, kinds, _ = value.origins
    with as_program():
        answers = [issubclass(kind, classes) for kind in kinds]
    return control.switch(number, [functools.partial(bool, answer) for answer in answers])


@implements(issubclass)
def _issubclass(cls: Any, classes: Any) -> bool:
    with as_program():
        return surroundings().is_subclass(cls, classes)


@implements(getattr)
def _getattr(value: Any, name: str, *default: Any) -> Any:
    if default and isinstance(value, Instance) and is_maybe_unbound((cell := cell_of(value, name)).value):

        def knowing(own: Any) -> Any:  # so that a missing one is known to be missing while compiling
            current().heap.set(cell, own)
            return _getattr(value, name, *default)

        return control.on_each_option(knowing, cell.value)
    try:
        return attributes.get_attribute(value, name)
    except Raised as raised:
        if raised.kind is not AttributeError or not default:
            raise
        return default[0]


@implements(object.__getattribute__)
def _without_fallback(value: Any, name: str) -> Any:
    if not isinstance(value, Instance):
        raise NotNative
    return attributes.instance_attribute(value, name, may_fall_back=False)


@implements(hasattr)
def _hasattr(value: Any, name: str) -> Any:
    if isinstance(value, Function):
        return event_marks.has_attribute(value, name)
    if isinstance(value, Tracer) and not isinstance(value, Disguised):
        return protocols.defines(value.python_type, name)
    if isinstance(value, Instance) and is_maybe_unbound(own := cell_of(value, name).value):
        return control.negate(operations.identical(own, UNBOUND))
    return _getattr(value, name, UNBOUND) is not UNBOUND


@implements(range)
def _range(*bounds: Any) -> Any:
    known = [integer(ops.to_size(as_index(bound))) for bound in bounds]
    if not protocols.has_symbolic(known) or len(known) > 3:
        with as_program():
            return range(*known)
    start, stop, step = (0, known[0], 1) if len(known) == 1 else (*known, 1)[:3]
    require(
        builder().compare("not_equal", ops.to_size(step), 0),
        lambda: ValueError("range() arg 3 must not be zero"),
    )
    return lists.Range(start, stop, step)


@implements(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Indexed | Producer:
    items = iteration.lazily(iterable)
    if isinstance(items, Producer):
        return _zip_generator([_count(start), items], 1)
    return Indexed(items.length, lambda k: (k + start, items.item(k)), items.unrolled)


@implements(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Indexed:
    if not all(isinstance(x, int | Int) for x in (start, step)):
        refuse("`itertools.count` is supported only for ints", "count in ints, and multiply by the step")
    return Indexed(_ENDLESS, lambda k: start + step * k)


@implements(itertools.repeat)
def _repeat(object: Any, times: Any = _ENDLESS) -> Indexed:
    return Indexed(ops.to_size(as_index(times)), lambda _: object)


@implements(itertools.cycle)
def _cycle(items: Any) -> Indexed:
    if type(items) not in (list, tuple) or not lists.are_alike(items):
        raise NotNative
    kept = tuple(items)

    def item(position: Any) -> Any:
        if lists.growing(items) or not is_same(tuple(items), kept):
            refuse("a list is changed while `cycle` runs through it", "give it a copy")
        return subscripts.get_item(kept, position % len(kept))

    return Indexed(_ENDLESS, item)


@implements(itertools.islice)
def _islice(iterable: Any, *bounds: Any) -> Indexed | Producer:
    part, items = slice(*bounds), iteration.lazily(iterable)
    items = items if len(bounds) == 1 else iteration.pushing(items)
    if isinstance(items, Indexed):
        start, step, count = indexing.slice_bounds(part, sizes.maximum(items.length, 0))
        return Indexed(count, lambda k: items.item(integer(start + step * ops.to_size(k))), items.unrolled)
    wanted = _range(part.start or 0, _ENDLESS if part.stop is None else part.stop, part.step or 1)

    def drive(consume: iteration.Consumer) -> None:
        def offer(numbered: Any) -> Any:
            position, item = numbered
            go = control.branch(operations.contains(wanted, position), lambda: consume(item), lambda: True)
            return go & (position + 1 < wanted.stop)

        control.branch(wanted.stop > 0, lambda: for_each(_enumerate(items), offer), lambda: None)

    return Producer(drive)


def _zip_generator(columns: list[Any], place: int) -> Producer:
    """The generator runs in step with the loop, since it may never end, or may yield one array repeatedly."""
    others = _zip(*(Indexed(x.length, x.item) for x in columns if isinstance(x, Indexed)))
    # Python does not ask the generator for an item once an iterable before it has run out.
    before = functools.reduce(sizes.minimum, [x.length for x in columns[:place]] or [_ENDLESS])

    def drive(consume: iteration.Consumer) -> None:
        cursor = iteration.Cursor(others)

        def join(item: Any) -> Any:
            row = cursor.advance()
            return consume((*row[:place], item, *row[place:])) & has_next()

        def has_next() -> Any:
            return before == _ENDLESS or cursor.position.value < integer(before)

        def offer(item: Any) -> Any:
            return control.branch(integer(cursor.remaining()) > 0, lambda: join(item), lambda: False)

        control.branch(has_next(), lambda: for_each(columns[place], offer), lambda: None)

    return Producer(drive)


def _listed(columns: list[Any], strict: bool) -> list[Any]:
    """With lists in place of the generators, which are taken no further than the other columns reach."""
    listed = [Indexed(x.length, x.item, x.unrolled) if isinstance(x, Indexed) else x for x in columns]
    for position, column in enumerate(listed):
        if isinstance(column, Producer):
            lengths = [
                sizes.maximum(x.length, 0) + (strict or k > position)  # a later column ends it one item late
                for k, x in enumerate(listed)
                if isinstance(x, Indexed) and x.length != _ENDLESS
            ]
            if lengths:
                column = _islice(column, integer(functools.reduce(sizes.minimum, lengths)))
            listed[position] = indexed(column)
    return listed


@implements(zip)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    columns = [iteration.lazily(iterable) for iterable in iterables]
    if len({getattr(column, "length", None) for column in columns}) > 1:  # Python takes one item too many
        columns = [*map(iteration.pushing, columns[:-1]), columns[-1]]
    generators = [k for k, column in enumerate(columns) if isinstance(column, Producer)]
    is_unrolled = any(isinstance(column, Indexed) and column.unrolled for column in columns)
    if len(generators) == 1 and len(columns) > 1 and not (strict or is_unrolled):
        return _zip_generator(columns, generators[0])
    if generators:
        return ahead(lambda: _zip(*_listed(columns, strict), strict=strict))
    length = functools.reduce(sizes.minimum, (column.length for column in columns)) if columns else 0
    rows = Indexed(length, lambda k: tuple(column.item(k) for column in columns), is_unrolled)
    lengths = list(dict.fromkeys(sizes.maximum(x.length, 0) for x in columns))
    return _then_checked(rows, lengths) if strict and len(lengths) > 1 else rows


def _then_checked(rows: Indexed, lengths: list[sizes.Size]) -> Producer:
    """`zip(strict=True)` finds that the lengths differ only when the shortest runs out."""

    def drive(consume: iteration.Consumer) -> None:
        goes_on = Cell("whether to go on", True)

        def step(row: Any) -> Any:
            current().heap.set(goes_on, consume(row))
            return goes_on.value

        for_each(rows, step, [goes_on])
        for length in lengths[1:]:
            is_fine = control.any_of(control.negate(goes_on.value), integer(length) == integer(lengths[0]))
            require(ops.value_of(is_fine), lambda: ValueError("zip() arguments have different lengths"))

    return Producer(drive)


@implements(iter)
def _iter(iterable: Any) -> Any:
    if isinstance(iterable, iteration.Cursor):
        return iterable
    if isinstance(iterable, Instance) and hasattr(iterable._class, "__next__"):
        return (protocols.special(iterable, "__iter__") or refuse("this iterator has no `__iter__`"))()
    items = iteration.lazily(iterable)
    return (
        items
        if isinstance(items, Producer)
        else iteration.Cursor(Indexed(items.length, items.item, items.unrolled))
    )


@implements(next)
def _next(iterator: Any, default: Any = UNBOUND) -> Any:
    def exhausted() -> Any:
        if default is not UNBOUND:
            return default
        stopping.before_raising(StopIteration)
        return fail(StopIteration())

    if isinstance(iterator, iteration.Cursor):
        return control.branch(integer(iterator.remaining()) > 0, iterator.advance, exhausted)
    if (
        isinstance(iterator, Instance)
        and default is UNBOUND
        and (own := protocols.special(iterator, "__next__"))
    ):
        return own()
    if not isinstance(iterator, iteration.OneShot):
        refuse("`next` is supported only on generators and on what `iter` gives")
    first = Cell("the next item")

    def keep(item: Any) -> bool:
        current().heap.set(first, item)
        return False

    for_each(iterator, keep)
    return control.on_each_option(lambda item: exhausted() if item is UNBOUND else item, first.value)


@implements(reversed)
def _reversed(sequence: Any) -> Indexed:
    if isinstance(sequence, Instance) and not container_objects.is_one(sequence):
        if own := protocols.special(sequence, "__reversed__"):
            return own()
        count = ops.to_size(protocols.length(sequence))
        return Indexed(
            count, lambda k: subscripts.get_item(sequence, integer(count - 1) - k), is_computed=True
        )
    items = indexed(sequence)
    return Indexed(
        items.length, lambda k: items.item(integer(items.length - 1 - ops.to_size(k))), items.unrolled
    )


def _may_have_effects(function: Any) -> bool:
    if isinstance(function, Partial):
        return function.func is not _scored and _may_have_effects(function.func)
    return isinstance(function, Function | Instance) or function is print or methods.is_bound(function)


@implements(map)
def _map(function: Any, *iterables: Any) -> Indexed | Producer:
    if len(iterables) == 1:
        return _each_call(function, iterables[0], lambda item: (item,))
    return _each_call(function, _zip(*iterables), tuple)


@implements(itertools.starmap)
def _starmap(function: Any, rows: Any) -> Indexed | Producer:
    return _each_call(function, rows, lambda row: current().language.call(tuple, (row,), {}))


@implements(itertools.chain)
def _chain(*iterables: Any) -> Producer:
    if not any(runs_code(x) or lists.growing(x) or isinstance(x, Stored) for x in iterables):
        raise NotNative

    def drive(consume: iteration.Consumer) -> None:
        goes_on = Cell("the state of a chain", True)

        def step(item: Any) -> Any:
            current().heap.set(goes_on, consume(item))
            return goes_on.value

        for items in iterables:
            control.branch(goes_on.value, functools.partial(for_each, items, step, [goes_on]), lambda: None)

    return Producer(drive)


def _each_call(function: Any, iterable: Any, arguments: Callable[[Any], Any]) -> Indexed | Producer:
    def on_row(row: Any) -> Any:
        return stopping.making_items(True, current().language.call, function, arguments(row), {})

    rows = iteration.lazily(iterable)
    if isinstance(rows, Producer):
        return Producer(lambda consume: for_each(rows, lambda row: consume(on_row(row))))
    return Indexed(rows.length, lambda k: on_row(rows.item(k)), rows.unrolled, _may_have_effects(function))


@implements(filter)
def _filter(function: Any, iterable: Any) -> Producer:
    def keeps(item: Any) -> Any:
        return truth(item if function is None else current().language.call(function, (item,), {}))

    items = iteration.begun(iterable)
    return Producer(
        lambda consume: for_each(items, lambda x: control.branch(keeps(x), lambda: consume(x), lambda: True))
    )


@implements(np.ndindex)
def _ndindex(*shape: Any) -> Producer:
    return product(*map(_range, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape))


@implements(np.ndenumerate)
def _ndenumerate(arr: Any) -> Producer:
    array = ops.as_array(arr)
    return Producer(
        lambda consume: for_each(_ndindex(array.shape), lambda index: consume((index, array[index])))
    )


def _fold(iterable: Any, step: Callable[[Any, Any], Any], start: Any, empty: Exception | None = None) -> Any:
    """`functools.reduce`, where an UNBOUND start stands for the first item."""
    if start is UNBOUND and not isinstance(iterable, Producer | iteration.Cursor):
        items = indexed(iterable)
        require(builder().compare("less", 0, items.length), lambda: copy.copy(empty or ValueError()))
        start, iterable = (
            items.item(0),
            Indexed(items.length - 1, lambda k: items.item(k + 1), items.unrolled),
        )
    total = Cell("a running result", start)

    def combine(so_far: Any, item: Any) -> Any:
        return item if so_far is UNBOUND else step(so_far, item)

    def consume(item: Any) -> bool:
        current().heap.set(total, control.on_each_option(combine, total.value, item))
        return True

    for_each(iterable, consume, [total])
    return control.on_each_option(lambda x: fail(empty or ValueError()) if x is UNBOUND else x, total.value)


@implements(functools.reduce)
def _reduce(function: Any, iterable: Any, initial: Any = UNBOUND) -> Any:
    empty = TypeError("reduce() of empty iterable with no initial value")
    return _fold(iterable, lambda a, b: current().language.call(function, (a, b), {}), initial, empty)


implements(sum)(lambda iterable, /, start=0: summing.add_up(_fold, iterable, start))
implements(math.prod)(
    lambda iterable, /, *, start=1: _fold(iterable, functools.partial(binary, "mul"), start)
)


def _search(wanted: bool, iterable: Any) -> Any:
    found = Cell("whether it was found", False)

    def look(item: Any) -> Any:
        current().heap.set(found, truth(item) if wanted else control.negate(truth(item)))
        return control.negate(found.value)

    for_each(iterable, look, [found])
    return found.value if wanted else control.negate(found.value)


implements(any)(functools.partial(_search, True))
implements(all)(functools.partial(_search, False))


def _extreme(name: str, *args: Any, key: Any = None, default: Any = UNBOUND) -> Any:
    """Python keeps the first of equal items, and does not treat NaN specially."""

    def better(best: Any, item: Any) -> Any:
        if all(type(x) in (int, Int) and not getattr(x, "origins", None) for x in (best, item)):
            choose = sizes.maximum if name == "gt" else sizes.minimum
            return integer(choose(ops.to_size(best), ops.to_size(item)))
        scores = (item, best) if key is None else (item[0], best[0])
        # Of two numbers the result is continuous, which the rules of solvers read from this name.
        label = f"builtins.{'max' if name == 'gt' else 'min'}" if key is None and ops.is_scalar(item) else ""
        is_better = invoke(binary, (name, *scores), {}, label)
        return control.branch(truth(is_better), lambda: item, lambda: best)

    items = (args[0] if key else in_any_order(args[0])) if len(args) == 1 else args
    if key is not None:
        items = _map(Partial(_scored, (key,)), items)

    def found(candidates: Any) -> Any:
        best = _fold(candidates, better, UNBOUND, ValueError("iterable argument is empty"))
        return best if key is None else subscripts.get_item(best, 1)

    if default is UNBOUND:
        return found(items)
    items = iteration.collect(items)
    return control.branch(truth(items), lambda: found(items), lambda: default)


def _scored(key: Any, item: Any) -> Any:
    return current().language.call(key, (item,), {}), item


implements(max)(functools.partial(_extreme, "gt"))
implements(min)(functools.partial(_extreme, "lt"))


def _copy_with(value: Any, copy_item: Callable[[Any], Any], hook: str) -> Any:
    value = container_objects.contents(value) if isinstance(value, Namespace) else value
    if isinstance(value, Array):
        return value.copy("K")
    if isinstance(value, placeholder_arrays.Placeholder):
        return placeholder_arrays.placeholder(value.sample)
    if isinstance(value, Stored):
        is_shallow = hook == "__copy__" and not isinstance(value, Instance)
        return methods.call_method(value, "copy") if is_shallow else value._refuse()
    if lists.growing(value):
        items = indexed(value)
        return iteration.collect(Indexed(items.length, lambda k: copy_item(items.item(k))))
    has_hook = isinstance(value, Instance) and hasattr(value._class, hook)
    if isinstance(value, Opaque) or has_hook or container_objects.is_one(value):
        refuse(f"copying a {protocols.type_of(value).__name__} is not supported")
    split = containers.decompose(protocols.usable(value))
    return containers.compose(split[0], list(map(copy_item, split[1]))) if split else value


implements(copy.copy)(lambda value: _copy_with(value, lambda item: item, "__copy__"))


def _may_hold_one_twice(value: Any) -> bool:
    """Under two names that capture cannot tell to be one."""

    def is_copy(x: Any) -> bool:
        return not current().heap.pinned.isdisjoint(containers.slots_of(x))

    parts = [x for x in containers.walk(value, is_copy) if containers.slots_of(x) or isinstance(x, Array)]
    chosen = [y for x in containers.walk(value, is_copy) if isinstance(x, Either) for y in containers.walk(x)]
    distinct = list({id(x): x for x in parts}.values())
    kinds = [protocols.type_of(x) for x in distinct if is_copy(x)]
    arrays = [x for x in distinct if isinstance(x, Array)]
    return (
        any(sum(x is y for y in parts) > 1 for x in chosen)
        or len(set(kinds)) < len(kinds)
        or any(a.storage in b.storage.lineage()[1:] for a in arrays for b in arrays)
    )


@implements(copy.deepcopy)
def _deepcopy(value: Any) -> Any:
    if not isinstance(value, Either) and _may_hold_one_twice(value):
        current().language.blame_copies()
        refuse("which of the objects that are copied are one depends on run-time values", kind=NeedsUnrolling)
    copies: dict[int, tuple[Any, Any]] = {}  # with the originals, to keep their ids in use

    def copied(item: Any, depth: int = 0) -> Any:
        if isinstance(item, Either):
            return control.on_each_option(_deepcopy, item)
        if id(item) not in copies:
            made = _copy_with(item, functools.partial(copied, depth=depth + 1), "__deepcopy__")
            copies[id(item)] = item, born_at(made, (site_here(), depth)) if depth else made
        return copies[id(item)][1]

    return copied(value)


implements(vars)(lambda value: attributes.get_attribute(value, "__dict__"))
