"""What the machine can do at best, and how near Plait comes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np

from .case import Limit
from .measure import best_seconds
from .report import Column, show_seconds, table

COPY_THREADS = 2
MATMUL_SIZE = 2048
# Bytes read and written by a copy that no cache holds.
LARGE_COPY = 512_000_000
# Short copies are repeated up to this many bytes, so that waking a thread does not count.
LEAST_BYTES_PER_WAKE = 200_000_000


def tables(cases, names, plait):
    """Measure the limits. `plait` is the column of Plait's times, if it ran."""
    bound = {
        name: cases[name].limit for name in names if cases[name].limit and plait and name in plait.values
    }
    large_copy = Limit("copy", LARGE_COPY)
    # In a process of its own, as OpenBLAS's idle threads would spin during the next suite.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        rates = process.submit(_measure_rates, {large_copy, *bound.values()}).result()

    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"]
    yield (
        f"### The machine's limits\n\nA copy on {COPY_THREADS} threads reads and writes "
        f"{rates[large_copy] / 1e9:.1f} GB/s in all. NumPy's BLAS ({blas}) multiplies matrices of size "
        f"{MATMUL_SIZE} at {rates['float32'] / 1e9:.0f} GFLOP/s in float32 and "
        f"{rates['float64'] / 1e9:.0f} GFLOP/s in float64."
    )
    for title, unit, is_copy in (
        (
            "Bandwidth-bound rows: the fewest bytes that they must move, against a copy of as many",
            "GB/s",
            True,
        ),
        ("Large products, against BLAS's rate", "GFLOP/s", False),
    ):
        rows = {name: limit for name, limit in bound.items() if (limit.kind == "copy") == is_copy}
        possible = {name: rates[limit if is_copy else limit.kind] for name, limit in rows.items()}
        reached = {name: limit.amount / plait.values[name] for name, limit in rows.items()}
        columns = [
            Column("plait", {name: plait.values[name] for name in rows}, show_seconds),
            Column(f"plait, {unit}", reached, _show_billions),
            Column(f"limit, {unit}", possible, _show_billions),
            Column(
                "share of the limit", {name: reached[name] / possible[name] for name in rows}, "{:.0%}".format
            ),
        ]
        yield table(title, list(rows), columns)


def _show_billions(rate):
    return f"{rate / 1e9:.1f}"


def _measure_rates(limits):
    """Bytes a second for each copy, and operations a second for each dtype. Copies precede BLAS's threads."""
    rates = {limit: _copy_rate(limit.amount) for limit in limits if limit.kind == "copy"}
    return rates | {dtype: _matmul_rate(dtype) for dtype in ("float32", "float64")}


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
