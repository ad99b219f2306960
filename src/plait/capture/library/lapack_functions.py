"""Linear algebra on one matrix in a loop, by direct calls of the routines that the library itself would call.

The results have the library's bits, so this changes nothing but the time. The library is given the call if an
operand is large, empty or not finite, if the shapes do not match, or if a routine fails.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from plait.capture.core import layouts, libraries, table
from plait.capture.core import operands as ops
from plait.capture.core.outside import surroundings
from plait.capture.core.table import NotNative
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Array, integer, new_array
from plait.capture.library import lapack
from plait.capture.library.direct_calls import call_directly
from plait.capture.library.lapack import Work
from plait.capture.numpy import scipy_matrices, second_opinions
from plait.capture.numpy.composing import clamped, traced
from plait.capture.numpy.scipy_matrices import pair, switch, transposition
from plait.capture.numpy.small_matrices import both, operand
from plait.capture.numpy.ufuncs import apply, where
from plait.ir import maps, sizes
from plait.ir.dtypes import BOOL, COMPLEX128, FLOAT64, DType
from plait.ir.graph import Type, Value, constant_of, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size
from plait.runtime import systems

_MOST_ELEMENTS = 64 * 64  # beyond which little is gained, and a routine may start threads of its own
_OTHER_LIMITS = {"solve_banded": 2**16} | dict.fromkeys("eigh eigvalsh svd pinv lstsq".split(), 512)  # noqa: SIM905
_MOST_COPIES = 4  # each takes several times as long to compile as a library call
_ROOM = Work.AND_LENGTH
_FUNCTIONS: dict[Any, Callable[..., Any]] = {}
_EIGH, _SVD, _QR = (type(f(np.empty((0, 0)))) for f in (np.linalg.eigh, np.linalg.svd, np.linalg.qr))
_SLOGDET = type(np.linalg.slogdet(np.empty((0, 0))))


class _Copies(Counter[Any]):
    """How often each call has been captured in one loop's body, as by an inner loop that is unrolled."""


def _replaces(original: Any) -> Callable[[table.Implementation], table.Implementation]:
    return lambda function: _FUNCTIONS.setdefault(original, function)  # type: ignore[return-value]


@functools.cache
def _rounds_as_numpy() -> bool:
    """NumPy may have another LAPACK than SciPy, which could also choose other signs."""
    theirs = scipy.linalg.lapack
    for a in (np.random.default_rng(0).normal(size=(n, n)) for n in (5, 28)):
        pairs = [
            (np.linalg.eigh(a)[1], theirs.dsyevd(a, lower=True)[1]),
            (np.linalg.svd(a)[0], theirs.dgesdd(a)[0]),
            (np.linalg.solve(a, a.T), theirs.dgesv(a, a.T)[2]),
        ]
        if not all(np.array_equal(*x) for x in pairs):
            return False
    return True


class _Call:
    """`adapter(*operands)` is the library's own call, and gives results of these shapes."""

    def __init__(
        self, original: Any, adapter: Callable[..., Any], operands: Sequence[Array], *shapes: Shape
    ) -> None:
        b, is_numpys = builder(), libraries.package_of(original) == "numpy"
        most = _OTHER_LIMITS.get(original.__name__, _MOST_ELEMENTS)
        counts = [sizes.product(x) for x in (*(x.extents for x in operands), *shapes)]
        is_large = any(sizes.estimate(x) > max(most, _MOST_ELEMENTS) for x in counts)
        if is_large or (is_numpys and not _rounds_as_numpy()):
            raise NotNative
        warning = None if is_numpys else scipy.linalg.LinAlgWarning
        self._opinion = second_opinions.of_one_matrix(original, adapter, operands, shapes, warning)
        self._name, self._applies, self._is_fine = libraries.public_name(original), *[b.constant(True)] * 2
        self.is_complex = any(x.dtype.kind == "c" for x in operands)
        widest = COMPLEX128 if self.is_complex else FLOAT64
        self.dtype: DType = widest if is_numpys else self._opinion.results[0].dtype
        for count in counts:
            self.needs(ops.between(count, 1, most))

    def needs(self, condition: Value) -> None:
        self._applies = both(self._applies, condition)

    def needs_equal(self, first: Size, *others: Size) -> None:
        for other in others:
            self.needs(builder().compare("equal", first, other))

    def lapack(self, routine: str, *arguments: Any) -> list[Any]:
        """Arrays go in and come out as the routine sees them."""
        given = (x.T.value if isinstance(x, Array) else x for x in arguments)
        given = (x[::-1] if isinstance(x, tuple) else x for x in given)
        arrays, has_succeeded = lapack.call(self._name, routine, self.dtype, *given)
        self._is_fine = apply("bitwise_and", self._is_fine, has_succeeded)
        return [new_array(x).T for x in arrays]

    def results(self, compute: Callable[[], Sequence[Any]]) -> list[Any]:
        def attempt() -> Value:
            for result, part in zip(self._opinion.results, compute(), strict=True):
                result.assign(ops.with_extents(ops.value_of(part, result.dtype), result.extents))
            return self._is_fine

        for x in self._opinion.operands:
            if x.dtype.kind in "fc":
                self.needs(ops.value_of(np.isfinite(traced(x)).all(), BOOL))
        return self._opinion.after(self._applies, attempt)


def _matrix(x: Any) -> tuple[Any, Size, Size]:
    if (array := operand(x)).ndim != 2:
        raise NotNative
    return array, *array.extents  # type: ignore[return-value]


def _sides(x: Any) -> tuple[Any, Size, Size]:
    """With their length and their number."""
    array = operand(x, least_rank=1)
    return (array, array.extents[0], 1) if array.ndim == 1 else _matrix(array)


def _cut(x: Any, *extents: Size) -> Any:
    """Its first elements along each axis."""
    return new_array(ops.with_extents(x.value, extents))


def _padded(x: Any, axis: int, extent: Size) -> Any:
    """Cut, or filled up with zeros."""
    shape = [*x.extents[:axis], sizes.maximum(extent - x.extents[axis], 0), *x.extents[axis + 1 :]]
    longer = np.concatenate([x, new_array(builder().full(tuple(shape), 0, x.dtype))], axis)
    return _cut(longer, *shape[:axis], extent, *shape[axis + 1 :])


def _number(x: Any) -> Array:
    if not ops.is_scalar(x) or ops.dtype_of(x).kind not in "if":
        raise NotNative
    return traced(x, FLOAT64)


def _hermitian(original: Any, a: Any, side: Any, job: str) -> list[Any]:
    if not isinstance(side, str) or side.upper() not in ("L", "U"):
        raise NotNative
    a, m, n = _matrix(a)
    call = _Call(original, lambda a: original(a, side), [a], (n,), *[(n, n)] * (job == "V"))
    call.needs_equal(m, n)

    def compute() -> list[Any]:
        routine, rooms = ("heevd", [_ROOM] * 3) if call.is_complex else ("syevd", [_ROOM] * 2)
        vectors, values = call.lapack(routine, job, side.upper(), n, a, n, (n,), *rooms)
        return [values, vectors] if job == "V" else [values]

    return call.results(compute)


@_replaces(np.linalg.eigh)
def eigh(a: Any, UPLO: Any = "L") -> Any:
    return _EIGH(*_hermitian(np.linalg.eigh, a, UPLO, "V"))


@_replaces(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    return _hermitian(np.linalg.eigvalsh, a, UPLO, "N")[0]


def _decomposed(call: _Call, a: Any, job: str) -> list[Any]:
    m, n = a.extents
    k = sizes.minimum(m, n)
    left, right = {"A": (m, n), "S": (k, k), "N": (1, 1)}[job]
    reals = [(k * (5 * k + 2 * sizes.maximum(m, n) + 7),)] * call.is_complex
    _, s, u, vh, *_ = call.lapack(
        "gesdd", job, m, n, a, m, (k,), (m, left), m, (right, n), right, _ROOM, *reals, (8 * k,)
    )
    return [s] if job == "N" else [u, s, vh]


@_replaces(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    (a, m, n), is_full, has_vectors = _matrix(a), switch(full_matrices), switch(compute_uv)
    if switch(hermitian):
        raise NotNative
    k = sizes.minimum(m, n)
    shapes = [(m, m if is_full else k), (k,), (n if is_full else k, n)] if has_vectors else [(k,)]
    adapter = functools.partial(np.linalg.svd, full_matrices=is_full, compute_uv=has_vectors)
    call = _Call(np.linalg.svd, adapter, [a], *shapes)
    found = call.results(lambda: _decomposed(call, a, "N" if not has_vectors else "A" if is_full else "S"))
    return _SVD(*found) if has_vectors else found[0]


@_replaces(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


@_replaces(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None) -> Any:
    (a, m, n), cutoff = _matrix(a), _number(1e-15 if rcond is None else rcond)
    if a.dtype != FLOAT64:
        raise NotNative
    call, k = _Call(np.linalg.pinv, np.linalg.pinv, [a, cutoff], (n, m)), sizes.minimum(m, n)
    call.needs(builder().compare("less", 1, k))  # NumPy multiplies vectors by other routines

    def compute() -> list[Any]:
        u, s, vh = _decomposed(call, a, "S")
        scaled = u * where(s > cutoff * s.max(initial=-np.inf), 1 / s, 0)
        one, zero = map(builder().constant, (1.0, 0.0))
        # NumPy's operands lie by columns and its product by rows.
        *_, product = call.lapack("gemm", "T", "T", m, n, k, one, scaled.T, k, vh.T, n, zero, (m, n), m)
        return [product.T]

    return call.results(compute)[0]


@_replaces(np.linalg.qr)
def qr(a: Any, mode: Any = "reduced") -> Any:
    if not isinstance(mode, str) or mode not in ("reduced", "complete", "r"):
        raise NotNative
    a, m, n = _matrix(a)
    k = sizes.minimum(m, n)
    inner = m if mode == "complete" else k
    call = _Call(
        np.linalg.qr,
        functools.partial(np.linalg.qr, mode=mode),
        [a],
        *[(m, inner)] * (mode != "r"),
        (inner, n),
    )

    def compute() -> list[Any]:
        packed, factors = call.lapack("geqrf", m, n, a, m, (k,), _ROOM)
        r = np.triu(_cut(packed, inner, n))
        if mode == "r":
            return [r]
        routine = "ungqr" if call.is_complex else "orgqr"
        return [call.lapack(routine, m, inner, k, _padded(packed, 1, inner), m, factors, _ROOM)[0], r]

    found = call.results(compute)
    return found[0] if mode == "r" else _QR(*found)


def _sums_of_squares(x: Any, start: Size) -> Any:
    """Of each column from this row on, in NumPy's order."""
    b, (height, width) = builder(), x.extents
    columns = x.value

    def add(i: Value, totals: list[Value]) -> list[Value]:
        row = traced(new_array(b.view(columns, map=maps.row(columns.shape, start + i.size))))
        squares = row.real * row.real + row.imag * row.imag if x.dtype.kind == "c" else row * row
        return [apply("add", totals[0], squares.value)]

    return new_array(b.loop(height - start, [b.full((width,), 0, FLOAT64)], add)[0])


@_replaces(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    (a, m, n), (b, length, count) = _matrix(a), _sides(b)
    k, longest = sizes.minimum(m, n), sizes.maximum(m, n)
    cutoff = _number(np.finfo(FLOAT64).eps * integer(longest) if rcond is None else rcond)

    def with_all_residuals(a: Any, b: Any, cutoff: Any) -> Any:
        x, residuals, rank, s = np.linalg.lstsq(a, b, cutoff[()])
        return x, np.resize(residuals, b.shape[1:] or 1), rank, s

    shape = (n, *b.extents[1:])
    call = _Call(np.linalg.lstsq, with_all_residuals, [a, b, cutoff], shape, (count,), (), (k,))
    call.needs_equal(m, length)

    def compute() -> list[Any]:
        rooms, sides = (
            [Work.ALONE] * (1 + call.is_complex),
            _padded(b if b.ndim == 2 else b[:, None], 0, longest),
        )
        _, x, s, rank = call.lapack(
            "gelsd", m, n, count, a, m, sides, longest, (k,), cutoff, (), _ROOM, *rooms
        )
        return [_cut(x if b.ndim == 2 else x[:, 0], *shape), _sums_of_squares(x, n), rank, s]

    x, residuals, rank, s = call.results(compute)
    has_residuals = apply("bitwise_and", ops.value_of(rank == a.shape[1]), builder().compare("less", n, m))
    kept = size_of(apply("where", has_residuals, builder().size(count), 0))
    return x, _cut(residuals, clamped(kept, 0, count)), rank, s


def _solver(
    original: Any, adapter: Callable[..., Any], a: Any, b: Any, *others: Array
) -> tuple[_Call, Any, Any, Size, Size]:
    """With the two operands, the order of the matrix and the number of right-hand sides."""
    (a, m, n), (b, length, count) = _matrix(a), _sides(b)
    call = _Call(original, adapter, [a, b, *others], b.extents)
    call.needs_equal(n, m, length)
    return call, a, b, n, count


@_replaces(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    call, a, b, n, count = _solver(np.linalg.solve, np.linalg.solve, a, b)
    return call.results(lambda: call.lapack("gesv", n, count, a, n, (n,), b, n)[-1:])[0]


@_replaces(np.linalg.inv)
def inv(a: Any) -> Any:
    b, (a, m, n) = builder(), _matrix(a)
    call = _Call(np.linalg.inv, np.linalg.inv, [a], (n, n))
    call.needs_equal(m, n)
    identity = new_array(apply("equal", b.iota((n, n), 0), b.iota((n, n), 1)))
    return call.results(lambda: call.lapack("gesv", n, n, a, n, (n,), identity, n)[-1:])[0]


def _as_in_c(name: str, x: Value) -> Value:
    """Plait's own function could round differently."""
    return call_directly(name, systems.HOST.address_of(name), [x], Value(Type(FLOAT64)))


def _determinant(original: Any, a: Any, finish: Callable[[Value, Value], list[Value]], count: int) -> Any:
    b, (a, m, n) = builder(), _matrix(a)
    if a.dtype.kind == "c":
        raise NotNative
    call = _Call(original, original, [a], *[()] * count)
    call.needs_equal(m, n)

    def compute() -> list[Any]:
        factors, pivots = (x.value for x in call.lapack("getrf", n, n, a, n, (n,)))

        def add(k: Value, carries: list[Value]) -> list[Value]:
            (sign, total), pivot = carries, b.view(factors, map=IndexMap((), (k.size, k.size)))
            row = b.cast(b.view(pivots, map=IndexMap((), (k.size,))), k.dtype)
            flips = apply("not_equal", apply("less", pivot, 0), apply("not_equal", row, b.size(k.size + 1)))
            sign = apply("where", flips, apply("negative", sign), sign)
            return [sign, apply("add", total, _as_in_c("log", apply("absolute", pivot)))]

        return [*map(new_array, finish(*b.loop(n, [b.constant(1.0), b.constant(0.0)], add)))]

    return call.results(compute)


@_replaces(np.linalg.det)
def det(a: Any) -> Any:
    return _determinant(np.linalg.det, a, lambda x, y: [apply("multiply", x, _as_in_c("exp", y))], 1)[0]


@_replaces(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    return _SLOGDET(*_determinant(np.linalg.slogdet, a, lambda *both: [*both], 2))


def _cholesky(original: Any, adapter: Callable[..., Any], a: Any, is_lower: bool, has_rest: bool) -> Any:
    a, m, n = _matrix(a)
    call = _Call(original, adapter, [a], a.extents)
    call.needs_equal(m, n)

    def compute() -> list[Any]:
        (factor,) = call.lapack("potrf", "UL"[is_lower], n, a, n)
        return [factor if has_rest else np.tril(factor) if is_lower else np.triu(factor)]

    return call.results(compute)[0]


@_replaces(np.linalg.cholesky)
def numpy_cholesky(a: Any, /, *, upper: Any = False) -> Any:
    adapter = functools.partial(np.linalg.cholesky, upper=switch(upper))
    return _cholesky(np.linalg.cholesky, adapter, a, not upper, has_rest=False)


@_replaces(scipy.linalg.cholesky)
def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    adapter = functools.partial(scipy.linalg.cholesky, lower=switch(lower), check_finite=switch(check_finite))
    return _cholesky(scipy.linalg.cholesky, adapter, a, bool(lower), has_rest=False)


@_replaces(scipy.linalg.cho_factor)
def cho_factor(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    is_lower, checks = switch(lower), switch(check_finite)

    def adapter(a: Any) -> Any:
        return scipy.linalg.cho_factor(a, is_lower, check_finite=checks)[0]

    has_rest = scipy_matrices.leaves_the_rest(lower)
    return _cholesky(scipy.linalg.cho_factor, adapter, a, is_lower, has_rest), lower


@_replaces(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    (c, lower), checks = scipy_matrices.factor_and_side(c_and_lower), switch(check_finite)

    def adapter(c: Any, b: Any, lower: Any) -> Any:
        return scipy.linalg.cho_solve((c, bool(lower)), b, check_finite=checks)

    call, c, b, n, count = _solver(scipy.linalg.cho_solve, adapter, c, b, lower)
    side = apply("where", lower.value, ord("L"), builder().size(ord("U")))
    return call.results(lambda: call.lapack("potrs", side, n, count, c, n, b, n)[-1:])[0]


@_replaces(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    how, is_lower, is_unit, checks = transposition(trans), *map(switch, (lower, unit_diagonal, check_finite))

    def adapter(a: Any, b: Any) -> Any:
        return scipy.linalg.solve_triangular(a, b, how, is_lower, is_unit, check_finite=checks)

    call, a, b, n, count = _solver(scipy.linalg.solve_triangular, adapter, a, b)
    if how == "C" or constant_of(layouts.is_dense(a.T)):
        matrix, options = a, ("UL"[is_lower], how)
    elif constant_of(layouts.is_dense(a)):  # SciPy then saves a copy, which changes the rounding
        matrix, options = a.T, ("LU"[is_lower], "TN"[how == "T"])
    else:
        raise NotNative
    return call.results(
        lambda: call.lapack("trtrs", *options, "NU"[is_unit], n, count, matrix, n, b, n)[-1:]
    )[0]


@_replaces(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    a, m, n = _matrix(a)
    adapter, k = (
        functools.partial(scipy.linalg.lu_factor, check_finite=switch(check_finite)),
        sizes.minimum(m, n),
    )
    call = _Call(scipy.linalg.lu_factor, adapter, [a], (m, n), (k,))

    def compute() -> list[Any]:
        factors, pivots = call.lapack("getrf", m, n, a, m, (k,))
        return [factors, pivots - 1]

    return tuple(call.results(compute))


@_replaces(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    (lu, given), how, checks = pair(lu_and_piv), transposition(trans), switch(check_finite)
    pivots: Any = operand(given, least_rank=1)
    if isinstance(trans, str) or pivots.ndim != 1 or pivots.dtype.char not in "il":
        raise NotNative

    def adapter(lu: Any, b: Any, pivots: Any) -> Any:
        return scipy.linalg.lu_solve((lu, pivots.copy()), b, trans, check_finite=checks)

    call, lu, b, n, count = _solver(scipy.linalg.lu_solve, adapter, lu, b, pivots)
    call.needs_equal(n, pivots.extents[0])
    call.needs(ops.value_of(((pivots >= 0) & (pivots < lu.shape[0])).all()))
    return call.results(lambda: call.lapack("getrs", how, n, count, lu, n, pivots + 1, b, n)[-1:])[0]


@_replaces(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    (ab, bands, n), (b, length, count), checks = _matrix(ab), _sides(b), switch(check_finite)
    if any(type(x) is not int or x != 1 for x in pair(l_and_u)):
        raise NotNative
    adapter = functools.partial(scipy.linalg.solve_banded, (1, 1), check_finite=checks)
    call = _Call(scipy.linalg.solve_banded, adapter, [ab, b], b.extents)
    call.needs_equal(bands, 3)
    call.needs_equal(n, length)
    call.needs(builder().compare("less", 1, n))

    def compute() -> list[Any]:
        whole = _cut(ab, 3, n)
        return call.lapack("gtsv", n, count, whole[2, :-1], whole[1], whole[0, 1:], b, n)[-1:]

    return call.results(compute)[0]


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    replacement = next((x for original, x in _FUNCTIONS.items() if original is function), None)
    if replacement is None or surroundings().device:
        raise NotNative
    b, copies = builder(), current().part(_Copies)
    copies[key := (function, *b.location.chain(), b.loops_since(b.program)[-1])] += 1
    if copies[key] > _MOST_COPIES:
        raise NotNative
    return table.invoke(replacement, args, kwargs)
