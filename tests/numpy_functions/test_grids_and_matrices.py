import numpy as np
from natively import agree, agree_at_sizes, floats, ints, rejected


def test_linspace():
    def f(start, stop, n):
        return (
            np.linspace(start, stop, n),
            np.linspace(start, stop, n, endpoint=False, retstep=True),
            np.linspace(np.float32(start), stop, n),
            np.linspace(-7, 9, n, dtype=int),
        )

    agree(
        f,
        (0.1, 2.7, 9),
        (-3.0, 1e3, 33),
        (0.0, 5e-324, 7),
        (2.0, 2.0, 3),
        *[(1.0, 2.0, n) for n in (1, 0, -1)],
    )


def test_linspace_between_arrays():
    def f(v, n):
        return np.linspace(v, 3, n, axis=-1), np.linspace(0, v[:, None] * v, n), np.linspace(1j, v, n)

    agree_at_sizes(f, lambda n: (floats(3), n), rtol=1e-15)
    agree(lambda n: (np.logspace(-2, 3, n), np.logspace(0, 4, n, base=2)), (6,), rtol=1e-15)


def test_filled_and_counted_arrays():
    def f(a, n):
        filled = (
            np.zeros((n, 2), int),
            np.ones(n),
            np.full((2, n), 1.5),
            np.full_like(a, 3),
            np.zeros_like(a.T),
        )
        counted = np.arange(n), np.arange(n, -3, -2), np.arange(0.5, n, 0.3), np.arange(n, dtype=np.float32)
        return filled, counted, np.array([[n, 1.5], [2, a.size]]), np.array([a, a]), np.asarray(a)

    agree_at_sizes(f, lambda n: (floats(n, 2), n))


def test_mgrid_and_ogrid():
    def f(n, x):
        dense = np.mgrid[:n, 1:8:3], np.mgrid[-1 : x : n * 1j, 0:1:0.3], np.mgrid[2:n], np.mgrid[0:x:4j]
        return dense, np.ogrid[:n, 5:0:-2], np.ogrid[0:x:3j, :n]

    agree_at_sizes(f, lambda n: (n, 2.3))


def test_coordinate_arrays():
    def f(x, y):
        n = len(x)
        meshes = np.meshgrid(x, y), np.meshgrid(x, y, x, indexing="ij"), np.meshgrid(x, y, sparse=True)
        made = np.fromfunction(lambda i, j, k: (i * j + k) % n, (n, 3), k=2)
        return meshes, np.indices((n, 2)), np.indices((2, n), float, True), made, np.ix_(y, x > 0, [0, 1])

    agree_at_sizes(f, lambda n: (floats(n), ints(3)))


def test_flat_and_multiple_indices():
    def f(k, n):
        rows = np.unravel_index(k, (n, 4, 3))
        return (
            rows,
            np.unravel_index(k.sum() % 12, (3, 4), order="F"),
            np.ravel_multi_index(rows, (n, 4, 3), order="F"),
            np.ravel_multi_index((k - 5, k), (3, n), mode=("wrap", "clip")),
        )

    agree(f, *[(ints(count, high=24), n) for count, n in [(5, 2), (9, 3), (9, 1), (0, 4)]])


def test_diagonal_and_triangular_matrices():
    def f(a, v, k):
        n = len(v)
        made = np.eye(n), np.eye(n, 3, k, int), np.identity(n, bool), np.tri(n, 4, k)
        diagonals = np.diag(v), np.diag(v, k), np.diag(v, -2), np.diag(a, k), np.diagflat(a)
        return made, diagonals, np.tril(a, k), np.triu(a[None] > 0), np.triu(v, k)

    agree(f, *[(floats(n, 3), floats(n), k) for n, k in [(4, 1), (5, -2), (1, 0), (0, 2), (2, 9)]])


def test_positions_of_triangles():
    def f(a, k):
        n = len(a)
        return np.triu_indices(n, k), np.tril_indices(n, k, 3), a[np.triu_indices_from(a)], np.diag_indices(n)

    agree(f, *[(floats(n, n), k) for n, k in [(4, 1), (5, -2), (1, 0), (0, 2)]])


test_bad_arguments = rejected(
    lambda a: np.linspace(0, 1, 2.5),
    lambda a: np.eye(-1),
    lambda a: np.diag(a[None]),
    lambda a: np.diag_indices_from(a),
    lambda a: np.meshgrid(a, indexing="yx"),
    lambda a: np.ix_(a),
    lambda a: np.mgrid[0:3:0, :2],
    lambda a: np.unravel_index(a - 20, (3, 4)),
    lambda a: np.ravel_multi_index((a, a), (2, 2)),
    arguments=[ints(3, 4)],
)
