"""The race on a GPU. Every array is on the device before a clock starts."""

import argparse
import importlib.util
import time
import types
from statistics import geometric_mean

import ml_dtypes
import numpy as np

import plait
from plait.runtime.gpu import registry

from .. import peers
from ..agreement import disagreement
from ..measure import timed
from ..report import show_ratio, show_seconds
from ..scientific import CASES_AT

# Each function, and how many times it must move its argument.
STREAMS = {
    "scale": (lambda a: a * 2 + 1, 2),
    "sum": (lambda a: a.sum(), 1),
    "sums of rows": (lambda a: a.sum(1), 1),
    "sums of columns": (lambda a: a.sum(0), 1),
    "softmax": (lambda a: np.exp(a) / np.exp(a).sum(1, keepdims=True), 2),
    "stencil": (lambda a: a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2], 2),
    "transpose": (lambda a: a.T.copy(), 2),
    "cumsum": (np.cumsum, 2),
}


def wait():
    with (device := registry.device("cuda:0")).active():
        device.driver.call("cuCtxSynchronize")


def seconds_of(function, make_arguments, runs=4):
    """Of the first call and of the best later one, and the first result."""
    times, results = [], []
    while len(times) < 2 or (len(times) < runs and times[-1] < 0.2):
        arguments = make_arguments()
        wait()
        (result, _), seconds = timed(lambda arguments=arguments: (function(*arguments), wait()))
        times.append(seconds)
        results = results or [result]
    return times[0], min(times[1:]), results[0]


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def limits(side):
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    a = plait.to_device(matrix, "cuda")
    _, copy, _ = seconds_of(a.copy_with_strides, tuple)
    row("Bound by memory", "Time", "Share of a copy's bandwidth")
    for name, (function, passes) in STREAMS.items():
        _, seconds, _ = seconds_of(plait.jit(function, strict=True), lambda: (a,))
        row(name, show_seconds(seconds), f"{copy / 2 * passes / seconds:.0%}")
    row("Product", "Time", "TFLOP/s")
    for dtype in map(np.dtype, (np.float64, np.float32, np.float16, ml_dtypes.bfloat16)):
        b = plait.to_device((matrix[: side // 2, : side // 2] / side).astype(dtype), "cuda")
        _, seconds, _ = seconds_of(plait.jit(np.matmul, strict=True), lambda b=b: (b, b))
        row(dtype.name, show_seconds(seconds), f"{2 * len(b) ** 3 / seconds / 1e12:.3g}")


def with_cupy(case):
    """The same source, with CuPy in NumPy's place."""
    cupy, namespace = importlib.import_module("cupy"), dict(case.function.__globals__)
    for name, value in case.function.__globals__.items():
        if isinstance(value, types.FunctionType) and value.__module__ == case.function.__module__:
            namespace[name] = types.FunctionType(value.__code__, namespace, name, value.__defaults__)
    namespace["np"] = cupy
    return namespace[case.function.__name__], lambda x: cupy.asarray(x) if isinstance(x, np.ndarray) else x


def with_jax(case):
    importlib.import_module("jax").config.update("jax_enable_x64", True)
    ports = importlib.import_module(case.function.__module__.replace("with_numpy", "with_jax"))
    return peers.blocking(getattr(ports, case.function.__name__)), lambda x: peers.to_native("jax", x)


def with_torch(case):
    port = getattr(importlib.import_module("benchmarks.scientific.with_torch"), case.function.__name__)
    return port, lambda x: peers.to_native("torch", x).cuda() if isinstance(x, np.ndarray) else x


def with_plait(case):
    return plait.jit(case.function, strict=True, device="cuda"), lambda x: plait.to_device(x, "cuda")


RACERS = {"plait": with_plait, "cupy": with_cupy, "jax": with_jax, "torch": with_torch}


def race(case, peer):
    function, convert = RACERS[peer](case)
    given = case.arguments()
    first, best, result = seconds_of(function, lambda: [convert(x) for x in given])
    if peer == "plait" and (
        wrong := disagreement(plait.to_device(result, "cpu"), case.function(*given), case.rtol)
    ):
        raise AssertionError(f"WRONG ANSWER: {wrong}")
    return first, best


def programs(cases, racers, deadline):
    ratios, faults = {peer: [] for peer in racers[1:]}, 0
    row("Program", *(f"{peer} (first call)" for peer in racers))
    for name, case in cases.items():
        if time.monotonic() > deadline:
            row(name, "out of time")
            continue
        times, cells = {}, []
        for peer in racers:
            try:
                first, times[peer] = race(case, peer)
                cells.append(f"{show_seconds(times[peer])} ({show_seconds(first)})")
            except Exception as error:
                faults += peer == "plait"
                cells.append(f"{type(error).__name__}: {' '.join(str(error).split())[:200]}")
        row(name, *cells)
        for peer in ratios.keys() & times.keys() if "plait" in times else ():
            ratios[peer].append(times[peer] / times["plait"])
    for peer, found in ratios.items():
        print(f"{peer} / plait: {show_ratio(geometric_mean(found)) if found else '-'} over {len(found)}")
    return faults


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES_AT["default"], metavar="PROGRAM")
    parser.add_argument("--scale", choices=CASES_AT, default="default")
    parser.add_argument("--peers", nargs="*", choices=[*RACERS][1:], default=[*RACERS][1:])
    parser.add_argument("--seconds", type=float, default=240, help="start no program after this long")
    options = parser.parse_args(argv)
    deadline = time.monotonic() + options.seconds
    print(registry.device("cuda:0").model)
    limits({"tiny": 64, "small": 2048, "default": 16384}[options.scale])
    cases = {name: x for name, x in CASES_AT[options.scale].items() if name in (options.only or [name])}
    return programs(cases, ["plait", *filter(importlib.util.find_spec, options.peers)], deadline)


if __name__ == "__main__":
    raise SystemExit(bool(main()))
