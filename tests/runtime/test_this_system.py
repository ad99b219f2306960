"""What rests on the operating system, as a user meets it. `make windows` and `make arm` run it on those."""

import ctypes
import math
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_same, check
from scripts import PRELUDE, run_script

import plait
from plait.llvm.builder import I8, I64, Module
from plait.mesh import generations
from plait.runtime import cache, loader, systems

AWKWARD = "Zoë's données 数据"


@pytest.fixture
def three_threads():
    before = plait.get_num_threads()
    plait.set_num_threads(3)
    yield
    plait.set_num_threads(before)


def test_the_machine_is_described():
    first, second = systems.HOST.private_caches()
    assert not loader.obstacle() and 2**14 <= first <= second <= 2**26
    assert 1 <= systems.HOST.useful_threads() <= os.cpu_count() and systems.HOST.memory_bytes() > 2**28


def test_native_code_naps_by_its_clock_in_a_large_frame():
    fn = Module().function("nap", I64, [], exported=True)
    fn.line(f"store volatile i8 1, {fn.stack(I8, 200_000)}")
    before = systems.HOST.now(fn)
    systems.HOST.nap(fn, 20_000)
    fn.ret(systems.HOST.now(fn) - before)
    library, began = loader.load(str(fn.module)), time.perf_counter_ns()
    assert 19e6 < ctypes.CFUNCTYPE(ctypes.c_int64)(library["nap"])() < time.perf_counter_ns() - began + 1e6


def test_calls_of_the_c_library_and_of_python():
    def mixture(x, k):
        return np.sin(x * 1e22), np.fmod(x * 1e300, 7), math.lgamma(x[3]), np.linalg.pinv(np.diag(x)), x[k]

    check(mixture, np.linspace(0.5, 9, 11), 2, rtol=1e-14)
    with pytest.raises(IndexError, match="index 11 is out of bounds"):
        plait.jit(lambda x, k: x[k], strict=True)(np.ones(11), 11)


def test_draws_in_a_loop():
    def draws(new, old, own):
        total = 0.0
        for _ in range(40):
            total += new.normal() + old.randint(1000) + own.gauss(0, 1)
        return total

    def generators():
        return np.random.default_rng(1), np.random.RandomState(2), random.Random(3)

    assert plait.jit(draws, strict=True)(*generators()) == draws(*generators())


@pytest.mark.parametrize("high", [9, 2**31, 2**31 + 1])
def test_legacy_integers_are_longs(high):
    def draws(old, high):
        for _ in range(3):
            drawn = old.randint(-5, high, 2), old.poisson(3.0, 2), old.choice(7, 2), old.binomial(9, 0.5, 2)
        return drawn

    compiled = plait.jit(draws, strict=True)
    if high > np.iinfo("long").max + 1:
        with pytest.raises(ValueError, match="out of bounds"):
            compiled(np.random.RandomState(0), high)
    else:
        assert_same(compiled(np.random.RandomState(0), high), draws(np.random.RandomState(0), high))


@pytest.mark.usefixtures("three_threads")
def test_workers_sleep_wake_and_serve_several_callers():
    roots, x = plait.jit(lambda x: np.sqrt(x) / 2, strict=True), np.arange(300_000.0)

    def agrees(pause):
        time.sleep(pause)
        return np.array_equal(roots(x), np.sqrt(x) / 2)

    assert all(map(agrees, (0, 0.05, 0)))
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(agrees, [0] * 9))


def orbits(starts):
    lengths = np.zeros(len(starts))
    for k in range(len(starts)):
        x = starts[k]
        while x > 0:
            x = np.sqrt(x)
            lengths[k] += 1
    return lengths


@pytest.mark.cpu
@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("count", [1, 100_000])
def test_ctrl_c_ends_a_loop(count):
    compiled = plait.jit(orbits, strict=True)
    assert not compiled(np.zeros(count)).any()
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        compiled(np.ones(count))
    assert not compiled(np.zeros(count)).any() and compiled.cache_info().compiles == 1


def test_a_spawned_process_finds_the_cache_among_awkward_paths(tmp_path):
    (folder := tmp_path / AWKWARD).mkdir()
    (folder / "modèle.py").write_text(
        PRELUDE + "@plait.jit(strict=True)\ndef é(ñ):\n    return ñ * 2\n", "utf-8"
    )
    source = """
        import importlib, multiprocessing

        def job(function):
            return function(np.ones(3)).sum(), function.cache_info().disk_hits

        if __name__ == "__main__":
            function = getattr(importlib.import_module("mod\\xe8le"), "\\xe9")
            print(*job(function))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(*pool.apply(job, [function]))
    """
    assert run_script(folder, source, PLAIT_CACHE_DIR=str(folder / "cache")).stdout == "6.0 0\n6.0 1\n"


@pytest.mark.skipif(sys.platform != "win32", reason="other systems have modes")
def test_a_cache_that_everyone_may_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(folder := tmp_path / "cache"))
    cache.write("key", b"code")
    assert cache.read("key") == b"code"
    security, descriptor = ctypes.CDLL("advapi32"), ctypes.c_void_p()
    parse = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse("D:(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None)
    assert security.SetFileSecurityW(str(folder), 4, descriptor)
    assert cache.read("key") is None and "other users" in cache.problem()


def test_a_checkpoint_is_replaced_while_it_is_read(tmp_path):
    folder = tmp_path / AWKWARD

    def saved():
        return [x for x in folder.iterdir() if x.is_dir()]

    plait.save_sharded(folder, [np.arange(10), np.full(9, 26, np.uint8)])  # text mode would change these
    with generations.kept(first := saved()[0]):
        assert [x.sum() for x in plait.load_sharded(folder)] == [45, 234]
        threading.Timer(0.1, (folder / generations.MANIFEST).open("rb").close).start()
        plait.save_sharded(folder, np.ones(2))
        assert len(list(first.iterdir())) == 2
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda k: plait.save_sharded(folder, [np.full(5, k)] * 2), range(6)))
    assert len(saved()) == 1 and np.ptp(plait.load_sharded(folder)) == 0
