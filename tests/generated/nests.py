"""Random loop nests over slices of matrices, most of whose iterations are nearly independent."""

import contextlib
import linecache
import random
from unittest import mock

import numpy as np
import oracle

import plait
from plait.backends.cpu import tasks
from plait.fusion import accumulate
from plait.graph.canonical import row_products as products
from plait.loops import expressions
from plait.lower import layouts
from plait.nests import passes, sharing, time_loops, vectorise

_EAGER_SETTINGS = {
    expressions: {"PARALLEL_WORK": 20},
    sharing: {"PARALLEL_WORK": 0, "_FEWEST_ITERATIONS": 1},
    vectorise: {"_FEWEST_ITERATIONS": 1, "_BLOCK_ELEMENTS": 4},
    tasks: {"_MOST_CHUNK_WORK": 200},
    layouts: {"_FEWEST_ELEMENTS": 2, "_REPAYING_VISITS": 1, "_OWN_VISITS": 1},
    accumulate: {"_STEPS_IN_CACHE": 4},
    products: {"_BLOCK_ROWS": 4, "_FEWEST_ROWS": 1, "_SHORTEST_SIDE": 1},
    passes: {"_LEAST_BYTES": 64, "_BAND_BYTES": 0},
    time_loops: {
        "PARALLEL_WORK": 0,
        "_TILE_BYTES": 200,
        "_FEWEST_ELEMENTS": 2,
        "_FEWEST_DENSE_ELEMENTS": 2,
        "_RUN_WORK": 0,
        "_SHORTEST_RUN": 5,
    },
}


@contextlib.contextmanager
def eager_passes():
    """Treat small programs as large ones, without the disk cache, which cannot tell the difference."""
    with contextlib.ExitStack() as stack:
        for module, settings in _EAGER_SETTINGS.items():
            stack.enter_context(mock.patch.multiple(module, **settings))
        stack.enter_context(mock.patch("plait.dispatch.pipeline_cache.lower", plait.dispatch.pipeline.lower))
        yield


class _Writer(random.Random):
    """The matrices are n by n. They hold small whole numbers, so that the order of a sum does not matter."""

    def position(self, loops):
        name = self.choice([*loops, loops[-1], loops[-1]])
        return self.choice(
            [name] * 8 + [f"{name} - 1", f"{name} + 1", f"n - 1 - {name}", "0", f"where[{name}]"]
        )

    def line(self, loops, span, matrices="ABC"):
        matrix, at = self.choice(matrices), self.position(loops)
        span = "2:" if span == "1:-1" and self.random() < 0.1 else span
        span = f"{span}n" if span == "2:" else span
        return (
            f"{matrix}[{span}, {at}]" if self.random() < self.share_of_columns else f"{matrix}[{at}, {span}]"
        )

    def element(self, loops, matrices="ABC"):
        places = [self.position(loops[:-1] or loops), self.position(loops)]
        matrix, order = self.choice(matrices), 1 if self.random() < self.share_of_columns else -1
        return f"{matrix}[{', '.join(places[::order])}]"

    def statement(self, loops):
        span = self.choice([self.span] * 4 + [":", f":{self.choice(loops)}", f"{self.choice(loops)} + 1:"])
        u, v, target = self.line(loops, span), self.line(loops, span, "BC"), self.line(loops, span, "AAAB")
        x, y, cell = self.element(loops), self.element(loops, "BC"), self.element(loops, "AAAB")
        operator, whole = self.choice(["=", "+=", "-="]), self.line(loops, ":", "C")
        held = self.line(loops[:-1] or loops, ":", "AB")
        return self.choice(
            [
                f"{target} {operator} ({u} + {y} * {v}) % 5",
                f"{target} {operator} ({u} - {v}) % 3",
                f"{target} {operator} np.cumsum({v}) % 3",
                f"{cell} {operator} ({u} @ {v}) % 7",
                f"{cell} {operator} ({x} + {y}) % 4 if {x} > 1 else -{y}",
                f"{cell} {operator} {x} % 3",
                f"z = (z * 2 + {self.line(loops, ':')}) % 5",
                "A[1:] = (A[1:] * 2 + C[:-1]) % 7",
                "A, B = B, A",
                f"{held} {operator} {self.element(loops, 'C')} * {whole}",
                f"z = z - {whole} * {self.element(loops, 'C')}",
                f"z = ({whole} @ {self.choice(['C', 'C.T', 'B'])}) % 7",
                f"A[{loops[-1]}, {span}] {operator} (C[{span}] @ {whole}) % 7",
                f"z[:] = (A.T @ ({self.choice('AAB')} @ z)) % 5",
            ]
        )

    def block(self, loops):
        lines = []
        for _ in range(self.choice([1, 1, 2])):
            if not loops or (len(loops) < 3 and self.random() < 0.4):
                name, outer = "ijk"[len(loops)], self.choice(loops or ["1"])
                limits = self.choice(
                    ["1, n - 1", "1, n - 1", "n", f"{outer}, n - 1", "n - 2, 0, -1", outer if loops else "n"]
                )
                lines += [
                    f"for {name} in range({limits}):",
                    *(f"    {x}" for x in self.block([*loops, name])),
                ]
            elif self.random() < 0.2:
                test = self.choice(["> 0", "< n - 1", "!= 0", "% 2", f"> {loops[0]} and {loops[0]} > 1"])
                lines += [f"if {loops[-1]} {test}:", f"    {self.statement(loops)}"]
            else:
                lines.append(self.statement(loops))
        return lines

    def source(self):
        self.share_of_columns, self.span = self.choice([0.05, 0.95, 0.95]), self.choice([":", "1:-1"])
        start = ["n, z = len(A), C[0] * 1", *self.choice([[], ["A, B = A.copy(), B.copy()"]])]
        return "\n    ".join(["def nest(A, B, C, where):", *start, *self.block([]), "return A, B, z\n"])


def nest_source(seed):
    return _Writer(seed).source()


def nest_disagreement(seed):
    """What goes wrong with the nest of this seed, at a fixed size and then at a run-time one; or None."""
    source, name, namespace = nest_source(seed), f"<nest {seed}>", {"np": np}
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    exec(compile(source, name, "exec"), namespace)
    rng, compiled = np.random.default_rng(seed), None
    for n in (9, 13)[: 1 + seed % 2]:
        args = *rng.integers(0, 4, (3, n, n)).astype(float).copy(), rng.integers(0, n + (seed % 7 == 0), n)
        try:
            with eager_passes():
                compiled = oracle.check(
                    namespace["nest"], *(x.copy() for x in args), rtol=1e-300, raises=..., compiled=compiled
                )
        except Exception as error:
            return f"n = {n}: {type(error).__name__}: {str(error).strip()}\n{source}"
    return None
