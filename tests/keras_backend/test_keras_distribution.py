"""`keras.distribution` on real ranks."""

import importlib
import pathlib

import numpy as np
import pytest
from job_launcher import assert_succeeds, call_on_ranks

rng = np.random.default_rng(0)
X, LABELS = rng.normal(size=(17, 4, 4, 2)).astype("f"), rng.integers(0, 3, 17)  # a last batch of one


def trained(seed, x=X, labels=LABELS, batch_size=8, callbacks=()):
    import keras
    from keras import layers

    keras.utils.set_random_seed(seed)
    model = keras.Sequential(
        [
            keras.Input((4, 4, 2)),
            layers.Conv2D(3, 2, use_bias=False),
            layers.BatchNormalization(),
            layers.Flatten(),
            layers.Dense(6, activation="tanh", name="wide"),
            layers.Dropout(0.2),
            layers.Dense(3, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(x, labels, batch_size, 2, verbose=0, callbacks=list(callbacks), shuffle=False).history
    return model, [history["loss"], history["accuracy"], *model.get_weights()]


def on_a_rank(folder):
    importlib.import_module("without_frameworks")
    import keras
    from keras import distribution

    import plait

    def assert_close(found, wanted):
        for ours, theirs in zip(found, wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-5)

    rank, (alone, wanted) = keras.src.backend.distribution_lib.process_id(), trained(0)
    own = pathlib.Path(folder, str(rank))
    own.mkdir()
    layouts = distribution.LayoutMap(distribution.DeviceMesh((1, 2), ("batch", "model")))
    layouts[".*wide/kernel"], layouts[".*wide/output"] = (None, "model"), ("batch", "model")
    for strategy in (distribution.DataParallel(), distribution.ModelParallel(layout_map=layouts)):
        callbacks = [
            keras.callbacks.ModelCheckpoint(own / "best.keras"),
            keras.callbacks.CSVLogger(own / "log.csv"),
            keras.callbacks.TensorBoard(own / "board", histogram_freq=1),
        ]
        with strategy.scope():
            model, found = trained(rank, callbacks=callbacks)  # the first rank's seed counts
            assert_close([*found, model.predict(X[:8], verbose=0)], [*wanted, alone(X[:8])])
            model.save_weights(own / "last.weights.h5")
    assert model.get_layer("wide").kernel._array.local.shape == (27, 3)
    assert sum(isinstance(v._array, plait.ShardedArray) for v in model.optimizer.variables) == 2
    assert len(list(own.iterdir())) == (4 if rank == 0 else 0)

    # Each rank loads its own half of each batch, and the second has a batch to spare.
    rows = np.arange(24).reshape(3, 2, 4)[: 2 + rank, rank].ravel() % 17
    wanted = trained(0, X[:16], LABELS[:16])[1]
    with distribution.DataParallel(auto_shard_dataset=False).scope():
        assert_close(trained(0, X[rows], LABELS[rows], 4)[1], wanted)


def test_two_ranks_give_the_weights_of_one(tmp_path):
    assert_succeeds(call_on_ranks(2, on_a_rank, tmp_path))


def test_one_process_needs_no_mpi():
    from keras import distribution

    assert distribution.list_devices() == ["cpu:0"]
    with distribution.DataParallel().scope():
        assert np.isfinite(trained(0, X[:8], LABELS[:8])[1][0]).all()
    mesh = distribution.DeviceMesh((2,), ["batch"], ["cpu:0", "cpu:1"])
    with pytest.raises(ValueError, match="mpiexec -n 2"):
        distribution.TensorLayout(["batch"], mesh).backend_layout  # noqa: B018
