"""`keras.ops.linalg`."""

import numpy as np
import pytest
from keras import ops
from keras_oracle import assert_agree, check, compiled

linalg = ops.linalg


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def well_conditioned():
    return normal(2, 3, 3) / 2 + np.diag(np.array([3, 4, 6], "f"))


def test_square_matrices():
    def function(a, b):
        return {
            **{f.__name__: f(a) for f in (linalg.cholesky, linalg.det, linalg.inv)},
            "upper": linalg.cholesky(a, upper=True),
            "from lower": linalg.cholesky_inverse(a[1]),
            "from upper": linalg.cholesky_inverse(a[0], upper=True),
            "solve": linalg.solve(a, b),
            "vector": linalg.solve(a[0], b[0, :, 0]),
            "triangular": linalg.solve_triangular(a[0], b[0]),
            "triangular batch": linalg.solve_triangular(a, b[..., 0], lower=True),
            **{f"power {n}": linalg.matrix_power(a / 4, n) for n in (-2, 0, 1, 5)},
        }

    check(function, well_conditioned(), normal(2, 3, 4), tolerance=1e-4)


def test_factorisations():
    def function(a, tall):
        return {
            "eigh": [ops.square(x) for x in linalg.eigh(a)],
            "svd": [ops.square(x) for x in linalg.svd(tall, full_matrices=False)],
            "singular values": linalg.svd(a, compute_uv=False),
            "qr": tuple(linalg.qr(tall)),
            "lu": linalg.lu_factor(a[:, ::-1]),
            "one lu": linalg.lu_factor(tall[:3]),
            "pinv": linalg.pinv(tall),
            "lstsq": linalg.lstsq(tall, tall[::-1, 0]),
            "rank": linalg.matrix_rank(ops.stack([tall, tall[:, :1] * tall[:1]])),
            "rank above": linalg.matrix_rank(a, 3.5),
        }

    check(function, well_conditioned(), normal(5, 3), tolerance=1e-4)


def test_norms():
    def function(x):
        vectors = {f"vector {p}": linalg.norm(x, p, -1) for p in (None, 0, 1, -1, 3, np.inf)}
        orders = ("fro", "nuc", 1, 2, -2, -np.inf)
        return (
            vectors
            | {f"matrix {p}": linalg.norm(x, p, (2, 0), True) for p in orders}
            | {"all": linalg.norm(x)}
        )

    check(function, normal(2, 3, 4))


@pytest.mark.parametrize("run", [lambda f: f, compiled])
def test_eigenpairs_are_complex(run):
    a = np.array([[[0, -1], [1, 0]], [[2, 1], [1, 3]]], "f")
    values, vectors = run(linalg.eig)(a)
    assert values.dtype == "complex64"
    assert_agree(a @ vectors, vectors * values[:, None])


@pytest.mark.parametrize("run", [lambda f: f, compiled])
def test_jvp(run):
    def function(pair, scale):
        return {"y": ops.sin(pair[0]) * pair[1] * scale}, (ops.argmax(pair[0]), "label")

    x = normal(3)
    value, change, aux = run(lambda x: ops.jvp(function, ([x, x], 2.0), ([x, 0 * x], 1.0), has_aux=True))(x)
    assert_agree((value, change), ({"y": 2 * np.sin(x) * x}, {"y": (2 * np.cos(x) * x + np.sin(x)) * x}))
    assert aux == (x.argmax(), "label")
    assert_agree(run(lambda x: ops.jvp(ops.exp, [x], [x]))(x), (np.exp(x), np.exp(x) * x))


def test_a_batch_of_vectors_is_solved_for():
    a, b = well_conditioned(), normal(2, 3)
    assert_agree(np.einsum("bij,bj->bi", a, linalg.solve(a, b)), b)


@pytest.mark.parametrize("dtype", ["int32", "float16", "bfloat16", "float64"])
def test_dtypes(dtype):
    a, wanted = np.array([[2, 1], [1, 3]], dtype), dtype if "16" in dtype else "float32"
    functions = (linalg.cholesky, linalg.det, linalg.inv, linalg.norm, linalg.pinv, ops.logdet)
    results = [*(f(a) for f in functions), *linalg.qr(a, "complete"), *linalg.svd(a), linalg.lstsq(a, a)]
    assert {x.dtype.name for x in results} == {wanted}
    assert linalg.matrix_power(a, 2).dtype == dtype.replace("64", "32")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: linalg.cholesky(-a), "Cholesky decomposition failed"),
        (lambda a: linalg.qr(a, "raw"), "`mode` argument value not supported"),
        (lambda a: linalg.matrix_rank(a[0]), "rank >= 2"),
        (lambda a: linalg.lstsq(a, a[1:]), "Expected `a` of shape"),
        (lambda a: linalg.norm(a[0], "fro"), "Invalid norm order"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.eye(3))
