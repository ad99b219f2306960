"""`find_nan`, and the line that a failing `check_grad` names."""

import numpy as np
import pytest
from scipy import linalg, sparse, special, stats

import plait

X = np.array([[4.0, 1.0], [0.0, -1.0]])


def masked_first(x):
    safe = np.where(x > 0, np.log(x), 0.0)
    softened = np.exp(-1 / x**2)
    roots = np.sqrt(x + safe * softened)
    return np.sum(roots @ x) / 0.0


def test_it_skips_what_does_not_reach_the_result():
    found = plait.find_nan(masked_first, X)
    assert found.location.text.startswith("roots =") and found.file == __file__
    assert (found.operation, found.index, found.operands, found.in_derivative) == (
        "sqrt",
        (1, 1),
        (-1.0,),
        False,
    )
    assert f"{__file__}:{found.line}: sqrt(-1.0) made nan at index [1, 1]" in str(found)


def test_nothing_is_found_in_a_finite_result():
    assert plait.find_nan(lambda x: np.where(x > 0, np.log(x), 0.0), X) is None


def blowing_up(u, steps):
    history = []
    for _ in range(steps):
        u[1:] = u[:-1] ** 2 + u[1:]
        history.append(u[-1] - u[-2])
    return np.array(history)


def test_through_loops_writes_and_lists():
    u = np.array([1.0, 1e100, 2.0, 3.0])
    found = plait.find_nan(blowing_up, u, 40)
    assert found.location.text.startswith("u[1:] =") and found.value == np.inf and found.index == (2,)
    assert u[3] == 3.0


def test_a_written_argument_counts():
    def scale(x):
        x[:, 1] /= x[:, 0]

    found = plait.find_nan(scale, X)
    assert (found.operation, found.operands, found.value) == ("divide", (-1.0, 0.0), -np.inf)


def length(x):
    squares = 2 * x
    roots = squares**0.25
    return roots.sum()


@pytest.mark.parametrize("derivative", [plait.grad(length), lambda x: plait.jvp(length, (x,), (x + 1,))])
def test_in_a_derivative(derivative):
    x = np.array([1.0, 0.0, 2.0])
    assert plait.find_nan(length, x) is None
    found = plait.find_nan(derivative, x)
    assert found.in_derivative and found.location.text.startswith("roots =") and found.index == (1,)


def test_library_calls_sums_and_arguments():
    found = plait.find_nan(lambda x: np.fft.fft(special.ndtri(x / 2)), X[0])
    assert "ndtri" in found.operation and found.operands == (2.0,) and found.index == (0,)
    assert plait.find_nan(lambda x: np.sum(x * 1e308), np.ones(2)).operation == "sum"
    for function in (lambda x: x * 2, lambda x: x.copy()):
        found = plait.find_nan(function, np.array([1.0, np.nan]))
        assert found.operation == "" and found.index == (1,)


def largest(x):
    low = np.log(np.abs(x))
    high = np.exp(x * 400)
    return np.max(np.concatenate([low, high])), np.maximum(low, high)[2]


def masked(x):
    unused = np.full(4, -np.inf)  # noqa: F841
    kept = np.where(x > 0, x, -np.inf)
    return kept - kept[::-1]


def in_a_matrix(x):
    logs = np.log(x + 1)
    return sparse.diags(logs) * 2


def raising(x):
    roots = np.sqrt(x)
    return linalg.cholesky(np.diag(roots))


def as_an_index(x):
    roots = np.sqrt(x)
    return x[int(roots[3])]


def outside_a_domain(x):
    return stats.norm.logpdf(1.0, 0, x).sum()


@pytest.mark.parametrize(
    ("function", "start", "operation"),
    [
        (largest, "high", "exp"),
        (masked, "kept", "where"),
        (in_a_matrix, "logs", "log"),
        (raising, "roots", "sqrt"),
        (as_an_index, "roots", "sqrt"),
        (outside_a_domain, "return", "logpdf"),
    ],
)
def test_it_blames_the_right_line(function, start, operation):
    found = plait.find_nan(function, X.ravel())
    assert found.location.text.startswith(start) and found.operation == operation


def test_a_number_that_is_passed_and_an_error_of_another_kind():
    assert plait.find_nan(lambda x, rate: x + rate * 2, X, np.nan).operation == ""
    with pytest.raises(IndexError):
        plait.find_nan(lambda x, k: np.log(x)[k], X, 7)


def cube(x):
    return x**3


@plait.derivative(of=cube)
def _(x):
    return cube(x), lambda g: g * np.where(x > 2, 2.9, 3.0) * x**2


def stepping(x):
    for _ in range(4):
        y = 1e6 * np.sin(x)
        z = cube(x)
        x = x + 0.5 + 1e-7 * y + 1e-2 * z
    return np.sum(x**2)


def detached(x):
    y = np.exp(x)
    z = y * plait.stop_gradient(y)
    return np.cos(z)


@pytest.mark.parametrize(("function", "text"), [(stepping, "z = cube(x)"), (detached, "z = y * plait")])
def test_check_grad_names_the_first_line_that_is_off(function, text):
    with pytest.raises(AssertionError, match="first off at") as caught:
        plait.check_grad(function, np.array([0.5, 1.0]))
    assert text in str(caught.value)


def test_check_grad_at_any_scale():
    x = np.array([3.0, 4.0])
    assert plait.check_grad(np.log, x * 1e-7)
    for point, factor in ((x * 1e9, 1.0), (x, 1e-20)):
        with pytest.raises(AssertionError, match="first off at"):
            plait.check_grad(lambda x, factor: factor * cube(x), point, factor, wrt=0)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: np.log(x - 2), "find_nan"),
        (lambda x: np.sqrt(x - 1), "beside"),
        (lambda x: x * np.random.rand(), "each time"),
    ],
)
def test_check_grad_does_not_blame_a_derivative_that_it_cannot_measure(function, reason):
    with pytest.raises(AssertionError, match=f"cannot check.*{reason}"):
        plait.check_grad(function, np.ones(2))
