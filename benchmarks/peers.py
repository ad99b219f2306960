"""How each peer compiles a function and takes its arrays. A peer is imported only when it is used."""

import copy
import importlib
import os
import types
from pathlib import Path

import numpy as np

PEERS = ("numpy", "numexpr", "numba", "jax", "torch", "autograd", "plait")


def use_cache_directory(directory):
    """Keep every compiler away from the user's own cache, so that a first call really compiles."""
    for variable in ("PLAIT_CACHE_DIR", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ[variable] = str(directory)
    Path(directory).mkdir(mode=0o700, parents=True, exist_ok=True)


def enable_jax_cache(directory):
    """JAX keeps nothing on disk unless asked, and then only what was slow to compile."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


def load(peer):
    module = importlib.import_module(peer)
    if peer == "jax":
        module.config.update("jax_enable_x64", True)
        module.config.update("jax_platforms", "cpu")
    return module


def double_and_increment(x):
    return x * 2 + 1


def start_up(peer):
    """A call that compiles and runs a one-kernel function, paying the peer's once-per-process costs."""
    module = load(peer)
    arguments = to_native(peer, (np.arange(1000.0),))
    compilers = {
        "numba": lambda function: module.njit(function),
        "jax": lambda function: blocking(module.jit(function)),
        "torch": lambda function: module.compile(function),
        "plait": lambda function: module.jit(function, strict=True),
    }
    if peer not in compilers:
        return None
    return lambda: compilers[peer](double_and_increment)(*arguments)


def blocking(function):
    """Wait for a JAX function's result, which is otherwise computed after the clock stops."""

    def call(*arguments):
        result = function(*arguments)
        for array in result if isinstance(result, tuple | list) else (result,):
            array.block_until_ready()
        return result

    return call


def to_native(peer, value):
    """Convert arrays to the peer's own type ahead of time, so that no transfer is measured."""
    if peer not in ("jax", "torch"):
        return value
    if isinstance(value, tuple | list):
        return type(value)(to_native(peer, item) for item in value)
    if not isinstance(value, np.ndarray):
        return value
    module = importlib.import_module(peer)
    return module.numpy.array(value).block_until_ready() if peer == "jax" else module.tensor(value)


def copied(peer, arguments):
    """JAX copies in the background, which must be over before a clock starts."""
    copies = copy.deepcopy(arguments)
    return importlib.import_module(peer).block_until_ready(copies) if peer == "jax" else copies


def to_numpy(peer, value):
    if peer not in ("jax", "torch"):
        return value
    if isinstance(value, tuple | list):
        return [to_numpy(peer, item) for item in value]
    return np.asarray(value.detach() if peer == "torch" else value)


def njit_with_helpers(function):
    """What putting `@njit` on every function of the module gives, leaving the module itself alone."""
    numba = load("numba")
    # With a shared cache, a program's cold call would find helpers that an earlier program compiled.
    numba.config.CACHE_DIR = os.path.join(os.environ["NUMBA_CACHE_DIR"], function.__name__)
    namespace = dict(function.__globals__)
    for name, value in function.__globals__.items():
        if isinstance(value, types.FunctionType) and value.__module__ == function.__module__:
            rebound = types.FunctionType(
                value.__code__, namespace, name, value.__defaults__, value.__closure__
            )
            namespace[name] = numba.njit(rebound, cache=True)
    return namespace[function.__name__]


def hand_written(package, peer, function):
    """The peer's own version of a NumPy function."""
    module = importlib.import_module(f"{package}.with_{peer}")
    if not hasattr(module, function.__name__):
        raise NotImplementedError(f"{peer} cannot express it")
    return getattr(module, function.__name__)
