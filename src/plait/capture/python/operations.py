"""Python's operators, on any two values."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import operator
import sys
from collections import deque
from fractions import Fraction
from typing import Any

import numpy as np

from plait.capture.core import containers, control, libraries, lists, object_rules
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container
from plait.capture.core.defaulting import Counting, Defaulting
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.forms import ask_to_store
from plait.capture.core.heap import CONTAINERS, UNBOUND
from plait.capture.core.holders import Holder, Labels
from plait.capture.core.long_tuples import as_list
from plait.capture.core.number_forms import as_each_type, is_mixed
from plait.capture.core.objects import (
    Either,
    Function,
    Instance,
    Log,
    Namespace,
    Partial,
    Registry,
    getattr_of,
)
from plait.capture.core.outside import surroundings
from plait.capture.core.table import implements
from plait.capture.core.texts import Text
from plait.capture.core.trace import as_program, assume, briefly, builder, current, fail, refuse
from plait.capture.core.tracers import Array, Opaque, Scalar, Symbolic, Tracer, integer
from plait.capture.library import float_errors
from plait.capture.python import (
    array_iteration,
    array_objects,
    container_objects,
    dates,
    doubtful_arrays,
    held_by_name,
    iteration,
    labels,
    lookups,
    mixed_numbers,
    sparse_entry,
    strings,
    tuples,
)
from plait.capture.python.identity import identical, is_one_item
from plait.capture.python.protocols import (
    changing,
    has_symbolic,
    is_generated,
    is_run_time_key,
    length,
    lifted,
    note_key,
    special,
    truth,
    type_of,
    usable,
)
from plait.capture.python.stored import prelude

_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq"}


@implements(prelude.is_same_item)
def is_same_item(item: Any, wanted: Any) -> Any:
    """As a container compares. It finds a NaN by its identity, which a number in memory has lost."""
    if item is wanted:
        return True
    floats = [
        [ops.value_of(y) for y in containers.walk(x, _is_no_tuple) if _is_float(y)] for x in (item, wanted)
    ]
    b = builder()
    for first, second in zip(*floats):
        is_clear = b.apply("bitwise_or", b.apply("equal", first, first), b.apply("equal", second, second))
        assume(
            is_clear,
            "a NaN is looked for among NaNs, which Python tells apart by identity",
            "use `isnan`",
            not current().budget.has_frames,
        )
    return _is_or_equals(item, wanted)


def _is_or_equals(a: Any, b: Any) -> Any:
    if isinstance(a, Either) or isinstance(b, Either):
        return control.on_each_option(_is_or_equals, a, b)
    return control.branch(is_one_item(a, b), lambda: True, lambda: truth(binary("eq", a, b)))


def _is_no_tuple(value: Any) -> bool:
    return not isinstance(value, tuple | Either)


def _is_float(value: Any) -> bool:
    return ops.is_scalar(value) and not isinstance(value, int) and ops.dtype_of(value).kind == "f"


@lifted
def contains(container: Any, item: Any) -> Any:
    if isinstance(container, Registry):
        return surroundings().look_up(container, item) is not UNBOUND
    if isinstance(container, lookups.Globals):
        return container.has(item)
    if isinstance(container, Labels):
        return labels.evaluate(operator.contains, container, item)
    if isinstance(container, Holder):
        return held_by_name.has(container, item)
    if isinstance(container, Array):
        return truth((container == item).any())
    is_character = isinstance(item, str | Text) and strings.length_of(item) == 1
    if isinstance(container, str | Text) and has_symbolic((container, item)) and not is_character:
        return current().language.call_library(operator.contains, [container, item], {})
    if isinstance(container, Opaque) and isinstance(container.sample, str) and isinstance(item, str | Opaque):
        return current().language.call_library(operator.contains, [container, item], {})
    note_key(container, item)
    if method := special(container, "__contains__"):
        return truth(method(item))
    if isinstance(container, range | lists.Range) and ops.is_scalar(item) and ops.dtype_of(item).kind in "iu":
        steps, rest = divmod(integer(ops.to_size(item)) - container.start, container.step)
        return truth((rest == 0) & (steps >= 0) & (steps < length(container)))
    if (
        isinstance(container, dict | set)
        and isinstance(item, Function | Instance)
        and not is_run_time_key(item)
    ):
        return item in container
    if not has_symbolic(item) and (isinstance(container, dict) or not has_symbolic(container)):
        with as_program():
            return item in container
    matches = iteration.Producer(
        lambda consume: iteration.for_each(container, lambda x: consume(is_same_item(x, item)))
    )
    with briefly() if isinstance(container, str | Text) else contextlib.nullcontext():
        return current().language.call(any, (matches,), {})


def _sequences_equal(left: Any, right: Any) -> Any:
    if isinstance(left, tuple) != isinstance(right, tuple) or len(left) != len(right):
        return False
    same: Any = True
    for a, b in zip(left, right):
        same = control.branch(same, functools.partial(is_same_item, a, b), lambda: False)
    return same


def _dicts_equal(left: Any, right: Any) -> Any:
    return left.keys() == right.keys() and _sequences_equal([*left.values()], [right[key] for key in left])


def _sequences_ordered(name: str, left: Any, right: Any) -> Any:
    if not left or not right:
        return binary(name, len(left), len(right))
    return control.branch(
        _is_or_equals(left[0], right[0]),
        lambda: _sequences_ordered(name, left[1:], right[1:]),
        lambda: binary(name, left[0], right[0]),
    )


def _on_sequences(name: str, left: Any, right: Any) -> Any:
    """The operators of lists and tuples that Python's own cannot do on traced items or lengths."""
    is_growing = bool(lists.growing(left) or lists.growing(right))
    if name in ("eq", "ne") and isinstance(left, list | tuple) and isinstance(right, list | tuple):
        ask_to_store(*(x for x in (left, right) if lists.growing(x)))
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
        current().language.call_method(joined, "extend", right)
        return joined
    items, count = (left, right) if isinstance(left, list | tuple) else (right, left)
    is_long = (
        ops.is_scalar(count)
        and ops.dtype_of(count).kind in "iu"
        and (isinstance(count, Scalar) or count > 32)
    )
    repeats_a_number = (
        name == "mul"
        and isinstance(items, list)
        and len(items) == 1
        and (ops.is_scalar(items[0]) or (isinstance(count, Scalar) and items[0] is None))
    )
    if is_long and repeats_a_number and current().grows_lists:
        return iteration.collect(iteration.Indexed(ops.to_size(count), lambda k: items[0]))
    if is_growing and not isinstance(count, Array):
        ask_to_store(*(x for x in (left, right) if lists.growing(x)))
        refuse("this operator is not supported on a list of run-time length", kind=NeedsUnrolling)
    if name in ("mul", "imul") and isinstance(count, Scalar | np.integer):
        return binary(name, items, ops.static_int(count, "the length of a Python list"))
    return NotImplemented


def _compared_fields(cls: type, operator: str) -> list[str]:
    """A subclass that only inherits the operator does not add its fields to it."""
    owner = next(base for base in cls.__mro__ if f"__{operator}__" in vars(base))
    return [field.name for field in dataclasses.fields(owner) if field.compare]


def _dataclasses_equal(left: Instance, right: Any) -> Any:
    if not isinstance(usable(right), Instance) or right._class is not left._class:
        return False
    names = _compared_fields(left._class, "eq")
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
    if _goes_first(name, left, right) and (answer := _reflected(name, left, right)) is not NotImplemented:
        return answer
    method = special(left, f"__{name}__")
    if name == "eq" and isinstance(method, Partial) and is_generated(method.func):
        return _dataclasses_equal(left, right)
    if name in _REFLECTED and isinstance(method, Partial) and is_generated(method.func):
        is_alike = isinstance(usable(right), Instance) and right._class is left._class
        if is_alike:
            names = _compared_fields(left._class, name)
            return _sequences_ordered(
                name, *([getattr_of(x, field) for field in names] for x in (left, right))
            )
    if method and (answer := method(right)) is not NotImplemented:
        return answer
    if name == "ne":
        equal = _users_operator("eq", left, right)
        return equal if equal is NotImplemented else control.negate(truth(equal))
    if name.startswith("i"):
        return (
            NotImplemented
            if isinstance(left, (Container, *CONTAINERS))
            else _users_operator(name[1:], left, right)
        )
    is_one_class = isinstance(left, Instance) and type_of(left) is type_of(right) and name not in _REFLECTED
    is_asked = not (isinstance(left, Array) or is_one_class or _goes_first(name, left, right))
    return _reflected(name, left, right) if is_asked else NotImplemented


def _reflected(name: str, left: Any, right: Any) -> Any:
    method = special(right, f"__{_REFLECTED.get(name, 'r' + name)}__")
    if isinstance(method, Partial) and is_generated(method.func):  # it takes only its own class
        return NotImplemented
    return method(left) if method else NotImplemented


def _goes_first(name: str, left: Any, right: Any) -> bool:
    """Whether the right operand is asked first, as an object of a subclass may be."""
    if (
        not (isinstance(left, Instance) and isinstance(right, Instance))
        or left._class not in right._class.__mro__[1:]
    ):
        return False
    ours, theirs = (getattr(x._class, f"__r{name}__", None) for x in (left, right))
    return name in _REFLECTED or theirs is not ours


def binary(name: str, left: Any, right: Any) -> Any:
    """The operator of this name in the module `operator`; `iadd` and the like too."""
    return (
        tuples.joined([left, right])
        if tuples.is_growing(name, left, right)
        else _on_options(name, left, right)
    )


@lifted
def _on_options(name: str, left: Any, right: Any) -> Any:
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


def _beside_stored(name: str, left: Any, right: Any) -> tuple[Any, Any]:
    """Operands without a stored container, which has had no operator of its own for this."""
    stored, other = (left, right) if isinstance(left, Container) else (right, left)
    if name == "iadd" and isinstance(left, list):
        return left, right
    if name in ("eq", "ne") and (other is None or isinstance(other, str) or ops.is_weak(other)):
        return object(), None
    if not isinstance(other, Array) or (name.startswith("i") and stored is left):
        ask_to_store(*[other] * isinstance(other, CONTAINERS))
        stored._refuse()
    array = current().language.call(np.array, (stored,), {})
    return (array, right) if stored is left else (left, array)


def _on_text(name: str, left: Any, right: Any) -> Any:
    others = [x for x in (left, right) if not isinstance(x, Text) and type(x) is not str]
    if name in ("eq", "ne") and all(x is None or ops.is_weak(x) or type(x) is tuple for x in others):
        same = not others and strings.equal(left, right)
        return same if name == "eq" else control.negate(same)
    if any(not isinstance(x, Opaque) and not ops.is_scalar(x) for x in others):
        refuse("this operator is not supported on a string that is chosen at run time", kind=NeedsUnrolling)
    plain = getattr(operator, f"__{name.removeprefix('i')}__")
    return current().language.call_library(plain, [left, right], {})


def _may_be_equal(left: Any, right: Any) -> bool:
    """For what capture holds as objects that are equal only to themselves."""
    if isinstance(left, Partial | functools.partial) and type(left) is type(right):
        return left.func is right.func
    return ops.is_range(left) and ops.is_range(right) and has_symbolic((left, right))


def _by_types(name: str, left: Any, right: Any) -> Any:
    """Where the types alone decide an operator on a number: that it raises, or that a string is unequal."""
    others = {type(x) for x in (left, right) if not ops.is_scalar(x)}
    if "matmul" in name:
        is_decided = others <= {str, bytes, list, tuple, range}
    else:
        is_decided = bool(others) and others <= ({str, bytes, list, tuple} if "mul" in name else {str, bytes})
    if not is_decided:
        return NotImplemented
    samples = [
        [1] if ops.is_sequence(x) else x.python_type(1) if isinstance(x, Scalar) else x for x in (left, right)
    ]
    with as_program():
        answer = getattr(operator, f"__{name}__")(*samples)
    return answer if name in ("eq", "ne") else NotImplemented


def _binary(name: str, left: Any, right: Any) -> Any:
    function = getattr(operator, f"__{name}__")
    if name in _REFLECTED or name == "ne":
        left, right = array_iteration.compared(left), array_iteration.compared(right)
    if (
        name in ("iadd", "imul")
        and isinstance(left, list | Log | Container)
        and type_of(left) in (list, deque)
    ):
        # A list has no arithmetic of its own, so Python asks the other operand before it extends the list.
        if isinstance(right, Array) or (name == "iadd" and ops.is_scalar(right) and not ops.is_weak(right)):
            return _binary(name[1:], left, right)
        if (method := special(right, f"__r{name[1:]}__")) and (answer := method(left)) is not NotImplemented:
            return answer
    if isinstance(left, Counting) and name in ("iadd", "isub"):
        return current().language.call_method(left, f"__{name}__", right)
    if isinstance(left, Log) and name == "iadd":
        current().language.call_method(left, "extend", right)
        return left
    if array_objects.is_one(right) and (
        isinstance(left, Array) or (ops.is_scalar(left) and not ops.is_weak(left))
    ):
        return array_objects.operate(name, left, right)
    if name in ("eq", "ne") and (isinstance(left, Labels) or isinstance(right, Labels)):
        return labels.evaluate(function, left, right)
    if (answer := _users_operator(name, left, right)) is not NotImplemented:
        return answer
    if isinstance(left, Namespace) and name.startswith("i"):
        left._refuse()
    left, right = container_objects.contents(left), container_objects.contents(right)
    if (answer := sparse_entry.attempt("binary", name, left, right)) is not NotImplemented:
        return answer
    if handler := object_rules.of_method(left, f"__{name.removeprefix('i')}__"):
        return handler(left, right)
    if name in ("eq", "ne") and any(isinstance(x, Function | Instance) for x in (left, right)):
        if isinstance(left, Array) or isinstance(right, Array):
            refuse("an array is compared with an object")
        same = identical(usable(left), usable(right))
        return same if name == "eq" else control.negate(same)
    usable(left), usable(right)
    if (answer := tuples.compared(name, left, right)) is not NotImplemented:
        return answer
    if name in ("eq", "ne") and left is not right and _may_be_equal(left, right):
        refuse("comparing these methods or ranges is not supported", kind=NeedsUnrolling)
    if (type(left) in libraries.DATES or type(right) in libraries.DATES) and type(left) is not str:
        return dates.evaluate(function, left, right)
    if isinstance(left, Array) or isinstance(right, Array):
        left, right = as_list(left), as_list(right)
    if isinstance(left, Container) or (
        isinstance(right, Container) and not (type(left) is str and "mod" in name)
    ):
        left, right = _beside_stored(name, left, right)
    if isinstance(left, Text) or isinstance(right, Text):
        return _on_text(name, left, right)
    left, right = _as_python_number(left, right), _as_python_number(right, left)
    if (
        isinstance(left, Opaque)
        or isinstance(right, Opaque)
        or (isinstance(left, str) and ("mod" in name or "mul" in name) and has_symbolic(right))
    ):
        plain = getattr(operator, f"__{name.removeprefix('i')}__")
        return current().language.call_library(
            function if isinstance(left, Opaque | Array) else plain, [left, right], {}
        )
    if isinstance(left, list | tuple) or isinstance(right, list | tuple):
        answer = _on_sequences(name, left, right)
        if answer is not NotImplemented:
            return answer
    if name in ("eq", "ne") and all(
        type(x) is dict or (isinstance(x, Defaulting) and type(x) is not Counting) for x in (left, right)
    ):
        same = _dicts_equal(left, right)
        return same if name == "eq" else control.negate(same)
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
        if isinstance(left, Fraction) or isinstance(right, Fraction):
            refuse("a `Fraction` meets a run-time value", "use `float` of it", NeedsUnrolling)
        for array, other in ((left, right), (right, left)):
            is_numeric = (
                isinstance(other, Tracer | np.ndarray) or ops.is_sequence(other) or ops.is_scalar(other)
            )
            if isinstance(array, Array) and other is None and name in ("eq", "ne"):
                return current().language.call(np.full_like, (array, name == "ne", bool), {})[()]
            if isinstance(array, Array) and not is_numeric:
                refuse(f"an operator between an array and a {type_of(other).__name__} is not supported")
        if isinstance(left, Scalar) and name == "imul":  # Python would not ask a string to repeat itself
            function = operator.mul
        if (answer := _by_types(name, left, right)) is not NotImplemented:
            return answer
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
    if (answer := sparse_entry.attempt("operate", name, value)) is not NotImplemented:
        return answer
    if isinstance(usable(value), Opaque):
        return current().language.call_library(getattr(operator, name), [value], {})
    if isinstance(value, Symbolic):
        return getattr(operator, name)(value)
    with as_program(), np.errstate(all="ignore"):
        return getattr(operator, name)(value)
