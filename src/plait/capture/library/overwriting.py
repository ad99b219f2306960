"""Options such as `overwrite_b=True`, which let a library use an argument as its workspace.

The result comes from the same call without the option, so it may be native and has its derivative. What the
argument holds afterwards, and whether a result lies in it, depend on its layout and even on the data. So
those come from a second call, with the option, on a copy. It is pure, and goes if nothing needs them.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.capture.core import containers, control, layouts, libraries
from plait.capture.core import operands as ops
from plait.capture.core.array_forms import ancestors, is_writeable
from plait.capture.core.errors import LeftCompiledRange
from plait.capture.core.objects import Either
from plait.capture.core.rebuilding import Rebuilder
from plait.capture.core.registry import parameters_of
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array, Symbolic, Tracer, integer, new_array
from plait.capture.library import purity
from plait.capture.library.library_results import flatten, placement, unflatten, view_at
from plait.ir import maps
from plait.ir.dtypes import INT64
from plait.ir.graph import Type, Value, size_of
from plait.ir.primitives import Callee

_PREFIX = "overwrite_"
_MOST_RESULTS, _MOST_AXES = 8, 8
_PLACES = (_MOST_RESULTS, 2 + _MOST_AXES)
"""For each result: whether it lies in the argument, its offset there, and its strides."""
_ONLY_FACTORISING = "scipy.linalg.solve(overwrite_a=True)"
"""Its result never lies in that argument."""
_FIX = "leave that option out"


@functools.lru_cache(maxsize=1024)
def _positional(function: Any) -> list[str]:
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    return [x.name for x in parameters_of(function) or () if x.kind in kinds]


def options_in(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[str]:
    """Those that are on, or may be."""
    if isinstance(function, Symbolic) or not libraries.owns(function):
        return []
    may_be_positional = any(x is True or isinstance(x, Tracer | Either | int | np.generic) for x in args[1:])
    if libraries.package_of(function) not in libraries.NUMERIC or not (kwargs or may_be_positional):
        return []
    given = dict(zip(_positional(function) if may_be_positional else (), args)) | kwargs
    return [key for key, x in given.items() if key.startswith(_PREFIX) and (isinstance(x, Symbolic) or x)]


def _targets(options: Sequence[str], named: dict[str, Any]) -> list[Array]:
    """An option that names no parameter, as `overwrite_qruv` does not, may mean any of them."""
    suffixes = ("a" if x == "overwrite_input" else x.removeprefix(_PREFIX) for x in options)
    meant = [named.get(suffix, tuple(named.values())) for suffix in suffixes]
    arrays = (x for value in meant for x in (value if isinstance(value, tuple) else [value]))
    return list({id(x): x for x in arrays if isinstance(x, Array) and x.ndim}.values())


def _refuse_unlike_copy(label: str, array: Array) -> None:
    if not is_writeable(array):
        refuse(f"`{label}` is given a read-only array", _FIX)
    if array.guise or array.part or any(storage.is_staged for _, storage, _ in ancestors(array)):
        refuse(f"`{label}` is given an array that is not plain, or a part of a complex one", _FIX)


def _with_steps(array: Any, steps: Sequence[int]) -> Any:
    """A copy with these strides, in elements. The gaps are never touched."""
    reaches = [step * max(n - 1, 0) for step, n in zip(steps, array.shape)]
    memory = np.empty(1 + sum(map(abs, reaches)), array.dtype)
    start, size = -sum(x for x in reaches if x < 0), array.itemsize
    copy = np.ndarray(array.shape, array.dtype, memory, start * size, [step * size for step in steps])
    copy[...] = array
    return copy


def _places(label: str, result: Any, workspace: Any, order: Sequence[int]) -> Any:
    """Offsets and strides count the elements of the workspace, with its axes in this order."""
    places, ordered = np.zeros(_PLACES, INT64), workspace.transpose(order)
    for row, leaf in enumerate(flatten(result)[1]):
        if not isinstance(leaf, np.ndarray) or not np.may_share_memory(leaf, workspace):
            continue
        if ordered.flags.c_contiguous:
            place = placement(leaf, ordered)
        elif leaf.__array_interface__ == workspace.__array_interface__:
            dense = np.empty(ordered.shape, np.bool_)
            place = placement(dense.transpose(np.argsort(order)), dense)
        else:
            place = None
        if place is None or leaf.dtype != workspace.dtype or row >= _MOST_RESULTS or leaf.ndim > _MOST_AXES:
            raise LeftCompiledRange(f"`{label}` returns a view of its argument that cannot be followed", _FIX)
        places[row, : 2 + leaf.ndim] = 1, *place[: 1 + leaf.ndim]
    return places


def _order(array: Array) -> list[int]:
    return ops.memory_order([array], array.ndim) or list(range(array.ndim))


def _aftermath(
    label: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], targets: Sequence[Array]
) -> list[tuple[Value, Value]]:
    """For each target, what it holds afterwards, and the places of the results in it."""
    rebuilder, orders = Rebuilder(is_result=False), list(map(_order, targets))

    def run(args: Any, kwargs: Any, workspaces: Any) -> list[Any]:
        result = None
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # the other call raises it
            result = function(*args, **kwargs)
        return [y for x, order in zip(workspaces, orders) for y in (x, _places(label, result, x, order))]

    for array in containers.arrays_in((args, kwargs)):
        name, steps = rebuilder.expression(array), tuple(map(integer, layouts.true_steps(array)))
        copy = f"{rebuilder.constant(_with_steps)}({name}, {rebuilder.expression(steps)})"
        is_target = any(array is x for x in targets)  # C code may write the others too, whatever their flags
        rebuilder.lines.append(f"{name} = {copy}" if is_target else f"{name} = {name}.copy('K')")
    given = ", ".join(map(rebuilder.expression, (args, kwargs, tuple(targets))))
    callee = Callee(label, rebuilder.function(f"{rebuilder.constant(run)}({given})"))
    pairs = [(Value(Type(x.dtype, x.extents)), Value(Type(INT64, _PLACES))) for x in targets]
    builder().append_unguarded("call", rebuilder.values, {"callee": callee}, [x for y in pairs for x in y])
    return pairs


def _linked(label: str, leaf: Any, row: int, targets: Sequence[Array], places: Sequence[Value]) -> Any:
    """A result, which is a view of each target if its places say so."""
    if isinstance(leaf, Symbolic) and not isinstance(leaf, Tracer):
        refuse(f"`{label}` returns an object, which may refer to its argument", _FIX)
    if not isinstance(leaf, Array) or row >= _MOST_RESULTS or leaf.ndim > _MOST_AXES:
        return leaf
    b, order = builder(), _order(leaf)
    own = new_array(leaf.value, order)
    for target, table in zip(targets, places):
        if target.dtype == own.dtype:
            numbers = (b.view(table, map=maps.IndexMap((), (row, k))) for k in range(2 + own.ndim))
            is_inside, offset, *strides = map(size_of, numbers)
            view = view_at(target, offset, tuple(strides[k] for k in order), own.storage.shape, True)
            own.storage.link_to(target.storage, b.compare("not_equal", is_inside, 0), view.map)
    return own


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    language, names, options = current().language, _positional(function), options_in(function, args, kwargs)
    if any(isinstance(x, Either) for x in (*args, *kwargs.values())):
        return control.on_each_option(
            lambda *x: language.call(function, x[: len(args)], dict(zip(kwargs, x[len(args) :]))),
            *args,
            *kwargs.values(),
        )
    label = f"{libraries.public_name(function)}({', '.join(f'{x}=True' for x in options)})"
    if purity.conduct_of(function) is not purity.Conduct.PURE:
        refuse(f"`{label}` is not supported", _FIX)
    keys = [names[k] if k < len(names) else str(k) for k in range(len(args))]
    targets = _targets(options, dict(zip(keys, args)) | kwargs)
    for array in targets:
        _refuse_unlike_copy(label, array)
        if sum(x is array for x in (*args, *kwargs.values())) > 1:
            refuse(f"`{label}` is given one array twice", _FIX)
    plain_args = tuple(False if key in options else snapshot(x) for key, x in zip(keys, args))
    plain_kwargs = {key: snapshot(x) for key, x in kwargs.items() if key not in options}
    if not targets:
        return language.call(function, plain_args, plain_kwargs)
    contents, places = zip(*_aftermath(label, function, args, kwargs, targets))
    for array, value in zip(targets, contents):  # first, since a call that raises has written too
        array.assign(value)
    structure, leaves = flatten(language.call(function, plain_args, plain_kwargs))
    if label == _ONLY_FACTORISING:
        return unflatten(structure, iter(leaves))
    return unflatten(structure, (_linked(label, x, row, targets, places) for row, x in enumerate(leaves)))


def snapshot(value: Any) -> Any:
    """An argument, with copies of its arrays."""
    if type(value) is tuple:
        return tuple(map(snapshot, value))
    is_plain = type(value) is Array and value.ndim
    return new_array(value.value, _order(value)) if is_plain else value
