"""In the code that Keras runs, Python's operators mean what they do on JAX, eagerly and compiled."""

import pickle
import types

import keras
import numpy as np
import pytest
from keras import layers, ops
from keras_oracle import assert_agree, compiled, on_jax

import plait

X = np.arange(1, 7, dtype="f").reshape(2, 3)


def layer_of(function):
    return type("Custom", (layers.Layer,), {"call": lambda self, x: function(x)})(autocast=False)


def aliases(x):
    found = []
    for start in (x, ops.tanh(x), x[0], x.T, x[0, 0], ops.ones((3,)), ops.sum(x), x.mean(0)):
        changed = start
        changed += 1
        changed *= x[0, 1]
        found += [start, changed]
    counts = before = ops.cast(x, "int32")
    counts /= 2
    total = constant = np.ones(3, "f")
    total -= x

    def body(carry, row):
        old = carry
        carry += row
        row *= 0
        return carry, old

    return [*found, counts, before, total, ops.array(constant), *ops.scan(body, x[0], x), x]


def promotions(x):
    whole, small, flag = ops.cast(x, "int32"), ops.cast(x, "uint8"), x > 2
    half, brain = ops.cast(x, "float16"), ops.cast(x, "bfloat16")
    return [
        *(x / np.sqrt(4), np.float64(2) * x, np.arange(3.0) - x, x[0, 0] * np.float64(3), x ** np.int64(2)),
        *(whole * x, whole / whole, whole / 2, whole + np.arange(3), whole // 2, 7 % whole, sum([whole, x])),
        *(small + 1, small / 255, small * whole, flag + 1, flag * x, flag & flag, whole < 2.5, whole**2),
        *(half * 2.0, half * whole, half * np.float32(2), half @ half.T, half + brain, whole @ x.T),
        *(brain * 2.0, 1 - brain, brain / whole, brain @ brain.T, brain**2, -brain, brain > 2),
        *(ops.arange(3) / 2, ops.ones(3) * np.float64(2), ops.convert_to_tensor(np.ones(3)) * x),
    ]


@pytest.mark.parametrize("function", [aliases, promotions])
def test_operators_agree_with_jax(function):
    wanted, layer, given = on_jax(lambda x: function(ops.array(x)), X), layer_of(function), X.copy()
    eager = layer(given)
    assert {type(x) for x in eager} == {np.ndarray}
    assert_agree(eager, wanted)
    assert_agree(compiled(layer)(given), wanted)
    assert_agree(given, X, 0)


def test_a_loss_leaves_its_arguments_alone():
    class Squares(keras.losses.Loss):
        def call(self, y, predicted):
            predicted -= y
            return predicted * predicted

    predicted = 3 * X
    loss = Squares()(X, predicted)
    assert_agree(predicted, 3 * X, 0)
    assert loss == pytest.approx(np.mean(4 * X * X))
    assert (loss * np.ones(1)).dtype == np.float64  # outside Keras, NumPy's rules hold
    assert type(pickle.loads(pickle.dumps(loss))) is np.ndarray


TABLES = {"squares": ops.arange(9.0) ** 2}


def test_any_constant_can_be_indexed_by_a_traced_tensor():
    enclosed = ops.arange(9.0)

    class Lookup(layers.Layer):
        shared = -enclosed

        def __init__(self):
            super().__init__()
            self.own = ops.eye(9)

        def call(self, ids):
            found = enclosed[ids] + TABLES["squares"][ids] + self.shared[ids] + ops.ones(9)[ids]
            return found + self.own.T[ids, 2]

    model = keras.Sequential([keras.Input((3,), dtype="int32"), layer := Lookup()])
    assert_agree(model.predict_on_batch(X.astype("i")), X * X + 1 + (X == 2))
    assert {type(x) for x in (enclosed, TABLES["squares"], Lookup.shared, layer.own)} == {np.ndarray}


OFFSET = 0.0


def shifted(x):
    return x + OFFSET


def test_whatever_a_layer_reads_may_change(monkeypatch):
    power = 1

    class Base(layers.Layer):
        factor = 1.0

    class Inner(Base):
        def __init__(self):
            super().__init__()
            self.options, self.terms, self.mask = types.SimpleNamespace(gain=1), [1.0], np.ones(3, "f")

        def call(self, x):
            return shifted(x**power * self.factor * self.options.gain * self.mask) + sum(self.terms)

    def square():
        nonlocal power
        power = 2

    inner, dense = Inner(), layers.Dense(3, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((3,)), keras.Sequential([inner]), leaky := layers.ReLU(), dense])
    total = plait.jit(lambda x: np.sum(model(x)) * inner.unused, strict=True)
    inner.unused = 1.0
    for change in (
        lambda: None,
        lambda: setattr(Base, "factor", 2.0),
        lambda: setattr(Inner, "factor", 3.0),
        lambda: setattr(inner, "factor", 0.5),
        lambda: setattr(inner.options, "gain", 2),
        lambda: inner.terms.append(2.0),
        lambda: inner.mask.fill(2),
        lambda: monkeypatch.setitem(globals(), "OFFSET", -9.0),
        square,
        lambda: setattr(leaky, "max_value", 20.0),
        lambda: setattr(dense, "activation", ops.negative),
        lambda: setattr(inner, "unused", 2.0),
    ):
        change()
        assert_agree(model.predict_on_batch(X), model(X))
        assert total(X) == pytest.approx(total.function(X))
    assert total.cache_info().compiles == 12


def test_rate_and_trainable_reach_a_gradient_and_a_running_fit():
    dropout, normalization = layers.Dropout(0.5, seed=0), layers.BatchNormalization()
    slope = plait.grad(lambda x: np.sum(normalization(dropout(x, training=True), training=True)))
    normalization.build(X.shape)
    assert not np.allclose(slope(X), 1, atol=0.1)
    dropout.rate, normalization.trainable = 0.0, False
    assert_agree(slope(X), np.ones_like(X) / np.sqrt(normalization.moving_variance.numpy() + 1e-3))

    model = keras.Sequential([keras.Input((3,)), dense := layers.Dense(1), layers.Dense(1)])
    model.compile("sgd", "mse")
    kernels = []

    def freeze(batch, logs):
        kernels.append(dense.kernel.numpy())
        dense.trainable = False

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=freeze)
    model.fit(X / 9, X[:, 0], batch_size=1, verbose=0, callbacks=[callback])
    assert_agree(*kernels, 0)


def test_nothing_else_costs_a_compile():
    class Noting(layers.Layer):
        calls, seen = 0, []

        def call(self, x):
            self.calls, self.last = self.calls + 1, x
            self.seen.append(x.shape)
            return x

    parts = [layers.Dense(2), noting := Noting(), layers.Dropout(0.1), layers.Dense(1)]
    model = keras.Sequential([keras.Input((3,)), *parts])
    model.compile("adam", "mse", metrics=["mae"])
    noting.calls, x = 0, np.ones((3, 3), "f")
    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: setattr(noting, "epoch", epoch)),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 / (1 + epoch)),
    ]
    for _ in range(2):
        model.fit(x, x[:, 0], 2, epochs=2, validation_data=(X, X[:, 0]), verbose=0, callbacks=callbacks)
        model.predict(X, verbose=0)
        model.set_weights(model.get_weights())
    steps = model.train_function, model.test_function, model.predict_function
    assert [step.compiled.cache_info().compiles for step in steps] == [2, 1, 1]


def test_an_interrupted_fit_leaves_the_moving_average():
    def weights(interrupts):
        model = keras.Sequential([keras.Input((3,)), layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.01, use_ema=True, ema_momentum=0.5), "mse")
        callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: 1 / (not interrupts))
        try:
            model.fit(X, X[:, 0], 1, shuffle=False, verbose=0, callbacks=[callback])
        except ZeroDivisionError:
            assert interrupts
        return model.get_weights()

    assert_agree(weights(True), weights(False), 0)


def test_a_model_cannot_be_evaluated_on_nothing():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="dataset is empty"):
        model.evaluate(X[:0], X[:0, 0], verbose=0)


def test_an_extent_that_depends_on_an_unknown_one_is_unknown():
    layer = layer_of(lambda x: [x[:, :10], x[:, 100:], x[:, :1], x[..., :2]])
    shapes = [x.shape for x in layer(keras.Input((None, 4), batch_size=5))]
    assert shapes == [(5, None, 4), (5, None, 4), (5, 1, 4), (5, None, 2)]


def test_a_layer_may_call_a_compiled_function():
    doubled = plait.jit(lambda x: 2 * x, strict=True)
    assert_agree(layer_of(doubled)(X), 2 * X)


def test_compiled_code_may_write_to_a_layers_array():
    layer = layers.Identity()
    layer.counts = np.zeros(1)

    @plait.jit(strict=True)
    def counted(x):
        layer.counts[0] += 1
        return layer(x)

    counted(X), counted(X)
    assert layer.counts == 2


def test_branches_of_two_dtypes_are_refused_by_name():
    def function(x):
        return plait.cond(x.sum() > 0, lambda: x.astype("float16"), lambda: x) * 2

    with pytest.raises(plait.CompileError, match="depends on run-time control flow"):
        compiled(function)(X)
