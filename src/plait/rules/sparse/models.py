"""What each of SciPy's operations makes of the entries of its operands.

A model is called after the operation itself, so it may assume that the arguments are valid.
It takes the result first.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from plait.capture.core import object_rules
from plait.capture.core import operands as ops
from plait.capture.core.errors import CompileError
from plait.capture.core.trace import current
from plait.capture.core.tracers import Opaque, Symbolic, Tracer
from plait.capture.numpy.composing import counting, demand, traced
from plait.capture.python.sparse_entry import is_dense_matrix
from plait.rules.common import call
from plait.rules.sparse import patterns
from plait.rules.sparse.entries import Entries, as_long_as, labelled, later, positions, summed
from plait.rules.sparse.pairing import entries_of, pairing_of
from plait.rules.twins import Uncovered

FORMATS = ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")
_AT_A_POLE = "a sparse matrix has no derivative where an entry of zero is divided by zero or inverted"
_STORAGE_OPTIONS = ("format", "dtype")


def is_sparse(value: Any) -> bool:
    return sp.issparse(object_rules.example_of(value))


def is_matrix_class(value: Any) -> bool:
    return isinstance(object_rules.example_of(value), sp.spmatrix)


def _entries(x: Any) -> Entries:
    if is_sparse(x) and object_rules.example_of(x).ndim == 2:
        return entries_of(x)
    return Entries.dense(_dense(x))


def _dense(x: Any) -> Any:
    if is_dense_matrix(x):
        return call(np.array, x)
    if isinstance(x, Symbolic) and not isinstance(x, Tracer):
        raise Uncovered
    return traced(call(np.asarray, x) if type(x) is list else x)


def _array(x: Any) -> Any:
    return _entries(x).array() if is_sparse(x) else _dense(x)


def _shape(result: Any, shape: Any) -> Any:
    if type(shape) in (tuple, list):
        return tuple(call(int, n) for n in shape)
    return current().language.call_library(getattr, [result, "shape"], {}, name=f"{result.name}.shape")


def _moved(function: Any, result: Any, numbers: Any, /, *args: Any, **options: Any) -> Any:
    """For a function that only moves the numbers of its first argument. It is run on their labels."""
    pool: list[Any] = []
    if any(isinstance(x, type | np.dtype) for x in args):  # it would round the labels
        raise Uncovered

    def label(x: Any) -> Any:
        if x is None or type(x) in (tuple, list):
            return x and type(x)(map(label, x))
        first = 1 + sum(values.shape[0] for values in pool)
        if not is_sparse(x):
            pool.append((array := _dense(x)).ravel())
            return (counting(pool[-1].extents) + first).astype(float).reshape(array.shape)[()]
        pool.append((own := _entries(x)).values)
        kind = sp.csr_matrix if is_matrix_class(x) else sp.csr_array
        return {
            "class": kind,
            "first": first,
            "starts": own.starts,
            "columns": own.columns,
            "shape": own.shape,
        }

    given = (label(numbers), *args), {k: x for k, x in options.items() if k not in _STORAGE_OPTIONS}
    run, values = functools.partial(patterns.moved, function), np.concatenate(pool)
    run.__name__ = function.__name__  # type: ignore[attr-defined]
    if is_sparse(result):
        rows, columns, labels, *shape = later(run, *given, False, like=(*positions(3), 1, 1))
        return Entries.of(
            rows, columns, labelled(values, labels), _shape(result, options.get("shape") or shape)
        )
    rank = result.sample.ndim if isinstance(result, Opaque) else result.ndim
    return labelled(values, later(run, *given, True, like=np.zeros((1,) * rank, np.int64)))


def _moving(function: Any) -> Callable[..., Any]:
    return functools.partial(_moved, function)


def _diagonals(function: Any) -> Callable[..., Any]:
    def model(result: Any, diagonals: Any, *args: Any, **options: Any) -> Any:
        if args or options.keys() - set(_STORAGE_OPTIONS) or type(diagonals) in (tuple, list):
            return _moved(function, result, diagonals, *args[:2], **options)
        return Entries.diagonal(_dense(diagonals).flatten())

    return model


def stored_by(result: Any, given: Any) -> Any:
    """The `data` of a matrix that a constructor has made, where that is just what it was given."""
    if type(given) is not tuple or len(given) != {"coo": 2, "csr": 3, "csc": 3}.get(result.sample.format):
        return None
    return (
        _dense(given[0]).astype(result.sample.dtype) if type(given[1]) is tuple or len(given) == 3 else None
    )


def _constructed(result: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = False) -> Entries:
    format = result.sample.format
    if type(arg1) is not tuple:
        return _entries(arg1)
    if format == "dia":
        return _moved(_banded, result, arg1[0], arg1[1], shape=shape)
    values = traced(_dense(arg1[0]), result.sample.dtype)
    if values.ndim != 1:
        raise Uncovered
    if len(arg1) == 2:
        rows, columns = arg1[1] if type(arg1[1]) in (tuple, list) else (arg1[1][0], arg1[1][1])
        return Entries.of(_dense(rows), _dense(columns), values, _shape(result, shape))
    minor, starts = _dense(arg1[1]), _dense(arg1[2]).astype(np.int64)
    major = np.repeat(traced(call(np.arange, starts.shape[0] - 1)), starts[1:] - starts[:-1])
    minor, values = minor[: major.shape[0]], values[: major.shape[0]]
    rows, columns = (minor, major) if format == "csc" else (major, minor)
    return Entries.of(rows, columns, values, _shape(result, shape))


def _banded(data: Any, offsets: Any, shape: Any) -> Any:
    return sp.dia_array((data, offsets), shape=shape)


def _same(result: Any, a: Any, *args: Any, **options: Any) -> Entries:
    return _entries(a)


def _on_values(function: Callable[..., Any]) -> Callable[..., Entries]:
    def model(result: Any, a: Any, *args: Any) -> Entries:
        own = _entries(a)
        return own.holding(function(own.values, *map(_dense, args)))

    return model


def _sum(sign: int) -> Callable[..., Any]:
    def model(result: Any, a: Any, b: Any) -> Any:
        if not is_sparse(result):
            return _array(a) + sign * _array(b)
        if not (is_sparse(a) and is_sparse(b)):  # SciPy takes a number only if it is zero
            if isinstance(b if is_sparse(a) else a, Tracer):
                raise Uncovered
            own = _entries(a if is_sparse(a) else b)
            return own if is_sparse(a) else own.holding(sign * own.values)
        left, right = (x.holding(traced(x.values, result.sample.dtype)) for x in map(_entries, (a, b)))
        return left.plus(right.holding(sign * right.values))

    return model


def _scaled(operation: Any, result: Any, a: Any, b: Any) -> Entries:
    own, factor = _entries(a), _dense(b)
    if not is_sparse(result):
        raise Uncovered
    if factor.ndim:
        factor = np.atleast_2d(factor)
        for have, wanted in zip(factor.shape, own.shape):
            message = "a sparse matrix has no derivative where it is broadcast"
            demand((have == 1) | (have == wanted), message, CompileError)
        factor = np.broadcast_to(factor, own.shape)[own.rows, own.columns]
    return own.holding(operation(own.values, factor))


def _multiply(result: Any, a: Any, b: Any) -> Entries:
    if not (is_sparse(a) and is_sparse(b)):
        return _scaled(operator.mul, result, *((a, b) if is_sparse(a) else (b, a)))
    left, right = _entries(a), _entries(b)
    is_alike = (left.shape[0] == right.shape[0]) & (left.shape[1] == right.shape[1])
    demand(is_alike, "a sparse matrix has no derivative where it is broadcast", CompileError)
    return left.overlap(right)


def _matmul(result: Any, a: Any, b: Any) -> Entries:
    if ops.is_scalar(a) or ops.is_scalar(b):
        return _multiply(result, a, b)
    if not (is_sparse(a) and is_sparse(b)):
        raise Uncovered
    return _entries(a).product(_entries(b))


def _star(result: Any, a: Any, b: Any) -> Entries:
    return (_matmul if is_matrix_class(a if is_sparse(a) else b) else _multiply)(result, a, b)


def _quotient(values: Any, divisors: Any) -> Any:
    demand((values != 0) | (divisors != 0), _AT_A_POLE, CompileError)
    return values / divisors


def _raised(values: Any, n: Any) -> Any:
    demand((values != 0) | (np.real(n) > 0), _AT_A_POLE, CompileError)
    return values**n


def _divide(result: Any, a: Any, b: Any) -> Entries:
    return _scaled(_quotient, result, a, b)


def _power(result: Any, a: Any, n: Any) -> Entries:
    return _matrix_power(a, n) if is_matrix_class(a) else _on_values(_raised)(result, a, n)


def _matrix_power(a: Any, n: Any) -> Entries:
    if type(n) is not int or n < 1:
        raise Uncovered
    return functools.reduce(Entries.product, [_entries(a)] * n)


def _total(result: Any, a: Any, axis: Any = None) -> Any:
    own = _entries(a)
    if axis is None:
        return own.values.sum()
    if type(axis) is not int:
        raise Uncovered
    totals = summed(own.values, own.rows if axis % 2 else own.columns, own.shape[1 - axis % 2])
    return np.expand_dims(totals, axis) if is_matrix_class(a) else totals


def _mean(result: Any, a: Any, axis: Any = None) -> Any:
    shape = _entries(a).shape
    return _total(result, a, axis) / (shape[0] * shape[1] if axis is None else shape[axis])


def _kronsum(result: Any, A: Any, B: Any, format: Any = None) -> Entries:
    left, right = _entries(A), _entries(B)
    eyes = [Entries.diagonal(call(np.ones, x.shape[0], result.sample.dtype)) for x in (left, right)]
    return eyes[1].kron(left).plus(right.kron(eyes[0]))


def _method(name: str) -> Callable[..., Any]:
    def method(matrix: Any, *args: Any, **options: Any) -> Any:
        return getattr(matrix, name)(*args, **options)

    return _moving(method)


def _transposed(result: Any, a: Any, axes: Any = None, copy: Any = False) -> Entries:
    return _entries(a).transposed()


def _item(result: Any, a: Any, key: Any) -> Any:
    if (pairing := pairing_of(a)) and pairing.holds and pairing.journal:
        return pairing.journalled().item(result, key)
    return _moved(operator.getitem, result, a, key)


def operand(x: Any) -> Any:
    """Entries, an array or a number."""
    return _entries(x) if is_sparse(x) else x if ops.is_scalar(x) else _dense(x)


def _adjoint(result: Any, a: Any) -> Entries:
    own = _entries(a)
    return own.holding(np.conj(own.values)).transposed()


def _norm(result: Any, x: Any, ord: Any = None) -> Any:
    if ord not in (None, "fro"):
        raise Uncovered
    return np.linalg.norm(_entries(x).values)


def _laplacian(result: Any, csgraph: Any, normed: Any = False, *, use_out_degree: Any = False) -> Entries:
    if not is_sparse(result) or {type(normed), type(use_out_degree)} != {bool}:
        raise Uncovered
    own = _entries(csgraph)
    weights = np.where(own.rows == own.columns, 0, own.values)
    degrees = summed(weights, own.rows if use_out_degree else own.columns, own.shape[0])
    if normed:
        demand(degrees != 0, "a normed Laplacian has no derivative at an isolated node", CompileError)
        scales = degrees**-0.5
        weights, degrees = weights * scales[own.rows] * scales[own.columns], np.ones_like(degrees)
    return own.holding(-weights).plus(Entries.diagonal(degrees))


def stored_values(own: Entries, rows: Any, columns: Any) -> Any:
    places = later(patterns.among, (rows, columns), (own.rows, own.columns), own.shape, like=positions()[0])
    return labelled(own.values, as_long_as(rows, places))


FRESH: dict[str, Callable[..., Any]] = {
    "add": _sum(1),
    "sub": _sum(-1),
    "mul": _star,
    "truediv": _divide,
    "pow": _power,
    "neg": _on_values(operator.neg),
    "abs": _on_values(np.abs),
    "power": _on_values(_raised),
    "multiply": _multiply,
    "getitem": _item,
    "getH": _adjoint,
    "matrix_power": lambda result, A, power: _matrix_power(A, power),
    "copy": _same,
    "sum": _total,
    "mean": _mean,
    "kron": lambda result, A, B, format=None: _entries(A).kron(_entries(B)),
    "kronsum": _kronsum,
    "norm": _norm,
    "laplacian": _laplacian,
    **dict.fromkeys(("matmul", "dot"), _matmul),
    **dict.fromkeys(("toarray", "todense"), lambda result, a: _array(a)),
    **{name: _method(name) for name in ("diagonal", "getcol")},
    "getrow": _moving(lambda matrix, i: matrix[[i], :]),
    "trace": lambda result, a, offset=0: _method("diagonal")(traced([0]), a, offset).sum(),
    **{name: _diagonals(getattr(sp, name)) for name in ("diags", "diags_array")},
    **{name: _moving(getattr(sp, name)) for name in ("triu", "tril", "hstack", "vstack", "block_diag")},
    **{name: _on_values(getattr(np, name)) for name in ("sqrt", "sin", "tanh", "expm1", "log1p")},
}
"""By the names of operators, methods and functions. Their results share no memory with their operands."""
SHARING: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("astype", "asformat", "asfptype", *(f"to{x}" for x in FORMATS)), _same),
    **dict.fromkeys(("conj", "conjugate"), lambda result, a, copy=True: _on_values(np.conj)(result, a)),
    **{f"{x}_{kind}": _constructed for x in FORMATS for kind in ("matrix", "array")},
    **{name: _moving(getattr(sp, name)) for name in ("spdiags", "bmat", "block_array")},
    **{name: _on_values(getattr(np, name)) for name in ("real", "imag")},
    "transpose": _transposed,
    "reshape": _method("reshape"),
}
