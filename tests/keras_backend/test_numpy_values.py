"""The values and gradients of `keras.ops.numpy`, eager and compiled, against the JAX backend."""

import pathlib
import re

import numpy as np
from keras import ops
from keras_oracle import check

from keras_plait.src.ops import numpy as exported

_random = np.random.default_rng(0)
A, B = _random.normal(size=(2, 3, 4)).astype("float32")
CUBE = _random.normal(size=(2, 3, 4)).astype("float32")
UNIT = _random.uniform(0.1, 0.9, (3, 4)).astype("float32")
KINKS = np.array([-1, 0, 0, 0.5, 1, 1], "float32")
WHOLE = np.array([[3, 0, 7, 2], [1, 1, 5, 4], [6, 2, 2, 9]], "int32")
HOLES = np.where([[0, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 1]], np.nan, A).astype("float32")
SPECIAL = np.array([np.nan, np.inf, -np.inf, -0.0, 0, 2.5, -1.5], "float32")


def each(names, *args, **options):
    """The results of several operations that take the same arguments."""
    return {f"{name} {options}": getattr(ops, name)(*args, **options) for name in names.split()}


def test_functions_of_one_float():
    names = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan
        arcsinh arctanh deg2rad rad2deg sinc i0 negative abs absolute fabs square reciprocal sign ceil floor
        trunc round real imag conj conjugate angle copy array"""
    check(lambda x: each(names, x) | each("arccosh", x + 1) | each("round", x, decimals=1), UNIT)


def test_functions_of_two_floats():
    names = """add subtract multiply divide true_divide divide_no_nan maximum minimum fmax fmin copysign mod
        fmod floor_divide power float_power arctan2 hypot logaddexp logaddexp2 heaviside"""
    check(
        lambda x, y: each(names, x, y) | {"ldexp": ops.ldexp(x, WHOLE - 4), "i0": ops.i0(x * 20)}, UNIT, B[0]
    )


def test_gradients_at_kinks():
    def function(x):
        return each("abs max min sinc sort median cumprod prod", x) | {
            "clip": ops.clip(x, 0, 1),
            "maximum": ops.maximum(x, 0),
            "where": ops.where(x > 0, x, 0),
            "divide_no_nan": ops.divide_no_nan(x + 2, x),
            "power": ops.power(x, 2),
        }

    check(function, KINKS)


def test_predicates_and_special_values():
    def function(x, y):
        pairs = """equal not_equal less less_equal greater greater_equal isclose allclose logical_and
            logical_or logical_xor maximum fmin isin"""
        return (
            each("isfinite isinf isnan isneginf isposinf isreal signbit logical_not nan_to_num argsort", x)
            | each(pairs, x, y)
            | each("isclose", x, x, equal_nan=True)
            | each("nan_to_num", x, nan=1, posinf=2, neginf=-2)
            | each("nextafter", x[5:], 0)
            | {"signbit of abs": ops.signbit(ops.abs(x)), "select": ops.select([x > 1, x > -1], [x, y], 7)}
        )

    check(function, SPECIAL, SPECIAL[::-1].copy(), gradient=False)


def test_integers():
    def function(x, y):
        pairs = """bitwise_and bitwise_or bitwise_xor left_shift right_shift bitwise_left_shift
            bitwise_right_shift gcd lcm mod fmod floor_divide power divide"""
        small = ops.cast(x * 20, "int8")
        return (
            each(pairs, x - 3, y + 1)
            | each("bitwise_invert bitwise_not mean count_nonzero any all nanmax nanargmin trace", x)
            | {"int8": (ops.matmul(small, small.T), ops.einsum("ij,kj", small, small), ops.sum(small))}
            | {
                "view": (
                    ops.view(x, "uint8"),
                    ops.view(x << 23, "float32"),
                    ops.view(small.T[:, :2], "int16"),
                )
            }
            | {"unravel_index": ops.unravel_index(x * 2 - 3, (3, 4))}
        )

    check(function, WHOLE, WHOLE[0], gradient=False)


def test_complex_numbers():
    def function(z):
        names = "real imag conj angle abs exp sqrt square isreal sum mean var"
        return each(names, z) | each("multiply divide vdot", z, z + 1j)

    check(function, (A + 1j * B).astype("complex64"), gradient=False)


def test_reductions():
    def function(x, weights):
        names = "sum mean max min var std"
        return (
            each(names, x)
            | each(f"{names} prod ptp", x, axis=[0, -1], keepdims=True)
            | each("sum mean max", x, axis=())
            | each("argmax argmin cumsum cumprod average diff trapezoid", x, axis=1)
            | each("argmax cumsum", x)
            | each("max min", x[:, :0], axis=1, initial=2)
            | {"average": (ops.average(x, 1, weights[:, 0]), ops.average(x, (2, 1), weights.T))}
            | {"trapezoid": ops.trapezoid(x, weights[0]), "trace": ops.trace(x, 1, 1, 2)}
        )

    check(function, CUBE, UNIT)


def test_reductions_that_skip_nans():
    names = "nansum nanprod nanmax nanmin nanmean nanvar nanstd nancumsum nancumprod nanargmax nanargmin"
    check(lambda x: each(f"{names} nanmedian median", x, axis=1), HOLES, gradient=False)
    check(
        lambda x: (
            each("nansum nanmax nanmean nanvar", x, axis=0)
            | each("nanquantile nanpercentile", x, q=[0.3, 1], axis=0, keepdims=True)
        ),
        HOLES,
    )


def test_order_statistics():
    def function(x, q):
        results = each("sort argsort median", x, axis=1) | each("sort", x, axis=None)
        for method in ("linear", "lower", "higher", "midpoint", "nearest"):
            results |= each("quantile", x, [0.1, 0.5, 1], axis=(0, 2), method=method)
        kth = ops.take_along_axis(x, ops.argpartition(x, 2), -1)[..., 2]
        return results | each("percentile", x, q, keepdims=True) | {"kth": kth}

    check(function, CUBE, np.array(40, "int32"))


def test_products():
    def function(x, y, cube):
        return (
            each("inner vdot outer kron tensordot", x, y)
            | each("matmul dot", cube, y.T)
            | each("cov corrcoef", x)
            | each("correlate", x[0], y[0, :3], mode="same")
            | each("tensordot", cube, x, axes=[[2, 1], [1, 0]])
            | each("cross", x, y, axis=0)
            | {"cross": (ops.cross(x[:, :2], y[:, :2]), ops.cross(x[:, :2], y[:, 1:]))}
            | {"einsum": ops.einsum("...ij,kj->...ik", cube, y), "slogdet": tuple(ops.slogdet(x[:, :3]))}
        )

    check(function, A, B, CUBE, tolerance=1e-4)


def test_shapes():
    def function(x, y):
        return (
            each("ravel transpose flip fliplr flipud rot90 diagonal tril triu ndim size", x)
            | each("concatenate stack hstack vstack dstack column_stack", [y, WHOLE])
            | each("split hsplit", y, [1, 3])
            | each("vsplit dsplit array_split expand_dims tile repeat roll", x, 2)
            | each("swapaxes moveaxis", x, 0, -1)
            | each("diag diagflat", y[0], k=-1)
            | {
                "reshape": ops.reshape(x, (-1, 8)),
                "squeeze": ops.squeeze(x[:1], 0),
                "broadcast_to": ops.broadcast_to(y, (2, 3, 4)),
                "append": ops.append(x, y),
                "repeat": ops.repeat(y, np.array([2, 0, 1]), 0),
                "meshgrid": list(ops.meshgrid(y[0], y[:, 0])),
                "pad": [ops.pad(y, ((1, 2), (0, 3)), mode) for mode in ("constant", "reflect", "symmetric")],
            }
        )

    def with_array_sizes(x, y):
        return {name: ops.array(v) if isinstance(v, int) else v for name, v in function(x, y).items()}

    check(with_array_sizes, CUBE, A)


def test_gathers_in_and_out_of_range():
    def function(x, indices):
        wild = indices * 2 - 7
        return {
            "rows": ops.take(x, indices % 3, 0),
            "flat": ops.take(x, [[0, -1]]),
            "scalar": ops.take(x, 1, -1),
            "of a constant": ops.take(WHOLE, wild, 1),
            "wild": ops.nan_to_num(ops.take(x, wild, 0), 9),
            "along": ops.nan_to_num(ops.take_along_axis(x, wild, 1), 9),
            "broadcast": ops.take_along_axis(x, indices[:1] % 4, -1),
        }

    check(function, A, WHOLE)


def test_creation():
    def function(x):
        return (
            each("zeros ones empty", (2, 3), dtype="int8")
            | each("zeros_like ones_like", x)
            | each("eye tri", 3, 4, k=1)
            | each("vander", x[0], N=3)
            | each("identity bartlett blackman hamming hanning arange", 5)
            | each("linspace logspace geomspace", x[0], x[1] + 1, num=4, axis=-1)
            | each("linspace logspace geomspace", 1, 3, num=4, endpoint=False)
            | {"arange": ops.arange(1, 2, 0.25), "empty_like": ops.empty_like(x)[:0]}
            | {"retstep": ops.linspace(0, 10, 4, retstep=True, dtype="int32")[0]}
        )

    check(function, UNIT)


def test_scalar_arguments_known_only_at_run_time():
    def function(value, k):
        return {
            "full": (ops.full((2, 2), value), ops.full_like(WHOLE, k)),
            "clip": ops.clip(A, -value, value),
            "where": ops.where(A > 0, value, 0),
            "pad": ops.pad(A, ((1, 1), (0, 2)), constant_values=ops.stop_gradient(value)),
            "roll": (ops.roll(A, k, 1), ops.roll(A, (k, 1), (0, 1))),
            "linspace": ops.linspace(0, value, 5, retstep=True),
            "eye": ops.eye(3, k=k),
            "max": ops.max(A, 0, initial=value),
            "kaiser": ops.kaiser(6, value),
            "stack": ops.stack([value, 2.0]),
        }

    check(function, np.array(0.75, "float32"), np.array(1, "int32"))


def test_searching_and_counting():
    def function(x, whole):
        edges = np.array([-1, 0, 0.5], "float32")
        return {
            "searchsorted": ops.searchsorted(edges, x, "right"),
            "digitize": ops.digitize(x, edges),
            "histogram": (*ops.histogram(x[0], 3), *ops.histogram(x[1], 4, (-1, 1))),
            "bincount": (ops.bincount(whole[0]), ops.bincount(whole, x, 12)),
            "nonzero": (*ops.nonzero(whole), *ops.where(x > 0)),
            "unique": ops.unique(whole, True, True, True, True),
            "unique NaNs": ops.unique(ops.where(whole > 3, np.nan, x // 9), True, True, True, True),
            "unique rows with NaNs": ops.unique(ops.sqrt(x[:, :1] * 0 - 1), axis=0, return_counts=True),
            "unique rows": ops.unique(whole // 8, axis=0),
            "unique filled": ops.unique(whole, True, True, True, True, size=11, fill_value=-1),
            "unique cut": ops.unique(whole, size=3),
            "unique padded": ops.unique(whole + 1, size=11),
            "arange": ops.arange(whole[0, 0], whole[0, 2]),
            "tile": ops.tile(x, (whole[0, 3], 1)),
        }

    check(function, A, WHOLE, gradient=False, jit=False)


def test_vectorize():
    def function(x, y):
        scaled = ops.vectorize(lambda a, n: (a * n, a), excluded={1})
        return {
            "broadcast": ops.vectorize(ops.hypot)(x, y[0]),
            "core": ops.vectorize(ops.matmul, signature="(m,n),(n)->(m)")(x[:, None], y),
            "excluded": scaled(y, 3),
        }

    check(function, CUBE, A)


def test_half_precision_accumulates_in_float32():
    def function(x, y):
        return [each("sum mean var max", v, axis=0) | each("matmul", v.T, v) for v in (x, y)]

    values = _random.uniform(size=(3000, 2))
    check(function, values.astype("float16"), values.astype("bfloat16"))


def test_every_operation_is_exercised():
    words = set(re.findall(r"\w+", pathlib.Path(__file__).read_text()))
    assert {name for name, value in vars(exported).items() if callable(value)} <= words
