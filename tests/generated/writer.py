"""Writes a program statement by statement, running each on NumPy to learn its shape and dtype.

Exact programs avoid whatever NumPy leaves to the platform: they sum and convert to integers only `small`
numbers, never multiply complex ones, and never divide by a zero whose sign is in doubt.
"""

import dataclasses
import random
import warnings

import numpy as np

from generated.program import Argument, Program, namespace
from plait.ir import dtypes

_DTYPES = ["float64"] * 6 + ["float32"] * 4 + ["int64", "int32"] * 2
_DTYPES += ["bool", "int8", "uint8", "int16", "uint16", "uint32", "uint64"]
_DTYPES += ["float16", "bfloat16", "complex64", "complex128"]
_LAYOUTS = ["C"] * 6 + ["F", "F", "padded", "reversed", "every other", "far apart"]
_MOST_ELEMENTS = 300_000
_RAISING_STATEMENTS = 0.01
_REJECTIONS = (ArithmeticError, AttributeError, IndexError, NameError, TypeError, ValueError)


class _Unsuitable(Exception):
    """The statement being written cannot be finished."""


class _Writer:
    def __init__(self, rng, program):
        self.rng, self.smooth, self.lines = rng, program.smooth, []
        names = [argument.name for argument in program.parameters]
        self.values = namespace() | dict(zip([*names, "count", "rate"], program.arguments()))
        self.arrays = [name for name in names if name not in ("w", "index", "mask")]
        self.ints, self.floats, self.serial, self.depth, self.loops = ["count"], ["rate"], 0, 0, 0

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, prefix):
        self.serial += 1
        return f"{prefix}{self.serial}"

    def value(self, text):
        value = np.asarray(eval(text, self.values))
        if value.size > _MOST_ELEMENTS or value.ndim > 4:
            raise _Unsuitable
        return value

    def kind(self, text):
        return dtypes.kind(self.value(text).dtype)

    def real(self, text):
        return f"({text}).real" if self.kind(text) == "c" else text

    def summable(self, text):
        is_whole = not self.smooth and self.kind(text) in "biu" and self.chance(0.5)
        # Huge integers would round as floats, and then the order of a sum would matter.
        if self.smooth or (is_whole and np.all(np.abs(self.value(text) * 1.0) < 2**40)):
            return text
        return f"small({text}).astype(np.{self.pick('float32', 'float64', 'float64', 'complex128')})"

    def like(self, text, dtype):
        """The expression, safe to convert to a dtype."""
        source, target = self.kind(text), dtypes.kind(dtype)
        if source in "fc" and target in "iu":
            return f"small({text})"
        return text if target == "c" else self.real(text)

    def integer(self):
        name = self.pick(*self.ints, self.ints[-1])
        return self.pick("0", "1", "2", "-1", "-2", name, name, name, f"{name} + 1", f"{name} - 2")

    def slice(self):
        i, j = self.integer(), self.integer()
        step = self.pick("2", "-1", "-2", "3", f"{self.pick(*self.ints)} + 1")
        return self.pick(
            ":", ":", "1:", ":-1", "::-1", "::-1", f"::{step}", f"{i}:", f":{i}", f"{i}:{j}:{step}"
        )

    def position(self, text, axis):
        return f"({self.integer()}) % {text}.shape[{axis}]" if self.chance(0.3) else self.integer()

    def axis(self, text):
        rank = self.value(text).ndim
        return self.rng.randrange(-rank, rank) if rank else None

    def view(self, name=None):
        text = name or self.pick(*self.arrays)
        while self.chance(0.45):
            rank = self.value(text).ndim
            key = [self.slice() if self.chance(0.8) else self.position(text, k) for k in range(rank)]
            text = self.pick(
                *[f"{text}[{', '.join([*key, '...'])}]"] * 6,
                *[f"{text}.T"] * 3,
                f"{text}[{self.pick('None', '..., None')}]",
                f"{text}.{self.pick('reshape(-1)', 'ravel()', f'reshape({text}.shape[::-1])', 'real')}",
                f"np.swapaxes({text}, 0, {self.axis(text)})" if rank else text,
            )
        return text

    def partner(self, shape):
        """A view that broadcasts to a shape, by preference one that fills it."""
        for attempt in range(16):
            try:
                text = self.view()
                own = self.value(text).shape
                if (own == shape or attempt > 6) and np.broadcast_shapes(own, shape) == shape:
                    return text
            except Exception:
                continue
        return f"np.float64({self.pick(*self.floats)})"

    def operand(self, shape, depth):
        if self.chance(0.2):
            return self.pick("2", "3", "0.5", "(-1.25)", *self.floats, *self.ints)
        return self.elementwise(self.partner(shape), depth)

    def condition(self, text):
        if self.smooth:
            return f"({text} {self.pick('<', '>')} {self.pick(0.137, -0.291, 0.613)})"
        other = self.real(self.operand(self.value(text).shape, 0))
        return f"({self.real(text)} {self.pick('<', '>', '<=', '==', '!=')} {other})"

    def elementwise(self, x, depth):
        if depth <= 0 or self.chance(0.2):
            return x
        x = self.elementwise(x, depth - 1)
        y, axis = self.operand(self.value(x).shape, depth - 1), self.axis(x)
        forms = [f"({x} + {y})", f"({x} - {y})", f"np.where({self.condition(x)}, {x}, {y})"]
        forms += [f"({x} - np.sum({self.summable(x)}, axis={axis}, keepdims=True){' / 9' * self.smooth})"]
        if self.smooth:
            forms += [f"(np.tanh({x}) * {y})", f"({x} / (1.5 + np.cos({y})))", f"np.sin({x})"]
            forms += [f"np.sqrt(1.0 + {x} ** 2)", f"np.exp(np.sin({x}))", f"np.logaddexp({x}, {y})"]
            return self.pick(*forms, f"np.maximum({x}, 0.219)")
        x, y = self.real(x), self.real(y)
        forms += [f"({x} * {y})", f"({x} * {y})", f"({x} / np.abs({y}))", f"np.sqrt(np.abs({x}))"]
        forms += [f"np.maximum({x}, {y})", f"np.clip({x}, 1, 5)", f"(-{x})", self.condition(x)]
        forms += [f"({x} - np.max({x}, axis={axis}, keepdims=True))"]
        if self.kind(x) in "iu" and self.kind(y) in "iu":
            forms += [f"({x} {operator} {y})" for operator in ("//", "%", "&", "^", ">>")]
        dtype = self.pick(*_DTYPES)
        spelling = dtype if dtype == "bfloat16" else "np." + dtype
        return self.pick(*forms, f"np.asarray({self.like(x, np.dtype(dtype))}).astype({spelling})")

    def advanced_key(self, text):
        rank = self.value(text).ndim
        if not rank:
            return self.condition(text)
        spread = f"(np.arange({self.pick(3, 5, 'count')}) * 3 + {self.integer()}) % {text}.shape[0]"
        keys = ["index", "[0, -1, 0]", spread, "..., index", "index[:, None]", "mask"]
        keys += [self.condition(text)] * 3
        if rank > 1:
            keys += ["index, index[::-1]", f"{self.slice()}, index", f"{self.integer()}, index", ":, mask"]
            keys += [f"index, {self.slice()}", "index[:, None], index", self.condition(f"{text}[:, 0]")]
        return self.pick(*keys)

    def reduction(self, x):
        axis = self.pick(None, self.axis(x), self.axis(x), (0, -1))
        options = f"axis={axis}" + ", keepdims=True" * self.chance(0.3)
        forms = [f"np.sum({self.summable(x)}, {options})"] * 2
        forms += [f"np.cumsum({self.summable(x)}, axis={self.axis(x)})"]
        if self.smooth:
            forms += [f"np.prod(np.cos({x}), {options})", f"np.max({x}, {options}, initial=-9.0)"]
            return self.pick(*forms)
        forms += [f"np.{name}({self.real(x)}, {options})" for name in ("max", "min", "argmax", "argmin")]
        forms += [f"np.{self.pick('any', 'all', 'count_nonzero')}({self.condition(x)}, {options})"]
        return self.pick(*forms, f"np.mean(small({x}), {options})")

    def product(self, x):
        if not self.value(x).ndim:
            raise _Unsuitable
        weights = self.pick("w", "w.T", "w[::-1]", "w.T[:, 1:]", "w[0]", "w[:, 0]")
        left = self.summable(x)
        other = self.summable(f"np.asarray({self.partner(self.value(x).shape)}).T")
        return self.pick(
            f"({left} @ {weights})",
            f"({weights} @ {left})",
            f"({left} @ {other})",
            f"np.dot({other}, {left})",
            self.pick("(w @ w.T)", "(w.T @ w)"),
            f"np.outer({left}.ravel()[:9], {weights}.ravel()[:7])",
        )

    def expression(self):
        x = self.elementwise(self.view(), self.pick(0, 0, 1, 2))
        form = self.pick("plain", "reduce", "reduce", "product", "product", "gather", "gather", "join")
        if form == "reduce":
            x = self.reduction(x)
        elif form == "product":
            x = self.product(x)
        elif form == "gather":
            x = f"{x}[{self.advanced_key(x)}]"
        elif form == "join":
            y = self.partner(self.value(x).shape)
            x = self.pick(
                f"np.concatenate([{x}, {y}], axis={self.axis(x)})",
                f"np.stack([{x}, {y}], axis={self.pick(0, -1)})",
                f"np.array({x}, order='{self.pick('C', 'F', 'K')}')",
                f"np.zeros_like({x})",
            )
        return self.elementwise(x, self.pick(0, 0, 1))

    def emit(self, line):
        try:
            exec(line, self.values)
        except (IndexError, ValueError, TypeError):
            if self.smooth or not self.chance(_RAISING_STATEMENTS * 10):
                raise
        self.lines.append("    " * self.depth + line)

    def define(self):
        text, name = self.view() if self.chance(0.25) else self.expression(), self.name("v")
        self.value(text)
        self.emit(
            f"{name} = {text}"
            if isinstance(eval(text, self.values), np.ndarray)
            else f"{name} = np.array({text})"
        )
        self.arrays.append(name)

    def source_for(self, target):
        """What may be stored in a target. It is often computed from the same memory."""
        value = self.value(target)
        if self.chance(0.25):
            own = self.pick(f"{target}.T", f"np.flip({target})", target)
            text = self.elementwise(own, self.pick(0, 1))
        elif self.chance(0.3) and self.value(text := self.expression()).shape in (
            value.shape,
            value.shape[1:],
        ):
            pass
        else:
            text = self.operand(value.shape, self.pick(0, 1, 2))
        if self.chance(_RAISING_STATEMENTS) and not self.smooth:
            text = self.view()
        return f"np.tanh({text})" if self.smooth else self.like(text, value.dtype)

    def write(self):
        base = self.view()
        rank = self.value(base).ndim
        form = self.pick("slice", "slice", "element", "advanced", "advanced", "out", "at")
        if form == "element":
            key = ", ".join(self.position(base, k) for k in range(rank)) or "()"
        else:
            key = self.advanced_key(base) if form in ("advanced", "at") else self.slice() if rank else "..."
        target = f"{base}[{key}]"
        source, is_complex = self.source_for(target), self.kind(base) == "c"
        if form == "at":
            index = f"np.s_[{key}]" if ":" in key or "..." in key else f"({key})"
            self.emit(f"np.{self.pick('add', 'subtract')}.at({base}, {index}, {source})")
        elif form == "out":
            where = f", where={self.condition(target)}" * self.chance(0.5)
            self.emit(f"np.add({source}, {self.source_for(target)}, out={target}{where})")
        else:
            # NumPy's plain assignment between overlapping views is not always that of a snapshot.
            is_view = np.shares_memory(self.value(source), self.value(base)) or source[0] in "abcv"
            operator = self.pick("=", "=", "+=", "-=", "+=" if is_complex else "*=")
            if operator == "=" and is_view and (form == "advanced" or rank < 2):
                source = f"np.copy({source})"
            self.emit(f"{target} {operator} {source}")

    def multiply_into(self):
        """A matrix product with work before and after it, often stored over one of its own inputs."""
        x = self.view()
        if self.value(x).ndim < 2:
            raise _Unsuitable
        left = self.summable(self.elementwise(x, self.pick(0, 0, 1)))
        length = self.value(x).shape[-1]
        rights = [
            text
            for text in ("w", "w.T", *map(self.summable, ("(w.T @ w)", "(w @ w.T)")))
            if len(self.value(text)) == length
        ]
        right = self.pick(*rights, f"{self.summable(self.partner(self.value(x).shape))}.mT")
        text = self.elementwise(f"({left} @ {right})", self.pick(0, 0, 1, 2))
        target = self.partner(self.value(text).shape)
        if self.value(target).shape == self.value(text).shape and self.chance(0.7):
            text = f"np.tanh({text})" if self.smooth else self.like(text, self.value(target).dtype)
            self.emit(f"{target}[...] {self.pick('=', '+=', '-=')} {text}")
        else:
            self.emit(f"{(name := self.name('v'))} = {text}")
            self.arrays.append(name)

    def shift(self):
        base = self.view()
        first, second = self.rng.sample(["1:", ":-1", ":0:-1"], 2)
        self.emit(f"{base}[{first}] {self.pick('=', '+=', '-=')} {base}[{second}]")

    def rebind(self):
        name = self.pick(*self.arrays)
        old = self.value(name)
        twins = [
            x for x in self.arrays if (self.value(x).shape, self.value(x).dtype) == (old.shape, old.dtype)
        ]
        if (other := self.pick(*twins)) != name:
            self.emit(self.pick(f"{name}, {other} = {other}, {name}", f"{name} = {other}.copy()"))
        elif old.ndim and self.chance(0.15):
            self.emit(f"{name} = {name}[{self.slice()}].copy()")
        elif old.ndim:
            text = self.like(self.elementwise(name, 2), old.dtype)
            self.emit(f"{name} = " + (f"np.sin({text})" if self.smooth else f"{text}.astype({name}.dtype)"))

    def number(self):
        x = self.view()
        if self.chance(0.5):
            return f"np.sum({x})" if self.smooth else f"small({x}).sum()"
        key = ", ".join(self.position(x, k) for k in range(self.value(x).ndim)) or "()"
        return self.real(f"{x}[{key}]")

    def scalar(self):
        is_int = self.chance(0.4)
        pool = self.ints if is_int else self.floats
        known = [name for name in pool if name[0] == "s"]
        name = self.pick(*known) if known and self.chance(0.7) else self.name("s")
        if is_int:
            data = f"int({self.condition(self.number())})"
            operation = self.pick("* 3 +", "-", "^", "// 2 +")
            self.emit(f"{name} = ({self.pick(*pool)} {operation} {data}) % {self.pick(2, 3, 5)}")
        else:
            data = f"math.sin({self.number()})" if self.smooth else f"float({self.number()})"
            self.emit(f"{name} = {self.pick(*pool)} {self.pick('+', '-', '*', '* 0.5 +')} {data}")
        if name not in pool:
            pool.append(name)

    def test(self):
        on_ints = f"{self.pick(*self.ints)} {self.pick('< 2', '== 1', '% 2 == 0')}"
        on_data = self.condition(self.number())
        text = self.pick(on_ints, on_data, on_data, f"{on_ints} {self.pick('and', 'or')} {on_data}")
        self.value(text)
        return text

    def block(self, header, first=(), counter=None):
        visible = [list(pool) for pool in (self.arrays, self.ints, self.floats)]
        self.lines += ["    " * self.depth + header, *("    " * (self.depth + 1) + line for line in first)]
        self.depth, self.loops = self.depth + 1, self.loops + bool(counter)
        if counter:
            self.values[counter] = 1
            self.ints.append(counter)
        self.statements(self.rng.randint(1, 3))
        self.depth, self.loops = self.depth - 1, self.loops - bool(counter)
        self.arrays, self.ints, self.floats = visible

    def loop(self):
        counter = self.name("i")
        if self.chance(0.25):
            header = f"while {counter} < 3 and ({self.test()}):"
            self.emit(f"{counter} = 0")
            self.block(header, [f"{counter} += 1"], counter)
        else:
            length = f"min(len({self.pick('w', 'w.T')}), 6)"
            bounds = self.pick("3", "1, 4", "2, -1, -1", length, length, self.pick(*self.ints))
            self.block(f"for {counter} in range({bounds}):", counter=counter)

    def leave(self):
        lines = f"if {self.test()}:", "    " + self.pick("break", "continue")
        self.lines += ["    " * self.depth + line for line in lines]

    def branch(self):
        self.block(f"if {self.test()}:")
        if self.chance(0.4):
            self.block("else:")

    def statements(self, count):
        kinds = [self.define] * 4 + [self.write] * 5 + [self.shift, self.scalar]
        kinds += [self.multiply_into] * 2 + [self.leave] * 2 * bool(self.loops)
        kinds += [self.rebind] * (3 if self.depth else 1) + [self.loop, self.loop, self.branch] * (
            self.depth < 2
        )
        while count:
            before = len(self.lines)
            try:
                self.pick(*kinds)()
            except (_Unsuitable, *_REJECTIONS):
                continue
            count -= len(self.lines) > before


def _lengths(rng, smooth):
    if smooth:
        return tuple(dict(zip("nmk", rng.sample(range(3, 8), 3))) for _ in range(2))
    choices = rng.choices([range(2, 8), range(9, 40), range(200, 400)], [14, 5, 1])[0]
    calls = []
    for _ in range(rng.choice([1, 2, 3])):
        lengths = dict(zip("nm", rng.sample(choices, 2)), k=rng.randint(2, 3))
        if rng.random() < 0.12:
            lengths[rng.choice("nmk")] = rng.choice([0, 1])
        calls.append(lengths)
    return tuple(calls)


def _parameters(rng, smooth):
    usual = "float64" if smooth else rng.choice(_DTYPES)
    parameters = []
    for name in "abc":
        dtype = usual if smooth or rng.random() < 0.7 else rng.choice(_DTYPES)
        axes = rng.choice(["nm", "nm", "nn", "mn", "n", "m", "knm", "" if name == "c" else "nm"])
        shares = ""
        if name != "a" and not smooth and rng.random() < 0.1:
            shares = rng.choice(["a", "a.T", "a[::-1]", "a[1:]", "a[..., ::2]"])
        parameters.append(Argument(name, dtype, axes, rng.choice(_LAYOUTS), shares))
    weights = Argument(
        "w", "float64" if smooth else rng.choice(["float32", "float64"]), "nm", rng.choice(_LAYOUTS)
    )
    return (
        *parameters,
        weights,
        Argument("index", rng.choice(["int64", "int32"]), "m"),
        Argument("mask", "bool", "n"),
    )


def _write(rng, seed, smooth):
    program = Program(seed, smooth, _parameters(rng, smooth), _lengths(rng, smooth))
    writer = _Writer(rng, program)
    writer.statements(rng.randint(2, 6))
    if smooth:
        results = [f"np.sum(np.sin({name} + {k}))" for k, name in enumerate(writer.arrays)] + writer.floats
    else:
        results = [name for name in writer.arrays + writer.ints + writer.floats if rng.random() < 0.7]
    return dataclasses.replace(program, lines=tuple(writer.lines), results=tuple(results))


def _always_returns(program):
    function = program.function()
    try:
        return all(np.isfinite(function(*program.arguments(call))) for call in range(len(program.lengths)))
    except (ArithmeticError, IndexError, ValueError):
        return False


def generate(seed, smooth=False):
    """An exact program may raise; a smooth one gives a finite number on each of its calls."""
    rng = random.Random(seed)
    with warnings.catch_warnings(action="ignore"):
        while True:
            program = _write(rng, seed, smooth)
            if not smooth or _always_returns(program):
                return program
