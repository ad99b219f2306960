"""Loops draw without calling Python, and leave generators exactly as NumPy and Python would."""

import copy
import ctypes
import itertools
import math
import pickle
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scripts import c_library

import plait
from plait.capture.core import table
from plait.capture.core.tracers import python_number
from plait.capture.library import direct_calls, sampling
from plait.capture.program import capture
from plait.dispatch.variants import interpreted_variant
from plait.graph.autodiff import checkpoints
from plait.ir.graph import Value
from plait.runtime import generators, samplers

MODERN, LEGACY, PYTHON = KINDS = np.random.default_rng, np.random.RandomState, random.Random
LEAST_LONG, MOST_LONG = np.iinfo("long").min, np.iinfo("long").max
each_kind = pytest.mark.parametrize("kind", KINDS)


def outcome(function, generator, *args):
    try:
        result = function(generator, *args)
    except (ValueError, OverflowError, IndexError, ZeroDivisionError) as error:
        result = type(error)
    leaves = itertools.chain.from_iterable(result) if isinstance(result, list) else [result]
    described = [(type(x), np.shape(x), np.asarray(x).dtype, repr(np.asarray(x).tolist())) for x in leaves]
    if isinstance(generator, PYTHON):
        return described, generator.getstate()
    is_legacy = isinstance(generator, LEGACY)
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    with np.printoptions(threshold=1000):
        return described, repr(state)


def same(function, generator, *args, compiled=None):
    compiled = compiled or plait.jit(function, strict=True)
    assert outcome(compiled, copy.deepcopy(generator), *args) == outcome(
        function, copy.deepcopy(generator), *args
    )
    return compiled


def library_draws(function, *args):
    names = (item.description for item in plait.explain(function, *args).library_calls)
    return [
        x
        for x in names
        if x.startswith(("Generator.", "RandomState.", "Random.", "numpy.random.", "random."))
    ]


def repeated(step, count=301):
    def function(rng, *args):
        return [step(rng, *args) for _ in range(count)]

    return function


def shared_scalars(rng, x, n):
    return (
        *(rng.random(), rng.uniform(), rng.uniform(-x, high=3), rng.standard_normal(), rng.normal(1, x)),
        *(
            rng.exponential(x),
            rng.standard_exponential(),
            rng.lognormal(sigma=x),
            rng.poisson(x),
            rng.poisson(50),
        ),
        *(
            rng.gamma(x, 2),
            rng.gamma(0.3),
            rng.standard_gamma(1),
            rng.binomial(12, x / 2),
            rng.binomial(1, 0.1),
        ),
        *(
            rng.laplace(),
            rng.gumbel(x),
            rng.logistic(0, x),
            rng.choice(n),
            rng.choice([-1, 1]),
            rng.choice(range(3, 9)),
        ),
        *(rng.beta(x, 2), rng.beta(x, 0.5), rng.beta(1e-3, 1e-3), rng.chisquare(x), rng.standard_t(x)),
        *(rng.standard_cauchy(), rng.rayleigh(x), rng.pareto(x), rng.weibull(x)),
    )


def modern_scalars(rng, x, n):
    return (
        *(rng.integers(n), rng.integers(-n, n, endpoint=True), rng.integers(2**40), rng.integers(1)),
        *(rng.integers(-(2**63), 2**63 - 1, endpoint=True), rng.integers(2**32), rng.binomial(n * 100, 0.4)),
        rng.geometric(0.2),
    )


def legacy_scalars(rng, x, n):
    return (
        *(
            rng.rand(),
            rng.randn(),
            rng.random_sample(),
            rng.randint(n),
            rng.randint(-3, min(2**40, MOST_LONG)),
            rng.randint(1),
        ),
        *(rng.randint(LEAST_LONG, MOST_LONG), rng.randint(min(2**32, MOST_LONG)), rng.uniform(x, -1)),
    )


def python_scalars(rng, x, n):
    return (
        *(
            rng.random(),
            rng.uniform(-1, x),
            rng.uniform(np.float32(1), 3),
            rng.gauss(1, x),
            rng.normalvariate(x, 2),
        ),
        *(
            rng.expovariate(x),
            rng.randrange(n),
            rng.randrange(-5, 2**40),
            rng.randint(1, 6),
            rng.randrange(1),
        ),
        *(
            rng.randrange(-(2**63), 2**63 - 1),
            rng.randrange(2**32),
            rng.choice([1.5, x]),
            rng.choice(range(2, n)),
        ),
        *rng.choice(((0, 1), (1, 0), (-1, 0))),
    )


@pytest.mark.parametrize(
    ("generator", "step"),
    [
        (MODERN(1), shared_scalars),
        (LEGACY(1), shared_scalars),
        (MODERN(1), modern_scalars),
        (LEGACY(1), legacy_scalars),
        (PYTHON(1), python_scalars),
    ],
)
def test_scalars_are_the_generators_own(generator, step):
    compiled = same(repeated(step), generator, 1.3, 7)
    assert not library_draws(compiled, generator, 1.3, 7)
    same(repeated(step), generator, 0.4, 7, compiled=compiled)


@pytest.mark.parametrize("kind", [MODERN, LEGACY])
def test_the_rare_branches_of_long_streams(kind):
    def fill(rng, n):
        out = np.empty((4, n))
        for k in range(n):
            out[0, k] = rng.standard_normal()
        for k in range(n):
            out[1, k] = rng.exponential(3.0)
        for k in range(n):
            out[2, k] = rng.standard_gamma(1.2)
        for k in range(n):
            out[3, k] = rng.binomial(60, 0.55)
        return out

    rng, n = kind(5), 100_000
    expected = (
        rng.standard_normal(n),
        rng.exponential(3.0, n),
        rng.standard_gamma(1.2, n),
        rng.binomial(60, 0.55, n),
    )
    assert np.array_equal(plait.jit(fill, strict=True)(kind(5), n), expected)


def test_legacy_binomials_of_many_trials():
    def fill(rng, trials, chances):
        return np.array([rng.binomial(n, p) for n, p in zip(trials, chances)])

    trials = np.repeat((10 ** MODERN(0).uniform(0, 9, 50_000)).astype(int), 2)
    chances = np.repeat(MODERN(1).random(50_000) ** 2, 2)
    compiled = plait.jit(fill, strict=True)
    assert np.array_equal(compiled(LEGACY(5), trials, chances), LEGACY(5).binomial(trials, chances))
    assert bool(library_draws(compiled, LEGACY(5), trials, chances)) != samplers.HAS_LEGACY_REJECTION


def test_every_bit_generator():
    modern = repeated(lambda rng: (rng.integers(9), rng.normal(), rng.random()))
    legacy = repeated(lambda rng: (rng.randint(9), rng.normal(), rng.random()))
    for function, kind in (modern, np.random.Generator), (legacy, LEGACY):
        compiled = plait.jit(function, strict=True)
        for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"):
            same(function, kind(getattr(np.random, name)(3)), compiled=compiled)


@pytest.mark.parametrize("kind", [MODERN, LEGACY])
@pytest.mark.parametrize(
    "step",
    [
        lambda rng, a, p: (rng.normal(size=3), rng.uniform(0, 2, (2, len(a))), rng.poisson(2.0, 0)),
        lambda rng, a, p: (rng.normal(a[:, None], p), rng.poisson(p)),
        lambda rng, a, p: (rng.choice(a), rng.choice(a, 2), rng.choice(a, p=p), rng.choice(len(a), p=p)),
    ],
)
def test_small_arrays_and_choices(kind, step):
    a, p = np.arange(4, dtype=np.float32), np.array([0.1, 0.0, 0.6, 0.3])
    assert not library_draws(same(repeated(step, 40), kind(2), a, p), kind(2), a, p)


@each_kind
def test_a_choice_from_a_list_that_grows(kind):
    def urn(rng):
        balls = [0.0, 1.0]
        for _ in range(100):
            balls.append(float(rng.choice(balls)))
        return sum(balls)

    assert not library_draws(same(urn, kind(0)), kind(0))


EDGES = (0.0, -0.0, -1.0, 1.0, 1.5, math.nan, math.inf, -math.inf, 1e19)
WITH_A_FLOAT = {
    "scale": lambda rng, x: rng.normal(0, x),
    "scales": lambda rng, x: rng.normal(0, np.array([1, x])),
    "shape": lambda rng, x: rng.gamma(x),
    "mean": lambda rng, x: rng.poisson(x),
    "chance": lambda rng, x: rng.binomial(3, x),
    "width": lambda rng, x: rng.uniform(0, x),
    "weights": lambda rng, x: rng.choice(2, p=np.array([x, 0.0])),
}
WITH_AN_INT = {
    "size": lambda rng, n: rng.random(n).size,
    "population": lambda rng, n: rng.choice(n),
    "nothing": lambda rng, n: rng.choice(n, 0).size,
    "weights": lambda rng, n: rng.choice(n, p=[0.5, 0.5]),
}


@pytest.mark.parametrize(
    ("kind", "draw", "edges"),
    [
        *((MODERN, draw, EDGES) for draw in WITH_A_FLOAT.values()),
        *((LEGACY, WITH_A_FLOAT[name], EDGES) for name in ("shape", "chance", "width")),
        *((MODERN, draw, (-1, 0, 2)) for draw in WITH_AN_INT.values()),
        (LEGACY, WITH_AN_INT["nothing"], (-1, 0, 2)),
        (MODERN, lambda rng, x: rng.geometric(x), EDGES),
        (MODERN, lambda rng, x: rng.chisquare(x), EDGES),
        (LEGACY, lambda rng, x: rng.beta(x, 0.5), EDGES),
        (LEGACY, lambda rng, x: rng.weibull(x) + rng.rayleigh(x), EDGES),
        (LEGACY, lambda rng, x: rng.pareto(x) + rng.chisquare(x) + rng.standard_t(x), EDGES),
        (MODERN, lambda rng, n: rng.binomial(n, 0.5), (-1, 0)),
        (MODERN, lambda rng, n: rng.integers(n), (-1, 0, 1)),
        (LEGACY, lambda rng, n: rng.randint(3, n), (3, 4)),
        (PYTHON, lambda rng, x: rng.expovariate(x), EDGES),
        (PYTHON, lambda rng, n: rng.randint(0, n), (-1, 0)),
        (PYTHON, lambda rng, n: rng.choice(range(n)), (0, 1)),
    ],
)
def test_parameters_at_the_edges(kind, draw, edges):
    def function(rng, xs):
        return [(rng.random(), draw(rng, x)) for x in xs]

    compiled = plait.jit(function, strict=True)
    for edge in edges:
        xs = np.array([type(edge)(1), edge, edge])
        with np.errstate(all="ignore"):
            same(function, kind(4), xs if kind is not PYTHON else xs.tolist() * 12, compiled=compiled)


def test_an_error_has_numpys_message_and_can_be_handled():
    def handled(rng, scales):
        total = 0.0
        for scale in scales:
            try:
                total += rng.normal(0, scale)
            except ValueError:
                total += rng.random()
        return total

    same(handled, MODERN(0), np.array([1.0, -1, 2]))
    with pytest.raises(ValueError, match="scale < 0"):
        plait.jit(repeated(lambda rng, x: rng.normal(0, x)), strict=True)(MODERN(0), -1.0)


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        (MODERN, lambda rng: (rng.integers(5), rng.permutation(3)[0], rng.integers(5))),
        (LEGACY, lambda rng: (rng.randn(), rng.standard_t(3), rng.randn())),
        (PYTHON, lambda rng: (rng.gauss(0, 1), rng.gauss(0, 1j), rng.gauss(0, 1))),
    ],
)
def test_library_calls_share_the_spare_numbers(kind, step):
    step(generator := kind(6))
    same(repeated(step, 41), generator)


def test_two_names_for_one_generator():
    function = repeated(lambda rng, other: (rng.gauss(0, 1), other.gauss(0, 1), rng.gauss(0, 1)))
    ours, theirs = PYTHON(1), PYTHON(1)
    assert plait.jit(function, strict=True)(ours, ours) == function(theirs, theirs)


def test_the_functions_of_the_modules():
    def function(n):
        np.random.seed(3)
        random.seed(4)
        return [
            (np.random.randn(), random.gauss(0, 1), np.random.randint(5), random.random()) for _ in range(n)
        ]

    def after(function):
        return function(101), np.random.randn(), random.gauss(0, 1)

    assert after(compiled := plait.jit(function, strict=True)) == after(function)
    assert all(name.endswith("seed") for name in library_draws(compiled, 101))


@each_kind
def test_generators_that_are_made_or_chosen_inside(kind):
    def function(rng, n):
        total = 0.0
        for seed in range(n):
            own = kind(seed) if seed % 3 else rng
            for _ in range(50):
                total += own.random()
                own, rng = rng, own
            for _ in range(50):
                total += own.random()
        return total

    same(function, kind(9), 40)


@each_kind
def test_compiling_draws_nothing_and_the_interpreter_agrees(kind):
    function, rng = repeated(lambda rng: (rng.random(),), 40), kind(0)
    before = pickle.dumps(rng)
    plait.explain(function, rng)
    run = interpreted_variant(capture(function, (rng,), {})).run
    assert pickle.dumps(rng) == before
    same(function, rng, compiled=lambda rng: run(function, (rng,), {}))


@each_kind
def test_a_call_that_is_taken_back_draws_once(kind):
    def function(rng, n):
        product = 1
        for _ in range(n):
            product *= 3 + (rng.random() < 0.5)
        return product

    with pytest.warns(Warning):
        same(function, kind(0), 100, compiled=plait.jit(function))


def test_a_layout_that_is_not_understood_is_left_to_the_library(monkeypatch):
    monkeypatch.setattr(generators, "is_understood", lambda kind: False)
    monkeypatch.setattr(sampling, "_verified_address", sampling._verified_address.__wrapped__)
    assert library_draws(same(repeated(lambda rng: (rng.random(),)), PYTHON(0)), PYTHON(0))


def test_a_sampler_that_disagrees_is_not_used():
    wrong = sampling.Sampler("random_standard_normal", "standard_normal")
    assert sampling._verified_address(LEGACY, wrong, False) == 0


def test_methods_that_are_not_pythons_own(monkeypatch):
    class Loaded(PYTHON):
        def random(self):
            return 0.25

    function, patched = repeated(lambda rng: (rng.uniform(0, 2),), 40), PYTHON(0)
    patched.random = lambda: 0.25
    compiled = plait.jit(function)
    with pytest.warns(Warning):
        assert compiled(Loaded()) == [(0.5,)] * 40
    assert compiled(patched) == [(0.5,)] * 40
    monkeypatch.setattr(PYTHON, "uniform", lambda self, a, b: 7.0)
    assert plait.jit(function)(PYTHON(0)) == [(7.0,)] * 40


@each_kind
def test_threads_share_out_one_stream(kind):
    def fill(rng, other, n):
        out = np.empty((2, n))
        for k in range(n):
            out[0, k], out[1, k] = rng.random(), other.random()
        return out

    first, second, n = kind(0), kind(1), 60_000
    compiled = plait.jit(fill, strict=True)
    compiled(kind(0), kind(1), n)
    jobs = [(compiled, first, second), (compiled, second, first), (fill, first, second)]
    with ThreadPoolExecutor(3) as pool:
        drawn = list(pool.map(lambda job: job[0](*job[1:], n), jobs))
    assert np.array_equal(np.sort(drawn, None), np.sort(compiled(kind(0), kind(1), 3 * n), None))


@each_kind
def test_a_long_loop_lets_others_draw_and_can_be_interrupted(kind):
    def endless(rng, started):
        while rng.random() < 2:
            started[0] = 1

    def draw_and_interrupt():
        while not started[0]:
            time.sleep(0.001)
        rng.random()
        signal.raise_signal(signal.SIGINT)

    rng, started = kind(0), np.zeros(1)
    threading.Thread(target=draw_and_interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        plait.jit(endless, strict=True)(rng, started)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(rng.random).result(timeout=5)


def test_draws_between_kernels_on_threads(kind=PYTHON):
    def function(rng, a, n):
        for k in range(n):
            if k % 2:
                a[0] += rng.random()
            else:
                for i in range(len(a)):
                    for _ in range(i % 300):
                        a[i] = a[i] / 2 + 1
        return a.copy()

    ours, theirs = np.zeros(2000), np.zeros(2000)
    assert np.array_equal(plait.jit(function, strict=True)(kind(0), ours, 4), function(kind(0), theirs, 4))


def test_compare_gives_both_sides_the_same_stream():
    function = repeated(lambda rng: (rng.normal(), random.gauss(0, 1)))
    assert "agree: exactly" in str(plait.compare(function, MODERN(0)))


def test_draws_around_and_inside_a_gradient():
    def noisy(w, rng):
        total = 0.0
        for _ in range(50):
            total += w * rng.normal()
        return total

    def descend(rng, gradient):
        w = 1.0
        for _ in range(50):
            w -= rng.random() * gradient(w, rng)
        return w

    expected = descend(MODERN(0), lambda w, rng: noisy(1.0, rng))
    assert plait.jit(descend, strict=True)(MODERN(0), plait.grad(noisy)) == pytest.approx(expected, rel=1e-12)


def wandering(w, first, second):
    """The draws by `shuffle` are the library's, and an odd number of normals leaves a spare one."""
    x, order = 0.0, np.arange(3)
    for _ in range(41):
        x = np.sin(x + w * first.normal()) + second.normal(0, w) + first.uniform(0, w) + random.gauss(0, 1)
        second.shuffle(order)
        x *= order[0] / 4 + 0.5
    return x


@pytest.mark.parametrize(("kind", "budget"), [(MODERN, 2**26), (LEGACY, 1)])
def test_draws_under_a_derivative_are_native_and_are_repeated_on_copies(kind, budget, monkeypatch):
    def after(function, w):
        random.seed(0)
        return function(w, rng := kind(0), rng), (rng.normal(), random.gauss(0, 1))

    monkeypatch.setattr(checkpoints, "TAPE_BUDGET_BYTES", budget)
    compiled = plait.value_and_grad(wandering)
    ((value, slope), following), expected = after(compiled, 0.3), after(wandering, 0.3)
    assert (value, following) == (pytest.approx(expected[0], rel=1e-9), expected[1])
    assert slope == pytest.approx((after(wandering, 0.3 + 1e-7)[0] - after(wandering, 0.3 - 1e-7)[0]) / 2e-7)
    assert all("shuffle" in x for x in library_draws(compiled, 0.3, kind(0), kind(0)))


def test_a_draw_without_a_derivative_is_refused_by_its_own_name():
    def function(a, rng):
        return sum(rng.beta(a, 2.0) for _ in range(50))

    with pytest.raises(plait.CompileError, match=r"Generator\.beta"):
        plait.grad(function)(1.5, MODERN(0))


def test_any_c_function_can_be_called_directly(monkeypatch):
    """The two programs differ only in an address, so they share their entry in the disk cache."""
    libm = c_library("m")
    for name in ("floor", "ceil"):
        address = ctypes.cast(getattr(libm, name), ctypes.c_void_p).value

        def implementation(x, name=name, address=address):
            return python_number(direct_calls.call_directly(name, address, [x.value], Value(x.value.type)))

        monkeypatch.setitem(table.FUNCTIONS, math.ulp, implementation)
        assert plait.jit(lambda x: math.ulp(x), strict=True)(2.5) == getattr(math, name)(2.5)
