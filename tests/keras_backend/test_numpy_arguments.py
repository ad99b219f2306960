"""Odd and bad arguments of `keras.ops.numpy`, and what its results and programs promise."""

import keras
import numpy as np
import pytest
from keras import ops
from keras_oracle import assert_agree, compiled

import plait

X = np.arange(6, dtype="float32").reshape(2, 3)


def test_sizes_and_axes_may_be_arrays():
    one, two = np.array(1, "int32"), np.array(2, "int32")

    def function(x):
        return [
            ops.reshape(x, [one, ops.prod(x.shape)]),
            ops.sum(x, one),
            ops.mean(x, [one]),
            ops.transpose(x, np.array([1, 0])),
            ops.zeros(np.array([1, 2])),
            ops.tile(x, [one, two]),
            ops.repeat(x, two, one),
            ops.split(x, np.array([1]), one)[1],
            ops.pad(x, [[one, 0], [0, two]]),
            ops.eye(two),
        ]

    wanted = [(1, 6), (2,), (2,), (3, 2), (1, 2), (2, 6), (2, 6), (2, 2), (3, 5), (2, 2)]
    assert [y.shape for y in function(X)] == wanted
    assert_agree(compiled(function)(X), function(X))


def test_operands_may_be_variables_lists_and_numbers():
    variable = keras.Variable(X)
    found = [ops.add(variable, [1, 2, 3]), ops.concatenate([variable, [[1, 2, 3]]])[2], ops.multiply(2, 3)]
    assert_agree(found, [X + np.float32([1, 2, 3]), np.float32([1, 2, 3]), np.array(6, "int32")])


@pytest.mark.parametrize("name", ["squeeze", "real", "conj", "nan_to_num", "sum", "max", "array"])
def test_a_result_is_a_new_array_that_can_carry_a_mask(name):
    result = getattr(ops, name)(X)
    assert type(result) is np.ndarray
    assert result is not X


@pytest.mark.filterwarnings("error")
def test_there_are_no_floating_point_warnings():
    found = [ops.log(0.0), ops.divide(1, 0), ops.sqrt(-1.0), ops.mean(X[:0]), ops.nanmax([np.nan])]
    np.testing.assert_array_equal(found, [-np.inf, np.inf, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_compiled_view_keeps_every_bit(dtype):
    octets = np.random.default_rng(0).integers(0, 256, 40_000, dtype="uint8")
    with np.errstate(all="ignore"):
        x = np.append(octets.view(dtype), np.array([0, -0.0, 1, np.inf, -np.inf]).astype(dtype))
        x[np.isnan(x)] = np.nan

    def there_and_back(x):
        return ops.view(x, "uint8"), ops.view(ops.view(x, "int8"), dtype)

    assert [y.tobytes() == x.tobytes() for y in compiled(there_and_back)(x)] == [True, True]


def test_statistics_of_nothing():
    assert np.isnan(ops.median(X[:0], axis=0)).tolist() == [True] * 3
    assert_agree(ops.unique(X[:0], size=2, fill_value=7), np.float32([7, 7]))


def test_a_compiled_bincount_has_the_length_that_was_asked_for():
    counted = compiled(lambda x: ops.bincount(x, minlength=3))
    assert counted(np.int32([2, 0, 2])).tolist() == [1, 0, 2]
    with pytest.raises(IndexError):
        counted(np.int32([2, 0, 3]))


def test_an_embedding_and_its_gradient_are_native():
    def loss(table, indices):
        rows = ops.take(table, indices, axis=0)
        return ops.mean(ops.abs(ops.einsum("bi,ji->bj", rows, table)))

    step = compiled(lambda table, indices: ops.grad(loss)(table, indices))
    assert not plait.explain(step, X, np.int32([1, 0, 1])).library_calls


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.pad(X, 1, "reflect", 1), ValueError, "can only be provided when `mode == 'constant'`"),
        (lambda: ops.rot90(X[0]), ValueError, "at least 2 dimensions"),
        (lambda: ops.rot90(X, axes=(0, 0)), ValueError, "Invalid axes"),
        (lambda: ops.ldexp(X, X), TypeError, "exponent must be an integer"),
        (lambda: ops.fabs(X * 1j), TypeError, "complex"),
        (lambda: ops.searchsorted(X, 1), ValueError, "only supports 1-D"),
        (lambda: ops.unravel_index(1, (None, 2)), ValueError, "cannot contain `None`"),
        (lambda: ops.bincount([1], sparse=True), ValueError, "sparse"),
        (lambda: ops.quantile(X, 0.5, method="best"), ValueError, "`method` must be one of"),
        (lambda: ops.average(X, 0, [1, 2, 3]), ValueError, "`weights` must have"),
        (lambda: ops.cross(X[:, :1], X), ValueError, "2 or 3 elements"),
        (lambda: ops.select([True], [1, 2]), ValueError, "same length"),
        (lambda: ops.stack([]), ValueError, "at least one tensor"),
        (lambda: ops.take(X, 0, 2), ValueError, "out of bounds"),
        (lambda: ops.eye(2, k=1.0), TypeError, "integer"),
        (lambda: ops.vectorize(ops.sum, signature="n->"), ValueError, "must look like"),
        (lambda: ops.vectorize(ops.trace, signature="(n,n)->()")(X), ValueError, "core dimensions"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
