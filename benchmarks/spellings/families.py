"""The spellings of a family do the same arithmetic, and permit the same changes to its order."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Family(NamedTuple):
    arguments: Callable[[int], tuple]
    size: int
    spellings: list[Callable]

    def large_arguments(self):
        return self.arguments(self.size)


def _uniform(*shape):
    return np.random.default_rng(shape).random(shape)


def relax_in_place(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def relax_from_a_copy(u, steps):
    for _ in range(steps):
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
    return u


def relax_into_a_copy(u, steps):
    for _ in range(steps):
        new = u.copy()
        new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u = new
    return u


def relax_and_swap(u, steps):
    new = u.copy()
    for _ in range(steps):
        new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u, new = new, u
    return u


def relax_by_element(u, steps):
    new = u.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                new[i, j] = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1])
        u, new = new, u
    return u


def relax_rolled(u, steps):
    for _ in range(steps):
        u = 0.25 * (np.roll(u, -1, 0) + np.roll(u, 1, 0) + np.roll(u, -1, 1) + np.roll(u, 1, 1))
    return u


def relax_padded(u, steps):
    for _ in range(steps):
        wide = np.pad(u, 1, mode="edge")
        u = 0.25 * (wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2])
    return u


def relax_modulo(u, steps):
    n, m = u.shape
    for _ in range(steps):
        new = np.empty_like(u)
        for i in range(n):
            for j in range(m):
                new[i, j] = 0.25 * (u[(i + 1) % n, j] + u[i - 1, j] + u[i, (j + 1) % m] + u[i, j - 1])
        u = new
    return u


def product_by_operator(a, b):
    return a @ b


def product_broadcast(a, b):
    return (a[:, :, None] * b).sum(1)


def product_by_rows(a, b):
    return np.array([row @ b for row in a])


def product_by_sums(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            c[i, j] = np.sum(a[i] * b[:, j])
    return c


def ordered_product_by_dots(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(len(b)):
                c[i, j] += a[i, k] * b[k, j]
    return c


def ordered_product_by_rows(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def ordered_product_by_outers(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for k in range(len(b)):
        c += np.outer(a[:, k], b[k])
    return c


def piecewise_where(x):
    return np.where(x > 0.5, np.sqrt(x) * np.exp(-x), np.sin(x))


def piecewise_masked(x):
    y, high = np.sin(x), x > 0.5
    y[high] = np.sqrt(x[high]) * np.exp(-x[high])
    return y


def piecewise_for(x):
    y = np.empty_like(x)
    for i in range(len(x)):
        if x[i] > 0.5:
            y[i] = math.sqrt(x[i]) * math.exp(-x[i])
        else:
            y[i] = math.sin(x[i])
    return y


def piecewise_while(x):
    y, i = np.zeros(len(x)), 0
    while i < len(x):
        y[i] = np.sqrt(x[i]) * np.exp(-x[i]) if x[i] > 0.5 else np.sin(x[i])
        i += 1
    return y


def piecewise_comprehension(x):
    return np.array([math.sqrt(v) * math.exp(-v) if v > 0.5 else math.sin(v) for v in x])


def piecewise_appended(x):
    y = []
    for v in x:
        y.append(np.sqrt(v) * np.exp(-v) if v > 0.5 else np.sin(v))
    return np.array(y)


def close_pairs_broadcast(x):
    return (((x[:, None] - x) ** 2).sum(-1) < 0.01).sum()


def close_pairs_by_rows(x):
    count = 0
    for point in x:
        count += np.count_nonzero(((x - point) ** 2).sum(1) < 0.01)
    return count


def close_pairs_by_vectors(x):
    count = 0
    for i in range(len(x)):
        for j in range(len(x)):
            gap = x[i] - x[j]
            if gap @ gap < 0.01:
                count += 1
    return count


def close_pairs_by_scalars(x):
    count = 0
    for i in range(len(x)):
        for j in range(len(x)):
            square = 0.0
            for k in range(3):
                square += (x[i, k] - x[j, k]) ** 2
            if square < 0.01:
                count += 1
    return count


def forces_broadcast(x):
    gaps = x[:, None] - x
    return (gaps / ((gaps**2).sum(-1) + 0.01)[..., None] ** 1.5).sum(1)


def forces_by_rows(x):
    forces = np.zeros_like(x)
    for i in range(len(x)):
        gaps = x[i] - x
        forces[i] = (gaps / ((gaps * gaps).sum(1) + 0.01)[:, None] ** 1.5).sum(0)
    return forces


def forces_by_pairs(x):
    forces = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(len(x)):
            gap = x[i] - x[j]
            forces[i] += gap / (np.dot(gap, gap) + 0.01) ** 1.5
    return forces


def groups_by_bincount(values, labels):
    return np.bincount(labels, values, 200)


def groups_by_masks(values, labels):
    return np.array([values[labels == k].sum() for k in range(200)])


def groups_by_element(values, labels):
    totals = np.zeros(200)
    for i in range(len(values)):
        totals[labels[i]] += values[i]
    return totals


def groups_by_add_at(values, labels):
    totals = np.zeros(200)
    np.add.at(totals, labels, values)
    return totals


def transpose_by_copy(a):
    return a.T.copy()


def transpose_by_element(a):
    b = np.empty_like(a)
    for i in range(len(a)):
        for j in range(len(a)):
            b[j, i] = a[i, j]
    return b


def columns_by_axis(a):
    return a.sum(0)


def columns_by_ones(a):
    return np.ones(len(a)) @ a


def columns_by_rows(a):
    totals = np.zeros(a.shape[1])
    for row in a:
        totals += row
    return totals


def columns_in_turn(a):
    return np.array([a[:, j].sum() for j in range(a.shape[1])])


def columns_by_element(a):
    totals = np.zeros(a.shape[1])
    for j in range(a.shape[1]):
        for i in range(len(a)):
            totals[j] += a[i, j]
    return totals


def filter_by_correlate(x, taps):
    return np.correlate(x, taps)


def filter_by_slices(x, taps):
    y = np.zeros(len(x) - len(taps) + 1)
    for k in range(len(taps)):
        y += taps[k] * x[k : k + len(y)]
    return y


def filter_by_dots(x, taps):
    return np.array([x[i : i + len(taps)] @ taps for i in range(len(x) - len(taps) + 1)])


def filter_by_element(x, taps):
    y = np.zeros(len(x) - len(taps) + 1)
    for i in range(len(y)):
        for k in range(len(taps)):
            y[i] += taps[k] * x[i + k]
    return y


def orbits_by_coordinates(states, steps):
    x, y, z = states[:, 0], states[:, 1], states[:, 2]
    for _ in range(steps):
        x, y, z = x + 0.001 * (10 * (y - x)), y + 0.001 * (x * (28 - z) - y), z + 0.001 * (x * y - 2.6 * z)
    return np.stack([x, y, z], 1)


def orbits_stacked(states, steps):
    for _ in range(steps):
        x, y, z = states.T
        states = states + 0.001 * np.stack([10 * (y - x), x * (28 - z) - y, x * y - 2.6 * z], 1)
    return states


def orbits_in_turn(states, steps):
    ends = np.empty_like(states)
    for i in range(len(states)):
        p = states[i]
        for _ in range(steps):
            slope = np.array([10 * (p[1] - p[0]), p[0] * (28 - p[2]) - p[1], p[0] * p[1] - 2.6 * p[2]])
            p = p + 0.001 * slope
        ends[i] = p
    return ends


def _family(prefix, size, arguments):
    return Family(arguments, size, [x for name, x in globals().items() if name.startswith(f"{prefix}_")])


FAMILIES = [
    _family("relax", 1000, lambda n: (_uniform(n, n), 30)),
    _family("product", 400, lambda n: (_uniform(n, n), _uniform(n, n).T.copy())),
    _family("ordered_product", 400, lambda n: (_uniform(n, n), _uniform(n, n).T.copy())),
    _family("piecewise", 500_000, lambda n: (_uniform(n),)),
    _family("close_pairs", 2000, lambda n: (_uniform(n, 3),)),
    _family("forces", 1200, lambda n: (_uniform(n, 3),)),
    _family("groups", 500_000, lambda n: (_uniform(n), (_uniform(n + 1)[1:] * 200).astype(int))),
    _family("transpose", 1500, lambda n: (_uniform(n, n),)),
    _family("columns", 2000, lambda n: (_uniform(n + n // 2, n),)),
    _family("filter", 200_000, lambda n: (_uniform(n + 40), _uniform(41))),
    _family("orbits", 20_000, lambda n: (_uniform(n, 3), 200)),
]
