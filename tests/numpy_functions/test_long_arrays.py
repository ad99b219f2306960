"""The forms that functions take only for long arrays."""

import numpy as np
import pytest
from natively import agree, agree_at_sizes, floats, ints
from oracle import check, interpreted

import plait


def masks(n):
    draws = np.random.default_rng(n).random(n)
    return [draws < share for share in (0.5, 0, 0.01, 0.99, 1)] + [np.arange(n) // 50 % 2 == 0]


def test_masks_of_every_density():
    def select(x, mask):
        return x[mask], np.flatnonzero(mask), np.compress(mask, x), x[np.nonzero(mask)]

    agree(select, *((floats(n), mask) for n in (320, 319, 321, 64, 9, 1, 0) for mask in masks(n)))
    mask = masks(300)[0]
    check(select, floats(300), mask, compiled=interpreted(select))


def test_masks_of_several_axes():
    def select(a):
        return a[a.T > 0.5], np.nonzero(a[::2, ::-1] > a[0]), a[a[:, 0] < 0]

    agree_at_sizes(select, lambda n: (floats(n, n),), (30, 17, 16))


def test_selected_elements_are_copied_without_their_positions():
    def select(z, mask):
        chosen = z[1, ::-1][mask]
        z[1, mask] = chosen + 1
        return chosen, z.real[0, mask]

    z, mask = floats(2, 300) * 1j, masks(300)[0]
    agree(select, (z, mask))
    temporaries = plait.explain(lambda x, m: x[m], floats(300), mask).temporaries
    assert np.int64 not in [x.dtype for x in temporaries]


def test_positions_of_a_longer_mask_are_checked():
    check(lambda x, mask: x[np.flatnonzero(mask)], floats(299), masks(300)[4], raises=IndexError)


def test_a_mask_is_walked_by_words():
    assert "bitwise_count" in plait.explain(lambda m: np.flatnonzero(m), masks(300)[0]).stage("fuse")


def test_repeat_by_counts():
    def repeat(a, counts):
        return np.repeat(a[:, 0], counts), np.repeat(a, counts, 0), np.repeat(a.T, counts, 1)

    agree(repeat, *((floats(n, 3), ints(n, high=high)) for n in (40, 9, 1, 0) for high in (3, 1, 30)))
    slope = plait.grad(lambda x, counts: np.repeat(x, counts).sum())
    np.testing.assert_array_equal(slope(floats(9), ints(9)), ints(9))


@pytest.mark.parametrize("items", [20, 700], ids=["runs", "walk"])
def test_searches_of_sorted_and_unsorted_keys(items):
    def search(keys, table):
        heights = np.where(table == table[5], np.inf, table * table)
        ranks = np.searchsorted(table, keys), np.searchsorted(table, keys, "right")
        return ranks, np.interp(keys, table[:-1], heights[:-1], left=-3.0)

    def calls(n, m):
        keys, table = np.sort(floats(n).round(1) * 2), np.sort(floats(m).round(1))
        extreme = np.r_[-np.inf, keys[3:], np.inf, np.nan]
        ends_with_nan = np.r_[table[:-1], np.nan]
        return [(keys, table), (keys[::-1].copy(), table), (extreme, table), (extreme, ends_with_nan)]

    agree(search, *calls(1100, items), *calls(1200, items + 1), *calls(9, 50), rtol=1e-15)
    assert "if " in plait.explain(search, *calls(1100, items)[0]).stage("fuse")


def test_sorted_keys_under_transformations():
    keys, table = np.sort(floats(2, 1100)), np.sort(floats(20))
    lines = plait.vmap(lambda row: np.interp(row, table, table * table))(keys)
    np.testing.assert_allclose(lines, np.interp(keys, table, table * table), rtol=1e-14)
    slope = plait.grad(lambda x: np.interp(x, table, 3 * table).sum())(keys[0])
    np.testing.assert_allclose(slope, 3.0 * ((keys[0] > table[0]) & (keys[0] < table[-1])))


@pytest.mark.parametrize("shape", [(8300,), (2800, 3), (17, 600)])
def test_first_extreme_of_a_long_array(shape):
    def calls(shape):
        for places in ([0], [-1], [-600, -2], [511, 512], [512, 4000]):
            for value in (9, -9, np.nan):
                x = floats(*shape)
                x.flat[places] = value
                yield (x,)
        yield (np.full(shape, -np.inf),)

    other_shapes = [(n, *shape[1:]) for n in (shape[0] + 1, 9)]
    others = [(floats(*x),) for x in other_shapes]
    agree(lambda x: (x.argmax(), np.argmin(x, keepdims=True)), *calls(shape), *others, *calls(shape))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_histogram_of_points_on_its_edges(dtype):
    def calls():
        for low, high, bins in ((0, 1, 10), (-7, 1000, 333), (1e5, 1e5 + 9, 70), (0.1, 0.7, 1)):
            edges = np.linspace(low, high, bins + 1).astype(dtype)
            yield np.r_[edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)].astype(dtype), bins
            yield edges, bins

    agree(lambda x, bins: (np.histogram(x, bins), np.histogram(x, bins, (0.1, 0.7))), *calls())


def test_logaddexp_of_a_whole_axis():
    def total(a):
        return np.logaddexp.reduce(a), np.logaddexp.reduce(a, 1, keepdims=True), np.logaddexp.reduce(a, None)

    edges = np.array([[0, -50, -60], [-np.inf] * 3, [np.inf, 1, np.inf], [np.nan, 1, 2], [800, 800, -800]])
    agree(total, (floats(30, 3),), (edges,), (floats(0, 3),), rtol=1e-14)
