"""Compiles thousands of functions while large allocations come and go between them.

    python tests/soak.py [--functions N] [--seed S]

Single pages are freed on both sides of each large array, so that small mappings land gigabytes apart. The
arrays are never touched, and take address space only.
"""

import argparse
import mmap
import os
import random
import time

import numpy as np

import plait

LARGE_BYTES, MOST_LARGE, MOST_FUNCTIONS = (2**31, 3 * 2**30, 5 * 2**30), 4, 100


def vector_maths(c):
    return lambda x: np.exp(x * c) + np.tanh(x)


def c_library(c):
    return lambda x: np.cbrt(x + c).sum()


def product(c):
    return lambda x: np.maximum(x.reshape(8, 8) @ x.reshape(8, 8).T, c)


def library_call(c):
    return lambda x: np.cumsum(np.sort(c - x))[::-1] * x


def scalar_loop(c):
    def smooth(x):
        level = 0.0
        for i in range(len(x)):
            level = level * 0.5 + x[i] * c
        return level

    return smooth


KINDS = vector_maths, c_library, product, library_call, scalar_loop


def reserve(size):
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0)


class AddressSpace:
    """Large mappings with single pages between them."""

    def __init__(self, rng):
        self.rng, self.large, self.pages = rng, [], []

    def stir(self):
        rng = self.rng
        if rng.random() < 0.2 or not self.large:
            self.pages += [reserve(mmap.PAGESIZE) for _ in range(300)]  # which fill the holes that there are
            self.large.append(reserve(rng.choice(LARGE_BYTES)))
            self.pages += [reserve(mmap.PAGESIZE) for _ in range(100)]
        if len(self.large) > MOST_LARGE:
            self.large.pop(rng.randrange(len(self.large))).close()
        for _ in range(min(max(3, len(self.pages) - 4000), len(self.pages))):
            self.pages.pop(rng.randrange(len(self.pages))).close()


def soak(count, seed):
    """Gives the number of variants that were compiled."""
    rng, x = random.Random(seed), np.linspace(0, 1, 64)
    space, alive, compiles = AddressSpace(rng), [], 0
    for number in range(count):
        space.stir()
        function = KINDS[number % len(KINDS)](rng.random())
        compiled = plait.jit(function, strict=True)
        alive.append((compiled, function(x)))
        for one, expected in (alive[-1], rng.choice(alive)):
            np.testing.assert_allclose(one(x), expected, rtol=1e-12, atol=1e-13)
        compiles += compiled.cache_info().compiles
        if len(alive) > MOST_FUNCTIONS:
            alive.pop(rng.randrange(len(alive)))
    return compiles


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--functions", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    options, start = parser.parse_args(), time.perf_counter()
    os.environ["PLAIT_CACHE_DIR"] = os.devnull  # so that LLVM compiles every one
    total = soak(options.functions, options.seed)
    print(f"{total} functions compiled and agreed with NumPy in {time.perf_counter() - start:.0f} s")
