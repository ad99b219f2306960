import numpy as np
from natively import agree, agree_at_sizes, floats, ints, rejected


def test_take():
    def f(a, k):
        bounded = np.take(a, k * 3 - 9, 0, mode="wrap"), a.take(k * 3 - 9, mode="clip")
        return np.take(a, k), a.take(k[:, None] - 2, 1), np.take(a, 1, -1), np.take(a, -1), bounded

    calls = [(floats(n, 4), ints(n + 1, high=6)) for n in (5, 7, 2, 1, 0)]
    agree(f, *calls, (floats(3, 4), ints(0)), (floats(3, 4), ints(3) + 12))


def test_along_an_axis():
    def f(a, k):
        taken = (
            np.take_along_axis(a, k, 1),
            np.take_along_axis(a, k[:1], -1),
            np.take_along_axis(a, k[:, 0], None),
        )
        np.put_along_axis(a, k, -taken[0], 1)
        return taken

    agree(f, *[(floats(n, 4), ints(n, 2, high=4)) for n in (5, 7, 1, 0)], (floats(2, 4), ints(2, 2) + 4))


def test_compaction():
    def f(a):
        found = np.flatnonzero(a > 0), np.argwhere(a > 0), np.argwhere(a.sum() > 0)
        return found, np.compress(a[:, 0] > 0, a, 0), a.compress([0, 1], 1), np.extract(a < 0, a.T)

    agree_at_sizes(f, lambda n: (floats(n, 3),))


def test_masked_writes():
    def f(a, values):
        b, c, d, e, g = a.copy(), a.copy(), a.T.copy(), a.copy(), a.copy()
        np.copyto(b, np.arange(3), where=a > 0)
        np.copyto(a[::-1], a)
        np.putmask(c, a > 0, values)
        np.putmask(d, a > 0, 2)
        np.fill_diagonal(e, values)
        np.fill_diagonal(g.T, 7)
        np.place(a.T, a < 0, values)
        return b, c, d, e, g

    agree(f, *[(floats(n, 3), ints(m)) for n, m in [(5, 2), (7, 30), (1, 1), (0, 0), (4, 0)]])


test_bad_arguments = rejected(
    lambda a: np.take(a, 12),
    lambda a: np.take(a[:0], [0], mode="clip"),
    lambda a: np.take_along_axis(a, a, 0),
    lambda a: np.take_along_axis(a, a[0].astype(int), 0),
    lambda a: np.compress([0, 0, 0, 1], a, 0),
    lambda a: np.copyto(a, 1j),
    lambda a: np.copyto(a, a.T),
    lambda a: np.copyto(np.broadcast_to(a, a.shape), 1),
    lambda a: np.putmask(a, a[0] > 0, 1),
    lambda a: np.putmask(a, a > 0, a * 1j),
    lambda a: np.fill_diagonal(a[0], 1),
    arguments=[floats(3, 4)],
)
