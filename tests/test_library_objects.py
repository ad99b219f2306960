"""Library objects: derivatives through them are loud, and their arrays are shared as in NumPy."""

import io
import re

import numpy as np
import pytest
import scipy.interpolate
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.spatial
import scipy.stats
from oracle import check

import plait

T = np.linspace(0, 1, 6)
X = np.array([0.3, 0.9, 0.4, 0.7, 1.2, 0.5])
POINTS = np.random.default_rng(0).random((9, 2))


def stored_in_an_object(x):
    matrix = scipy.sparse.csr_array(np.eye(6))
    transposed = matrix.T
    matrix.data[:] = x
    return transposed.sum()


def set_as_an_attribute(x):
    matrix = scipy.sparse.csr_array(np.eye(6))
    matrix.data = x * 2
    return matrix.sum()


def written_after_an_object_has_kept_it(x):
    coefficients = np.ones(6)
    polynomial = np.poly1d(coefficients)
    coefficients += x
    return polynomial(2.0)


def chosen_by_a_branch(x):
    polynomial = np.poly1d(x) if x[0] > 0 else np.poly1d(2 * x)
    return polynomial(0.5)


def inside_try(x):
    try:
        return (np.poly1d(x) + 1)(0.5)
    except ValueError:
        return 0.0


LOUD = [
    (lambda x: np.poly1d(x).coeffs.sum(), "`poly1d.coeffs`, with an object from `numpy.poly1d`"),
    (lambda x: np.polynomial.Chebyshev(x).convert()(0.3), "numpy.polynomial.Chebyshev"),
    (
        lambda x: scipy.interpolate.Akima1DInterpolator(T, x)(0.3).sum(),
        "scipy.interpolate.Akima1DInterpolator",
    ),
    (
        lambda x: scipy.interpolate.RBFInterpolator(T[:, None], X)(x[:, None]).sum(),
        "RBFInterpolator.__call__",
    ),
    (lambda x: scipy.stats.gamma(x[0]).mean(), "scipy.stats.gamma"),
    (lambda x: scipy.stats.kstwo.cdf(x, 3).sum(), "scipy.stats.kstwo.cdf"),
    (lambda x: scipy.sparse.diags(x).tocsc().max(), "scipy.sparse.diags"),
    (lambda x: np.frombuffer(x.tobytes()).sum(), "ndarray.tobytes"),
    (lambda x: float(f"{x[0]:.17g}"), "format"),
    (lambda x: float(str(x[0])), "str"),
    (stored_in_an_object, "csr_array.data"),
    (set_as_an_attribute, "setattr"),
    (written_after_an_object_has_kept_it, "numpy.poly1d"),
    (chosen_by_a_branch, "numpy.poly1d"),
    (inside_try, "numpy.poly1d"),
]


@pytest.mark.parametrize(("function", "name"), LOUD)
def test_a_derivative_through_an_object_is_an_error_that_names_the_call(function, name):
    def with_another_term(x):
        return function(x) + np.sum(x * x)

    check(with_another_term, X, rtol=1e-12)
    for derivative in (plait.grad(with_another_term), lambda x: plait.jvp(with_another_term, (x,), (x,))):
        with pytest.raises(plait.CompileError, match=re.escape(name)):
            derivative(X)


def test_a_derivative_through_a_stream_is_an_error():
    def f(x, stream):
        stream.write(str(x[0]))
        return float("0" + stream.getvalue())

    with pytest.raises(plait.CompileError, match="`str`"):
        plait.grad(f)(X, io.StringIO())


def test_integers_and_booleans_from_an_object_stay_usable(capsys):
    def f(points, rng):
        nearest = scipy.spatial.cKDTree(points).query(points, 2)[1][:, 1]
        print(f"{points.sum():.1f}", np.poly1d(points[0]))
        rng.poisson(points[0, 0])
        noise = rng.random() + np.poly1d(T)(0.5)
        return np.sum((points - points[nearest]) ** 2) + noise * points[0, 0]

    plait.check_grad(lambda points: f(points, np.random.default_rng(1)), POINTS)


def filled_through_data(x):
    matrix = scipy.sparse.csr_array(np.diag(x))
    data = matrix.data
    matrix.data[1:] = 5
    for k in range(3):
        data[k] += matrix.sum()
    return matrix.toarray(), data


def scaled_in_place(x):
    matrix = scipy.sparse.csr_array(np.diag(x))
    data, alias = matrix.data, matrix
    matrix *= 3
    matrix.data += 1
    return data, alias.toarray()


def argument_written_through_the_object(x):
    polynomial = np.poly1d(x)
    polynomial.coeffs[0] = 9
    polynomial[0] = 7
    return polynomial(2.0), x.sum()


def object_sees_later_writes(x):
    own = x * 2
    first, second, total = np.poly1d(own), np.poly1d(x), 0.0
    for k in range(len(x)):
        total += first(2.0) + second(2.0)
        own[k] = x[k] = k + 1
    own += 1
    return total, first(1.0), first.coeffs.copy()


@pytest.mark.parametrize(
    "function",
    [filled_through_data, scaled_in_place, argument_written_through_the_object, object_sees_later_writes],
)
def test_an_objects_arrays_are_shared(function):
    check(function, X, rtol=1e-14)


def test_a_returned_object_shares_the_callers_array():
    x = X.copy()
    assert np.shares_memory(plait.jit(lambda x: np.poly1d(x), strict=True)(x).coeffs, x)


def test_an_array_that_is_never_written_is_not_copied_into_its_object():
    def f(x):
        polynomial = np.poly1d(x * 2)
        return sum(polynomial(t) for t in x)

    assert len(plait.explain(f, X).library_calls) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda a, out: scipy.ndimage.label(a > 0.5, output=out.astype(np.int32)),
        lambda a, out: scipy.ndimage.gaussian_filter(a, 1, output=out),
        lambda a, out: scipy.ndimage.sobel(a, 0, out),
        lambda a, out: scipy.ndimage.uniform_filter(a, 3, a),
        lambda a, out: scipy.ndimage.distance_transform_edt(a > 0.5, distances=out),
        lambda a, out: scipy.spatial.distance.cdist(a, a, out=out),
    ],
)
def test_writes_through_output_parameters_arrive(function):
    check(function, np.random.default_rng(0).random((5, 5)), np.zeros((5, 5)), rtol=1e-14)


def test_c_code_that_ignores_the_read_only_flag():
    check(lambda mask, labels: scipy.ndimage.label(mask, None, labels), np.eye(4) > 0, np.zeros((4, 4), "i4"))


def test_functions_and_distributions_imported_by_name():
    from scipy.fft import fft
    from scipy.stats import norm

    check(lambda x: (fft(x), norm.logpdf(x)), X, rtol=1e-14)


def test_a_static_method_of_a_librarys_class():
    check(lambda x: scipy.spatial.transform.Rotation.from_quat(x[:4]).apply(x[:3]), X, rtol=1e-14)
