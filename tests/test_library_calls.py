"""Library calls: their shapes, writes, views, exceptions and effects."""

import contextlib
import io
import logging
import random
import sys
import time
import traceback
import warnings
from random import gauss

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from edges import needs_numpy
from oracle import assert_same, check

import plait
from plait.capture.library import library_shapes
from plait.capture.program import capture, compiling

GENERATOR = np.random.default_rng(0)
LOGGER = logging.getLogger("plait.tests")


def matrix(n, m=None):
    return np.random.default_rng(n).normal(size=(n, m or n))


def strict(function):
    return plait.jit(function, strict=True)


def unknown_extents(function, *args):
    with compiling():
        graph = capture(function, args, {}).graph
    return sum(op.attrs["callee"].size_count for op in graph.walk() if op.name == "call")


def test_shapes_are_known_where_the_arguments_decide_them():
    def f(a, b, rng):
        s = a @ a.T + np.eye(len(a))
        return (
            (np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.cholesky(s), np.linalg.eigh(s)),
            (np.linalg.svd(b), np.linalg.qr(b), scipy.linalg.cho_solve(scipy.linalg.cho_factor(s), b)),
            (np.fft.rfft(a), np.fft.irfft2(a), np.fft.fft(b, 64), np.sort(a), a.argsort()),
            (rng.normal(size=b.shape), rng.integers(0, 5, 7), rng.choice(b, 4), rng.permutation(9)),
            (np.random.rand(3, len(a)), np.random.normal(0, 1, 50), rng.poisson(a * a), rng.random(3)),
        )

    assert unknown_extents(f, matrix(50), matrix(50, 3), np.random.default_rng(0)) == 0


@pytest.mark.cpu
def test_a_wrong_prediction_is_caught(monkeypatch):
    monkeypatch.setattr(library_shapes, "predict", lambda *_: [(10**6,)])
    with pytest.raises(plait.CompileError, match="shape"):
        strict(lambda x: np.fft.fft(x).sum())(np.ones(4))


def test_calls_in_loops_and_branches_with_changing_sizes():
    def f(a, b):
        total = 0.0
        for k in range(1, len(a)):
            if b[k] > 0:
                total += np.linalg.solve(a[:k, :k], b[:k]).sum()
            else:
                total += np.unique(np.sign(b[:k])).sum() + np.sort(a[k, :k])[-1]
        return total

    compiled = check(f, matrix(12), matrix(12)[0], rtol=1e-9)
    check(f, matrix(20), matrix(20)[0], rtol=1e-9, compiled=compiled)


@pytest.mark.cpu
def test_the_trial_is_small_for_huge_arrays():
    def f(a, rng):
        return np.linalg.inv(a), np.partition(a, 150_000), rng.normal(size=(10**6, 10**6))

    huge = np.broadcast_to(1.0, (200_000, 200_000))
    assert len(plait.explain(f, huge, np.random.default_rng(0)).library_calls) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a.sort(axis=0),
        lambda a: a.T[1].sort(),
        lambda a: a.partition(2),
        lambda a: np.put(a, [1, 3], [7, 8]),
        lambda a: np.place(a, a > 0, [1, 2]),
        lambda a: np.putmask(a, a > 0, a * 2),
        lambda a: np.put_along_axis(a, np.argsort(a)[:, :1], 9, axis=1),
        lambda a: np.median(a, axis=0, out=a[0]),
        lambda a: np.median(a, 0, a[1]),
        lambda a: np.fmod(a, 0.3, a),
        lambda a: scipy.special.j0(a, out=a),
        lambda a: np.nan_to_num(np.log(a, out=a), copy=False),
        lambda a: np.random.default_rng(1).shuffle(x=a),
        lambda a: np.random.default_rng(1).random(out=a),
        lambda a: np.random.default_rng(1).permuted(a, axis=1, out=a),
    ],
)
def test_writes_reach_the_argument(function):
    check(function, matrix(5), rtol=1e-14)


@pytest.mark.parametrize(
    "view",
    [
        np.asarray_chkfinite,
        np.real_if_close,
        np.atleast_3d,
        np.rot90,
        np.linalg.matrix_transpose,
        lambda a: np.array_split(a, 3, axis=1)[1],
        lambda a: np.trim_zeros(a[0]),
        pytest.param(lambda a: np.trim_zeros(a.T), marks=needs_numpy("2.2.0")),
        lambda a: np.rollaxis(a.T, 1),
    ],
)
def test_a_returned_view_stays_a_view(view):
    def f(a):
        a[:, :2] = 0
        part = view(a)
        part += 1
        a *= 2
        return part, part.sum()

    compiled = check(f, matrix(9), rtol=1e-14)
    check(f, matrix(40), rtol=1e-14, compiled=compiled)


def test_real_or_complex_by_the_data():
    def f(a):
        values, vectors = np.linalg.eig(a)
        return np.abs(values).max(), vectors * values, np.emath.sqrt(a[0, 1]), np.roots(a[0]).real

    compiled = check(f, np.array([[0.0, -1], [1, 0]]), rtol=1e-12)
    check(f, np.array([[2.0, 1], [1, 3]]), rtol=1e-12, compiled=compiled)
    assert compiled.cache_info().compiles == 1


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda a: np.linalg.inv(a[:2]), np.linalg.LinAlgError),
        (lambda a: np.linalg.inv(a[0]), np.linalg.LinAlgError),
        (lambda a: np.linalg.inv(a * 0), np.linalg.LinAlgError),
        (lambda a: np.linalg.cholesky(-a * a), np.linalg.LinAlgError),
        (lambda a: np.linalg.solve(a, a[1:]), ValueError),
        (lambda a: np.sort(a, axis=5), np.exceptions.AxisError),
        (lambda a: np.partition(a, 77), ValueError),
        (lambda a: np.fft.fft(a, colour=1), TypeError),
        (lambda a: np.random.normal(size=-1), ValueError),
    ],
)
def test_exceptions_come_after_earlier_effects_even_if_the_result_is_unused(call, kind):
    def f(a):
        a += 1
        call(a)
        a += 1

    check(f, matrix(40), raises=kind)


def test_a_traceback_shows_the_line_and_holds_no_native_memory():
    def f(a):
        return np.linalg.inv(a * 0)

    with pytest.raises(np.linalg.LinAlgError) as caught:
        strict(f)(matrix(300))
    assert "return np.linalg.inv(a * 0)" in "".join(traceback.format_exception(caught.value))
    frames = [frame for frame, _ in traceback.walk_tb(caught.tb) if frame.f_code.co_name == "inv"]
    assert [frame.f_locals for frame in frames] == [{}]


def test_an_object_keeps_its_own_copy_of_an_array():
    polynomial = strict(lambda x: np.poly1d(x * 2))(np.array([1.0, 2, 3]))
    strict(lambda x: np.sort(x * 7))(np.zeros(3))
    assert list(polynomial.coeffs) == [2, 4, 6]


def draws(x, rng, legacy, python):
    total = np.random.rand(3).sum() + np.random.randint(5) + random.random() + gauss(0, 1)
    np.random.normal()
    for k in range(1, 4):
        total += rng.normal(size=k).sum() + legacy.randn() + GENERATOR.uniform(x[0], x[0] + 1)
        total += python.randint(0, k) + random.choice([1.0, 2.0]) + rng.integers(k, 2 * k)
    weights = np.exp(x) / np.exp(x).sum()
    np.random.shuffle(x)
    own = np.random.default_rng(len(x)).random(2), np.random.RandomState(3).rand(), random.Random(1).random()
    chosen = (
        rng.choice(len(x), 3, replace=False, p=weights),
        rng.multinomial(9, weights),
        rng.dirichlet(weights),
    )
    return total, own, chosen, rng.multivariate_normal(x[:2], np.eye(2), 4), np.random.permutation(x)


def test_draws_follow_numpys_streams():
    outcomes = []
    for function in (draws, strict(draws)):
        np.random.seed(1)
        random.seed(2)
        GENERATOR.bit_generator.state = np.random.default_rng(3).bit_generator.state
        sources = np.random.default_rng(4), np.random.RandomState(5), random.Random(6)
        results = [function(np.linspace(0, 1, n), *sources) for n in (50, 50, 9, 3)]
        outcomes.append((results, np.random.rand(), random.random(), GENERATOR.random(), sources[0].random()))
    assert_same(*outcomes, rtol=1e-12)


def test_seeding_happens_on_every_call_and_not_while_compiling():
    def f(seed):
        np.random.seed(seed)
        random.seed(seed)
        return np.random.rand(2), random.random()

    np.random.seed(0)
    plait.explain(f, 7)
    assert np.random.rand() == np.random.RandomState(0).rand()
    compiled = strict(f)
    for seed in (1, 1, 2, 30):
        assert_same(compiled(seed), f(seed))


def test_a_result_that_holds_a_module():
    def f(a, b):
        return float(scipy.stats.ttest_ind(a, b, equal_var=False).pvalue)

    a, b = np.arange(9.0), np.arange(7.0) ** 2
    assert strict(f)(a, b) == f(a, b)


def test_printing():
    def f(x, file):
        for k in range(2):
            print(k, x[k], x, sep=" | ", end=".\n")
            print(f"{x[k]:6.2f} {k!r}", "%d: %.1f" % (k, x.sum()), "{} {y}".format(k, y=x), file=file)  # noqa: UP031, UP032
        print("done", x.shape, x.dtype, file=sys.stderr)

    outputs, compiled = [], strict(f)
    for function in (f, compiled, compiled):
        out, error, file = io.StringIO(), io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(error):
            function(np.array([1.5, 2.0]), file)
        outputs.append([stream.getvalue() for stream in (out, error, file)])
    assert outputs[0] == outputs[1] == outputs[2]


def test_clocks_and_logging(caplog):
    @strict
    def f(x):
        start = time.perf_counter()
        LOGGER.warning("doubled: %s", x * 2)
        logging.getLogger("plait.tests").error("sum: %.0f", x.sum())
        return start, time.time()

    for value in (1.0, 2.0):
        before = time.perf_counter()
        assert before <= f(np.full(2, value))[0] <= time.perf_counter()
    expected = ["doubled: [2. 2.]", "sum: 2", "doubled: [4. 4.]", "sum: 4"]
    assert [record.getMessage() for record in caplog.records] == expected


def test_a_call_that_rejects_only_the_samples_is_refused_before_any_effect():
    def f(a, bands):
        a += 1
        return scipy.linalg.cholesky_banded(bands - 0 * a[0, 0]), np.random.default_rng(0).vonmises(
            0, a[0, 0]
        )

    a, bands = np.ones((2, 2)), np.array([[0.0, 1, 1], [9, 9, 9]])
    expected = f(a.copy(), bands)
    with warnings.catch_warnings(action="ignore"):
        assert_same(plait.jit(f)(a, bands), expected, rtol=1e-12)
    assert (a == 2).all()


def test_a_scipy_function_that_draws_does_so_once_per_call():
    def f(a):
        return scipy.linalg.clarkson_woodruff_transform(a, 3), np.random.rand()

    outcomes = []
    for function in (f, strict(f)):
        np.random.seed(0)
        outcomes.append([function(matrix(9)) for _ in range(2)])
    assert_same(*outcomes)


def test_every_distribution_follows_numpys_stream():
    def f(rng, p, n):
        return (
            (
                rng.beta(p, p),
                rng.binomial(n, p),
                rng.chisquare(n, 2),
                rng.f(n, n + 1),
                rng.gamma(p, size=(n, 2)),
            ),
            (rng.geometric(p), rng.hypergeometric(n, n, 3), rng.logseries(p), rng.negative_binomial(n, p)),
            (
                rng.triangular(-p, p, 1 + p),
                rng.zipf(1 + p, n),
                rng.wald(p, p),
                rng.bytes(n),
                rng.standard_t(p),
            ),
            (rng.integers(n, size=n, dtype=np.uint8), rng.choice([1.5, 2.5], n), rng.choice(n, n, False)),
        )

    compiled = check(f, np.random.default_rng(0), 0.4, 9)
    check(f, np.random.default_rng(1), 0.7, 50, compiled=compiled)


def test_array_methods_as_library_calls():
    def f(a):
        return a.tobytes(), a.tolist(), a[0].tolist(), a.argpartition(1), a.item(3)

    for n in (3, 40):
        check(f, matrix(n))


def test_samples_are_as_tall_or_as_wide_as_the_arguments():
    def fit(a, b):
        return scipy.linalg.lstsq(a, b)[0]

    compiled, rng = plait.jit(fit, strict=True), np.random.default_rng(0)
    for rows, columns in (5, 3), (6, 3), (7, 4), (40, 12):
        check(fit, rng.random((rows, columns)), rng.random(rows), rtol=1e-9, compiled=compiled)
