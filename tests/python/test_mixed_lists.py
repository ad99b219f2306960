"""Arrays that are made of numbers whose types depend on the data have NumPy's dtype, values and errors."""

import itertools

import numpy as np
import pytest
from oracle import check

import plait

pytestmark = pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
MIXED = np.array([1.5, -2.5, 200.0, 3.0])
BALLAST = np.full(30_000, 0.5)
ITEMS = {
    "float32 or int": lambda v: np.float32(v) if v > 0 else 0,
    "uint8 or int": lambda v: np.uint8(v) if v > 0 else 100,
    "bool or int": lambda v: v > 2 if v > 0 else 0,
    "int or float": lambda v: int(v) if v > 0 else 0.5,
}
LISTS = {
    "short": lambda x, item: [item(v) for v in x],
    "growing": lambda x, item: [item(v) for v in x if v < 900],
}


@pytest.mark.parametrize("item", ITEMS.values(), ids=ITEMS)
@pytest.mark.parametrize("listed", LISTS.values(), ids=LISTS)
def test_the_dtype_is_that_of_the_items_present(listed, item):
    def doubled(x):
        items = listed(x, item)
        return np.array(items) * 2, np.stack(items), np.array([items, items]), np.square(BALLAST).max()

    check(doubled, MIXED)
    compiled = plait.jit(doubled)
    for x in (MIXED, np.abs(MIXED), -np.abs(MIXED)):
        check(doubled, x, compiled=compiled)


def test_a_list_of_only_bools_is_a_mask():
    def masked(x):
        return x[[v > 2 if v > 0 else 0 for v in x]], np.square(BALLAST).max()

    check(masked, np.abs(MIXED), compiled=plait.jit(masked))
    with pytest.raises(plait.CompileError, match="dtype"):
        plait.grad(lambda x: masked(x)[0].sum())(np.abs(MIXED))


@pytest.mark.parametrize(
    ("item", "dtype", "error"),
    [
        (int, np.uint8, OverflowError),
        (lambda v: v if v > 0 else np.nan, int, ValueError),
        (lambda v: v if v > 0 else 1j, float, TypeError),
        (lambda v: v if v > 0 else 2**53 + 1, np.int64, None),
    ],
)
def test_each_item_is_converted_as_its_type_is(item, dtype, error):
    def converted(x):
        return np.array([item(v) for v in x if v < 900], dtype)

    check(converted, MIXED, raises=error)


def test_an_empty_list_has_one_axis_even_after_a_large_write():
    def pairs(x, state):
        state += 1
        return np.array([(v, 2 * v) for v in x if v > 900], float), np.array(
            [k for k in range(4) if x[k] > 900]
        )

    check(pairs, MIXED, BALLAST, compiled=plait.jit(pairs))


def test_a_bool_is_no_position():
    def picked(x):
        return x[x[0] > 1 if x[1] < 0 else np.int8(1)]

    check(picked, MIXED)


def test_pythons_complex_numbers_stay_so():
    def total(x):
        items = [v if v > 0 else 1j for v in x if v < 900]
        return 2j + items[1]

    check(total, -np.abs(MIXED))


def test_an_empty_list_inside_another_is_of_floats():
    def rows(x):
        row = [int(v) for v in x if v > 900]
        return np.array([row, row]), np.square(BALLAST).max()

    check(rows, MIXED, compiled=plait.jit(rows))


def test_running_totals_keep_their_types():
    def totals(x):
        return list(itertools.accumulate([int(v) if v > 0 else 0.5 for v in x]))

    check(totals, MIXED)
