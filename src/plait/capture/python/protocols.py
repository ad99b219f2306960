"""Truth, attributes, subscripts and operators, for every kind of value that captured code can hold."""

from __future__ import annotations

import dataclasses
import enum
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture import control, float_errors, forms, libraries, lists, table
from plait.capture.errors import NeedsUnrolling
from plait.capture.heap import CONTAINERS, UNBOUND
from plait.capture.numpy import indexing
from plait.capture.numpy import operands as ops
from plait.capture.objects import (
    Descriptor,
    Either,
    Foreign,
    Function,
    Instance,
    Log,
    Partial,
    Transformed,
    Wrapper,
    getattr_of,
)
from plait.capture.python import doubtful_arrays, iteration, mixed_numbers
from plait.capture.python.mixed_numbers import as_each_type, is_mixed
from plait.capture.trace import UNROLL_LIMIT, as_program, builder, current, fail, refuse
from plait.capture.tracers import Array, Int, Opaque, Scalar, Symbolic, Tracer, integer, python_number
from plait.ir import sizes
from plait.ir.dtypes import BOOL
from plait.ir.graph import values_in

_MOST_SWITCHED = 16
_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq"}
_AMBIGUOUS = (
    "The truth value of an array that does not have exactly one element is ambiguous. Use a.any() or a.all()"
)


def lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function's positional arguments be `Either`s."""

    @functools.wraps(function)
    def wrapper(*args: Any) -> Any:
        for arg in args:
            if isinstance(arg, Either):
                return control.on_each_option(function, *args)
        return function(*args)

    return wrapper


def usable(value: Any) -> Any:
    if isinstance(value, Foreign):
        refuse(value.cause, value.fix)
    return value


def has_symbolic(value: Any) -> bool:
    if isinstance(value, Symbolic):
        return True
    split = forms.decompose(value)
    return split is not None and any(map(has_symbolic, split[1]))


def is_users_value(value: Any) -> bool:
    """A named tuple or a member of an enum: capture holds the real thing, but must follow its methods."""
    return isinstance(value, tuple | enum.Enum) and not libraries.is_library(
        libraries.package_of(type(value))
    )


def users_member(cls: type, name: str) -> Any:
    """A member of such a class, if the user wrote it; otherwise UNBOUND."""
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    function = getattr(member, "fget", None) or getattr(member, "__func__", member)
    is_users = isinstance(function, Wrapper) or (
        isinstance(function, types.FunctionType) and not libraries.is_library(libraries.package_of(function))
    )
    return current().outside.class_member(cls, name) if is_users else UNBOUND


def special(instance: Any, name: str) -> Any:
    """A special method that the user wrote, which Python looks up on the class; or None."""
    if isinstance(instance, Instance):
        member = current().outside.class_member(instance._class, name)
    else:
        member = users_member(type(instance), name) if is_users_value(instance) else UNBOUND
    return None if member is UNBOUND or member is getattr(object, name, UNBOUND) else bound(member, instance)


@lifted
def truth(value: Any) -> Any:
    """A bool, or a traced one."""
    if isinstance(value, Tracer):
        if value.extents:
            return python_number(indexing.truth_of(value, ValueError(_AMBIGUOUS)))
        return python_number(ops.value_of(value, BOOL))
    if isinstance(value, Instance):
        method = special(value, "__bool__") or special(value, "__len__")
        return True if method is None else truth(method())
    if isinstance(value, lists.Range | Log) or lists.growing(value):
        return length(value) > 0
    if isinstance(usable(value), Opaque):
        return current().call_library(bool, [value], {})
    with as_program():
        return bool(value)


@lifted
def length(value: Any) -> Any:
    if isinstance(value, Log):
        return value.start + length(value.added)
    if isinstance(value, Array) and value.ndim:
        return value.shape[0]
    if isinstance(value, lists.Range) or lists.growing(value):
        return integer(sizes.maximum(iteration.indexed(value).length, 0))
    if isinstance(value, Instance) and (method := special(value, "__len__")):
        return method()
    if isinstance(usable(value), Opaque):
        return current().call_library(len, [value], {})
    with as_program():
        return len(value)


def bound(member: Any, owner: Any) -> Any:
    """What a class's member is when it is reached through an instance, or through the class."""
    is_instance = not isinstance(owner, type)
    if isinstance(member, Descriptor):
        if member.kind is staticmethod:
            return member.getter
        if member.kind is classmethod:
            return Partial(member.getter, (type_of(owner) if is_instance else owner,))
        return current().call(member.getter, (owner,), {}) if is_instance else member
    is_method = isinstance(member, Function | Transformed | types.FunctionType | types.WrapperDescriptorType)
    if isinstance(usable(member), Instance) and hasattr(member._class, "__get__"):
        refuse("a descriptor other than a property is not supported", "use a property or a plain attribute")
    return Partial(member, (owner,)) if is_method and is_instance else member


def type_of(value: Any) -> type:
    if is_mixed(value):
        refuse("the type of this number depends on run-time control flow", "give it one type", NeedsUnrolling)
    if isinstance(usable(value), Opaque):
        return type(value.sample)
    return getattr(value, "python_type", type(value)) if isinstance(value, Symbolic) else type(value)


def list_position(key: Any, count: sizes.Size) -> sizes.Size:
    return indexing.checked_position(
        ops.to_size(key), count, failure=lambda *_: IndexError("list index out of range")
    )


def _have_one_type(numbers: Any) -> bool:
    return not any(getattr(x, "origins", None) for x in numbers) and len(set(map(type_of, numbers))) == 1


def look_up(table: dict[Any, Any], key: Tracer, missing: Callable[[], Any]) -> Any:
    """The item of a dict, for a key that is known only at run time."""
    keys = [known for known in table if ops.is_scalar(known)]
    if _is_loop_index(key) or len(keys) > _MOST_SWITCHED or key.ndim:
        return table[key]

    def search(position: int) -> Any:
        if position == len(keys):
            return missing()
        is_this = truth(binary("eq", key, keys[position]))
        return control.branch(is_this, lambda: table[keys[position]], lambda: search(position + 1))

    return search(0)


def _is_loop_index(key: Tracer) -> bool:
    """Whether unrolling would make it a constant."""
    symbols = values_in(sizes.symbols(key.expression)) if isinstance(key, Int) else []
    return bool(symbols) and all(
        x.op is None and isinstance(x.upper, int) and x.upper < UNROLL_LIMIT for x in symbols
    )


def _pick(items: Any, key: Tracer) -> Any:
    """An item of a list or a tuple, at a position that is known only at run time."""
    position = list_position(key, len(items))
    if all(map(ops.is_scalar, items)) and _have_one_type(items):
        element = ops.as_array(list(items))[integer(position)]
        return python_number(ops.value_of(element)) if ops.is_weak(items[0]) else element
    if _is_loop_index(key):
        ops.static_size(position, "a position in a Python list")
    if len(items) > _MOST_SWITCHED:
        return lists.make_growing(list(items)).item(position)
    return control.switch(
        builder().size(position), [functools.partial(items.__getitem__, k) for k in range(len(items))]
    )


def _list_slice(items: Any, key: slice) -> Any:
    rows = lists.growing(items)
    if rows is None:
        bounds = (key.start, key.stop, key.step)
        return items[slice(*(None if x is None else ops.static_int(x) for x in bounds))]
    start, step, count = indexing.slice_bounds(key, rows.length)
    return iteration.collect(iteration.Indexed(count, lambda k: rows.item(start + step * ops.to_size(k))))


def _range_item(numbers: Any, key: Any) -> Any:
    count = ops.to_size(length(numbers))
    if not isinstance(key, slice):
        return numbers.start + numbers.step * integer(list_position(key, count))
    start, step, count = map(integer, indexing.slice_bounds(key, count))
    start, step = numbers.start + numbers.step * start, numbers.step * step
    return lists.Range(start, start + step * count, step)


def _parts_to_spread(key: Any) -> list[Any] | None:
    """The parts of a key, if what one of them is depends on the path taken."""
    parts = key if type(key) is tuple else (key,)
    spread = [as_each_type(x) if is_mixed(x) and x.dtype.kind not in "iu" else x for x in parts]
    return spread if any(isinstance(part, Either) for part in spread) else None


def _rejoined(key: Any, parts: tuple[Any, ...]) -> Any:
    return parts if type(key) is tuple else parts[0]


@lifted
def get_item(container: Any, key: Any) -> Any:
    if spread := _parts_to_spread(key):
        return control.on_each_option(lambda *parts: get_item(container, _rejoined(key, parts)), *spread)
    if isinstance(container, Tracer):
        return container[usable(key)]
    if isinstance(container, np.generic) and has_symbolic(key):
        return ops.as_array(container)[usable(key)]
    if method := special(container, "__getitem__"):
        return method(key)
    if isinstance(container, dict) and isinstance(key, Tracer):
        return look_up(container, key, lambda: fail(KeyError("the key is not in the dict")))
    if isinstance(container, range | lists.Range) and has_symbolic((container, key)):
        return _range_item(container, key)
    if isinstance(usable(container), Opaque):
        return current().call_library(operator.getitem, [container, key], {})
    if (implementation := table.lookup((type(container), "__getitem__"))) is not None:
        return implementation(container, key)
    if isinstance(container, list | tuple) and (has_symbolic(key) or lists.growing(container)):
        if isinstance(key, slice):
            return _list_slice(container, key)
        rows = lists.growing(container)
        return _pick(container, key) if rows is None else rows.item(list_position(key, rows.length))
    if libraries.owns(container):
        return current().call_library(container.__getitem__, [key], {})
    with as_program():
        found = container[key]
    return ops.operand(found) if type(found) is np.ndarray else found


def _set_at_run_time(items: list[Any], key: Any, value: Any) -> None:
    if isinstance(key, slice):
        refuse("assigning to a slice of a list of run-time length is not supported", kind=NeedsUnrolling)
    if lists.growing(items) or (current().grows_lists and not forms.arrays_in((value, items))):
        changing(items)
        rows = lists.make_growing(items, value)
        rows.put(list_position(key, rows.length), value)
        return
    if _is_loop_index(key) or len(items) > _MOST_SWITCHED:
        ops.static_int(key, "a position in a Python list of arrays")
    position = builder().size(list_position(key, len(items)))
    control.switch(position, [functools.partial(set_item, items, k, value) for k in range(len(items))])


def set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Either) or isinstance(key, Either):
        control.on_each_option(lambda target, place: set_item(target, place, value), container, key)
    elif spread := _parts_to_spread(key):
        control.on_each_option(lambda *parts: set_item(container, _rejoined(key, parts), value), *spread)
    elif isinstance(container, Array) and is_mixed(value) and value.origins.exact:
        set_item(container, key, as_each_type(value))
    elif value is None and isinstance(container, Array):  # as from a function that may fall off its end
        with as_program():
            number = np.array(None, container.dtype)[()]
        container[key] = number
    elif isinstance(value, Either) and isinstance(container, Array):
        control.on_each_option(set_item, container, key, value)
    elif isinstance(usable(container), Tracer | Instance):
        container[key] = value
        is_number = isinstance(value, Tracer) or ops.is_scalar(value)
        if isinstance(container, Array) and is_number and float_errors.modes():  # for the errors of its cast
            current().call(np.array, (value, container.dtype), {})
    elif isinstance(container, Opaque):
        current().call_library(operator.setitem, [container, key, value], {})
    elif isinstance(container, list) and (isinstance(key, Tracer) or lists.growing(container)):
        _set_at_run_time(container, key, value)
    elif (implementation := table.lookup((type(container), "__setitem__"))) is not None:
        implementation(container, key, value)
    else:
        changing(container)
        value = list(iteration.items_of(value)) if isinstance(key, slice) else value
        with as_program():
            container[key] = value


def changing(container: Any) -> None:
    """Call this before changing a container in place."""
    if isinstance(container, CONTAINERS):
        current().heap.will_change(lists.slot_for(container))
        lists.slot_for(container).rewrites[:] = [True]
    elif isinstance(container, Symbolic | types.MappingProxyType) or hasattr(container, "__setitem__"):
        refuse(f"changing a {type_of(container).__name__} in place is not supported")


def identical(a: Any, b: Any) -> Any:
    """`a is b`."""
    if isinstance(a, Either) or isinstance(b, Either):
        return control.on_each_option(identical, a, b)
    if a is b:
        return True
    for traced, other in ((a, b), (b, a)):
        if isinstance(traced, Scalar) and isinstance(other, bool):
            return control.branch(
                current().call(isinstance, (traced, bool), {}),
                functools.partial(binary, "eq", traced, other),
                bool,
            )
    first, second = _source_of(a), _source_of(b)
    if first is not None and second is not None:
        return current().outside.are_identical(first, second)
    if type(a) is type(b) and (_may_be_another(a) or _may_be_another(b) or isinstance(a, Scalar | Opaque)):
        refuse("whether these are one object depends on run-time values", kind=NeedsUnrolling)
    return False


def _source_of(value: Any) -> str | None:
    """The variable in the guards, if it is an object of the caller's."""
    if isinstance(value, CONTAINERS):
        target = current().outside.targets.get(lists.slot_for(value))
        return target[0] if target else None
    if isinstance(value, Instance):
        return value._source
    return value.source if isinstance(value, Array | Function | Foreign) else None


def _may_be_another(value: Any) -> bool:
    if isinstance(value, Array):
        return bool(value.storage.links or value.storage.choices)
    return any(slot in current().heap.pinned for slot in forms.slots_of(value))


@lifted
def contains(container: Any, item: Any) -> Any:
    if isinstance(container, Array):
        return truth((container == item).any())
    if method := special(container, "__contains__"):
        return truth(method(item))
    if isinstance(container, range | lists.Range) and ops.is_scalar(item) and ops.dtype_of(item).kind in "iu":
        steps, rest = divmod(integer(ops.to_size(item)) - container.start, container.step)
        return truth((rest == 0) & (steps >= 0) & (steps < length(container)))
    if isinstance(container, dict | set) and isinstance(item, Function | Instance):
        return item in container
    if not has_symbolic(item) and (isinstance(container, dict) or not has_symbolic(container)):
        with as_program():
            return item in container
    matches = iteration.Producer(
        lambda consume: iteration.for_each(container, lambda x: consume(x is item or binary("eq", x, item)))
    )
    return current().call(any, (matches,), {})


def _sequences_equal(left: Any, right: Any) -> Any:
    if isinstance(left, tuple) != isinstance(right, tuple) or len(left) != len(right):
        return False
    same: Any = True
    for a, b in zip(left, right):
        same = control.branch(same, lambda: a is b or truth(binary("eq", a, b)), lambda: False)  # noqa: B023
    return same


def _sequences_ordered(name: str, left: Any, right: Any) -> Any:
    if not left or not right:
        return binary(name, len(left), len(right))
    return control.branch(
        left[0] is right[0] or truth(binary("eq", left[0], right[0])),
        lambda: _sequences_ordered(name, left[1:], right[1:]),
        lambda: binary(name, left[0], right[0]),
    )


def _on_sequences(name: str, left: Any, right: Any) -> Any:
    """The operators of lists and tuples that Python's own cannot do on traced items or lengths."""
    is_growing = bool(lists.growing(left) or lists.growing(right))
    if name in ("eq", "ne") and isinstance(left, list | tuple) and isinstance(right, list | tuple):
        same = _sequences_equal(
            *(type(x)(iteration.items_of(x)) if lists.growing(x) else x for x in (left, right))
        )
        return same if name == "eq" else control.negate(same)
    if name in ("lt", "le", "gt", "ge") and type(left) is type(right) and not is_growing:
        return _sequences_ordered(name, left, right)
    if (
        name in ("add", "iadd")
        and isinstance(left, list)
        and (name == "iadd" or (is_growing and isinstance(right, list)))
    ):
        joined = left if name == "iadd" else iteration.collect(left)
        current().call_method(joined, "extend", right)
        return joined
    items, count = (left, right) if isinstance(left, list | tuple) else (right, left)
    is_long = (
        ops.is_scalar(count)
        and ops.dtype_of(count).kind in "iu"
        and (isinstance(count, Scalar) or count > 32)
    )
    repeats_a_number = (
        name == "mul" and isinstance(items, list) and len(items) == 1 and ops.is_scalar(items[0])
    )
    if is_long and repeats_a_number and current().grows_lists:
        return iteration.collect(iteration.Indexed(ops.to_size(count), lambda k: items[0]))
    if is_growing and not isinstance(count, Array):
        refuse("this operator is not supported on a list of run-time length", kind=NeedsUnrolling)
    if name in ("mul", "imul") and isinstance(count, Scalar):
        return binary(name, items, ops.static_int(count, "the length of a Python list"))
    return NotImplemented


def is_generated(method: Any) -> bool:
    """Whether `dataclass` wrote it."""
    return isinstance(method, Function) and method.name.startswith("__create_fn__")


def _dataclasses_equal(left: Instance, right: Any) -> Any:
    if not isinstance(usable(right), Instance) or right._class is not left._class:
        return False
    names = [field.name for field in dataclasses.fields(left._class) if field.compare]
    if sys.version_info < (3, 13) or not names:
        return _sequences_equal(*([getattr_of(x, name) for name in names] for x in (left, right)))

    def from_field(k: int) -> Any:  # `a.x == b.x and a.y == b.y`, which need not give a Python bool
        equal = binary("eq", getattr_of(left, names[k]), getattr_of(right, names[k]))
        return (
            equal
            if k + 1 == len(names)
            else control.branch(truth(equal), lambda: from_field(k + 1), lambda: equal)
        )

    return left is right or from_field(0)


def _users_operator(name: str, left: Any, right: Any) -> Any:
    """What the operands' own special methods make of it."""
    method = special(left, f"__{name}__")
    if name == "eq" and isinstance(method, Partial) and is_generated(method.func):
        return _dataclasses_equal(left, right)
    if method and (answer := method(right)) is not NotImplemented:
        return answer
    if name == "ne":
        equal = _users_operator("eq", left, right)
        return equal if equal is NotImplemented else control.negate(truth(equal))
    if name.startswith("i"):
        return NotImplemented if isinstance(left, CONTAINERS) else _users_operator(name[1:], left, right)
    method = None if isinstance(left, Array) else special(right, f"__{_REFLECTED.get(name, 'r' + name)}__")
    return method(left) if method else NotImplemented


@lifted
def binary(name: str, left: Any, right: Any) -> Any:
    """The operator of this name in the module `operator`; `iadd` and the like too."""
    if not (is_mixed(left) or is_mixed(right)):
        return _binary(name, *doubtful_arrays.for_operator(name, left, right))
    types = mixed_numbers.result_types(name, (left, right))
    if types is None and (answer := mixed_numbers.in_both_types(name, (left, right))) is not NotImplemented:
        return answer
    if types is None:
        return binary(name, *((as_each_type(left), right) if is_mixed(left) else (left, as_each_type(right))))
    result = mixed_numbers.tagged(_binary(name, left, right), types, (left, right))
    mixed_numbers.require_room(name, result, (left, right))
    return result


def _as_python_number(value: Any, other: Any) -> Any:
    """A member of an `IntEnum` is an int to Python's arithmetic, though not to NumPy's."""
    if isinstance(value, enum.Enum) and isinstance(other, Scalar) and other.weak:
        return int(value) if isinstance(value, int) else float(value) if isinstance(value, float) else value
    return value


def _binary(name: str, left: Any, right: Any) -> Any:
    function = getattr(operator, f"__{name}__")
    if isinstance(left, Log) and name == "iadd":
        current().call_method(left, "extend", right)
        return left
    if (answer := _users_operator(name, left, right)) is not NotImplemented:
        return answer
    if name in ("eq", "ne") and any(isinstance(x, Function | Instance) for x in (left, right)):
        same = identical(usable(left), usable(right))
        return same if name == "eq" else control.negate(same)
    usable(left), usable(right)
    left, right = _as_python_number(left, right), _as_python_number(right, left)
    if (
        isinstance(left, Opaque)
        or isinstance(right, Opaque)
        or (isinstance(left, str) and "mod" in name and has_symbolic(right))
    ):
        plain = getattr(operator, f"__{name.removeprefix('i')}__")
        return current().call_library(
            function if isinstance(left, Opaque | Array) else plain, [left, right], {}
        )
    if isinstance(left, list | tuple) or isinstance(right, list | tuple):
        answer = _on_sequences(name, left, right)
        if answer is not NotImplemented:
            return answer
    if name.startswith("i") and isinstance(left, CONTAINERS):
        changing(left)
    is_watched = bool(float_errors.modes()) and ops.is_scalar(left) and ops.is_scalar(right)
    if isinstance(left, np.generic) and (is_watched or isinstance(right, Symbolic | list | tuple)):
        left = Scalar(ops.value_of(left))
    elif isinstance(right, np.generic) and (
        is_watched or (isinstance(left, list | tuple) and "mul" not in name)
    ):
        right = Scalar(ops.value_of(right))
    if isinstance(left, Tracer | Instance) or isinstance(right, Tracer | Instance):
        for array, other in ((left, right), (right, left)):
            is_numeric = (
                isinstance(other, Tracer | np.ndarray) or ops.is_sequence(other) or ops.is_scalar(other)
            )
            if isinstance(array, Array) and other is None and name in ("eq", "ne"):
                return current().call(np.full_like, (array, name == "ne", bool), {})[()]
            if isinstance(array, Array) and not is_numeric:
                refuse(f"an operator between an array and a {type_of(other).__name__} is not supported")
        try:
            # An operator between scalars reports more than its ufunc does.
            if not all(map(ops.is_scalar, (left, right))) or all(map(ops.is_weak, (left, right))):
                return function(left, right)
            return float_errors.watched(function, (left, right), {}, lambda: function(left, right))
        except TypeError as error:
            if "unsupported operand" not in str(error) and "not supported between" not in str(error):
                raise
            fail(
                TypeError(
                    f"unsupported operand types: '{type_of(left).__name__}' and '{type_of(right).__name__}'"
                )
            )
    with as_program(), np.errstate(all="ignore"):
        return function(left, right)


@lifted
def unary(name: str, value: Any) -> Any:
    if method := special(value, f"__{name}__"):
        return method()
    if is_mixed(value):
        types = mixed_numbers.result_types(name, (value,))
        if types is None:
            return unary(name, as_each_type(value))
        return mixed_numbers.tagged(getattr(operator, name)(value), types, (value,))
    if isinstance(usable(value), Opaque):
        return current().call_library(getattr(operator, name), [value], {})
    if isinstance(value, Symbolic):
        return getattr(operator, name)(value)
    with as_program(), np.errstate(all="ignore"):
        return getattr(operator, name)(value)
