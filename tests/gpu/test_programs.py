"""Programs do on the emulated GPU what NumPy does, and their array work runs there."""

import dataclasses

import emulator
import ml_dtypes
import numpy as np
import pytest
from generated import disagreement, generate
from generated.nests import nest_disagreement
from oracle import check

import plait
from benchmarks.scientific import CASES_AT
from plait import selfcheck

rng = np.random.default_rng(0)
x, matrix, labels = rng.random(3000), rng.random((40, 70)), rng.integers(0, 100, 3000)
WITHOUT_BLAS = dataclasses.replace(emulator.TINY_GPU, libraries=())


def on_the_gpu(function, *args, gpu=emulator.TINY_GPU, **options):
    """Nothing but scalars may come to the host before the end."""
    compiled = check(function, *args, compiled=emulator.jit(function, gpu), **options)
    explanation = plait.explain(compiled, *args)
    assert all(x.description.startswith("on the GPU") for x in explanation.kernels), explanation
    return compiled


@pytest.mark.parametrize("name", CASES_AT["tiny"])
def test_scientific_program(name):
    case = CASES_AT["tiny"][name]
    check(case.function, *case.arguments(), rtol=case.rtol, compiled=emulator.jit(case.function))


@pytest.mark.parametrize("seed", [*range(20), 21, 137, 150, 217])
def test_generated_program(seed):
    assert disagreement(program := generate(seed), emulator.jit, reorders=True) is None, program


@pytest.mark.parametrize("seed", range(24))
def test_generated_loop_nest(seed):
    assert nest_disagreement(seed, emulator.jit) is None


@pytest.mark.parametrize(
    "shape", [(3000,), (1, 3000), (3, 1000), (600, 5), (150, 20), (40, 70), (10, 20, 15), (0, 4)]
)
def test_reductions_along_every_axis(shape):
    def reductions(a):
        return [(a.sum(k), (a > 0.01).all(k), a - a.sum(k, keepdims=True)) for k in (None, *range(a.ndim))]

    on_the_gpu(reductions, x[: np.prod(shape)].reshape(shape), rtol=1e-13)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "c8", "c16", ml_dtypes.bfloat16])
def test_every_dtype_passes_between_threads(dtype):
    on_the_gpu(lambda a: (a.max(), a.min(0), a.reshape(2, -1).max(1)), (matrix * 9).astype(dtype))


def test_a_sum_of_floats_is_as_accurate_as_numpys():
    many = np.full(200_000, 0.1, np.float32)
    assert emulator.jit(np.sum)(many) == pytest.approx(many.sum(dtype=np.float64), rel=2e-7)


def test_scans_masks_and_repeats():
    on_the_gpu(lambda a, k: (a.cumsum(), k.cumsum(), np.maximum.accumulate(a)), x, labels, rtol=1e-13)
    on_the_gpu(lambda a: (a.cumsum(0), a.cumsum(1)), matrix)
    on_the_gpu(lambda a: (a[a > 0.5] * 2, np.nonzero(a < 0.1)[0]), np.tile(x, 2))
    on_the_gpu(lambda a, k: np.repeat(a, k % 3), x, labels)
    on_the_gpu(lambda a: a[a > 0.5].cumsum(), np.tile(x, 2), rtol=1e-13)


def test_a_users_running_total_keeps_its_order():
    def running(a, y, table, k):
        total = 0.0
        for i in range(len(a)):
            total += a[i]
            y[i] = total
        for i in range(len(a)):
            table[k[i]] += a[i]

    check(running, x, np.empty(3000), np.zeros(100), labels, compiled=emulator.jit(running))


def test_the_last_write_of_a_scatter_wins():
    def scatter(y, rows, k, a):
        y[k] = a
        rows[k[:600] % 7] = a.reshape(600, 5)

    on_the_gpu(scatter, np.zeros(200)[::2], np.zeros((9, 5)), labels, x)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8"])
@pytest.mark.parametrize("ufunc", [np.add, np.maximum, np.minimum, np.bitwise_xor])
def test_scatters_that_combine_integers(ufunc, dtype):
    on_the_gpu(
        lambda y, k, a: ufunc.at(y, k, a),
        np.ones(101, dtype),
        labels,
        (x * 400 - 99).astype(int).astype(dtype),
    )


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_scattered_sums_of_floats_are_accurate_and_repeat(dtype):
    def add(k, a):
        y = np.ones(101, a.dtype)
        np.add.at(y, k, a)
        return y

    terms = (x * 10.0 ** (labels % 60 - 30) * (1 - 2j if dtype == "c16" else 1)).astype(dtype)
    compiled = on_the_gpu(add, labels, terms, rtol=20 * np.finfo(dtype).eps)
    order = rng.permutation(3000)
    assert compiled(labels, terms).tobytes() == compiled(labels[order], terms[order]).tobytes()


def test_scattered_sums_at_the_ends_of_the_range():
    rows = [(np.inf, 1), (-np.inf, 1), (np.inf, -np.inf), (np.nan, 1), (5e-324, 5e-324), (1e308, 1e308)]
    rows += [(1.7e308, -1e308), (0, 0), (2**53, -1), (1e-300, 1e-310)]
    on_the_gpu(lambda k, a: np.bincount(k, a), np.repeat(np.arange(10), 2), np.ravel(rows))


def test_fastmath_adds_scattered_floats_in_one_launch(cuda):
    def add(y, k, a):
        np.add.at(y, k % 100, a)

    check(add, np.zeros(100), labels, x, rtol=1e-13, compiled=emulator.jit(add, fastmath=True))
    assert cuda.counts()["launch"] == 3  # two of them check the indices


PRODUCTS = {
    "plain": lambda a, b: a @ b.T,
    "transposed": lambda a, b: a.T @ b,
    "fused": lambda a, b: np.tanh((a * 2) @ b.T + 1),
    "with gaps": lambda a, b: a[::2, ::-3] @ b[::-2, ::3].T,
    "of blocks": lambda a, b: a[3:20, 5:30] @ b[1:26, 9:],
    "stacked": lambda a, b: a.reshape(2, 2, 10, 70) @ b.reshape(2, 1, 20, 70).mT,
    "heads": lambda a, b: a.reshape(40, 7, 10).transpose(1, 0, 2) @ b.reshape(40, 7, 10).transpose(1, 2, 0),
    "added": lambda a, b: np.add(a[:, :40], b @ b.T, out=a[:, :40]),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("gpu", [emulator.TINY_GPU, WITHOUT_BLAS], ids=["cublas", "generated"])
def test_products(name, gpu, cuda):
    on_the_gpu(PRODUCTS[name], matrix, matrix[::-1].copy(), gpu=gpu, rtol=1e-13)
    assert cuda.counts()["product"] == bool(gpu.libraries)


@pytest.mark.parametrize(("dtype", "calls"), [("f4", 1), ("c8", 1), ("c16", 1), ("f2", 1), ("i8", 0)])
def test_products_of_each_dtype(dtype, calls, cuda):
    a = (matrix * 4 * (1 + 1j if dtype[0] == "c" else 1)).astype(dtype)
    on_the_gpu(PRODUCTS["plain"], a, a + 1, rtol=0 if dtype == "i8" else 10 * np.finfo(dtype).eps)
    assert cuda.counts()["product"] == calls


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_mixed_precision_gives_cublas_16_bit_operands(precision, cuda):
    def layer(a, w):
        return np.tanh(a @ w) @ w

    a, w = rng.random((2, 96, 96), np.float32) - 0.5
    result = plait.jit(layer, strict=True, device="cuda", precision=precision)(a, w)
    np.testing.assert_allclose(result, layer(a, w), atol=0.1, strict=True)
    assert cuda.counts()["product"] == 2 and cuda.multiplied[-2:] == [precision] * 2


def test_only_fastmath_lets_cublas_round_to_tf32(cuda):
    for fastmath in (False, True):
        emulator.jit(PRODUCTS["plain"], fastmath=fastmath)(*[matrix.astype("f4")] * 2)
    assert [compute for kind, compute in cuda.log if kind == "product"] == [68, 77]


def test_a_users_loops_become_threads():
    def escape_times(c, limit):
        counts = np.zeros(c.shape, np.int64)
        for i in range(c.shape[0]):
            for j in range(c.shape[1]):
                z, count = 0.0, 0
                while count < limit and abs(z) < 2:
                    z, count = z * z + c[i, j], count + 1
                counts[i, j] = count
        return counts

    def normalised_rows(a):
        for i in range(len(a)):
            row = np.exp(a[i] - a[i, 0])
            row[0] = row[::-1][1]
            a[i] = row[::-1] / row.sum()

    on_the_gpu(escape_times, matrix, 30)
    on_the_gpu(normalised_rows, matrix, rtol=1e-14)


def test_swapped_grown_and_chosen_arrays():
    def mixed(a, b, steps):
        kept = []
        for step in range(steps):
            a[1:] = b[:-1] + 1
            a, b = b, a
            if b.sum() > step * 1500:
                kept.append(b * 2)
        return kept

    compiled = emulator.jit(mixed)
    for steps in (3, 8, 9):
        check(mixed, x, x * 2, steps, rtol=1e-14, compiled=compiled)


def test_what_has_no_form_for_a_gpu_runs_on_the_cpu_and_says_so():
    def waves(z):
        return np.tan(z) * 2

    check(waves, x + 1j, rtol=1e-14, compiled=(compiled := emulator.jit(waves)))
    (reason,) = (x.reason for x in plait.explain(compiled, x + 1j).declined if x.optimisation == "GPU")
    assert reason == "tan of complex128 has no form for a GPU"


def test_gradients_tangents_and_batches(cuda):
    def loss(table, w, ids):
        h = table[ids]
        for _ in range(3):
            h = np.tanh(h @ w)
        return np.sum(h**2)

    args = matrix[:, :16].copy(), matrix[:16, 16:32] - 0.5, labels[:50] % 40
    batch, compiled = np.stack([args[0], -args[0]]), emulator.jit(loss)
    for transform in (
        lambda f: plait.grad(f, wrt=(0, 1))(*args),
        lambda f: plait.jvp(f, args, (*args[:2], None)),
        lambda f: plait.vjp(f, *args)[1](1.0)[:2],
        lambda f: plait.vmap(f, (0, None, None))(batch, *args[1:]),
    ):
        cuda.log.clear()
        for actual, expected in zip(transform(compiled), transform(loss), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-13)
        assert cuda.counts()["product"]


def test_the_check_of_an_installation_passes_and_can_fail(cuda, capsys, monkeypatch):
    assert selfcheck.main("cuda", count=len(selfcheck.PROGRAMS), largest=3000) == 0
    assert cuda.counts()["launch"] and "agree with NumPy on cuda:0" in capsys.readouterr().out
    monkeypatch.setattr(plait.backends.gpu.kernels, "_atomic_name", lambda op, dtype: "or")
    monkeypatch.setattr(plait.runtime.cache, "read", lambda key: None)
    monkeypatch.setattr(plait.runtime.cache, "write", lambda key, contents: None)
    monkeypatch.setattr(selfcheck, "PROGRAMS", [selfcheck.programs.counts])
    assert selfcheck.main("cuda", count=1, largest=3000) == 1
    assert "counts" in capsys.readouterr().out
