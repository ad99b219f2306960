"""Control flow, slices, derivatives, variables and shape inference."""

import contextlib
import copy

import keras
import numpy as np
import pytest
from keras import ops
from keras_oracle import assert_agree, check, compiled, on_jax

import plait
from plait.api.tracing import Direct

X = np.linspace(-1, 2, 12, dtype="f").reshape(4, 3)


def test_slices_and_scatters():
    def function(x, i):
        rows = ops.stack([i, i - 1, i])[:, None]
        results = {name: ops.scatter_update(x, rows, x[:3] * 2, name) for name in ("add", "max", "min")}
        return results | {
            "set": ops.scatter_update(x, [[0, 1], [2, 2]], x[0, :2]),
            "scatter": ops.scatter(rows, x[:3], (5, 3)),
            "slice": ops.slice(x, [i, 1], (2, -1)),
            "beyond": ops.slice(x, ops.stack([i * 9, i * 0]), (2, 2)),
            "update": ops.slice_update(x, [i, 0], x[:1, 1:] * 3),
            "unstack": ops.unstack(x, axis=1),
            "stopped": x * ops.stop_gradient(x),
        }

    check(function, X, np.array(2, "i"))


def test_control_flow():
    def function(x, i):
        return {
            "cond": ops.cond(i > 1, lambda: {"a": x * x}, lambda: {"a": x}),
            "switch": ops.switch(i + 5, [ops.sin, ops.cos, ops.exp], x),
            "fori": ops.fori_loop(1, 4, lambda k, y: ops.sin(y) * ops.cast(k, "float32"), x),
            "scan": ops.scan(lambda c, row: (c * row + 1, {"y": c}), x[0], x, reverse=True),
            "counted": ops.scan(lambda c, _: (c * 2, None), x, length=3)[0],
            "map": ops.map(lambda pair: pair[0] * pair[1], (x, x)),
            "vectorized": ops.vectorized_map(lambda row: ops.sum(row * row), x),
            "associative": ops.associative_scan(ops.multiply, x, reverse=True, axis=1),
            "remat": keras.remat(ops.tanh)(x),
        }

    check(function, X, np.array(2, "i"))


def test_while_loops():
    def function(x):
        return {
            "pair": ops.while_loop(lambda k, y: ops.sum(y) < 100, lambda k, y: (k + 1, y * 2), (0, x)),
            "capped": ops.while_loop(lambda y: True, lambda y: y + 1, x, maximum_iterations=3),
        }

    check(function, X, gradient=False)


def test_a_loop_is_native():
    calls = []

    def step(k, y):
        calls.append(k)
        return y * 0.5 + 1

    np.testing.assert_allclose(compiled(lambda x: ops.fori_loop(0, 10**5, step, x))(X), 2)
    assert len(calls) <= 2


def test_custom_gradient():
    def function(x, y):
        @ops.custom_gradient
        def rounded(x, y):
            return ops.round(x) + y, lambda upstream: (upstream * 3, upstream * x)

        return rounded(x, y)

    check(function, X, X + 1)


def test_eager_gradients_may_branch_on_values():
    def function(x):
        return x * x if ops.sum(x) > 0 else -x

    np.testing.assert_allclose(ops.grad(function)(X), 2 * X)
    np.testing.assert_allclose(ops.grad(function)(-X), -1)
    np.testing.assert_allclose(ops.grad(ops.grad(ops.sin))(keras.Variable(X)), -np.sin(X), atol=1e-6)


def test_numpy_cannot_silently_cut_a_gradient():
    with pytest.raises(plait.CompileError, match="contents of an array"):
        ops.grad(lambda x: x * np.asarray(x))(X)


def test_conversions():
    def function():
        values = [True, 1, 1.5, [1, 2.0], [[True]], (), np.float32(2), [np.float16(1), 2.0]]
        return [*map(ops.convert_to_tensor, values), ops.cast([1.7], "int8"), ops.cast(3, "bfloat16")]

    assert_agree(function(), on_jax(function))
    assert ops.convert_to_tensor(X) is X
    with pytest.raises(ValueError, match="`sparse=True` is not supported"):
        ops.convert_to_tensor(X, sparse=True)
    with pytest.raises(ValueError, match="no device 'gpu:99'"):
        keras.device("gpu:99")


def test_a_compiled_function_sees_and_updates_variables():
    v = keras.Variable(X)
    step = compiled(lambda x: ops.cond(ops.sum(x) > 0, lambda: v.assign_add(x), lambda: v.value))
    held, twin = v.value, copy.copy(v)
    step(X)
    step(-X)
    np.testing.assert_array_equal(v, 2 * X)
    np.testing.assert_array_equal([held, twin.value], [X, X])
    v.assign(X * 0)
    np.testing.assert_array_equal(step(X), X)
    assert step.cache_info().compiles == 1


def test_a_stateless_scope_follows_branches_and_loops():
    v, w = keras.Variable(1.0), keras.Variable(10.0)

    def function(x):
        with keras.StatelessScope([(v, x)]) as scope:
            ops.cond(x > 0, lambda: w.assign(v * 2), lambda: v.assign(0.0))
            ops.fori_loop(0, 3, lambda _, y: v.assign_add(w), x)
        return scope.get_current_value(v)

    assert [compiled(function)(np.array(x, "f")) for x in (2, -2)] == [14, 30]
    assert (float(v), float(w)) == (1, 10)


def test_shapes_are_inferred_with_or_without_values():
    spec = keras.src.backend.compute_output_spec
    x = keras.KerasTensor((None, 3))
    assert spec(lambda x: ops.concatenate([x, x], 1), x).shape == (None, 6)
    assert spec(lambda x: np.asarray(x)[:, :2] > 0, x).dtype == "bool"
    with pytest.raises(ValueError, match="broadcast"):
        spec(lambda x: x + ops.ones((5,)), x)


def test_plait_transforms_code_that_calls_a_model():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, use_bias=False)])

    def loss(weights, x):
        return keras.ops.sum(model.stateless_call(weights, [], x)[0])

    (gradient,) = plait.grad(loss)([v.value for v in model.weights], X)
    np.testing.assert_allclose(gradient[:, 0], X.sum(0), rtol=1e-6)
    predict = plait.jit(lambda x: model(x) + 1, strict=True)
    for scale in (1, 2):
        model.set_weights([np.full((3, 1), scale)])
        np.testing.assert_allclose(
            predict(X[: scale + 1])[:, 0], X[: scale + 1].sum(1) * scale + 1, atol=1e-6
        )


def test_cross_entropy_starts_from_the_logits():
    labels, logits = np.array([0, 1], "i"), np.array([[-40, 0, 1], [0, 1, 2]], "f")

    def loss(logits):
        return ops.sparse_categorical_crossentropy(labels, ops.cast(ops.softmax(logits), "float32"))

    wanted = np.log(np.exp(logits).sum(1)) - logits[[0, 1], labels]
    for found in (loss(logits), compiled(loss)(logits)):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)
    report = plait.explain(Direct(loss), np.zeros((2, 300), "f"))
    assert (len(report.kernels), report.stage("simplify").count("divide")) == (1, 0)


def test_other_probabilities_are_normalised():
    def function(p, t):
        changed = ops.softmax(p)
        changed *= t + 1
        return {
            "plain": ops.categorical_crossentropy(t, p),
            "changed": ops.categorical_crossentropy(t, changed),
            "other axis": ops.categorical_crossentropy(t, ops.softmax(p, 0)),
            "sparse": ops.sparse_categorical_crossentropy([0, 2, 1, 1], p),
            "binary": ops.binary_crossentropy(t, p / 3),
            "sigmoid": ops.binary_crossentropy(t, ops.sigmoid(p)),
            "logits": ops.binary_crossentropy(t, p - 1, from_logits=True),
        }

    check(function, np.abs(X) + 0.1, np.abs(X[::-1]) / 2)


def _sum_from_an_integer(x):
    return ops.fori_loop(0, len(x), lambda i, total: total + ops.sum(x[i]), 0)


def _scan_from_an_integer(x):
    return ops.sum(ops.scan(lambda total, row: (total + ops.sum(row), total), 0, x)[1])


def _branches_of_other_dtypes(x):
    total = ops.cond(ops.sum(x * x) < 0, lambda: 0, lambda: ops.sum(x))
    return ops.cond(ops.sum(x * x) > 0, lambda: total, lambda: total / np.sqrt(2))


def _times_the_counter(x):
    return ops.fori_loop(0, 2, lambda i, total: total + ops.sum(x) * i, 0.0)


def _constant_at_the_counter(x):
    return ops.fori_loop(0, 2, lambda i, total: total + ops.sum(x) * ops.arange(2.0)[i], 0.0)


@pytest.mark.parametrize(
    "function",
    [_sum_from_an_integer, _branches_of_other_dtypes, _times_the_counter, _constant_at_the_counter],
)
def test_branches_and_loops_settle_on_one_dtype(function):
    assert_agree([function(X), compiled(function)(X)], [np.asarray(X.sum())] * 2)
    assert_agree(ops.grad(function)(X), np.ones_like(X))


def test_a_narrow_first_branch_or_state_loses_nothing():
    def function(x):
        large = ops.cast(ops.sum(x * x) > 0, "int32") * 1000
        chosen = ops.cond(large < 0, lambda: ops.zeros((), "int8"), lambda: large)
        return chosen, ops.fori_loop(0, 2, lambda i, total: total + large, ops.zeros((), "uint8"))

    assert_agree([function(X), compiled(function)(X)], [(np.array(1000, "i"), np.array(2000, "i"))] * 2)


def test_a_scan_may_start_from_an_integer():
    wanted = np.asarray(X.sum(1).cumsum()[:-1].sum())
    assert_agree([_scan_from_an_integer(X), compiled(_scan_from_an_integer)(X)], [wanted] * 2)


@pytest.mark.parametrize("is_unrolled", [False, True])
@pytest.mark.parametrize("is_stateless", [False, True])
def test_a_body_that_is_traced_again_assigns_once(is_unrolled, is_stateless):
    count = keras.Variable(0)

    def body(i, total):
        count.assign_add(1)
        return total + ops.ones(2)[i] if is_unrolled else total + 0.5

    def function(x):
        with keras.StatelessScope() if is_stateless else contextlib.nullcontext():
            ops.cond(ops.sum(x * x) > 0, lambda: ops.fori_loop(0, 2, body, 0), lambda: 0)
            return count.value

    assert compiled(function)(X) == 2


def test_an_eager_gradient_may_branch_on_values_inside_a_loop():
    def function(x):
        return ops.scan(lambda _, row: (None, row * 2 if row[0] > 0 else row), None, x, reverse=True)[1]

    x = np.array([[1, 2], [-3, 4]], "f")
    assert_agree(ops.grad(function)(x), np.array([[2, 2], [1, 1]], "f"))
    with pytest.raises(plait.CompileError, match="truth of a condition"):
        compiled(function)(x)


def test_an_eager_scan_leaves_its_arguments_alone():
    def step(total, row):
        total += row
        row *= 2
        return total, total

    start, rows = np.zeros_like(X[0]), X.copy()
    assert_agree([ops.scan(step, start, rows)[1], start, rows], [X.cumsum(0), 0 * X[0], X])


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_a_saturating_cast_reaches_the_limits(dtype):
    def function(x):
        return ops.saturate_cast(x, dtype)

    x, limits = np.array([-np.inf, 7, 5e9], "f"), np.iinfo(dtype)
    for found in function(x), compiled(function)(x):
        assert (found.dtype, found.tolist()) == (dtype, [limits.min, 7, limits.max])
