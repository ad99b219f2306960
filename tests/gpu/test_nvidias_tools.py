"""What NVIDIA's own assembler and headers say of Plait's kernels and calls."""

import ctypes
import dataclasses
import importlib.metadata
import re
import subprocess

import emulator
import pytest
from scripts import on_linux

import plait
from benchmarks.gpu import __main__ as race
from benchmarks.scientific import CASES_AT
from plait import selfcheck
from plait.ir.machine import Gpu
from plait.runtime.gpu import cuda, driver

pytestmark = on_linux
H100 = Gpu("sm_90", 132 * 2048, emulator.LIBRARIES)


def installed(wheel, name):
    return next(x.locate() for x in importlib.metadata.files(wheel) if x.name == name)


def assemble(function, arguments, architecture, folder):
    compiled = emulator.jit(
        function, dataclasses.replace(H100, architecture=f"sm_{architecture}"), is_tiny=False
    )
    (source := folder / "kernels.ptx").write_text(ptx := plait.explain(compiled, *arguments).stage("ptx"))
    command = [
        installed("nvidia-cuda-nvcc", "ptxas"),
        "-v",
        f"-arch=sm_{architecture}",
        source,
        "-o",
        folder / "out",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"(\d+) bytes spill", done.stderr)) <= {"0"}, done.stderr
    return ptx


@pytest.mark.parametrize("name", CASES_AT["small"])
def test_the_benchmarks_assemble_without_spills(name, tmp_path):
    case = CASES_AT["small"][name]
    assemble(case.function, case.arguments(), (80, 90)[len(name) % 2], tmp_path)


@pytest.mark.parametrize("program", selfcheck.PROGRAMS)
@pytest.mark.parametrize("architecture", [75, 90])
def test_every_kind_of_kernel_assembles(program, architecture, tmp_path):
    ptx = assemble(selfcheck.as_a_users(program), selfcheck.arguments_for(1, 10**6), architecture, tmp_path)
    assert ".entry" in ptx and not re.search(r"\.(approx|ftz)\b|\bdiv\.full", ptx)


def test_arithmetic_is_never_fused():
    ptx = plait.explain(emulator.jit(lambda a, b: a * b + a), *selfcheck.arguments_for(1, 100)[:2]).stage(
        "ptx"
    )
    assert "mul.rn" in ptx and "add.rn" in ptx and "fma" not in ptx and "ld.global" in ptx


_WORDS = (
    "CUcontext",
    "CUstream",
    "CUevent",
    "CUmemoryPool",
    "CUmodule",
    "CUfunction",
    "CUdeviceptr",
    "size_t",
)


def test_each_call_has_the_parameters_that_cuda_h_declares():
    header = installed("nvidia-cuda-runtime", "cuda.h").read_text(errors="replace")
    for name, kinds in cuda.Cuda.signatures.items():
        plain = name.removesuffix("_v2")
        renamed = re.search(rf"(?m)^#define {plain} +.*?({plain}_v\d)", header)
        assert (renamed[1] if renamed else plain) == name
        params = re.search(rf"CUresult CUDAAPI {plain}\((.*?)\);", header, re.DOTALL)[1]
        widths = [8 if "*" in x or x.split()[0] in _WORDS else 4 for x in params.split(",") if x != "void"]
        assert [ctypes.sizeof(x) for x in kinds] == widths, name
    numbers = cuda.Cuda.attributes
    for constant, value in {
        "CUDA_ERROR_OUT_OF_MEMORY": driver.OUT_OF_MEMORY,
        "CUDA_ERROR_NO_DEVICE": driver.NO_DEVICE,
        "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": numbers["processors"],
        "CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR": numbers["threads"],
        "CU_DEVICE_ATTRIBUTE_WARP_SIZE": numbers["warp"],
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": cuda._MAJOR,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": cuda._MINOR,
        "CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED": numbers["pools"],
        "CU_EVENT_DISABLE_TIMING": driver.EVENT_WITHOUT_TIMING,
        "CU_JIT_ERROR_LOG_BUFFER": cuda._ERROR_LOG,
        "CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES": cuda._ERROR_LOG_BYTES,
    }.items():
        assert int(re.search(rf"\b{constant} += (\w+)", header)[1], 0) == value, constant


def test_the_race_runs(capsys):
    assert race.main(["--scale", "tiny", "--only", "softmax", "jacobi_2d", "--peers"]) == 0
    assert {"softmax", "jacobi_2d", "bfloat16"} <= set(capsys.readouterr().out.split())
