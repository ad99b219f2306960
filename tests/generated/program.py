"""A generated program: its source, and its arguments for each call."""

import dataclasses
import itertools
import linecache
import math

import ml_dtypes
import numpy as np

_file_numbers = itertools.count()
_SPECIAL_VALUES = [np.nan, np.inf, -np.inf, -0.0, 0.1, 1e4]


def small(x):
    """Integers from 0 to 3: any order of adding them gives the same sum, and any dtype holds them."""
    x = np.abs(np.real(x) * np.float32(1))
    return np.where(x < 1000, x, 1).astype(np.int32) & 3


def namespace():
    return {"np": np, "math": math, "small": small, "bfloat16": ml_dtypes.bfloat16}


@dataclasses.dataclass(frozen=True)
class Argument:
    name: str
    dtype: str
    axes: str
    """A letter for each axis. Each call gives the letters other lengths."""
    layout: str = "C"
    shares: str = ""
    """For an argument that overlaps an earlier one, the expression that makes it."""


def _values(rng, argument, shape, smooth):
    dtype = np.dtype(argument.dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if argument.name == "index":
        return rng.integers(-2, 2, shape)
    if smooth:
        return rng.standard_normal(shape)
    values = rng.integers(-9, 10, shape)
    if dtype.kind in "iu" or argument.name == "w":
        return values
    if rng.random() < 0.3:
        values = np.where(rng.random(shape) < 0.1, rng.choice(_SPECIAL_VALUES, shape), values / 4)
    return values + 1j * rng.integers(-9, 10, shape) if dtype.kind == "c" else values


def _laid_out(shape, dtype, layout):
    if layout in "CF" or not shape:
        return np.zeros(shape, dtype, order="F" if layout == "F" else "C")
    step = {"padded": 1, "reversed": -1, "every other": 2, "far apart": -5}[layout]
    room = np.zeros((*shape[:-1], (shape[-1] + 3) * abs(step)), dtype)
    return room[..., ::step][..., 1 : shape[-1] + 1]


@dataclasses.dataclass(frozen=True)
class Program:
    seed: int
    smooth: bool
    parameters: tuple[Argument, ...]
    lengths: tuple[dict[str, int], ...]
    """For each call, the length of each letter."""
    lines: tuple[str, ...] = ()
    results: tuple[str, ...] = ()

    @property
    def source(self):
        names = ", ".join([*(argument.name for argument in self.parameters), "count", "rate"])
        result = " + ".join(self.results) if self.smooth else f"[{', '.join(self.results)}]"
        return "\n    ".join([f"def program({names}):", *self.lines, f"return {result}\n"])

    def function(self):
        file, source, names = f"<generated {next(_file_numbers)}>", self.source, namespace()
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), names)
        return names["program"]

    def arguments(self, call=0):
        """New arrays for `parameters`, then the Python int `count` and the Python float `rate`."""
        rng, made = np.random.default_rng([self.seed, call]), {}
        for argument in self.parameters:
            if argument.shares:
                made[argument.name] = eval(argument.shares, {}, made)
                continue
            shape = tuple(self.lengths[call][letter] for letter in argument.axes)
            array = made[argument.name] = _laid_out(shape, argument.dtype, argument.layout)
            array[...] = np.asarray(_values(rng, argument, shape, self.smooth)).astype(argument.dtype)
        return (*made.values(), int(rng.integers(0, 4)), float(rng.integers(-6, 7)) / 4 + 0.125)

    def __str__(self):
        notes = [f"# seed {self.seed}, calls with {list(self.lengths)}"]
        notes += [f"# {x.name} = {x.shares or f'{x.dtype}[{x.axes}], {x.layout}'}" for x in self.parameters]
        return "\n".join([*notes, self.source])
