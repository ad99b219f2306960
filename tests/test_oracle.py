"""The oracle must notice a wrong element, however small it is beside the others."""

import numpy as np
import pytest
from oracle import assert_same, check


def altered(function, change):
    return lambda *args: function(*args) + change


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize(
    ("right", "wrong"), [(1e-9, 2e-9), (1e-9, 0), (1e-9, -1e-9), (0, 1e-20), (1, np.nan)]
)
def test_wrong_small_element_is_rejected(dtype, right, wrong):
    with pytest.raises(AssertionError, match=r"at \(1,\)"):
        assert_same({"x": [np.array([1e9, wrong], dtype)]}, {"x": [np.array([1e9, right], dtype)]}, rtol=1e-5)


def test_each_element_may_be_off_in_proportion():
    expected = np.array([1e30, -1.0, 1e-30, 0.0, np.inf, np.nan])
    assert_same(expected * (1 + 1e-13), expected, rtol=1e-12)
    with pytest.raises(AssertionError, match="3 of 6"):
        assert_same(expected * (1 + 1e-11), expected, rtol=1e-12)


@pytest.mark.parametrize("wrong", [-np.inf, 1e308, np.nan])
def test_infinity_must_be_matched(wrong):
    with pytest.raises(AssertionError):
        assert_same(wrong, np.inf, rtol=0.1)


def test_signs_of_zeros_count_without_a_tolerance():
    assert_same(-0.0, 0.0, rtol=1e-16)
    with pytest.raises(AssertionError, match="signs"):
        assert_same(-0.0, 0.0)


def test_explicit_floor():
    assert_same(np.array([1, 1e-17]), np.array([1.0, 0]), atol=1e-16)
    with pytest.raises(AssertionError):
        assert_same(np.array([1, 1e-15]), np.array([1.0, 0]), atol=1e-16)


def row_sums(table):
    return table.sum(axis=1)


def test_cancellation_excuses_only_the_element_in_which_it_happens():
    table = np.array([[1e6, 1e6, 1e6], [0.1, 0.2, -0.3], [1e-17, 2e-17, 3e-17]])
    check(row_sums, table, rtol=1e-13, compiled=altered(row_sums, [0, 5e-17, 0]))
    for change in ([0, 0, 5e-17], [0, 1e-11, 0]):
        with pytest.raises(AssertionError, match="1 of 3"):
            check(row_sums, table, rtol=1e-13, compiled=altered(row_sums, change))


def test_cancellation_excuses_nothing_without_a_tolerance():
    with pytest.raises(AssertionError):
        check(row_sums, np.array([[0.1, 0.2, -0.3]]), compiled=altered(row_sums, 5e-17))


def test_jump_at_the_arguments_is_no_excuse():
    with pytest.raises(AssertionError):
        check(np.floor, np.array([3.0, 4.0]), rtol=1e-12, compiled=altered(np.floor, [1e-6, 0]))
