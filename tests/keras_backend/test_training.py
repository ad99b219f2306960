"""The trainer, against the loss curves and weights of the JAX backend."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import packaged
import pytest
from keras import layers, ops, optimizers
from keras_oracle import assert_agree, compiled, on_jax

import keras_plait
import plait

rng = np.random.default_rng(0)
X, LABELS = rng.normal(size=(24, 6)).astype("f"), rng.integers(0, 3, 24)
WEIGHTS = rng.random(24).astype("f")


def seeded(model):
    """Backends draw different numbers."""
    rng = np.random.default_rng(1)
    for variable in model.trainable_variables:
        variable.assign(rng.normal(0, 0.3, variable.shape))
    return model


def dense(kind=keras.Model, dtype=None):
    x = keras.Input((6,))
    h = layers.Dense(8, activation="tanh", kernel_regularizer="l2", activity_regularizer="l1", dtype=dtype)(x)
    h = layers.BatchNormalization(dtype=dtype)(h)
    return seeded(kind(x, layers.Dense(3, activation="softmax", dtype=dtype)(h)))


def trained(model, optimizer="adam", x=X, fit=None, **options):
    model.compile(optimizer, "sparse_categorical_crossentropy", weighted_metrics=["accuracy"], **options)
    history = model.fit(x, LABELS, **({"batch_size": 8, "epochs": 2, "verbose": 0} | (fit or {}))).history
    return history, model.get_weights()


def agrees(function, tolerance=2e-4):
    def as_arrays():
        return keras.tree.map_structure(lambda x: np.asarray(x, "f"), function())

    assert_agree(as_arrays(), on_jax(as_arrays), tolerance)


@pytest.mark.parametrize("mode", [{}, {"run_eagerly": True}, {"steps_per_execution": 2}], ids=str)
def test_fit_evaluate_and_predict(mode):
    def function():
        model, fit = dense(), {"validation_split": 0.25, "sample_weight": WEIGHTS, "batch_size": 6}
        results = (
            trained(model, fit=fit, **mode),
            model.evaluate(X, LABELS, 6, verbose=0),
            model.predict(X, 6, 0),
        )
        model.steps_per_execution = 1  # or JAX's next calls fail
        model.train_function = model.test_function = model.predict_function = None
        steps = model.train_on_batch(X[:6], LABELS[:6], class_weight={1: 3.0}), model.test_on_batch(X, LABELS)
        return results, steps, model.predict_on_batch(X[:6])

    agrees(function)


def test_convolutional_curve():
    def function():
        parts = [layers.Conv2D(4, 2, activation="relu"), layers.MaxPooling2D(), layers.Flatten()]
        model = keras.Sequential([keras.Input((5, 6, 1)), *parts, layers.Dense(3, activation="softmax")])
        return trained(
            seeded(model), "sgd", np.sin(X[:, None] * np.arange(1, 6, dtype="f")[:, None])[..., None]
        )

    agrees(function)


def test_masked_lstm_curve():
    def function():
        parts = [
            layers.Embedding(9, 4, mask_zero=True),
            layers.LSTM(5),
            layers.Dense(3, activation="softmax"),
        ]
        model = keras.Sequential([keras.Input((6,), dtype="int32"), *parts])
        return trained(seeded(model), "rmsprop", np.clip(X * 4, 0, 8).astype("i"))

    agrees(function)


def test_masks_reach_the_loss_and_the_metrics():
    def function():
        tokens = np.clip(X * 4, 0, 2).astype("i")
        model = seeded(keras.Sequential([keras.Input((6,)), layers.Embedding(3, 3, mask_zero=True)]))
        model.compile(
            "sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"]
        )
        before = model.evaluate(tokens, tokens[::-1], 24, verbose=0)
        history = model.fit(tokens, tokens[::-1], 24, 2, verbose=0).history
        if keras.backend.backend() == "plait":  # on JAX, the metrics of training lose the mask
            assert history["accuracy"][0] == pytest.approx(before[1])
        return before, history["loss"]

    agrees(function)


def every_optimizer():
    names = "SGD RMSprop Adam AdamW Adadelta Adagrad Adamax Adafactor Nadam Ftrl Lion Lamb Muon".split()  # noqa: SIM905
    return [
        *(getattr(optimizers, name)() for name in names),
        optimizers.SGD(optimizers.schedules.PiecewiseConstantDecay([1], [0.1, 0.01]), 0.9, global_clipnorm=1),
        optimizers.Adam(gradient_accumulation_steps=2),
        optimizers.SGD(use_ema=True, ema_overwrite_frequency=2, gradient_accumulation_steps=2),
        optimizers.LossScaleOptimizer(optimizers.SGD(), dynamic_growth_steps=2),
    ]


def test_every_optimizer():
    def function():
        pairs = [(optimizer, keras.Variable(X[:3])) for optimizer in every_optimizer()]
        for optimizer, variable in pairs:
            optimizer.build([variable])

        def step(target):
            for optimizer, variable in pairs:
                optimizer.apply([variable - target], [variable])

        def stateless_step(target):
            for optimizer, variable in pairs:
                state = [v.value for v in optimizer.variables]
                new = optimizer.stateless_apply(state, [variable - target], [variable.value])
                for v, value in zip([variable, *optimizer.variables], new[0] + new[1]):
                    v.assign(value)

        run = compiled(step) if keras.backend.backend() == "plait" else stateless_step
        for k in range(1, 6):
            run(X[3 * k : 3 * k + 3])
        return [(variable, optimizer.variables) for optimizer, variable in pairs]

    agrees(function)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_keras_mixed_precision(policy):
    def function():
        optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(), 2.0**19)  # the first steps overflow
        return trained(dense(dtype=policy), optimizer), optimizer.dynamic_scale

    agrees(function, tolerance=3e-2)


def test_plait_mixed_precision():
    wide, model = trained(dense(), "sgd")[1], dense()
    keras_plait.set_precision(plait.MixedPrecision("bfloat16", force=True))
    try:
        narrow = trained(model, "sgd")[1]
    finally:
        keras_plait.set_precision(None)
    assert_agree(narrow, wide, 2e-2)
    assert not np.array_equal(narrow[0], wide[0])


class WithData(keras.Model):
    def train_step(self, data):
        return super().train_step(data) | {"extra": 7.0}


class WithState(keras.Model):
    def train_step(self, state, data):
        trainable, others, slots, metrics = state

        def objective(trainable):
            y_pred, changed, losses = self.stateless_call(
                trainable, others, data[0], training=True, return_losses=True
            )
            return ops.mean(ops.sparse_categorical_crossentropy(data[1], y_pred)) + sum(losses), changed

        (loss, others), gradients = plait.value_and_grad(objective, has_aux=True)(trainable)
        trainable, slots = self.optimizer.stateless_apply(slots, gradients, trainable)
        return {"extra": loss}, (trainable, others, slots, metrics)


class Delegating(keras.Model):
    def train_step(self, state, data):
        logs, state = super().train_step(state, data)
        return logs | {"extra": 7.0}, state


@pytest.mark.parametrize("kind", [WithData, WithState, Delegating])
def test_custom_train_step(kind):
    def optimizer():
        return optimizers.SGD(0.1, gradient_accumulation_steps=2)

    history, weights = trained(dense(kind), optimizer())
    assert "extra" in history
    assert_agree(weights, trained(dense(), optimizer())[1])


def test_a_step_is_one_program_that_updates_in_place():
    model = dense()
    trained(model)
    before = model.get_weights()
    arrays = [variable._own_array for variable in model.variables]
    model.train_function([(X[:8], LABELS[:8])])
    assert all(variable._array is array for variable, array in zip(model.variables, arrays))
    assert not np.array_equal(arrays[0], before[0])
    assert model.train_function.compiled.cache_info().compiles == 1


def test_callbacks_see_and_change_the_state():
    model, seen = dense(), []

    def after_batch(batch, logs):
        seen.append(model.weights[0].value)
        model.optimizer.learning_rate = 0.0
        model.stop_training = batch == 1

    trained(model, "sgd", fit={"callbacks": [keras.callbacks.LambdaCallback(on_train_batch_end=after_batch)]})
    assert len(seen) == 2
    np.testing.assert_array_equal(*seen)


def test_freezing_a_layer_takes_effect():
    model = dense()
    trained(model, "sgd")
    model.layers[1].trainable, before = False, model.get_weights()
    with pytest.warns(UserWarning, match="`trainable` state has changed"):
        model.fit(X, LABELS, 8, verbose=0)
    np.testing.assert_array_equal(model.layers[1].kernel, before[0])


class Branching(layers.Layer):
    def call(self, x):
        for _ in range(3):
            if ops.sum(x * x) > 0:
                break
        return x * 2


def test_a_step_that_cannot_compile_runs_eagerly():
    def make(layer):
        return seeded(keras.Sequential([keras.Input((6,)), layers.Dense(3), layer, layers.Softmax()]))

    with pytest.warns(plait.FallbackWarning, match=r"(?s)test_training.py:\d+: the truth of a condition"):
        found = trained(make(Branching()))[1]
    assert_agree(found, trained(make(layers.Rescaling(2)))[1])


def test_dropout_draws_afresh_on_every_step():
    model = keras.Sequential([keras.Input((6,)), layers.Dense(6), layers.Dropout(0.5)])
    model.compile(optimizers.SGD(0.0), "mse")
    assert len(set(model.fit(X, X, 24, 4, verbose=0, shuffle=False).history["loss"])) == 4


def test_files_move_both_ways(tmp_path):
    path, model = str(tmp_path / "model.keras"), dense()
    trained(model)
    model.save(path)

    def continued():
        model = keras.models.load_model(path)
        model.fit(X, LABELS, 8, verbose=0)
        model.save(path)
        return model.predict(X, verbose=0)

    model.fit(X, LABELS, 8, verbose=0)
    wanted = on_jax(continued)
    assert_agree([model.predict(X, verbose=0), keras.models.load_model(path)(X)], [wanted] * 2, 2e-4)


def test_no_other_framework_is_needed():
    script = (
        "import without_frameworks\n"
        "import keras_plait, keras, numpy as np\n"
        "model = keras.Sequential([keras.layers.Conv1D(2, 2), keras.layers.GRU(1)])\n"
        "model.compile('adam', 'mse')\n"
        "model.fit(np.ones((4, 3, 2)), np.ones(4))\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=Path(__file__).parent
    )
    assert done.returncode == 0, done.stderr


def test_the_example_learns_to_rewrite_dates():
    from examples import keras_dates

    assert keras_dates.main(epochs=3) > 0.9


def test_keras_refuses_to_export_from_an_outside_backend(tmp_path):
    with pytest.raises(NotImplementedError, match="only compatible with TensorFlow, JAX and Torch"):
        dense().export(str(tmp_path / "model"))


def test_a_model_can_be_exported_for_numpy_alone():
    model = keras.Sequential(
        [keras.Input((8,)), keras.layers.Dense(5, "relu"), keras.layers.Dense(3, "softmax")]
    )
    x = np.random.default_rng(0).random((4, 8), np.float32)
    package = packaged.package_of(lambda x: model(x), x)
    assert len(package.report.fixed) == len(model.weights)
    np.testing.assert_allclose(package.shipped(x), model.predict(x, verbose=0), rtol=1e-5)
