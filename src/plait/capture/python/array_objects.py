"""An ndarray subclass that the program makes: an object of the class, with a plain array inside.

The class's own code is followed. What it inherits is done to the plain array, in the guise of a probe class,
which shows whether NumPy would give the subclass, and whether it would use a member that has been replaced.
"""

from __future__ import annotations

import functools
import operator
import types
from typing import Any, NoReturn

import numpy as np

from plait.capture.core import libraries, subclasses
from plait.capture.core.container_classes import ITEMS
from plait.capture.core.errors import Unsupported
from plait.capture.core.guises import Disguised, Guise
from plait.capture.core.heap import Slot, now
from plait.capture.core.objects import Either, Instance, cell_of, new_instance, set_own
from plait.capture.core.outside import surroundings
from plait.capture.core.table import implements
from plait.capture.core.trace import as_program, builder, current, refuse
from plait.capture.core.tracers import BINARY, Array, Tracer
from plait.capture.numpy import shapes
from plait.capture.python import disguises, dressing, iteration, protocols
from plait.capture.python.dressing import Operation, leaves, mapped
from plait.capture.python.running_ahead import has_effect
from plait.ir import dtypes
from plait.ir.graph import Block

_UNFOLLOWED = (
    *("__array__", "__array_ufunc__", "__array_function__", "__array_wrap__", "__array_priority__"),
    *("__array_interface__", "__getattribute__", "__del__", "__slots__"),
)
_ON_NUMBERS: dict[str, Any] = {"len": len, "bool": bool, "float": float, "int": int, "complex": complex}
_COMPARISONS = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_OPERATORS = {f"{prefix}{name}" for name in BINARY for prefix in ("", "r", "i")} | {*_COMPARISONS}
_FIX = "apply `np.asarray` to it first"


class _Probe(np.ndarray):
    def __array_finalize__(self, obj: Any) -> None:
        self.mark = getattr(obj, "mark", None)


class _Tripped(BaseException):
    """NumPy has used a member that the class replaces."""


class _Constructing(list[type]):
    """The classes whose `__new__` is running."""


def is_one(value: Any) -> bool:
    if isinstance(value, Either):
        return any(map(is_one, value.options))
    return isinstance(value, Instance) and issubclass(value._class, np.ndarray)


def plain(value: Any) -> Any:
    """For an array's subscript, or what is assigned to its items."""
    if not current().has_guises:
        return value
    return mapped(lambda x: _array(x)[...] if isinstance(x, Instance) and is_one(x) else x, value)


def _array(instance: Instance) -> Array:
    return cell_of(instance, ITEMS).value


def _own_names(cls: type) -> set[str]:
    return {name for base in cls.__mro__ if base not in np.ndarray.__mro__ for name in vars(base)}


def can_make(cls: type) -> bool:
    return libraries.is_plain_class(cls, np.ndarray) and _own_names(cls).isdisjoint(_UNFOLLOWED)


def _made(cls: type, array: Array, origin: Any) -> Instance:
    if not can_make(cls) or array.guise is not None:
        refuse(f"creating a {cls.__name__} is not supported", kind=Unsupported)
    subclasses.objection(cls, surroundings().guards)  # for its guards
    current().has_guises = True
    started, block = now(), builder().block
    start, made = len(block.ops), new_instance(cls, {ITEMS: array})
    if "__array_finalize__" in _own_names(cls):
        with current().heap.recording() as used:
            protocols.special(made, "__array_finalize__")(origin)
        changes = [x for x in used.written if isinstance(x, Slot) and x.born < started]
        # NumPy also finalises arrays that the program never sees.
        if has_effect(Block(ops=block.ops[start:]), changes, used, started):
            refuse(
                f"`__array_finalize__` of a {cls.__name__} has an effect",
                "only set the new array's attributes",
            )
    return made


def _is_wanted(cls: Any) -> bool:
    """A guise serves a class that only adds to ndarray, until attributes have to be set."""
    if not (isinstance(cls, type) and issubclass(cls, np.ndarray) and can_make(cls)) or cls is np.ndarray:
        return False
    return cls in current().part(_Constructing) or bool(subclasses.objection(cls, surroundings().guards))


@implements(np.ndarray.__new__)
def _new(cls: Any, /, shape: Any, dtype: Any = float, buffer: Any = None) -> Any:
    language = current().language
    if buffer is None:
        array = language.call(np.empty, (shape, dtype), {})
    else:
        with as_program():
            dtype = np.dtype(dtype)
        source, wanted = plain(buffer), language.call(np.empty, (shape, bool), {})
        is_same = isinstance(source, Array) and (source.dtype, source.extents) == (dtype, wanted.extents)
        if not is_same or language.call(getattr, (source, "flags"), {}).c_contiguous is not True:
            refuse("an array is made on a buffer that is not an array of that shape and dtype in C order")
        array = source[...]
    return array if cls is np.ndarray else _made(cls, array, None)


def construct(cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    language, under_way = current().language, current().part(_Constructing)
    under_way.append(cls)
    try:
        made = language.call(language.call(getattr, (cls, "__new__"), {}), (cls, *args), kwargs)
    finally:
        under_way.pop()
    if "__init__" in _own_names(cls):
        if isinstance(made, Either):
            made._refuse()
        if issubclass(protocols.type_of(made), cls):
            protocols.special(made, "__init__")(*args, **kwargs)
    return made


@functools.cache
def _watcher(replaced: frozenset[str]) -> Any:
    def trip(*_: Any) -> NoReturn:
        raise _Tripped

    def finalize(self: Any, obj: Any) -> None:
        made.finalized += 1

    members = {name: trip if name.startswith("__") else property(trip) for name in replaced}
    made: Any = type("Watcher", (np.ndarray,), members | {"__array_finalize__": finalize, "finalized": 0})
    return made


def _rehearse(cls: type, operation: Operation, args: Any, kwargs: Any) -> None:
    """Refuses it unless NumPy would run none of the class's code, but to finalise each result once."""
    own = {x for x in _own_names(cls) if subclasses.changes_behaviour(x) and hasattr(np.ndarray, x)}
    only_copies = subclasses.inherited(cls) is not None
    if only_copies and not own:
        return
    watcher = _watcher(frozenset(own))

    def watched(*given: Any, **named: Any) -> bool:
        given, named = mapped(lambda x: x.view(watcher) if type(x) is _Probe else x, (given, named))
        watcher.finalized, old = 0, list(map(id, leaves((given, named))))
        new = [x for x in leaves(operation.real(*given, **named)) if type(x) is watcher and id(x) not in old]
        return only_copies or watcher.finalized == len(new)

    for is_small in (True, False):
        try:
            if dressing.rehearsed(operation._replace(real=watched), args, kwargs, is_small)[0]:
                return
            break
        except _Tripped:
            break
        except Exception:
            continue
    refuse(f"`{operation.name.strip('_')}` may use what the class {cls.__name__} has replaced", _FIX)


def _perform(run: Any, args: Any, kwargs: Any, operation: Operation | None) -> Any:
    """`run` does it to arrays in a guise. Without an `operation`, it is known to use no other member."""
    given = [x for x in leaves((args, kwargs)) if is_one(x) or isinstance(x, Disguised)]
    if any(not isinstance(x, Instance) or x._class is not given[0]._class for x in given):
        refuse("an array of a subclass meets one of another kind", _FIX)
    cls, stand_ins = given[0]._class, dict[int, Any]()
    for x in given:
        stand_ins.setdefault(id(x), Disguised(_array(x), Guise(_Probe, _array(x).dtype, str(id(x)))))
    args, kwargs = mapped(lambda x: stand_ins.get(id(x), x), (args, kwargs))
    if operation:
        _rehearse(cls, operation, args, kwargs)

    def restored(value: Any) -> Any:
        if isinstance(value, Either):
            return Either(value.number, [mapped(restored, x) for x in value.options])
        if not isinstance(value, Disguised) or value.guise.cls is not _Probe:
            return value
        if same := [x for x in given if stand_ins[id(x)] is value]:
            return same[0]
        if not value.guise.is_sure or value.dtype not in dtypes.SUPPORTED:
            refuse(f"whether this is a {cls.__name__} could not be found while compiling", _FIX)
        origin = next((x for x in given if str(id(x)) == value.guise.origin), value.plain)
        return _made(cls, value.plain, origin)

    return mapped(restored, run(*args, **kwargs))


def _operation(name: str, real: Any) -> Operation:
    return Operation(name, real, real)


def operate(name: str, left: Any, right: Any) -> Any:
    """A binary operator whose left operand is a plain array or a NumPy scalar."""
    reflected = f"__{_COMPARISONS.get(name, 'r' + name)}__"
    if isinstance(left, Array) and reflected in _own_names(right._class):  # a subclass has the first say
        if (answer := protocols.special(right, reflected)(left)) is not NotImplemented:
            return answer
        refuse(f"`{reflected}` of a {right._class.__name__} declines an array", _FIX)
    function = getattr(operator, f"__{name}__")
    run = functools.partial(current().language.call, function)
    return _perform(lambda *x: run(x, {}), (left, right), {}, None)


def _special(word: str, owner: Instance, args: tuple[Any, ...]) -> Any:
    language = current().language
    if word in _ON_NUMBERS:
        return language.call(_ON_NUMBERS[word], (_array(owner),), {})
    if word == "iter":
        rows = iteration.indexed(_array(owner))
        return iteration.Indexed(rows.length, owner.__getitem__, is_computed=True)
    if word in ("setitem", "contains"):
        return language.call(getattr(operator, word), plain((owner, *args)), {})
    if word in ("init", "array_finalize"):
        return None
    if word not in (*_OPERATORS, "getitem", "neg", "pos", "abs", "invert"):
        refuse(f"`__{word}__` of a {owner._class.__name__} is not supported", _FIX)
    is_reflected = word.startswith("r") and word[1:] in BINARY
    function = divmod if "divmod" in word else getattr(operator, f"__{word[is_reflected:]}__")
    operands = (*args, owner) if is_reflected else (owner, *(plain(args) if word == "getitem" else args))
    if any(isinstance(x, Instance) and not is_one(x) for x in operands):
        refuse(f"an operator between a {owner._class.__name__} and an object is not supported", _FIX)
    return _perform(lambda *x: language.call(function, x, {}), operands, {}, None)


def _inherited(method: Any, owner: Instance, /, *args: Any, **kwargs: Any) -> Any:
    name, language = method.__name__, current().language
    if name.startswith("__"):
        return _special(name.strip("_"), owner, args)
    if name == "view" and len(args) == 1 and not kwargs and isinstance(args[0], type):
        if args[0] is np.ndarray:
            return _array(owner)[...]
        if issubclass(args[0], np.ndarray):
            return _made(args[0], _array(owner)[...], owner)

    def run(*given: Any, **named: Any) -> Any:
        return language.call(language.call_method, (given[0], name, *given[1:]), named)

    is_direct = name in ("reshape", "item", "tolist", "fill")
    result = _perform(run, (owner, *args), kwargs, None if is_direct else _operation(name, method))
    if name == "reshape" and subclasses.inherited(owner._class) is None:
        is_view = isinstance(result, Instance) and _array(result).storage is _array(owner).storage
        if not is_view:  # NumPy finalises the copy, and then a view of that
            refuse(f"`reshape` may copy a {owner._class.__name__}, and so finalise it twice", _FIX)
    return result


def attribute(owner: Instance, name: str) -> Any:
    """One of those that ndarray computes."""
    if name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes"):
        return getattr(_array(owner), name)
    return _perform(lambda x: disguises.attribute(x, name), (owner,), {}, None)


def set_attribute(owner: Instance, name: str, value: Any) -> None:
    if name != "shape":
        refuse(f"setting the attribute `{name}` of a {owner._class.__name__} is not supported")
    shapes.set_shape(view := _array(owner)[...], value)
    set_own(owner, ITEMS, view)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented unless it makes such an array, or is NumPy's or SciPy's and takes one."""
    language = current().language
    is_method = function is language.call_method and isinstance(args[0], Tracer)
    is_view = is_method and args[1] == "view" and type(args[0]) is Array
    if is_view and len(options := (*args[2:], *kwargs.values())) == 1 and _is_wanted(options[0]):
        return _made(options[0], args[0][...], args[0])
    if not current().has_guises or not any(
        isinstance(x, Instance) and is_one(x) for x in leaves((args, kwargs))
    ):
        return NotImplemented
    is_builtin = isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType)
    if is_builtin and function.__objclass__ is np.ndarray and args and is_one(args[0]):
        return _inherited(function, *args, **kwargs)
    if (function is np.array or function is np.asarray) and not kwargs.get("subok"):
        return language.call(function, *plain((args, kwargs)))
    is_numeric = libraries.package_of(function) in libraries.NUMERIC and function is not np.ndarray.__new__
    if not (is_method or is_numeric):
        return NotImplemented
    name = args[1] if is_method else getattr(function, "__name__", "")

    def real(*given: Any, **named: Any) -> Any:
        return getattr(given[0], name)(*given[2:], **named) if is_method else function(*given, **named)

    if not is_method and not disguises.may_try(function):
        refuse(f"`{name}` is not supported on an array of a subclass that the function makes", _FIX)
    return _perform(lambda *a, **k: language.call(function, a, k), args, kwargs, _operation(name, real))
