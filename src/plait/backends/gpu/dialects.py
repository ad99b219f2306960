"""What is particular to each maker's GPUs in LLVM IR, and its translation to what their driver loads."""

from __future__ import annotations

import abc
import re
from collections.abc import Sequence

from plait.ir.machine import Gpu
from plait.llvm import target
from plait.llvm.builder import I32, I64, PTR, VOID, Function, Module, Type, Val
from plait.llvm.target import Target
from plait.runtime import cache, installation

_SHARED_WORDS = 64
# LLVM ends the process on an intrinsic that it cannot make for a GPU.
_KNOWN = re.compile(
    r"llvm\.(nvvm\.|amdgcn\.|(fabs|sqrt|floor|ceil|trunc|rint|copysign|fma|fmuladd|ctpop|[su](min|max)"
    r"|fpto[su]i\.sat|[su](add|sub|mul)\.with\.overflow)\.)"
)


class Dialect(abc.ABC):
    target: Target
    convention: str
    attributes = "convergent nounwind"
    scope: str
    """Of an atomic operation that every thread of the GPU sees."""
    thread_number: str
    block_number: str

    @abc.abstractmethod
    def block_barrier(self, fn: Function) -> None: ...

    @abc.abstractmethod
    def warp_barrier(self, fn: Function) -> None: ...

    @abc.abstractmethod
    def from_lane(self, word: Val, lane: Val) -> Val:
        """Another thread's 32 bits. The whole warp must ask at once."""

    def assembly(self, text: str) -> str:
        return target.assembly(text, self.target, optimise=True)

    def _compiled(self, text: str) -> bytes:
        return self.assembly(text).encode()

    def code(self, text: str) -> bytes:
        """Through the disk cache."""
        if unknown := [x for x in re.findall(r"(?m)^declare .*? @([\w.]+)\(", text) if not _KNOWN.match(x)]:
            raise NotImplementedError(f"{unknown[0]} has no form for a GPU")
        key = cache.key(installation.DIGEST, target.VERSION, str(self.target), text)
        if (code := cache.read(key)) is None:
            cache.write(key, code := self._compiled(text))
        return code

    def kernel(self, module: Module, name: str, params: Sequence[Type]) -> Function:
        module.functions[name] = Function(module, name, VOID, params, self.convention, self.attributes)
        return module.functions[name]

    def thread_in_block(self, fn: Function) -> Val:
        return fn.call(self.thread_number, I32).convert("zext", I64)

    def block(self, fn: Function) -> Val:
        return fn.call(self.block_number, I32).convert("zext", I64)

    def shared_words(self, fn: Function) -> Val:
        fn.module.globals["shared"] = f"internal addrspace(3) global [{_SHARED_WORDS} x i64] undef, align 8"
        return fn.emit(PTR, "addrspacecast ptr addrspace(3) @shared to ptr")

    def atomic(self, operation: str, pointer: Val, value: Val) -> Val:
        return value.fn.emit(value.type, f"atomicrmw {operation} {pointer}, {value} {self.scope} monotonic")

    def peek(self, word: Val) -> Val:
        return word.fn.emit(I64, f"load atomic i64, {word} {self.scope} monotonic, align 8")


class Nvptx(Dialect):
    """Its code is PTX, which the driver compiles for that architecture or any later one."""

    convention, scope = "ptx_kernel", 'syncscope("device")'
    thread_number, block_number = "llvm.nvvm.read.ptx.sreg.tid.x", "llvm.nvvm.read.ptx.sreg.ctaid.x"

    def __init__(self, architecture: str) -> None:
        known = max(x for x in (70, 75, 80, 86, 89, 90) if x <= int(architecture.removeprefix("sm_")))
        self.target = Target("nvptx64-nvidia-cuda", f"sm_{known}", frozenset(["ptx78"]))

    def block_barrier(self, fn: Function) -> None:
        fn.call("llvm.nvvm.barrier.cta.sync.aligned.all", VOID, fn.const(I32, 0))

    def warp_barrier(self, fn: Function) -> None:
        fn.call("llvm.nvvm.bar.warp.sync", VOID, fn.const(I32, -1))

    def from_lane(self, word: Val, lane: Val) -> Val:
        every, last = word.fn.const(I32, -1), word.fn.const(I32, 31)
        return word.fn.call("llvm.nvvm.shfl.sync.idx.i32", I32, every, word, lane.convert("trunc", I32), last)


class Amdgcn(Dialect):
    """Its code is an object file, which the driver's own linker finishes."""

    convention, scope = "amdgpu_kernel", 'syncscope("agent")'
    thread_number, block_number = "llvm.amdgcn.workitem.id.x", "llvm.amdgcn.workgroup.id.x"

    def __init__(self, architecture: str, block: int) -> None:
        self.target = Target("amdgcn-amd-amdhsa", architecture, frozenset())
        self.attributes += f' "amdgpu-flat-work-group-size"="1,{block}" "uniform-work-group-size"="true"'

    def _barrier(self, fn: Function, scope: str, intrinsic: str) -> None:
        """By itself it orders no memory."""
        fn.line(f'fence syncscope("{scope}") release')
        fn.call(intrinsic, VOID)
        fn.line(f'fence syncscope("{scope}") acquire')

    def block_barrier(self, fn: Function) -> None:
        self._barrier(fn, "workgroup", "llvm.amdgcn.s.barrier")

    def warp_barrier(self, fn: Function) -> None:
        self._barrier(fn, "wavefront", "llvm.amdgcn.wave.barrier")

    def from_lane(self, word: Val, lane: Val) -> Val:
        return word.fn.call("llvm.amdgcn.ds.bpermute", I32, lane.convert("trunc", I32) * 4, word)

    def _placed(self, text: str) -> str:
        """Stacks and tables have address spaces of their own. ROCm 6 loads code objects of version 5."""
        stack = r"\1.own = \2, addrspace(5)\n  \1 = addrspacecast ptr addrspace(5) \1.own to ptr"
        text = re.sub(r"(%\w+) = (alloca .*)", stack, text)
        for name in re.findall(r"(?m)^(@[\w.]+) = internal constant", text):
            text = text.replace(f"{name} = internal", f"{name}.own = internal addrspace(4)")
            place = f"ptr addrspacecast (ptr addrspace(4) {name}.own to ptr)"
            text = re.sub(rf"ptr {re.escape(name)}(?![\w.])", place, text)
        version = '!{i32 1, !"amdhsa_code_object_version", i32 500}'
        return f"{text}!llvm.module.flags = !{{!9999}}\n!9999 = {version}\n"

    def assembly(self, text: str) -> str:
        return super().assembly(self._placed(text))

    def _compiled(self, text: str) -> bytes:
        return target.object_code(self._placed(text), self.target, optimise=True)


def dialect_of(gpu: Gpu) -> Dialect:
    return Amdgcn(gpu.architecture, gpu.block) if gpu.is_amd else Nvptx(gpu.architecture)
