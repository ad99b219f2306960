"""Replaces a library call by loops and by calls of a GPU's own libraries, so that its arrays stay there."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from plait.ir import dtypes, sizes
from plait.ir.dtypes import BOOL, FLOAT64, INT64, DType
from plait.ir.graph import INDEX, Value
from plait.ir.primitives import Callee
from plait.ir.sizes import Shape, Size
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Array, Expr, Memory, apply
from plait.loops.transforms import Illegal
from plait.runtime.gpu import numerics

_WORK_OF_AN_ELEMENT = 64
_LEAST_PIVOT = 1e-11  # beside the largest. Below it, rounding may decide whether LAPACK raises


def _arranged(array: Array, order: Sequence[int]) -> Array:
    shape, strides = (tuple(x[k] for k in order) for x in (array.shape, array.strides))
    return array._replace(shape=shape, strides=strides)


def _both(*conditions: Expr) -> Expr:
    return functools.reduce(functools.partial(apply, "bitwise_and"), conditions)


def _below(a: Size, b: Size) -> Expr:
    return apply("less", ex.size(a), ex.size(b))


def _filled(shape: Shape) -> list[Expr]:
    return [_below(0, x) for x in dict.fromkeys(shape) if not sizes.at_most(1, x)]


def _either(condition: Expr, a: Size, b: Size) -> Size:
    return ex.as_size(apply("where", condition, ex.size(a), ex.size(b)))


def _sorts_before(a: Expr, b: Expr) -> Expr:
    if not dtypes.is_inexact(a.dtype):
        return apply("less", a, b)
    return apply("invert", apply("bitwise_or", apply("less_equal", b, a), apply("isnan", a)))


class _Replacement:
    def __init__(self, call: s.Call) -> None:
        assert call.callee.routine is not None
        ((value, memory),), self.routine = call.outputs, call.callee.routine
        assert memory is not None
        self.call, self.made = (
            call,
            s.Allocate(memory, value.shape, "a library call returns it", lines=call.lines),
        )
        given = ((call.inputs[position], order) for position, order in self.routine.operands)
        self.operands = [_arranged(x, order) for x, order in given if isinstance(x, Array)]

    def scratch(self, dtype: DType, shape: Shape) -> s.Allocate:
        return s.Allocate(
            Memory(dtype, "work"), shape, "a library on the GPU needs it", lines=self.call.lines
        )

    def fill(self, array: Array, element: Callable[..., Expr]) -> s.Body:
        def store(index: Shape) -> list[s.Statement]:
            value = ex.cast(element(*index), array.memory.dtype)
            return [s.Store(array.at(*index), value, lines=self.call.lines)]

        return s.everywhere(array.shape, store)

    def launch(self, run: Callable[..., Sequence[object]], *arrays: Array) -> s.Launch:
        callee = Callee(self.call.callee.name, run, written=tuple(range(len(arrays))))
        return s.Launch((s.Call(callee, arrays, (), lines=self.call.lines),), 1, 1)

    def provided(self, conditions: Sequence[Expr], body: s.Body) -> s.Body:
        """Otherwise the host makes the call, and so gives the library's own result or exception."""
        if not conditions:
            return body
        value, own = self.call.outputs[0][0], Memory(self.made.memory.dtype, "scratch")
        copying = self.fill(self.made.array, ex.dense(own, value.shape).at)
        plain = replace(self.call, outputs=((Value(value.type), own),))
        return (s.If(_both(*conditions), body, (plain, *copying)),)

    def with_axes_last(self, array: Array) -> Array:
        axes = self.routine.axes
        return _arranged(array, [*(k for k in range(len(array.shape)) if k not in axes), *axes])

    def sort(self) -> s.Body:
        """A stable merge sort, in which each element of a merged run finds its source by bisection."""
        source, result = map(self.with_axes_last, (self.operands[0], self.made.array))
        kinds = [source.memory.dtype, *[INT64] * (self.routine.name == "argsort")]
        made, length = [self.scratch(x, (2, *source.shape)) for x in kinds], source.shape[-1]
        step, (width, side, go) = Value(INDEX, 0, 62), map(ex.new_variable, (INT64, INT64, BOOL))
        store = functools.partial(s.Store, lines=self.call.lines)

        def start(index: Shape) -> list[s.Statement]:
            return [
                store(x.array.at(0, *index), y) for x, y in zip(made, (source.at(*index), ex.size(index[-1])))
            ]

        def merge(index: Shape) -> list[s.Statement]:
            (*row, place), (low, high, probe, chosen) = index, (ex.new_variable(INT64) for _ in range(4))
            key = functools.partial(made[0].array.at, side.size, *row)
            first = ex.as_size(apply("bitwise_and", ex.size(place), ex.size(-2 * width.size)))
            middle, end = (sizes.minimum(first + k * width.size, length) for k in (1, 2))
            # `low` ends at the first element of the left run that is not among those before this place.
            is_past = _sorts_before(key(middle + place - probe.size - 1), key(probe.size))
            bounds = _either(is_past, low.size, probe.size + 1), _either(is_past, probe.size, high.size)
            halving = (
                s.assign(probe, ex.size((low.size + high.size) // 2)),
                s.Set((low, high), tuple(map(ex.size, bounds))),
            )
            widest = sizes.maximum(first, place - (end - middle)), sizes.minimum(place, middle)
            left, right = low.size, middle + place - low.size
            is_smaller = _sorts_before(*(key(sizes.minimum(x, length - 1)) for x in (right, left)))
            is_right = _both(_below(right, end), apply("bitwise_or", _below(middle - 1, left), is_smaller))
            searching = s.If(_below(low.size, high.size), halving)
            return [
                s.Set((low, high), tuple(map(ex.size, widest))),
                s.over(s.new_index(step.size + 1), searching, is_independent=False, carries=(low, high)),
                s.assign(chosen, ex.size(_either(is_right, right, left))),
                *(
                    store(x.array.at(1 - side.size, *index), x.array.at(side.size, *row, chosen.size))
                    for x in made
                ),
            ]

        state = width, side, go
        following = ex.size(2 * width.size), ex.size(1 - side.size), _below(2 * width.size, length)
        merging = *s.everywhere(source.shape, merge), s.Set(state, following)
        return (
            *made,
            *s.everywhere(source.shape, start),
            s.Set(state, (ex.size(1), ex.size(0), _below(1, length))),
            s.While(merging, index=step, carries=state, stop=None, go=go),
            *self.fill(result, functools.partial(made[-1].array.at, side.size)),
        )

    def fourier(self) -> s.Body:
        """Real data goes through the complex transform too."""
        (name, axes, length, norm, *_), dtype = (
            self.routine,
            np.result_type(self.made.memory.dtype, np.complex64),
        )
        source, result = map(self.with_axes_last, (self.operands[0], self.made.array))
        shape = (*result.shape[:-1], length or source.shape[-1]) if name == "rfft" else result.shape
        data, count = self.scratch(dtype, shape), sizes.product(shape[-len(axes) :])

        def padded(*index: Size) -> Expr:
            short = [k for k, extent in enumerate(source.shape) if not sizes.at_most(shape[k], extent)]
            inside = (sizes.minimum(x, source.shape[k] - 1) if k in short else x for k, x in enumerate(index))
            value, exists = (
                ex.cast(source.at(*inside), dtype),
                [_below(index[k], source.shape[k]) for k in short],
            )
            return apply("where", _both(*exists), value, ex.constant(0, dtype)) if short else value

        def symmetric(*index: Size) -> Expr:
            is_given, first = _below(index[-1], shape[-1] // 2 + 1), len(index) - len(axes)
            mirrored = (_either(_below(0, x), n - x, 0) for x, n in zip(index[first:], shape[first:]))
            value = padded(*index[:first], *(_either(is_given, *x) for x in zip(index[first:], mirrored)))
            return apply("where", is_given, value, apply("conjugate", value))

        def scaled(*index: Size) -> Expr:
            divisor, value = ex.cast(ex.size(count), FLOAT64), data.array.at(*index)
            parts = [apply(x, value) for x in ("real", "imag")[: 1 + (name != "irfft")]]
            if norm == "ortho" or (norm == "backward") == name.startswith("i"):
                divisor = apply("sqrt", divisor) if norm == "ortho" else divisor
                factor = ex.cast(apply("divide", ex.constant(1, FLOAT64), divisor), parts[0].dtype)
                parts = [apply("multiply", x, factor) for x in parts]
            return parts[0] if name == "irfft" else apply("complex", *parts)

        transform = numerics.Fourier(dtype, len(axes), name.startswith("i"))
        filling = self.fill(data.array, symmetric if name == "irfft" else padded)
        body = data, *filling, self.launch(transform, data.array), *self.fill(result, scaled)
        return self.provided(_filled((*source.shape, *shape)), body)

    def solve(self) -> s.Body:
        """cuSOLVER stores by columns. It works in double precision, as NumPy does."""
        (matrix, *given), result, name = self.operands, self.made.array, self.routine.name
        dtype, size = np.result_type(result.memory.dtype, FLOAT64), matrix.shape[0]
        factors, status = self.scratch(dtype, (size, size)), self.scratch(np.dtype(np.int32), (1,))
        made, steps = [factors, status], self.fill(factors.array, lambda j, i: matrix.at(i, j))
        if name == "cholesky":
            steps += (self.launch(numerics.Cholesky(dtype), factors.array, status.array),)
            zero = ex.constant(0, dtype)
            last = self.fill(result, lambda i, j: apply("where", _below(i, j), zero, factors.array.at(j, i)))
        else:
            made.append(sides := self.scratch(dtype, result.shape[::-1]))
            side = given[0].at if given else lambda i, j: apply("equal", ex.size(i), ex.size(j))
            steps += self.fill(sides.array, lambda *index: side(*index[::-1]))
            steps += (self.launch(numerics.Solve(dtype), factors.array, status.array, sides.array),)
            last = self.fill(result, lambda *index: sides.array.at(*index[::-1]))
        k, least, most = s.new_index(size), ex.new_variable(FLOAT64), ex.new_variable(FLOAT64)
        pivot = apply("absolute", factors.array.at(k.size, k.size))
        pivot = apply("multiply", pivot, pivot) if name == "cholesky" else pivot
        extremes = s.over(k, s.Accumulate(least, "minimum", pivot), s.Accumulate(most, "maximum", pivot))
        floor = apply("multiply", ex.variable(most), ex.constant(_LEAST_PIVOT, FLOAT64))
        is_sound = _both(
            apply("less", floor, ex.variable(least)),
            apply("equal", ex.cast(status.array.at(0), INT64), ex.size(0)),
        )
        verdict = s.assign(sound := ex.new_variable(BOOL), is_sound, self.call.lines)
        body = *made, *steps, s.Reduce((extremes,), (least, most)), verdict
        others = dict.fromkeys([matrix.shape[1], *(x.shape[0] for x in given)])
        fits = [apply("equal", ex.size(size), ex.size(x)) for x in others if x != size]
        return self.provided(
            [*fits, *_filled(result.shape)], (*body, *self.provided([ex.variable(sound)], last))
        )


def work(call: s.Call) -> Size:
    """The CPU's, as `Machine` counts it."""
    replacement = _Replacement(call)
    shape, name = replacement.operands[0].shape, replacement.routine.name
    return sizes.product(shape) * (_WORK_OF_AN_ELEMENT if "sort" in name or "fft" in name else shape[0] // 3)


def on_the_device(call: s.Call, libraries: Sequence[str]) -> s.Body:
    """y = call fft(x)            for i: t[i] = x[i];  launch: call cuFFT(t);  for i: y[i] = t[i]"""
    replacement = _Replacement(call)
    name = replacement.routine.name
    if name.endswith("sort"):
        return replacement.made, *replacement.sort()
    library, write = ("cuFFT", replacement.fourier) if "fft" in name else ("cuSOLVER", replacement.solve)
    if library not in libraries:
        raise Illegal(f"it needs {library}")
    return replacement.made, *write()
