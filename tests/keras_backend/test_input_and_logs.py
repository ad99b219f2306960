"""Prefetching, weights and TensorBoard."""

import threading

import keras
import numpy as np
import pytest
from keras.src.trainers.data_adapters import data_adapter_utils
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from keras_plait.src.batches import BATCHES_AHEAD, Prefetched, weights_of_classes

X, Y = np.ones((4, 2), "f"), np.ones((4, 1), "f")


@pytest.fixture(scope="module")
def model():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


class Loader(keras.utils.PyDataset):
    def __init__(self, failing=None):
        super().__init__()
        self.failing, self.loaded, self.threads = failing, [], set()

    def __len__(self):
        return 12

    def __getitem__(self, k):
        if k == self.failing:
            raise KeyError("no such file")
        self.loaded.append(k)
        self.threads.add(threading.current_thread())
        return X, Y


def test_batches_load_in_the_background_a_bounded_way_ahead(model):
    loader, leads = Loader(), []
    model.fit(loader, shuffle=False, verbose=0)  # building reads a batch too
    loader.loaded.clear()
    loader.threads.clear()
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda k, logs: leads.append(len(loader.loaded) - k - 1)
    )
    model.fit(loader, shuffle=False, verbose=0, callbacks=[watch])
    assert loader.loaded == list(range(12))
    assert max(leads) <= BATCHES_AHEAD
    assert threading.current_thread() not in loader.threads
    assert not any(thread.is_alive() for thread in loader.threads)


def test_an_exception_of_the_loader_reaches_the_caller_in_its_turn(model):
    before = int(model.optimizer.iterations)
    with pytest.raises(KeyError, match="no such file"):
        model.fit(Loader(failing=5), shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == before + 5


def test_a_generator_loses_no_batch_between_epochs(model):
    seen = []

    def batches():
        for k in range(100):
            seen.append(k)
            yield X, Y

    before = int(model.optimizer.iterations)
    model.fit(batches(), steps_per_epoch=4, epochs=3, shuffle=False, verbose=0)
    assert len(seen) == int(model.optimizer.iterations) - before == 12


@pytest.mark.parametrize(
    "y", [np.array([2, 0, 1, 2]), np.eye(3)[[2, 0, 1, 2]], np.array([[2.1], [0], [1], [2]])]
)
def test_class_weights(y, monkeypatch):
    lengths, original = [], data_adapter_utils.class_weight_to_sample_weights
    monkeypatch.setattr(
        data_adapter_utils,
        original.__name__,
        lambda y, weights: lengths.append(len(y)) or original(y, weights),
    )
    assert weights_of_classes(y, {"2": 5.0, 1: 0.5}).tolist() == [5, 1, 0.5, 5]
    assert lengths == [3]


@pytest.mark.parametrize(("frequency", "steps"), [("batch", range(1, 9)), (3, [3, 6]), ("epoch", [])])
def test_tensorboard(model, tmp_path, frequency, steps):
    callback = keras.callbacks.TensorBoard(str(tmp_path), update_freq=frequency, histogram_freq=1)
    history = model.fit(np.tile(X, (4, 1)), np.tile(Y, (4, 1)), 4, 2, verbose=0, callbacks=[callback]).history
    events = EventAccumulator(str(tmp_path / "train")).Reload()
    logged = events.Scalars("batch_loss") if "batch_loss" in events.Tags()["scalars"] else []
    assert [event.step for event in logged] == list(steps)
    assert [event.value for event in events.Scalars("epoch_loss")] == pytest.approx(history["loss"])
    assert events.Tags()["histograms"]


def test_loading_goes_on_after_the_main_thread_has_ended(monkeypatch):
    items = Prefetched(iter(range(7)), None)
    first = next(items)
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    assert [first, *items] == [*range(7)]
    items.close()
