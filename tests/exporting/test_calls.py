"""An exported function does what the NumPy function does, for any call of the exported kinds."""

import collections
import dataclasses
import enum
import functools
import inspect
import random
import traceback
import types

import numpy as np
import pytest
import scipy.special
from generated import generate
from generated.exports import export_disagreement
from oracle import check
from packaged import exported, package_of

import plait
from plait.api.exporting.coverage import _likely_to_vary
from plait.dispatch import pipeline

RNG = np.random.default_rng(0)
GRAVITY, WEIGHTS = 9.81, RNG.random((12, 8))[::-2, 1::3]
Fit = collections.namedtuple("Fit", "slope rest")


class Diverged(ArithmeticError):
    """The user's own."""


def relax(u, source, rate, steps=3):
    """Smooths in place."""
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2]) + source[1:-1]
    if u.size and u.max() > 1e6:
        raise Diverged(f"it reached {u.max():.0f}")
    return u[::2], u.sum(axis=0)


@pytest.fixture(scope="module")
def package():
    return package_of(relax, np.ones((40, 40)), np.ones((40, 40)), 0.25)


@pytest.mark.parametrize(
    "shape", [(40, 40), (50, 50), (300, 300), (900, 900), (70, 9), (5, 3), (1, 1), (0, 4)]
)
def test_sizes_are_run_time_values(package, shape):
    check(relax, RNG.random(shape), RNG.random(shape), 0.1, 2, rtol=1e-12, compiled=package.relax)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda a, b: (a.T, b),
        lambda a, b: (a[::-2, ::3], b[:10, :7]),
        lambda a, b: (a, np.broadcast_to(b[0], b.shape)),
        lambda a, b: (a, b[:, :1]),
        lambda a, b: (a, a),
        lambda a, b: (a[1:], a[:-1]),
    ],
)
def test_any_layout_and_overlap(package, arrange):
    a, b = RNG.random((2, 20, 20))
    check(relax, *arrange(a, b), 0.1, rtol=1e-12, compiled=package.relax)


def test_it_has_the_functions_signature_and_docstring(package):
    assert inspect.signature(package.relax) == inspect.signature(relax)
    assert package.relax.__doc__ == relax.__doc__
    _, total = package.relax(
        rate=np.float64(0.0), steps=np.int64(4), source=np.ones((3, 1)), u=np.ones((3, 1))
    )
    assert total.tolist() == [7.0]


def test_exceptions_keep_their_class_their_message_and_earlier_writes(package):
    u = np.ones((3, 2))
    with pytest.raises(package.Diverged, match=r"^it reached 3000001$") as caught:
        package.relax(u, np.full((3, 2), 1e6), 0.0)
    assert isinstance(caught.value, ArithmeticError) and u[1, 0] == 3000001
    assert traceback.extract_tb(caught.tb)[-1].filename == "<exported>/test_calls.py"
    with pytest.raises(ValueError, match=r"shapes \(2,5\) \(2,4\).* \(at <exported>/test_calls.py:\d+\)"):
        package.relax(np.ones((4, 5)), np.ones((4, 4)), 0.0)
    with pytest.raises(ValueError, match="u is read-only"):
        package.relax(np.broadcast_to(1.0, (4, 4)), np.ones((4, 4)), 0.0)


@pytest.mark.parametrize(
    "u", [np.ones((4, 4), np.float32), np.ones(4), [[1.0]], np.ones((4, 4), ">f8"), None]
)
def test_another_dtype_or_rank_is_a_type_error(package, u):
    with pytest.raises(TypeError, match=r"relax\(u: float64\[:, :\], source: .*, rate: float, steps: int\)"):
        package.relax(u, np.ones((4, 4)), 0.1)


def test_a_scalar_of_numpys_is_refused_where_it_would_promote():
    scale = exported(lambda x, factor: x * factor, np.ones(3, np.float32), 2.0)
    with pytest.raises(TypeError, match=r"factor: np\.float64"):
        scale(np.ones(3, np.float32), np.float64(2))


def test_outside_values_are_fixed_and_listed(monkeypatch):
    offset = np.arange(3.0)

    def project(x):
        return x @ WEIGHTS * GRAVITY + offset

    x = RNG.random((5, 6))
    expected, package = project(x), package_of(project, x)
    assert set(package.report.fixed) == {"GRAVITY", "WEIGHTS", "offset"}
    assert "GRAVITY = 9.81" in str(package.report)
    monkeypatch.setitem(globals(), "GRAVITY", 0.0)
    offset[:] = 0
    np.testing.assert_allclose(package.project(x), expected, rtol=1e-14)


def test_an_outside_array_with_the_name_of_an_argument():
    def outside(x):
        return x.sum() + (len(w) > 5) + w[:6].size

    w, function = np.ones(3), lambda w: outside(w)
    check(function, np.ones(200), compiled=exported(function, np.ones(100)))


def test_what_must_be_constant_is_reported_and_guarded():
    package = package_of(lambda x, axis, mode: x.max(axis) if mode == "max" else x, np.ones((4, 4)), 1, "max")
    assert package.report.limits == ["axis == 1", "mode == 'max'"]
    assert package.shipped(np.eye(3)[:2], 1, "max").tolist() == [1, 1]
    with pytest.raises(ValueError, match="axis == 1"):
        package.shipped(np.ones((4, 4)), 0, "max")


def test_static_arguments_and_lengths_of_lists_are_reported_by_name():
    def loss(layers, power):
        return sum(np.sum(x**power) for x in layers)

    package = package_of(plait.jit(plait.grad(loss), static=1), [np.ones(3), np.ones(2)], 2.0)
    assert package.report.limits == ["len(layers) == 2", "power == 2.0"]
    with pytest.raises(ValueError, match="the length of layers changed"):
        package.loss([np.ones(3)], 2.0)


def test_a_size_that_equals_a_constant_one_by_chance_is_free():
    def unpack(x):
        return [row.sum() for row in (*x.T,)][-1]

    package = package_of(unpack, np.ones((2, 2)))
    assert package.report.limits == ["x.shape[1] == 2"] and package.unpack(np.ones((9, 2))) == 9


def test_structured_arrays_with_other_strides():
    def advance(bodies):
        bodies["x"] += bodies["v"][:, 0]

    dtype = [("x", "f8"), ("v", "f4", 2)]
    check(advance, np.ones(30, dtype)[::3], compiled=exported(advance, np.ones(3, dtype)))


def test_times_that_numpy_computes_with():
    def span(t):
        return t.max() - t.min(), np.diff(t).astype("m8[h]")

    days = np.arange("2020-01-01", "2020-03-01", 7, dtype="M8[D]")
    check(span, days, compiled=exported(span, days[:3]))


@pytest.mark.parametrize("rows", [0, 1, 3, 5])
def test_a_tiny_example_plans_for_many_rows_and_steps(rows):
    guesses = _likely_to_vary({"x.shape[0]": rows, "x.shape[1]": 3, "steps": 2})
    assert {"x.shape[0]": rows} in guesses and any("steps" in x for x in guesses)


def test_a_fault_in_a_variant_for_speed_costs_only_speed(monkeypatch):
    def lower(graph, options, *args, real=pipeline.lower, **kwargs):
        return {}["fault"] if options.has_premises else real(graph, options, *args, **kwargs)

    monkeypatch.setattr(pipeline, "lower", lower)
    with pytest.warns(RuntimeWarning, match="KeyError.*slower code"):
        assert exported(lambda x: x.sum(), np.ones(9))(np.ones(20)) == 20


def test_a_layout_that_would_show_is_refused():
    def first_in_memory(x):
        return (x * 2).ravel("K")[1]

    function, x = exported(first_in_memory, np.ones((3, 3))), np.arange(6.0).reshape(2, 3)
    assert function(x) == 2
    with pytest.raises(ValueError, match="laid out as its example is"):
        function(np.asfortranarray(x))


def test_lengths_at_which_numpy_changes_the_dtype():
    def weigh(labels, weights):
        return np.bincount(labels, weights)

    function = exported(weigh, np.arange(9), np.ones(9))
    for n in (0, 1, 20):
        check(weigh, np.arange(n), np.ones(n), compiled=function)


def test_a_gradient():
    def loss(params, x):
        for layer in params["layers"]:
            x = np.tanh(x @ layer)
        return np.sum(x**2) * params["scale"]

    def arguments(rows, width):
        return {"layers": [*RNG.random((2, width, width))], "scale": 0.5}, RNG.random((rows, width))

    gradient = plait.value_and_grad(loss)
    function = exported(gradient, *arguments(10, 16))
    for shape in [(10, 16), (3, 2), (200, 40)]:
        check(gradient, *arguments(*shape), rtol=1e-9, compiled=function)


def test_numpys_own_routines_and_their_errors():
    def fit(a, b):
        return Fit(np.linalg.solve(a, b), np.abs(np.fft.rfft(np.sort(b))))

    function, (a, b) = exported(fit, np.eye(30), np.ones(30)), (RNG.random((40, 40)), RNG.random(40))
    for ours, theirs in zip(function(a, b), fit(a, b), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)
    assert function(a, b)._fields == Fit._fields
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        function(np.zeros((3, 3)), np.ones(3))


def test_draws_keep_their_streams():
    def walk(rng, steps):
        x = rng.normal(size=2)
        for _ in range(steps):
            x[0] += rng.standard_normal() + np.random.random() + random.gauss(0, 1)
        return x

    def seeded(function):
        np.random.seed(1)
        random.seed(2)
        return function(rng := np.random.default_rng(3), 25).tolist(), rng.random(), random.random()

    assert seeded(exported(walk, np.random.default_rng(), 10)) == seeded(walk)


@dataclasses.dataclass
class Spring:
    stiffness: float
    history: list

    def force(self, x):
        self.history.append(x[0])
        return -self.stiffness * x


def test_objects_as_arguments_and_bound_methods():
    check(
        Spring.force,
        Spring(3.0, [1.0]),
        np.ones(5),
        compiled=exported(Spring.force, Spring(2.0, []), np.ones(3)),
    )
    fixed = package_of(functools.partial(lambda spring, x: spring.stiffness * x, Spring(2.0, [])), np.ones(3))
    assert fixed.shipped(np.ones(1)) == 2 and [*fixed.report.fixed.values()] == [2.0]


class Edge(enum.IntEnum):
    FREE, HELD = 1, 2


@dataclasses.dataclass(frozen=True, slots=True)
class Rod:
    heat: np.ndarray
    rate: float = 0.5

    def __call__(self):
        return Rod(self.heat * self.rate, self.rate)


def test_the_package_has_copies_of_classes_that_name_data():
    def step(rod, fit, edge, dtype):
        rest = types.SimpleNamespace(edge=Edge.HELD if edge is Edge.FREE else edge)
        return rod(), dtype(fit.slope), rest

    package = package_of(step, Rod(np.ones(3)), Fit(1.0, 2.0), Edge.FREE, np.float32)
    for home in package, types.SimpleNamespace(**globals()):
        rest = home.Fit(3.0, 4.0), home.Edge.FREE, np.float32
        rod, slope, other = package.step(package.step(home.Rod(np.full(1, 8.0)), *rest)[0], *rest)
        assert (rod, slope, other.edge) == (package.Rod(np.full(1, 2.0)), 3, package.Edge.HELD)
    swapped = collections.namedtuple("Fit", "rest slope")(4.0, 3.0)
    for fit, edge in (swapped, Edge.FREE), (Fit(3.0, 4.0), Edge.HELD):
        with pytest.raises(ValueError, match="has no code"):
            package.step(rod, fit, edge, np.float32)


def test_an_int_that_outgrows_64_bits_is_loud():
    def factorial(n):
        product = 1
        for k in range(1, n + 1):
            product *= k
        return product

    function = exported(factorial, 5)
    assert function(20) == factorial(20)
    with pytest.raises(OverflowError, match="more than 64 bits"):
        function(21)


CALLS, SCRATCH, GENERATOR = 0, np.zeros(3), np.random.default_rng()


def prints(x):
    print(x)


def uses_scipy(x):
    return scipy.special.struve(0, x)


def opens(x):
    open("never.txt", "w").close()


def writes_a_global_array(x):
    SCRATCH[:] = x


def counts(x):
    global CALLS
    CALLS += 1


def draws(x):
    return GENERATOR.random()


@pytest.mark.parametrize(
    ("function", "cause", "line"),
    [
        (prints, "needs Python, to call `print`", 1),
        (uses_scipy, "needs `scipy.special.struve`", 1),
        (opens, "open`", 1),
        (writes_a_global_array, "SCRATCH is changed", 1),
        (counts, "CALLS is changed", 0),
        (draws, "GENERATOR is changed", 0),
    ],
)
def test_what_needs_python_or_outside_state_is_refused_by_line(function, cause, line, tmp_path):
    with pytest.raises(plait.CompileError, match=cause) as caught:
        plait.export(function, np.ones(3), path=tmp_path / "refused")
    assert caught.value.location[:2] == (__file__, function.__code__.co_firstlineno + line)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("seed", range(4))
def test_generated_programs(seed):
    assert not getattr(verdict := export_disagreement(generate(seed)), "fault", verdict)


def test_scipys_native_functions_need_no_scipy():
    def tails(x):
        return scipy.special.erfc(x) + scipy.special.ndtr(x) + scipy.special.gammaln(x)

    check(tails, RNG.random(9), rtol=1e-14, compiled=exported(tails, np.ones(3)))
