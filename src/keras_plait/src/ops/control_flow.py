"""Branches and loops: Python's when eager, and native ones in a compiled step."""

from __future__ import annotations

import builtins
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common import KerasVariable
from keras.src.backend.common.backend_utils import empty_scan_ys_spec
from keras.src.backend.common.stateless_scope import get_stateless_scope

import plait
from keras_plait.src import added_losses
from keras_plait.src.output_specs import compute_output_spec
from keras_plait.src.tensors import Tensor, convert_to_tensor, is_tensor, is_traced, result_dtype, together
from keras_plait.src.variable import BY_ID
from plait.api import tracing


class _MergedState:
    """A stateless scope's values, held so that the branches and loops which assign them merge them."""

    def __init__(self, values: dict[int, Tensor]) -> None:
        self.values, self.born, self.outside = values, tracing.now(), tracing.way_back()
        self.cells: dict[int, tracing.Cell] = {}
        self._firsts: dict[int, Tensor] = {}

    def get(self, key: int, default: Any = None) -> Tensor:
        return self.cells[key].value if key in self.cells else self.values.get(key, default)

    def __setitem__(self, key: int, value: Tensor) -> None:
        if key not in self.cells:
            variable = BY_ID[key]
            with self.outside():
                first = self.values.get(key, variable._value)
                first = np.zeros(variable.shape, variable._dtype) if first is None else first
                self.cells[key] = tracing.Cell(variable.path, first if is_traced(first) else _owned(first))
            self.cells[key].born, self._firsts[key] = self.born, self.cells[key].value
        tracing.set_cell(self.cells[key], _owned(value))

    @contextlib.contextmanager
    def provisional(self) -> Iterator[None]:
        """If the code inside raises, its assignments are taken back."""
        before = {key: cell.value for key, cell in self.cells.items()}
        try:
            yield
        except Exception:
            for key, cell in self.cells.items():
                tracing.set_cell(cell, before.get(key, self._firsts[key]))
            raise


@contextlib.contextmanager
def merging_state() -> Iterator[None]:
    scope = get_stateless_scope()
    if scope is None or isinstance(scope.state_mapping, _MergedState):
        with contextlib.nullcontext() if scope is None else scope.state_mapping.provisional():
            yield
        return
    state = scope.state_mapping = _MergedState(scope.state_mapping)
    try:
        yield
        state.values.update({key: cell.value for key, cell in state.cells.items()})
    finally:
        scope.state_mapping = state.values


_BREADTHS = {"b": 0, "i": 1, "u": 1, "f": 2, "V": 2, "c": 3}  # bfloat16's kind is "V"


class _Dtypes:
    """Each leaf of a loop's state, or of the results of branches, keeps the dtype that it had first.

    It changes only so as to lose nothing, as when a sum of floats starts from `0`.
    """

    def __init__(self, is_native: bool) -> None:
        self._known: dict[int, Any] = {}
        self._is_native, self.have_changed = is_native, False

    def _leaf(self, position: int, x: Any) -> Any:
        is_number = isinstance(x, bool | int | float)
        if not _is_numeric(x) or (x := convert_to_tensor(x)).dtype.kind not in _BREADTHS:
            return x
        dtype = self._known.setdefault(position, x.dtype)
        excess = _BREADTHS[x.dtype.kind] - _BREADTHS[dtype.kind]
        wider = np.dtype(result_dtype(x)) if excess > 0 else dtype
        if not (excess or is_number or x.dtype == dtype or dtype.itemsize >= 4):
            wider = np.dtype(result_dtype(x, np.zeros((), dtype)))
        if wider != dtype:
            self._known[position], self.have_changed = wider, True
            # A native loop cannot change its types midway. It is traced again.
            dtype = dtype if self._is_native else self._known[position]
        return x if x.dtype == dtype else convert_to_tensor(x, dtype)

    def imposed(self, structure: Any) -> Any:
        positions = itertools.count()
        return tree.map_structure(lambda x: self._leaf(next(positions), x), structure)


class _TraceAgain(Exception):
    pass


def _natively(native: Callable[[_Dtypes], Any], unrolled: Callable[[], Any]) -> Any:
    """Python's control flow is the last resort, for a body that needs values, as `ndarray[counter]` does."""
    dtypes = _Dtypes(is_native=True)
    while True:
        dtypes.have_changed = False
        try:
            with tracing.provisional(), merging_state(), added_losses.given_up():
                result = native(dtypes)
                if dtypes.have_changed:
                    raise _TraceAgain
            return result
        except _TraceAgain:
            continue
        except plait.CompileError as error:
            with contextlib.suppress(plait.CompileError):
                return unrolled()
            raise error


def _is_numeric(x: Any) -> bool:
    return is_tensor(x) or isinstance(x, KerasVariable | bool | int | float)


def _owned(structure: Any) -> Any:
    """Tensors are values, so what enters or leaves a region is a copy, which costs nothing once compiled."""
    return tree.map_structure(
        lambda x: tracing.as_traced(convert_to_tensor(x)).copy() if _is_numeric(x) else x, structure
    )


def _tensors(structure: Any) -> Any:
    return tree.map_structure(lambda x: convert_to_tensor(x) if _is_numeric(x) else x, structure)


def _copied(structure: Any) -> Any:
    """For a body that assigns in place, as in `carry += x`."""
    return tree.map_structure(lambda x: x.copy() if is_tensor(x) else x, structure)


def _stacked(rows: Sequence[Tensor]) -> Tensor:
    """In the dtype of the broadest kind, as the first rows may come from a state of integers."""
    dtype = max((row.dtype for row in rows), key=lambda dtype: _BREADTHS.get(dtype.kind, 0))
    return np.stack([convert_to_tensor(row, dtype) if row.dtype.kind in "biu" else row for row in rows])


def _truth(x: Any) -> Any:
    flag = convert_to_tensor(x, "bool").reshape(())
    return flag[()] if is_traced(flag) else bool(flag)


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    holds = _truth(pred)

    def in_python() -> Any:
        return true_fn() if holds else false_fn()

    def native(dtypes: _Dtypes) -> Any:
        return plait.cond(
            holds, lambda: _owned(dtypes.imposed(true_fn())), lambda: _owned(dtypes.imposed(false_fn()))
        )

    return _natively(native, in_python) if is_traced(holds) else in_python()


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    first, *rest = branches
    if not rest:
        return first(*operands)
    index = convert_to_tensor(index, "int32")
    return cond(index <= 0, lambda: first(*operands), lambda: switch(index - 1, rest, *operands))


def _repeat(count: Any, test: Callable[[Any], Any], step: Callable[[Any, Any], Any], state: Any) -> Any:
    """`state = step(iteration, state)` while `test(state)`, at most `count` times unless that is None."""

    def in_python() -> Any:
        done, dtypes = 0, _Dtypes(is_native=False)
        current = dtypes.imposed(_copied(state))
        while (count is None or done < count) and _truth(test(current)):
            current, done = dtypes.imposed(step(done, current)), done + 1
        return current

    def native(dtypes: _Dtypes) -> Any:
        cell = tracing.Cell("the state of a loop", _owned(dtypes.imposed(state)))

        def body(iteration: Any) -> Any:
            new = tree.pack_sequence_as(state, tree.flatten(step(iteration, _owned(cell.value))))
            tracing.set_cell(cell, _owned(dtypes.imposed(new)))
            return _truth(test(cell.value))

        tracing.loop(count, _truth(test(cell.value)), body, [cell])
        return cell.value

    return _natively(native, in_python) if tracing.is_capturing() else in_python()


def while_loop(cond: Any, body: Any, loop_vars: Any, maximum_iterations: Any = None) -> Any:
    is_spread = isinstance(loop_vars, tuple | list)

    def step(_: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
        new = body(*state)
        return tuple(new) if is_spread and isinstance(new, tuple | list) else (new,)

    count = None if maximum_iterations is None else convert_to_tensor(maximum_iterations, "int64")[()]
    state = _repeat(count, lambda state: cond(*state), step, tuple(loop_vars) if is_spread else (loop_vars,))
    return state if is_spread else state[0]


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    lower, upper = (convert_to_tensor(x, "int32")[()] for x in (lower, upper))

    def step(iteration: Any, state: Any) -> Any:
        return body_fun(convert_to_tensor(iteration, "int32") + lower, state)

    return _repeat(upper - lower, lambda _: True, step, init_val)


def scan(
    f: Any, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False, unroll: Any = 1
) -> tuple[Any, Any]:
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f}")
    if not isinstance(unroll, bool) and (not isinstance(unroll, int) or unroll < 1):
        raise ValueError(f"`unroll` must be an positive integer or boolean. Received: unroll={unroll}")
    if xs is None and length is None:
        raise ValueError("Got no `xs` to scan over and `length` not provided.")
    init, xs, shapes = _tensors(init), _tensors(xs), list[Any]()
    columns = tree.flatten(xs)
    counts = [x.shape[0] for x in columns if x is not None] + ([] if length is None else [int(length)])
    if not is_traced(*counts) and len(set(counts)) != 1:
        raise ValueError(f"`xs` and `length` must agree on the number of steps. Received: {counts}")
    count = counts[-1]

    def step(dtypes: _Dtypes, carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        new, y = f(tree.pack_sequence_as(init, carry), tree.pack_sequence_as(xs, row))
        shapes[:] = [y]
        return dtypes.imposed(tree.flatten(new)), _tensors(tree.flatten(y))

    def in_python() -> tuple[list[Any], list[Any]]:
        order, dtypes, rows = slice(None, None, -1 if reverse else 1), _Dtypes(is_native=False), []
        carry = dtypes.imposed(tree.flatten(init))
        for k in range(count)[order]:
            carry, y = step(dtypes, _copied(carry), _copied([x if x is None else x[k, ...] for x in columns]))
            rows.append(_copied(y))
        return carry, [None if ys[0] is None else _stacked(ys) for ys in zip(*rows[order])]

    def native(dtypes: _Dtypes) -> Any:
        def body(carry: list[Any], row: list[Any]) -> Any:
            return _owned(step(dtypes, _owned(carry), row))

        return plait.scan(body, _owned(dtypes.imposed(tree.flatten(init))), _owned(columns), count, reverse)

    carry, ys = _natively(native, in_python) if tracing.is_capturing() else in_python()
    if shapes:
        return tree.pack_sequence_as(init, carry), tree.pack_sequence_as(shapes[0], ys)
    rows = empty_scan_ys_spec(compute_output_spec, f, init, xs)
    return init, tree.map_structure(lambda y: y if y is None else np.zeros((0, *y.shape), y.dtype), rows)


def map(f: Callable[[Any], Any], xs: Any) -> Any:
    return scan(lambda _, x: ((), f(x)), (), xs)[1]


def vectorized_map(function: Callable[[Any], Any], elements: Any) -> Any:
    """Batched operations where that is possible, and a loop where the function assigns variables."""
    if not tracing.is_capturing():
        return map(function, elements)
    elements = _owned(elements)
    try:
        with tracing.provisional(), added_losses.given_up():
            return plait.vmap(lambda x: _owned(function(x)))(elements)
    except plait.CompileError:
        return map(function, elements)


def associative_scan(f: Any, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Each round combines every element with the one twice as far back as in the round before."""
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f}")
    leaves = together(*builtins.map(convert_to_tensor, tree.flatten(elems)))
    length = leaves[0].shape[axis]
    if any(leaf.shape[axis] != length for leaf in leaves):
        shapes = [leaf.shape for leaf in leaves]
        raise ValueError(
            f"Array inputs to associative_scan must have the same first dimension. (saw: {shapes})"
        )

    def part(key: slice, leaf: Tensor) -> Tensor:
        return leaf[(*[slice(None)] * (axis % leaf.ndim), key)]

    def parts(key: slice) -> list[Tensor]:
        return list(builtins.map(functools.partial(part, key), leaves))

    order, distance = slice(None, None, -1 if reverse else 1), 1
    leaves = parts(order)
    while distance < length:
        sides = (
            tree.pack_sequence_as(elems, parts(key)) for key in (slice(-distance), slice(distance, None))
        )
        pairs = zip(parts(slice(distance)), tree.flatten(f(*sides)))
        leaves, distance = (
            [np.concatenate([done, convert_to_tensor(new)], axis) for done, new in pairs],
            distance * 2,
        )
    return tree.pack_sequence_as(elems, parts(order))
