"""Truth, attributes, subscripts and operators, for every kind of value that captured code can hold."""

from __future__ import annotations

import abc
import functools
import operator
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture import control, forms, libraries, lists, table
from plait.capture.errors import NeedsUnrolling
from plait.capture.heap import CONTAINERS, UNBOUND
from plait.capture.numpy import indexing, shapes
from plait.capture.numpy import operands as ops
from plait.capture.objects import (
    Descriptor,
    Either,
    Foreign,
    Function,
    Instance,
    Partial,
    Transformed,
    cell_of,
    own_attributes,
)
from plait.capture.python import iteration
from plait.capture.trace import as_program, builder, current, fail, refuse, require
from plait.capture.tracers import Array, Opaque, Scalar, Symbolic, Tracer, integer, python_number
from plait.ir import sizes
from plait.ir.dtypes import BOOL

_MOST_SWITCHED = 16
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


def special(instance: Instance, name: str) -> Any:
    """A special method, which Python looks up on the class; None if only `object` has it."""
    member = current().outside.class_member(instance._class, name)
    return None if member is UNBOUND or member is getattr(object, name, UNBOUND) else _bound(member, instance)


@lifted
def truth(value: Any) -> Any:
    """A bool, or a traced one."""
    if isinstance(value, Tracer):
        b = builder()
        if value.extents:
            require(b.compare("equal", sizes.product(value.extents), 1), lambda: ValueError(_AMBIGUOUS))
            value = value[(0,) * value.ndim]
        return python_number(ops.value_of(value, BOOL))
    if isinstance(value, Instance):
        method = special(value, "__bool__") or special(value, "__len__")
        return True if method is None else truth(method())
    if isinstance(value, lists.Range) or lists.growing(value):
        return length(value) > 0
    if isinstance(usable(value), Opaque):
        return current().call_library(bool, [value], {})
    with as_program():
        return bool(value)


@lifted
def length(value: Any) -> Any:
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


@dataclass(eq=False)
class Super(Symbolic):
    cls: type
    instance: Any


def _bound(member: Any, owner: Any) -> Any:
    """What a class's member is when it is reached through an instance, or through the class."""
    is_instance = not isinstance(owner, type)
    if isinstance(member, Descriptor):
        if member.kind is property:
            return current().call(member.getter, (owner,), {}) if is_instance else member
        return (
            member.getter
            if member.kind is staticmethod
            else Partial(member.getter, (type_of(owner) if is_instance else owner,))
        )
    is_method = isinstance(member, Function | Transformed | types.WrapperDescriptorType)
    if isinstance(usable(member), Instance) and hasattr(member._class, "__get__"):
        refuse("a descriptor other than a property is not supported", "use a property or a plain attribute")
    return Partial(member, (owner,)) if is_method and is_instance else member


def type_of(value: Any) -> type:
    if isinstance(value, Scalar) and value.origins is not None:
        refuse("the type of this number depends on run-time control flow", "give it one type", NeedsUnrolling)
    if isinstance(usable(value), Opaque):
        return type(value.sample)
    return getattr(value, "python_type", type(value)) if isinstance(value, Symbolic) else type(value)


def _no_attribute(value: Any, name: str) -> AttributeError:
    return AttributeError(f"'{type_of(value).__name__}' object has no attribute '{name}'")


def _instance_attribute(instance: Instance, name: str) -> Any:
    if name in ("__class__", "__dict__"):
        return instance._class if name == "__class__" else types.MappingProxyType(own_attributes(instance))
    member = current().outside.class_member(instance._class, name)
    if isinstance(member, Descriptor) and member.kind is property:
        return _bound(member, instance)

    def resolve(own: Any) -> Any:
        if own is not UNBOUND:
            return own
        if member is not UNBOUND and not isinstance(member, types.MemberDescriptorType):
            return _bound(member, instance)
        fallback = special(instance, "__getattr__")
        return fallback(name) if fallback else fail(_no_attribute(instance, name))

    own = cell_of(instance, name).value
    return control.on_each_option(resolve, own) if is_maybe_unbound(own) else resolve(own)


def is_maybe_unbound(value: Any) -> bool:
    return isinstance(value, Either) and any(option is UNBOUND for option in value.options)


@lifted
def get_attribute(value: Any, name: str) -> Any:
    outside = current().outside
    if isinstance(value, Instance):
        return _instance_attribute(value, name)
    if isinstance(value, Super):
        owner = value.instance
        member = outside.class_member(
            owner if isinstance(owner, type) else type_of(owner), name, after=value.cls
        )
        return fail(_no_attribute(owner, name)) if member is UNBOUND else _bound(member, owner)
    if isinstance(value, Opaque):
        if callable(getattr(type(value.sample), name, None)):
            return Partial(current().call_method, (value, name))
        return current().call_library(getattr, [value, name], {})
    if isinstance(value, types.ModuleType) and not libraries.is_library(libraries.package_of(value)):
        found = outside.variable(vars(value), name).value
        return (
            refuse(f"the module {value.__name__} has no `{name}` yet", "define or import it first")
            if found is UNBOUND
            else found
        )
    cls = value if isinstance(value, type) else type(value) if isinstance(value, tuple) else None
    if (
        cls
        and not libraries.is_library(libraries.package_of(cls))
        and not name.startswith("_")
        and name not in getattr(cls, "_fields", ())
    ):
        if type(cls) in (type, abc.ABCMeta) and not hasattr(tuple, name):
            member = outside.class_member(cls, name)
            return fail(_no_attribute(value, name)) if member is UNBOUND else _bound(member, value)
    if isinstance(value, Function) and name != "__name__":
        refuse(f"the attribute `{name}` of a function is not supported")
    if isinstance(value, Tracer | Foreign):
        if not hasattr(type_of(value), name):
            fail(_no_attribute(value, name))
        return getattr(value, name)
    if isinstance(value, np.generic) and callable(getattr(value, name, None)):
        return Partial(current().call_method, (Scalar(ops.value_of(value)), name))
    with as_program():
        found = getattr(value, name)
    return ops.operand(found) if type(found) is np.ndarray else found


def store_attribute(instance: Instance, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    member = current().outside.class_member(instance._class, name)
    if isinstance(member, Descriptor) and member.kind is property:
        if member.setter is None:
            fail(AttributeError(f"property '{name}' of '{instance._class.__name__}' object has no setter"))
        current().call(member.setter, (instance, value), {})
    elif not instance._class.__dictoffset__ and not isinstance(member, types.MemberDescriptorType):
        fail(_no_attribute(instance, name))
    else:
        current().heap.set(cell_of(instance, name), value)


def set_attribute(target: Any, name: str, value: Any) -> None:
    if isinstance(target, Either):
        control.on_each_option(lambda option: set_attribute(option, name, value), target)
    elif isinstance(target, Instance):
        if getattr(getattr(target._class, "__dataclass_params__", None), "frozen", False):
            with as_program():
                setattr(object.__new__(target._class), name, None)
        custom = special(target, "__setattr__") if target._class is not types.SimpleNamespace else None
        custom(name, value) if custom else store_attribute(target, name, value)
    elif (
        isinstance(target, Array)
        and name in ("real", "imag")
        and (target.dtype.kind == "c" or name == "real")
    ):
        getattr(target, name)[...] = value
    elif (
        isinstance(target, Array)
        and name == "shape"
        and target.source is None
        and target.storage.block is builder().block
    ):
        shapes.set_shape(target, value)
    elif isinstance(target, types.ModuleType) and not libraries.is_library(libraries.package_of(target)):
        current().heap.set(current().outside.variable(vars(target), name), value)
    else:
        refuse(f"setting the attribute `{name}` of a {type_of(target).__name__} is not supported")


def list_position(key: Any, count: sizes.Size) -> sizes.Size:
    return indexing.checked_position(
        ops.to_size(key), count, failure=lambda *_: IndexError("list index out of range")
    )


def _pick(items: Any, key: Tracer) -> Any:
    """An item of a list or a tuple, at a position that is known only at run time."""
    position = list_position(key, len(items))
    if len({type_of(item) for item in items}) == 1 and ops.is_scalar(items[0]):
        element = ops.as_array(list(items))[integer(position)]
        return python_number(ops.value_of(element)) if ops.is_weak(items[0]) else element
    is_loop_index = all(symbol.op is None and symbol.upper is not None for symbol in sizes.symbols(position))  # type: ignore[attr-defined]
    if is_loop_index or len(items) > _MOST_SWITCHED:
        ops.static_size(position, "a position in a Python list")
    return control.switch(builder().size(position), [lambda item=item: item for item in items])  # type: ignore[misc]


def _list_slice(items: Any, key: slice) -> Any:
    rows = lists.growing(items)
    if rows is None:
        return items[
            slice(
                *(
                    bound if bound is None else ops.static_int(bound)
                    for bound in (key.start, key.stop, key.step)
                )
            )
        ]
    start, step, count = indexing.slice_bounds(key, rows.length)
    return iteration.collect(iteration.Indexed(count, lambda k: rows.item(start + step * ops.to_size(k))))


@lifted
def get_item(container: Any, key: Any) -> Any:
    if isinstance(container, Tracer | Instance):
        return container[key]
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


def set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Either) or (isinstance(value, Either) and isinstance(container, Array)):
        control.on_each_option(set_item, container, key, value)
    elif isinstance(usable(container), Tracer | Instance):
        container[key] = value
    elif isinstance(container, list) and (isinstance(key, Tracer) or lists.growing(container)):
        if isinstance(key, slice) or forms.arrays_in((value, container)):
            ops.static_int(key, "a position in a Python list of arrays")
        rows = lists.make_growing(container, value)
        rows.put(list_position(key, rows.length), value)
    else:
        changing(container)
        value = list(iteration.items_of(value)) if isinstance(key, slice) else value
        with as_program():
            container[key] = value


def changing(container: Any) -> None:
    """Call this before changing a container in place."""
    if isinstance(container, CONTAINERS):
        current().heap.will_change(lists.slot_for(container))
    elif isinstance(container, Symbolic | types.MappingProxyType) or hasattr(container, "__setitem__"):
        refuse(f"changing a {type_of(container).__name__} in place is not supported")


def identical(a: Any, b: Any) -> Any:
    """`a is b`."""
    if isinstance(a, Either) or isinstance(b, Either):
        return control.on_each_option(identical, a, b)
    if a is b or not (isinstance(a, Symbolic) and isinstance(b, Symbolic)):
        traced, other = (a, b) if isinstance(a, Symbolic) else (b, a)
        return (
            traced == other
            if isinstance(other, bool) and isinstance(traced, Scalar) and type_of(traced) is bool
            else a is b
        )
    sources = [x._source if isinstance(x, Instance) else getattr(x, "source", None) for x in (a, b)]
    if None not in sources:
        return current().outside.are_identical(*sources)
    if (
        isinstance(a, Array)
        and isinstance(b, Array)
        and (a.storage.links or b.storage.links or a.storage.choices or b.storage.choices)
    ):
        refuse("whether these are one array depends on run-time control flow", kind=NeedsUnrolling)
    return False


@lifted
def contains(container: Any, item: Any) -> Any:
    if isinstance(container, Array):
        return truth((container == item).any())
    if isinstance(container, Instance) and (method := special(container, "__contains__")):
        return truth(method(item))
    if isinstance(container, range | lists.Range) and ops.is_scalar(item) and ops.dtype_of(item).kind in "iu":
        steps, rest = divmod(integer(ops.to_size(item)) - container.start, container.step)
        return truth((rest == 0) & (steps >= 0) & (steps < length(container)))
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


def _on_sequences(name: str, left: Any, right: Any) -> Any:
    """The operators of lists and tuples that Python's own cannot do on traced items or lengths."""
    is_growing = bool(lists.growing(left) or lists.growing(right))
    if name in ("eq", "ne") and isinstance(left, list | tuple) and isinstance(right, list | tuple):
        same = _sequences_equal(
            *(type(x)(iteration.items_of(x)) if lists.growing(x) else x for x in (left, right))
        )
        return same if name == "eq" else control.negate(same)
    if (
        name in ("add", "iadd")
        and isinstance(left, list)
        and (name == "iadd" or (is_growing and isinstance(right, list)))
    ):
        joined = left if name == "iadd" else iteration.collect(left)
        current().call_method(joined, "extend", right)
        return joined
    items, count = (left, right) if isinstance(left, list | tuple) else (right, left)
    if (
        name in ("mul", "imul")
        and isinstance(count, Scalar | int)
        and ops.is_weak(count)
        and isinstance(items, list)
    ):
        if (
            len(items) == 1
            and ops.is_scalar(items[0])
            and (isinstance(count, Scalar) or count > 32)
            and name == "mul"
        ):
            return iteration.collect(iteration.Indexed(ops.to_size(count), lambda k: items[0]))
    if is_growing and not isinstance(count, Array):
        refuse("this operator is not supported on a list of run-time length", kind=NeedsUnrolling)
    if name in ("mul", "imul") and isinstance(count, Scalar):
        return binary(name, items, ops.static_int(count, "the length of a Python list"))
    return NotImplemented


@lifted
def binary(name: str, left: Any, right: Any) -> Any:
    """The operator of this name in the module `operator`; `iadd` and the like too."""
    function = getattr(operator, f"__{name}__")
    if (
        isinstance(left, Instance)
        and (method := special(left, f"__{name}__"))
        and (answer := method(right)) is not NotImplemented
    ):
        return answer
    usable(left), usable(right)
    if (
        isinstance(left, Opaque)
        or isinstance(right, Opaque)
        or (isinstance(left, str) and "mod" in name and has_symbolic(right))
    ):
        return current().call_library(getattr(operator, f"__{name.removeprefix('i')}__"), [left, right], {})
    if isinstance(left, list | tuple) or isinstance(right, list | tuple):
        answer = _on_sequences(name, left, right)
        if answer is not NotImplemented:
            return answer
    if name.startswith("i") and isinstance(left, CONTAINERS):
        changing(left)
    if isinstance(left, np.generic) and isinstance(right, Symbolic | list | tuple):
        left = Scalar(ops.value_of(left))
    elif isinstance(right, np.generic) and isinstance(left, list | tuple) and name not in ("mul", "imul"):
        right = Scalar(ops.value_of(right))
    if isinstance(left, Tracer | Instance) or isinstance(right, Tracer | Instance):
        is_array = isinstance(left, Array) or isinstance(right, Array)
        if is_array and not all(
            isinstance(x, Tracer | Instance | list | tuple | range | np.ndarray) or ops.is_scalar(x)
            for x in (left, right)
        ):
            refuse(
                f"an operator between an array and a {type_of(right if isinstance(left, Array) else left).__name__} is not supported"
            )
        try:
            return function(left, right)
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
    if isinstance(usable(value), Symbolic):
        return getattr(operator, name)(value)
    with as_program(), np.errstate(all="ignore"):
        return getattr(operator, name)(value)
