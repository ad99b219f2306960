"""Holds one call of a library against plain Python, under `jit` and under `grad`."""

import contextlib
import re
from unittest import mock

import numpy as np
import scipy.sparse
from generated.snapshots import first_difference, is_identical, snapshot

import plait
from plait.dispatch import selection as dispatch
from swept import calls, sandbox

RIGHT, REFUSED, UNCHECKED = "right", "refused", "unchecked"
"""Any other verdict is a fault. A call is unchecked if plain Python gives nothing steady to compare with."""

_STEP = 1e-5
_REPEATS = 6
_RETURNED = "a result"


class _Fault(BaseException):
    pass


def _is_close(actual, expected):
    is_number = isinstance(expected, float | complex | np.ndarray | np.generic) and type(actual) is type(
        expected
    )
    if not is_number or np.asarray(expected).dtype.kind not in "fc":
        return is_identical(actual, expected)
    actual, expected = np.asarray(actual), np.asarray(expected)
    epsilon = float(np.finfo(expected.dtype).eps)  # every argument is near 1, and so are terms that cancel
    return (actual.dtype, actual.shape) == (expected.dtype, expected.shape) and np.allclose(
        actual, expected, rtol=epsilon ** (2 / 3), atol=64 * epsilon, equal_nan=True
    )


@contextlib.contextmanager
def _watching_the_compiler(arguments, state):
    def capture(*args, **kwargs):
        before = snapshot(arguments | state())
        captured = original(*args, **kwargs)
        if difference := first_difference(snapshot(arguments | state()), before):
            raise _Fault(f"after compiling alone, {difference}")
        if files := sandbox.files_changed():
            raise _Fault(f"compiling alone changed {files}")
        return captured

    original = dispatch.capture
    with mock.patch.object(dispatch, "capture", capture):
        yield


def _observed(function, call):
    """All that one run of the function did."""
    arguments = calls.arguments_of(call)
    with sandbox.fresh_world() as state, _watching_the_compiler(arguments, state):
        try:
            result, outcome = function(*arguments.values()), _RETURNED
        except plait.CompileError:
            raise
        except Exception as error:
            result, outcome = None, f"{type(error).__name__}: {error}"
        return {"the outcome": outcome} | snapshot({**arguments, "result": result, **state()})


def _observed_on_dirty_memory(function, call, byte):
    """Some results have parts that are never set. NumPy keeps a few free blocks of each small size."""
    blocks = [np.full(size, byte, np.uint8) for size in range(4, 2048, 4) for _ in range(8)]
    blocks.clear()
    return _observed(function, call)


def _verdict(check, call):
    try:
        return check(call)
    except _Fault as fault:
        return str(fault)
    except plait.CompileError as error:
        if re.search(r"\bsample argument|fault in Plait", f"{error.cause} {error.fix}"):
            return f"wrongly refused: {error.cause}"
        return REFUSED


def _check_jit(call):
    function = calls.function_of(call)
    expected = _observed(function, call)
    if expected["the outcome"] != _RETURNED:
        return UNCHECKED
    actual = _observed(plait.jit(function, strict=True), call)
    if not (difference := first_difference(actual, expected, _is_close)):
        return RIGHT
    repeats = [_observed_on_dirty_memory(function, call, byte) for byte in range(1, _REPEATS)]
    unsteady = {
        path for x in repeats for path in x | expected if not is_identical(x.get(path), expected.get(path))
    }
    if not unsteady:
        return difference
    if any(path.startswith(("type(", "the outcome")) for path in unsteady):
        return UNCHECKED
    steady = ({path: fact for path, fact in x.items() if path not in unsteady} for x in (actual, expected))
    return first_difference(*steady, _is_close) or UNCHECKED


def _float_parts(value, text):
    """Expressions for the floating-point numbers and arrays in a result."""
    if isinstance(value, tuple | list):
        return [x for k, item in enumerate(value[:6]) for x in _float_parts(item, f"{text}[{k}]")]
    if scipy.sparse.issparse(value):
        return _float_parts(value.toarray(), f"{text}.toarray()")
    if isinstance(value, dict):
        named = [(key, item) for key, item in value.items() if type(key) in (str, int)]
        return [x for key, item in named for x in _float_parts(item, f"{text}[{key!r}]")]
    if isinstance(value, float | complex | np.ndarray | np.generic):
        return [text] if np.asarray(value).dtype.kind in "fc" and np.isfinite(value).all() else []
    attributes = getattr(value, "__dict__", {}).items() if not callable(value) else ()
    return [f"{text}.{name}" for name, x in attributes if name[0] != "_" and _float_parts(x, "") == [""]]


def weighed(part):
    flat = np.ravel(part) * np.float64(1)
    return np.sum((flat.real + 0.7 * flat.imag) * (1 / (1.5 + np.arange(flat.size))))


def _direction(name, value):
    direction = np.random.default_rng(list(name.encode())).normal(size=(2, *np.shape(value)))
    direction = direction[0] + 1j * direction[1] if np.iscomplexobj(value) else direction[0]
    return direction + direction.T if name == "S" else direction if np.ndim(value) else float(direction)


def _measured_slope(function, call, directions):
    """With how far from the truth it may be; or None where the function is not smooth."""

    def at(step):
        arguments = calls.arguments_of(call)
        with sandbox.fresh_world():
            return function(
                *(x + step * directions[k] if k in directions else x for k, x in arguments.items())
            )

    try:
        far_before, before, middle, after, far_after = (at(k * _STEP) for k in range(-2, 3))
    except Exception:
        return None
    near, far = (after - before) / (2 * _STEP), (far_after - far_before) / (4 * _STEP)
    scale = abs(near) + 1e-4 * max(abs(middle), 1)
    kink, noise = abs(after - 2 * middle + before) / _STEP, abs(near - far)
    return (near, 1e-4 * scale + 10 * noise) if kink + 10 * noise < 0.02 * scale else None


def _check_grad(call):
    arguments = calls.arguments_of(call)
    floats = [k for k, x in arguments.items() if k != "buffer" and np.asarray(x).dtype.kind in "fc"]
    written = [k for k in floats + ["buffer"] * ("buffer" in arguments) if np.ndim(arguments[k])]
    with sandbox.fresh_world():
        try:
            result = calls.evaluate(call)
            parts = _float_parts(result, "result")
        except Exception:  # it needed a file that an earlier attempt had left, or made an unusable matrix
            return UNCHECKED
    if not floats or not (parts or result is None):
        return UNCHECKED
    if "solve_ivp(" in str(call):  # differences would move the solver's own steps, which count as constants
        parts = ["result.y[:, -1]"]
    total = " + ".join(f"{k + 1} * weighed({part})" for k, part in enumerate(parts + written or floats))
    function = calls.function_of(call, f"result = {call}", f"return {total}", weighed=weighed)
    directions = {name: _direction(name, arguments[name]) for name in floats}
    with sandbox.fresh_world() as state, _watching_the_compiler(arguments, state):
        try:
            gradients = plait.grad(function, tuple(map(list(arguments).index, floats)))(*arguments.values())
        except plait.CompileError:
            raise
        except Exception as error:
            return f"raised {type(error).__name__}: {error}"
    if not (measured := _measured_slope(function, call, directions)):
        return UNCHECKED
    slope = sum(np.vdot(gradient, x).real for gradient, x in zip(gradients, directions.values()))
    return RIGHT if abs(slope - measured[0]) <= measured[1] else f"the slope is {slope}, not {measured[0]}"


def under_jit(call):
    return _verdict(_check_jit, call)


def under_grad(call):
    return _verdict(_check_grad, call)


def repeat_plainly(call):
    function = calls.function_of(call)
    for byte in range(_REPEATS):
        _observed_on_dirty_memory(function, call, byte)
