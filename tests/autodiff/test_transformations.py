"""The transformations as a user meets them: arguments, results, effects, errors and nesting."""

import collections
import dataclasses
import functools
import pickle

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from slopes import normal

import plait
from plait import checkpoint, grad, hessian, jacobian, jit, jvp, value_and_grad, vjp, vmap

X = normal(4)
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    bias: float
    name: str = "layer"
    repeats: int = 2


class Model:
    def __init__(self):
        self.weights, self.calls, self.last = X.copy(), 0, None

    def loss(self, x, power=2):
        self.calls += 1
        self.last = self.weights * x
        return np.sum(self.last**power)

    slope = grad(loss, "x")


def cubes(x):
    return np.sum(x**3)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_containers():
    def loss(p):
        layer, pair = p["layers"][0], p["pair"]
        return np.sum(layer.weights * pair.first) * layer.repeats + layer.bias * pair.second

    g = grad(loss)({"layers": [Layer(X, 0.5)], "pair": Pair(2 * X, np.float32(3)), "steps": 3})
    assert_allclose(g["layers"][0].weights, 4 * X)
    assert (g["layers"][0].bias, g["layers"][0].name, g["steps"]) == (3.0, None, None)
    assert type(g["layers"][0].bias) is float and type(g["pair"].second) is np.float32


def test_objects_and_methods():
    model = Model()
    assert_allclose(grad(Model.loss)(model, X).weights, 2 * X**3)
    assert_allclose(grad(model.loss)(X, power=3), 3 * X**5)
    assert_allclose(model.slope(x=X), 2 * X**3)
    assert model.calls == 3
    assert_allclose(model.last, X * X)


def test_references_back_to_the_differentiated_object():
    class Owner:
        def __init__(self):
            self.weights, self.part, self.stored = X, Model(), self.total
            self.part.owner = self

        def total(self):
            return self.weights.sum()

    def loss(owner):
        owner.part.calls += 1
        return owner.part.owner.weights @ X + owner.stored()

    owner = Owner()
    assert_allclose(grad(loss)(owner).weights, X + 1)
    assert owner.part.owner is owner and owner.part.calls == 1


def test_lists_whose_length_changes_between_calls():
    slope = grad(lambda items: sum(np.sum(x * x) for x in items))
    for n in (1, 2, 3):
        assert_allclose(slope([X] * n), [2 * X] * n)
        assert jvp(lambda *items: sum(items), [1.0] * n, [1.0] * n)[1] == n


def test_wrt_by_name_and_default():
    def loss(x, scale=2.0, *, shift=1.0):
        return np.sum(x * scale + shift), {"n": len(x), "twice": 2 * x}

    (value, aux), g = value_and_grad(loss, ("shift", 1, "x"), has_aux=True)(X, scale=3.0, shift=0.0)
    assert_allclose([value, *g[:2], *g[2], aux["n"]], [3 * X.sum(), 4, X.sum(), 3, 3, 3, 3, 4])
    assert_allclose(grad(functools.partial(loss, X), "scale", True)(1.0)[0], X.sum())
    with pytest.raises(TypeError, match="no such argument"):
        grad(loss, "scale", True)(X)


def test_results_are_fresh_plain_arrays():
    x = X.astype(np.float32)
    g = grad(lambda a, b, c: np.sum(a + b) + np.dot(a, c) * 0 + a @ c, (0, 1, 2))(x, x, x)
    twins = grad(lambda a, b: np.sum(np.sin(a + b)), (0, 1))(x, x)
    _, tangent = jvp(lambda a: a, (X,), (X,))
    arrays = [*g, *twins, tangent, vjp(lambda a: a, X)[1](X)[0], vmap(lambda a: a)(X), x, X]
    for k, array in enumerate(arrays):
        assert type(array) is np.ndarray and array.flags.writeable and array.flags.c_contiguous
        assert not any(np.shares_memory(array, other) for other in arrays[:k])
    assert g[0].dtype == np.float32


def test_scipy_minimize():
    def product(x, p):
        return jvp(grad(rosenbrock), (x,), (p,))[1]

    for options in ({"hess": hessian(rosenbrock)}, {"hessp": product}):
        fit = scipy.optimize.minimize(
            value_and_grad(rosenbrock), np.zeros(5), jac=True, method="trust-ncg", **options
        )
        assert_allclose(fit.x, 1, atol=1e-3)
    assert_allclose(hessian(rosenbrock)(X), scipy.optimize.rosen_hess(X))


def noisy(x, log, rng):
    print("before", log[0])
    log += 1
    for _ in range(2):
        x *= x + rng.standard_normal(4)
    print("after", log[0])
    return np.sum(x * log[0])


@pytest.mark.parametrize(
    "run",
    [
        grad(noisy),
        grad(checkpoint(noisy)),
        hessian(noisy),
        jacobian(lambda *args: noisy(*args) * np.ones(9)),
        jacobian(lambda *args: noisy(*args) * 1j),
        lambda x, log, rng: jvp(noisy, (x, log, rng), (X, None, None)),
        lambda x, log, rng: vjp(lambda x: noisy(x, log, rng), x)[1](1.0),
    ],
)
def test_effects_happen_once(run, capsys):
    outcomes = []
    for function in (noisy, run):
        x, log, rng = X.copy(), np.zeros(1), np.random.default_rng(0)
        function(x, log, rng)
        outcomes.append((list(x), log[0], rng.random(), capsys.readouterr().out))
    assert outcomes[0] == outcomes[1]


def test_gradient_is_at_the_values_on_entry():
    def loss(x, other):
        total = np.sum(x * x * other)
        x[:], other[:] = 0, 0
        return total

    assert_allclose(grad(loss)(X.copy(), X.copy()), 2 * X * X)


@pytest.mark.parametrize("transform", [grad, hessian])
def test_exceptions_leave_the_arguments_as_numpy_does(transform):
    def loss(x, k, model):
        x[0] = 5.0
        model.calls += 1
        return x[k] ** 2

    x, model = X.copy(), Model()
    with pytest.raises(IndexError):
        transform(loss)(x, np.int64(7), model)
    assert (x[0], model.calls) == (5.0, 1)


def test_arguments_that_are_read_only_or_share_memory():
    def doubled(x):
        x *= 2
        return x.sum()

    with pytest.raises(ValueError, match="read-only"):
        grad(doubled)(np.broadcast_to(X, (2, 4)))
    with pytest.raises(plait.CompileError, match="shares memory"):
        grad(lambda x, y: doubled(x) * y.sum())(*[X.copy()] * 2)
    with pytest.raises(plait.CompileError, match="shares memory"):
        grad(lambda x, y: doubled(y) * x.sum())(*[X.copy()] * 2)
    assert_allclose(grad(lambda x, y: x @ y)(X, X), X)

    def stored(x, first, second):
        first[0] = x
        return second[0]

    shared = np.zeros(3)
    with pytest.raises(plait.CompileError, match="shares memory"):
        grad(stored)(1.0, shared[:2], shared[:1])


def test_errors():
    with pytest.raises(TypeError, match="one real scalar"):
        grad(np.sin)(X)
    with pytest.raises(TypeError, match="convert it to float"):
        grad(cubes)(np.arange(3))
    with pytest.raises(TypeError, match="convert it to float"):
        jvp(cubes, (np.arange(3),), (np.ones(3),))
    with pytest.raises(TypeError, match="must be real"):
        jvp(cubes, (X,), (X * 1j,))
    with pytest.raises(TypeError, match="no floating-point"):
        plait.check_grad(cubes, np.arange(3))
    with pytest.raises(TypeError, match="pair"):
        grad(cubes, has_aux=True)(X)
    with pytest.raises((plait.CompileError, ValueError), match="shape"):
        jvp(cubes, (X,), (np.ones(3),))
    with pytest.raises(ValueError, match="different lengths"):
        vmap(np.add)(X, np.ones(3))
    with pytest.warns(UserWarning, match="does not depend"):
        assert grad(lambda x: 1.0)(2.0) == 0


def test_pickle_and_explain():
    for function in (grad(cubes), hessian(cubes), vmap(grad(cubes)), grad(checkpoint(cubes))):
        assert_allclose(pickle.loads(pickle.dumps(function))(X), function(X))
    assert plait.explain(grad(cubes), X).kernels


def looped(x):
    y = np.ones(2) * x
    for _ in range(2):
        y[1:] *= y[:-1]
    return y[1] * x


DERIVATIVES = {
    "grad": grad,
    "jvp": lambda f: lambda x: jvp(f, (x,), (1.0,))[1],
    "vjp": lambda f: lambda x: vjp(f, x)[1](1.0)[0],
    "jacobian": jacobian,
    "of vmap": lambda f: grad(lambda x: vmap(f)(x * np.ones(3)).mean()),
    "of checkpoint": lambda f: grad(checkpoint(f)),
}


@pytest.mark.parametrize("outer", DERIVATIVES)
@pytest.mark.parametrize("inner", DERIVATIVES)
def test_nesting(outer, inner):
    second = DERIVATIVES[outer](DERIVATIVES[inner](jit(looped)))
    assert_allclose(jit(vmap(second))(X), 12 * X**2)


@pytest.mark.parametrize("outer", DERIVATIVES.values())
@pytest.mark.parametrize("inner", [DERIVATIVES["jvp"], DERIVATIVES["of checkpoint"]])
def test_perturbations_are_not_confused(outer, inner):
    assert_allclose(outer(lambda x: x * inner(lambda y: x * y * y + x)(x))(3.0), 54)


def test_third_order():
    assert_allclose(grad(grad(grad(looped)))(1.5), 36)
    assert_allclose(jacobian(hessian(cubes))(X).sum(), 24)


def test_transformations_in_compiled_loops():
    def descend(x, steps):
        for _ in range(steps):
            if x[0] < 9:
                x -= 0.01 * grad(cubes)(x)
            value, pull = vjp(np.sin, x)
            x += 0.1 * pull(value)[0]
        return x

    compiled = jit(descend, strict=True)
    for steps in (2, 3):
        assert_allclose(compiled(X.copy(), steps), descend(X.copy(), steps))
    plait.check_grad(descend, X, 3)


def test_pullback_outlives_its_arguments():
    def shrink(x, w):
        while np.abs(x).max() > 0.1:
            x = np.sin(x) * w
        return x, np.exp(w)

    for n in (4, 5, 6):
        x, w = normal(n), np.full(n, 0.5)
        expected = grad(lambda x, w: sum(map(np.sum, shrink(x, w))), (0, 1))(x, w)
        values, pull = vjp(shrink, x, w)
        for array in (x, w, *values):
            array[:] = np.nan
        for _ in range(2):
            assert_allclose(pull((np.ones(n), np.ones(n))), expected)


def test_jacobian_shapes():
    a = normal(3, 4)
    for n in (4, 2, 3):
        by_a, by_x = jacobian(lambda a, x: {"y": a @ x}, (0, 1))(a[:, :n], X[:n])["y"]
        assert_allclose(by_x, a[:, :n])
        assert_allclose(by_a, np.einsum("ij,k->ijk", np.eye(3), X[:n]))
    assert_allclose(jacobian(lambda x: x[x > 0] ** 2)(X), np.diag(2 * X)[X > 0])
    assert_allclose(jacobian(lambda x: np.outer(x, x)[x > 0])(X).shape, ((X > 0).sum(), 4, 4))
    assert_allclose(jacobian(lambda x: (np.outer(x, x), x.argmax()))(X)[0][0, 0, 0], 2 * X[0])
    assert_allclose(hessian(lambda x, y: x * x * y, (0, 1))(2.0, 3.0), [[6, 4], [4, 0]])
    assert_allclose(jacobian(lambda z: z * z)(X * 1j), np.diag(2j * X))
    assert_allclose(jacobian(lambda x: np.exp(1j * x))(X), np.diag(1j * np.exp(1j * X)))
    assert_allclose(jacobian(lambda z: np.abs(z) ** 2)(X + 1j), np.diag(2 * X + 2j))


def halved_until_small(x, k, w):
    while np.abs(x).sum() > 1:
        x = x / 2
    return x * w[k]


def written_at(x, k, w):
    y = np.zeros(4)
    y[k] = x[k] + w[k]
    np.add.at(y, [0, 0, 1], x[:3])
    for i in range(1, 4):
        y[i] += y[i - 1] * x[i]
    x[k] = 0
    return y


@pytest.mark.parametrize(
    "function",
    [
        halved_until_small,
        written_at,
        lambda x, k, w: x * 2 if x[k] > 0 else w,
        lambda x, k, w: np.outer(w, w) @ x + x @ np.outer(w, x) + np.cumsum(x) + x[:k].sum(),
        lambda x, k, w: np.roll(x, k) + x[x > 0].sum() + np.argmax(x) + np.argsort(x),
        lambda x, k, w: w,
        lambda x, k, w: x[(np.arange(4) + k) % 4] * np.prod(x),
    ],
)
def test_vmap_is_a_loop(function):
    batched = vmap(function, (1, 0, None), out_axes=-1)
    for n in (3, 5):
        xs, ks = normal(4, n), np.arange(n) % 4
        after = xs.copy()
        expected = [function(x, k, X) for x, k in zip(after.T, ks)]
        assert_allclose(batched(xs, ks, X), np.transpose(expected))
        assert_allclose(xs, after)
    plait.check_grad(batched, normal(4, n), ks, X)
    with pytest.raises(IndexError):
        vmap(lambda x, k: x[k])(normal(2, 3), np.array([0, 3]))


def test_vmap_structures():
    a = normal(4, 3)
    got = vmap(lambda p: {"u": p["a"] * p["b"], "v": 1.0}, ({"a": 1, "b": None},), {"u": 1, "v": 0})(
        {"b": X, "a": a}
    )
    assert_allclose(got["u"], a * X[:, None])
    assert_allclose(got["v"], np.ones(3))
    assert_allclose(vmap(vmap(np.multiply, (None, 0)), (0, None))(X, X), np.outer(X, X))
    assert_allclose(vmap(grad(lambda w, x: np.sin(w @ x)), (None, 1))(X, a), (np.cos(X @ a) * a).T)
    assert vmap(np.sum)(np.zeros((0, 3))).shape == (0,)
    with pytest.raises(plait.CompileError, match="out_axes"):
        vmap(np.sin, out_axes=None)(X)


EXPLICIT = """
def explicit(x):
    x = plait.cond(x[0] > 0, np.sin, lambda v: v * v, x)
    _, x = plait.while_loop(lambda s: s[1] @ s[1] < 50, lambda s: (s[0] + 1, s[1] * 1.5), (0, x))
    total, rows = plait.scan(lambda c, v: (c * 0.5 + v, {"y": c * x}), 0.0, x, reverse=True)
    _, counted = plait.scan(lambda c, _: (np.cos(c), c), x, length=3)
    return total + np.sum(np.sin(rows["y"][1:])) + counted.sum()
"""


@pytest.mark.parametrize("has_source", [True, False])
def test_explicit_control_flow(has_source, tmp_path):
    file, names = tmp_path / "explicit.py", {"np": np, "plait": plait}
    if has_source:
        file.write_text(EXPLICIT)
    exec(compile(EXPLICIT, str(file), "exec"), names)
    compiled = jit(names["explicit"], strict=True)
    for x in (X, -X, normal(6)):
        assert_allclose(compiled(x), names["explicit"](x))
    plait.check_grad(names["explicit"], X)


def test_stop_gradient():
    assert_allclose(grad(lambda x: np.sum(x * plait.stop_gradient({"x": x})["x"]))(X), X)


@pytest.mark.parametrize("error", [0, 1e-4])
def test_check_grad_rejects_a_slightly_wrong_rule(error):
    def wave(x):
        return np.sin(x)

    with plait.scoped_rules():
        plait.derivative(of=wave)(lambda x: (np.sin(x), lambda g: g * np.cos(x) * (1 + error)))
        if error:
            with pytest.raises(AssertionError, match="finite differences"):
                plait.check_grad(wave, X)
        else:
            assert plait.check_grad(wave, X, order=2)


@pytest.mark.parametrize("function", [np.poly1d, lambda y: (y, {"label": f"{y[0]}"})])
def test_vmap_refuses_to_stack_objects(function):
    with pytest.raises(plait.CompileError, match="cannot be stacked"):
        vmap(lambda y: function(y))(np.ones((3, 2)))
