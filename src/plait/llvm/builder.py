"""A small builder for LLVM IR text.

`llvmlite.ir` builds an object graph and then prints it, which costs more than LLVM spends compiling a
typical kernel. This one appends lines. Integers are signed unless a method says otherwise, and a scalar
that meets a vector is broadcast. Arithmetic on constant sizes is done here, as kernels meet no optimiser.
"""

from __future__ import annotations

import ctypes
import operator
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

_BITS = {"half": 16, "float": 32, "double": 64, "ptr": 64, "void": 0}
_FLOATS = ("half", "float", "double")
_CACHE_LINE = 64
_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_}
_NEUTRAL = {"add": "0", "sub": "0", "mul": "1", "and": "-1"}
_DECIDED = {"slt": operator.lt, "sgt": operator.gt, "eq": operator.eq}


class Type(NamedTuple):
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in _FLOATS

    @property
    def bits(self) -> int:
        """The width of one element."""
        return _BITS[self.element] if self.element in _BITS else int(self.element[1:])

    @property
    def scalar(self) -> Type:
        return Type(self.element)

    @property
    def suffix(self) -> str:
        """This type as it is spelled in the name of an intrinsic."""
        name = "p0" if self.element == "ptr" else f"{'f' if self.is_float else 'i'}{self.bits}"
        return name if self.lanes == 1 else f"v{self.lanes}{name}"

    def times(self, lanes: int) -> Type:
        return Type(self.element, lanes)


I1, I8, I16, I32, I64 = (Type(f"i{bits}") for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = (Type(name) for name in _FLOATS)
PTR, VOID = Type("ptr"), Type("void")
UNOPTIMISED = "noinline optnone"
"""For functions that take a negligible share of the time: they compile several times faster."""

Operand: TypeAlias = "Val | int | float"


def _literal(element: Type, value: float) -> str:
    if element.is_float:
        if element == F32:
            value = ctypes.c_float(value).value
        return "0x" + struct.pack(">d", value).hex()
    if element == PTR:
        return "null"
    half = 1 << (element.bits - 1)
    return str((int(value) + half) % (2 * half) - half)


_TRUE = _literal(I1, 1)


class Val:
    """An SSA value or a constant. Its operators emit instructions into its function."""

    __slots__ = ("fn", "ref", "type")

    def __init__(self, fn: Function, type: Type, ref: str) -> None:
        self.fn, self.type, self.ref = fn, type, ref

    def __str__(self) -> str:
        element, lanes = self.type
        return f"{element} {self.ref}" if lanes == 1 else f"<{lanes} x {element}> {self.ref}"

    @property
    def number(self) -> int | None:
        """Its value, if it is a constant `I64`."""
        return (
            int(_literal(I64, int(self.ref))) if self.ref[0] in "-0123456789" and self.type == I64 else None
        )

    def __bool__(self) -> bool:
        raise TypeError("an LLVM value has no truth value: use Function.when or select")

    def like(self, value: Operand) -> Val:
        """`value` as a constant of this type, or broadcast to this many lanes."""
        if isinstance(value, Val):
            return value.splat(self.type.lanes) if value.type.lanes == 1 else value
        return self.fn.const(self.type, value)

    def splat(self, lanes: int) -> Val:
        if lanes == self.type.lanes:
            return self
        wide = self.type.times(lanes)
        if not self.ref.startswith("%"):
            return Val(self.fn, wide, f"splat ({self})")
        first = self.fn.emit(wide, f"insertelement {wide} poison, {self}, i32 0")
        return self.fn.emit(wide, f"shufflevector {first}, {wide} poison, <{lanes} x i32> zeroinitializer")

    def binary(self, opcode: str, other: Operand) -> Val:
        right = self.like(other)
        left = right.like(self)
        if opcode in _FOLDED and left.type == I64:
            if right.ref == _NEUTRAL[opcode]:
                return left
            if left.ref == _NEUTRAL[opcode] and opcode != "sub":
                return right
            if (a := left.number) is not None and (b := right.number) is not None:
                return self.fn.const(I64, _FOLDED[opcode](a, b))
        return self.fn.emit(left.type, f"{opcode} {left}, {right.ref}")

    def compare(self, predicate: str, other: Operand) -> Val:
        """A comparison by its LLVM predicate, such as `ult` or `uno`."""
        right = self.like(other)
        left = right.like(self)
        if predicate in _DECIDED and (a := left.number) is not None and (b := right.number) is not None:
            return self.fn.const(I1, _DECIDED[predicate](a, b))
        opcode = "fcmp" if left.type.is_float else "icmp"
        return self.fn.emit(I1.times(left.type.lanes), f"{opcode} {predicate} {left}, {right.ref}")

    def __add__(self, other: Operand) -> Val:
        return self.binary("fadd" if self.type.is_float else "add", other)

    def __sub__(self, other: Operand) -> Val:
        return self.binary("fsub" if self.type.is_float else "sub", other)

    def __mul__(self, other: Operand) -> Val:
        return self.binary("fmul" if self.type.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Val:
        """Float division, or integer division that rounds towards zero."""
        return self.binary("fdiv" if self.type.is_float else "sdiv", other)

    def __mod__(self, other: Operand) -> Val:
        return self.binary("srem", other)

    def __and__(self, other: Operand) -> Val:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Val:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Val:
        return self.binary("xor", other)

    def __lshift__(self, other: Operand) -> Val:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Val:
        return self.binary("ashr", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Operand) -> Val:
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> Val:
        return self.like(other) / self

    def __neg__(self) -> Val:
        return self.fn.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def __lt__(self, other: Operand) -> Val:
        return self.compare("olt" if self.type.is_float else "slt", other)

    def __le__(self, other: Operand) -> Val:
        return self.compare("ole" if self.type.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Val:
        return self.compare("ogt" if self.type.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Val:
        return self.compare("oge" if self.type.is_float else "sge", other)

    def eq(self, other: Operand) -> Val:
        return self.compare("oeq" if self.type.is_float else "eq", other)

    def ne(self, other: Operand) -> Val:
        return self.compare("une" if self.type.is_float else "ne", other)

    def select(self, if_true: Operand, if_false: Operand) -> Val:
        """Choose by this condition. At least one of the choices is a `Val`."""
        known = [choice for choice in (if_true, if_false) if isinstance(choice, Val)]
        lanes = max(value.type.lanes for value in (self, *known))
        model = Val(self.fn, known[0].type.times(lanes), "poison")
        return self.fn.emit(model.type, f"select {self}, {model.like(if_true)}, {model.like(if_false)}")

    def convert(self, opcode: str, element: Type) -> Val:
        """A lane-wise LLVM conversion, such as `sext`, `fptosi` or `bitcast`."""
        target = element.times(self.type.lanes)
        return self if target == self.type else self.fn.emit(target, f"{opcode} {self} to {target}")

    def intrinsic(self, name: str, *others: Operand) -> Val:
        """Call `llvm.<name>`, whose operands and result all have this type."""
        operands = [self, *(self.like(other) for other in others)]
        lanes = max(operand.type.lanes for operand in operands)
        wide = self.type.times(lanes)
        return self.fn.call(f"llvm.{name}.{wide.suffix}", wide, *(x.splat(lanes) for x in operands))

    def any(self) -> Val:
        """Whether any lane of this condition holds."""
        if self.type.lanes == 1:
            return self
        return self.fn.call(f"llvm.vector.reduce.or.{self.type.suffix}", I1, self)

    def lane(self, index: int | Val) -> Val:
        if self.type.lanes == 1:
            return self
        return self.fn.emit(self.type.scalar, f"extractelement {self}, {self.fn.index(index)}")

    def with_lane(self, index: int | Val, value: Val) -> Val:
        if self.type.lanes == 1:
            return value
        return self.fn.emit(self.type, f"insertelement {self}, {value}, {self.fn.index(index)}")

    def shuffle(self, picks: Sequence[int], other: Val | None = None) -> Val:
        """The lanes `picks` of this vector followed by `other`."""
        if len(picks) == 1 and other is None:
            return self.lane(picks[0])
        second = other if other is not None else f"{self.type} poison"
        order = self.fn.vector(I32, picks)
        return self.fn.emit(self.type.times(len(picks)), f"shufflevector {self}, {second}, {order}")

    def offset(self, element: Type, count: int | Val) -> Val:
        """This pointer advanced by `count` elements; a vector of counts gives a vector of pointers."""
        count = self.fn.index(count)
        if count.ref == "0":
            return self
        return self.fn.emit(PTR.times(count.type.lanes), f"getelementptr {element}, {self}, {count}")

    def prefetch(self, size: int = 1) -> None:
        """Hint at a read of `size` bytes from this pointer, which need not be valid."""
        read, every_level, data = (self.fn.const(I32, flag) for flag in (0, 3, 1))
        for line in range(0, size, _CACHE_LINE):
            self.fn.call("llvm.prefetch.p0", VOID, self.offset(I8, line), read, every_level, data)

    def load(self, type: Type, mask: Val | None = None, metadata: str = "") -> Val:
        """Load through this pointer, or gather through these pointers. Masked-off lanes give zero."""
        align = max(type.bits // 8, 1)
        if mask is None and self.type.lanes == 1:
            return self.fn.emit(type, f"load {type}, {self}, align {align}{metadata}")
        mask = mask if mask is not None else self.fn.const(I1.times(type.lanes), 1)
        name = f"llvm.masked.{'load' if self.type.lanes == 1 else 'gather'}.{type.suffix}.{self.type.suffix}"
        return self.fn.call(name, type, self, mask, self.fn.const(type, 0))

    def store(self, value: Val, mask: Val | None = None, metadata: str = "") -> None:
        """Store through this pointer, or scatter through these pointers."""
        if mask is None and self.type.lanes == 1:
            self.fn.line(f"store {value}, {self}, align {max(value.type.bits // 8, 1)}{metadata}")
            return
        mask = mask if mask is not None else self.fn.const(I1.times(value.type.lanes), 1)
        kind = "store" if self.type.lanes == 1 else "scatter"
        self.fn.call(f"llvm.masked.{kind}.{value.type.suffix}.{self.type.suffix}", VOID, value, self, mask)


class Variable:
    """A mutable local, which LLVM keeps in a register."""

    def __init__(self, fn: Function, type: Type) -> None:
        self.type = type
        self.address = fn.stack(type)

    def get(self) -> Val:
        return self.address.fn.emit(self.type, f"load {self.type}, {self.address}")

    def set(self, value: Operand) -> None:
        fn = self.address.fn
        fn.line(f"store {Val(fn, self.type, 'poison').like(value)}, {self.address}")


class Function:
    """One function being written, with structured control flow."""

    def __init__(
        self, module: Module, name: str, result: Type, params: Sequence[Type], prefix: str, suffix: str
    ):
        self.module, self.name, self.result = module, name, result
        self.params = [Val(self, type, f"%p{position}") for position, type in enumerate(params)]
        self.param_attributes = [""] * len(params)
        self._prefix, self._suffix = prefix, suffix
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self.loop_depth = 0
        """How many loops are open."""

    def __str__(self) -> str:
        ending = "ret void" if self.result == VOID else "unreachable"
        params = ", ".join(
            str(x).replace("%", f"{extra}%") for x, extra in zip(self.params, self.param_attributes)
        )
        header = f"define {self._prefix} {self.result} @{self.name}({params}) {self._suffix} {{"
        return "\n".join([header, *self._allocas, *self._lines, f"  {ending}", "}"])

    def line(self, text: str) -> None:
        self._lines.append("  " + text)

    def emit(self, type: Type, text: str) -> Val:
        self._count += 1
        self._lines.append(f"  %v{self._count} = {text}")
        return Val(self, type, f"%v{self._count}")

    def const(self, type: Type, value: float) -> Val:
        if type.lanes == 1:
            return Val(self, type, _literal(type, value))
        return self.const(type.scalar, value).splat(type.lanes)

    def vector(self, element: Type, values: Sequence[float]) -> Val:
        if len(values) == 1:
            return self.const(element, values[0])
        items = ", ".join(f"{element} {_literal(element, value)}" for value in values)
        return Val(self, element.times(len(values)), f"<{items}>")

    def index(self, value: int | Val) -> Val:
        return value if isinstance(value, Val) else Val(self, I64, str(value))

    def symbol(self, name: str) -> Val:
        """The address of a function or global of this module."""
        return Val(self, PTR, f"@{name}")

    def stack(self, type: Type, count: int = 1) -> Val:
        """Room for `count` values in this function's frame."""
        self._count += 1
        whole = str(type) if count == 1 else f"[{count} x {type}], align 64"
        self._allocas.append(f"  %v{self._count} = alloca {whole}")
        return Val(self, PTR, f"%v{self._count}")

    def variable(self, initial: Val) -> Variable:
        variable = Variable(self, initial.type)
        variable.set(initial)
        return variable

    def call(self, callee: str | Val, result: Type, *args: Val) -> Val:
        """Call a pointer, or a name, which is declared if this module does not define it."""
        if isinstance(callee, str):
            self.module.declare(callee, result, [arg.type for arg in args])
            callee = self.symbol(callee)
        text = f"call {result} {callee.ref}({', '.join(map(str, args))})"
        if result == VOID:
            self.line(text)
            return Val(self, VOID, "")
        return self.emit(result, text)

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def start(self, label: str) -> None:
        """Fall through into a new block."""
        self._lines.append(f"  br label %{label}\n{label}:")

    def leave(self, terminator: str) -> None:
        """End the block. What follows is unreachable until the next `start`."""
        self._lines.append(f"  {terminator}\n{self.label()}:")

    def ret(self, value: Val | None = None) -> None:
        self.leave("ret void" if value is None else f"ret {value}")

    def jump_unless(self, condition: Val, label: str, weights: str = "") -> None:
        if condition.ref == _TRUE:
            return
        onward = self.label()
        self._lines.append(f"  br {condition}, label %{onward}, label %{label}{weights}\n{onward}:")

    @contextmanager
    def when(self, condition: Val, rare: bool = False) -> Iterator[None]:
        after = self.label()
        weights = ", !prof " + self.module.metadata('!{!"branch_weights", i32 1, i32 2000}') if rare else ""
        self.jump_unless(condition, after, weights)
        yield
        self.start(after)

    def branches(self, condition: Val) -> Iterator[bool]:
        """Write `for taken in fn.branches(c):` to emit the true branch and then the false one."""
        otherwise, after = self.label(), self.label()
        self.jump_unless(condition, otherwise)
        yield True
        self._lines.append(f"  br label %{after}\n{otherwise}:")
        yield False
        self.start(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop that gives its exit label, for `jump_unless`."""
        head, after = self.label(), self.label()
        self.start(head)
        self.loop_depth += 1
        yield after
        self.loop_depth -= 1
        self._lines.append(f"  br label %{head}\n{after}:")

    @contextmanager
    def loop(
        self, start: int | Val, stop: int | Val, step: int | Val = 1, *, may_be_empty: bool = True
    ) -> Iterator[Val]:
        """`for index in range(start, stop, step)` with a positive step."""
        counter = self.variable(self.index(start))
        head, after = self.label(), self.label()
        if may_be_empty:
            self.jump_unless(self.index(start) < stop, after)
        self.start(head)
        index = counter.get()
        self.loop_depth += 1
        yield index
        self.loop_depth -= 1
        following = index.binary("add nsw", step)
        counter.set(following)
        again = following < stop
        self._lines.append(f"  br {again}, label %{head}, label %{after}\n{after}:")


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self.globals: dict[str, str] = {}
        self._declared: dict[str, str] = {}
        self._metadata: dict[str, str] = {}

    def function(
        self, name: str, result: Type, params: Sequence[Type], *, exported: bool = False, attributes: str = ""
    ) -> Function:
        linkage = "" if exported else "internal"
        self.functions[name] = Function(self, name, result, params, linkage, f"nounwind {attributes}")
        return self.functions[name]

    def declare(self, name: str, result: Type, params: Sequence[Type], attributes: str = "") -> None:
        if name not in self._declared:
            self._declared[name] = f"declare {result} @{name}({', '.join(map(str, params))}) {attributes}"

    def table(self, name: str, element: Type, values: Sequence[float]) -> None:
        """Define a constant array."""
        items = ", ".join(f"{element} {_literal(element, value)}" for value in values)
        self.globals[name] = f"internal constant [{len(values)} x {element}] [{items}], align 64"

    def metadata(self, node: str) -> str:
        return self._metadata.setdefault(node, f"!{len(self._metadata)}")

    def __str__(self) -> str:
        parts = [f"@{name} = {text}" for name, text in self.globals.items()]
        parts += [text for name, text in self._declared.items() if name not in self.functions]
        parts += map(str, self.functions.values())
        parts += [f"{ref} = {node}" for node, ref in self._metadata.items()]
        return "\n".join(parts) + "\n"
