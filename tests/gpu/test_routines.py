"""Sorts, Fourier transforms and solves stay on the device."""

import dataclasses

import emulator
import numpy as np
import pytest
import scipy.fft
from oracle import check

import plait

rng = np.random.default_rng(0)
cube = rng.random((6, 7, 10)) - 0.5
square = rng.random((20, 20)) + 4 * np.eye(20)


def stays(cuda, function, *args, scalars=0, **options):
    compiled = check(function, *args, compiled=emulator.jit(function), **options)
    resident = plait.to_device(args, "cuda")
    cuda.log.clear()
    compiled(*resident)
    assert cuda.counts()["launch"] and cuda.bytes_moved("to host") == scalars


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", "f8"])
def test_sorts(dtype, cuda):
    values = (rng.integers(-9, 9, (3, 333)) * 10).astype(dtype)
    if dtype[0] == "f":
        values[:, ::50] = [np.nan, np.inf, -np.inf, np.nan, 1, 2, 3]
    stays(cuda, lambda a: (np.sort(a), np.sort(a.T, axis=0), a.argsort(kind="stable")), values)


def test_sorts_of_every_length():
    compiled = emulator.jit(function := lambda a: (np.sort(a), np.argsort(-a, stable=True)))
    for length in (200, 129, 128, 127, 1000, 65, 3, 2, 1, 0):
        check(function, rng.integers(0, 50, length), compiled=compiled)


def test_the_gradient_of_a_sort(cuda):
    def loss(a):
        return np.sum(np.sort(a, axis=0) * np.arange(6)[:, None, None])

    np.testing.assert_array_equal(plait.grad(emulator.jit(loss))(cube), plait.grad(loss)(cube))


TRANSFORMS = {
    "last": lambda f, a: (f.fft(a), f.ifft(a * 1j + 1), f.rfft(a), f.irfft(a * (1 + 2j))),
    "other axes": lambda f, a: (f.fft(a.T, axis=1), f.rfft(a, axis=1), f.irfft(a + 1j, axis=0)),
    "lengths": lambda f, a: (f.fft(a, 16), f.ifft(a, 4), f.rfft(a, 13), f.irfft(a * 1j, 7), f.irfft(a, 40)),
    "norms": lambda f, a: [g(a, norm=x) for g in (f.fft, f.irfft) for x in ("ortho", "forward")],
    "two": lambda f, a: (f.fft2(a), f.rfft2(a, (4, 12), (2, 0)), f.irfft2(a * (1 - 3j))),
    "all": lambda f, a: (f.ifftn(a), f.rfftn(a), f.irfftn(a * (2 + 1j), (5, 8, 9), (0, 1, 2))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize(("module", "dtype"), [(np.fft, "f8"), (scipy.fft, "f4")])
def test_fourier_transforms(name, module, dtype, cuda):
    def transform(a):
        return TRANSFORMS[name](module, a)

    results = emulator.jit(transform)(plait.to_device(cube.astype(dtype), "cuda"))
    assert cuda.counts()["transform"] == len(results) and not cuda.counts()["to host"]
    for actual, expected in zip(results, transform(cube.astype(dtype)), strict=True):
        tolerance = 30 * np.finfo(dtype).eps * np.abs(expected).max()
        np.testing.assert_allclose(np.asarray(actual), expected, atol=tolerance, rtol=0, strict=True)


def test_transforms_of_varying_and_empty_arrays(cuda):
    compiled = emulator.jit(function := lambda a: np.fft.irfft(np.fft.rfft(a) * 2))
    for length in range(100, 120):
        a = rng.random((2, length))
        np.testing.assert_allclose(compiled(a), function(a), atol=1e-14, strict=True)
    check(function, np.ones((0, 8)), compiled=compiled)
    check(function, np.ones((2, 0)), raises=ValueError, compiled=compiled)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_solves(dtype, cuda):
    a = (square + (1j * square.T if dtype == "c16" else 0)).astype(dtype)
    for function in (
        lambda a: np.linalg.solve(a, a[0]),
        lambda a: np.linalg.solve(a.T, a[:, :3].real * 2),
        np.linalg.inv,
        lambda a: np.linalg.cholesky(np.tril(a @ a.conj().T)),
    ):
        stays(cuda, function, a, scalars=1, rtol=100 * np.finfo(dtype).eps)
        assert cuda.counts()["solver"] == 1


def test_a_doubtful_matrix_is_left_to_lapack():
    singular, poisoned = square.copy(), square.copy()
    singular[:, 7], poisoned[3, 3] = 0, np.nan
    for function, matrix in (
        (np.linalg.inv, singular),
        (np.linalg.cholesky, -square),
        (np.linalg.inv, cube[0]),
    ):
        check(function, matrix, raises=np.linalg.LinAlgError, compiled=emulator.jit(function))
    for matrix in (poisoned, square * np.logspace(0, -30, 20)):
        np.testing.assert_array_equal(emulator.jit(np.linalg.inv)(matrix), np.linalg.inv(matrix))
    check(np.linalg.solve, square, np.ones(19), raises=ValueError, compiled=emulator.jit(np.linalg.solve))


def test_without_the_library_or_under_errstate_the_host_makes_the_call(cuda):
    compiled = emulator.jit(lambda a: np.fft.fft(a), dataclasses.replace(emulator.TINY_GPU, libraries=()))
    np.testing.assert_array_equal(compiled(cube), np.fft.fft(cube))
    assert "it needs cuFFT" in [x.reason for x in plait.explain(compiled, cube).declined]
    with np.errstate(over="raise"):
        check(np.fft.fft, cube * 0 + 1e308, raises=FloatingPointError, compiled=emulator.jit(np.fft.fft))
    assert not cuda.counts()["transform"]


def test_a_sort_in_place(cuda):
    stays(cuda, lambda a: a.T.sort(axis=1), cube)


def test_lengths_that_follow_a_varying_shape(cuda):
    def smooth(u):
        return scipy.fft.irfft2(scipy.fft.rfft2(u, u.shape, workers=-1) / 2, s=u.shape)

    compiled = emulator.jit(smooth)
    for side in (20, 19, 17):
        cuda.log.clear()
        np.testing.assert_allclose(compiled(u := square[:side, :side].copy()), smooth(u), atol=1e-14)
        assert cuda.counts()["transform"] == 2


def test_a_loop_of_large_calls_is_worth_its_launches(cuda):
    def iterate(a, x):
        for _ in range(99):
            x = np.linalg.solve(a, x + 1)
        return x

    for side, is_placed in ((400, True), (20, False)):
        explanation = plait.explain(plait.jit(iterate, device="cuda"), np.eye(side), np.ones(side))
        assert (
            any(x.description.endswith("solve, on the GPU") for x in explanation.library_calls) == is_placed
        )
