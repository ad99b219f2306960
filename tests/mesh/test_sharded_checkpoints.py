import errno
import json
import os
import signal
import stat
import tracemalloc
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from job_launcher import assert_succeeds, call_on_ranks, rank_and_size
from scripts import on_linux, on_unix

import plait
from plait import CheckpointError, Layout, Mesh, load_sharded, save_sharded
from plait.mesh import block_files
from plait.runtime import systems

MANIFEST = "plait-checkpoint.json"
ONE = Mesh(1, "x")


def plain_tree():
    random = np.random.default_rng(0)
    return {
        "weights": random.normal(size=(5, 7)),
        "layers": [random.normal(size=(3, 1, 4)).astype(ml_dtypes.bfloat16), (np.arange(9) * 1j,)],
        "plain": [
            np.eye(3, 4, dtype=bool).T,
            np.zeros((0, 2)),
            np.array(2.5),
            np.arange(6, dtype=">i2")[::2],
        ],
        "numbers": (2**70, -0.0, float("nan"), 1 - 2j, True, None, "text", np.float32(3)),
        4: {},
    }


def sharded_tree(mesh):
    tree = plain_tree()
    half, (vector,) = tree["layers"]
    tree["weights"] = plait.shard(tree["weights"], Layout(("x", "y"), mesh))
    half = plait.shard(half, Layout((None, "x", "y"), mesh))
    tree["layers"] = [half, (plait.shard(vector, Layout("y", mesh)),)]
    return tree


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(got, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(got, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(got, np.ndarray):
        assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    else:
        assert repr(got) == repr(expected)


def file_of(folder, number):
    return folder / json.loads((folder / MANIFEST).read_text())["generation"] / f"{number}.npy"


def save_on_a_square(folder):
    tree = sharded_tree(Mesh((2, 2), ("x", "y")))
    save_sharded(folder, tree)
    assert_same(plait.gather(load_sharded(folder, tree)["layers"]), plain_tree()["layers"])


def load_on_a_line(folder):
    mesh = Mesh(3, "y")
    tree = load_sharded(folder, mesh)
    assert tree["weights"].layout == Layout((None, "y"), mesh)
    assert_same(plait.gather(tree), plain_tree())
    tree = load_sharded(folder, {"weights": Layout(("y", None), mesh), "layers": [None, Layout("y", mesh)]})
    assert_same(tree["weights"].local, plain_tree()["weights"][tree["weights"].block])
    assert_same(plait.gather(tree), plain_tree())


def test_a_checkpoint_loads_on_another_mesh_on_one_device_and_in_numpy(tmp_path):
    assert_succeeds(call_on_ranks(4, save_on_a_square, tmp_path))
    assert_succeeds(call_on_ranks(3, load_on_a_line, tmp_path))
    assert_same(load_sharded(tmp_path), plain_tree())
    on_one = load_sharded(tmp_path, ONE)
    assert on_one["weights"].layout == Layout(("x", None), ONE)
    assert_same(plait.gather(on_one), plain_tree())
    assert_same(np.load(file_of(tmp_path, 0)), plain_tree()["weights"])
    assert_same(np.load(file_of(tmp_path, 1)).view(ml_dtypes.bfloat16), plain_tree()["layers"][0])


def overwrite(path, position, data):
    with path.open("r+b") as file:
        file.seek(position, os.SEEK_END if position < 0 else os.SEEK_SET)
        file.write(data)


def edit_manifest(folder, old, new):
    (folder / MANIFEST).write_text((folder / MANIFEST).read_text().replace(old, new))


DAMAGE = [
    (lambda folder: (folder / MANIFEST).unlink(), "there is no checkpoint"),
    (lambda folder: os.truncate(folder / MANIFEST, 40), "json is damaged"),
    (lambda folder: (folder / MANIFEST).write_text("[]"), "json is damaged"),
    (lambda folder: edit_manifest(folder, "text", "test"), "json is damaged"),
    (lambda folder: edit_manifest(folder, '"version": 1', '"version": 2'), "version 2, newer"),
    (lambda folder: file_of(folder, 0).unlink(), "No such file"),
    (lambda folder: os.truncate(file_of(folder, 0), 200), "wrong length"),
    (lambda folder: overwrite(file_of(folder, 0), 0, b"junk"), "no valid header"),
    (lambda folder: np.save(file_of(folder, 0), np.ones(3)), "does not hold a float64 array"),
    (lambda folder: overwrite(file_of(folder, 0), -1, b"\x01"), r"data of tree\['weights'\] is damaged"),
]


def meet_faults(folder):
    folder, (rank, size) = Path(folder), rank_and_size()
    mesh = Mesh((size, 1), ("x", "y"))
    tree = sharded_tree(mesh)
    for damage, message in DAMAGE:
        save_sharded(folder, tree)
        if rank == 0:
            damage(folder)
        with pytest.raises(CheckpointError, match=message):
            load_sharded(folder, mesh)

    save_sharded(folder, tree)
    newer = {"weights": tree["weights"]}
    for step, culprit in [("os.pwrite", 1), ("os.fsync", 0), ("os.replace", 0)]:
        failing = mock.patch(step, side_effect=OSError("disk full"))
        if rank == culprit:
            failing.start()
        with pytest.raises(CheckpointError, match=rf"disk full \(on rank {culprit}\)"):
            save_sharded(folder, newer)
        failing.stop()
        assert_same(plait.gather(load_sharded(folder, mesh)), plain_tree())
    with pytest.raises(plait.RanksDisagree):
        save_sharded(folder, tree if rank else newer)

    large = plait.from_local(np.ones((1024, 1024)), Layout((None, "x"), mesh))
    tracemalloc.start()
    save_sharded(folder, large)
    assert tracemalloc.get_traced_memory()[1] < large.local.nbytes / 2
    load_sharded(folder, Layout(("x", None), mesh))
    assert tracemalloc.get_traced_memory()[1] < large.local.nbytes * 1.5


def test_every_rank_hears_of_a_fault_and_none_holds_the_whole(tmp_path):
    assert_succeeds(call_on_ranks(2, meet_faults, tmp_path))


def die_while_saving(folder, step, culprit):
    tree = sharded_tree(Mesh((2, 1), ("x", "y")))
    if rank_and_size()[0] == int(culprit):
        setattr(os, step, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    save_sharded(folder, tree)


@pytest.mark.parametrize(("step", "culprit"), [("pwrite", 1), ("replace", 0)])
def test_a_rank_killed_during_a_save_leaves_the_last_checkpoint(tmp_path, step, culprit):
    save_sharded(tmp_path, [np.arange(3)])
    assert call_on_ranks(2, die_while_saving, tmp_path, step, culprit).returncode != 0
    assert len(list(tmp_path.glob("plait-generation-*"))) == 2
    assert_same(load_sharded(tmp_path), [np.arange(3)])
    save_sharded(tmp_path, 1)
    assert len(list(tmp_path.glob("plait-generation-*"))) == 1


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_save_may_finish_in_the_middle_of_a_load(tmp_path, monkeypatch, has_locks):
    old, new, read = [np.zeros(3)] * 2, [np.ones(4)] * 3, block_files.read
    save_sharded(tmp_path, old)

    def read_and_save(*details):
        monkeypatch.setattr(block_files, "read", read)
        block = read(*details)
        save_sharded(tmp_path, new)
        return block

    monkeypatch.setattr(block_files, "read", read_and_save)
    if not has_locks:
        monkeypatch.setattr(
            systems.HOST, "lock_file", mock.Mock(side_effect=OSError(errno.ENOLCK, "No locks"))
        )
    assert_same(load_sharded(tmp_path), old if has_locks else new)
    save_sharded(tmp_path, new)
    assert len(list(tmp_path.glob("plait-generation-*"))) == 1


@on_linux
def test_a_folder_that_cannot_be_synced_is_no_failed_write(tmp_path, monkeypatch):
    def sync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", sync)
    for code in (errno.EINVAL, errno.ENOTSUP):
        save_sharded(tmp_path, np.array([code]))
        assert load_sharded(tmp_path) == code
    code = errno.EIO
    with pytest.raises(CheckpointError, match=os.strerror(code)):
        save_sharded(tmp_path, np.ones(1))


def version_1_tree():
    """What two ranks of Plait 0.1.0 saved in `version_1`, with the layouts below. Never save it again."""
    grid = np.arange(15).reshape(5, 3) - 4
    names = ("float64", "float32", "float16", ml_dtypes.bfloat16, "int64", "uint8", "bool")
    return {
        "cut": [*(grid.astype(name) for name in names), (grid * (1 - 2j)).astype("complex64")],
        "plain": (np.arange(3, dtype=">i2"), np.zeros((0, 2)), np.array(2.5), np.float32(3)),
        "numbers": (2**70, -0.0, float("nan"), 1 - 2j, True, None, "text"),
        7: {},
    }


VERSION_1_AXES = [("x", None), (None, "x"), (None, None), ("x", "y")] * 2


def load_version_1(ranks):
    mesh = Mesh((int(ranks), 1), ("x", "y"))
    tree = load_sharded(Path(__file__).with_name("version_1"), mesh)
    assert [x.layout for x in tree["cut"]] == [Layout(axes, mesh) for axes in VERSION_1_AXES]
    assert_same(plait.gather(tree), version_1_tree())


def test_a_checkpoint_of_version_1_opens_whole():
    assert_same(load_sharded(Path(__file__).with_name("version_1")), version_1_tree())
    load_version_1(1)
    assert_succeeds(call_on_ranks(2, load_version_1, 2))


@on_unix
def test_a_save_removes_only_what_a_save_wrote(tmp_path):
    save_sharded(tmp_path, np.ones(2))
    old = file_of(tmp_path, 0)
    (tmp_path / "mine").mkdir()
    (tmp_path / f"plait-generation-{'0' * 32}").symlink_to(tmp_path / "mine")
    others = [tmp_path / "0.npy", tmp_path / "mine" / "0.npy", old.parent / "notes.txt"]
    for path in others:
        path.touch()
    save_sharded(tmp_path, np.zeros(2))
    assert not old.exists() and all(path.exists() for path in others)


@pytest.mark.parametrize("leaf", [{1, 2}, np.array(["a"]), np.array([None]), {(1,): 2}, np.ma.ones(2)])
def test_what_cannot_be_saved_is_named(tmp_path, leaf):
    with pytest.raises(TypeError, match=r"tree\['a'\]\[0\]"):
        save_sharded(tmp_path, {"a": [leaf]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("layouts", "message"),
    [
        ({"wieghts": None}, "has the key 'wieghts'"),
        ({"layers": [None]}, "has 2 items"),
        ([None], "has a list for tree, which is a saved dict"),
        ({"weights": Layout("x", ONE)}, r"rank 1, but tree\['weights'\] has rank 2"),
    ],
)
def test_layouts_must_fit_the_checkpoint(tmp_path, layouts, message):
    save_sharded(tmp_path, plain_tree())
    with pytest.raises(ValueError, match=message):
        load_sharded(tmp_path, layouts)


@pytest.mark.parametrize("axes", [("x", "y", None), (None, "y", "x"), (None, None, "y")])
def test_checksums_do_not_depend_on_the_cuts(axes):
    array = np.random.default_rng(0).random((5, 3, 40_000))
    mesh = Mesh([2 if name in axes else 1 for name in "xy"], ("x", "y"))
    blocks = [Layout(axes, mesh).block(array.shape, rank) for rank in range(mesh.size)]
    total = sum(block_files.checksum(array[block], array.shape, block) for block in blocks)
    words = array.reshape(-1).view(np.uint32)
    assert total % 2**64 == int((words * (2 * np.arange(words.size, dtype=np.uint64) + 1)).sum())
