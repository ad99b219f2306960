"""The samplers of `keras.random`. Every draw is seeded, so the statistical tests always end alike."""

import tracemalloc

import numpy as np
import pytest
from keras import ops, random
from keras_oracle import assert_agree, compiled, on_jax
from scipy import stats

import plait
from plait.api.tracing import Direct

COUNT = 100_000
SIGNIFICANCE = 1e-3


@pytest.mark.parametrize(
    ("sampler", "parameters", "law"),
    [
        (random.uniform, (-2, 3), stats.uniform(-2, 5)),
        (random.normal, (1, 2), stats.norm(1, 2)),
        (random.truncated_normal, (1, 2), stats.truncnorm(-2, 2, 1, 2)),
        *((random.gamma, (alpha,), stats.gamma(alpha)) for alpha in (0.2, 1, 3.5, 1e6)),
        *((random.beta, pair, stats.beta(*pair)) for pair in [(0.3, 0.7), (2, 5)]),
    ],
)
def test_continuous_laws(sampler, parameters, law):
    assert stats.kstest(sampler((COUNT,), *parameters, seed=1), law.cdf).pvalue > SIGNIFICANCE


def assert_follows(draws, law):
    """A chi-squared test, on classes between the law's quantiles."""
    tops = np.unique(law.ppf(np.linspace(0.001, 0.99, 40)))
    tops = tops[tops < law.support()[1]]
    wanted = np.diff([0, *law.cdf(tops), 1]) * draws.size
    assert stats.chisquare(np.bincount(np.searchsorted(tops, draws.ravel())), wanted).pvalue > SIGNIFICANCE
    assert law.support()[0] <= draws.min() <= draws.max() <= law.support()[1]


@pytest.mark.parametrize(("n", "p"), [(1, 0.3), (19, 0.5), (20, 0.5), (200, 0.9), (1e6, 5e-6), (1e6, 0.4)])
def test_binomial(n, p):
    assert_follows(random.binomial((COUNT,), n, p, seed=2), stats.binom(int(n), p))


@pytest.mark.filterwarnings("error")
def test_extreme_and_invalid_parameters():
    found = random.binomial((6,), [0, 7, 7, -1, 7, np.nan], [0.5, 0, 1, 0.5, 1.5, 0.5], seed=0)
    np.testing.assert_array_equal(found, [0, 0, 7, np.nan, np.nan, np.nan])
    np.testing.assert_array_equal(random.gamma((3,), [0, -0.5, np.nan], seed=0), [0, np.nan, np.nan])
    assert random.beta((9999,), 1e-4, 1e-4, seed=0).mean() == pytest.approx(0.5, abs=0.02)
    assert (random.randint((9,), 4, 4, seed=0) == 4).all()


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-3, 4, "int8"), (0, 256, "uint8"), (-(2**31), 2**30, "int32"), (0, 2**50, "int64")],
)
def test_randint(low, high, dtype):
    assert_follows(random.randint((COUNT,), low, high, dtype, seed=3), stats.randint(low, high))


def test_categorical():
    weights = np.array([[0, 1, 2, 0, 7, 0], [3, 1, 1, 1, 1, 3]]) / 10
    logits = np.log(weights, where=weights > 0, out=np.full((2, 6), -np.inf)) + 1000
    for row, shares in zip(random.categorical(logits, COUNT, seed=4), weights):
        counts = np.bincount(row, minlength=6)
        assert not counts[shares == 0].any()
        assert stats.chisquare(counts[shares > 0], shares[shares > 0] * COUNT).pvalue > SIGNIFICANCE


def test_shuffle_gives_every_order_alike():
    orders = [random.shuffle(np.arange(4), seed=seed) for seed in range(1200)]
    kinds, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(kinds) == 24
    assert stats.chisquare(counts).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_uniform_excludes_its_upper_end(dtype):
    x = random.uniform((COUNT,), 100, 101, dtype, seed=5).astype(float)
    assert 100 <= x.min() < x.max() < 101


def test_neighbouring_seeds_steps_and_positions_are_independent():
    generator = random.SeedGenerator(7)
    first, *others = (random.uniform((COUNT,), seed=seed) for seed in (generator, generator, 6, 8))
    for other in [*others, *(np.roll(first, lag) for lag in (1, 2, 256, 1 << 15))]:
        assert stats.chisquare(np.histogram2d(first, other, 32)[0].ravel()).pvalue > SIGNIFICANCE
    by_chance = COUNT**2 / 2**24
    assert all(len(np.intersect1d(first, other)) < 1.2 * by_chance for other in others)


def test_seeds():
    def pair(seed):
        return np.array([random.normal((4,), seed=seed) for _ in range(2)])

    assert np.array_equal(*pair(3))
    assert not np.array_equal(*pair(None))
    assert not np.array_equal(*pair(random.SeedGenerator(3)))
    assert np.array_equal(pair(random.SeedGenerator(3)), pair(random.SeedGenerator(3)))


def test_dropout():
    x = np.ones((50, 40, 50), "float32")
    dropped = random.dropout(x, 0.2, seed=1)
    assert np.unique(dropped).tolist() == [0, 1.25]
    assert dropped.mean() == pytest.approx(1, abs=0.005)
    shared = random.dropout(x, 0.5, (None, 1, 50), seed=1)
    assert [shared.std(axis).any() for axis in range(3)] == [True, False, True]
    assert random.dropout(x, 0, seed=1).all()
    assert not random.dropout(x, 1, seed=1).any()
    with pytest.raises(ValueError, match="noise_shape"):
        random.dropout(x, 0.5, (3,))


def test_dropout_has_its_mask_for_a_gradient():
    x = np.ones((4, 9), "float32")
    gradient = ops.grad(lambda x, seed: random.dropout(x, 0.5, seed=seed))(x, random.SeedGenerator(1))
    assert_agree(gradient, random.dropout(x, 0.5, seed=1))


def test_dropout_fuses_into_its_consumer():
    generator = random.SeedGenerator(1)
    step = plait.jit(Direct(lambda x: np.tanh(random.dropout(x, 0.5, seed=generator))))
    explanation = plait.explain(step, np.ones((64, 256), "float32"))
    assert not explanation.library_calls
    assert sum(temporary.nbytes for temporary in explanation.temporaries) < 100


def draws(x, seed, dtype=None):
    """Every sampler, with parameters from a (2, 3) tensor of numbers between 0 and 1."""
    shape = (5, 2, 3)
    return {
        "uniform": random.uniform(shape, x, 2, dtype, seed),
        "scalar": random.uniform((), dtype=dtype, seed=seed),
        "empty": random.normal((0, 2), dtype=dtype, seed=seed),
        "normal": random.normal(shape, x, x[0], dtype, seed),
        "truncated_normal": random.truncated_normal(shape, x, 3, dtype, seed),
        "gamma": random.gamma(shape, x * 3, dtype, seed),
        "beta": random.beta(shape, x, 2.0, dtype, seed),
        "binomial": random.binomial(shape, 40, x, dtype, seed),
        "randint": random.randint(shape, -5, ops.cast(x * 100, "int32"), "int16", seed),
        "categorical": random.categorical(x, 7, seed=seed),
        "shuffle": random.shuffle(x, -1, seed),
        "dropout": random.dropout(x, 0.4, seed=seed),
    }


PARAMETERS = np.array([[0.1, 0.3, 0.5], [0.6, 0.75, 0.95]], "float32")


def test_compiled_draws_are_the_eager_ones():
    eager, traced = random.SeedGenerator(9), random.SeedGenerator(9)
    step = compiled(lambda x: draws(x, traced))
    for _ in range(2):
        assert_agree(step(PARAMETERS), draws(PARAMETERS, eager))


def test_a_compiled_draw_has_the_same_bits_with_any_kind_of_seed():
    def function(rate):
        mask = random.dropout(np.ones((300, 150), "float32"), rate, seed=1)
        return mask, random.gamma((3,), 2.0, seed=1), random.uniform((4,))

    step, rate = compiled(function), np.array(0.5, "float32")
    assert_agree(step(rate)[:2], function(rate)[:2], 0)
    assert not np.array_equal(step(rate)[2], step(rate)[2])


def test_gradients_of_the_parameters():
    slope = ops.grad(lambda stddev: random.normal((5,), 0, stddev, seed=1))(np.float32(2))
    assert slope == pytest.approx(random.normal((5,), seed=1).sum(), rel=1e-4)
    slope = ops.grad(lambda alpha: random.gamma((9999,), alpha, seed=1) / 9999)(np.float32(3))
    assert slope == pytest.approx(1, abs=0.03)


def test_a_gamma_variate_keeps_its_quantile():
    from scipy.special import gammainc, gammaincinv

    alpha = np.array([1, 1.2, 3, 40], "f")
    slopes = ops.grad(lambda alpha: random.gamma((4,), alpha, seed=2))(alpha)
    quantiles = gammainc(alpha.astype(float), random.gamma((4,), alpha, seed=2))
    above, below = (gammaincinv(alpha.astype(float) + step, quantiles) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(slopes, (above - below) / 2e-5, rtol=1e-4)
    mean_slope = ops.grad(lambda a: random.beta((9999,), a, 2.0, seed=1) / 9999)(np.float32(0.5))
    assert mean_slope == pytest.approx(2 / 2.5**2, abs=0.015)


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_shapes_and_dtypes_are_those_of_jax(dtype):
    def described(results):
        return {name: f"{y.shape} {y.dtype}" for name, y in results.items()}

    def on_shapes(x):
        import jax

        return described(jax.eval_shape(lambda x: draws(x, 1, dtype), x))

    x = PARAMETERS.astype(dtype or "float32")
    assert described(draws(x, 1, dtype)) == on_jax(on_shapes, x)


def test_a_large_draw_needs_little_more_memory_than_its_result():
    tracemalloc.start()
    try:
        x = random.truncated_normal((2000, 2000), seed=1)
        assert tracemalloc.get_traced_memory()[1] < 1.2 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(-1, 2), (1 << 20, 1 << 20)])
def test_bad_shapes(shape):
    with pytest.raises(ValueError, match="`shape` must"):
        random.normal(shape)
