"""Draws, records and handlers in a step that needs values. Running eagerly is the oracle."""

import contextlib
import functools
import io
import threading
import time

import keras
import numpy as np
import pytest
from keras import layers, ops
from keras_oracle import assert_agree

import plait
from plait.capture.program import LOCK

X = np.random.default_rng(0).normal(size=(12, 3)).astype("f") + np.float32([2, -2] * 3).repeat(2)[:, None]


class Recording(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function, self.seen, self.seeds = function, [], keras.random.SeedGenerator(1)
        self.count, self.parts = self.add_weight((), "zeros", trainable=False), [layers.Dropout(0.5, seed=1)]

    def call(self, x):
        x = x * 2 if ops.sum(x) > 0 else x
        changed = self.function(self, x)
        return x if changed is None else changed

    def compute_output_shape(self, shape):
        return shape


def outcome(function, **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), layer := Recording(function)])
    model.compile(**options)
    return model.predict(X, 2, verbose=0), layer.count.numpy(), list(layer.seen)


def coin(seeds):
    return keras.random.uniform((), seed=seeds)


def branching_on_a_draw(self, x):
    if keras.random.uniform((), seed=self.seeds) > 0.5:
        self.seen.append(1)
    elif coin(self.seeds) > 0.5:
        self.seen.append(2)


def branching_on_local_functions(self, x):
    bound = functools.partial(coin, self.seeds)

    def inner():
        return coin(self.seeds)

    if bound() > 0.5:
        self.seen.append(1)
    if inner() > 0.5:
        self.seen.append(2)


def recording_a_draw(self, x):
    self.seen.append(keras.random.normal((), keras.random.uniform(()), seed=self.seeds) + 1)


def looping_on_a_draw(self, x):
    while coin(self.seeds) > 0.4:
        x = x * 0.9
    return x + coin(self.seeds)


def recording_a_new_array(self, x):
    row = np.zeros(2)
    self.seen.append(row)
    self.seen[-1] += int(ops.sum(x) > 0)


def making_text(self, x):
    best = int(ops.argmax(x))
    line = str(best) + "%3d" % best + "{:>3}".format(best) + format(best, "b")  # noqa: UP031, UP032
    self.seen.append(line)


def asking_for_types(self, x):
    array = ops.convert_to_numpy(x)
    answers = type(int(x[0, 0])) is int, isinstance(array, np.ndarray), isinstance(ops.sum(x), np.ndarray)
    return x * sum(answers)


def comparing_truths(self, x):
    first, second = bool(x[0, 0] > 0), bool(x[1, 1] > 2)
    return x * 2 if first is second else x


@pytest.mark.parametrize(
    "function",
    [
        branching_on_a_draw,
        branching_on_local_functions,
        recording_a_draw,
        looping_on_a_draw,
        recording_a_new_array,
        making_text,
        asking_for_types,
        comparing_truths,
    ],
)
def test_it_stays_compiled(function):
    assert_agree(outcome(function), outcome(function, run_eagerly=True))


def drawing_in_a_function(self, x):
    self.seen.append(coin(self.seeds))


def drawing_in_a_comprehension(self, x):
    self.seen.extend([keras.random.uniform((), seed=self.seeds) for _ in range(2)])


def calling_a_listed_layer(self, x):
    self.seen.append(self.parts[0](x, training=True))


def assigning_a_listed_variable(self, x):
    self.seen.append(self.weights[0].assign_add(1.0))


def recording_an_iterator(self, x):
    pairs = zip([1, 2], [3, 4])
    self.seen.extend(pairs)


def filling_a_recorded_list(self, x):
    row = []
    self.seen.append(row)
    row.append(int(ops.argmax(x)))


def redirecting(self, x):
    with contextlib.redirect_stdout(io.StringIO()):
        print(int(ops.argmax(x)))


def require_negative(x):
    if ops.sum(x) > 0:
        raise ValueError


def catching_from_a_function(self, x):
    try:
        require_negative(x)
    except ValueError:
        return -x


def suppressing(self, x):
    with contextlib.suppress(ValueError):
        require_negative(x)
        return -x


def root(x):
    return int(ops.sqrt(ops.sum(x)))


def catching_a_conversion(self, x):
    try:
        return x * root(x)
    except ValueError:
        return x


def comparing_identities(self, x):
    y = x
    if ops.sum(x) > 0:
        y = x * 2
    return y * 3 if y is x else y


def matching_a_truth(self, x):
    match bool(ops.sum(x) > 0):
        case True:
            return -x


def catching_everything(self, x):
    try:
        return x * int(ops.sum(x))
    except Exception:
        return x


@pytest.mark.parametrize(
    "function",
    [
        drawing_in_a_function,
        drawing_in_a_comprehension,
        calling_a_listed_layer,
        assigning_a_listed_variable,
        recording_an_iterator,
        filling_a_recorded_list,
        redirecting,
        catching_from_a_function,
        suppressing,
        catching_a_conversion,
        comparing_identities,
        matching_a_truth,
        catching_everything,
    ],
)
def test_it_runs_eagerly(function):
    with pytest.warns(plait.FallbackWarning, match=r"test_records_and_draws.py:\d+"):
        found = outcome(function)
    assert_agree(found, outcome(function, run_eagerly=True))


class Swallowing(layers.Layer):
    """No other line needs a value."""

    def __init__(self, is_nested):
        super().__init__()
        self.scale = layers.Lambda(self.scaled, output_shape=(3,)) if is_nested else self.scaled

    def scaled(self, x):
        return x * int(ops.sum(x))

    def call(self, x):
        try:
            return self.scale(x)
        except Exception:
            return x


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_handler_that_caught_a_refusal_is_not_compiled_in(is_nested):
    model = keras.Sequential([keras.Input((3,)), Swallowing(is_nested)])
    with pytest.warns(plait.FallbackWarning, match=r"test_records_and_draws.py:\d+"):
        assert_agree(model.predict(X[:2], verbose=0), X[:2] * int(X[:2].sum()))


def test_a_record_in_a_dict_of_the_layers():
    class Noting(layers.Layer):
        def __init__(self):
            super().__init__()
            self.notes = {}

        def call(self, x):
            self.notes["sum"] = ops.sum(x)
            return x * 2 if ops.sum(x) > 0 else x

        def compute_output_shape(self, shape):
            return shape

    model = keras.Sequential([keras.Input((3,)), layer := Noting()])
    assert_agree(model.predict(X[:2], verbose=0), X[:2] * 2)
    assert np.isclose(layer.notes["sum"], X[:2].sum())


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_training_reads_a_variable_as_an_array(run_eagerly):
    def counting(self, x):
        self.count.assign_add(1.0)
        count = self.count.numpy()
        self.seen.append(float(count))

    model = keras.Sequential([keras.Input((3,)), layers.Dense(3), layer := Recording(counting)])
    model.compile("sgd", "mse", run_eagerly=run_eagerly)
    model.fit(X, X, 4, verbose=0)
    assert layer.seen[-3:] == [1, 2, 3]


def test_another_threads_trace_does_not_end_compiling():
    def trace(begun):
        with LOCK:
            code, reporting.__code__ = reporting.__code__, reporting.__code__.replace(co_name="other")
            begun.set()
            time.sleep(0.05)
            reporting.__code__ = code

    def begin_a_trace():
        threading.Thread(target=trace, args=[begun := threading.Event()]).start()
        begun.wait()

    def reporting(self, x):
        print(begin_a_trace())

    assert outcome(reporting)[0].shape == X.shape
