"""Where stored containers come from, and how they turn into plain ones for NumPy."""

from __future__ import annotations

import bisect
import collections
import functools
import heapq
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture.core import containers, control, lists
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container, Family, Site, Stored, arena
from plait.capture.core.defaulting import Counting, Defaulting, with_factory
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.heap import CONTAINERS
from plait.capture.core.lists import are_alike
from plait.capture.core.number_forms import is_mixed
from plait.capture.core.objects import Either, Function, Instance, StoredInstance, own_attributes, set_own
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import as_program, assume, briefly, builder, current, refuse, require
from plait.capture.core.tracers import Scalar, integer
from plait.capture.python import iteration
from plait.capture.python.iteration import Indexed
from plait.capture.python.protocols import has_symbolic, holds_stored, is_run_time_key
from plait.capture.python.stored import items, prelude, prelude_orders, prelude_sets
from plait.capture.python.stored.following import follow
from plait.capture.python.stored.instances import StoredObject
from plait.capture.python.stored.sequences import UNLIMITED, StoredDeque, StoredList
from plait.capture.python.stored.sets import StoredSet
from plait.capture.python.stored.tables import StoredTable
from plait.ir.dtypes import BOOL, FLOAT64
from plait.ir.graph import Block
from plait.ir.sizes import Size

_MOST_UNROLLED = 3


def site_here() -> Site:
    node, chain = current().expression, builder().location.chain()
    return *dict.fromkeys(place[:2] for place in chain), *(
        getattr(node, x, 0) for x in ("lineno", "col_offset", "end_col_offset")
    )


def new(cls: type, site: Site = None, limit: Size = UNLIMITED) -> Any:
    if arena().knowledge is None:
        raise NotNative
    site = site or site_here()
    if cls is list:
        return items.empty(arena().family(site, StoredList, cls))
    if cls is collections.deque:
        return items.empty(arena().family(site, StoredDeque, cls), head=0, changes=0, limit=limit)
    is_a_set = cls in (set, frozenset)
    made = items.empty(arena().family(site, StoredSet if is_a_set else StoredTable, cls), used=0, changes=0)
    return made.started() if is_a_set else made


def _without_unrolling(made: Any, source: Any) -> Any:
    """Each item that is added to a table takes much code, so like items are added by a loop."""
    is_mapping = type(source) is dict and made._family.cls in (dict, collections.defaultdict)
    rows = list(source.items()) if is_mapping else list(source) if type(source) in (list, set) else []
    if len(rows) <= _MOST_UNROLLED or not are_alike(rows) or not current().grows_lists:
        return source
    lists.make_growing(rows)
    return rows


def _filled(made: Any, *sources: Any) -> Any:
    for source in (_without_unrolling(made, x) for x in sources):
        if type(source) is dict and len(sources) == 1 and made._family.cls in (dict, collections.defaultdict):
            return made.filled_from(source)
        current().language.call_method(made, "extend" if isinstance(made, StoredList) else "update", source)
    return made


def stored_copy(value: Any, site: Site) -> Any:
    if isinstance(value, Instance):
        made = StoredObject.new(value._class)
        for name, attribute in own_attributes(value).items():
            set_own(made, name, attribute)
        return made
    if isinstance(value, Counting):
        return _filled(new(collections.Counter, site), dict(value))
    if isinstance(value, Defaulting):
        return _stored_defaultdict(value.default_factory, site, dict(value))
    if type(value) is list:
        (made := new(list, site)).fill(value)
        return made
    if type(value) not in CONTAINERS:
        refuse("this container cannot be stored")
    made = new(type(value), site)
    if type(value) is set and value:
        made.do_forget_order()
    return _filled(made, value)


def born_at(value: Any, site: Site) -> Any:
    """A container that nothing else refers to yet, or a stored one in its place."""
    if type(value) not in CONTAINERS or lists.slot_for(value) in arena().sites:
        return value
    arena().sites[lists.slot_for(value)] = site
    return stored_copy(value, site) if arena().is_stored(site) else value


def has_run_time_keys(keys: Any, are_pairs: bool = False) -> bool:
    keys = [iteration.items_of(x)[0] for x in keys] if are_pairs and not lists.growing(keys) else keys
    return arena().knowledge is not None and (bool(lists.growing(keys)) or any(map(is_run_time_key, keys)))


def set_of(keys: list[Any], site: Site) -> Any:
    is_stored = arena().is_stored(site) or has_run_time_keys(keys)
    return _filled(new(set, site), keys) if is_stored else set(iteration.items_of(keys))


def dict_of(pairs: list[Any], site: Site) -> Any:
    if has_run_time_keys(pairs, are_pairs=True):
        return _filled(new(dict, site), pairs)
    return dict(iteration.items_of(pairs))


implements(prelude_sets.new_set)(lambda: new(set))
implements(prelude.may_be)(
    lambda a, b: isinstance(a, Stored) and isinstance(b, Stored) and a._family is b._family
)


@implements(prelude.in_any_order)
def in_any_order(keys: Any) -> Any:
    return keys.do_in_any_order() if isinstance(keys, StoredTable) else [*keys] if type(keys) is set else keys


@implements(set)
def _set(keys: Any = ()) -> Any:
    site = site_here()
    if isinstance(keys, Container):
        return _filled(new(set, site), keys)
    return set(keys) if isinstance(keys, set | frozenset | dict) else set_of(iteration.collect(keys), site)


@implements(frozenset)
def _frozenset(keys: Any = (), /) -> Any:
    site = site_here()
    keys = keys if isinstance(keys, Container | set | frozenset | dict) else iteration.collect(keys)
    if not isinstance(keys, Container) and not (type(keys) is list and has_run_time_keys(keys)):
        with as_program():
            return frozenset(iteration.items_of(keys) if type(keys) is list else keys)
    follow(prelude_sets.add_all, made := new(frozenset, site), _without_unrolling(made, keys))
    return made


@implements(dict)
def _dict(pairs: Any, /) -> Any:
    site = site_here()
    if isinstance(pairs, Container):
        return _filled(new(dict, site), pairs)
    if not isinstance(pairs, iteration.OneShot | list):
        raise NotNative
    return dict_of(iteration.collect(pairs), site)


@implements(dict.fromkeys)
def _from_keys(keys: Any, value: Any = None, /) -> Any:
    site, rows = site_here(), iteration.indexed(iteration.collect(keys))
    return dict_of(
        iteration.collect(Indexed(rows.length, lambda k: (rows.item(k), value), rows.unrolled)), site
    )


@implements(collections.deque)
def _deque(iterable: Any = (), maxlen: Any = None) -> Any:
    limit = UNLIMITED if maxlen is None else ops.to_size(maxlen)
    require(builder().compare("less_equal", 0, limit), lambda: ValueError("maxlen must be non-negative"))
    return _filled(new(collections.deque, limit=limit), iterable)


@implements(collections.Counter)
def _counter(source: Any = None, /, **named: Any) -> Any:
    site = site_here()
    source = iteration.collect(source) if isinstance(source, iteration.OneShot) else source
    sources = [x for x in (source, named or None) if x is not None]
    is_known = source is None or isinstance(source, dict) or not has_symbolic(source)
    if arena().is_stored(site) or not is_known:
        return _filled(new(collections.Counter, site), *sources)
    if isinstance(source, dict) or source is None:
        made, rest = Counting(source or {}), sources[source is not None :]
    else:
        with as_program():
            made, rest = Counting(collections.Counter(source)), sources[1:]
    arena().sites[lists.slot_for(made)] = site
    for counts in rest:
        current().language.call_method(made, "update", counts)
    return made


@dataclass
class Factory:
    """All the `defaultdict`s of a family must have one."""

    function: Any
    family: Family
    block: Block | None
    """Where the variables that it reads are valid, if it reads any."""

    def is_like(self, other: Factory) -> bool:
        ours, theirs = (
            getattr(x.function, "original", None) or getattr(x.function, "node", x.function)
            for x in (self, other)
        )
        return ours is theirs and self.block not in builder().open_blocks()

    def call(self) -> Any:
        if any(self.function is cls for cls in CONTAINERS):
            return new(self.function, (self.family.site, "default"))
        if self.block is not None and self.block not in builder().open_blocks():
            refuse("the factory of a `defaultdict` reads variables of a run-time branch or loop")
        return current().language.call(self.function, (), {})


@implements(collections.defaultdict)
def _defaultdict(function: Any, /, *sources: Any, **named: Any) -> Any:
    site, plain_kind = site_here(), with_factory(function)
    if plain_kind and not arena().is_stored(site):
        items = current().language.call(dict, sources, named) if sources or named else {}
        if type(items) is dict:
            arena().sites[lists.slot_for(made := plain_kind(items))] = site
            return made
        arena().learn(site)
    return _stored_defaultdict(function, site, *sources, *[named] * bool(named))


def add_default(table: Defaulting, key: Any) -> Any:
    made = born_at(table.default_factory(), (site_here(), "default"))
    current().language.call(operator.setitem, (table, key, made), {})
    return made


def _stored_defaultdict(function: Any, site: Site, *sources: Any) -> Any:
    if not isinstance(function, type | Function):
        raise NotNative
    made, is_closure = (
        new(collections.defaultdict, site),
        isinstance(function, Function) and function.reads_locals(),
    )
    factory = Factory(function, made._family, builder().block if is_closure else None)
    if (old := arena().notes.get((made._family, "factory"))) and not old.is_like(factory):
        refuse("`defaultdict`s with different factories take each other's place")
    arena().notes[made._family, "factory"] = factory
    return _filled(made, *sources)


for _module in (heapq, bisect):
    for _name in set(vars(prelude_orders)) & {x for x in vars(_module) if not x.startswith("_")}:
        implements(getattr(_module, _name))(functools.partial(follow, getattr(prelude_orders, _name)))
for _function in (
    prelude_sets.add_all,
    prelude.combined,
    prelude.has_a_float,
    prelude.in_order,
    prelude.insert,
    prelude.only_positive,
    prelude_sets.unordered,
    prelude_orders.heapreplace,
    prelude_orders.bisect_left,
    prelude_orders.bisect_right,
):
    implements(_function)(functools.partial(follow, _function))
for _search in (prelude_orders.rise, prelude_orders.sink, prelude_orders.partition_point):
    implements(_search)(briefly()(functools.partial(follow, _search)))


def plain(value: Any) -> Any:
    """With copies in place of stored lists, for a function that only reads them. Inner ones become arrays."""
    if not holds_stored(value):
        return value
    if isinstance(value, Either):
        return control.on_each_option(plain, value)
    if not isinstance(value, StoredList) and not lists.growing(value):
        split = containers.decompose(value) or value._refuse()
        return containers.compose(split[0], list(map(plain, split[1])))
    rows = iteration.indexed(value)
    form = value._column("item").form if isinstance(value, StoredList) else value[0].form.item
    if form is None or not form.has_references():
        return iteration.collect(Indexed(rows.length, rows.item))
    assume(builder().compare("less", 0, rows.length), _UNEVEN, "test for an empty list first")
    shape, leaf = _lengths(rows.item(0))
    if is_mixed(leaf) and leaf.dtype == FLOAT64:
        has_a_float = ops.value_of(follow(prelude.has_a_float, value, len(shape)), BOOL)
        assume(has_a_float, "a list of lists that may hold floats holds only ints", "start it with `0.0`")
    return iteration.collect(Indexed(rows.length, lambda k: _as_array(rows.item(k), shape)))


def plain_arguments(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    if not holds_stored((args, kwargs)):
        return args, kwargs
    if name == "fromiter" and args and isinstance(args[0], Container):
        args = (iteration.collect(args[0]), *args[1:])
    if name == "shuffle":
        refuse(
            "shuffling a list that holds lists, or that another holds, is not supported", kind=NeedsUnrolling
        )
    return plain(args), plain(kwargs)


_UNEVEN = "a list of lists that is built at run time is empty or uneven, and is given to NumPy"


def _lengths(value: Any) -> tuple[list[Size], Any]:
    """With the first number or array inside."""
    if not isinstance(value, StoredList):
        return [], value
    assume(builder().compare("less", 0, value._size()), _UNEVEN, "give its lists one length")
    inner, leaf = _lengths(value._item(0))
    return [value._size(), *inner], leaf


def _as_array(value: Any, shape: list[Size]) -> Any:
    if not shape and is_mixed(value) and value.dtype == FLOAT64:
        return Scalar(value.value)
    if not shape:
        return value._refuse() if isinstance(value, Container | StoredInstance) else value
    if not isinstance(value, StoredList):
        refuse(_UNEVEN)
    assume(builder().compare("equal", value._size(), shape[0]), _UNEVEN, "give its lists one length")
    row = iteration.collect(Indexed(shape[0], lambda k: _as_array(value._item(k), shape[1:])))
    array = current().language.call(np.array, (row,), {})
    return array[: integer(shape[0])].reshape(integer(shape[0]), *array.shape[1:])
