"""`explain`: what a function compiles to, by the user's source line."""

from __future__ import annotations

import html
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from plait import pipeline
from plait.capture.program import capture, compiling
from plait.dispatch import Compiled, jit
from plait.ir import dtypes, printer, sizes
from plait.ir.graph import Block, Location
from plait.llvm import target
from plait.loops import expressions as ex
from plait.loops import printer as loop_printer
from plait.loops import statements as s
from plait.precision.narrow import Painting
from plait.precision.picture import svg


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


def _extents(shape: sizes.Shape) -> str:
    return " x ".join(str(extent) if isinstance(extent, int) else "?" for extent in shape) or "1"


def _distinct(lines: list[Location]) -> tuple[Location, ...]:
    return tuple({(line.file, line.line): line for line in lines}.values())


def _steps(kernel: ex.Kernel) -> list[str]:
    named = (f"{x.detail} {x.op}" if x.op in ("reduce", "running") else x.op for x in ex.walk(kernel.roots()))
    return [
        name for name in dict.fromkeys(named) if name not in ("constant", "scalar", "size", "load", "stage")
    ]


def _describe(statement: s.Statement) -> str:
    if isinstance(statement, s.Matmul):
        fused = [step for x in statement.operands if isinstance(x, s.Tile) for step in _steps(x.kernel)]
        shape = _extents((*statement.batch, statement.m, statement.n, statement.k))
        return f"matmul {shape}" + (f", fused with {', '.join(fused)}" if fused else "")
    assert isinstance(statement, ex.Kernel)
    loops = statement.loops or max((x.loops for x in ex.walk(statement.roots())), key=len)
    return f"loop over {_extents(tuple(loop.extent for loop in loops))}: {', '.join(_steps(statement)) or 'copy'}"


def _kernels(program: s.Program) -> Iterator[Item]:
    seen = set()
    for statement in s.flattened(program.body):
        if isinstance(statement, s.Loop) and s.is_scalar_code(statement.body):
            inner = (
                line for x in s.flattened(statement.body) if isinstance(x, ex.Kernel) for line in x.lines
            )
            yield Item("scalar loop", _distinct([statement.location, *inner]))
        elif isinstance(statement, s.Matmul) or (isinstance(statement, ex.Kernel) and statement.has_loops()):
            if id(statement.lines) not in seen:  # the phases of a split reduction share their lines
                seen.add(id(statement.lines))
                yield Item(_describe(statement), _distinct(statement.lines))


class Explanation:
    """Prints as text, and shows as HTML in a notebook."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.kernels: list[Item] = []
        self.library_calls: list[Item] = []
        self.casts: list[Item] = []
        self.colours: list[Colour] = []
        self._painting: Painting | None = None
        self.collectives: list[Item] = []
        self.temporaries: list[Item] = []
        self.rules: list[Item] = []
        self.temporary_bytes = 0
        """Array-sized scratch memory. A size that is known only at run time is estimated."""
        self._stages: dict[str, Callable[[], str]] = {}

    @property
    def stages(self) -> list[str]:
        return list(self._stages)

    def stage(self, name: str) -> str:
        """The IR after a pass, the LLVM IR (`"llvm"`) or the assembly (`"assembly"`)."""
        name = {"asm": "assembly"}.get(name, name)
        if name not in self._stages:
            raise ValueError(f"there is no stage {name!r}; the stages are {', '.join(self._stages)}")
        return self._stages[name]()

    def _observe_painting(self, painting: Painting) -> None:
        self._painting, half = painting, painting.dtype.name
        for node in painting.nodes:
            if node.op.name != "read" or node.is_eligible:  # an argument is no operation
                dtype, why = (
                    half if node.colour == "half" else "float32",
                    node.decided_by or "no pass painted it",
                )
                text = f"{node.name} in {dtype} ({why})"
                self.colours.append(
                    Colour(text, (node.op.location,), node.name, node.colour, node.decided_by)
                )
        self.casts = [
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

    def _inspect(self, program: s.Program) -> None:
        self.kernels = list(_kernels(program))
        slots: dict[int, int] = {}
        for statement in s.flattened(program.body):
            if isinstance(statement, s.Call) and statement.callee.name:
                self.library_calls.append(Item(statement.callee.name, (statement.location,)))
            for made in s.allocations(statement):
                if made.memory.kind == "scratch" and made.shape:
                    size, slot = (
                        sizes.estimate(*made.shape) * made.memory.dtype.itemsize,
                        program.slots[made.memory],
                    )
                    slots[slot] = max(slots.get(slot, 0), size)
                    what = f"{dtypes.short_name(made.memory.dtype)}[{_extents(made.shape)}]"
                    self.temporaries.append(Item(f"{what} is stored because {made.reason}", (made.location,)))
        self.temporary_bytes = sum(slots.values())

    def _summary(self) -> str:
        counts = ((len(self.kernels), "kernel"), (len(self.library_calls), "library call"))
        counted = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for count, noun in counts)
        return f"{self.name}: {counted}, {self.temporary_bytes:,} bytes of temporaries"

    def _notes(self) -> dict[tuple[str, int], tuple[Location, list[str]]]:
        labelled = [(f"kernel {k}: ", item) for k, item in enumerate(self.kernels, start=1)]
        labelled += [("library call: ", item) for item in self.library_calls]
        labelled += [("", item) for item in (*self.temporaries, *self.rules, *self.collectives)]
        labelled += [("", item) for item in (*self.colours, *self.casts) if self._painting]
        notes: dict[tuple[str, int], tuple[Location, list[str]]] = {}
        for label, item in labelled:
            places = {(line.file, line.line): line for line in item.lines if line.line}
            for position, (key, line) in enumerate(sorted(places.items()), start=1):
                text = (
                    label + item.description
                    if position == len(places)
                    else f"fused into {label.rstrip(': ')}"
                )
                found = notes.setdefault(key, (line, []))[1]
                found += [text] * (text not in found)
        return dict(sorted(notes.items()))

    def __str__(self) -> str:
        lines, file = [self._summary()], None
        for place, notes in self._notes().values():
            if place.file != file:
                file = place.file
                lines += ["", file]
            lines += [f"{place.line:5}  {place.text}", *(f"         {note}" for note in notes)]
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        picture = svg(self._painting) if self._painting else ""
        cell = "<td style='text-align:left;vertical-align:top'>"
        rows = (
            f"<tr>{cell}{html.escape(str(place))}</td>{cell}<code>{html.escape(place.text)}</code></td>"
            f"{cell}{'<br>'.join(map(html.escape, notes))}</td></tr>"
            for place, notes in self._notes().values()
        )
        return f"<p><b>{html.escape(self._summary())}</b></p><table>{''.join(rows)}</table>{picture}"


def as_compiled(fn: Any, args: tuple[Any, ...]) -> tuple[Compiled, tuple[Any, ...]]:
    if isinstance(fn, types.MethodType) and isinstance(fn.__func__, Compiled):
        return fn.__func__, (fn.__self__, *args)
    return fn if isinstance(fn, Compiled) else jit(fn), args


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Compile a function for these arguments without running it, and say what it became."""
    compiled, args = as_compiled(fn, args)
    options, explanation = compiled.options, Explanation(getattr(fn, "__qualname__", repr(fn)))
    with compiling():
        captured = capture(compiled.callee, args, kwargs, None, options.static)
        if captured.graph is None:
            raise captured.error or AssertionError
        program, emitted = pipeline.lower(captured.graph, options, target.host(), explanation._observe)
    explanation._inspect(program)
    explanation.rules = [Item(text, (line,)) for text, line in captured.notes]
    modules = [(emitted.kernels, False), (emitted.host, emitted.optimise_host)]
    explanation._stages["llvm"] = lambda: "\n".join(text for text, _ in modules)
    explanation._stages["assembly"] = lambda: "".join(
        target.assembly(x, target.host(), opt) for x, opt in modules if x
    )
    return explanation
