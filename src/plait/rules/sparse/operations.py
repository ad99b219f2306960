"""Operators, attributes and calls that involve a sparse matrix. NotImplemented leaves one to the library."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from plait.capture.core import containers, libraries, object_rules
from plait.capture.core import operands as ops
from plait.capture.core.budget import OverBudget
from plait.capture.core.errors import CompileError
from plait.capture.core.objects import Foreign, Partial
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import builder, current, fail
from plait.capture.core.tracers import Array, Opaque, Tracer
from plait.capture.library.held_arrays import shares
from plait.capture.numpy.composing import demand, traced
from plait.capture.python import library_functions
from plait.capture.python.sparse_entry import is_dense_matrix
from plait.ir import dtypes
from plait.rules import common
from plait.rules.modelling import with_slope_of
from plait.rules.sparse import eigenpairs, models, patterns, products, solves
from plait.rules.sparse.callers import ARRAYS, Callers, is_callers
from plait.rules.sparse.entries import Entries
from plait.rules.sparse.models import is_sparse
from plait.rules.sparse.pairing import (
    Pairing,
    entries_of,
    may_vary,
    model_of,
    modelled,
    note_model,
    pairing_of,
)
from plait.rules.twins import Uncovered, _given

_ITERATIVE = ("cg", "gmres", "bicgstab", "bicg", "cgs", "minres", "lgmres", "gcrotmk", "qmr", "tfqmr")
_FROM_RESULT: dict[str, Callable[..., Any]] = {
    "eigsh": eigenpairs.with_slopes,
    "spsolve_triangular": solves.substituted,
    "expm_multiply": products.exponential_times,
}
"""Each gives SciPy's result a derivative."""
_TIDYING = ("sum_duplicates", "sort_indices", "eliminate_zeros")
_KEEPING_ELEMENTS = (np.asarray, np.array, np.ravel, np.squeeze)
_OF_DENSE = ("A", "A1", "T", "ravel", "flatten", "squeeze", "reshape", "sum")
_LEAVING_ALONE = (
    *_ITERATIVE,
    "spsolve",
    "spsolve_triangular",
    "expm_multiply",
    "eigsh",
    "eigs",
    "svds",
    "lsqr",
    "lsmr",
    "splu",
    "norm",
)


def _real(value: Any) -> Any:
    if is_callers(value):
        matrix = Callers(value)
        with modelled():
            return Pairing(matrix.copy(), None, matrix.arrays).real
    if type(value) is dict:
        return {key: _real(item) for key, item in value.items()}
    is_nested = type(value) in (tuple, list) and any(map(is_callers, containers.walk(value)))
    return type(value)(map(_real, value)) if is_nested else value


def _attend(pairings: Sequence[Pairing]) -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    for pairing in pairings:
        stack.enter_context(pairing.attended())
        if getattr(pairing.real.sample, "format", "") == "coo" and not pairing.exposures:
            stack.enter_context(pairing.sorted_afresh())
    return stack


def _attempt(model: Callable[..., Any], *args: Any, **options: Any) -> Any:
    location = builder().location
    try:
        with builder().provisional():
            return _given(model, *args, **options)
    except OverBudget:
        raise
    except (Uncovered, CompileError):
        builder().location = location
        return None


def _with_model(result: Any, made: Any) -> Any:
    if isinstance(result, Array) and result.storage.holder and dtypes.is_inexact(result.dtype):
        watchers, result.storage.watchers = result.storage.watchers, []  # no value changes
        result[...] = with_slope_of(made, result)
        result.storage.watchers = watchers
        return result
    if isinstance(result, Tracer):
        return with_slope_of(made, result) if dtypes.is_inexact(result.dtype) else result
    if isinstance(result, Opaque) and dtypes.is_inexact(dtype := result.sample.dtype):
        if isinstance(made, Entries):
            made = made.holding(traced(made.values if dtype.kind == "c" else made.values.real, dtype))
        Pairing(result, lambda: made)
    return result


def _is_flat(value: Any) -> bool:
    return is_sparse(value) and object_rules.example_of(value).ndim != 2


def _constructs_afresh(result: Any, given: Any = None) -> bool:
    """From a shape, or into or out of a format that has no arrays."""
    formats = {object_rules.example_of(x).format for x in (result, given) if is_sparse(x)}
    if not formats.isdisjoint(("lil", "dok")):
        return len(formats) == 2 or not is_sparse(given)
    return type(given) is tuple and all(map(ops.is_scalar, given))


def _perform(name: str, run: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    """SciPy's result, paired with a model if it may have a derivative."""
    real_args, real_options = _real((tuple(args), options))
    model = models.FRESH.get(name) or models.SHARING.get(name)
    if (
        "out" in options
        or (name == "laplacian" and "copy" in options)
        or (name in ("toarray", "todense", "sum", "mean") and len(args) > 2)
    ):
        model = None
    objects = [x for x in containers.walk((real_args, real_options)) if isinstance(x, Opaque)]
    pairings = [pairing for x in objects if (pairing := pairing_of(x))]
    start = len(builder().block.ops)
    with _attend(pairings if model or name in _LEAVING_ALONE else ()):
        result = run(*real_args, **real_options)
    is_copy = name.removeprefix("to") in models.FORMATS and len(args) == 1 and not options
    is_copy |= name.endswith(("_matrix", "_array")) and _constructs_afresh(result, *real_args[:1])
    is_shared = model and name in models.SHARING and not is_copy and options.get("copy") is not True
    is_shared = is_shared and not (name == "astype" and "copy" not in options and len(args) < 4)
    is_shared = is_shared or (name.endswith("stack") and len(objects) == 1)
    is_known = not is_shared or (len(pairings) == len(objects) and all(x.holds for x in pairings))
    if current().differentiating and model and is_known and not any(map(_is_flat, (result, *objects))):
        is_wanted = name == "copy" or any(map(may_vary, containers.walk((args, options))))
        if is_wanted and (made := _attempt(model, result, *args, **options)) is not None:
            note_model(start)
            result = _with_model(result, made)
        elif not is_wanted:
            note_model(start)
    for pairing in pairings:
        pairing.watch_held(result)
    if not isinstance(result, Opaque) or not (is_sparse(result) or pairing_of(result)):
        return result
    if not (current().differentiating and is_known) and not (is_shared and any(x.lenders for x in pairings)):
        return result
    own = pairing_of(result) or Pairing(result)
    own.is_apart = bool(model) and not is_shared
    own.watch([x for x in containers.arrays_in((args, options)) if shares().is_kept(x)])
    for pairing in pairings if is_shared else ():
        pairing.share_with(own)
    if own.model and name.endswith(("_matrix", "_array")) and args:
        own.stored = models.stored_by(result, args[0])
    return result


def _product(left: Any, right: Any) -> Any:
    """Of a sparse and a dense operand, in either order."""
    is_first = is_sparse(left)
    matrix, x = (left, right) if is_first else (right, left)
    example = object_rules.example_of(matrix)
    if type(x) is not Array or x.ndim not in (1, 2) or example.ndim != 2:
        return NotImplemented
    is_native = is_callers(matrix) and example.format != "bsr"
    own = Callers(matrix).arrays[0].dtype if is_callers(matrix) else example.dtype
    if not (is_native or current().differentiating) or (dtype := products.result_dtype(own, x.dtype)) is None:
        return NotImplemented
    if is_first:
        return products.times(Callers(matrix) if is_native else entries_of(matrix), traced(x, dtype))
    flipped = Callers(Callers(matrix).transposed()) if is_native else entries_of(matrix).transposed()
    return products.times(flipped, traced(x.T, dtype)).T


def binary(name: str, left: Any, right: Any) -> Any:
    if not (is_sparse(left) or is_sparse(right)):
        is_product = name == "matmul" or (name == "mul" and not (ops.is_scalar(left) or ops.is_scalar(right)))
        if not is_product and name not in ("add", "sub", "mul", "truediv"):
            return NotImplemented
        if not (current().differentiating and any(map(is_dense_matrix, (left, right)))):
            return NotImplemented
        function = getattr(operator, name)
        run = functools.partial(current().language.call_library, function, [left, right], {})
        return _on_dense(run, operator.matmul if is_product else function, left, right)
    if name in ("iadd", "isub") and is_sparse(left):
        if object_rules.example_of(left).format != "lil":
            name = name[1:]  # the other formats make a new matrix
        elif (pairing := _journalled(left)) and pairing.is_local and current().differentiating:
            return _add_to_lists(pairing, name, right)
    if name.startswith("i") and not (is_sparse(left) or isinstance(left, Array | Opaque)):
        name = name[1:]
    is_product = name == "matmul" or (
        name == "mul" and models.is_matrix_class(left if is_sparse(left) else right)
    )
    if is_product and (result := _product(left, right)) is not NotImplemented:
        return result
    if (
        name in ("imul", "itruediv")
        and (pairing := pairing_of(left))
        and pairing.is_local
        and not pairing.lenders
    ):
        return _scale(pairing, name, right)
    return operate(name, left, right)


def _scale(pairing: Pairing, name: str, factor: Any) -> Any:
    if is_sparse(factor) or isinstance(factor, Opaque | Foreign) or np.ndim(factor) or _is_flat(pairing.real):
        return operate(name, pairing.real, factor)
    before = pairing.entries()
    scaled = before.holding(traced(getattr(operator, name[1:])(before.values, factor), before.values.dtype))
    with pairing.followed():
        current().language.call_library(getattr(operator, name), [pairing.real, factor], {})
    pairing.follow(None, lambda: scaled)
    return pairing.real


def operate(name: str, *operands: Any) -> Any:
    if not any(map(is_sparse, operands)):
        if name not in ("getitem", "neg", "abs") or not (
            is_dense_matrix(operands[0]) and may_vary(operands[0])
        ):
            return NotImplemented
        function = getattr(operator, name)
        return _on_dense(lambda: current().language.call_library(function, operands, {}), function, *operands)
    pairing = _journalled(operands[0]) if name == "getitem" and current().differentiating else None
    if pairing and pairing.is_in_loop:
        sample = pairing.real.sample
        if pairing.model or sample.format in ("lil", "dok") or not sample.nnz:
            pairing.journalled()  # the rest of the loop may assign to it
    function = getattr(operator, f"__{name}__")
    stand_in = _with_many(function, operands[-1]) if name in ("mul", "truediv") else None
    return _perform(
        name,
        lambda *given: current().language.call_library(function, given, {}, stand_in=stand_in),
        operands,
        {},
    )


def _with_many(function: Any, factor: Any) -> Any:
    """For trials. A sample with one element would count as a number, which gives another format."""

    def tried(matrix: Any, sample: Any) -> Any:
        count = matrix.shape[-sample.ndim] if sample.size == 1 else len(sample)
        return function(matrix, np.broadcast_to(sample, (count, *sample.shape[1:])))

    return tried if type(factor) is Array and factor.ndim and factor.extents[0] != 1 else None


def _multiplied(matrix: Any, other: Any) -> Any:
    return matrix.multiply(other)


def _method(matrix: Any, name: str, /, *args: Any, **options: Any) -> Any:
    if not (args or options) and name == f"to{object_rules.example_of(matrix).format}":
        return matrix
    if not (args or options) and name == "transpose" and is_callers(matrix):
        return Callers(matrix).transposed()
    if name == "dot" and len(args) == 1 and (result := _product(matrix, *args)) is not NotImplemented:
        return result
    if (
        name == "setdiag"
        and args
        and options.keys() <= {"k"}
        and change(name, matrix, *args, *options.values()) is None
    ):
        return None
    if name in _TIDYING and (pairing := pairing_of(matrix)) and pairing.is_local and pairing.model:
        own = pairing.entries()
        if not pairing.lenders and not pairing.exposures:
            with pairing.followed():
                current().language.call_method(matrix, name, *args, **options)
            return pairing.follow(None, lambda: own)

    def run(real: Any, *given: Any, **named: Any) -> Any:
        if name == "multiply" and len(given) == 1 and (stand_in := _with_many(_multiplied, *given)):
            label = f"{real.name}.multiply"
            return current().language.call_library(
                _multiplied, [real, *given], named, name=label, stand_in=stand_in
            )
        return current().language.call_method(real, name, *given, **named)

    return _perform(name, run, (matrix, *args), options)


def _journalled(matrix: Any) -> Pairing | None:
    pairing = pairing_of(matrix)
    return pairing if pairing and is_sparse(matrix) and pairing.may_have_journal else None


def change(name: str, matrix: Any, value: Any, *args: Any) -> Any:
    """`matrix[key] = value` or `matrix.setdiag(value, k)`."""
    if not (pairing := _journalled(matrix)) or not current().differentiating:
        return NotImplemented
    if not (pairing.model or may_vary(value) or pairing.is_in_loop) or _is_flat(value):
        return NotImplemented
    if (given := _attempt(models.operand, value)) is None:
        return NotImplemented
    journal = pairing.journalled(is_to_change=True)
    with pairing.followed(), _attend([x for x in [pairing_of(value)] if x]):
        if name == "setitem":
            current().language.call_library(operator.setitem, [matrix, *args, _real(value)], {})
        else:
            current().language.call_method(matrix, name, value, *args)
    return journal.assign(name, given, args)


def _add_to_lists(pairing: Pairing, name: str, other: Any) -> Any:
    """`+=` and `-=` of a `lil` matrix assign the sum to it."""
    total = operate(name[1:], pairing.real, other)
    if not may_vary(total) or (made := _attempt(models.operand, total)) is None:
        return operate(name, pairing.real, other)
    made = made if isinstance(made, Entries) else Entries.dense(made)
    made = made.holding(traced(made.values, pairing.real.sample.dtype))
    with pairing.followed(), _attend([x for x in [pairing_of(total)] if x]):
        current().language.call_library(operator.setitem, [pairing.real, (slice(None),) * 2, total], {})
    pairing.follow(None, lambda: made)
    return pairing.real


def _follow_data(pairing: Pairing, data: Any, places: Any, shape: Any) -> None:
    pairing.follow(data, lambda: Entries.of(places[0], places[1], data, shape))


def _has_plain_data(matrix: Any) -> bool:
    pairing = pairing_of(matrix)
    is_plain = matrix.sample.format in ("csr", "csc", "coo") and dtypes.is_inexact(matrix.sample.dtype)
    return bool(is_plain and pairing and pairing.holds and pairing.model)


def _places(pairing: Pairing) -> Any:
    with pairing.attended():
        return current().language.call_library(
            patterns.of_stored, [pairing.real], {}, name="sparse positions"
        )


def _data(matrix: Any) -> Any:
    """The matrix's own array, with the model's derivative. Once that is written, the model follows it."""
    pairing = matrix.twin
    stored = pairing.stored if pairing.is_local else None
    if stored is not None and stored.storage.holder:
        return stored
    own, places = pairing.entries(), _places(pairing)
    with pairing.followed():
        data = current().language.call_library(getattr, [matrix, "data"], {}, name=f"{matrix.name}.data")
    _with_model(data, models.stored_values(own, *places) if stored is None else stored)
    pairing.stored, pairing.is_apart = data if pairing.is_local else None, False

    def after_write() -> None:
        if pairing.is_local and pairing.exposures == 1 and not pairing.lenders:
            _follow_data(pairing, data, places, own.shape)
        else:
            pairing.end()

    pairing.exposures += 1
    data.storage.watchers.append(after_write)
    return data


def set_data(matrix: Any, data: Any) -> Any:
    if not (isinstance(matrix, Opaque) and is_sparse(matrix) and _has_plain_data(matrix)):
        return NotImplemented
    pairing = matrix.twin
    if pairing.lenders:
        return NotImplemented
    if not pairing.is_local or type(data) is not Array or (data.ndim, data.dtype) != (1, matrix.sample.dtype):
        return NotImplemented
    if data is pairing.stored:
        return None
    pairing.exposures += 2  # no array that was read earlier, or is read later, is followed
    shape, places = pairing.entries().shape, _places(pairing)
    pairing.is_apart = True  # this call writes no array
    with pairing.followed():
        current().language.call_library(setattr, [matrix, "data", data], {})
    _follow_data(pairing, data.copy(), places, shape)
    pairing.watch([data])
    return None


def _of_dense(value: Opaque, name: str) -> Any:
    """`sum` and `todense` give an `np.matrix`."""
    if name not in _OF_DENSE or (model := model_of(value)) is None:
        return NotImplemented

    def joined(result: Any, made: Any) -> Any:
        result = _with_model(result, np.atleast_2d(made) if isinstance(result, Opaque) else made)
        value.twin.watch_held(result)
        if pairing := pairing_of(result):
            value.twin.share_with(pairing)
        return result

    def method(*args: Any, **options: Any) -> Any:
        with value.twin.followed():
            result = current().language.call_method(value, name, *args, **options)
        keeping = {"keepdims": True} if name == "sum" and isinstance(result, Opaque) else {}
        return joined(result, getattr(model, name)(*args, **options, **keeping))

    if callable(getattr(np.matrix, name)):
        return Partial(method, ())
    with value.twin.followed():
        result = current().language.call_library(getattr, [value, name], {}, name=f"matrix.{name}")
    return joined(result, {"A": model, "A1": model.ravel(), "T": model.T}[name])


def _plain(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    return models.operand(value) if is_dense_matrix(value) else value


def _on_dense(run: Callable[[], Any], model: Any, /, *args: Any, **options: Any) -> Any:
    """`run` makes a call with `np.matrix` operands. `model` is its like for arrays, but for shape."""
    start, given = len(builder().block.ops), list(containers.walk((args, options)))
    result = run()
    if not (current().differentiating and any(map(may_vary, given))) or "out" in options:
        return result
    pairings = [pairing for x in given if is_dense_matrix(x) and (pairing := pairing_of(x))]

    def joined() -> Any:
        made = common.call(model, *_plain(args), **{key: _plain(x) for key, x in options.items()})
        if isinstance(result, tuple):  # its matrices are left without a model, as their signs may differ
            items = [_with_model(x, y) if isinstance(x, Tracer) else x for x, y in zip(result, made)]
            return getattr(type(result), "_make", tuple)(items)
        if is_dense_matrix(result):
            made = np.reshape(made, common.call(getattr, result, "shape"))
        elif result.ndim != np.ndim(made):
            raise Uncovered
        return _with_model(result, made)

    if (
        not (isinstance(result, Tracer | tuple) or is_dense_matrix(result))
        or (found := _attempt(joined)) is None
    ):
        return result
    note_model(start)
    if own := pairing_of(found):  # it may be a view
        for pairing in pairings:
            pairing.share_with(own)
    return found


def attribute(value: Any, name: str) -> Any:
    example = object_rules.example_of(value)
    if isinstance(example, sp.linalg.SuperLU):
        is_known = name == "solve" and isinstance(value, Foreign)
        return Partial(solves.solve_with, (value.source,)) if is_known else NotImplemented
    if not is_sparse(value):
        return _of_dense(value, name)
    if callable(getattr(type(example), name, None)) and not name.startswith("_"):
        return Partial(_method, (value, name))
    if name == "T":
        return _method(value, "transpose")
    if name in ("real", "imag") and may_vary(value):
        return _perform(
            name, lambda real: current().language.call_library(getattr, [real, name], {}), [value], {}
        )
    if name == "format":
        return example.format
    if not is_callers(value):
        if name == "shape" and (model := model_of(value)):
            return model.shape
        return _data(value) if name == "data" and _has_plain_data(value) else NotImplemented
    matrix = Callers(value)
    if name == "shape":
        return matrix.shape
    if name in ("dtype", "ndim", "nnz", "size") or (
        name in ARRAYS[matrix.format] and not matrix.is_transposed
    ):
        return matrix.field(name)
    if not hasattr(example, name):
        surroundings().guards.require(f"not hasattr({value.source}, {name!r})", f"`{name}` was set")
        fail(AttributeError(f"'{type(example).__name__}' object has no attribute '{name}'"))
    copy = _real(value)
    return common.call(getattr, copy, name) if hasattr(copy.sample, name) else value._refuse()


@contextlib.contextmanager
def watched(objects: Sequence[Opaque], has_stores: bool) -> Iterator[None]:
    """Around a statement that Python runs. No model sees what it does."""
    pairings = [pairing for x in objects if (pairing := pairing_of(x)) and pairing.holds]
    for pairing in pairings if has_stores else ():
        pairing.end()

    def digests() -> list[Any]:
        with _attend(pairings):
            library = current().language.call_library
            return [library(patterns.digest, [x.real], {}) for x in pairings if x.holds]

    before = digests()
    yield
    for first, second in zip(before, digests()):
        message = (
            "Python runs this statement, and it changes a sparse matrix that a derivative may pass through"
        )
        demand(first == second, message, CompileError)


def _solver(name: str, function: Any, matrix: Any, /, *args: Any, **options: Any) -> Any:
    if name in ("splu", "factorized"):
        named = dict(zip(("permc_spec", "diag_pivot_thresh", "relax", "panel_size", "options"), args))
        factors = solves.Factors.of(entries_of(matrix), named | options)
        return factors if name == "splu" else factors.solve
    b = args[0] if args else options.get("b")
    if name == "spsolve" and isinstance(b, Tracer) and b.ndim == 1 and not current().differentiating:
        given = _real(((matrix, *args), options))
        with _attend([x for x in [pairing_of(given[0][0])] if x]):
            return current().language.call_library(function, *given, shapes=[b.extents])
    if not current().differentiating or is_sparse(b) or isinstance(b, Opaque):
        return NotImplemented
    if name == "spsolve":
        return _given(solves.spsolve, entries_of(matrix), *args, **options)
    if name not in (*_ITERATIVE, *_FROM_RESULT) or options.get("shift") or options.get("overwrite_A"):
        return NotImplemented
    own, result = entries_of(matrix), _library(name, function, (matrix, *args), options)
    if name in _FROM_RESULT:
        made = _attempt(_FROM_RESULT[name], result, own, *args, **options)
        return result if made is None else made
    return solves.iterated(name, result, own, b, options.get("rtol", 1e-5))


def _library(name: str, function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    return _perform(
        name, lambda *given, **named: library_functions.call(function, given, named), args, options
    )


def _shape_of_sums(value: Opaque) -> Any:
    """The axis that was summed has length 1, which `squeeze` and broadcasting must know."""
    maker, shape = value.value.op, value.sample.shape
    is_sum = maker and maker.name == "call" and maker.attrs["callee"].name.endswith((".sum", ".mean"))
    return [tuple(1 if n == 1 else None for n in shape)] if is_sum and shape.count(1) == 1 else None


def _converted(function: Any, value: Any, /, *args: Any, **options: Any) -> Any:
    model = model_of(value)
    shapes = _shape_of_sums(value) if model is None else [model.extents]
    shapes = None if function in (np.ravel, np.squeeze) or "ndmin" in options else shapes
    with contextlib.nullcontext() if model is None else modelled():
        result = current().language.call_library(function, [value, *args], options, shapes=shapes)
    if isinstance(result, Tracer) and model is not None:
        return _with_model(result, common.call(function, model, *args, **options))
    return result


def call_on_dense(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if any(function is x for x in _KEEPING_ELEMENTS) and args and is_dense_matrix(args[0]):
        return _converted(function, *args, **options)
    return _on_dense(lambda: library_functions.call(function, args, options), function, *args, **options)


def call(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if isinstance(factors := getattr(function, "__self__", None), sp.linalg.SuperLU):
        return solves.solve_with(surroundings().guards.constant(factors), *args, **options)
    name, first = getattr(function, "__name__", ""), args[0] if args else None
    if function is abs:
        return operate("abs", *args)
    if function is np.sum and is_sparse(first):
        return _method(first, "sum", *args[1:], **options)
    path = libraries.public_path(function) or ""
    if not path.startswith("scipy.sparse") or name.startswith("is"):
        return NotImplemented
    if path.startswith("scipy.sparse.linalg") and not args and is_sparse(options.get("A")):
        return call(function, (options["A"],), {key: x for key, x in options.items() if key != "A"})
    if path.startswith("scipy.sparse.linalg") and is_sparse(first) and not _is_flat(first):
        with contextlib.suppress(Uncovered):
            if (result := _solver(name, function, *args, **options)) is not NotImplemented:
                return result
    is_elsewhere = path != f"scipy.sparse.{name}" and name not in (
        *_LEAVING_ALONE,
        "laplacian",
        "matrix_power",
    )
    return _library("" if is_elsewhere else name, function, args, options)
