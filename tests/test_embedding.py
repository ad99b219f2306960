"""Threads, processes, signals and memory: Plait inside a larger program."""

import copy
import functools
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import alarms
import numpy as np
import pytest
import scripts
from oracle import check
from scripts import on_linux, on_unix

import plait
from plait.runtime import threads


@pytest.fixture
def run_script(tmp_path):
    return functools.partial(scripts.run_script, tmp_path)


@pytest.fixture
def four_threads():
    before = threads.get_num_threads()
    plait.set_num_threads(4)
    yield
    plait.set_num_threads(before)


def plain(x):
    centred = x - x.mean()
    return np.sort(centred * centred)[::1000] + centred.max()


@plait.jit(strict=True)
def decorated(x):
    return x * 2 + 1


class Model:
    def __init__(self, scale):
        self.scale = scale

    @plait.jit(strict=True)
    def apply(self, x):
        return x * self.scale


def test_concurrent_first_calls_compile_once(four_threads):
    compiled, barrier = plait.jit(plain, strict=True), threading.Barrier(6)

    def work(seed):
        x = np.random.default_rng(seed).random(200_000)
        barrier.wait()
        for _ in range(10):
            np.testing.assert_allclose(compiled(x), plain(x), rtol=1e-12)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert compiled.cache_info()[:2] == (59, 1)


def chaos(x, n):
    for _ in range(n):
        x = 3.9 * x * (1 - x)
    return x


def test_the_gil_is_released():
    compiled, ticks, stop = plait.jit(chaos, strict=True), [], threading.Event()
    compiled(0.3, 10), compiled(0.3, 11)

    def tick():
        while not stop.wait(0.001):
            ticks.append(time.perf_counter())

    thread = threading.Thread(target=tick)
    thread.start()
    start = time.perf_counter()
    compiled(0.3, 10**8)
    end = time.perf_counter()
    stop.set()
    thread.join()
    assert sum(start < moment < end for moment in ticks) > 3


def test_pickling_and_copying():
    x = np.arange(3000.0)
    for function in (decorated, plait.jit(plain), Model(3.0).apply, plait.jit(plait.jit(plain), static=())):
        expected = function(x)
        for twin in (pickle.loads(pickle.dumps(function)), copy.deepcopy(function)):
            np.testing.assert_array_equal(twin(x), expected)
    assert pickle.loads(pickle.dumps(decorated)) is decorated


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", [pytest.param("fork", marks=on_unix), "spawn"])
def test_multiprocessing(method, four_threads):
    compiled, inputs = plait.jit(plain, strict=True), [np.linspace(0, k, 300_000) for k in (1, 2)]
    expected = list(map(compiled, inputs))
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_allclose(pool.map_async(compiled, inputs).get(60), expected, rtol=1e-12)
        assert pool.apply_async(Model(2.0).apply, [4.0]).get(60) == 8


@on_unix
def test_fork_while_other_threads_compile_and_compute(run_script):
    source = """
        x, stop = np.ones(10**6), threading.Event()
        total = plait.jit(lambda x: np.sqrt(x).sum(), strict=True)
        total(x)

        def compute():
            while not stop.is_set():
                total(x)

        def compile_again():
            while not stop.is_set():
                plait.jit(lambda x, n: x[:n] + n, strict=True)(x, time.time_ns() % 1000)

        workers = [threading.Thread(target=work) for work in (compute, compile_again)]
        for worker in workers:
            worker.start()
        for k in range(6):
            time.sleep(0.013)
            if (child := os.fork()) == 0:
                signal.alarm(30)
                os._exit(int(total(x) != 10**6 or plait.jit(lambda x: x[0] + k, strict=True)(x) != 1 + k))
            print(os.waitpid(child, 0)[1])
        stop.set()
    """
    assert run_script(source, PLAIT_NUM_THREADS="3", PYTHONWARNINGS="ignore").stdout.split() == ["0"] * 6


def scalar_loop(x, n):
    x[0] = chaos(x[0], n * n)


def nested_loops(x, n):
    for _ in range(n):
        x[0] = chaos(x[0], n)


def while_loop(x, n):
    while x[0] < 2 and n > 9:
        x[0] = 3.9 * x[0] * (1 - x[0])


def kernel_loop(x, n):
    for _ in range(n):
        x[:] = np.sin(x) + x.mean()


def library_loop(x, n):
    for _ in range(n):
        x[:9] = np.fft.fft(x[:9]).real / 9


def threaded_loop(x, n):
    for i in range(len(x)):
        x[i] = chaos(x[i], n)


def accumulating_loop(x, n):
    for k in range(n):
        x += k


@pytest.mark.parametrize(
    "function",
    [scalar_loop, nested_loops, while_loop, kernel_loop, library_loop, threaded_loop, accumulating_loop],
)
def test_a_signal_stops_a_long_loop(function, monkeypatch):
    compiled, x = plait.jit(function, strict=True), np.full(100_000, 0.3)
    ticks = []

    def interrupt_once_it_runs(*_):
        ticks.append(compiled.cache_info().compiles)
        if ticks[-2:] == [1, 1]:
            alarms.set_alarm(0)
            raise KeyboardInterrupt

    def start_ticking(*_):
        alarms.set_alarm(0.02, 0.02)

    # Python drops an exception that is raised in a finaliser, and the loop would then run for ever.
    monkeypatch.setattr(sys, "unraisablehook", start_ticking)
    previous = signal.signal(alarms.SIGNAL, interrupt_once_it_runs)
    try:
        with pytest.raises(KeyboardInterrupt):
            start_ticking()
            compiled(x, 10**9)
    finally:
        alarms.set_alarm(0)
        signal.signal(alarms.SIGNAL, previous)
    check(function, np.full(100, 0.3), 3, rtol=1e-9, compiled=compiled)


@pytest.mark.parametrize("function", [lambda n: np.ones((n, n)), lambda n: np.sort(np.ones((n, n)))[0, 0]])
def test_a_failed_allocation_raises(function):
    compiled = plait.jit(function, strict=True)
    with pytest.raises(MemoryError):
        compiled(2**27)
    np.testing.assert_array_equal(compiled(9), function(9))


def resident_bytes():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth(action, count):
    """It collects between rounds, as free-threaded Python lets garbage pile up and keeps its pages."""
    sizes = []
    for _ in range(11):
        for _ in range(count // 10):
            action()
        sizes.append(resident_bytes())
    return sizes[-1] - sizes[0]


@on_linux
def test_memory_is_flat_over_many_calls():
    x, rng = np.ones(8), np.random.default_rng(0)
    mixed = plait.jit(lambda x, rng: (np.sort(x + rng.random(8)), f"{x[0]}"), strict=True)
    failing = [plait.jit(f, strict=True) for f in (lambda x: x[int(x[0]) + 9], lambda x: np.linalg.inv(x))]

    def fail():
        for function in failing:
            with pytest.raises((IndexError, np.linalg.LinAlgError)):
                function(x)

    assert growth(lambda: decorated(x), 400_000) < 2**21
    assert growth(lambda: mixed(x, rng), 50_000) < 2**21
    assert growth(fail, 3000) < 2**21


@on_linux
def test_dropped_functions_give_their_memory_back():
    x = np.ones(8)
    assert growth(lambda: plait.jit(plain, strict=True)(x), 600) < 2**22


def test_exit_while_workers_spin_and_a_daemon_computes(run_script):
    source = """
        step, x = plait.jit(lambda x: np.sort(np.sin(x)[:9]) + np.cos(x).sum(), strict=True), np.ones(10**6)

        def forever():
            while True:
                step(x)

        threading.Thread(target=forever, daemon=True).start()
        step(x), step(x)
    """
    run_script(source, PLAIT_NUM_THREADS="4")


def test_a_first_compile_after_the_main_thread_has_ended(run_script):
    source = """
        def late():
            threading.main_thread().join()
            print(plait.jit(lambda x: np.sqrt(x).sum(), strict=True)(np.ones(9)))

        threading.Thread(target=late).start()
    """
    assert run_script(source).stdout == "9.0\n"


COUNT_WORKERS = """
    before = len(os.listdir("/proc/self/task"))
    assert plait.jit(lambda x: np.sqrt(x).sum(), strict=True)(np.ones(10**7)) == 10**7
    print(len(os.listdir("/proc/self/task")) - before)
"""


@on_linux
def test_the_number_of_threads(run_script):
    pin = "\n    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert run_script(pin + COUNT_WORKERS, PLAIT_NUM_THREADS="", OMP_NUM_THREADS="").stdout == "0\n"
    assert run_script(pin + COUNT_WORKERS, PLAIT_NUM_THREADS="3").stdout == "2\n"
    assert run_script("\n    plait.set_num_threads(1)" + COUNT_WORKERS, PLAIT_NUM_THREADS="3").stdout == "0\n"
    assert "PLAIT_NUM_THREADS" in run_script(COUNT_WORKERS, check=False, PLAIT_NUM_THREADS="many").stderr
    with pytest.raises(ValueError, match="threads"):
        plait.set_num_threads(0)


@on_linux
def test_workers_keep_the_affinity_that_they_were_given(four_threads):
    compiled, x = plait.jit(lambda x: np.sqrt(x).sum(), strict=True), np.ones(10**6)
    for _ in range(50):
        compiled(x)
    time.sleep(0.2)
    assert all(
        os.sched_getaffinity(int(task)) == os.sched_getaffinity(0) for task in os.listdir("/proc/self/task")
    )


def test_disabling(monkeypatch):
    monkeypatch.setenv("PLAIT_DISABLE", "1")
    compiled = plait.jit(lambda x: type(x).__name__ + open.__name__, strict=True)
    assert compiled(np.ones(2)) == "ndarrayopen"
    assert compiled.cache_info() == (0, 0, 0, 0)


def test_importing_loads_no_compiler(run_script):
    run_script("assert 'llvmlite' not in sys.modules and 'jit' in dir(plait)")


def test_counts_and_reasons():
    compiled = plait.jit(lambda x, k: x[k] + 1)
    for x in (np.ones(9), np.ones(9), np.ones(9, np.float32), np.ones(9)):
        compiled(x, 0)
    with pytest.warns(plait.FallbackWarning):
        for _ in range(3):
            compiled(np.ma.ones(9), 0)
    info = compiled.cache_info()
    assert (info.hits, info.compiles, info.fallbacks) == (2, 2, 3)
    assert compiled.recompiles == ["first call", "the dtype of x changed"]


def test_a_result_whose_extent_is_a_quotient():
    compiled = plait.jit(lambda x: x[: len(x) // 2] + 1, strict=True)
    assert [len(compiled(np.ones(n))) for n in (20, 31)] == [10, 15]


def test_a_failed_compile_leaves_the_collector_on():
    with pytest.raises(plait.CompileError):
        plait.jit(lambda x: np.save(os.devnull, x), strict=True)(np.ones(2))
    assert gc.isenabled()
