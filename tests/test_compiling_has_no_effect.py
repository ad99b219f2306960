"""Compiling touches no file, stream or generator, and made-up arguments never decide what compiles."""

import gc
import itertools
import operator
import random
import weakref

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize
import scipy.signal
import scipy.sparse.linalg
import scipy.stats
from oracle import assert_same, check

import plait

X = np.sin(np.arange(200.0))
pytestmark = pytest.mark.filterwarnings("ignore::plait.FallbackWarning")


@pytest.mark.parametrize(
    "effect",
    [
        lambda x: np.lib.format.open_memmap("made.npy", "w+", float, (2,)),
        lambda x: scipy.sparse.save_npz("made.npz", scipy.sparse.eye(2)),
        lambda x: np.lib.npyio.DataSource(None),
        lambda x: np.ndarray.tofile(x, "made"),
        lambda x: np.info(np.sum),
        lambda x: scipy.optimize.show_options("root"),
        lambda x: scipy.sparse.linalg.lsqr(np.eye(2), x[:2], show=True),
        lambda x: scipy.optimize.linprog(x[:2], bounds=(0, 1), options={"disp": True}),
        lambda x: np.apply_over_axes(print, x, 0),
        lambda x: list(itertools.starmap(print, [(1,)])),
        lambda x: operator.call(print, 1),
        lambda x: np.polynomial.set_default_printstyle("ascii"),
    ],
)
def test_a_branch_that_is_not_taken_does_nothing(effect, tmp_path, monkeypatch, capfd):
    def f(x):
        if x[0] > 5:
            effect(x)
        return x + 1

    monkeypatch.chdir(tmp_path)
    assert_same(plait.jit(f)(X), X + 1)
    assert (list(tmp_path.iterdir()), capfd.readouterr().out) == ([], "")
    assert "·" in str(np.polynomial.Polynomial([1, 2, 3])) or "²" in str(np.polynomial.Polynomial([1, 2, 3]))


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: np.random.sample(2),
        lambda x: np.random.ranf(),
        lambda x: scipy.stats.gaussian_kde(x).resample(3),
        lambda x: scipy.stats.norm.rvs(size=3),
        lambda x: scipy.stats.expon(x[1]).rvs(2),
        lambda x: scipy.sparse.linalg.onenormest(x[:100].reshape(10, 10)),
        lambda x: scipy.linalg.logm(np.eye(3) * 2 + 0.1),
        lambda x: random.random(),
    ],
)
def test_seeded_runs_are_reproduced(draw):
    outcomes = []
    for function in (draw, plait.jit(draw, strict=True)):
        np.random.seed(0)
        random.seed(0)
        outcomes.append((function(X), function(X), np.random.rand(), random.random()))
    assert_same(*outcomes)


def test_containers_changed_through_a_librarys_functions():
    def f(items, table):
        list.append(items, 2.0)
        operator.iadd(items, [3.0])
        dict.update(table, b=2)
        operator.delitem(table, "a")
        operator.methodcaller("append", 4.0)(items)

    check(f, [1.0], {"a": 1})


def filtered(x, rate):
    return scipy.signal.sosfiltfilt(scipy.signal.butter(2, [5, 40], "band", fs=rate, output="sos"), x)


def test_a_call_that_rejects_made_up_arguments_is_tried_on_real_ones():
    compiled = check(filtered, X, 250.0, rtol=1e-9)
    check(filtered, X[:150], 300.0, rtol=1e-9, compiled=compiled)
    check(filtered, X, 10.0, raises=ValueError, compiled=compiled)


def test_finding_real_arguments_repeats_no_effect(capsys):
    def f(x, rate, rng, log):
        x += rng.random()
        log.append(np.random.rand())
        print("once")
        return filtered(x, rate) if x[1] > 1.9 else x

    outcomes = []
    for function in (f, plait.jit(f, strict=True)):
        np.random.seed(0)
        state = X.copy(), 250.0, np.random.default_rng(0), []
        outcomes.append(([function(*state).copy() for _ in range(5)], state, capsys.readouterr().out))
    assert_same(*outcomes, rtol=1e-9)


def test_real_arguments_are_found_inside_a_gradient():
    def f(scale, rate):
        return np.sum(scale * filtered(X, rate) ** 2)

    assert np.isclose(plait.grad(f)(2.0, 250.0), f(1.0, 250.0))


def test_a_pullback_may_use_an_operator_of_fixed_size():
    operator = scipy.sparse.csr_array(np.triu(np.ones((8, 8))))

    def apply(x):
        return operator @ x

    def apply_transposed(x):
        return operator.T @ x

    with plait.scoped_rules():
        plait.transpose(of=apply)(lambda g: apply_transposed(g))
        plait.transpose(of=apply_transposed)(lambda g: apply(g))
        assert_same(plait.grad(lambda x: np.sum(apply(x) ** 2))(X[:8]), 2 * operator.T @ apply(X[:8]), 1e-14)


@pytest.mark.parametrize("is_handled", [False, True])
def test_an_exception_owns_its_arrays(is_handled):
    def raising(x):
        y = np.sort(x * 2)
        assert y[0] < 0, y

    def handling(x):
        y = np.sort(x * 2)
        try:
            if y[0] > 0:
                raise AssertionError(y)
        except AssertionError as error:
            return error

    compiled = plait.jit(handling if is_handled else raising, strict=True)
    try:
        kept = compiled(np.ones(1000))
    except AssertionError as error:
        kept = error
    compiled(-np.ones(1000))
    assert (kept.args[0] == 2).all() and kept.args[0].base is None


def test_a_fallback_does_not_keep_its_arguments():
    def f(x):
        return x.view(np.int64)

    compiled, x = plait.jit(f), np.ones(3)
    watcher = weakref.ref(x)
    compiled(x)
    del x
    gc.collect()
    assert watcher() is None


def test_samples_of_unknown_size_stay_small():
    def f(cutoff):
        return scipy.signal.sos2zpk(scipy.signal.butter(2, cutoff, output="sos")), scipy.sparse.issparse(X)

    check(f, 0.3, rtol=1e-12)


def test_a_function_with_a_rule_may_keep_or_raise_its_argument():
    def checked(x):
        if x.view(np.int64)[0] < 0:
            raise ValueError(x)
        return x

    with plait.scoped_rules():
        plait.derivative(of=checked)(lambda x: (checked(x), lambda g: g))
        compiled = plait.jit(lambda x: checked(x * 2).sum(), strict=True)
        with pytest.raises(ValueError) as caught:
            compiled(-np.ones(1000))
        compiled(np.ones(1000))
    assert (caught.value.args[0] == -2).all()


def test_a_result_of_unknown_length_stays_inside_its_try():
    def f(x, cutoff):
        try:
            b, _ = scipy.signal.butter(3, cutoff)
        except ValueError:
            return x * 0
        return x * b.sum()

    check(f, X, 1.5, compiled=check(f, X, 0.5, rtol=1e-14))
