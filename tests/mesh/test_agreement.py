"""What is not sharded must be the same on every rank, as far as the program reads it."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
from job_launcher import assert_succeeds, call_on_ranks, launch, rank_and_size

import plait
from plait import Layout, Mesh, RanksDisagree
from plait.mesh import agreement, collectives
from plait.mesh.digests import digest


@pytest.mark.parametrize("size", [1, 511, 512, 1000, 4099])
def test_the_digest_sees_any_element_and_their_order(size):
    x = np.random.default_rng(size).random(size, np.float32)
    changed = [x, -x, np.roll(x, 1), np.roll(x, 128)] if size > 1 else [x]
    for position in range(0, size, 1 + size // 600):
        changed.append(x.copy())
        changed[-1].view(np.uint32)[position] ^= np.uint32(1 << position % 32)
    assert len({digest([y]) for y in changed}) == len(changed)
    assert digest([np.repeat(x, 2)[::2]]) == digest([x])


def refused(function, *args):
    with pytest.raises(RanksDisagree, match="ranks 0 and 1 have different values"):
        function(*args)


def differing_arguments(rank, x):
    def step(w, x, rate):
        w -= rate * (x @ w).sum()

    compiled, w = plait.jit(step), np.ones((4, 700))
    compiled(w, x, 0.5)
    refused(compiled, w, x, 0.5 + rank)
    w[3, 333] = np.nextafter(w[3, 333], 0) if rank else w[3, 333]
    before = w.copy()
    with pytest.raises(RanksDisagree, match=r"float64 array of shape \(4, 700\) at .*test_agreement"):
        compiled(w, x, 0.5)
    np.testing.assert_array_equal(w, before)

    column = plait.jit(lambda x, k: x[:, k].sum())
    assert column(x, 0) == column(x, 1) == 6
    refused(column, x, 2 + rank)
    noisy = plait.jit(lambda x, rng: (x * rng.random(4)).sum())
    noisy(x, np.random.default_rng(0))
    refused(noisy, x, np.random.default_rng(rank))
    layout = x.layout

    @plait.jit(strict=True)
    def drawn_before_sharding(rng):
        whole = np.zeros((6, 4))
        for k in range(240):
            whole[k % 6] += rng.random()
        return plait.shard(whole, layout).sum()

    drawn_before_sharding(np.random.default_rng(0))
    refused(drawn_before_sharding, np.random.default_rng(rank))
    refused(plait.shard, np.full((6, 4), rank), x.layout)
    with pytest.raises(RanksDisagree, match="copies of one"):
        plait.from_local(np.full(3, rank), Layout([None], x.layout.mesh))


def differences_that_are_never_read(rank, x):
    def filled(x, out, running):
        out[:] = x.sum(axis=0)
        for k in range(1, len(running)):
            running[k] = running[k - 1] + out[k % 4]
        return running.sum()

    compiled, running = plait.jit(filled), np.full(40, float(rank))
    refused(compiled, x, np.full(4, float(rank)), running.copy())
    running[0] = 0
    assert compiled(x, np.full(4, float(rank)), running) == 6 * 780

    def timed(x):
        return x.sum(), time.perf_counter()

    assert plait.jit(timed)(x)[0] == 24


def a_large_array_is_compared_where_it_is_read(rank, x):
    hashed, table = [], np.ones((50_000, 4))
    agreement.digest = lambda arrays: hashed.extend(a.nbytes for a in arrays) or digest(arrays)
    table[1000, 2] += rank
    window = plait.jit(lambda x, table, start: (x * table[start : start + 6]).sum())
    assert window(x, table, 0) == 24
    lookup = plait.jit(lambda table, ids: table[ids].sum())
    ids = plait.shard(np.array([5, 7]), Layout("x", x.layout.mesh))
    assert lookup(table, ids) == 8
    assert 0 < sum(hashed) < 1000
    agreement.digest = digest
    refused(window, x, table, 998)
    ids[0] = 1000
    refused(lookup, table, ids)


def long_messages_travel_in_parts(x):
    whole, collectives.MESSAGE_BYTES = np.arange(90.0).reshape(9, 10), 40
    columns = Layout((None, "x"), x.layout.mesh)

    def moved(a):
        return a.sum(axis=0), a.max(axis=0), a[2:] - a[:-2], np.cumsum(a, axis=0), plait.shard(a, columns)

    expected = whole.sum(axis=0), whole.max(axis=0), whole[2:] - whole[:-2], np.cumsum(whole, axis=0), whole
    np.testing.assert_equal(plait.gather(plait.jit(moved)(plait.shard(whole, x.layout))), expected)


def a_mask_takes_few_collectives(x):
    made, whole = [], np.sin(np.arange(3000.0)).reshape(-1, 3)
    collectives.Collective.group = property(
        lambda c: made.append(c) or collectives.world().group(c.mesh, c.names)
    )
    a = plait.shard(whole, x.layout)
    for function in (lambda a: a[a > 0], lambda a: a[a[:, 0] > 0], lambda a: np.nonzero(a > 0)[0]):
        made.clear()
        found = plait.jit(function)(a)
        assert 0 < len(made) < 6
        np.testing.assert_array_equal(plait.gather(found), function(whole))


def use_two_ranks():
    rank, size = rank_and_size()
    x = plait.shard(np.ones((6, 4)), Layout(("x", None), Mesh(size, "x")))
    differing_arguments(rank, x)
    differences_that_are_never_read(rank, x)
    a_large_array_is_compared_where_it_is_read(rank, x)
    a_mask_takes_few_collectives(x)
    long_messages_travel_in_parts(x)


def test_plain_values_masks_and_long_messages():
    assert_succeeds(call_on_ranks(2, use_two_ranks))


CHILD = """
import os, sys
variables, hook = dict(os.environ), sys.excepthook
import plait
assert (variables, hook) == (dict(os.environ), sys.excepthook)
plait.shard([1, 2], plait.Layout("x", plait.Mesh(2, "x")))
"""


def start_children():
    def check(**options):
        child = subprocess.run([sys.executable, "-c", CHILD], capture_output=True, text=True, **options)
        assert child.returncode == 1
        assert child.stderr.endswith("use meshes of several devices in the rank\n"), child.stderr

    check(close_fds=False)
    x = plait.shard([1, 2], Layout("x", Mesh(2, "x")))
    check()
    if not (child := os.fork()):
        with pytest.raises(RuntimeError, match="is not one"):
            plait.gather(x)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def test_the_child_of_a_rank_is_no_rank():
    assert_succeeds(call_on_ranks(2, start_children))


def test_a_rank_may_be_started_by_a_wrapper():
    rank = "from plait.mesh import launch; assert launch.may_have_company()"
    assert_succeeds(
        launch(2, "-c", f"import subprocess, sys; subprocess.check_call([sys.executable, '-c', {rank!r}])")
    )
