"""Finds what a loop counts, so that a counted `while` is a `for` and a counter carries nothing.

Before                                 After
    %n, %t = loop 0 < %m, 0                loop true, count=%m
      body(%i, %k):                          body(%i):
        write %y, 1.0, [%k]                    write %y, 1.0, [%i]
        yield %k + 1 < %m, %k + 1          %t = max(%m, 0)
"""

from __future__ import annotations

from collections.abc import Mapping

from plait.ir import facts, sizes
from plait.ir.builder import iteration_number
from plait.ir.graph import INDEX, OBJECT, Block, Op, Value, constant_of, size_of
from plait.ir.rewrite import Rewriter
from plait.ir.simplify import simplify
from plait.ir.sizes import Size, Symbol


def _only_gap(condition: Value, outcome: bool = True) -> Size | None:
    """The size that is not negative exactly when the condition has this outcome."""
    if op := condition.made_by("invert"):
        return _only_gap(op.inputs[0], not outcome)
    is_order = condition.made_by("less") or condition.made_by("less_equal")
    return next(facts.implied(condition, outcome), None) if is_order else None


class _Loop:
    def __init__(self, op: Op) -> None:
        (body,), self.op = op.blocks, op
        self.own = body.defined()
        self.steps: dict[int, Size] = {}
        """For each carry that grows by a fixed amount, by its position."""
        self.lasts: list[int] = []
        """The carries that no iteration reads, and whose last value is known without the loop."""
        used = {
            x for inner in body.walk() for x in (*inner.uses(), *(y for k in inner.blocks for y in k.results))
        }
        used.update(body.results, sizes.all_symbols(n for x in (*body.params, *op.outputs) for n in x.shape))  # type: ignore[arg-type]
        for position, (param, result) in enumerate(zip(body.params, body.results)):
            if not position or param.shape or param.type == OBJECT:
                continue
            mentioned = sizes.symbols(size_of(result)) if param.type == INDEX else {result}
            if param.type == INDEX and self.own.isdisjoint(
                sizes.symbols(step := size_of(result) - param.size)
            ):
                self.steps[position] = step
            elif param not in used and self.own.intersection(mentioned) <= {body.params[0]}:
                self.lasts.append(position)
        self.count, self.is_exact = self._bound()

    def values_at(self, iteration: Size) -> Mapping[Symbol, Size]:
        (body,) = self.op.blocks
        counters = {
            body.params[k]: size_of(self.op.inputs[k]) + step * iteration for k, step in self.steps.items()
        }
        return {body.params[0]: iteration, **counters}  # type: ignore[dict-item]

    def _bound(self) -> tuple[Size | None, bool]:
        """The most iterations that its test allows, and whether nothing else can end it."""
        first, go, iteration = self.op.inputs[0], self.op.blocks[0].results[0], Symbol()
        for gap in facts.implied(go, True) if self.op.attrs["count"] is None else ():
            moving = sizes.substitute(gap, self.values_at(iteration.size))
            step = sizes.coefficient(moving, iteration)
            if not isinstance(step, int) or step >= 0 or not self.own.isdisjoint(sizes.symbols(moving)):
                continue
            before = sizes.substitute(moving, {iteration: -1})
            count = before // -step + 1
            if sizes.fits(count) and (step == -1 or sizes.fits(before)):
                is_same_test = _only_gap(first) == before or (constant_of(first) and sizes.at_most(0, before))
                is_entered = is_same_test or constant_of(first)
                return count if is_same_test else sizes.maximum(count, 1), bool(is_entered) and _only_gap(
                    go
                ) == gap
        return None, False

    def __bool__(self) -> bool:
        return bool(self.steps or self.lasts) or self.count is not None


class _Counting(Rewriter):
    def __init__(self, loops: dict[Op, _Loop]) -> None:
        super().__init__()
        self.loops = loops

    def rewrite(self, op: Op) -> None:
        if op not in self.loops:
            self.copy(op)
            return
        b, found, (body,), attrs = self.builder, self.loops[op], op.blocks, self.attrs(op)
        kept = [k for k in range(1, len(op.inputs)) if k not in found.steps and k not in found.lasts]
        starts = {k: size_of(self.value(op.inputs[k])) for k in found.steps}
        if found.count is not None:
            attrs["count"] = self.size(found.count)
        iteration = self.values[body.params[0]] = iteration_number(attrs["count"])
        self.values.update({body.params[k]: Value(body.params[k].type) for k in found.lasts})

        def count_to(values: list[Value], number: Size) -> None:
            self.values.update(
                {values[k]: b.size(starts[k] + self.size(x) * number) for k, x in found.steps.items()}
            )

        with b.inside(Block([iteration]), repeats=True) as block:
            count_to(body.params, iteration.size)
            block.params += self.fresh([body.params[k] for k in kept])
            self.run(body.ops)
            go = b.constant(True) if found.is_exact else self.value(body.results[0])
            block.results = [go, *(self.value(body.results[k]) for k in kept)]
        b.location, first = op.location, b.constant(True) if found.is_exact else self.value(op.inputs[0])
        (done,) = self.fresh(op.outputs[:1])
        loop = b.append("loop", [first, *(self.value(op.inputs[k]) for k in kept)], attrs, [done], [block])
        is_counted = attrs["count"] is not None and constant_of(first) and constant_of(go)
        number = sizes.maximum(attrs["count"], 0) if is_counted else done.size
        self.values[op.output] = b.size(number)
        count_to(op.outputs, number)
        loop.set_outputs([done, *self.fresh([op.outputs[k] for k in kept])])
        self.values[body.params[0]] = b.size(number - 1)
        for k in found.lasts:
            result = body.results[k]
            last = b.size(self.size(size_of(result))) if result.type == INDEX else self.value(result)
            self.values[op.outputs[k]] = b.apply(
                "where", b.compare("less", 0, number), last, self.value(op.inputs[k])
            )


def _sizes_an_array(found: _Loop) -> bool:
    """The length of a carried array must be carried with it."""
    (body,) = found.op.blocks
    extents = sizes.all_symbols(n for x in (*body.params, *found.op.outputs) for n in x.shape)
    return any(body.params[k] in extents or found.op.outputs[k] in extents for k in found.steps)


def count_loops(program: Block) -> Block:
    """An inner loop's count may make a counter of the outer one, so this is repeated."""
    while loops := {
        op: x for op in program.walk() if op.name == "loop" and (x := _Loop(op)) and not _sizes_an_array(x)
    }:
        program = simplify(_Counting(loops).program(program))
    return program
