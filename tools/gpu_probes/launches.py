"""The cost of launching, of waiting and of reading a scalar, and ways to run a loop of 500 steps."""

import ctypes
import functools

import numpy as np
from cuda.bindings import driver

from plait.llvm.builder import F32, I32, I64, PTR, VOID, Module
from plait.runtime import loader

from . import device
from .bandwidth import random, smoothed, stencil
from .device import Buffer, Launch, cu, stream, synchronise, timed, upload, wall_seconds
from .kernels import compiled, kernel, read, verdict, write

STEPS = 500


def native_call(launch):
    return "cuLaunchKernel", [I64, *[I32] * 7, I64, I64, I64], launch.arguments


def native_wait():
    return "cuStreamSynchronize", [I64], [stream()]


def native_read(host, buffer):
    return "cuMemcpyDtoHAsync_v2", [I64] * 4, [host, buffer, buffer.nbytes, stream()]


def native_loop(count, *calls):
    """Host code from LLVM that makes these calls of the driver `count` times."""
    module, library = Module(), ctypes.CDLL("libcuda.so.1")
    fn = module.function("run", I32, [], exported=True)
    with fn.loop(0, count):
        for name, types, values in calls:
            status = fn.call(name, I32, *(fn.const(type, int(value)) for type, value in zip(types, values)))
            with fn.when(status.ne(0)):
                fn.ret(status)
    fn.ret(fn.const(I32, 0))
    imports = {name: ctypes.cast(library[name], ctypes.c_void_p).value for name, _, _ in calls}
    code = loader.load(str(module), imports)

    def run():
        if status := ctypes.CFUNCTYPE(ctypes.c_int)(code["run"])():
            raise device.DriverError(driver.CUresult(status).name)

    return run


def probe_costs():
    fn = kernel(PTR)
    write(fn.params[0], 0, fn.const(I64, 42))
    function, scalar, pageable = compiled(fn), Buffer(1, "i8"), np.zeros(1, "i8")
    pinned = cu.MemHostAlloc(8, driver.CU_MEMHOSTALLOC_DEVICEMAP)
    launch, direct = (
        Launch(function, 1, 1, scalar),
        Launch(function, 1, 1, cu.MemHostGetDevicePointer(pinned, 0)),
    )
    start, wait, count = native_call(launch), native_wait(), 2000
    loops = {
        "launch from Python, arguments packed beforehand": lambda: [launch() for _ in range(count)],
        "launch from native code": native_loop(count, start),
        "wait for an idle stream": native_loop(count, wait),
        "launch and wait": native_loop(count, start, wait),
        "launch, read into pageable memory": native_loop(
            count, start, native_read(pageable.ctypes.data, scalar), wait
        ),
        "launch, read into pinned memory": native_loop(count, start, native_read(pinned, scalar), wait),
        "launch that writes to mapped host memory, wait": native_loop(count, native_call(direct), wait),
    }
    for name, loop in loops.items():
        ctypes.c_int64.from_address(pinned).value = 0
        print(f"{name}: {wall_seconds(loop, synchronise) / count * 1e6:.2f} us")
    assert pageable[0] == ctypes.c_int64.from_address(pinned).value == 42


def while_graph(body, counter, trips):
    """A graph that repeats `body` for as long as a kernel of one thread says so."""
    fn = kernel(I64, PTR)
    done = read(fn.params[1], I64, 0) + 1
    write(fn.params[1], 0, (done < trips).select(done, 0))
    fn.call("cudaGraphSetConditional", VOID, fn.params[0], (done < trips).convert("zext", I32))
    graph = cu.GraphCreate(0)
    handle = cu.GraphConditionalHandleCreate(graph, device.context(), 1, driver.CU_GRAPH_COND_ASSIGN_DEFAULT)
    decide = Launch(compiled(fn), 1, 1, handle, counter)

    def build():
        node = driver.CUgraphNodeParams()
        node.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        node.conditional.type = driver.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
        node.conditional.handle, node.conditional.size, node.conditional.ctx = handle, 1, device.context()
        cu.GraphAddNode(graph, None, None, 0, node)
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        cu.StreamBeginCaptureToGraph(stream(), node.conditional.phGraph_out[0], None, None, 0, mode)
        for step in (*body, decide):
            step()
        cu.StreamEndCapture(stream())
        return cu.GraphInstantiate(graph, 0)

    return timed(build)


def time_loop(side):
    a = random((side + 2, side + 2))
    expected = a.copy()
    for _ in range(STEPS):
        expected[1:-1, 1:-1] = smoothed(expected)
    original, x, y, counter = upload(a), upload(a), upload(a), upload(np.zeros(1, "i8"))
    step, trips = stencil(F32, side, rows=4), STEPS // 2
    pair = [step(y, x), step(x, y)]
    calls = [native_call(launch) for launch in pair]

    def report(name, run):
        cu.MemcpyDtoDAsync(int(x), int(original), x.nbytes, stream())
        first, result = wall_seconds(run, synchronise, repeats=1), verdict(x.read(), expected)
        print(
            f"side {side}, {name}: {wall_seconds(run, synchronise) * 1e3:.2f} ms,",
            f"first {first * 1e3:.2f}, {result}",
        )

    def report_graph(name, seconds, graph):
        report(
            f"{name} (built in {seconds * 1e3:.2f} ms)", functools.partial(cu.GraphLaunch, graph, stream())
        )

    report("native launches", native_loop(trips, *calls))
    read_back = native_read(cu.MemHostAlloc(8, 0), counter)
    report("a scalar read every 2 steps", native_loop(trips, *calls, read_back, native_wait()))
    report_graph("a graph of every step", *timed(device.captured, native_loop(trips, *calls)))
    seconds, graph = timed(device.captured, native_loop(10, *calls))
    replays = native_loop(trips // 10, ("cuGraphLaunch", [I64, I64], [graph, stream()]))
    report(f"a graph of 20 steps, replayed (built in {seconds * 1e3:.2f} ms)", replays)
    report_graph("a while node around 2 steps", *while_graph(pair, counter, trips))


def probe_small_loop():
    time_loop(256)


def probe_large_loop():
    time_loop(2048)
