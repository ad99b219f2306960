"""Symmetric, triangular and complex products: NumPy's results, from no more work than they need."""

import ctypes
import functools

import numpy as np
import pytest
import test_gemm
from oracle import check

import plait
from plait.backends.cpu import gemm
from plait.backends.cpu.gemm import tiles
from plait.llvm import target
from plait.llvm.builder import I64
from plait.runtime import loader, threads

_multiply_adds = ctypes.c_int64()


@functools.cache
def counting_library():
    """The float64 routine, with tiles that count their vector multiply-adds."""
    multiply_add = tiles.multiply_add

    def counted(config, first, second, total):
        total.fn.module.globals["count"] = "external global i64"
        count = total.fn.symbol("count")
        count.store(count.load(I64) + config.lanes)
        return multiply_add(config, first, second, total)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "multiply_add", counted)
        text = gemm.module_text(*test_gemm.DOUBLE, target.host())
    imports = {
        "plait_parallel": threads.library()["plait_parallel"],
        "count": ctypes.addressof(_multiply_adds),
    }
    return loader.load(text, imports)


@pytest.fixture
def share_of_work(monkeypatch):
    monkeypatch.setattr(test_gemm, "load", lambda *_: counting_library())

    def measure(left, right, **options):
        _multiply_adds.value = 0
        test_gemm.multiply(("host", test_gemm.DOUBLE), left, right, **options)
        return _multiply_adds.value / (left.size * right.shape[1])

    return measure


@pytest.mark.parametrize("mode", ["store", "accumulate", "finish"])
def test_a_symmetric_product_takes_half_the_work(share_of_work, mode):
    x = np.ones((576, 576))
    assert share_of_work(x, x.T, mode=mode) < 0.55
    assert share_of_work(x.T, x, mode=mode) < 0.55
    assert share_of_work(x, x.copy().T, mode=mode) >= 1


@pytest.mark.skipif(not target.host().is_x86, reason="needs masked loads")
@pytest.mark.parametrize("fill", [False, True])
def test_a_triangular_left_operand_takes_half_the_work(share_of_work, fill):
    x = np.ones((576, 576))
    for triangle in (np.tril(x), np.triu(x), np.tril(x).T):
        assert share_of_work(triangle, x, fill=(fill, False)) < 0.57
    assert share_of_work(np.tril(x), np.full_like(x, np.inf), fill=(fill, False)) >= 1


def normal(shape, dtype):
    rng = np.random.default_rng(shape)
    values = rng.normal(size=shape)
    return (values + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def added_to(c, a):
    c += a @ a.T
    return c


SYMMETRIC = {
    "outer": lambda a: a @ a.T,
    "finished": lambda a: np.tanh(a.T @ a / 100) + 1,
    "added": lambda a: added_to(np.ones((len(a), len(a))), a),
}


@pytest.mark.parametrize("name", SYMMETRIC)
def test_symmetric_results(name):
    a = normal((150, 77), "d")
    result = check(SYMMETRIC[name], a, rtol=1e-12)(a)
    assert np.array_equal(result, result.T)


def test_a_triangle_times_infinities():
    a, b = normal((130, 130), "d"), normal((130, 70), "d")
    compiled = check(lambda a, b: np.tril(a) @ b, a, b, rtol=1e-12)
    b[-1, 3], b[100, 40] = np.inf, np.nan
    check(lambda a, b: np.tril(a) @ b, a, b, rtol=1e-12, compiled=compiled)


def complex_products(a, b, c):
    c += a @ b
    return a @ b[:, ::-2], a.conj().T @ a, 2j * (a.real @ b) + c


@pytest.mark.parametrize(("dtype", "rtol"), [("F", 1e-4), ("D", 1e-12)])
def test_complex_products(dtype, rtol):
    compiled = None
    for m, n, k in [(37, 45, 70), (5, 6, 4)]:
        operands = (normal(shape, dtype) for shape in ((m, k), (k, n), (m, n)))
        compiled = check(complex_products, *operands, rtol=rtol, compiled=compiled)


def test_a_complex_product_needs_no_temporaries():
    a = normal((40, 40), "D")
    assert "1 kernel, 0 library calls, 0 bytes" in str(plait.explain(lambda a, b: a @ b, a, a + 1))
