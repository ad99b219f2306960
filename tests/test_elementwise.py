"""Every ufunc and cast on the edge values of every dtype, and NumPy's rules of promotion."""

import warnings

import numpy as np
import pytest
from edges import DTYPES, all_pairs, edge_values, function_of, mismatches, needs_numpy
from oracle import check

import plait
from plait.capture.numpy.ufuncs import LOWERINGS
from plait.ir import dtypes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")

UFUNCS = sorted({x.__name__ for x in LOWERINGS if getattr(np, x.__name__, None) is x})
ROUNDED = """exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arctan2
arcsinh arccosh arctanh hypot cbrt power float_power logaddexp logaddexp2"""
# Which of two zeros is the greater depends on the instruction that NumPy uses.
EITHER_ZERO = ("maximum", "minimum", "fmax", "fmin", "nextafter")


def accepted(expressions, **arguments):
    """Those for which NumPy raises nothing."""

    def works(text):
        try:
            with warnings.catch_warnings(action="ignore"):
                eval(text, {"np": np, "bfloat16": dtypes.bfloat16().type}, arguments)
        except (TypeError, ValueError, OverflowError):
            return False
        return True

    return list(filter(works, expressions))


def ufunc_calls(x, y):
    calls = [f"np.{name}(x{', y' * (getattr(np, name).nin == 2)})" for name in UFUNCS]
    return accepted([*calls, "np.power(x, y & 7)"], x=x, y=y)


def ufunc_faults(text, actual, expected, x, y):
    name = text[3 : text.index("(")]
    assert actual.dtype == expected.dtype, text
    is_complex = x.dtype.kind == "c"
    ulps = 8 if is_complex else 4 if name in ROUNDED.split() else 0
    if name.startswith("logaddexp"):
        ulps = 16  # its two terms can cancel, in NumPy too
    keeps_zero = name == "sign" and x.dtype == dtypes.bfloat16()  # unlike NumPy's own dtypes
    wrong = mismatches(actual, expected, ulps, signed_zeros=name not in EITHER_ZERO and not keeps_zero)
    if name == "arccosh" and is_complex:
        wrong &= ~((x.real == 0) & np.isnan(x.imag))  # C17 changed this, and some builds of NumPy predate it
    if name == "reciprocal" and x.dtype.kind in "biu":
        wrong &= x != 0  # this converts an infinity to an integer, which C leaves undefined
    return [f"{text} at {x[k]}, {y[k]}: {actual[k]}, not {expected[k]}" for k in np.flatnonzero(wrong)[:3]]


def outputs(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ufuncs_on_arrays(dtype):
    x, y = all_pairs(edge_values(dtype), edge_values(dtype))
    function = function_of("x, y", ufunc_calls(x, y))
    actual, faults = plait.jit(function, strict=True)(x, y), []
    for text, expected in function(x, y).items():
        for pair in zip(outputs(actual[text]), outputs(expected), strict=True):
            faults += ufunc_faults(text, *pair, x, y)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ufuncs_on_scalars(dtype):
    x, y = all_pairs(edge_values(dtype), edge_values(dtype))
    function = function_of("x, y", ufunc_calls(x, y))
    compiled, faults = plait.jit(function, strict=True), []
    results, on_arrays = [compiled(*pair) for pair in zip(x, y)], function(x, y)
    if (power := "np.power(x, y)") in on_arrays:  # a scalar exponent of 0.5 may mean `sqrt`
        on_arrays[power] = np.array([np.power(*pair) for pair in zip(x, y)])
    for text, expected in on_arrays.items():
        for k, column in enumerate(outputs(expected)):
            scalars = [outputs(result[text])[k] for result in results]
            assert isinstance(scalars[0], np.generic), text
            faults += ufunc_faults(text, np.array(scalars), column, x, y)
    assert not faults, "\n".join(faults)


def spelled(dtype):
    return "bfloat16" if dtype == dtypes.bfloat16() else f"np.{dtype}"


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(source):
    x = edge_values(source)
    if source.itemsize == 8 and source.kind != "c":  # these round differently by way of float32
        x = np.append(
            x, np.array([2049.00001, 2**24 + 2**16 + 1, 65519.999, 2**53 + 2**29 + 2]).astype(source)
        )
    function = function_of("x", [f"x.astype({spelled(target)})" for target in DTYPES])
    actual = plait.jit(function, strict=True)(x)
    for text, expected in function(x).items():
        wrong = mismatches(actual[text], expected)
        if dtypes.is_inexact(source) and expected.dtype.kind in "iu":  # out of range, C leaves it undefined
            limits, real = np.iinfo(expected.dtype), x.real.astype(float)
            wrong &= (real > limits.min - 1) & (real < limits.max)
        assert actual[text].dtype == expected.dtype
        assert not wrong.any(), (text, x[wrong], actual[text][wrong], expected[wrong])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_python_numbers_are_weak(dtype):
    numbers = ["True", "3", "0.5", "2j", "flag", "whole", "real", "imaginary"]
    forms = ["x + {}", "{} - x[1]", "x < {}", "np.where(x == 1, x, {})", "np.clip(x, {}, 2)", "x[2] // {}"]
    arguments = dict(x=np.arange(5).astype(dtype), flag=True, whole=3, real=0.5, imaginary=2j)
    texts = accepted([form.format(number) for form in forms for number in numbers], **arguments)
    function = function_of(", ".join(arguments), texts)
    compiled = check(function, *arguments.values())
    check(function, arguments["x"], False, 4, 1.5, 3j, compiled=compiled)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_promotion_between_arrays(dtype):
    arguments = {"x": np.arange(5).astype(dtype)}
    arguments |= {f"y{k}": np.arange(3, -2, -1).astype(other) for k, other in enumerate(DTYPES)}
    forms = ["x + {}", "x[1] < {}[4]", "np.where(x == 1, x, {})[2]"]
    texts = accepted([form.format(name) for form in forms for name in arguments], **arguments)
    check(function_of(", ".join(arguments), texts), *arguments.values())


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_python_ints_beyond_the_dtype(dtype):
    x = edge_values(np.dtype(dtype))
    for texts in (
        ["x < n", "n == x", "x >= -1", "x < 2**70", *accepted(["np.clip(x, -300, 2**70)"], x=x)],
        ["x + n"],
        ["x / n"],
    ):
        function, compiled = function_of("x, n", texts), None
        for n in (1, -1, 127, 128, 256, -(2**63), 2**63 - 1):
            compiled = check(function, x, n, raises=..., compiled=compiled)


@pytest.mark.parametrize(
    "text",
    [
        "np.add(x, 1, out=y)",
        "np.add(x, y, x)",
        "np.add(x[0], 1, out=y, where=x > 4)",
        "np.add(x, 1, out=y, where=False)",
        "np.add(x, 1, out=y, where=[True, False, True, True])",
        "np.negative(x[::-1], out=x, where=x[0] > 1)",
        "np.add(x, 1, out=n)",
        "np.add(x, 1, out=n, casting='unsafe')",
        "np.add(x, 1, out=y[0])",
        "np.add(x, 1, out=y, where=n)",
        "np.add(x, 1, out=np.broadcast_to(y, y.shape))",
        "np.add(n, n, dtype=np.float32)",
        pytest.param("np.add(n, 1.5, dtype=np.int8)", marks=needs_numpy("2.1.0")),
        "np.less(x, 3, out=y)",
        "np.divmod(x, 3, out=(x, y))",
        "np.divmod(x, y + 1, out=(y, None))",
        "np.modf(x / 4, x, y)",
        "np.power(n, n - 3)",
        "np.power(n, n - 3, out=n, where=n > 3)",
        "np.power(n[:0], -1)",
        "np.clip(x, 2, 5, out=y)",
        "np.clip(x[0], 2, 5, out=y)",
        "np.clip(x, y, x[0])",
        "np.clip(x, 5, 2)",
        "x.clip(min=2), x.clip(max=np.nan), n.clip(0.5, None)",
        "np.where(n, x, 0), np.where(True, 1, 2.5), np.where(x > 3)",
        "np.where(x[0] > 1, x.T, 0)",
        "-(x > 1)",
        "x << 1",
        "x + x[:2]",
        "x + [1, 2, 3, 4], (1, 2, 3, 4) * x",
        "x ** 0.5, x ** -1, x ** 2, x ** 0, n ** 2.0, 2 ** n, (x > 1) ** 2",
    ],
)
def test_options_and_errors(text):
    x = np.arange(12.0).reshape(3, 4)
    check(function_of("x, y, n", [text]), x, x[::-1].astype(np.float32), x.astype(np.int32), raises=...)


PYTHON_NUMBERS = {
    "ints": [0, 1, -1, 2, 7, -7, 63, 64, 2**31, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)],
    "floats": [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 2.0**53, 1e308, float("inf"), float("nan")],
    "bools": [False, True],
}


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("operator", ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "<", "=="])
@pytest.mark.parametrize("kinds", ["ints ints", "ints floats", "floats floats", "bools bools"])
def test_python_arithmetic(operator, kinds):
    """Where an int outgrows 64 bits, the call falls back and still gives Python's answer."""
    function = function_of("a, b", [f"a {operator} b"])
    compiled, (lefts, rights) = plait.jit(function), (PYTHON_NUMBERS[kind] for kind in kinds.split())
    for a in lefts:
        for b in rights:
            if operator not in ("**", "<<") or type(b) is not int or abs(b) < 100:
                # Python divides two ints with one rounding, even beyond 2**53; Plait makes them floats first.
                rtol = 4e-16 if operator == "**" or (operator == "/" and kinds == "ints ints") else 0
                try:
                    check(function, a, b, raises=..., compiled=compiled, rtol=rtol)
                except AssertionError as error:
                    raise AssertionError(f"{a} {operator} {b}") from error
