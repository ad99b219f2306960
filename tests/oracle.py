"""Holds compiled code against NumPy: values, types, mutated arguments, aliasing and exceptions."""

import contextlib
import dataclasses
import warnings

import ml_dtypes
import numpy as np

import plait
from plait.api.comparison import copy_keeping_layout as copy_arguments
from plait.capture.program import capture, compiling
from plait.dispatch.variants import interpreted_variant
from plait.ir import dtypes

_NUDGE_IN_EPSILONS = 4
_NUDGED_RUNS = 8


def assert_same(actual, expected, rtol=0.0, path="result", atol=0.0):
    """Each element may be off by `atol` plus `rtol` of itself. With neither, signs of zeros must match."""
    for place, ours, theirs in _inexact_pairs(actual, expected, path):
        _assert_close(ours, theirs, rtol, atol, place)


def _inexact_pairs(actual, expected, path):
    """The floating-point parts of two values, which must be equal in everything else."""
    assert type(actual) is type(expected), f"{path} is a {type(actual)}, not a {type(expected)}"
    if isinstance(expected, np.ndarray | np.generic | float | complex):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
            f"{path} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
        )
        if dtypes.is_inexact(expected.dtype):
            yield path, actual, expected
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=path)
    elif isinstance(expected, tuple | list):
        assert len(actual) == len(expected), f"{path} has {len(actual)} items, not {len(expected)}"
        for position, pair in enumerate(zip(actual, expected)):
            yield from _inexact_pairs(*pair, f"{path}[{position}]")
    elif isinstance(expected, dict):
        assert sorted(map(repr, actual)) == sorted(map(repr, expected)), f"{path} has other keys"
        for key in expected:
            yield from _inexact_pairs(actual[key], expected[key], f"{path}[{key!r}]")
    elif isinstance(expected, np.random.Generator):
        assert actual.bit_generator.state == expected.bit_generator.state, f"{path} is in another state"
    elif dataclasses.is_dataclass(expected) and not isinstance(expected, type):
        for name in (field.name for field in dataclasses.fields(expected)):
            yield from _inexact_pairs(getattr(actual, name), getattr(expected, name), f"{path}.{name}")
    elif hasattr(expected, "__dict__") and not isinstance(expected, type):
        yield from _inexact_pairs(vars(actual), vars(expected), path)
    else:
        assert actual == expected, f"{path} is {actual!r}, not {expected!r}"


def _widened(x):
    return x.astype(np.result_type(x.dtype, np.float64))


@np.errstate(all="ignore")
def _assert_close(actual, expected, rtol, atol, path):
    # Below the smallest normal number, floats are evenly spaced.
    atol = atol + rtol * float(ml_dtypes.finfo(expected.dtype).smallest_normal)
    actual, expected = _widened(actual), _widened(expected)
    is_close = np.isfinite(expected) & (np.abs(actual - expected) <= atol + rtol * np.abs(expected))
    is_wrong = ~(is_close | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
    if is_wrong.any():
        first = tuple(np.argwhere(is_wrong)[0].tolist())
        raise AssertionError(
            f"{path} is wrong in {is_wrong.sum()} of {is_wrong.size} elements with rtol={rtol:g}: "
            f"at {first} it is {actual[first]}, not {expected[first]}"
        )
    if not rtol and not np.any(atol) and expected.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(
            np.signbit(actual[zeros]), np.signbit(expected[zeros]), f"signs of {path}"
        )


def _nudged(value, rng):
    """With each float moved by a few ULP. Arrays change in place, to keep their layout."""
    if type(value) in (tuple, list):
        return type(value)(_nudged(item, rng) for item in value)
    if type(value) is dict:
        return {key: _nudged(item, rng) for key, item in value.items()}
    if not isinstance(value, np.ndarray | np.generic | float | complex):
        return value
    array = np.asarray(value)
    if dtypes.is_inexact(array.dtype) and array.flags.writeable:
        step = _NUDGE_IN_EPSILONS * float(ml_dtypes.finfo(array.dtype).eps)
        array[...] = _widened(array) * (1 + step * rng.uniform(-1, 1, array.shape))
    return value if isinstance(value, np.ndarray) else type(value)(array[()])


@np.errstate(all="ignore")
def _sizes_of_terms(run, arguments, expected, path):
    """The size of the terms that cancel in each element: how far rounding the inputs moves it, per epsilon.

    It is at most the array's largest element, since a jump of the function would make it huge.
    """
    rng, sizes = np.random.default_rng(0), {}
    for _ in range(_NUDGED_RUNS):
        with contextlib.suppress(AssertionError):  # a nudge may change a shape or an index
            nearby = run(*_nudged(copy_arguments(arguments), rng))
            for place, moved, original in _inexact_pairs(nearby, expected, path):
                epsilon, original = float(ml_dtypes.finfo(original.dtype).eps), _widened(original)
                largest = np.abs(original[np.isfinite(original)]).max(initial=0)
                size = np.minimum(np.abs(_widened(moved) - original) / epsilon, largest)
                sizes[place] = np.fmax(sizes.get(place, 0), size)
    return sizes


def assert_same_but_for_cancellation(actual, expected, rtol, run, arguments, path="result", atol=0.0):
    """As `assert_same`, with `rtol` also of the terms that cancel. `run(*arguments)` gave `expected`."""
    sizes = None
    for place, ours, theirs in _inexact_pairs(actual, expected, path):
        try:
            _assert_close(ours, theirs, rtol, atol, place)
            continue
        except AssertionError:
            if not rtol:
                raise
        sizes = sizes or _sizes_of_terms(run, arguments, expected, path)
        _assert_close(ours, theirs, rtol, atol + rtol * sizes.get(place, 0), place)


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


def check(function, *args, rtol=0.0, atol=0.0, raises=None, compiled=None, **kwargs):
    """Compile with `strict=True` and require NumPy's outcome. Gives the compiled function.

    `raises` is the exception that NumPy is expected to raise, or `...` if it may do anything. Pass `compiled`
    to call an existing compiled function again, as with other sizes. `rtol` holds for each element, relative
    to itself and to the terms that cancel in it. Those are measured by nudging the float arguments, so terms
    that come from anywhere else need `atol`.
    """
    compiled = compiled or plait.jit(function, strict=True)
    expected, numpy_error = _outcome(function, args, kwargs)
    if raises is not ... and not (isinstance(numpy_error, raises) if raises else numpy_error is None):
        raise AssertionError(f"NumPy was expected to raise {raises}") from numpy_error
    actual, error = _outcome(compiled, args, kwargs)
    if error is not None and numpy_error is None:
        raise error

    def run(args, kwargs):
        return _outcome(function, args, kwargs)[0]

    assert_same_but_for_cancellation(actual, expected, rtol, run, (args, kwargs), "outcome", atol)
    return compiled
