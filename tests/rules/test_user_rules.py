"""Rules that users register. Most are wrong on purpose, so that the answer shows which one was used."""

import ctypes
import dataclasses
import functools
import math

import numpy as np
import pytest
import scipy.special
from scripts import c_library

import plait

X = np.array([0.5, 1.0, 2.0])
assert_close = np.testing.assert_allclose


@pytest.fixture(autouse=True)
def _own_rules():
    with plait.scoped_rules():
        yield


def slopes(function, *args, **kwargs):
    return plait.grad(lambda x: np.sum(function(x, *args, **kwargs)))(X.copy())


def give_slope(function, slope, **options):
    @plait.derivative(of=function, **options)
    def constant_slope(x):
        return function(x), lambda g: slope * g


def from_libm(name):
    function = c_library("m")[name]
    function.argtypes, function.restype = [ctypes.c_double], ctypes.c_double
    return function


def square(x):
    return x * x


def product(a, b, c):
    return a * b * c


@dataclasses.dataclass
class Spring:
    stiffness: float

    def force(self, x):
        return self.stiffness * x

    @property
    def period(self):
        return self.stiffness**-0.5

    @functools.cached_property
    def frequency(self):
        return self.stiffness**0.5

    @staticmethod
    def unit(x):
        return x

    @classmethod
    def standard(cls, x):
        return 2 * x


@pytest.mark.parametrize(
    "function",
    [
        square,
        plait.jit(square),
        np.sin,
        np.cumsum,
        np.sort,
        scipy.special.erf,
        scipy.special.ber,
        abs,
        Spring.unit,
    ],
)
def test_a_users_rule_beats_everything_else(function):
    give_slope(function, 7)
    assert_close(slopes(function), 7)


def test_methods_are_inherited_with_their_rules():
    class Heir(Spring):
        pass

    class Rebel(Spring):
        def force(self, x):
            return 3 * x

    @plait.derivative(of=Spring.force, wrt="x")
    def force(self, x):
        return self.force(x), lambda g: 7 * g

    @plait.derivative(of=Spring.standard, wrt="x")
    def standard(cls, x):
        return cls.standard(x), lambda g: 9 * g

    found = [slopes(f)[0] for f in (Spring(2.0).force, Heir(2.0).force, Rebel(2.0).force, Heir.standard)]
    assert found == [7, 7, 3, 9]


def test_self_and_properties():
    @plait.derivative(of=Spring.force, wrt=("self", "x"))
    def force(self, x):
        return self.force(x), lambda g: (Spring(g.sum()), 7 * g)

    @plait.derivative(of=Spring.period)
    def period(self):
        return self.period, lambda g: {"stiffness": 100 * g}

    gradient = plait.grad(lambda s, x: s.force(x).sum() + s.period, wrt=(0, 1))(Spring(2.0), X)
    assert gradient[0] == Spring(103.0)
    assert_close(gradient[1], 7)


@pytest.mark.parametrize("make", [lambda: from_libm("sinh"), lambda: math.sinh])
def test_opaque_functions(make):
    sinh = make()

    @plait.derivative(of=sinh, mode="forward")
    def rule(x):
        return sinh(x), lambda dx: 2 * np.cosh(x) * dx

    def total(x):
        result = 0.0
        for i in range(len(x)):
            result += sinh(x[i])
        return result

    assert_close(plait.jit(total, strict=True)(X), np.sinh(X).sum())
    assert_close(plait.grad(total)(X), 2 * np.cosh(X))
    assert_close(plait.vmap(plait.grad(sinh))(X), 2 * np.cosh(X))
    assert_close(plait.hessian(total)(X), np.diag(2 * np.sinh(X)))


def test_a_python_wrapper_of_an_opaque_function():
    cbrt = from_libm("cbrt")

    def roots(x):
        return np.array([cbrt(item) for item in x])

    give_slope(roots, 7)
    assert_close(slopes(roots), 7)


@pytest.mark.parametrize("make", [lambda: from_libm("cbrt"), lambda: scipy.special.it2struve0])
def test_an_opaque_function_with_no_rule(make):
    opaque = make()

    def inner(x):
        return opaque(x)

    def outer(x):
        return 2 * inner(x)

    gradient = plait.grad(outer)
    with pytest.raises(
        plait.CompileError, match=r"(?s)(cbrt|it2struve0).*called from.*outer.*plait\.derivative"
    ):
        gradient(1.0)
    give_slope(opaque, 7)
    assert gradient(1.0) == 14


def test_a_rule_belongs_to_one_closure():
    def scaler(factor):
        return lambda x: factor * x

    double, triple = scaler(2.0), scaler(3.0)
    give_slope(double, 7)
    assert [slopes(double)[0], slopes(triple)[0]] == [7, 3]


def test_defaults_keywords_and_names_of_the_rules_own():
    def affine(x, scale=2.0, *, shift=1.0):
        return scale * x + shift

    @plait.derivative(of=affine, wrt="u")
    def rule(u, a=0.0, *, shift=0.0):
        return affine(u, a, shift=shift), lambda g: (10 * a + shift) * g

    assert slopes(affine)[0] == 21
    assert slopes(lambda x: affine(shift=4.0, x=x, scale=3))[0] == 34


def test_an_integer_where_a_float_may_be():
    def power(x, p):
        return x**p

    @plait.derivative(of=power)
    def reverse(x, p):
        return power(x, p), lambda g: (7 * g, g.sum())

    @plait.derivative(of=power, mode="forward")
    def forward(x, p):
        return power(x, p), lambda dx, dp: 8 * dx + dp

    assert slopes(power, 2)[0] == slopes(power, 2.0)[0] == 7
    assert plait.jvp(lambda x: power(x, 2), (1.0,), (1.0,))[1] == 8


def test_containers_and_several_results():
    def layer(weights, pair):
        return weights["w"] * pair[0], {"count": 3, "sum": pair[1].sum()}

    @plait.derivative(of=layer)
    def rule(weights, pair):
        return layer(weights, pair), lambda g: ({"w": 5 * g[0]}, (None, g[1]["sum"] * np.ones(3)))

    def loss(weights, pair):
        y, extra = layer(weights, pair)
        return y.sum() + extra["count"] * extra["sum"]

    weights, pair = plait.grad(loss, wrt=(0, 1))({"w": X}, (X + 1, X + 2))
    assert_close([weights["w"], *pair], [[5] * 3, [0] * 3, [3] * 3])


def test_a_function_that_writes_its_argument():
    def scale(x, factor):
        x *= factor

    @plait.derivative(of=scale)
    def rule(x, factor):
        scale(x, factor)

        def pullback(g):
            total = g.sum()
            g *= 7
            return total

        return None, pullback

    def loss(x, factor):
        y = x.copy()
        scale(y[1:], factor)
        return y.sum()

    value, (dx, d_factor) = plait.value_and_grad(loss, wrt=(0, 1))(X, 2.0)
    assert_close([value, *dx, d_factor], [6.5, 1, 7, 7, 2])
    with pytest.raises(plait.CompileError, match="view"):
        slopes(lambda x: scale(x[1:], x[:2]) or x)


def test_loops_branches_and_other_transformations():
    give_slope(square, 3)

    def repeated(x):
        while x[0] > 0.01:
            x = square(x) if x[0] > 0.1 else x / 10
        return x

    assert_close(slopes(repeated), 0.9)
    assert_close(plait.vmap(plait.grad(square))(X), 3)
    assert_close(slopes(plait.vmap(square)), 3)
    assert_close(slopes(plait.checkpoint(square)), 3)
    assert_close(plait.jacobian(square)(X), 3 * np.eye(3))
    with pytest.raises(plait.CompileError, match=r"(?s)constant_slope.*mode='forward'"):
        plait.jvp(square, (X,), (X,))


def test_second_order_differentiates_the_rule():
    @plait.derivative(of=square)
    def rule(x):
        return square(x), lambda g: g * x**3

    assert_close(plait.hessian(lambda x: square(x).sum())(X), np.diag(3 * X**2))
    assert plait.grad(plait.grad(square))(2.0) == 12


def test_transposes():
    def scaled_sums(a, x, reverse=False, gain=1):
        return gain * a * np.cumsum(x)

    @plait.transpose(of=scaled_sums, wrt="x")
    def in_x(a, reverse, gain, g):
        return np.cumsum((gain * a * g)[::-1])[::-1]

    @plait.transpose(of=scaled_sums, wrt=0)
    def in_a(x, reverse, gain, g):
        return gain * np.cumsum(x) * g

    def loss(a, x):
        return scaled_sums(a, x, gain=2).sum()

    plait.check_grad(loss, X, X + 1, order=2)
    report = str(plait.explain(plait.grad(loss, wrt=(0, 1)), X, X + 1))
    assert "in_x" in report and "in_a" in report


def test_a_transpose_gets_the_options_that_were_skipped():
    @plait.transpose(of=np.fft.fft)
    def transposed(n, axis, g):
        return g * axis if n is None else g

    assert_close(slopes(lambda x: np.fft.fft(x, axis=-1).real), -1)


@pytest.mark.parametrize("step", [1, -1])
def test_the_smallest_superset_in_any_order(step):
    def register(wrt, tag):
        @plait.derivative(of=product, wrt=wrt)
        def rule(a, b, c):
            return product(a, b, c), lambda g: tuple([g * (tag + k) for k in wrt])

    for wrt, tag in [((0, 1, 2), 10), ((0, 1), 20), ((1, 2), 30), ((2,), 40)][::step]:
        register(wrt, tag)
    found = [plait.grad(product, wrt)(1.0, 1.0, 1.0) for wrt in (0, 1, 2, (0, 2), (1, 2))]
    assert found == [20, 21, 42, (10, 12), (31, 32)]


def test_rules_that_do_not_cover_the_request():
    for function in (product, math.nextafter):

        @plait.derivative(of=function, wrt=0)
        def first_only(*args):
            return 0.0, lambda g: g

    with pytest.warns(UserWarning, match="first_only"):
        assert plait.grad(product, 1)(2.0, 1.0, 3.0) == 6
    with pytest.raises(plait.CompileError, match=r"first_only.* for \[0\]"):
        plait.grad(math.nextafter, 1)(2.0, 3.0)


def test_a_late_rule_rebuilds_only_the_gradients_that_looked():
    def middle(x):
        return square(x)

    affected, unrelated, plain = plait.grad(lambda x: middle(x)), plait.grad(np.sin), plait.jit(middle)
    _, pullback = plait.vjp(middle, 1.0)

    def call_all():
        unrelated(1.0), plain(1.0)
        return affected(1.0), [f.cache_info().compiles for f in (affected, unrelated, plain)]

    assert call_all() == (2, [1, 1, 1])
    with plait.scoped_rules():
        give_slope(square, 7)
        assert call_all() == call_all() == (7, [2, 1, 1])
        assert pullback(1.0) == (2,)
    assert call_all()[0] == 2


def test_rules_may_refer_to_each_other():
    sin, cos = from_libm("sin"), from_libm("cos")
    plait.derivative(of=sin)(lambda x: (sin(x), lambda g: g * cos(x)))
    plait.derivative(of=cos)(lambda x: (cos(x), lambda g: -g * sin(x)))
    assert_close(plait.grad(plait.grad(plait.grad(sin)))(1.0), -math.cos(1))


def test_a_true_cycle():
    def cube(x):
        return x**3

    @plait.derivative(of=square)
    def by_cube(x):
        return square(x), lambda g: g * plait.grad(cube)(x)

    @plait.derivative(of=cube)
    def by_square(x):
        return cube(x), lambda g: g * plait.grad(square)(x)

    with pytest.raises(plait.CompileError, match=r"cycle.*by_cube.*by_square.*by_cube"):
        plait.grad(square)(1.0)


def test_duplicates():
    @plait.derivative(of=square)
    def _(x):
        return square(x), lambda g: 7 * g

    with pytest.raises(ValueError, match=r"duplicate.*test_user_rules.py:\d+.*test_user_rules.py:\d+"):

        @plait.derivative(of=square, wrt="x")
        def _(x):
            return square(x), lambda g: 8 * g

    assert slopes(square)[0] == 7
    give_slope(square, 9, override=True)
    assert slopes(square)[0] == 9
    give_slope(square, 10)  # the same definition, run again
    assert slopes(square)[0] == 10


def test_a_duplicate_for_all_parameters_by_name():
    @plait.derivative(of=product)
    def implicit(a, b, c):
        return product(a, b, c), lambda g: (g, g, g)

    with pytest.raises(ValueError, match="duplicate"):

        @plait.derivative(of=product, wrt=("a", "b", "c"))
        def explicit(a, b, c):
            return product(a, b, c), lambda g: (g, g, g)


@pytest.mark.parametrize(
    ("of", "wrt", "rule", "message"),
    [
        (3, None, square, "must be a function"),
        (square, None, product, "signature"),
        (product, None, square, "signature"),
        (Spring.force, None, square, "signature"),
        (lambda: 1.0, None, lambda: None, "no parameters"),
        (product, "d", product, "'d'"),
        (product, 3, product, "has 3"),
        (product, (1, 0), product, "order"),
        (square, "self", square, "'self'"),
    ],
)
def test_errors_at_registration(of, wrt, rule, message):
    with pytest.raises((TypeError, ValueError), match=message):
        plait.derivative(of=of, wrt=wrt)(rule)
    assert_close(slopes(square), 2 * X)


def writes(x):
    x += 1
    return x, lambda g: g


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda x: 2 * x, r"\(value, pullback\)"),
        (lambda x: (x * x, lambda g: g[1:]), r"shape \(2,\).*shape \(3,\)"),
        (lambda x: (x * x, lambda g: (g, g)), "gives 2 cotangents"),
        (lambda x: (x * x, lambda g: g > 0), "dtype bool"),
        (lambda x: (x * x, lambda g: g * 1j), "dtype complex128"),
        (lambda x: (x * x, lambda: x), "does not take 1 argument"),
        (lambda x: (x * x, lambda g: None), "returns nothing"),
        (lambda x: (x.sum(), lambda g: g), "rank"),
        (writes, "write the same arguments"),
    ],
)
def test_errors_at_first_use(rule, message):
    plait.derivative(of=square)(rule)
    with pytest.raises(plait.CompileError, match=message) as caught:
        slopes(square)
    assert "test_user_rules.py" in caught.value.cause


def test_a_rule_with_nothing_to_differentiate():
    def nothing(x):
        pass

    def labelled(x, label):
        return x

    plait.derivative(of=nothing)(lambda x: (None, lambda g: g))
    plait.derivative(of=labelled, wrt=(0, 1))(lambda x, label: (x, lambda g: (g, g)))
    with pytest.raises(plait.CompileError, match="returns no number"):
        slopes(lambda x: nothing(x) or x)
    with pytest.raises(plait.CompileError, match="not differentiable"):
        slopes(labelled, "a")


def test_explain_names_each_rule_and_its_place():
    give_slope(square, 7)
    report = str(plait.explain(plait.grad(lambda x: np.sort(square(x))[0]), X))
    assert f"`constant_slope` ({__file__}:" in report
    assert "ordering.py:" in report


USES = 0


def test_rules_that_record_their_use():
    log, counts, cell, seen, enclosed = [], {"pullback": 0}, [0], set(), 0

    @plait.derivative(of=square)
    def rule(x):
        global USES
        nonlocal enclosed
        USES += 1
        enclosed += 1
        log.append("value")
        seen.add("square")

        def pullback(g):
            counts["pullback"] += 1
            cell[0] += 2
            log.append(g)
            return 2 * g

        return square(x), pullback

    def loss(x, n):
        for _ in range(n):
            x = square(x)
        return x

    gradient, start = plait.grad(loss), USES
    for calls in (1, 2, 3):
        assert (gradient(1.0, 3), enclosed) == (8, 3 * calls)
        assert log == ["value", "value", "value", 1, 2, 4] * calls
        assert (USES - start, counts["pullback"], cell[0], seen) == (
            3 * calls,
            3 * calls,
            6 * calls,
            {"square"},
        )


def test_a_log_shared_with_the_original_and_the_caller():
    log = []

    def noisy(x):
        log.append("original")
        return x * x

    @plait.derivative(of=noisy)
    def rule(x):
        log.append("before")
        value = noisy(x)
        log.append("after")
        return value, lambda g: 7 * g

    def loss(x):
        log.append("loss")
        return noisy(x)

    assert plait.grad(noisy)(1.0) == 7
    assert log == ["before", "original", "after"]
    with pytest.raises(plait.CompileError, match="both by a derivative rule and outside it"):
        plait.grad(loss)(1.0)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_log_costs_no_compilation(mode):
    log = []

    @plait.derivative(of=square, mode=mode)
    def rule(x):
        log.append("used")
        return square(x), lambda g: 7 * g

    gradient = plait.grad(square)
    assert [gradient(1.0) for _ in range(3)] == [7] * 3
    assert (log, gradient.cache_info().compiles) == (["used"] * 3, 1)


@pytest.mark.parametrize(
    "body", [np.round, lambda x: x.astype(int) * 1.0, lambda x: np.where(x > 1, 1.0, 0.0)]
)
def test_a_body_with_no_slope_of_its_own(body):
    def quantised(x):
        return body(x)

    give_slope(quantised, 7)
    assert_close(slopes(quantised), 7)


class Doubler:
    def __call__(self, x):
        return 2 * x


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize("function", [Doubler(), passing_on(square), np.vectorize(math.erf)])
def test_other_kinds_of_callable(function):
    give_slope(function, 7)
    assert_close(slopes(function), 7)


def test_a_cached_function_and_a_cached_property():
    cached = functools.lru_cache(square)
    give_slope(cached, 7)
    plait.derivative(of=Spring.frequency)(lambda self: (self.stiffness**0.5, lambda g: Spring(9 * g)))
    assert plait.grad(cached)(1.0) == 7
    assert plait.grad(lambda spring: spring.frequency)(Spring(4.0)).stiffness == 9


def test_c_code_that_writes_through_a_pointer():
    memmove = c_library("c").memmove
    memmove.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]

    def copied(x):
        source, target = np.ascontiguousarray(x), np.empty(x.shape)
        memmove(target.ctypes.data, source.ctypes.data, source.nbytes)
        return target

    plait.transpose(of=copied)(lambda g: copied(g))
    plait.check_grad(lambda x: copied(x * x)[1:] ** 2, X, order=2)
    gradient = plait.grad(lambda x: np.sum(copied(x) ** 2))
    for n in (3, 4, 50):
        assert_close(gradient(np.ones(n)), np.full(n, 2))


def test_a_reverse_rule_of_an_opaque_function_to_second_order():
    sin, cos = from_libm("sin"), from_libm("cos")
    plait.derivative(of=sin)(lambda x: (sin(x), lambda g: g * cos(x)))
    plait.derivative(of=cos)(lambda x: (cos(x), lambda g: -g * sin(x)))
    assert_close(plait.hessian(lambda x: sin(x[0]) * x[1])(X[:2]), [[-sin(0.5), cos(0.5)], [cos(0.5), 0]])


def test_a_log_under_other_transformations():
    log = []

    @plait.derivative(of=square)
    def rule(x):
        def pullback(g):
            log.append("pullback")
            return 2 * x * g

        return square(x), pullback

    _, pullback = plait.vjp(square, X)
    assert not log
    pullback(X)
    assert log == ["pullback"]
    assert_close(plait.jacobian(square)(X), np.diag(2 * X))
    assert_close(plait.vmap(plait.grad(square))(X), 2 * X)
    assert_close(plait.hessian(lambda x: square(x).sum())(X), 2 * np.eye(3))
    assert_close(plait.jit(lambda x: x + slopes(square), strict=True)(X), 3 * X)


def test_a_rule_that_reads_a_list_and_counts_in_objects():
    @dataclasses.dataclass
    class Tally:
        uses: int = 0

    coefficients, tally, array = [3.0, 4.0], Tally(), np.zeros(1)

    @plait.derivative(of=square)
    def rule(x):
        tally.uses += 1
        array[0] += 1
        return square(x), lambda g: g * (coefficients[0] + coefficients[1])

    assert_close(slopes(lambda x: square(square(x))), 49)
    assert (tally.uses, array[0]) == (2, 2)


def test_a_pullback_that_writes_an_array_of_the_callers():
    seen = np.zeros(3)

    @plait.derivative(of=square)
    def rule(x):
        def pullback(g):
            seen[:] = g
            return g

        return square(x), pullback

    with pytest.raises(plait.CompileError, match="writes to an array from outside"):
        slopes(square)


def test_a_method_that_changes_its_object():
    class Layer:
        def __init__(self):
            self.weight, self.calls = 2.0, 0

        def apply(self, x):
            self.calls += 1
            return self.weight * x

    @plait.derivative(of=Layer.apply, wrt="x")
    def rule(self, x):
        return self.apply(x), lambda g: 7 * g

    layer = Layer()
    with pytest.raises(plait.CompileError, match="changes"):
        slopes(layer.apply)
