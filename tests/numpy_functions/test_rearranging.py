import numpy as np
import pytest
from natively import agree, agree_at_sizes, complexes, floats, ints, rejected
from numpy.lib.stride_tricks import sliding_window_view

import plait


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
def test_pad(mode):
    def f(a, width):
        return np.pad(a, ((width, 1), (2, 9)), mode), np.pad(a.T, 1, mode), np.pad(a[:, 0], (0, width), mode)

    agree(f, *[(floats(n, 3), width) for n, width in [(4, 2), (3, 11), (1, 3), (0, 1), (2, 0), (2, -1)]])


def test_pad_with_constants():
    def f(a, x):
        return np.pad(a, [[1], [2]], constant_values=x), np.pad(a, (1, 2), constant_values=((1, 2), (3, x)))

    agree(f, (ints(2, 3), 7.5))


@pytest.mark.parametrize("function", [lambda v, n: np.pad(v, n), lambda v, n: np.diag(v, n)])
def test_lengths_that_would_wrap_around_are_rejected(function):
    compiled = plait.jit(function, strict=True)
    for n in (1, 2):
        compiled(floats(3), n)
    with pytest.raises(ValueError):
        compiled(floats(3), 2**63 - 1)


def test_roll():
    def f(a, k):
        return np.roll(a, k), np.roll(a, k, 0), np.roll(a, -1, 1), np.roll(a.T, (k, 2, 1), (0, 1, 0))

    agree(f, *[(floats(n, n + 1), k) for n, k in [(4, 1), (5, -13), (1, 3), (0, 1), (20, 0), (3, 12)]])


def test_tile_and_repeat():
    def f(a, counts, k):
        tiles = np.tile(a, k), np.tile(a, (2, 1, k)), np.tile(1.5, 2)
        return tiles, np.repeat(a, k), a.repeat(2, 1), np.repeat(a, counts, 0), np.repeat(3, [k])

    calls = [(floats(n, 2), ints(n, high=4), k) for n, k in [(4, 2), (6, 3), (1, 0), (0, 1), (2, -1)]]
    agree(f, *calls, (floats(3, 2), ints(2), 1), (floats(3, 2), -ints(3), 1), (floats(3, 2), ints(1), 1))


def test_joining():
    def f(a, v):
        return (
            (np.hstack([a, a]), np.hstack((v, 1, [2, 3])), np.vstack([a.T, v]), np.vstack([v, v], dtype="f")),
            (
                np.dstack([a, a]),
                np.dstack([v, v]),
                np.column_stack([v, a]),
                np.append(a, 3),
                np.append(a, a, 1),
            ),
            (np.concatenate([a, a], None), np.stack([v, v], -1), np.hstack(a.T), np.vstack(a.T)),
            (np.r_[0, v, 1:4, 0:1:3j], np.r_[a, a], np.c_[v, a], np.r_[v.astype("f"), 1.5], np.c_[1, 2]),
        )

    agree_at_sizes(f, lambda n: (floats(n, 2), ints(n)))


def test_joining_lists_of_run_time_length():
    def f(a, n):
        numbers, rows, blocks = [], [], []
        for k in range(n):
            numbers.append(a[0, 0] * k)
            rows.append(a[0] * k)
            blocks.append(a + k)
        joins = np.hstack, np.vstack, np.dstack, np.column_stack, np.stack
        return [join(items) for join in joins for items in (numbers, rows, blocks)], np.concatenate(blocks, 1)

    agree_at_sizes(f, lambda n: (floats(2, 3), n), sizes=(40, 3, 1, 0))


def test_splitting_gives_views():
    def f(a, cut):
        np.split(a, 2)[1][...] = 0
        uneven = np.array_split(a, 3), np.split(a, [1, cut, -1]), np.array_split(a, np.array([1, 2]), -1)
        return uneven, np.hsplit(a, 3), np.vsplit(a, [cut]), np.dsplit(a[None], 1)

    agree_at_sizes(f, lambda n: (floats(n, 3), n // 2), sizes=(4, 8, 0, 2, 3))


@pytest.mark.skipif(not hasattr(np, "unstack"), reason="new in NumPy 2.1")
def test_unstack():
    agree(lambda a: (np.unstack(a, axis=1), np.unstack(a[0])), (floats(2, 3),))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: (np.atleast_1d(a, 2), np.atleast_2d(a[:, 0]), np.atleast_3d(a, a[:, 0], 1.5), a.view()),
        lambda a: (np.fliplr(a), np.flipud(a), [np.rot90(a, k) for k in (0, 1, 2, -1)], a.view(float)),
        lambda a: (np.broadcast_arrays(a, a[:, :1], 2), np.broadcast_shapes(a.shape, (4, 1, 1), 3)),
        lambda a: (sliding_window_view(a, (2, 2)), sliding_window_view(a, 2, -1).sum(-1)),
    ],
)
def test_views(function):
    agree_at_sizes(function, lambda n: (floats(n, 3),))


def test_layout_attributes():
    def f(a, z):
        contiguous = [
            (x.flags.c_contiguous, x.flags["F_CONTIGUOUS"]) for x in (a, a.T, a[::2], a[:1], z.real)
        ]
        return contiguous, a.strides, a.T[::-1].strides, z.imag.strides

    agree(
        f, (floats(4, 3), complexes(3)), (floats(5, 6)[:, ::2], complexes(4)), (floats(3, 7).T, complexes(2))
    )


def test_flat_and_tolist():
    def f(a):
        total = 0.0
        for k, x in enumerate(a.T.flat):
            total += k * float(x)
        return total, a.flat[::3], a.T.flat[-1], a.T.flat[[0, 1]], a[:, 0].tolist(), a[0, 0].tolist()

    agree_at_sizes(f, lambda n: (floats(n, 2),))
    agree(lambda a: a.tolist(), (ints(2, 3),))


@pytest.mark.parametrize("function", [lambda a: a.flat, lambda a: a.flags])
def test_stand_ins_are_never_taken_at_face_value(function):
    with pytest.raises(plait.CompileError):
        plait.jit(function, strict=True)(floats(2, 3))


def test_apply_along_axis():
    def f(a):
        grown = np.apply_along_axis(lambda v, k: np.outer(v, v[:2]) * k, 1, a, 2)
        return grown, np.apply_along_axis(np.max, 0, a)

    agree_at_sizes(f, lambda n: (floats(n, 3, 2),), sizes=(2, 3, 0))


test_bad_arguments = rejected(
    lambda a: np.pad(a, 1.5),
    lambda a: np.pad(a.astype(np.int8), 1, constant_values=300),
    lambda a: np.pad(a, (1, 2, 3)),
    lambda a: np.roll(a, 1, 2),
    lambda a: np.roll(a, (1, 2, 3), (0, 1)),
    lambda a: np.hstack([a, a.T]),
    lambda a: np.vstack([]),
    lambda a: np.split(a, 2),
    lambda a: np.array_split(a, 0),
    lambda a: np.dsplit(a, 2),
    lambda a: np.fliplr(a[0]),
    lambda a: np.rot90(a, axes=(0, -2)),
    lambda a: np.broadcast_arrays(a, a.T),
    lambda a: sliding_window_view(a, 2),
    lambda a: sliding_window_view(a, (2, 2)).fill(0),
    arguments=[floats(3, 4)],
)
