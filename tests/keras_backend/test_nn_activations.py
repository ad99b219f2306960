"""Activations, against the JAX backend."""

import numpy as np
import pytest
from keras import backend, ops
from keras_oracle import assert_agree, check, on_jax

PLAIN = [
    *("relu", "relu6", "leaky_relu", "hard_sigmoid", "hard_silu", "hard_tanh", "sparse_sigmoid"),
    *("sparse_plus", "soft_shrink", "hard_shrink", "tanh_shrink", "softplus", "log_sigmoid", "softsign"),
    *("squareplus", "elu", "selu", "celu", "gelu", "log_softmax", "sparsemax"),
]
FLOAT_ONLY = ["silu", "glu"]  # JAX refuses integers
KINKS = np.array([[-3, -1, -0.5, 0, 0.5, 1, 3, 6], [-2.2, -0.7, -0.1, 0.2, 0.9, 0.6, 0.8, 7.5]], "float32")


def activations(x):
    from keras.src.backend import ops as backend_ops

    return {name: getattr(ops, name)(x) for name in PLAIN + FLOAT_ONLY} | {"tanh": backend_ops.nn.tanh(x)}


def test_values_and_gradients_at_the_kinks():
    check(activations, KINKS)


def test_options():
    def function(x, parameter):
        return {
            "leaky_relu": ops.leaky_relu(x, parameter),
            "elu": ops.elu(x, parameter),
            "celu": ops.celu(x, 0.3),
            "gelu": ops.gelu(x, approximate=False),
            "glu": ops.glu(x, 0),
            "soft_shrink": ops.soft_shrink(x, 1),
            "hard_shrink": ops.hard_shrink(x, 1.0),
            "squareplus": ops.squareplus(x, 2),
            "threshold": ops.threshold(x, 0.5, parameter),
            "log_softmax": [ops.log_softmax(x, axis) for axis in (0, None, (0, 1))],
            "sparsemax": ops.sparsemax(x, 0),
        }

    check(function, KINKS + np.float32([[0], [0.03]]), np.array(0.7, "float32"))


@pytest.mark.filterwarnings("error")
def test_large_inputs_neither_warn_nor_spoil_the_gradient():
    def stable(x):  # the formula of squareplus cancels here, and the releases of JAX differ on it
        return {name: y for name, y in activations(x).items() if name != "squareplus"}

    check(stable, np.array([[-1e4, -200, -95, 0.3, 95, 200]], "float32"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_floats(dtype):
    x = KINKS.astype(dtype)
    assert_agree(activations(x), {name: y.astype(dtype) for name, y in activations(KINKS).items()})


def test_dtypes():
    def results(name, dtype):
        import jax

        def function(x):
            return ops.threshold(x, 0.5, 0) if name == "threshold" else getattr(ops, name)(x)

        x = np.ones(2, dtype)
        return str((jax.eval_shape(function, x) if backend.backend() == "jax" else function(x)).dtype)

    def sweep():
        dtypes = ["int8", "uint16", "int32", "int64", "float16", "bfloat16", "float64"]
        return {(name, dtype): results(name, dtype) for name in [*PLAIN, "threshold"] for dtype in dtypes}

    assert sweep() == on_jax(sweep)


def test_lists_and_numbers():
    assert_agree([ops.relu([-1, 2]), ops.relu6(7.0)], [np.int32([0, 2]), np.array(6, "float32")])


def test_glu_needs_an_even_axis():
    with pytest.raises(ValueError, match="divisible by 2"):
        ops.glu(np.ones((2, 3)))
