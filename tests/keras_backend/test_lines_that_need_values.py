"""A line that needs a tensor's value leaves the rest of its step compiled. Running eagerly is the oracle."""

import logging
import math
import types

import keras
import numpy as np
import pytest
import scipy.ndimage
import scipy.special
import scipy.stats
from keras import layers, ops
from keras_oracle import assert_agree

import plait

X = np.random.default_rng(0).normal(size=(16, 3)).astype("f") + np.repeat([2, -2, 2, -2], 4)[:, None]
Y = np.abs(X[:, :2])


def made(layer, kind=keras.Sequential, loss="mse", **options):
    keras.utils.set_random_seed(0)
    model = kind([keras.Input((3,)), layers.Dense(2, kernel_initializer="ones"), layer])
    model.compile(keras.optimizers.SGD(0.01), loss, **options)
    return model


def fitted(model):
    logs = model.fit(X, Y, 4, shuffle=False, verbose=0).history
    return np.float32([*logs.values()]), model.get_weights()


def layer_of(function):
    class Custom(layers.Layer):
        def call(self, x):
            return function(x)

        def compute_output_shape(self, shape):
            return shape

    return Custom()


def assert_as_eager(make):
    model = make()
    assert_agree(fitted(model), fitted(make(run_eagerly=True)))
    assert model.train_function.compiled.cache_info().compiles == 1


def branching(x):
    mean, scale = ops.mean(x), 1.0
    if mean > 100:
        raise ValueError("never")
    elif mean > 0 and not ops.any(ops.isnan(x)):
        temporary = x[0]
        x, scale = x + temporary, 0.5
    else:
        temporary = None
    assert -100 < mean < 100
    is_usual = not mean > 50 or mean < 0
    scale = scale * ((not mean > 0) + (not mean > 100)) if is_usual else 0.0
    for _ in range(2):
        if x.shape[-1] == 3 or ops.max(x) < 0:
            x = x + 1
    if bool(ops.min(x) > 1) is True:
        return x * scale
    return (ops.tanh(x) if mean < -5 else -x) * scale


def test_branches_on_tensors_are_native():
    assert_as_eager(lambda **options: made(layer_of(branching), **options))


def halving(x):
    steps = 0
    while ops.max(ops.abs(x)) > 1 and steps < 10:
        half = x / 2
        x, steps = half, steps + 1
    return x * steps


def test_a_loop_that_a_tensor_ends_is_native():
    assert_as_eager(lambda **options: made(layer_of(halving), **options))


class Choosing(layers.Layer):
    def __init__(self):
        super().__init__()
        self.words = layers.Embedding(9, 2, keras.initializers.RandomNormal(seed=0), mask_zero=True)
        self.pool, self.norm = layers.GlobalAveragePooling1D(), layers.BatchNormalization()

    def build(self, shape):
        self.words.build(shape)
        self.norm.build((None, 2))

    def call(self, x, training=False):
        ids = ops.cast(ops.clip(x, 0, 8), "int32") + np.int32([0, 1])
        if ops.mean(x) > 0:
            x, words = self.norm(x, training=training), self.words(ids // 8 * 8)
        else:
            words = self.words(ids)
        return x + self.pool(words)


def test_a_branch_keeps_masks_and_updates_variables_only_if_taken():
    assert_as_eager(lambda **options: made(Choosing(), **options))


def test_any_table_can_be_indexed():
    class Tables(layers.Layer):
        def __init__(self):
            super().__init__()
            self.fixed, self.learnt = (np.arange(3, dtype="f"),), self.add_weight((3,), "ones")

        def call(self, x):
            ids = ops.cast(x > 0, "int32")
            return x * self.learnt[ids] + self.fixed[0][ids] + np.float32([4, 5]).take(ids)

    model = made(Tables())
    assert_agree(model.predict_on_batch(X[::4]), model(X[::4]))


def with_numpy(x):
    steady = ops.convert_to_numpy(x)
    x = x + scipy.ndimage.gaussian_filter(steady, 1)
    rank = scipy.special.expit(np.asarray(steady)).argmax(axis=1)
    size = max(float(np.abs(steady).max()), 1.0)
    ramp = np.arange(len(steady))
    size += float(scipy.stats.spearmanr(steady[:, 0] + ramp, ramp).statistic) / 2
    assert isinstance(size, float)
    return x / math.sqrt(size) + np.array([[0, 1], [2, 3]], "f")[rank] * int(size)


def test_numbers_arrays_and_scipy_stay_in_the_program():
    assert_as_eager(lambda **options: made(layer_of(with_numpy), **options))


def test_a_number_does_not_cut_a_gradient_silently():
    model = made(layer_of(lambda x: x / float(ops.max(x))))
    with pytest.warns(plait.FallbackWarning), pytest.raises(plait.CompileError):
        fitted(model)


class Logged(keras.Sequential):
    def __init__(self, *args):
        super().__init__(*args)
        self.trail, self.done = [], 0

    def train_step(self, data):
        self.done += 1
        self.trail.append(self.layers[0].kernel.value)
        logs = super().train_step(data)
        self.trail.append(ops.convert_to_numpy(self.layers[0].kernel))
        if self.done % 2 == 0:
            print(f"step {int(self.optimizer.iterations)}: {float(logs['loss']):.3f}")
        message = f"{logs['loss']:.3f}"
        logging.warning(message)
        return logs


def test_records_are_kept_at_every_step(capsys, caplog):
    model = made(layers.Identity(), Logged)
    before = model.get_weights()[0]
    fitted(model)
    assert_agree([model.trail[0], model.trail[-1]], [before, model.get_weights()[0]], 0)
    assert_agree(list(model.trail[1:-1:2]), list(model.trail[2::2]), 0)
    assert model.train_function.compiled.cache_info().compiles == 1
    printed, logged = capsys.readouterr().out, list(caplog.messages)
    assert (len(model.trail), model.done, len(logged)) == (8, 4, 4)
    assert printed == f"step 2: {logged[1]}\nstep 4: {logged[3]}\n"


def test_an_item_is_a_number():
    seen = []
    model = made(layer_of(lambda x: x), loss=lambda y, y_pred: recorded(ops.mean(y_pred)))

    def recorded(loss):
        seen.append(loss.item())
        return loss

    model.evaluate(X[:4], Y[:4], verbose=0)
    seen.clear()
    assert [model.test_on_batch(X[k : k + 4], Y[:4]) for k in (0, 4)] == seen


def test_a_loss_and_a_metric_may_need_values(capsys):
    def loss(y, y_pred):
        error = ops.mean(ops.abs(y - y_pred))
        print(error)
        return error if error > 5 else error * 2

    class Large(keras.metrics.Sum):
        def update_state(self, y, y_pred, sample_weight=None):
            if float(ops.mean(y_pred)) > 0:
                super().update_state(np.median(np.asarray(y_pred)))

    found = fitted(made(layers.Identity(), loss=loss, metrics=[Large()]))
    assert len([float(line) for line in capsys.readouterr().out.splitlines()[-4:]]) == 4

    def plain_loss(y, y_pred):
        error = ops.mean(ops.abs(y - y_pred))
        return ops.where(error > 5, error, error * 2)

    class Plain(keras.metrics.Sum):
        def update_state(self, y, y_pred, sample_weight=None):
            super().update_state(ops.where(ops.mean(y_pred) > 0, ops.median(y_pred), 0))

    assert_agree(found, fitted(made(layers.Identity(), loss=plain_loss, metrics=[Plain()])))


def test_an_error_is_raised_by_the_batch_that_meets_it():
    def checked(x):
        assert ops.min(x) > 0, f"negative: {float(ops.min(x)):.0f}"
        return x

    model = made(layer_of(checked))
    assert_agree(model.predict_on_batch(np.ones((1, 3), "f")), np.full((1, 2), 3, "f"))
    with pytest.raises(AssertionError, match="negative: -3"):
        model.predict_on_batch(-np.ones((1, 3), "f"))


def counting():
    state = {"calls": 0}

    def function(x):
        state["calls"] += 1
        return x * (state["calls"] > 100) if ops.sum(x) > 0 else x

    return function


def collecting(x):
    parts = [x]
    if ops.sum(x) > 0:
        parts.append(x * 2)
    return sum(parts)


def drawing(x):
    return x + 0 * np.random.rand() if ops.sum(x) > 0 else -x


def reshaping(x):
    y = x
    if ops.sum(x) > 0:
        y = x[:1]
    return x + y


DROPOUT = layers.Dropout(0.5)


def printing_a_layer(x):
    print(float(ops.sum(DROPOUT(x, training=True))))
    return x


@pytest.mark.parametrize("function", [printing_a_layer, counting(), collecting, drawing, reshaping])
def test_what_must_run_at_every_step_runs_eagerly(function):
    model, code = made(layer_of(function)), function.__code__
    with pytest.warns(plait.FallbackWarning, match=r"test_lines_that_need_values.py:\d+"):
        found = model.predict(X, 4, verbose=0)
    assert_agree(found, np.concatenate([model(x) for x in np.split(X, 4)]))
    assert function.__code__ is code


def printing_what_changes_later(x):
    counts = np.zeros(2)
    print(int(ops.sum(x) > 0) + counts.sum())
    counts[0] = 1
    return x


def printing_a_field(x):
    record = types.SimpleNamespace(sign=int(ops.sum(x) > 0))
    print(record.sign)
    return x


def printing_through_a_closure(x):
    sign = int(ops.sum(x) > 0)

    def described():
        return sign * 2

    print(described())
    return x


def printing_what_it_takes(x):
    scales = [1, 2, int(ops.sum(x) > 0)]
    print(scales.pop())
    return x * scales[-1]


def choosing_a_list(x):
    first, second = [1.0], [2.0]
    chosen = first if ops.sum(x) > 0 else second
    chosen.append(5.0)
    return x * sum(first)


def choosing_an_array(x):
    chosen = original = np.array(x)
    if ops.sum(x) > 0:
        chosen = original * 2
    chosen[0] = 0
    return x + original


def keeping_a_list_through_a_loop(x):
    scales = original = [1.0]
    while ops.max(x) > 2:
        x, scales = x / 2, [scales[0] * 2]
    original[0] = 3.0
    return x * scales[0]


def advancing(x):
    scales = iter([1.0, 2.0, 3.0])
    if ops.sum(x) > 0:
        for _, scale in zip([0], scales):
            x = x * scale
    return x * sum(scales)


def catching_around_two_kinds(x):
    if ops.sum(x) > 0:  # noqa: SIM108
        factor = 2
    else:
        factor = 2.5
    try:
        return x * factor
    except Exception:
        return x


@pytest.mark.parametrize(
    "function",
    [
        catching_around_two_kinds,
        printing_what_changes_later,
        printing_a_field,
        printing_through_a_closure,
        printing_what_it_takes,
        choosing_a_list,
        choosing_an_array,
        keeping_a_list_through_a_loop,
        advancing,
    ],
)
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_objects_that_the_step_makes_behave_as_in_python(function, capsys):
    found, printed = made(layer_of(function)).predict(X, 4, verbose=0), capsys.readouterr().out
    assert_agree(found, made(layer_of(function), run_eagerly=True).predict(X, 4, verbose=0))
    assert printed == capsys.readouterr().out


def test_eager_training_reads_a_float_that_has_no_gradient():
    layer = layer_of(lambda x: x * float(ops.stop_gradient(ops.mean(x))))
    found = made(layer, run_eagerly=True).train_on_batch(X, Y)
    assert found == pytest.approx(made(layer_of(lambda x: x * ops.mean(x))).test_on_batch(X, Y))


def test_a_report_that_hands_a_layer_to_a_function_keeps_its_loss():
    def penalised(layer, x):
        layer.add_loss(ops.mean(x * x))
        return float(ops.mean(x))

    class Penalising(layers.Identity):
        def call(self, x):
            print(penalised(self, x))
            return x

    with pytest.warns(plait.FallbackWarning, match="also calls a layer"):
        found = made(Penalising()).test_on_batch(X, Y)
    assert found == pytest.approx(made(Penalising(), run_eagerly=True).test_on_batch(X, Y))


def test_a_report_that_changes_what_the_step_reads_ends_compiling():
    settings = {"scale": 1}

    def doubled():
        settings["scale"] *= 2

    def function(x):
        y = x * settings["scale"]
        print(float(ops.sum(y)), doubled())
        return y

    model = made(layer_of(function))
    with pytest.warns(plait.FallbackWarning, match="has changed a Python object"):
        found = model.predict(np.ones((3, 3), "f"), 1, verbose=0)
    assert found[:, 0].tolist() == [3, 6, 12]
