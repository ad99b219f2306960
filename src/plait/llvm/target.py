"""The machine that code is generated for, and LLVM's passes and code generator for it."""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
from dataclasses import dataclass
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from plait.llvm import far_data, room

# LLVM's global context is not thread-safe.
LOCK = threading.RLock()
VERSION = f"{llvmlite.__version__} {llvm.llvm_version_info}"
PROCESSOR = llvm.get_process_triple().partition("-")[0]
_LONG_MODULE = 100_000  # characters; for more, the second level takes a third longer and gains nothing


def hold() -> None:
    """Keeps other threads out of LLVM."""
    LOCK.acquire()
    llvm.ffi.lib._lock.__enter__()  # any thread may take llvmlite's own lock, to free code


def release() -> None:
    llvm.ffi.lib._lock.__exit__(None, None, None)
    LOCK.release()


@dataclass(frozen=True)
class Target:
    """The triple gives LLVM the system's rules for arguments, registers and probing the stack."""

    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith(("nvptx", "amdgcn"))

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def has_mask_registers(self) -> bool:
        """Without them, a masked store or gather is slow."""
        return self.vector_bytes == 64

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @property
    def has_half_conversions(self) -> bool:
        return not self.is_x86 or "f16c" in self.features

    def __str__(self) -> str:
        return f"{self.triple} {self.cpu} {','.join(sorted(self.features))}"


def _has_arm_bfloat16() -> bool:
    """Linux knows, but LLVM does not ask it."""
    if sys.platform != "linux" or PROCESSOR != "aarch64":
        return False
    at_hwcap2, hwcap2_bf16 = 26, 1 << 14
    return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(at_hwcap2)) & hwcap2_bf16)


def _host_features() -> dict[str, bool]:
    """Where LLVM cannot list them, as on Apple's CPUs, the name of the CPU implies them."""
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:
        return {}


@functools.cache
def host() -> Target:
    room.require()
    features = frozenset(name for name, present in _host_features().items() if present)
    features |= {"bf16"} if _has_arm_bfloat16() else set()
    # Object files are ELF everywhere, which leaves the system's calling convention as it is.
    triple = llvm.get_process_triple() + "-elf" * (sys.platform in ("darwin", "win32"))
    return Target(triple, llvm.get_host_cpu_name(), features)


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = [f"+{name}" for name in sorted(target.features)]
    if target == host():
        # A virtual machine may hide features that the CPU's name implies.
        features = [f"-{name}" for name, on in _host_features().items() if not on] + features
    if target.is_x86:
        features.append("-prefer-256-bit")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=",".join(features), opt=2, reloc="pic", codemodel="small"
    )


machine = functools.cache(_new_machine)


def _prepared(text: str, target: Target, optimise: bool, context: Any = None) -> Any:
    room.require(room.needed(text, target.has_mask_registers))
    module = llvm.parse_assembly(far_data.through_slots(text) if target.is_windows else text, context)
    module.triple = target.triple
    module.data_layout = str(machine(target).target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=1 if len(text) > _LONG_MODULE else 2)
    tuning.loop_vectorization = optimise
    tuning.slp_vectorization = False
    builder = llvm.create_pass_builder(machine(target), tuning)
    if optimise:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
    passes.run(module, builder)
    # Closing it would leak 50 KB, as its class inherits an empty `_dispose` ahead of this one.
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
    return module


def object_code(text: str, target: Target, optimise: bool = False) -> bytes:
    """Compile a module. Explicit vector code gains nothing from the optimiser; scalar loop nests do."""
    with LOCK:
        return bytes(machine(target).emit_object(_prepared(text, target, optimise)))


def object_code_apart(text: str, target: Target, optimise: bool = False) -> bytes:
    """The same code, made in a context of its own, so that other threads can do so meanwhile."""
    library = llvm.ffi.lib
    with LOCK:
        context, own = llvm.create_context(), _new_machine(target)
    with context, own:
        with LOCK:
            module = _prepared(text, target, optimise, context)
        with module, llvm.ffi.OutputString() as message:
            # llvmlite would hold its one lock for the whole call.
            if not (buffer := library.LLVMPY_TargetMachineEmitToMemory._cfn(own, module, 1, message)):
                raise RuntimeError(str(message))
    code = ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    library.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def assembly(text: str, target: Target, optimise: bool = False) -> str:
    with LOCK:
        return str(machine(target).emit_assembly(_prepared(text, target, optimise)))
