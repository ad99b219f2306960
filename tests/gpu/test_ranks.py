"""Sharded programs, each rank on an emulated GPU of its own."""

import emulator
import numpy as np
from job_launcher import assert_succeeds, call_on_ranks, rank_and_size

import plait


def step(u, w):
    u[1:-1] = (u[2:] + u[:-2]) / 2
    return np.tanh(u @ w), (u**2).sum()


def run_on_ranks(folder):
    cuda, (rank, _) = emulator.install(), rank_and_size()
    rng, rows = np.random.default_rng(0), plait.Layout(["rows", None], plait.Mesh(3, "rows"))
    u, w = rng.random((50, 20)), rng.random((20, 30))
    on_the_host, compiled = plait.shard(u, rows), emulator.jit(step)
    resident = plait.to_device(plait.shard(u, rows), "cuda")
    assert resident.local.device == f"cuda:{rank % cuda.count}"
    for _ in range(2):
        expected = step(u, w)
        for given in (on_the_host, resident):
            cuda.log.clear()
            results = compiled(given, w)
            assert type(results[0].local) is type(given.local) and cuda.counts()["product"] == 1
            assert given is on_the_host or cuda.bytes_moved("to host") < 1000  # the halos, and the sum
            for actual, wanted in zip(plait.gather([given, *results]), [u, *expected], strict=True):
                np.testing.assert_allclose(actual, wanted, rtol=1e-13, strict=True)
    plait.save_sharded(folder, [resident, plait.to_device(w, "cuda")])
    assert all(map(np.array_equal, plait.load_sharded(folder, rows.mesh)[1:], [w]))
    np.testing.assert_array_equal(plait.gather(plait.load_sharded(folder, rows.mesh)[0]), u)
    np.testing.assert_array_equal(plait.gather(resident * 2), u * 2)
    assert plait.from_local(resident.local, rows).local is resident.local
    assert plait.compare(compiled, resident, w).agree and not cuda.faults


def test_a_sharded_program_with_its_blocks_on_the_host_or_the_gpus(tmp_path):
    assert_succeeds(call_on_ranks(3, run_on_ranks, tmp_path / "saved"))
