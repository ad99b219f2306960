"""What scripts that were written for other backends rely on."""

import keras
import numpy as np
import pytest
import scipy.sparse
from keras import layers, ops
from keras_oracle import assert_agree, compiled, on_jax

import plait

X = np.random.default_rng(0).normal(size=(8, 4)).astype("f")


def test_a_layer_that_adds_in_place_leaves_its_input_alone():
    class Shifted(layers.Layer):
        def call(self, x):
            x += 1
            return x

    x = keras.Input((4,))
    hidden = layers.Rescaling(2)(x)
    model = keras.Model(x, Shifted()(hidden) + hidden)
    assert_agree([model(X), model.predict(X, verbose=0)], [4 * X + 1] * 2)


def test_a_compiled_augmented_assignment_makes_a_new_tensor():
    one = keras.Variable(1.0)

    def function(x):
        total, row, alias = ops.zeros(x.shape), x[:1], x
        total += one
        total *= x
        row += x
        x *= 2
        return total, row, alias, x

    run = compiled(function)
    assert_agree([run(X), run(X)], [(X, X[:1] + X, X, 2 * X)] * 2)


@pytest.mark.parametrize(
    "write", [np.copyto, lambda a, x: np.add(a, x, out=a), lambda a, x: np.add.at(a, ..., x)]
)
def test_a_compiled_write_to_a_constant_is_refused(write):
    with pytest.raises(plait.CompileError, match="a constant array is changed in place"):
        compiled(lambda x: write(ops.zeros(x.shape), x))(X)


def test_a_loss_that_is_added_in_a_loop_is_refused_only_if_it_is_used():
    class Cell(layers.Layer):
        state_size = 1

        def call(self, x, states):
            self.add_loss(ops.sum(x))
            return x, [x]

    model = keras.Sequential([keras.Input((4, 1)), layers.RNN(Cell())])
    model.compile("sgd", "mse")
    assert_agree(model.predict_on_batch(X[..., None]), X[:, -1:])
    with pytest.raises(ValueError, match="adds a loss inside a branch or a loop"):
        model.test_on_batch(X[..., None], X[:, 0])


def test_adding_in_place_to_a_value_leaves_the_variable_alone():
    small, large = keras.Variable(X), keras.Variable(np.zeros(2**17, "f"))
    value = ops.convert_to_tensor(small)
    value += 1
    np.testing.assert_array_equal(small.numpy(), X)
    with pytest.raises(ValueError, match="read-only"):
        large.value[0] = 1
    assert large.numpy().flags.writeable


def test_a_generator_may_refill_its_arrays_or_give_sparse_ones():
    def batches():
        yield from ((scipy.sparse.csr_matrix(row),) for row in X[:2, None])
        row = np.empty((1, 4), "f")
        for row[0] in X[2:]:
            yield (row,)

    assert_agree(keras.Sequential([layers.Identity()]).predict(batches(), verbose=0), X)


def test_a_sparse_matrix_is_made_dense():
    assert_agree(keras.Sequential([layers.Identity()]).predict(scipy.sparse.csr_matrix(X), verbose=0), X)


def test_an_epoch_may_end_in_the_middle_of_an_execution():
    class Endless(keras.utils.PyDataset):
        num_batches = None

        def __getitem__(self, index):
            return X, X

    model = keras.Sequential([keras.Input((4,)), layers.Dense(4)])
    model.compile("sgd", "mse", steps_per_execution=3)
    model.fit(Endless(workers=2), steps_per_epoch=4, epochs=3, shuffle=False, verbose=0)
    assert model.optimizer.iterations.numpy() == 18


def test_adapting_again_and_adding_a_layer_take_effect():
    model = keras.Sequential([keras.Input((4,)), layer := layers.Normalization()])
    for x in (X, 3 * X + 1):
        layer.adapt(x)
        assert_agree(model.predict(x, verbose=0), (X - X.mean(0)) / X.std(0))
    model.add(layers.ReLU())
    assert model.predict(X, verbose=0).min() == 0


def test_image_augmentation_is_compiled():
    def make():
        warps = [layers.RandomRotation(0.2, seed=1), layers.RandomZoom(0.2, seed=2)]
        return keras.Sequential(
            [keras.Input((4, 4, 1)), *warps, layers.Flatten(), layers.Dense(1, None, False, "ones")]
        )

    model, images = make(), X.reshape(2, 4, 4, 1)
    model.compile("sgd", "mse")
    assert model.jit_compile
    wanted = np.mean(make()(images, training=True) ** 2)
    assert model.train_on_batch(images, np.zeros(2)) == pytest.approx(wanted, 1e-4)


def test_a_gradient_through_integers_is_zero():
    assert not ops.grad(lambda x: ops.cast(ops.cast(x, "int32"), "float32"))(X).any()


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_a_compiled_cast_to_float8_rounds_as_an_eager_one(dtype):
    def there_and_back(x):
        return ops.cast(ops.cast(x, dtype), "float32")

    every_half = np.arange(2**16, dtype=np.uint16).view(np.float16).astype("f")
    np.testing.assert_array_equal(compiled(there_and_back)(every_half), there_and_back(every_half))


def test_float8_training():
    model = keras.Sequential([keras.Input((4,)), layer := layers.Dense(2)])
    layer.quantize("float8")
    model.compile("sgd", "mse")
    wanted = np.mean(model(X) ** 2)
    assert model.train_on_batch(X, np.zeros((8, 2))) == pytest.approx(wanted, 1e-5)
    assert layer.inputs_amax_history[0] == np.abs(X).max()


class Stateless(keras.Sequential):
    def train_step(self, data):
        def objective(values):
            others = [v.value for v in self.non_trainable_variables]
            y, others, losses = self.stateless_call(
                values, others, data[0], training=True, return_losses=True
            )
            return ops.mean(y) + sum(losses) + ops.sum(others[0])

        self.optimizer.apply(ops.grad(objective)(self.trainable_variables))
        return {}


@pytest.mark.parametrize("kind", [keras.Sequential, Stateless])
def test_remat_keeps_masks_losses_and_updates(kind):
    def trained(mode):
        keras.utils.set_random_seed(0)
        normalization = layers.BatchNormalization()
        with keras.RematScope(mode):
            parts = [layers.Embedding(3, 2, mask_zero=True), layers.Dense(2, activity_regularizer="l2")]
            model = kind([keras.Input((4,)), *parts, normalization])
        model.compile("sgd", "mse")
        model.train_on_batch(np.abs(X).astype("i") % 3, np.ones((8, 4, 2)))
        return model.get_weights()

    assert_agree(trained("full"), trained(None))


def test_the_gradient_of_gammainc_by_its_shape():
    a, x = np.array([[1, 1, 2, 0.01, 30.5, 1e4, 1e4, 3, 3], [1, 60, 5, 0.3, 2, 9950, 10100, 0, np.inf]], "f")
    # From mpmath, at 80 digits.
    wanted = [
        -0.4317297,
        -4.105015e-26,
        -0.0558599,
        -0.9087458,
        -4.091598e-25,
        -0.003528038,
        -0.002415688,
        0,
        0,
    ]
    np.testing.assert_allclose(ops.grad(ops.gammainc)(a, x), wanted, rtol=2e-6)


@pytest.mark.parametrize("dtype", ["int64", "uint8", "float32", "str", "object"])
def test_to_categorical_counts_the_classes(dtype):
    assert_agree(keras.utils.to_categorical(np.array([[0], [2]]).astype(dtype)), np.eye(3, dtype="f")[::2])


def test_to_categorical_checks_the_labels_that_one_hot_ignores():
    with pytest.raises(IndexError):
        keras.utils.to_categorical(np.array([1, 2, 3]), 3)
    assert not ops.one_hot(np.array([-1, 3]), 3).any()


def test_a_masked_start_of_an_unrolled_layer_is_zero():
    def function():
        layer, state = layers.GRU(2, unroll=True, return_sequences=True), ops.ones((2, 2))
        mask = ops.array([[False, True, False], [False, False, False]])
        return layer(ops.ones((2, 3, 1)), initial_state=state, mask=mask) == 0

    assert_agree(function(), on_jax(function))


def test_a_numpy_scalar_in_a_config_is_saved_as_a_number(tmp_path):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1), layers.Dropout(np.float32(0.5))])
    steps = np.arange(9).max() + 1
    model.compile(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, steps)), "mse")
    model.save(tmp_path / "model.keras")
    config = keras.models.load_model(tmp_path / "model.keras").optimizer.get_config()
    assert type(config["learning_rate"]["config"]["decay_steps"]) is int


def test_logs_are_flat_and_hold_floats():
    class Pair(keras.metrics.MeanSquaredError):
        def result(self):
            return {"once": super().result(), "twice": 2 * super().result()}

    model = keras.Sequential([keras.Input((4,)), layers.Dense(4)])
    model.compile("sgd", "mse", metrics=[Pair()])
    history = model.fit(X, X, validation_data=(X, X), verbose=0).history
    assert {"once", "twice", "val_once", "val_twice"} < set(history)
    for logs in model.evaluate(X, X, verbose=0), model.test_on_batch(X, X), model.train_on_batch(X, X):
        assert [type(value) for value in logs] == [float] * 3


def test_a_layer_may_give_a_scalar_a_mask():
    class Total(layers.Layer):
        def compute_mask(self, x, mask):
            return ops.array(True)

        def call(self, x):
            return 2 * ops.sum(x)

    assert_agree(Total()(X), np.asarray(2 * X.sum()))


def test_a_random_crop_is_compiled():
    def gradient(layer):
        return ops.grad(lambda x: layer(x, training=True) ** 2)

    images, crops = X.reshape(2, 4, 4, 1), [layers.RandomCrop(2, 3, seed=3) for _ in range(2)]
    found = compiled(lambda x: (crops[0](x, training=True), gradient(crops[0])(x)))(images)
    assert_agree(found, [crops[1](images, training=True), gradient(crops[1])(images)])
