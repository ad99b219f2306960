"""What published code does around its arithmetic: checks of arguments, settings and markers."""

import collections.abc
import concurrent.futures
import contextlib
import copy
import functools
import inspect
import math
import threading
import warnings

import numpy as np
import pytest
import scipy.sparse
from oracle import check

import plait

X = np.array([0.5, 0.0, 2.0, 1.5])
M = np.arange(12.0).reshape(3, 4)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def refused(function, *args, match):
    with pytest.raises(plait.CompileError, match=match):
        plait.jit(function, strict=True)(*args)


@pytest.mark.parametrize("requirements", [None, "W", ["C", "W"], ["fortran", "A", "E"], "CF", ["?"]])
def test_require(requirements):
    def required(a):
        return np.require(a, float, requirements)

    compiled = None
    for a in (M, M.T, M[:, ::2], M.astype(int), [1, 2]):
        compiled = check(required, a, raises=..., compiled=compiled)


def test_require_copies_what_is_read_only():
    def written(a):
        np.require(a, requirements="W")[0] = 9

    compiled = plait.jit(written, strict=True)
    compiled(plain := X.copy())
    compiled(fixed := read_only(X))
    assert (plain[0], fixed[0]) == (9, X[0])
    refused(lambda a: np.require(a, requirements="O"), X, match="owns")
    check(lambda a: np.require(a, "f4", "O"), X)


@pytest.mark.parametrize("mode", np._CopyMode)
def test_copy_modes(mode):
    check(lambda a: np.array(a, copy=mode), X)
    check(lambda a: np.array(a, "f4", copy=mode), X, raises=...)


def test_questions_about_masks_and_sparsity_are_constants():
    def asking(a):
        masks = np.ma.isMaskedArray(a), np.ma.isMA(a), np.ma.is_masked(a), np.ma.getmask(a) is np.ma.nomask
        sparse = scipy.sparse.issparse(a), scipy.sparse.isspmatrix_csr(a), scipy.sparse.issparse([a])
        return masks, sparse, np.ma.getmask(a[0]), np.ma.getmaskarray(a), np.ma.getdata(a), np.ma.filled(a, 0)

    compiled = check(asking, X)
    assert not plait.explain(asking, X).library_calls
    check(lambda a: scipy.sparse.issparse(scipy.sparse.csr_array(a)), M)
    with pytest.raises(plait.CompileError):
        compiled(np.ma.masked_array(X, X > 1))


def quietly(x):
    old = np.seterr(invalid="ignore", divide="ignore")
    y = x / x
    np.seterr(**old)
    return y, old, np.geterr()


def raising_for_a_while(x):
    old = np.geterr()
    np.seterr(all="raise")
    try:
        with np.errstate(over="ignore"):
            return 1 / x
    finally:
        np.seterr(**old)


def left_set(x):
    np.seterr(divide="raise", under="warn")
    with np.errstate(divide="ignore"):
        inside = np.geterr(), 1 / x
    return inside, 2 / x


def in_each_iteration(x):
    total = 0.0
    for k in range(len(x)):
        old = np.seterr(divide="raise")
        total += 1 / x[k]
        np.seterr(**old)
    return total


def sometimes(x):
    if x[1] > 0:
        np.seterr(over="ignore")


@pytest.mark.parametrize("function", [quietly, raising_for_a_while, left_set, in_each_iteration, sometimes])
def test_seterr_acts_and_lasts_as_in_numpy(function):
    def outcome(function, x, mode):
        with np.errstate(all=mode):
            try:
                return repr(function(x)), np.geterr()
            except FloatingPointError:
                return None, np.geterr()

    compiled = plait.jit(function, strict=True)
    for x, mode in ((X, "ignore"), (X + 1, "warn"), (X, "raise")):
        assert outcome(compiled, x, mode) == outcome(function, x, mode)


def test_a_mode_that_depends_on_the_data_is_refused():
    def function(x):
        if x[0] > 0:
            np.seterr(divide="raise")
        return 1 / x

    refused(function, X, match="floating-point errors")


def test_a_mode_that_the_loop_sets_applies_to_the_next_iteration():
    def function(x):
        total = 0.0
        for k in range(len(x)):
            total += 1 / x[k]
            np.seterr(divide="raise")
        return total

    with np.errstate(), pytest.raises((FloatingPointError, plait.CompileError)):
        plait.jit(function, strict=True)(X)


def test_seterr_under_grad():
    np.testing.assert_allclose(plait.grad(lambda x: (quietly(x)[0] * x).sum())(X + 1), 1)


@pytest.mark.parametrize("key", [np.s_[::5], np.s_[...], np.array([[0, 7], [3, 1]]), np.arange(12) % 5 == 1])
def test_assigning_arrays_through_flat(key):
    def assign(a, key, values):
        a.flat[key] = values
        a.flat[key] += 1

    compiled = plait.jit(assign, strict=True)
    for a, values in ((M, X[:3]), (M.T, X[:2]), (M, X[:0]), (M.astype(int), -M.T / 2), (M, [1, 2])):
        check(assign, a, key, values, compiled=compiled)


def test_setting_and_comparing_flat():
    def function(a, x):
        a.flat = x[1:]
        return a.flat == a.flat[0], a[0, 1] < a.T.flat, a.flat != a.T.flat, a.ravel() >= a.T.flat

    def from_itself(a):
        a.flat[1:] = a[0]

    check(function, M, X)
    refused(from_itself, M, match="copy")


class Filter:
    def __init__(self, n):
        self.z = np.array([[None] * n]).T
        self.last = copy.deepcopy(self.z)


def test_an_array_of_none_is_stored_and_passed_along():
    def function(x):
        made = Filter(2)
        if x[0] > 1:
            made.z = x * made.z.shape[0]
        return made

    compiled = check(function, X)
    check(function, X + 1, compiled=compiled)
    compiled(X).z[0] = 1
    assert compiled(X).z[0, 0] is None
    check(lambda x: (np.full(x.shape, None), np.empty((2, 3), object).T), X)
    refused(lambda x: x + np.array([None]), X, match="None")


def test_filters_apply_to_the_warnings_inside():
    def function(x, action):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter(action, UserWarning)
                warnings.warn("inside", stacklevel=1)
        except UserWarning:
            warnings.warn("handled", stacklevel=1)
        with warnings.catch_warnings(action="ignore"):
            warnings.warn("never", stacklevel=1)
        return x

    for action, expected in (("ignore", []), ("always", ["inside"]), ("error", ["handled"])):
        with warnings.catch_warnings(record=True, action="always") as said:
            plait.jit(function, strict=True)(X, action)
        assert [str(x.message) for x in said] == expected


def test_filters_that_native_code_cannot_honour_are_refused():
    def function(x, category):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", category=category)
            return np.asarray(x, float)

    check(function, X, np.exceptions.ComplexWarning)
    refused(function, X + 1j, np.exceptions.ComplexWarning, match="ComplexWarning")
    refused(function, X, RuntimeWarning, match="into errors")


def test_a_filter_outside_any_block_outlives_the_call():
    with warnings.catch_warnings():
        plait.jit(lambda: warnings.simplefilter("ignore", BytesWarning), strict=True)()
        assert warnings.filters[0][::2] == ("ignore", BytesWarning, 0)


def test_each_thread_has_its_own_locals():
    state = threading.local()

    @plait.jit(strict=True)
    def scaled(x):
        if not hasattr(state, "scale"):
            state.scale = 2.0
        state.scale += 1
        return x * state.scale

    state.scale = 10.0
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        there = [pool.submit(scaled, 1.0).result(timeout=60) for _ in range(2)]
    assert (there, scaled(1.0), state.scale) == ([3, 4], 11, 11)


class Model:
    def fitness(self, n, t=2.0, *rest, scale=3, **options):
        pass


def test_signatures():
    def described(function):
        parameters = inspect.signature(function).parameters
        defaults = [x.default for x in parameters.values() if x.default is not inspect.Parameter.empty]
        kinds = [x.kind == x.KEYWORD_ONLY for x in parameters.values()]
        return list(parameters), "t" in parameters.keys(), defaults, kinds  # noqa: SIM118

    compiled = plait.jit(described, strict=True)
    for function in (Model.fitness, Model().fitness, functools.partial(Model.fitness, 1, 2), lambda a=4: a):
        assert compiled(function) == described(function)
    refused(described, functools.wraps(quietly)(lambda: None), match="signature")


def suppressed(x, k):
    y = z = -1.0
    with contextlib.suppress(IndexError, KeyError):
        z = x[0]
        y = x[k]
        z = x[1]
    return y, z


def suppressed_return(x, k):
    with contextlib.suppress(IndexError):
        return x[k]


def suppressed_in_a_loop(x, k):
    total = last = 0.0
    for i in range(k):
        with np.errstate(divide="raise"), contextlib.suppress(IndexError, FloatingPointError):
            if x[i] > 1.9:
                continue
            last = 1 / x[i]
        total += last
    return total


def not_suppressed(x, k):
    with contextlib.suppress(KeyError):
        return x[k]


@pytest.mark.parametrize("function", [suppressed, suppressed_return, suppressed_in_a_loop, not_suppressed])
def test_suppress(function):
    check(function, X, 7, compiled=check(function, X, 2, rtol=1e-14), raises=..., rtol=1e-14)


@pytest.mark.parametrize("size", [2, 20])
def test_a_function_with_a_rule_may_be_tried_under_grad(size):
    def inverted(a):
        try:
            inverse = np.linalg.inv(a)
        except np.linalg.LinAlgError:
            inverse = 1 / a
        return inverse.sum()

    gradient = plait.grad(inverted)
    np.testing.assert_allclose(gradient(2 * np.eye(size)), -0.25)
    np.testing.assert_allclose(gradient(np.full((size, size), 4.0)), -1 / 16)
    in_a_loop = plait.grad(lambda x: sum(inverted(x[k]) for k in range(len(x))))
    both = np.array([2 * np.eye(size), np.full((size, size), 4.0)] * 9)
    np.testing.assert_allclose(in_a_loop(both)[:, 0, 1], [-0.25, -1 / 16] * 9)


def test_binding_arguments_to_a_signature():
    def bound(*args, **kwargs):
        found = inspect.signature(Model.fitness).bind(None, *args, **kwargs)
        given = dict(found.arguments)
        found.apply_defaults()
        return given, list(found.arguments), found.arguments

    check(bound, X, other=1.5)
    check(bound, X, 1, 2, scale=4)
    check(bound, t=1, raises=TypeError)


@pytest.mark.parametrize("axes", [0, -1, (1, 0), 2])
def test_apply_over_axes(axes):
    for reduce in (np.median, lambda a, axis: a.sum(axis, keepdims=True), lambda a, axis: a.sum()):
        check(lambda a: np.apply_over_axes(reduce, a, axes), M, raises=...)  # noqa: B023


def scaled(x, slope=1.0, *, offset=None):
    return slope * x if offset is None else slope * x + offset


def test_keywords_that_data_chooses():
    def total(x):
        found = 0.0
        for value in x:
            options = {"x": value}
            if value > 0.7:
                options["offset"] = x[0]
            if value > 1.7:
                options["slope"] = value
            found += scaled(**options)
        return found

    check(total, X)
    np.testing.assert_allclose(plait.grad(total)(X), [3, 1, 4, 1])


def test_keywords_that_turn_out_missing_or_out_of_order():
    def names(x):
        options = {}
        for name in "ab" if x[0] > 0 else "ba":
            if x[1] >= 0 or name == "a":
                options[name] = x[2]
        return (lambda **given: [*given])(**options)

    for x in (X, -X, X - 0.1):
        with warnings.catch_warnings(action="ignore"):
            assert plait.jit(names)(x) == names(x)


def test_a_cache_sees_the_calls_that_python_would_make():
    @functools.cache
    def nodes(count, width=1.0):
        return np.linspace(0, width, count), count / 2

    def use(x, width):
        total = nodes(9)[1] if width < 0 else 0.0
        for count in range(2, len(x) + 1):
            total += x[:count] @ nodes(count, width=width)[0]
        return total

    compiled = plait.jit(use, strict=True)
    plait.explain(compiled, X, 1.0)
    assert nodes.cache_info().misses == 0
    totals = [compiled(X, width) for width in (1.0, 2.0, 1.0)]
    assert nodes.cache_info()[:2] == (3, 6)
    assert totals == pytest.approx([use(X, width) for width in (1.0, 2.0, 1.0)])
    np.testing.assert_array_equal(plait.grad(lambda x: x @ nodes(4)[0])(X), nodes(4)[0])
    refused(lambda: nodes(2)[0], match="only a copy")
    refused(lambda: nodes(2)[0].fill(0), match="in place")
    with pytest.raises(plait.CompileError, match="derivative"):
        plait.grad(lambda width: nodes(3, width)[0].sum())(2.0)


def test_a_cached_function_has_no_dealings_with_the_program():
    seen, scale = [], np.ones(1)
    noting, reading = functools.cache(lambda n: seen.append(n)), functools.cache(lambda: scale[0])

    def changed():
        scale[0] = 2
        return reading()

    refused(lambda x: noting(1) if x[0] < 0 else x, X, match="has an effect")
    refused(changed, match="has changed")
    refused(lambda x: functools.cache(abs)(x[0]), X, match="cache")
    assert not seen and not reading.cache_info().currsize


def test_more_questions_about_values():
    def asked(x, kinds=int | float):
        things = (float, scaled, np, x, lambda: 0)
        answers = [(inspect.isclass(y), inspect.isfunction(y), inspect.ismodule(y)) for y in things]
        return answers, x.flags.writeable, float in kinds.__args__, isinstance(ValueError(), Exception)

    compiled = check(asked, X)
    assert not compiled(read_only(X))[1]
    refused(lambda: isinstance(functools.partial(scaled, 1), functools.partial), match="exact type")


def test_searching_the_text_of_an_exception():
    def inverse(a):
        try:
            return np.linalg.inv(a)
        except np.linalg.LinAlgError as error:
            return a if "Singular" in str(error) else -a

    check(inverse, np.ones((2, 2)))


def test_a_relative_import(tmp_path, monkeypatch):
    (package := tmp_path / "relatives").mkdir()
    (package / "__init__.py").write_text(
        "from . import units\ndef f(x):\n from .units import K\n return K * x\n"
    )
    (package / "units.py").write_text("K = 2.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    check(__import__("relatives").f, X)


def test_flat_as_an_argument():
    check(lambda a: (np.interp(a.T.flat, X[:2] * -9, X[2:]), np.max(a.flat), np.cumsum(a.flat)), M)


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_deleting_one_position_is_native(axis):
    def without(a, k):
        return np.delete(a, k, axis)

    compiled = None
    for a, k in ((M, 0), (M, -1), (M, 2), (M, 12), (M.T, 1), (M[:0], 0)):
        compiled = check(without, a, k, raises=..., compiled=compiled)
    assert not plait.explain(without, M, 1).library_calls


def test_bit_length_and_isclose_are_native():
    def asked(counts, x):
        return [int(n).bit_length() for n in counts], [math.isclose(a, b, abs_tol=x[0]) for a in x for b in x]

    given = (
        np.array([0, 1, -5, 255, 256, 2**63 - 1, -(2**63)] * 5),
        np.resize([0, 1, 1 + 1e-10, np.inf, np.nan, 3e-300], 36),
    )
    compiled = check(asked, *given)
    check(asked, given[0], given[1] - 1, raises=ValueError, compiled=compiled)
    assert not plait.explain(asked, *given).library_calls


def test_a_length_that_starts_as_infinity_under_grad():
    def power(x):
        length = float("inf")
        for k in range(len(x) + 40):
            if 2 * len(x) < 3 * k < length:
                length = 3 * k
        return abs(np.fft.fft(x, n=length)[0])

    np.testing.assert_allclose(plait.grad(power)(X), np.ones(4))


def test_a_class_with_an_abstract_base_of_collections():
    class Table(collections.abc.Sized):
        def __len__(self):
            return self.__getattribute__("size")

        def __init__(self, size):
            self.size = size

    check(lambda: len(Table(3)))
