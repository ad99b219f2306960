import numpy as np
import pytest
from oracle import assert_same, check, interpreted
from scipy import special

import plait
from plait.capture.library import special_entries

X = np.array([0.3, -0.0, 2.0, -1.0, 171.9, 1e-300, np.inf, np.nan])


def each(function):
    def loop(xs):
        results = np.empty_like(xs)
        for k in range(len(xs)):
            results[k] = function(xs[k], k)
        return results

    return loop


def calls(function, *args):
    return len(plait.explain(function, *args).library_calls)


def check_direct(function, *args):
    check(function, *args)
    check(function, *args, compiled=interpreted(function))
    assert not calls(function, *args)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: special.gamma(x),
        lambda x, k: special.digamma(x),
        lambda x, k: special.jv(k, x),
        lambda x, k: special.betainc(2, 0.5, x),
        lambda x, k: special.eval_legendre(np.int64(k), np.float64(x)),
        lambda x, k: special.ellipj(x, 0.5)[2] - special.sici(x)[0],
    ],
)
def test_scalars_have_the_ufuncs_bits(function, dtype):
    check_direct(each(function), X.astype(dtype))


def test_results_have_the_ufuncs_types():
    def last(n):
        for k in range(n):
            found = special.gamma(k), special.erfinv(np.float32(k / 9)), special.eval_chebyt(k, 0.3)
        return found

    check_direct(last, 9)


def test_an_order_beyond_32_bits():
    check(each(lambda x, k: special.kn(3 + k % 2 * 2**32, x) + special.expn(np.arange(2) << 32, x)[1]), X)


def test_small_arrays_in_a_loop():
    def total(a, orders, n):
        found = 0 * a.ravel()
        for k in range(n):
            found += (
                special.jv(orders, a.T + k).ravel("K") + special.fresnel(special.gammaln(a + k))[1].ravel()
            )
        return found

    check_direct(total, np.arange(9.0).reshape(3, 3), np.arange(3), 4)
    check(total, np.ones((3, 3)), np.arange(2), 4, raises=ValueError)
    assert calls(total, np.ones((30, 30)), np.arange(30), 4) == 3


def test_other_calls_stay_with_scipy():
    assert calls(lambda x: special.gamma(x), 0.5) == 1
    for function in (
        lambda x, k: special.gamma(x + 1j).real,
        lambda x, k: special.gamma(x, dtype="f4"),
        lambda x, k: special.kn(x, 2.0),  # which warns that the order is cut
    ):
        check(each(function), X[:4])
        assert calls(each(function), X) == 1


def test_an_entry_that_differs_from_its_ufunc_is_not_used(monkeypatch):
    entries = special_entries._entries
    monkeypatch.setattr(special_entries, "_entries", lambda name: entries("i0"))
    monkeypatch.setattr(special_entries, "_verified", special_entries._verified.__wrapped__)
    assert calls(each(lambda x, k: special.i1(x)), X) == 1


def test_programs_that_differ_only_in_the_entry_share_no_address():
    for function in (special.j0, special.j1):
        check(each(lambda x, k, function=function: function(x)), X)


def test_scipys_errstate():
    loop = each(lambda x, k: special.gamma(x))
    compiled = check(loop, X)
    with special.errstate(all="raise"):
        check(loop, X, compiled=compiled, raises=special.SpecialFunctionError)
    check(loop, X, compiled=compiled)

    def careful(xs):
        with special.errstate(all="raise"):
            return loop(xs)

    with pytest.raises(special.SpecialFunctionError), pytest.warns(plait.FallbackWarning):
        plait.jit(careful)(X)


def test_derivatives():
    def total(xs):
        return each(lambda x, k: special.gamma(x) * special.jv(k, x))(xs).sum()

    def at_once(xs):
        return (special.gamma(xs) * special.jv(np.arange(len(xs)), xs)).sum()

    xs = np.linspace(0.5, 3, 6)
    for transform in (plait.grad, plait.hessian, lambda f: lambda x: plait.jvp(f, (x,), (x,))):
        assert_same(transform(total)(xs), transform(at_once)(xs), rtol=1e-13)
    assert not calls(plait.grad(total), xs)


@pytest.mark.parametrize("argument", [lambda x: x, lambda x: x * np.ones(2)])
def test_a_function_without_a_rule_is_refused(argument):
    loop = each(lambda x, k: special.it2struve0(argument(x)).sum())
    for run in (plait.grad(lambda x: loop(x).sum()), lambda x: plait.jvp(loop, (x,), (x,))):
        with pytest.raises(
            plait.CompileError, match=r"scipy\.special\.it2struve0` is on the differentiated path"
        ):
            run(X)


def test_vmap():
    mapped = plait.vmap(lambda x: special.airy(x)[0] * special.dawsn(x))
    assert_same(mapped(X), special.airy(X)[0] * special.dawsn(X))
    assert not calls(mapped, X)
