"""Holds compiled code against NumPy: values, types, mutated arguments, aliasing and exceptions."""

import dataclasses
import warnings

import numpy as np

import plait
from plait.capture.program import capture, compiling
from plait.comparison import copy_keeping_layout as copy_arguments
from plait.ir import dtypes
from plait.variants import interpreted_variant


def assert_same(actual, expected, rtol=0.0, path="result"):
    """With no tolerance, even the signs of zeros must match. `rtol` is relative to the largest element."""
    assert type(actual) is type(expected), f"{path} is a {type(actual)}, not a {type(expected)}"
    if isinstance(expected, np.ndarray | np.generic | float | complex):
        _assert_same_numbers(np.asarray(actual), np.asarray(expected), rtol, path)
    elif isinstance(expected, tuple | list):
        assert len(actual) == len(expected), f"{path} has {len(actual)} items, not {len(expected)}"
        for position, pair in enumerate(zip(actual, expected)):
            assert_same(*pair, rtol, f"{path}[{position}]")
    elif isinstance(expected, dict):
        assert sorted(map(repr, actual)) == sorted(map(repr, expected)), f"{path} has other keys"
        for key in expected:
            assert_same(actual[key], expected[key], rtol, f"{path}[{key!r}]")
    elif isinstance(expected, np.random.Generator):
        assert actual.bit_generator.state == expected.bit_generator.state, f"{path} is in another state"
    elif dataclasses.is_dataclass(expected) and not isinstance(expected, type):
        for field in dataclasses.fields(expected):
            assert_same(
                getattr(actual, field.name), getattr(expected, field.name), rtol, f"{path}.{field.name}"
            )
    elif hasattr(expected, "__dict__") and not isinstance(expected, type):
        assert_same(vars(actual), vars(expected), rtol, path)
    else:
        assert actual == expected, f"{path} is {actual!r}, not {expected!r}"


def _assert_same_numbers(actual, expected, rtol, path):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{path} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    )
    if not dtypes.is_inexact(expected.dtype):
        np.testing.assert_array_equal(actual, expected, err_msg=path)
        return
    with np.errstate(all="ignore"):
        actual, expected = (x.astype(np.result_type(x.dtype, np.float64)) for x in (actual, expected))
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=rtol * scale, err_msg=path)
    if not rtol and expected.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(
            np.signbit(actual[zeros]), np.signbit(expected[zeros]), f"signs of {path}"
        )


def _arrays(value):
    if isinstance(value, tuple | list | dict):
        return [x for item in (value.values() if isinstance(value, dict) else value) for x in _arrays(item)]
    return [value] if isinstance(value, np.ndarray) else []


def _outcome(function, args, kwargs):
    args, kwargs = copy_arguments((args, kwargs))
    given = _arrays((args, kwargs))
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*args, **kwargs)
    except plait.CompileError:
        raise
    except Exception as error:
        return {"exception": type(error), "arguments": (args, kwargs)}, error
    made = _arrays(result)[:8]
    sharing = [[bool(np.shares_memory(x, y)) for y in given + made[:k]] for k, x in enumerate(made)]
    return {"result": result, "arguments": (args, kwargs), "sharing": sharing}, None


def interpreted(function):
    """The function, captured and run on the graph interpreter."""

    def run(*args, **kwargs):
        with compiling():
            captured = capture(function, args, kwargs)
        if captured.error:
            raise captured.error
        return interpreted_variant(captured).run(function, args, kwargs)

    return run


def check(function, *args, rtol=0.0, raises=None, compiled=None, **kwargs):
    """Compile with `strict=True` and require NumPy's outcome. Gives the compiled function.

    `raises` is the exception that NumPy is expected to raise, or `...` if it may do anything. Pass `compiled`
    to call an existing compiled function again, as with other sizes.
    """
    compiled = compiled or plait.jit(function, strict=True)
    expected, numpy_error = _outcome(function, args, kwargs)
    if raises is not ... and not (isinstance(numpy_error, raises) if raises else numpy_error is None):
        raise AssertionError(f"NumPy was expected to raise {raises}") from numpy_error
    actual, error = _outcome(compiled, args, kwargs)
    if error is not None and numpy_error is None:
        raise error
    assert_same(actual, expected, rtol, "outcome")
    return compiled
