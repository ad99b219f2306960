"""Exceptions, arrays that are awkward to copy, and GPUs that cannot be used."""

import concurrent.futures
import contextlib
import gc
import types
import warnings

import emulator
import numpy as np
import pytest
from emulator.cuda import Cuda
from oracle import check
from scripts import on_unix, run_script

import plait
from plait.runtime.gpu import cuda as nvidia
from plait.runtime.gpu import driver

rng = np.random.default_rng(0)
x = rng.random(3000)


def gather(y, table, index):
    y[0] = 7
    y[1:] = table[index[1:]]
    y[0] = 8


def gather_by_element(y, table, index):
    for i in range(len(y)):
        y[i] = 7
        y[i] += table[index[i]]
    y[0] = 8


def gather_by_row(y, table, index):
    rows, result = index.reshape(20, 150), np.zeros((20, 150))
    for i in range(20):
        scale = table[i : i + 150].sum()
        for j in range(150):
            result[i, j] = table[rows[i, j]] * scale
    y[:] = result.ravel()


def count(y, table, index):
    total = 0
    for i in range(len(y)):
        total += table[index[i]] > 0.5
    y[0] = total


@pytest.mark.parametrize("function", [gather, gather_by_element, gather_by_row, count])
def test_the_first_bad_index_raises_and_leaves_what_numpy_leaves(function):
    compiled, index = emulator.jit(function), rng.integers(-3000, 3000, 3000)
    index[[1234, 1240, 1266, 2900]] = 5000, 4000, 3500, -9000
    check(function, np.zeros(3000), x, index, raises=IndexError, compiled=compiled)
    if function is not gather:
        with pytest.raises(IndexError, match="index 5000 is out of bounds"):
            compiled(np.zeros(3000), x, index)
    check(function, np.zeros(3000), x, index % 3000, rtol=1e-14, compiled=compiled)


def test_nothing_after_a_failed_check_has_an_effect(capsys):
    def late(a, index, out, table):
        picked = a[index]
        out[...] = picked.reshape(20, -1) @ a.reshape(-1, 20)
        print("reached")
        table[0] = 1
        return picked[len(a) + table[0]]

    args = x, np.full(3000, 3000), np.zeros((20, 20)), np.zeros(1, int)
    check(late, *args, raises=IndexError, compiled=emulator.jit(late))
    assert capsys.readouterr().out == ""


def test_a_long_loop_stops_soon_after_a_failure(cuda):
    def long(a, index):
        for _ in range(10**9):
            a += a[index[0]]
            index += 1

    with pytest.raises(IndexError):
        emulator.jit(long)(np.zeros(4), np.zeros(1, int))
    assert cuda.counts()["launch"] < 10_000


def test_an_iteration_that_numpy_never_reaches_may_be_endless():
    def search(table, index):
        found = np.zeros(len(index))
        for i in range(len(index)):
            value = table[index[i]]
            while value > 1:
                value = value * 0.5
            found[i] = value
        return found

    table, index = np.append(x * 99, np.inf), np.arange(999)
    on_the_gpu = check(search, table, index, compiled=emulator.jit(search))
    assert "mul.rn.f64" in plait.explain(on_the_gpu, table, index).stage("ptx")
    index[500], index[501:] = 4000, 3000
    check(search, table, index, raises=IndexError, compiled=on_the_gpu)


def test_an_int_that_outgrows_64_bits_is_left_to_python():
    def powers(y, n):
        y += 1
        return sum(int(k) * n for k in y)

    for device in ("cpu", "cuda"):
        y = plait.to_device(np.arange(100), device)
        with warnings.catch_warnings(action="ignore"):
            assert plait.jit(powers, device="cuda")(y, 2**61) == 5050 * 2**61
        assert y.tolist() == list(range(1, 101))


def test_running_out_of_memory_leaves_the_device_usable(cuda, monkeypatch):
    def outer(a):
        a += 1
        return a[:, None] * a

    cuda.drain()
    before, compiled, a = cuda.used_bytes, emulator.jit(outer), np.zeros(1000)
    monkeypatch.setattr(cuda, "memory_bytes", before + 100_000)
    for attempt in (lambda: compiled(a), lambda: plait.to_device(np.zeros(20_000), "cuda")):
        with pytest.raises(MemoryError, match="GPU is out of memory"):
            attempt()
    assert a[0] == 1 and cuda.used_bytes <= before
    check(outer, np.zeros(50), compiled=compiled)


def test_arguments_that_overlap_or_have_gaps():
    def shift(to, source):
        to += source * 2
        return source.sum()

    grid, compiled = rng.random((30, 40)), emulator.jit(shift)
    for pick in (
        lambda a: (a[1:], a[:-1]),
        lambda a: (a[1:], np.ones((29, 40))),
        lambda a: (a[:, ::2], a[::-1, 1::2]),
        lambda a: (a, a),
        lambda a: (a[0, 1:], a.view(np.uint8)[0, 3:42]),
        lambda a: (a.T, np.broadcast_to(a[0, 0], (40, 30))),
    ):
        expected, actual = grid.copy(), grid.copy()
        assert compiled(*pick(actual)) == pytest.approx(shift(*pick(expected)))
        np.testing.assert_array_equal(actual, expected)


def test_what_lies_between_an_arguments_elements_is_not_written_back():
    grid = np.zeros((50, 2))

    def fill(column):
        column += 1
        print(column.sum())

    with contextlib.redirect_stdout(types.SimpleNamespace(write=lambda text: grid[:, 1].fill(5))):
        emulator.jit(fill)(grid[:, 0])
    assert (grid == [1, 5]).all()


def test_pinned_memory_is_not_changed_before_it_has_been_read(cuda, monkeypatch):
    def reuse(a, y):
        y += a
        for i in range(1, len(a)):
            a[i] = a[i - 1] * 0.5

    monkeypatch.setattr(cuda, "pinned", [a := np.ones(500)])
    emulator.jit(reuse)(a, y := plait.to_device(np.zeros(500), "cuda"))
    a[:] = 2
    y += a
    a[:] = 9
    assert (np.asarray(y) == 3).all()


def test_threads_share_a_function():
    compiled = emulator.jit(lambda a: (a @ a.T).sum(1))
    arrays = [np.full((20, 30), float(k)) for k in range(8)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert [x[0] for x in pool.map(compiled, arrays)] == [600 * k * k for k in range(8)]


def test_calls_leave_no_memory_behind(cuda):
    compiled = emulator.jit(gather)
    before = cuda.used_bytes
    compiled(np.zeros(3000), x, np.zeros(3000, int))
    with pytest.raises(IndexError):
        emulator.jit(lambda a, k: a[k] * 2)(plait.to_device(x, "cuda"), np.full(5, 9999))
    gc.collect()
    assert cuda.used_bytes <= before


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("gpu", ValueError, "use 'cpu', 'cuda'"),
        ("cuda:-1", ValueError, "no device"),
        (0, TypeError, "must be a string"),
        ("rocm:2", plait.DeviceError, "has 2 GPUs: use 'rocm:0'"),
        ("cuda:7", plait.DeviceError, "has 2 GPUs: use 'cuda:0', 'cuda:1'"),
    ],
)
def test_a_device_that_does_not_exist(name, error, message):
    with pytest.raises(error, match=message):
        plait.jit(np.sin, device=name)(x)
    with pytest.raises(error, match=message):
        plait.to_device(x, name)


def test_arrays_on_two_devices():
    first, second = (plait.to_device(x, name) for name in ("cuda:0", "cuda:1"))
    add = plait.jit(lambda a, b: a + b)
    assert add(second, second).device == "cuda:1" and add(first, first).device == "cuda:0"
    with pytest.raises(plait.DeviceError, match="b is on 'cuda:1', but another array is on 'cuda:0'"):
        add(first, second)
    for name in ("cpu", "cuda:0"):
        with pytest.raises(plait.DeviceError, match=f"compiled for '{name}', but .* on 'cuda:1'"):
            plait.jit(np.sin, device=name)(second)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"version": 11080}, "for CUDA 11.8.*update the driver"),
        ({"architecture": 61}, "compute capability 7.0"),
    ],
)
def test_a_driver_or_a_gpu_that_is_too_old(settings, message, monkeypatch):
    old = Cuda(**settings)
    monkeypatch.setattr(nvidia, "_library", lambda: old.library)
    with pytest.raises(plait.DeviceError, match=message):
        driver.Device(nvidia.Cuda(), 0)


def test_the_environment_chooses_the_default(cuda, monkeypatch):
    monkeypatch.setenv("PLAIT_DEVICE", "cuda")
    plait.jit(np.sin, device="cpu")(x)
    assert not cuda.log
    plait.jit(np.sin)(x)
    assert cuda.counts()["launch"] == 1 and plait.devices()[:4] == ["cpu", "cuda:0", "cuda:1", "rocm:0"]
    monkeypatch.setenv("PLAIT_DEVICE", "gpu")
    with pytest.raises(ValueError, match="PLAIT_DEVICE is 'gpu'"):
        plait.jit(np.sin)(x)


WITHOUT_A_DRIVER = """
import ctypes, numpy as np, pytest, plait
from plait.runtime.gpu import cuda, hip

asked = []
cuda._library = hip._library = lambda *_: asked.append(1) or ctypes.CDLL("libcuda-that-is-missing.so")
assert plait.jit(np.sin)(0.0) == 0 and not asked
assert plait.devices() == ["cpu"]
for function in (np.sin, lambda x: eval("x")):
    with pytest.raises(plait.DeviceError, match="driver cannot be loaded.*install it"):
        plait.jit(function, device="cuda")(np.ones(3))
"""

AFTER_A_FORK = """
import gc, os, numpy as np, pytest, plait, emulator

compiled, array = emulator.jit(np.sin), plait.to_device(np.ones(9), "cuda")
compiled(np.ones(9))
if not (child := os.fork()):
    for use in (lambda: compiled(np.ones(9)), array.tolist):
        with pytest.raises(plait.DeviceError, match="forked.*spawn"):
            use()
    del array, use
    gc.collect()
    os._exit(emulator.install().used_bytes != 72)
assert os.waitpid(child, 0)[1] == 0 and array.sum() == 9
"""


@pytest.mark.parametrize(
    "source", [WITHOUT_A_DRIVER, pytest.param(AFTER_A_FORK, marks=on_unix)], ids=["no driver", "fork"]
)
def test_in_a_process_of_its_own(source, tmp_path):
    run_script(tmp_path, f"sys.path.insert(0, {emulator.__path__[0]!r} + '/..')\n{source}")
