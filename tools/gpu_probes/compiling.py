"""The machine, the cost of starting, and the cost of compiling."""

import ctypes
import dataclasses
import importlib.metadata
import itertools
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cuda.bindings import driver

from plait.backends.scalar import maths
from plait.llvm import target
from plait.llvm.builder import F32, F64, PTR, Module

from . import device
from .device import cu, outcome, timed
from .kernels import GPU, entry, kernel, mapping, ptx, read, verdict, write
from .processes import in_fresh_process

PACKAGES = (
    "llvmlite",
    "numpy",
    "ml_dtypes",
    "cuda-bindings",
    "nvidia-cublas",
    "cupy-cuda13x",
    "torch",
    "jax",
)


def probe_machine():
    query = "--query-gpu=name,driver_version,memory.total,persistence_mode"
    subprocess.run(["nvidia-smi", query, "--format=csv"], check=True)
    print(f"CUDA {cu.DriverGetVersion()}, Python {platform.python_version()}, host {target.host().cpu}")
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES))


def start_up():
    print(f"cuInit {timed(cu.Init, 0)[0]:.3f} s, primary context {timed(device.context)[0]:.3f} s")


def probe_start_up():
    script = "import time; t = time.perf_counter(); import cuda.bindings.driver; t = time.perf_counter() - t"
    for _ in range(3):
        subprocess.run([sys.executable, "-c", script + "; print(f'import {t:.3f} s', end=', ')"], check=True)
        in_fresh_process(start_up)


def chain(length):
    def emit(x):
        for name in itertools.islice(itertools.cycle(["tanh", "exp", "log"]), length):
            x = maths.call(name, GPU, x + 1)
        return x * 2

    return mapping(emit, F64)


def many_kernels(count):
    module = Module()
    for number in range(count):
        fn = kernel(PTR, module=module, name=f"probe{number or ''}")
        write(fn.params[0], number, read(fn.params[0], F32, 0) * number)
    return fn


def load_all(folder, pattern, label):
    device.context()
    times = [
        timed(lambda x: entry(device.load(x)), p.read_bytes())[0] for p in sorted(Path(folder).glob(pattern))
    ]
    print(f"{label}: {', '.join(f'{seconds * 1e3:.2f}' for seconds in times)} ms")


def cubin(text):
    device.context()
    link = cu.LinkCreate(0, [], [])
    cu.LinkAddData(link, driver.CUjitInputType.CU_JIT_INPUT_PTX, text, len(text), b"probe", 0, [], [])
    address, size = cu.LinkComplete(link)
    return ctypes.string_at(int(address), size)


def programs():
    return {
        "the process's first kernel": mapping(lambda x: x + 1, F32),
        **{f"{length} maths calls": chain(length) for length in (0, 10, 100, 1000)},
        "100 kernels in a module": many_kernels(100),
    }


def probe_llvm_times():
    for name, fn in programs().items():
        start = time.process_time()
        lines = ptx(fn).count("\n")
        print(f"{name}: {lines} lines of PTX in {(time.process_time() - start) * 1e3:.1f} ms of CPU time")


def probe_driver_times():
    functions = programs()
    print(", ".join(functions))
    with tempfile.TemporaryDirectory() as folder:
        for number, fn in enumerate(functions.values()):
            Path(folder, f"{number}.ptx").write_bytes(ptx(fn).encode() + b"\0")
        in_fresh_process(load_all, folder, "*.ptx", "driver, cold")
        in_fresh_process(load_all, folder, "*.ptx", "driver, from its cache in a new process")
        for path in Path(folder).glob("*.ptx"):
            path.with_suffix(".cubin").write_bytes(cubin(path.read_bytes()))
        in_fresh_process(
            load_all, folder, "*.cubin", "cubin from cuLink, in a new process", CUDA_CACHE_DISABLE="1"
        )


def probe_versions():
    x = np.arange(100, dtype=np.float32)
    for chip in ("sm_75", "sm_80", "sm_90"):
        text = ptx(mapping(lambda x: x + 1, F32), machine=dataclasses.replace(GPU, cpu=chip))
        out = device.Buffer(x.shape, x.dtype)
        device.Launch(entry(device.load(text)), 1, len(x), len(x), out, device.upload(x))()
        print(f"PTX for {chip}: {verdict(out.read(), x + 1)}")
    print(
        "PTX for a later chip:",
        outcome(device.load, text.replace("sm_90", "sm_100").replace("n 8.0", "n 8.8")),
    )
    print("a later version of PTX:", outcome(device.load, text.replace(".version 8.0", ".version 9.9")))
    print("a call of sin:", outcome(device.load, ptx(mapping(lambda x: x.fn.call("sin", F64, x), F64))))
