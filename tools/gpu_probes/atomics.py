"""Keeping NumPy's order among threads: the first failure, the last write, and `np.add.at`."""

import numpy as np

from plait.llvm.builder import F32, I64, PTR

from .device import Buffer, Launch, device_seconds, upload
from .kernels import BLOCK, atomic, blocks, compiled, kernel, read, thread, verdict, write

COUNT = 1 << 24


def over_indices(body, *args):
    """Launches `body(i, index, *pointers)`, where `index` is item `i` of the first argument."""
    fn = kernel(*[PTR] * len(args))
    i = thread(fn)
    body(i, read(fn.params[0], I64, i), *fn.params[1:])
    return Launch(compiled(fn), blocks(COUNT), BLOCK, *args)


def distinct_results(steps, out):
    results = set()
    for _ in range(10):
        for step in steps:
            step()
        results.add(out.read().tobytes())
    return len(results)


def microseconds(*steps):
    return f"{device_seconds(*steps, batch=2) * 1e6:.0f} us"


def probe_first_failure():
    def unchecked(i, index, out, x):
        write(out, i, read(x, F32, index))

    def checked(i, index, out, x, record):
        for in_range in i.fn.branches(index.compare("ult", COUNT)):
            if in_range:
                unchecked(i, index, out, x)
            else:
                atomic("umin", record, i)

    rng = np.random.default_rng(0)
    x, out, record = upload(rng.random(COUNT, "f4")), Buffer(COUNT, "f4"), Buffer(1, "i8")
    print(
        f"a gather with no check: {microseconds(over_indices(unchecked, upload(np.arange(COUNT)), out, x))}"
    )
    for failures in (0, 1000, COUNT // 2):
        indices, bad = np.arange(COUNT), rng.choice(COUNT, failures, replace=False)
        indices[bad] = 1 << 40
        launch = over_indices(checked, upload(indices), out, x, record)
        steps = [lambda: record.fill(0xFF), launch]
        results = distinct_results(steps, record)
        found = f"records {record.read()[0]}, expected {bad.min() if failures else -1}"
        print(f"{failures} bad indices: {microseconds(launch)}, {found}, {results} results in 10 runs")


def scatter(size):
    def racing(i, index, out, values):
        write(out, index, read(values, F32, i))

    def claim(i, index, owners):
        atomic("max", owners.offset(I64, index), i)

    def write_if_owner(i, index, out, values, owners):
        with i.fn.when(read(owners, I64, index).eq(i)):
            racing(i, index, out, values)

    def add(i, index, out, values):
        atomic("fadd", out.offset(F32, index), read(values, F32, i))

    rng = np.random.default_rng(0)
    where, what = rng.integers(0, size, COUNT), rng.random(COUNT, "f4")
    assigned, added = np.zeros((2, size), "f4")
    assigned[where] = what
    np.add.at(added, where, what)
    indices, values, out, owners = upload(where), upload(what), Buffer(size, "f4"), Buffer(size, "i8")
    ordered = [
        lambda: owners.fill(0xFF),
        over_indices(claim, indices, owners),
        over_indices(write_if_owner, indices, out, values, owners),
    ]
    for name, steps, expected in [
        ("plain stores", [over_indices(racing, indices, out, values)], assigned),
        ("claim, then write", ordered, assigned),
        ("atomic adds", [over_indices(add, indices, out, values)], added),
    ]:
        results = distinct_results([lambda: out.fill(0), *steps], out)
        result = verdict(out.read(), expected)
        print(f"into {size}, {name}: {microseconds(*steps)}, {results} results in 10 runs, {result}")


def probe_scatter():
    for size in (1000, 1 << 20, COUNT):
        scatter(size)


def probe_subnormal_add():
    fn = kernel(PTR)
    atomic("fadd", fn.params[0], fn.const(F32, 1e-40))
    out = upload(np.zeros(1, "f4"))
    Launch(compiled(fn), 1, 1, out)()
    print(f"an atomic add of float32 1e-40 to 0 gives {out.read()[0]!s}")
