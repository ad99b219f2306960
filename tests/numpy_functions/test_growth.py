"""The work of compiling grows in proportion to the number of views that are composed."""

import numpy as np
import pytest
from oracle import check

import plait
from plait.ir import sizes

STEPS = {
    "dealing": lambda x, k: np.concatenate([x[1::3], x[::3], x[2::3]]) + 1,
    "transposing": lambda x, k: x.reshape((3, 8, 5, 4)[k % 4], -1).T.ravel(),
    "transposing with arithmetic": lambda x, k: (x.reshape(-1, (3, 8, 5, 4)[k % 4]) + 1).T.reshape(-1),
    "rolling rows": lambda x, k: np.roll(x.reshape(-1, 2), k + 1, 0).reshape(-1) + 1,
    "reading flat": lambda x, k: x.reshape((3, 8, 5, 4)[k % 4], -1).T.flat[:],
}


def polynomials_made(function, arguments, monkeypatch):
    count, create = 0, sizes.Poly.__init__

    def counted(self, terms):
        nonlocal count
        count += 1
        create(self, terms)

    with monkeypatch.context() as patch:
        patch.setattr(sizes.Poly, "__init__", counted)
        plait.explain(function, *arguments)
    return count


@pytest.mark.parametrize("is_fixed", [True, False], ids=["fixed", "run-time"])
@pytest.mark.parametrize("name", STEPS)
def test_twice_the_steps_are_about_twice_the_work(name, is_fixed, monkeypatch):
    step, x = STEPS[name], np.arange(120.0)

    def repeated(x, steps):
        x = x if is_fixed else x[x >= 0]
        for k, _ in enumerate(steps):
            x = step(x, k)
        return x

    few, many = (polynomials_made(repeated, (x, (None,) * n), monkeypatch) for n in (6, 12))
    assert many < 3 * few
    check(repeated, x, (None,) * 6, rtol=1e-14)
