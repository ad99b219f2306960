"""The dtypes and shapes of `keras.ops.numpy`, eager and traced, against those of the JAX backend."""

import functools

import numpy as np
import pytest
from keras import ops
from keras_oracle import on_jax

from plait.api import tracing

UNARY = """abs all angle any arccos argmax argsort array average bitwise_invert cbrt ceil conj copy corrcoef
    count_nonzero cov cumprod cumsum deg2rad diag diagflat diff exp fabs floor i0 imag isfinite isneginf
    isreal log1p logical_not max mean median nan_to_num nanargmax nancumsum nanmax nanmean nanmedian nanprod
    nanstd nansum nanvar negative ones_like prod ptp real reciprocal round sign signbit sinc sort sqrt square
    std sum trace trapezoid tril trunc var"""
BINARY = """add append arctan2 bitwise_and copysign cross divide divide_no_nan dot equal float_power
    floor_divide fmax fmod gcd heaviside hypot inner isclose isin kron lcm ldexp left_shift less logaddexp
    logical_and matmul maximum mod multiply nextafter outer power subtract tensordot vdot"""
OTHERS = {
    "einsum": lambda x, y: ops.einsum("ij,jk", x, y),
    "where": lambda x, y: ops.where(np.eye(3), x, y),
    "select": lambda x, y: ops.select([np.eye(3) > 0], [x], y),
    "stack": lambda x, y: ops.stack([x, y]),
    "average": lambda x, y: ops.average(x, weights=y),
    "correlate": lambda x, y: ops.correlate(x[0], y[0]),
    "linspace": lambda x, y: ops.linspace(x, y, 3),
    "digitize": lambda x, y: ops.digitize(x, y[0]),
}
WITH_OPTIONS = {
    "clip": lambda x: ops.clip(x, -2, 2),
    "clip to floats": lambda x: ops.clip(x, 0.5, 2.5),
    "pad": lambda x: ops.pad(x, ((1, 0), (0, 1)), constant_values=1),
    "take": lambda x: ops.take(x, ops.argmax(x, 0), 0),
    "quantile": lambda x: ops.quantile(x, 0.5),
    "vander": lambda x: ops.vander(x[0]),
    "histogram": lambda x: ops.histogram(x[0])[0],
    "full_like": lambda x: ops.full_like(x, 1),
}
DTYPES = ["bool", "uint8", "int16", "uint32", "int64", "float16", "bfloat16", "float64"]
PAIRS = [
    ("bool", "bool"),
    ("int8", "int8"),
    ("int8", "bool"),
    ("uint8", "int8"),
    ("uint32", "int16"),
    ("int32", "float16"),
]
PAIRS += [("bfloat16", "bfloat16"), ("float16", "bfloat16"), ("float64", "int64"), ("bfloat16", "int8")]
WEAK_PAIRS = [(dtype, number) for dtype in ("bool", "uint8", "bfloat16") for number in (1, 1.0)]


def named(names):
    return {name: lambda *xs, name=name: getattr(ops, name)(*xs) for name in names.split()}


def _with_tensors(function, kinds, *tensors):
    return function(*tensors, *kinds[len(tensors) :])


def _cases(functions, signatures):
    for name, function in functions.items():
        for kinds in signatures:
            arrays = [np.arange(1, 10).reshape(3, 3).astype(kind) for kind in kinds if isinstance(kind, str)]
            yield (name, *map(str, kinds)), functools.partial(_with_tensors, function, kinds), arrays


def _described(x):
    return f"{np.dtype(x.dtype).name}{list(x.shape)}"


def _jax_types(functions, signatures):
    import contextlib

    import jax

    found = {}
    for key, function, arrays in _cases(functions, signatures):
        with contextlib.suppress(TypeError, ValueError):  # JAX refuses this dtype
            found[key] = _described(jax.eval_shape(function, *arrays))
    return found


def _traced_type(function, arrays):
    found = []
    tracing.abstractly(
        lambda xs: found.append(_described(function(*xs))), [(x.shape, x.dtype) for x in arrays]
    )
    return found[0]


@pytest.mark.parametrize(
    ("functions", "signatures"),
    [
        (named(UNARY) | WITH_OPTIONS, [(dtype,) for dtype in DTYPES]),
        (named(BINARY) | OTHERS, PAIRS),
        (
            named("add multiply divide power maximum mod less") | {"where": OTHERS["where"]},
            WEAK_PAIRS,
        ),
    ],
    ids=["one tensor", "two tensors", "a tensor and a number"],
)
def test_dtypes_follow_jax(functions, signatures):
    wanted, wrong = on_jax(_jax_types, functions, signatures), []
    assert {key[0] for key in wanted} == set(functions)
    for key, function, arrays in _cases(functions, signatures):
        if key in wanted:
            try:
                found = {_described(function(*arrays)), _traced_type(function, arrays)}
            except Exception as error:
                found = {repr(error)}
            if found != {wanted[key]}:
                wrong.append(f"{key}: {found}, not {wanted[key]}")
    assert not wrong, "\n".join(wrong)
