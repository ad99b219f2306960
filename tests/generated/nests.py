"""Random loops over matrices: nests whose iterations are nearly independent, time loops, and scalar loops."""

import dataclasses
import linecache
import random

import numpy as np
import oracle
import tiny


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
        held, last = self.line(loops[:-1] or loops, ":", "AB"), loops[-1]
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
                f"z[{last}] = ({self.line([last], f':{last}', 'AC')} @ z[:{last}] + 1) % 7",
                f"z[{last}] = (B[{last}, {last} + 1:] @ z[{last} + 1:] + {y}) % 5",
                f"A[i, {last}] = (A[i, {last}] - A[i, :{last}] @ {self.line([last], f':{last}', 'A')}) % 5",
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


class _Stepper(_Writer):
    """Time loops whose steps mix nearby elements, with boundaries, copies and exchanges."""

    def near(self, matrices="ABC"):
        rows, columns = (self.choice(["1:-1", "1:-1", "2:", ":-2"][: self.reach]) for _ in range(2))
        return f"{self.choice(matrices)}[{rows}, {columns}]"

    def step(self):
        (own, other), mode = self.sample("AB", 2), self.choice(["edge", "wrap", "reflect"])
        edge, source = self.choice([("0", "1"), ("-1", "-2"), ("1", "3"), ("0", "-2")][: self.reach])
        turn = self.choice(["1, 0", "-2, 0", "1, 1", "-1, 1", "2, 1"])
        return self.choice(
            [
                f"{own}[1:-1, 1:-1] = ({self.near()} + 2 * {self.near(other)} + {self.near()}) % 7",
                f"{own}[1:-1, 1:-1] = ({self.near(other)} - {self.near(other)} + time) % 5",
                f"{self.near(own)} += {self.near(other)} % 3",
                f"{own} = ({own} * 2 + {other} + C[t % n]) % 11",
                f"{own} = np.where({own} < 40, {own} * 2 + 1, {own})",
                f"{own}[{other} > 2] += 1",
                f"{own} = (np.roll({own}, {turn}) + {other}) % 7",
                f"for i in range(n): {own}[i] = ({other}[(i + 1) % n] + 2 * {other}[i - 1]) % 7",
                f"{own}[0], {own}[-1] = {own}[-2], {own}[1]",
                f"old = {own}.copy(); {own}[1:-1, 1:-1] = (old[2:, 1:-1] + old[1:-1, :-2]) % 5",
                f"{own}[{edge}] = {own}[{source}]",
                f"{own}[:, {edge}] = {other}[:, {source}]",
                f"{own}[{edge}, 2] = time",
                f"{own} = ({own} - {own}.{self.choice(['max', 'sum'])}(1, keepdims=True)) % 7",
                f"z[t % n] = {own}[{source}, 1]",
                f"z = (z + {own}[:, t % n]) % 5",
                f"z[1:-1] = (z[2:] + z[:-2] + {own}[1:-1, 2]) % 5",
                f"{own}[:] = {other}",
                f"{own} = {other}.copy()",
                f"w = np.pad({other}, 1, '{mode}'); {own} = (w[2:, :-2] + w[:-2, 2:]) % 5",
                f"{own}[1:-1, 1:-1] = (C[1:-1, 1:-1] + time // (where[0] + 1.0 if t % 3 else 2)) % 5",
                "A, B = B, A",
                "time += 1",
            ]
        )

    def block(self, loops):
        self.reach, steps = self.choice([1, 4, 4]), self.choice([5, 12, "n"])
        body = [self.step() for _ in range(self.choice([1, 2, 2, 3, 4]))]
        if self.random() < 0.2:
            body += [f"if t {self.choice(['% 2', '> 1'])}:", f"    {self.step()}"]
        loop, end = self.choice([(f"for t in range({steps}):", []), (f"while t < {steps}:", ["t += 1"])])
        return ["t, time = 0, 1.0", loop, *(f"    {x}" for x in (*body, *end)), "z[0] += time + t"]


class _Elementwise(_Writer):
    """Scalar loops with branches, inner loops and totals, and whole-array reductions side by side."""

    def term(self):
        places = ["i, j"] * 5 + ["j, i", "i, j - 1", "i, (j + 1) % n", "max(i - 1, 0), j", "i, where[j]"]
        return f"{self.choice('BCC')}[{self.choice(places)}]"

    def scalar(self):
        x, y = self.term(), self.term()
        return self.choice(
            [
                [f"v = (v + {x} * {y}) % 7"],
                [f"if {x} > 1:", f"    v += {y} % 3", "elif j != 0:", "    v -= 1"],
                ["k = 0", f"while v < 20 and k < {x} + 2:", "    v, k = v * 2 + 1, k + 1", "v += k"],
                [
                    f"for k in range({self.choice(['3', 'n', 'j', 'where[j] % 4'])}):",
                    "    v += C[k, j] * B[i, k]",
                ],
                ["for k in range(n):", "    if C[k, j] > v: break", "    v -= 1"],
                [
                    f"w = np.array([v, {x}, 1.0])",
                    "for k in range(2): w = w[::-1] + w[1]",
                    "v = w[0] + w[j % 3]",
                ],
                ["v += (C[:, j] * B[:, i]).sum() % 5"],
                [f"total += (v * {x}) % 11"],
                [f"if v > {x}: count += 1"],
                [f"best = max(best, v % 9 + {x})"],
                ["z[where[j]] += v % 3"],
                [f"if {x} == 3: continue"],
            ]
        )

    def whole(self):
        x, y, axis = self.choice("ABC"), self.choice("ABC"), self.choice([0, 0, 1])
        return self.choice(
            [
                f"z = z + ({x} * {y}).{self.choice(['sum', 'max', 'min'])}({axis})",
                f"z = z + ({x} @ C[0]) % 7 + (C[1] @ {x}) % 5",
                f"total += ({x} - {y}).{self.choice(['sum', 'max'])}() + {x}[1:, :-1].sum()",
                f"count += int(({x} > {self.choice([2, 30])}).{self.choice(['any', 'all', 'sum'])}())",
                f"A = (np.cumsum({x} % 3, {axis}) + {y}) % 7",
                f"A = ({x}[:, :, None] * {y}).sum(1) % 7",
                f"z = z + np.bincount(({x} % 2).astype(int).ravel(), minlength=2)[1]",
                f"z = z + np.array([(row * C[0]).max() % 5 for row in {x}])",
            ]
        )

    def block(self, loops):
        lines = [
            "total, best, count = 0.0, 0.0, 0",
            *(self.whole() for _ in range(self.choice([0, 0, 2, 4]))),
        ]
        body = [f"v = {self.term()}", *(x for _ in range(self.choice([1, 2, 3])) for x in self.scalar())]
        body += self.choice([["A[i, j] = v"], ["A[i, j] += v % 4"], ["A[j, i] = v"], ["z[i] += v % 5"]])
        columns = self.choice(["n", "n", "i", "i + 1, n"])
        lines += ["for i in range(n):", f"    for j in range({columns}):", *(f"        {x}" for x in body)]
        return [*lines, "z[0] += total + 2 * best + 3 * count"]


class _Stager(_Stepper):
    """Arrays that pass from one statement to the next: stencils, sweeps, transposes and short rows."""

    def stage(self, name, names):
        x, y = self.choice(names[-2:]), self.choice(names)
        k, before = self.choice([("k", "k - 1"), (":, k", ":, k - 1")])
        return self.choice(
            [
                [f"{name} = np.sqrt(({x} * {y}) ** 2) % 7"],
                [f"{name} = ({x}.T + {self.choice([y, f'{y}.T'])}) % 7"],
                [f"{name} = {y}.copy()", f"{name}[1:-1, 1:-1] = ({self.near([x])} - {self.near([x])}) % 5"],
                [
                    f"{name} = np.zeros((n, n))",
                    f"{name}[{self.choice(['1:', ':-1'])}] = {x}[1:] % 3 + {x}[:-1]",
                ],
                [
                    f"{name} = {y} + 1",
                    "for k in range(1, n):",
                    f"    {name}[{k}] += {name}[{before}] % 3 + {x}[{k}]",
                ],
                [
                    f"{name} = {y} * 1",
                    "for i in range(n):",
                    "    for k in range(n):",
                    f"        {name}[i] += {x}[i, k] * C[k] % 3",
                ],
                [
                    f"p = np.stack([{x}[0], {y}[1], {x}[:, 2]], 1)",
                    f"{name} = {y} + (p[:, ::-1] * p)[:, {self.choice('012')}]",
                ],
                [f"{self.choice('AB')}[1:] = {x}[:-1] % 3", f"{name} = {x}"],
            ]
        )

    def block(self, loops):
        self.reach, names, lines = 4, ["A", "B", "C"], []
        for name in "DEFG"[: self.randint(2, 4)]:
            lines += self.stage(name, names)
            names.append(name)
        return [*lines, self.choice(["A = {} + 1", "B[:] = {}", "z = {}.max(0)"]).format(names[-1])]


def nest_source(seed):
    return (_Writer, _Stepper, _Elementwise, _Stager)[seed % 4](seed).source()


def nest_function(seed):
    source, name, namespace = nest_source(seed), f"<nest {seed}>", {"np": np}
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    exec(compile(source, name, "exec"), namespace)
    return namespace["nest"]


def nest_arguments(seed, n):
    rng = np.random.default_rng([seed, n])
    return [
        *(rng.integers(0, 4, (n, n)).astype(float) for _ in range(3)),
        rng.integers(0, n + (seed % 7 == 0), n),
    ]


def nest_disagreement(seed, jit=None):
    """What goes wrong with the nest of this seed, at a fixed size and then at a run-time one; or None."""
    function = nest_function(seed)
    machine = dataclasses.replace(tiny.TINY, has_masks=seed % 5 < 2)
    compiled = jit(function) if jit else tiny.jit(function, machine)
    for n in ((17, 9), (37, 50), (19, 16), (70, 45))[seed % 4][: 1 + seed // 4 % 2]:
        try:
            oracle.check(function, *nest_arguments(seed, n), rtol=1e-300, raises=..., compiled=compiled)
        except Exception as error:
            return f"n = {n}: {type(error).__name__}: {str(error).strip()}\n{nest_source(seed)}"
    return None
