import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
from job_launcher import assert_succeeds, call_on_ranks, launch, rank_and_size

import plait
from plait import Layout, Mesh, RanksDisagree
from plait.runtime import threads

ONE, SQUARE = Mesh(1, "x"), Mesh((2, 2), ("x", "y"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Mesh((), ()), "a name and a positive length"),
        (lambda: Mesh((2, 2), "x"), "a name and a positive length"),
        (lambda: Mesh(0, "x"), "a name and a positive length"),
        (lambda: Mesh(2, ""), "cannot name"),
        (lambda: Mesh(2, plait.UNSHARDED), "cannot name"),
        (lambda: Mesh((2, 2), ("x", "x")), "'x' is repeated"),
        (lambda: Mesh.parse("x=2,"), "is not a mesh"),
        (lambda: Layout("z", SQUARE), "'z' is unknown"),
        (lambda: Layout(("x", "x"), SQUARE), "'x' is repeated"),
        (lambda: Layout("x"), "needs a mesh"),
        (lambda: Layout.parse("sharding_specs:x,y mesh:x=2,y=2"), "a comma after each entry"),
        (lambda: plait.shard(np.ones((2, 2)), Layout("x", ONE)), "has rank 1, but the array has rank 2"),
        (lambda: plait.jit(plait.shard)(np.ones((2, 2)), Layout("x", ONE)), "has rank 1, but"),
        (lambda: plait.from_local(np.ones(2), Layout("x", ONE), (2, 2)), "has rank 1, but"),
    ],
)
def test_bad_meshes_and_layouts(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("axes", [(), ("x",), (None, "y"), ("y", None, "x")])
def test_layouts_hash_pickle_print_and_parse(axes):
    layout = Layout(axes, SQUARE)
    spelt_out = Layout([name or plait.UNSHARDED for name in axes], Mesh([2, 2], ["x", "y"]))
    assert len({layout, spelt_out, pickle.loads(pickle.dumps(layout)), Layout.parse(str(layout))}) == 1
    assert layout != Layout(axes, Mesh((4, 1), ("x", "y")))


def test_an_unpickled_array_on_one_device_computes_without_mpi():
    array = plait.shard(np.arange(4.0), Layout("x", ONE))
    code = """
import pickle, sys
sys.modules["mpi4py"] = None
import plait
array = pickle.load(sys.stdin.buffer)
print(plait.gather(array * 2), plait.gather(plait.grad(lambda x: (x * x).sum())(array)))
plait.shard([1], plait.Layout("x", plait.Mesh(2, "x")))
"""
    job = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(array), capture_output=True)
    assert job.stdout.strip() == b"[0. 2. 4. 6.] [0. 2. 4. 6.]"
    assert b"a mesh of several devices needs MPI" in job.stderr


def join_blocks(rank, layout):
    for rows in (5, 2, 0):  # blocks of 2, 2, 1; of 1, 1, 0; and all empty
        whole = np.arange(rows * 2.0).reshape(rows, 2)
        block = whole[layout.block(whole.shape, rank)].copy()
        for shape in (None, np.array(whole.shape)):
            joined = plait.from_local(block, layout, shape)
            assert joined.local is block
            np.testing.assert_array_equal(plait.gather(joined), whole)
    for shapes in ([(1, 2), (2, 2), (2, 2)], [(2, 2), (2, 3), (2, 2)]):
        with pytest.raises(ValueError, match=r"rank \d has a block of shape"):
            plait.from_local(np.ones(shapes[rank]), layout)


def disagree(rank, layout):
    array = plait.shard(np.ones((4, 2)), layout)
    for act in (
        lambda: plait.from_local(np.ones((2, 2), "f" if rank else "d"), layout),
        lambda: plait.shard(np.ones((4 + rank, 2)), layout),
        lambda: plait.shard(np.ones((4, 2) if rank else 4), layout),
        lambda: np.sum(array) if rank == 2 else np.max(array),
        lambda: plait.gather(array) if rank else np.sum(array),
    ):
        with pytest.raises(RanksDisagree, match=r"rank 0 is .*; rank 1 is "):
            act()


def operate(layout):
    def update(x):
        x += 1
        x[1:3] = -1
        return x

    whole = np.arange(10.0).reshape(5, 2)
    array = plait.shard(whole, layout)
    for function in (
        lambda x: whole - 2 * x,
        lambda x: x.T @ x,
        lambda x: np.add.reduce(x, axis=0),
        lambda x: (x > 3).any(),
        lambda x: x[1:].astype(np.float32).mean(axis=1),
        lambda x: update(x.copy()),
    ):
        np.testing.assert_allclose(plait.gather(function(array)), function(whole))
    with pytest.raises(TypeError, match=r"plait\.gather"):
        np.asarray(array)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(array)

    # The job goes on after an exception that every rank has.
    with pytest.raises(IndexError):
        plait.jit(lambda x, i: x[:, i].sum())(array, np.array([7]))
    assert array.sum() == whole.sum()


def use_three_ranks():
    rank, size = rank_and_size()
    layout = Layout(("x", None), Mesh(size, "x"))
    with pytest.raises(ValueError, match="has 4 devices, but the job has 3 ranks"):
        plait.shard(np.ones(4), Layout("x", SQUARE))
    if hasattr(os, "sched_getaffinity"):
        assert threads.get_num_threads() == max(len(os.sched_getaffinity(0)) // size, 1)
    join_blocks(rank, layout)
    disagree(rank, layout)
    operate(layout)


def test_blocks_disagreements_operators_and_cores():
    assert_succeeds(call_on_ranks(3, use_three_ranks, PLAIT_NUM_THREADS=""))


def fail_on_second_rank(fault):
    rank, layout = rank_and_size()[0], Layout("x", Mesh(2, "x"))
    array = plait.shard(np.ones(2), layout)
    log = open(os.devnull, "w")  # noqa: SIM115
    if rank == 1 and fault.endswith("compiled code"):
        log.close()
    if rank == 1 and fault == "raises":
        raise KeyError("lost")
    if rank == 1 and fault == "exits":
        sys.exit(0)
    if rank == 1 and fault == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)

    def total(x):
        log.write("starting")
        return x.sum()

    try:
        plait.jit(total)(array)
    except ValueError:
        if fault != "catches an error from compiled code":
            raise


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", "rank 1 raised KeyError"),
        ("exits", "rank 1 is exiting"),
        ("is killed", "signal 9"),
        ("raises in compiled code", "rank 1 raised ValueError"),
        ("catches an error from compiled code", "rank 1 caught an exception from compiled code"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(fault, message):
    job = call_on_ranks(2, fail_on_second_rank, fault, PLAIT_MPI_TIMEOUT="3")
    assert job.returncode != 0
    assert message in job.stdout + job.stderr


def fail_around_a_transfer():
    x = plait.shard(np.ones((2, 200)), Layout(("x", None), Mesh(2, "x")))
    logs = [open(os.devnull, "w") for _ in range(2)]  # noqa: SIM115

    @plait.jit
    def gram(x):
        logs[0].write("starting")
        product = x.T @ x
        logs[1].write("under way")
        return product

    gram(x)
    logs[rank_and_size()[0]].close()
    with pytest.raises(ValueError, match="closed file"):
        gram(x)


def test_a_transfer_that_only_one_rank_has_begun_ends_the_job():
    job = call_on_ranks(2, fail_around_a_transfer)
    assert job.returncode != 0
    assert "other ranks raised at another point" in job.stderr


@pytest.mark.parametrize(
    ("start", "fault", "message"),
    [
        ("pass", "raise KeyError", "rank 1 raised KeyError"),
        ("from mpi4py import MPI", "raise KeyError", "rank 1 raised KeyError"),
        ("pass", "sys.exit(0)", "wait_for_every_rank_to_use_a_mesh"),
        ("from mpi4py import MPI", "sys.exit(0)", "wait_for_every_rank_to_use_a_mesh"),
    ],
)
def test_a_fault_before_the_first_use_of_a_mesh_ends_the_job(start, fault, message):
    code = f"""
import os, sys, plait
{start}
if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
    {fault}
plait.shard([1, 2], plait.Layout("x", plait.Mesh(2, "x")))
"""
    job = launch(2, "-c", code, PLAIT_MPI_TIMEOUT="1" if "exit" in fault else "")
    assert job.returncode != 0
    assert message in job.stderr
