"""cuBLAS from NVIDIA's wheel, on our stream and our pointers."""

import ctypes
import functools
import importlib.metadata
import re
from pathlib import Path

import ml_dtypes
import numpy as np

from . import device
from .device import Buffer, cu, device_seconds, stream, synchronise, timed, upload, wall_seconds
from .processes import in_fresh_process

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
COMPUTE_32F, COMPUTE_32F_PEDANTIC, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 69, 70, 77
DISALLOW_REDUCED_PRECISION_REDUCTION = 16


@functools.cache
def library():
    (file,) = (
        file for file in importlib.metadata.files("nvidia-cublas") if file.name.startswith("libcublas.so")
    )
    return ctypes.CDLL(str(file.locate()))


def call(name, *args):
    if status := getattr(library(), "cublas" + name)(*args):
        raise RuntimeError(f"status {status} from cublas{name}")


@functools.cache
def handle():
    on, result = ctypes.c_void_p(int(stream())), ctypes.c_void_p()
    call("Create_v2", ctypes.byref(result))
    call("SetStream_v2", result, on)
    return result


def product(out, a, b, compute=None):
    """A step that enqueues `out = a @ b`. cuBLAS is column-major, so it is asked for the transpose."""
    (m, k), n, double = a.shape, b.shape[1], a.dtype == "f8"
    one, zero = (ctypes.byref((ctypes.c_double if double else ctypes.c_float)(x)) for x in (1, 0))

    def matrix(x):
        return ctypes.c_void_p(int(x)), DATA_TYPES[x.dtype.name], x.shape[1]

    compute = compute or (COMPUTE_64F if double else COMPUTE_32F)
    args = (0, 0, n, m, k, one, *matrix(b), *matrix(a), zero, *matrix(out), compute, -1)
    return functools.partial(call, "GemmEx", handle(), *args)


def factors(m, n, k, dtype):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, "f4").astype(dtype) for shape in ((m, k), (k, n))]


def relative_error(actual, a, b):
    """Over at most 256 evenly spaced rows."""
    rows = slice(None, None, max(len(a) // 256, 1))
    exact = a[rows].astype("f8") @ b.astype("f8")
    return np.linalg.norm(actual[rows].astype("f8") - exact) / np.linalg.norm(exact)


def probe_start_up():
    a, b = map(upload, factors(64, 64, 64, "f4"))
    print(f"load {timed(library)[0] * 1e3:.0f} ms, handle {timed(handle)[0] * 1e3:.0f} ms", end=", ")
    out = Buffer((64, 64), "f4")
    step = product(out, a, b)
    print(f"first product {wall_seconds(step, synchronise, repeats=1) * 1e3:.0f} ms")
    print(f"a 64-cubed product from Python: {wall_seconds(*[step] * 1000, synchronise) * 1e3:.1f} us")
    expected, graph = out.read(), device.captured(step)
    out.fill(0xFF)
    cu.GraphLaunch(graph, stream())
    print("captured in a graph, same bits:", np.array_equal(out.read(), expected))
    print("loaded:", *sorted(set(re.findall(r"/\S+/lib(?:cu|nv)\S+", Path("/proc/self/maps").read_text()))))


def precision(label, dtype, compute=None):
    size = 4096
    a, b = factors(size, size, size, dtype)
    out = Buffer((size, size), dtype)
    rate = 2 * size**3 / device_seconds(product(out, upload(a), upload(b), compute))
    print(f"{dtype}, {label}: {rate / 1e12:.0f} TFLOP/s, error {relative_error(out.read(), a, b):.1e}")


def probe_precision():
    precision("default", "float64")
    precision("default", "float32")
    precision("TF32 asked for", "float32", COMPUTE_32F_FAST_TF32)
    for label, compute in (("default", COMPUTE_32F), ("pedantic", COMPUTE_32F_PEDANTIC)):
        in_fresh_process(
            precision, f"{label}, NVIDIA_TF32_OVERRIDE=1", "float32", compute, NVIDIA_TF32_OVERRIDE="1"
        )


def shifted(array):
    """On the device, one item past an aligned address."""
    buffer = upload(np.concatenate([array.flat[:1], array.ravel()]))
    buffer.address, buffer.shape = buffer.address + array.itemsize, array.shape
    return buffer


def probe_repeatability():
    for shape in [(1024, 1024, 1024), (64, 64, 1 << 16), (1, 4096, 4096)]:
        for dtype in map(np.dtype, ("f8", "f4", BFLOAT16)):
            a, b = factors(*shape, dtype)
            out, results = Buffer(shape[:2], dtype), set()
            step = product(out, upload(a), upload(b))
            for _ in range(20):
                out.fill(0xFF)
                step()
                results.add(out.read().tobytes())
            error = relative_error(out.read(), a, b)
            product(out, shifted(a), shifted(b))()
            moved = "the same" if out.read().tobytes() in results else "other"
            print(
                f"{shape} {dtype}: {len(results)} results in 20 runs, error {error:.1e};",
                f"unaligned, {moved} bits",
            )


def probe_half_accumulation():
    for shape in [(64, 64, 1 << 16), (16, 1024, 8192), (256, 256, 16384)]:
        a, b = factors(*shape, BFLOAT16)
        out, errors = Buffer(shape[:2], BFLOAT16), []
        for mode in (0, DISALLOW_REDUCED_PRECISION_REDUCTION):
            call("SetMathMode", handle(), mode)
            product(out, upload(a), upload(b))()
            errors.append(relative_error(out.read(), a, b))
        best = relative_error((a.astype("f8") @ b.astype("f8")).astype(BFLOAT16), a, b)
        print(
            f"{shape}: error {errors[0]:.2e}, reduced precision disallowed {errors[1]:.2e},",
            f"one rounding {best:.2e}",
        )
