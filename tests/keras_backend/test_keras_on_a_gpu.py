"""Keras on the emulated GPU."""

import copy
import pickle

import emulator
import keras
import numpy as np
import pytest
from job_launcher import assert_succeeds, call_on_ranks, rank_and_size
from keras import layers

import plait

rng = np.random.default_rng(0)
tokens = rng.integers(1, 20, (32, 6)) * (np.arange(6) < rng.integers(1, 7, (32, 1)))
images, labels = rng.random((32, 6, 6, 2), np.float32), rng.integers(0, 3, 32)
MODELS = {
    "dense": lambda: [layers.Flatten(), layers.Dense(16), layers.BatchNormalization(), layers.Dropout(0.2)],
    "conv": lambda: [layers.Conv2D(4, 3, activation="relu"), layers.MaxPooling2D(), layers.Flatten()],
    "lstm": lambda: [layers.Embedding(20, 8, mask_zero=True), layers.LSTM(8)],
    "gru": lambda: [layers.Embedding(20, 8, mask_zero=True), layers.GRU(8)],
}


@pytest.fixture
def cuda(monkeypatch):
    yield from emulator.watched(monkeypatch)


def made(name):
    keras.utils.set_random_seed(0)
    x = images if name in ("dense", "conv") else tokens
    model = keras.Sequential([keras.Input(x.shape[1:]), *MODELS[name](), layers.Dense(3)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    return model, x


def trained(model, x):
    history = model.fit(x, labels, batch_size=16, epochs=2, shuffle=False, verbose=0).history
    return [history["loss"], model.predict(x, verbose=0), *model.get_weights()]


@pytest.mark.parametrize("name", MODELS)
def test_a_step_moves_only_its_batch_and_its_logs(name, cuda):
    with keras.device("gpu:0"):
        model, x = made(name)
    for actual, expected in zip(trained(model, x), trained(*made(name)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=2e-3)
    assert all(isinstance(v._array, plait.DeviceArray) for v in model.optimizer.variables)
    model.train_function([batch := (x[:16], labels[:16])])
    cuda.log.clear()
    model.train_function([batch])
    kinds = [kind for kind, _ in cuda.log]
    last = len(kinds) - kinds[::-1].index("launch")
    assert set(kinds[:last]) <= {"to device", "launch", "product"}
    assert cuda.bytes_moved("to device") <= sum(part.nbytes for part in batch) + 300
    assert cuda.bytes_moved("to host") <= 300  # with the record of failed checks


def test_variables_on_the_device_are_read_assigned_copied_and_saved(cuda, monkeypatch, tmp_path):
    monkeypatch.setenv("PLAIT_DEVICE", "cuda")
    model, x = made("conv")
    model.train_on_batch(x, labels)
    assert cuda.counts()["launch"]
    held, outputs = model.weights[0].value, model.predict_on_batch(x)
    before = held.copy()
    np.testing.assert_allclose(model(x), outputs, atol=1e-5)
    model.save(tmp_path / "model.keras")
    others = [keras.saving.load_model(tmp_path / "model.keras"), pickle.loads(pickle.dumps(model))]
    twin = copy.copy(model.weights[0])
    model.train_on_batch(x, labels)
    assert type(held) is type(outputs) is np.ndarray and not np.array_equal(model.weights[0].value, before)
    for value in (held, twin.value, *(other.weights[0].value for other in others)):
        np.testing.assert_array_equal(value, before)
    model.set_weights(others[0].get_weights())
    np.testing.assert_array_equal(model.predict_on_batch(x), outputs)
    cuda.log.clear()
    with keras.device("cpu:0"):
        model.train_on_batch(x, labels)
    assert not cuda.counts()["launch"] and type(model.weights[0]._array) is np.ndarray


def train_on_ranks():
    cuda, (rank, _) = emulator.install(), rank_and_size()
    expected = trained(*made("gru"))
    mesh = keras.distribution.DeviceMesh((2,), ["batch"], keras.distribution.list_devices("gpu"))
    keras.distribution.set_distribution(keras.distribution.DataParallel(mesh))
    model, x = made("gru")
    for actual, wanted in zip(trained(model, x), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-3, atol=2e-3)
    assert model.weights[0]._array.device == f"cuda:{rank}" and cuda.counts()["launch"] and not cuda.faults


def test_data_parallel_training_takes_a_gpu_for_each_rank():
    assert_succeeds(call_on_ranks(2, train_on_ranks))
