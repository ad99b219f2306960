"""Characters and slices of strings, at positions that are known only at run time."""

from collections import Counter

import numpy as np
import pytest
from oracle import check

import plait

PAIRS = {"A": "T", "T": "A", "C": "G", "G": "C"}


def bases(seed, count):
    return "".join(np.random.default_rng(seed).choice(list("ACGT"), count))


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), int)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            table[i, j] = min(
                table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            )
    return table[-1, -1]


def test_strings_that_are_indexed_become_variables():
    compiled = plait.jit(edit_distance, strict=True)
    for seed in range(9):
        check(
            edit_distance,
            bases(seed, 40 + seed),
            bases(seed + 9, seed) + "é\U0001f9ec"[:seed],
            compiled=compiled,
        )
    assert compiled.cache_info().compiles <= 3


def words(genome, k):
    counts = Counter()
    counts["ACG"] += 100
    for start in range(len(genome) + 2):
        counts[genome[start : start + k]] += 1
    return dict(counts), counts.most_common(2)


def composition(genome, k):
    strong, last, total = 0, "", 0
    for base in genome:
        strong += base in "GC" and base != last and base not in ("T", 7)
        total += ord(base) * (PAIRS[base] == "A") + {"A": 1.5, "C": 2.5}.get(base, 0.0)
        last = base
    return strong, total, last, genome[-k], [genome[j : j + k] for j in range(0, len(genome), 7)]


def searching(genome, k):
    found = [j for j in range(len(genome)) if genome[j : j + k] == genome[:k] or genome[j:] == "A"]
    j = found[-1]
    return (
        found,
        genome[j : j + k].lower(),
        genome[j : j + k] in genome[1:],
        f"<{genome[j]}>" + genome[j],
        "G" in genome[j:],
    )


@pytest.mark.parametrize("function", [words, composition, searching])
def test_agrees_with_python(function):
    compiled = plait.jit(function, strict=True)
    for genome, k in [(bases(0, 60), 3), (bases(1, 90), 2), (bases(2, 50) + "N", 3), ("AC", 5)]:
        check(function, genome, k, compiled=compiled, raises=...)


def test_a_character_that_must_be_known_is_unrolled():
    def parts(z):
        return sum(np.ones(2, "fd"[k]).itemsize * getattr(z, ("real", "imag")[k]) for k in range(2))

    check(parts, np.array([1 + 2j]))


def test_an_array_is_made_of_names():
    def group_means(x, groups):
        labels = np.asarray(groups)
        return [x[labels == name].mean() for name in np.unique(labels)], labels

    check(group_means, np.arange(5.0), ["b", "a", "b", "c", "a"])
