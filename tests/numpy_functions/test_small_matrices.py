import numpy as np
import pytest
from natively import floats
from oracle import check

import plait


def solved(a, b):
    return np.linalg.inv(a), np.linalg.solve(a, b), np.linalg.det(a)


@pytest.mark.parametrize(("order", "dtype"), [(1, float), (2, np.float32), (3, float), (4, float)])
def test_stacks_agree_with_lapack(order, dtype):
    compiled = None
    for count in (20, 17) if order == 2 else (20,):
        a, b = floats(count, 2, order, order, dtype=dtype), floats(count, 2, order, 2, dtype=dtype)
        a[::2, :, 0, 0] *= order == 1  # the first pivot must come from another row
        compiled = check(solved, a, b, compiled=compiled, rtol=100 * np.finfo(dtype).eps)


def test_doubtful_matrices_are_left_to_lapack():
    a, b, compiled = floats(40, 3, 3), floats(40, 3, 1), plait.jit(solved, strict=True)
    doubtful = [np.arange(1.0, 10).reshape(3, 3), np.zeros((3, 3)), np.diag([1e20, 1, 1]), np.eye(3) * 1e-300]
    for matrix in (*doubtful, np.full((3, 3), np.nan), np.diag([np.inf, 1, 1])):
        a[3] = matrix
        check(solved, a, b, compiled=compiled, raises=...)


def test_regular_matrices_need_no_call(monkeypatch):
    a, invert = floats(40, 3, 3), plait.jit(lambda a: np.linalg.inv(a), strict=True)
    expected = invert(a)
    monkeypatch.setattr(np.linalg._linalg, "_umath_linalg", None)
    np.testing.assert_array_equal(invert(a), expected)


@pytest.mark.parametrize(
    "shapes", [((40, 3, 2), (40, 3, 2)), ((40, 3, 3), (40, 2, 3)), ((40, 3, 3), (1, 3, 3))]
)
def test_other_shapes_are_left_to_numpy(shapes):
    check(solved, *(floats(*shape) for shape in shapes), raises=..., rtol=1e-13)


def test_a_singular_matrix_can_be_caught():
    def invert(a):
        try:
            return np.linalg.inv(a)
        except np.linalg.LinAlgError:
            return a * 0

    check(invert, np.ones((40, 2, 2)))
