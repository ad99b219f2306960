"""Makes one pass over the data for a loop that reduces the elements with each label in turn.

Before                                 After
    loop %k, count=n:                      loop %j: %table[%labels[%j]] += %x[%j]
      %m = equal %labels, %k               loop %k, count=n:
      %s = reduce where(%m, %x, 0), add      %s = read %table, [%k]
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from plait.graph.canonical.recipes import recipe
from plait.ir import dtypes, maps, primitives, sizes
from plait.ir.builder import Builder, uniform
from plait.ir.dtypes import BOOL
from plait.ir.elementwise import identity
from plait.ir.graph import INDEX, Block, Op, Value, constant_of, size_of
from plait.ir.machine import Planning
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code
from plait.ir.sizes import Size

_FEWEST_BINS = 16  # a pass in vectors for each of fewer is as quick
_MOST_BINS = 2**31


class _Binning(NamedTuple):
    labels: Block
    terms: Block | None
    """None if it counts."""
    first: Size
    """The label of the first iteration."""


def _label_of(number: Value, iteration: Value, own: set[Value]) -> Size | None:
    """In the first iteration, if it grows by one."""
    number = uniform(number) or number
    if number.type != INDEX:
        return None
    first = size_of(number) - iteration.size
    return first if own.isdisjoint(sizes.symbols(first)) else None


def _binning(op: Op, loop: Op, own: set[Value]) -> _Binning | None:
    (source,), iteration = op.inputs, loop.blocks[0].params[0]
    if choice := source.made_by("where"):
        mask, terms, other = choice.inputs
        if constant_of(uniform(other) or other) != identity(op.attrs["op"], other.dtype) or not terms.shape:
            return None
    elif (cast := source.made_by("cast")) and cast.inputs[0].dtype == BOOL and op.attrs["op"] == "add":
        mask, terms = cast.inputs[0], None
    else:
        return None
    test = mask.made_by("equal")
    for labels, number in (test.inputs, test.inputs[::-1]) if test else ():
        found = [recipe(x, loop, own) for x in (labels, terms) if x]
        recipes = [x for x in found if x is not None and not any(iteration in y.uses() for y in x.ops)]
        if (
            len(recipes) == len(found)
            and labels.shape
            and (first := _label_of(number, iteration, own)) is not None
        ):
            return _Binning(recipes[0], recipes[1] if terms else None, first)
    return None


def _binnings(loop: Op, planning: Planning) -> dict[Op, _Binning]:
    """Those before any check, which the data's existence might rest on."""
    if loop.name != "loop" or not primitives.is_counted(loop):
        return {}
    found, (body,), count = {}, loop.blocks, loop.attrs["count"]
    own = body.defined() if any(x.name == "reduce" for x in body.ops) else set()
    for op in body.ops if own and sizes.at_most(count, _MOST_BINS) else ():
        if any(map(primitives.is_observable, Block(ops=[op]).walk())):
            break
        is_whole = op.name == "reduce" and not op.output.shape and op.output.dtype.kind in "biuf"
        if is_whole and op.attrs["op"] != "multiply" and (binning := _binning(op, loop, own)):
            found[op] = binning
    return found if found and planning.reaches(_FEWEST_BINS, count) else {}


def _add_exactly(b: Builder, table: Value, lost: Value, place: maps.IndexMap, term: Value) -> None:
    """What rounding takes from each addition is kept, so that the sum is as accurate as a pairwise one."""
    before = b.read(table, map=place)
    total = b.apply("add", before, term)
    share = b.apply("subtract", total, before)
    errors = b.apply("subtract", before, b.apply("subtract", total, share)), b.apply("subtract", term, share)
    b.write(table, total, map=place)
    b.write(lost, b.apply("add", *errors), map=place, combine="add")


class _Tabulator(Rewriter):
    def __init__(self, loops: dict[Op, dict[Op, _Binning]]) -> None:
        super().__init__()
        self.loops = loops
        self.tables: dict[Op, tuple[Value, Value]] = {}

    def rewrite(self, op: Op) -> None:
        b = self.builder
        for reduction, binning in self.loops.get(op, {}).items():
            b.location = reduction.location
            table = self.table(reduction, binning, sizes.maximum(self.size(op.attrs["count"]), 0))
            self.tables[reduction] = table, op.blocks[0].params[0]
        if op in self.tables:
            table, iteration = self.tables[op]
            self.values[op.output] = b.view(table, map=maps.row(table.shape, self.size(iteration.size)))
        else:
            b.location = op.location
            self.copy(op)

    def flat(self, steps: Block) -> Value:
        copier = Rewriter(self.builder)
        copier.values = dict(self.values)
        (value,) = copier.inline(steps, steps.params)
        return self.builder.reshape(value, (sizes.product(value.shape),))

    def table(self, op: Op, binning: _Binning, count: Size) -> Value:
        """The last bin takes the labels that no iteration has."""
        b, name, dtype = self.builder, op.attrs["op"], op.output.dtype
        labels, first = self.flat(binning.labels), self.size(binning.first)

        def bin_of(label: Value) -> Value:
            bounds = (
                b.apply("less_equal", b.size(first), label),
                b.apply("less", label, b.size(first + count)),
            )
            inside = b.apply("subtract", label, b.size(first))
            return b.apply("where", b.apply("bitwise_and", *bounds), inside, b.size(count))

        terms = self.flat(binning.terms) if binning.terms else b.full(labels.shape, 1, dtype)
        is_rounded = name == "add" and dtypes.is_inexact(dtype)
        wide = np.dtype(np.float64) if is_rounded else dtype
        table, terms = b.buffer(b.full((count + 1,), identity(name, wide), wide)), b.cast(terms, wide)
        if not is_rounded or dtype != wide:
            lookup = maps.IndexMap(labels.shape, (maps.LOOKUPS[0].size,), False)
            b.write(table, terms, bin_of(labels), map=lookup, combine=name)
            return b.cast(b.read(table), dtype)
        lost = b.buffer(b.full(table.shape, 0, wide))

        def step(position: Value, _: list[Value]) -> list[Value]:
            label, term = (b.view(x, map=maps.row(labels.shape, position.size)) for x in (labels, terms))
            _add_exactly(b, table, lost, maps.row(table.shape, bin_of(label).size), term)
            return []

        b.loop(labels.shape[0], [], step)
        errors = b.read(lost)
        return b.apply(
            "add", b.read(table), b.apply("where", b.apply("isfinite", errors), errors, b.constant(0, wide))
        )


def gather_bins(program: Block, planning: Planning) -> Block:
    loops = {op: found for op in program.walk() if (found := _binnings(op, planning))}
    return remove_dead_code(_Tabulator(loops).program(program)) if loops else program
