"""What the machine can do at best, and how near Plait comes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .case import Measurement, Run
from .measure import best_seconds
from .report import Column, column, grid, prose, ratio

# The `number` of each of its rows is a rate: bytes or operations a second.
MACHINE = Run("machine")
COPY_THREADS = 2
MATMUL_SIZE = 2048
# Short copies are repeated up to this many bytes, so that waking a thread does not count.
LEAST_BYTES_PER_WAKE = 200_000_000


def measure(cases, names):
    """A copy for each row that memory bounds, and a product for each dtype. Copies precede BLAS's threads."""
    bound = {name: cases[name].limit for name in names if cases[name].limit}
    rates = {name: _copy_rate(limit.amount) for name, limit in bound.items() if limit.kind == "copy"}
    rates |= {dtype: _matmul_rate(dtype) for dtype in {limit.kind for limit in bound.values()} - {"copy"}}
    return {name: Measurement(number=rate) for name, rate in rates.items()}


def rates(results):
    """Shown in billions."""
    return column(results, MACHINE, "number")._replace(show=lambda rate: f"{rate / 1e9:.0f}")


def section(cases, results, plait):
    """`plait` is the column of Plait's times."""
    measured = rates(results)

    def shares(is_copy):
        least_seconds = {
            name: case.limit.amount / rate
            for name, case in cases.items()
            if case.limit and (case.limit.kind == "copy") == is_copy
            if (rate := measured.values.get(name if is_copy else case.limit.kind))
        }
        found = ratio(Column("", least_seconds, str), plait)._replace(show="{:.0%}".format)
        return found.listed(reversed(found.ranked()))

    copies = measured.among(cases).span()
    yield prose(
        f"A copy on {COPY_THREADS} threads moves {copies} GB/s, depending on its size.",
        *(f"NumPy's BLAS makes {measured.at(x)} GFLOP/s in {x}." for x in ("float32", "float64")),
    )
    yield grid(
        ["Bound by", "Plait's share of that limit"],
        [["Memory", shares(is_copy=True)], ["Products", shares(is_copy=False)]],
        align="left",
    )


def _copy_rate(bytes_moved):
    """A copy as large as the row meets the same level of cache."""
    source = np.ones((COPY_THREADS, int(bytes_moved) // (2 * COPY_THREADS)), np.uint8)
    target = source.copy()
    repeats = max(1, LEAST_BYTES_PER_WAKE // int(bytes_moved))

    def copy_part(part):
        for _ in range(repeats):
            np.copyto(target[part], source[part])  # It releases the GIL.

    with ThreadPoolExecutor(COPY_THREADS) as pool:

        def copy():
            list(pool.map(copy_part, range(COPY_THREADS)))

        copy()  # Starts the threads, so that they can be spread over the cores.
        return repeats * 2 * source.nbytes / best_seconds(copy, 0.15)


def read_rate(nbytes):
    """Bytes a second, of a pass that writes nothing."""
    parts = np.ones((COPY_THREADS, nbytes // 8 // COPY_THREADS), np.int64)
    with ThreadPoolExecutor(COPY_THREADS) as pool:
        return parts.nbytes / best_seconds(lambda: list(pool.map(np.max, parts)), 0.3)


def _matmul_rate(dtype):
    a, b, out = np.random.default_rng(0).random((3, MATMUL_SIZE, MATMUL_SIZE), dtype)
    return 2 * MATMUL_SIZE**3 / best_seconds(lambda: np.matmul(a, b, out=out))
