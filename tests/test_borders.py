"""Arrays that are an interior and narrow borders are read from their pieces."""

import numpy as np
import pytest
from oracle import check

import plait


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def neighbours(p):
    return p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] - p[:-2, 1:-1]


def interior_only(u):
    change = np.zeros_like(u)
    change[1:-1, 1:-1] = neighbours(u)
    change[0, -1] = 7
    return u + change


FUSED = {
    "roll": (1, lambda x: np.roll(x, 3) - np.roll(x, -8) * x),
    "roll of two axes": (2, lambda a: np.roll(a, (1, -2), (0, 1)) + np.roll(a, 1, 1)[0]),
    "roll of three axes": (3, lambda c: np.roll(c, 1, 2) + np.roll(c, -1, 0)),
    "constant": (2, lambda a: neighbours(np.pad(a, 1, constant_values=((1, 2), (3, 4))))),
    "edge": (2, lambda a: neighbours(np.pad(a, ((1, 0), (2, 3)), "edge"))),
    "wrap": (2, lambda a: neighbours(np.pad(a, 2, "wrap"))),
    "reflect": (1, lambda x: np.diff(np.pad(x, (2, 8), "reflect"))),
    "concatenate": (1, lambda x: np.concatenate([[0.5], x[2:], x[:1]]) * x),
    "diff": (2, lambda a: np.diff(a, prepend=0, append=a[:, :1])),
    "gradient": (1, lambda x: np.gradient(x, edge_order=2) * x),
    "largest": (2, lambda a: (np.roll(a, 1, 1) - a).max()),
    "interior": (2, interior_only),
}
SHAPES = {1: [(2100,), (2105,), (9,)], 2: [(40, 60), (41, 62), (9, 9)], 3: [(8, 9, 40), (9, 10, 41)]}


def buffers(function, *arguments):
    return plait.explain(function, *arguments).stage("borders").count("= buffer")


@pytest.mark.parametrize("name", FUSED)
def test_no_copy_is_made(name):
    (rank, function), compiled = FUSED[name], None
    assert buffers(function, floats(*SHAPES[rank][0])) == 0
    for shape in SHAPES[rank]:
        compiled = check(function, floats(*shape), compiled=compiled)


def written_after_reading(x):
    rolled = np.roll(x, 1)
    total = rolled + x
    rolled[0] = 5
    return total + rolled


KEPT = {
    "returned": lambda x: np.roll(x, 1),
    "far": lambda x: np.roll(x, 9) + x,
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(np.pad(x, 2), 5).max(axis=1),
    "strided": lambda x: (np.pad(x, 1) * 2)[::2],
    "maybe empty": lambda x: np.pad(x[x > 9], 1) * 2,
    "nested": lambda x: np.gradient(np.gradient(x)) * x,
    "written after reading": written_after_reading,
}


@pytest.mark.parametrize("name", KEPT)
def test_a_copy_is_kept_where_the_edges_would_be_lost(name):
    assert buffers(KEPT[name], floats(2100)) > 0
    check(KEPT[name], floats(2100))


def test_the_source_may_be_overwritten():
    def step(u, v):
        for _ in range(u.shape[0] // 700):
            before = np.roll(u, 1)
            u += np.roll(u, -1) - before
            v[:] = before * u

    check(step, floats(2100), floats(2100))


def test_derivatives():
    x = floats(2100)
    slope = plait.grad(lambda x: (np.roll(x, 1) * np.pad(x, (0, 1))[1:]).sum())(x)
    following = np.r_[x[1:], 0]
    np.testing.assert_allclose(slope, np.roll(following, -1) + np.r_[0, np.roll(x, 1)[:-1]], rtol=1e-14)
