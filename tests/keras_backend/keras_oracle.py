"""Holds Keras code on Plait against the same code on Keras's JAX backend, which runs in another process."""

import atexit
import functools
import hashlib
import os
import pathlib
import pickle
import subprocess
import sys
import traceback

import cloudpickle
import numpy as np


def _serve():
    replies, sys.stdout = os.fdopen(os.dup(1), "wb"), sys.stderr
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        try:
            function, args = pickle.loads(request)
            reply = True, as_numpy(function(*args))
        except Exception:
            reply = False, traceback.format_exc()
        pickle.dump(reply, replies)
        replies.flush()


@functools.cache
def _server():
    # XLA compiles much sooner without its optimiser, and these programs are tiny.
    settings = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([sys.executable, __file__], env=os.environ | settings, **pipes)
    atexit.register(server.communicate)
    return server


def _ask(request):
    pickle.dump(request, _server().stdin)
    _server().stdin.flush()
    succeeded, reply = pickle.load(_server().stdout)
    assert succeeded, f"on JAX:\n{reply}"
    return reply


def on_jax(function, *args):
    """`function(*args)` on the JAX backend. It must not refer to a module that only Plait's process has.

    While working on the tests, set KERAS_ORACLE_DIR to keep the answers from run to run.
    """
    for name, module in list(sys.modules.items()):
        if name.startswith(("test_", "keras_oracle")) and name.isidentifier():
            cloudpickle.register_pickle_by_value(module)
    request = cloudpickle.dumps((function, args))
    if "KERAS_ORACLE_DIR" not in os.environ:
        return _ask(request)
    path = pathlib.Path(os.environ["KERAS_ORACLE_DIR"], hashlib.sha256(request).hexdigest())
    if not path.exists():
        path.write_bytes(pickle.dumps(_ask(request)))
    return pickle.loads(path.read_bytes())


def as_numpy(structure):
    import keras

    def converted(x):
        return keras.ops.convert_to_numpy(x) if keras.ops.is_tensor(x) or isinstance(x, keras.Variable) else x

    return keras.tree.map_structure(converted, structure)


def assert_agree(found, wanted, tolerance=1e-5, what=""):
    """The same shapes and dtypes, and close values."""
    import keras

    found, wanted = keras.tree.flatten(as_numpy(found)), keras.tree.flatten(wanted)
    assert len(found) == len(wanted), what
    for ours, theirs in zip(found, wanted):
        if not isinstance(theirs, np.ndarray):
            assert ours == theirs, what
            continue
        ours = np.asarray(ours)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), what
        close = max(tolerance, 2e-2) if theirs.dtype.name in ("float16", "bfloat16") else tolerance
        np.testing.assert_allclose(ours.astype(complex), theirs.astype(complex), close, close, err_msg=what)


def _is_float(x):
    return np.dtype(x.dtype).name in ("float32", "float16", "bfloat16")


def with_gradients(function, *args):
    """Its outputs, and the gradients of a weighted sum of them for each floating-point argument."""
    from keras import ops, tree

    def total(*args):
        outputs = [ops.cast(x, "float32") for x in tree.flatten(function(*args)) if _is_float(x)]
        weights = [
            np.cos(np.arange(np.prod(x.shape, dtype=int)), dtype="f").reshape(x.shape) for x in outputs
        ]
        return sum(ops.sum(ops.multiply(x, weight)) for x, weight in zip(outputs, weights))

    return function(*args), ops.grad(total, tuple(k for k, x in enumerate(args) if _is_float(x)))(*args)


def _jitted(function, *args):
    import jax

    return jax.jit(function)(*args)


def compiled(function):
    """As a training step is: traced, and run as native code."""
    import plait
    from plait.api.tracing import Direct

    return plait.jit(Direct(function), strict=True)


def check(function, *args, gradient=True, tolerance=1e-5, jit=True):
    """Eager, compiled and differentiated, a function of arrays gives what it gives on JAX.

    One call can check many operations, which is much quicker: return a dict of their results.
    `jit=False` is for results whose shapes depend on the data, which JAX cannot compile.
    """
    whole = functools.partial(with_gradients, function) if gradient else function
    wanted = on_jax(functools.partial(_jitted, whole) if jit else whole, *args)
    before = [x.copy() for x in args]
    eager = function(*args)
    results = {"eager": eager, "compiled": compiled(whole)(*args)}
    for name, found in results.items():
        expected = wanted[0] if gradient and found is eager else wanted
        if gradient and found is not eager:
            assert_agree(found[1], expected[1], tolerance * 10, "the gradients")
            found, expected = found[0], expected[0]
        for key in expected if isinstance(expected, dict) else [None]:
            pair = (found, expected) if key is None else (found[key], expected[key])
            assert_agree(*pair, tolerance, f"{name}: {key}")
    assert_agree(args, before, 0, "an argument was changed")


if __name__ == "__main__":
    _serve()
