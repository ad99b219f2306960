"""`explain`: what a function compiles to, by the user's source line."""

from __future__ import annotations

import html
import re
import types
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

from plait.backends.gpu import transfers
from plait.capture.program import capture, compiling, location_of
from plait.dispatch import pipeline
from plait.dispatch.backends import resident_operands
from plait.dispatch.dispatcher import Compiled, jit
from plait.dispatch.frames.survey import survey
from plait.graph.precision.narrow import Painting
from plait.graph.precision.payoff import SKIPPED
from plait.graph.precision.picture import svg
from plait.ir import dtypes, printer, sizes
from plait.ir.graph import Block, Location
from plait.llvm import target
from plait.loops.analysis import work
from plait.loops.analysis.units import allocations, is_array_work, units_of_work
from plait.loops.ir import expressions as ex
from plait.loops.ir import printer as loop_printer
from plait.loops.ir import statements as s
from plait.mesh.collectives import Collective


@dataclass(frozen=True)
class Item:
    """One thing that the compiled program does, and the lines that it comes from."""

    description: str
    lines: tuple[Location, ...]

    def __str__(self) -> str:
        return f"{self.description} ({', '.join(map(str, self.lines))})"


@dataclass(frozen=True)
class Colour(Item):
    """What mixed precision decided for one operation: "half", "deny", or "wide" if it is unpainted."""

    operation: str
    colour: str
    decided_by: str


@dataclass(frozen=True)
class Temporary(Item):
    """An array that is stored on the way. A size that is known only at run time is estimated."""

    dtype: dtypes.DType
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return sizes.estimate(*self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Declined(Item):
    """An optimisation that did not apply to a loop."""

    optimisation: str
    reason: str


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True)
class Communication(Item):
    """A collective, such as an "all-reduce". `fallback` says why, if it is for want of a rule."""

    kind: str
    mesh_axes: tuple[str, ...]
    nbytes: int
    fallback: str
    is_overlapped: bool
    iterations: int
    """How many iterations of its loop one halo exchange serves."""


@dataclass(frozen=True)
class Transfer(Item):
    """A copy "to device" or "to host", or a "wait" to learn whether a check on the GPU has failed."""

    direction: str
    nbytes: int
    is_in_loop: bool


def _transfer(found: transfers.Transfer, home: Location) -> Transfer:
    direction, subject, nbytes, lines, is_in_loop = found
    space = subject.space if isinstance(subject, ex.Memory) else "scalar"
    what = {"argument": "an argument", "result": "a result", "scalar": "a scalar"}.get(space, "an array")
    text = f"copy of {what} to the {'GPU' if direction == 'to device' else 'host'}, {nbytes:,} bytes"
    text = ("wait for the GPU's checks" if direction == "wait" else text) + ", in a loop" * is_in_loop
    return Transfer(text, _distinct(list(lines), home), direction, nbytes, is_in_loop)


def _extents(shape: sizes.Shape) -> str:
    return " x ".join(str(extent) if isinstance(extent, int) else "?" for extent in shape) or "1"


def _distinct(lines: list[Location], home: Location) -> tuple[Location, ...]:
    """What a transformation adds, such as the seed of a gradient, has no line but the function's own."""
    return tuple({(line.file, line.line): line for line in lines if line.line}.values()) or (home,)


def _steps(body: s.Body) -> list[str]:
    """Without the operations on the bounds of tiles."""
    stores = [x for x in s.flattened(body) if x.lines or isinstance(x, s.Store)]
    named = [x.op for x in ex.walk(root for x in stores for root in x.roots()) if x.args]
    return list(dict.fromkeys([*named, *(f"{x.op} reduce" for x in stores if isinstance(x, s.Accumulate))]))


def _longest_nest(statement: s.Statement) -> sizes.Shape:
    """A block's loop counts as the loop that was cut."""
    loops = s.counted_loops([statement])
    places = (x for x in s.expressions([statement]) if x.op == "load" and x.memory.space != "work")
    used = ex.reads_of(*(x.position for x in places))
    nest = s.perfect_nest(next((x for x in loops if x.index in used), loops[0]))
    return tuple(
        x.stop if x.index.upper is None or x.index.lower is None else x.index.upper + 1 - x.index.lower
        for x in nest
    )


def _describe(statement: s.Statement) -> str:
    if isinstance(statement, s.Launch) and isinstance(call := statement.body[0], s.Call):
        return f"on the GPU, {call.callee.name}"
    if isinstance(statement, s.Launch):
        longest = max(statement.body, key=work.likely_work)
        text = _describe(longest) if work.own_loops([longest]) else "scalars"
        return "on the GPU, " + re.sub("threaded |vectorised ", "", text)
    if isinstance(statement, s.Matmul):
        fused = _steps(tuple(x for tile in statement.tiles for x in tile.body))
        shape = _extents((*statement.batch, statement.m, statement.n, statement.k))
        return f"matmul {shape}" + (f", fused with {', '.join(fused)}" if fused else "")
    inside = list(s.flattened([statement]))
    loops = [x for x in inside if isinstance(x, s.For)]
    if not loops or not any(map(is_array_work, inside)):
        return "scalar loop"
    steps = [_describe(x) for x in inside if isinstance(x, s.Matmul)] + _steps((statement,))
    kinds = ["threaded"] * any(x.is_threaded and x.location is not None for x in loops)
    kinds += ["vectorised"] * any(x.lanes > 1 and x.location is not None for x in loops)
    extents = _extents(_longest_nest(statement))
    return f"{' '.join([*kinds, 'loop'])} over {extents}: {', '.join(steps) or 'copy'}"


def summarise(statement: s.Statement, home: Location) -> Item:
    """For a unit of work of the function that is defined at `home`."""
    lines = [*filter(None, [getattr(statement, "location", None)]), *s.lines_in([statement])]
    if isinstance(statement, s.Call):
        return Item(f"library call: {statement.callee.name}", _distinct(lines, home))
    return Item(_describe(statement), _distinct(lines, home))


def _calls_python(statement: s.Statement) -> TypeGuard[s.Call]:
    return isinstance(statement, s.Call) and not statement.callee.address


def _is_call(unit: s.Statement) -> bool:
    return isinstance(unit.body[0] if isinstance(unit, s.Launch) else unit, s.Call)


def _kernels(program: s.Program, home: Location) -> Iterator[Item]:
    """The edges and phases of one nest count as one."""
    seen: set[object] = set()
    for statement in (x for x in units_of_work(program.body) if not _is_call(x)):
        stores = [
            x for x in s.flattened([statement]) if isinstance(x, s.Store | s.Accumulate | s.Set | s.Matmul)
        ]
        lines = {id(x.lines) for x in stores if x.lines}
        own = {x for x in s.memories(statement) if x.space == "work" and x not in statement.effects.writes}
        if (lines or getattr(statement, "location", None)) and seen.isdisjoint(lines | own):
            yield summarise(statement, home)
        seen |= lines | own if lines else set()


class Explanation:
    """Prints as text, and shows as HTML in a notebook."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.kernels: list[Item] = []
        self.library_calls: list[Item] = []
        self.casts: list[Item] = []
        self.colours: list[Colour] = []
        self._paintings: list[Painting] = []
        self.collectives: list[Communication] = []
        self.temporaries: list[Temporary] = []
        self.rules: list[Item] = []
        self.declined: list[Declined] = []
        self.interpreted: list[Item] = []
        """The statements that Python runs. The other lists then cover what needs no result of theirs."""
        self.transfers: list[Transfer] = []
        self.temporary_bytes = 0
        """Array-sized scratch memory. A size that is known only at run time is estimated."""
        self._stages: dict[str, Callable[[], str]] = {}

    @property
    def stages(self) -> list[str]:
        return list(self._stages)

    def stage(self, name: str) -> str:
        """The IR after a pass, `"llvm"`, `"assembly"`, or a GPU's `"ptx"` or `"amdgcn"`."""
        name = {"asm": "assembly"}.get(name, name)
        if name not in self._stages:
            raise ValueError(f"there is no stage {name!r}; the stages are {', '.join(self._stages)}")
        return self._stages[name]()

    def _observe_painting(self, painting: Painting) -> None:
        if not self._paintings:
            self.casts = []
        self._paintings.append(painting)
        for node in painting.nodes:
            if not node.is_input:
                name = painting.dtype.name if node.colour == "half" else "float32"
                text = f"{node.name} in {name} ({node.decided_by or 'no pass painted it'})"
                lines = (node.op.location,)
                self.colours.append(Colour(text, lines, node.name, node.colour, node.decided_by))
        self.casts += [
            Item(f"cast of {what} to {dtype.name}" + ", in a loop" * in_loop, (location,))
            for what, dtype, location, in_loop in painting.casts
        ]

    def _observe(self, name: str, ir: Block | s.Program | Painting) -> None:
        if isinstance(ir, Painting):
            self._observe_painting(ir)
            return
        text = printer.show(ir) if isinstance(ir, Block) else loop_printer.show(ir)
        self._stages[name] = lambda: text
        if name != "simplify" or not isinstance(ir, Block):
            return
        casts = [op for op in ir.walk() if op.name == "cast" and op.output.shape]
        names = ((dtypes.short_name(op.inputs[0].dtype), dtypes.short_name(op.output.dtype)) for op in casts)
        self.casts = [Item(f"cast {a} to {b}", (op.location,)) for op, (a, b) in zip(casts, names)]

    def _inspect(self, program: s.Program, home: Location) -> None:
        self.kernels = list(_kernels(program, home))
        slots: dict[int, int] = {}
        covered = {x.body[0] for x in s.flattened(program.body) if isinstance(x, s.Launch)}
        for statement in s.flattened(program.body):
            if isinstance(statement, s.Call) and isinstance(sent := statement.callee.run, Collective):
                details = (
                    sent.kind,
                    sent.names,
                    sent.nbytes,
                    sent.fallback,
                    sent.is_overlapped,
                    sent.iterations,
                )
                self.collectives.append(Communication(str(sent), statement.lines, *details))
            elif isinstance(statement, s.Launch) and isinstance(call := statement.body[0], s.Call):
                self.library_calls.append(Item(f"{call.callee.name}, on the GPU", call.lines))
            elif _calls_python(statement) and statement.callee.name and statement not in covered:
                self.library_calls.append(Item(statement.callee.name, statement.lines))
            for made in allocations(statement):
                if made.reason and made.shape:
                    dtype, slot = made.memory.dtype, program.slots.get(made.memory)
                    what = f"{dtypes.short_name(dtype)}[{_extents(made.shape)}]"
                    shape = tuple(sizes.estimate(extent) for extent in made.shape)
                    item = Temporary(f"{what} is stored because {made.reason}", made.lines, dtype, shape)
                    self.temporaries.append(item)
                    if slot is not None:
                        slots[slot] = max(slots.get(slot, 0), item.nbytes)
        self.temporary_bytes = sum(slots.values())

    def _summary(self) -> str:
        counts = (
            f"{_counted(len(self.kernels), 'kernel')}, {_counted(len(self.library_calls), 'library call')}"
        )
        summary = f"{self.name}: {counts}, {self.temporary_bytes:,} bytes of temporaries"
        if self.interpreted:
            summary += f"; Python runs {_counted(len(self.interpreted), 'statement')}"
        if self._paintings:
            narrowed = sum(item.colour == "half" for item in self.colours)
            summary += f"; {narrowed} of {_counted(len(self.colours), 'float32 operation')} narrowed"
            summary += f", with {_counted(len(self.casts), 'cast')}"
        if skipped := sum(item.decided_by.startswith(SKIPPED) for item in self.colours):
            summary += f"; {SKIPPED} for {_counted(skipped, 'matmul')}, as it would be slower"
        return summary

    def _notes(self) -> list[tuple[Location, list[str]]]:
        """Each source line, in order, with what is said about it."""
        notes: dict[tuple[str, int], list[str]] = defaultdict(list)
        fused: dict[tuple[str, int], list[str]] = defaultdict(list)
        for number, kernel in enumerate(self.kernels, start=1):
            keys = sorted({(line.file, line.line) for line in kernel.lines})
            for key in keys[:-1]:
                fused[key].append(str(number))
            for key in keys[-1:]:
                notes[key].append(f"kernel {number}: {kernel.description}")
        for key, numbers in fused.items():
            notes[key].insert(0, f"fused into kernel{'s' * (len(numbers) > 1)} {', '.join(numbers)}")
        others = [*self.temporaries, *self.rules, *self.collectives, *self.transfers, *self.declined]
        others += self.interpreted
        others += [*self.colours, *self.casts] if self._paintings else []
        for label, items in (("library call: ", self.library_calls), ("", others)):
            for item in items:
                for line in item.lines:
                    notes[line.file, line.line].append(label + item.description)
        return [
            (Location(file, line, ""), list(dict.fromkeys(texts)))
            for (file, line), texts in sorted(notes.items())
            if line
        ]

    def __str__(self) -> str:
        lines, file = [self._summary()], None
        for place, notes in self._notes():
            if place.file != file:
                file = place.file
                lines += ["", file]
            lines += [f"{place.line:5}  {place.text}", *(f"         {note}" for note in notes)]
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        picture = "".join(map(svg, self._paintings))
        cell = "<td style='text-align:left;vertical-align:top'>"
        rows = (
            f"<tr>{cell}{html.escape(str(place))}</td>{cell}<code>{html.escape(place.text)}</code></td>"
            f"{cell}{'<br>'.join(map(html.escape, notes))}</td></tr>"
            for place, notes in self._notes()
        )
        return f"<p><b>{html.escape(self._summary())}</b></p><table>{''.join(rows)}</table>{picture}"


def as_compiled(fn: Any, args: tuple[Any, ...]) -> tuple[Compiled, tuple[Any, ...]]:
    if isinstance(fn, types.MethodType) and isinstance(fn.__func__, Compiled):
        return fn.__func__, (fn.__self__, *args)
    return fn if isinstance(fn, Compiled) else jit(fn), args


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Compile a function for these arguments without running it, and say what it became."""
    compiled, args = as_compiled(fn, args)
    options = replace(compiled.options, has_premises=True)
    explanation = Explanation(getattr(fn, "__qualname__", repr(fn)))
    with compiling():
        captured = capture(
            compiled.callee, args, kwargs, None, options.static, allows_asides=compiled.allows_asides
        )
        refusals = [*compiled.refusals, *captured.asides]
        if captured.error and compiled.may_fall_back and not captured.outside.sharding:
            rest, more = survey(
                compiled.function, captured.error, lambda x: capture(x, args, kwargs, None, options.static)
            )
            captured, refusals = rest or captured, refusals + more
        places = {x.location[:2]: x for x in refusals}
        explanation.interpreted = [Item(f"run by Python: {x.cause}", (x.location,)) for x in places.values()]
        if captured.graph is None and places:
            return explanation
        if captured.graph is None:
            raise captured.error or AssertionError
        options = options.for_arrays_on(captured.outside.device)
        program, emitted, planning = pipeline.lower(
            captured.graph, options, target.host(), explanation._observe, captured.outside.sharding
        )
    explanation._inspect(program, location_of(compiled.function))
    explanation.declined = [
        Declined(f"no {x}: {why}", (line,), x, why) for x, line, why in dict.fromkeys(planning.declined)
    ]
    explanation.rules = [Item(text, (line,)) for text, line in captured.notes]
    explanation._stages |= options.backend.stages(emitted, planning.machine)
    if planning.machine.gpu:
        found = transfers.transfers(program, resident_operands(captured, program))
        explanation.transfers = [_transfer(x, location_of(compiled.function)) for x in found]
    return explanation
