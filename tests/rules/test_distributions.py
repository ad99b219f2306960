"""The distributions of `scipy.stats`, against SciPy's values and differences of them."""

import subprocess
import sys

import numpy as np
import pytest
from oracle import check
from scipy import stats

import plait

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SHAPES = {
    **dict.fromkeys(("norm", "halfnorm", "cauchy", "halfcauchy", "laplace", "logistic", "uniform"), ()),
    **dict.fromkeys(("expon", "rayleigh", "gumbel_l", "gumbel_r"), ()),
    **dict.fromkeys(("lognorm", "weibull_min", "pareto", "t", "gamma", "chi2", "invgamma"), (2.5,)),
    **{"beta": (2.5, 1.5), "f": (5.0, 40.0), "truncnorm": (-0.5, 2.0)},
    **{"poisson": (2.5,), "bernoulli": (0.3,), "geom": (0.3,), "binom": (40, 0.3), "nbinom": (2.5, 0.3)},
}
WITHOUT_SLOPES_OF_AREAS = ("t", "gamma", "chi2", "invgamma", "beta", "f")
AREAS = ("cdf", "sf", "logcdf", "logsf")
POINTS = [-np.inf, -800, -3, -1, 0, 1e-3, 0.2, 0.5, 0.75, 1, 2, 2.5, 3, 7, 20, 40, 800, np.inf, np.nan]
PARAMETERS = [-1, 0, 0.3, 0.5, 1, 2, 7, 20, 40.5, 1e3, np.nan]
X = np.array([0.2, 0.5, 0.9])
COV = np.array([[2.0, 9.0, 9.0], [0.3, 1.0, 9.0], [-0.2, 0.4, 1.5]])  # SciPy reads the lower triangle


def methods_of(name):
    is_discrete = isinstance(getattr(stats, name), stats.rv_discrete)
    return (
        *(("pmf", "logpmf") if is_discrete else ("pdf", "logpdf")),
        *AREAS,
        "ppf",
        *["isf"] * (not is_discrete),
    )


def differences(function, x, step=1e-6):
    return np.stack([(function(x + d) - function(x - d)) / (2 * step) for d in step * np.eye(len(x))], -1)


def assert_slopes(function, x):
    np.testing.assert_allclose(plait.jacobian(function)(x), differences(function, x), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", SHAPES)
def test_values_inside_and_outside_the_support(name):
    methods = [getattr(getattr(stats, name), method) for method in methods_of(name)]
    if name in ("poisson", "bernoulli", "geom", "binom", "nbinom"):
        methods.pop()  # SciPy's own search, which has another test

    def evaluate(*arguments):
        return [method(*arguments) for method in methods]

    grid = [x.ravel() for x in np.meshgrid(POINTS, *[PARAMETERS] * len(SHAPES[name]))]
    for actual, expected in zip(plait.jit(evaluate, strict=True)(*grid), evaluate(*grid), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-13, strict=True)


@pytest.mark.parametrize("name", [name for name in SHAPES if "pdf" in methods_of(name)])
def test_slopes_of_continuous_distributions(name):
    original, shapes = getattr(stats, name), SHAPES[name]
    q = np.array([0.1, 0.4, 0.8])
    x = np.append(original.ppf(q, *shapes, 0.3, 1.2), [-9.0] if original.support(*shapes)[0] > -9 else [])

    def evaluate(p):
        free = p[3:]
        held = shapes if name in WITHOUT_SLOPES_OF_AREAS else free
        frozen = original(*held, loc=p[1], scale=p[2])
        logarithms = original.logpdf(x + p[0], *free, p[1], p[2]) + frozen.logcdf(x + p[0])
        rest = frozen.sf(x + p[0]).sum() + frozen.ppf(q + p[0]).sum() + frozen.isf(q[:2] + p[0]).sum()
        return np.where(x > -9, logarithms, 0).sum() + rest

    p = np.array([0, 0.3, 1.2, *shapes])
    np.testing.assert_allclose(plait.grad(evaluate)(p), differences(evaluate, p), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", ["poisson", "bernoulli", "geom", "binom", "nbinom"])
def test_slopes_of_discrete_distributions(name):
    original, (*counts, last) = getattr(stats, name), SHAPES[name]
    k = np.array([-1, 0, 0.5, 1, 3, 17, 50])

    def evaluate(p):
        frozen = original(*counts, p[0])
        mass = frozen.pmf(k)
        logarithms = np.where(mass > 0, frozen.logpmf(k), 0)
        return (mass * k + logarithms + frozen.cdf(k) * k + frozen.sf(k)).sum() + frozen.ppf(0.43)

    p = np.array([last])
    np.testing.assert_allclose(plait.grad(evaluate)(p), differences(evaluate, p), rtol=1e-6)


def test_second_order_in_both_modes_and_under_vmap():
    def f(p):
        x = np.array([-1.0, 0.0, 0.7, np.inf])
        return stats.gamma(2.5, scale=p[0]).cdf(x).sum() + stats.t.pdf(x, p[1], p[0]).sum()

    p, gradient = np.array([1.3, 4.0]), plait.grad(f)
    np.testing.assert_allclose(plait.hessian(f)(p), differences(gradient, p), rtol=1e-6)
    np.testing.assert_allclose(plait.jvp(f, (p,), (p,))[1], gradient(p) @ p)
    np.testing.assert_allclose(plait.vmap(gradient)(np.stack([p, 2 * p])), [gradient(p), gradient(2 * p)])


def test_a_mass_that_vanishes_at_the_end_of_a_parameters_range_has_its_slope():
    def f(p):
        return stats.poisson.pmf(1, p) + stats.binom.pmf(1, 3, p) + stats.binom.pmf(4, 5, 1 - p)

    assert plait.grad(f)(0.0) == pytest.approx(9)
    assert plait.jvp(f, (0.0,), (1.0,))[1] == pytest.approx(9)
    assert plait.grad(plait.grad(f))(0.0) == pytest.approx(-2 - 12 - 40)


def test_the_centre_of_a_smooth_density_has_its_curvature():
    def f(x):
        return stats.logistic.logpdf(x) + stats.cauchy.logpdf(x)

    assert plait.grad(plait.grad(f))(0.0) == pytest.approx(-2.5)


def test_tails_and_quantiles_by_their_shapes():
    def f(a):
        tails = (
            stats.gamma.cdf(1.0, a) + stats.t.sf(a, a) + stats.chi2.logcdf(1.0, a) + stats.f.sf(1.5, a, 2 * a)
        )
        tails += stats.invgamma.cdf(1.0, a) + stats.nbinom.cdf(3, a, 0.4)
        return tails + stats.beta(a, 2).ppf(a / 4) + stats.gamma.ppf(0.3, a) + stats.t.ppf(0.8, a)

    assert plait.grad(f)(2.0) == pytest.approx((f(2.00001) - f(1.99999)) / 2e-5, rel=1e-6)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda n: stats.binom.logpmf(1, n, 0.5), "whole number"),
        (lambda k: stats.poisson.pmf(k, 3), "whole number"),
        (lambda a: stats.gamma.rvs(a, scale=a, random_state=0), "rvs"),
        (lambda a: plait.stop_gradient(stats.norm(a)).pdf(1.0), "frozen"),
        (lambda a: plait.vmap(stats.norm)(a * X).pdf(1.0).sum(), "frozen"),
        (lambda a: stats.kstwo.pdf(a / 4, 5), "kstwo"),
    ],
)
def test_a_derivative_that_cannot_be_given_is_an_error(function, words):
    with pytest.raises(plait.CompileError, match=words):
        plait.grad(function)(2.0)


@pytest.mark.parametrize(
    "arguments",
    [
        (0.5, 0, 1),
        (np.array(1), True, np.float32(2)),
        (np.float32([0.1, 2]), np.float32(0.3), np.float32(3)),
        (np.ones((2, 3)).T, [0.5, 1], np.array([[1.0], [0], [-1]])),
        (np.ones((0, 2)), np.nan, np.inf),
    ],
)
def test_types_and_broadcasting(arguments):
    def f(x, loc, scale):
        return stats.expon.pdf(x, loc, scale), stats.uniform.ppf(q=x, scale=scale), stats.binom.cdf(x, 3, loc)

    check(f, *arguments, rtol=1e-6)


def test_calls_that_scipy_rejects():
    check(lambda x: stats.norm.pdf(x, np.ones(2)), X, raises=ValueError)
    check(lambda x: stats.gamma.pdf(x), X, raises=TypeError)
    check(lambda x: stats.poisson(x, scale=2).pmf(1), X, raises=TypeError)


def test_large_parameters_keep_their_digits():
    def f(n, p):
        return stats.binom.pmf(n * p + 5000, n, p), stats.t.logpdf(p, n), stats.beta.pdf(p, n, 3 * n)

    np.testing.assert_allclose(plait.jit(f, strict=True)(1e7, 0.25), f(1e7, 0.25), rtol=2e-9)


def test_densities_make_no_library_calls():
    prior, logpdf = stats.beta(2, b=3), stats.t.logpdf

    def f(x):
        total = stats.norm(x[0], scale=x[1]).logpdf(x) + prior.logpdf(x) + logpdf(x, x[2])
        return total.sum() + stats.multivariate_normal(x, x).logpdf(2 * x)

    assert not plait.explain(plait.grad(f), X).library_calls


def test_the_callers_frozen_distribution_is_read_on_every_call():
    def f(x, prior):
        return prior.logpdf(x)

    prior = stats.norm(X.copy(), scale=2.0)
    compiled = plait.jit(f, strict=True)
    np.testing.assert_allclose(compiled(X, prior), f(X, prior))
    prior.args[0][:], prior.kwds["scale"] = 3, 0.5
    for other in (prior, stats.laplace(X, scale=2.0), stats.gamma(a=2)):
        np.testing.assert_allclose(compiled(X, other), f(X, other))
    bounded = type(stats.norm)(a=0.4)(X, scale=2.0)
    with pytest.raises(plait.CompileError):
        compiled(X, bounded)


def written_after_freezing(x):
    loc = x.copy()
    frozen = stats.norm(loc)
    loc += 1
    return frozen.pdf(x), frozen.mean()


def changed_after_freezing(x):
    frozen = stats.norm(x)
    frozen.args = (2 * x,)
    return frozen.pdf(x)


def chosen_by_a_branch(x):
    frozen = stats.norm(x) if x[0] > 0 else stats.norm(2 * x)
    return frozen.pdf(x)


def written_through_an_attribute(x):
    frozen = stats.multivariate_normal(mean=[x[0], 1, 2])
    frozen.mean[1] = 3
    return frozen.pdf(x)


@pytest.mark.parametrize(
    "function",
    [written_after_freezing, changed_after_freezing, chosen_by_a_branch, written_through_an_attribute],
)
def test_a_frozen_distribution_is_still_scipys_object(function):
    check(function, X, rtol=1e-12)


def test_a_frozen_distribution_keeps_its_slopes_across_branches():
    def made(p):
        if p[1] < 0:
            raise ValueError
        if p[0] > 0.5:
            return stats.laplace(p, scale=p[1])
        return stats.norm(p, p[1]) if p[0] > 0.3 else stats.norm(2 * p, 1)

    def f(p):
        joint = stats.multivariate_normal(p, p) if p[0] > 0.3 else stats.multivariate_normal(-p, COV)
        return made(p).logpdf(1.0).sum() + joint.logpdf(X * X)

    gradient = plait.grad(f)
    for p in (X, 2 * X, 3 * X):
        np.testing.assert_allclose(gradient(p), differences(f, p), rtol=1e-6)


def test_a_function_without_source():
    f = eval(
        "lambda x: (stats.norm(x[0]).logpdf(x) + prior.cdf(x)).sum()", {"stats": stats, "prior": stats.t(3)}
    )
    assert_slopes(f, X)


@pytest.mark.parametrize(
    ("x", "mean", "cov", "raises"),
    [
        (X, 2 * X, COV, None),
        (np.ones((2, 1, 3)), None, COV, None),
        (np.ones((4, 3)), X, X, None),
        (X, 0.5, 2, None),
        (X, X, -COV, ValueError),
        (X, X, np.ones((3, 3)), np.linalg.LinAlgError),
        (X, X, COV * np.nan, ValueError),
        (X, X[:2], COV, ValueError),
    ],
)
def test_the_multivariate_normal(x, mean, cov, raises):
    def f(x, mean, cov):
        return stats.multivariate_normal.logpdf(x, mean, cov), stats.multivariate_normal(mean, cov=cov).pdf(x)

    check(f, x, mean, cov, rtol=1e-12, raises=raises)


@pytest.mark.parametrize(
    ("x", "alpha", "raises"),
    [
        (X / X.sum(), 3 * X, None),
        (np.array([[0.2, 0.0], [0.3, 0.5]]), [1, 2, 3], None),
        (X, X, ValueError),
        (X / X.sum(), -X, ValueError),
        (np.array([0.0, 0.5, 0.5]), X, ValueError),
    ],
)
def test_the_dirichlet(x, alpha, raises):
    def f(x, alpha):
        return stats.dirichlet.logpdf(x, alpha), stats.dirichlet(alpha).pdf(x)

    check(f, x, alpha, rtol=1e-12, raises=raises)


def test_slopes_of_joint_distributions():
    normal, dirichlet = stats.multivariate_normal(X, COV), stats.dirichlet([2, 3, 4])

    def f(p):
        made = stats.multivariate_normal(p, np.eye(3) + COV * p[0]).logpdf(X * p[1])
        return made + normal.logpdf(2 * p) + dirichlet.logpdf(p[:2]) + stats.dirichlet(p).logpdf(p[:2])

    assert_slopes(f, X)


@pytest.mark.parametrize("maker", [np.random.default_rng, np.random.RandomState])
def test_draws_have_pathwise_derivatives_and_the_same_stream(maker):
    def f(p):
        rng = maker(3)
        draws = [rng.normal(p, p[1]), rng.lognormal(sigma=p[0], size=3), rng.uniform(p[0], 1 + p)]
        draws += [rng.gamma(2.0, p), rng.exponential(p[2]) + p, rng.gumbel(p, size=(2, 3))[1]]
        draws += [stats.t.rvs(3, p, p[0], random_state=rng), stats.expon(scale=p[1]).rvs(3, rng)]
        return np.sum(np.stack(draws) ** 2) + rng.random()

    value, gradient = plait.value_and_grad(f)(X)
    assert value == pytest.approx(f(X), rel=1e-14)
    np.testing.assert_allclose(gradient, differences(f, X), rtol=1e-6)


def test_a_differentiated_draw_rejects_what_numpy_does():
    gradient = plait.grad(lambda s, rng: rng.uniform(1, s) + rng.normal(0, 2 - s))
    for bad in (0.5, 3.0):
        with pytest.raises(ValueError, match="< 0"):
            gradient(bad, np.random.default_rng(0))


def test_scipy_stats_is_not_imported_for_the_user():
    script = "import sys, plait, scipy.special as s; plait.grad(lambda x: s.ndtri(x))(0.5); "
    subprocess.run([sys.executable, "-c", script + "assert 'scipy.stats' not in sys.modules"], check=True)


def test_a_refused_distribution_does_not_decide_for_the_next():
    slope = plait.grad(lambda x, prior: prior.logpdf(x) + prior.mean(), 0)
    with pytest.raises(plait.CompileError, match=r"kstwo\.logpdf"):
        slope(0.5, stats.kstwo(5))
    assert np.isclose(slope(0.5, stats.norm(1)), 0.5)
