"""Counts of launches, copies and waits, on a GPU of real proportions."""

import emulator
import numpy as np
import pytest
from oracle import check

import plait
from plait.api import comparison, profiling

rng = np.random.default_rng(0)


def on_cuda(function):
    return plait.jit(function, strict=True, device="cuda")


def relax(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u[0, 0] = u[1, 1]


def test_a_time_loop_has_no_copy_or_wait_inside(cuda):
    u = rng.random((24, 24))
    compiled = check(relax, u, 500, compiled=emulator.jit(relax))
    counts = cuda.counts()
    assert 1000 <= counts.pop("launch") < 1100 and counts == {"to device": 1, "to host": 1}
    transfers = plait.explain(compiled, u, 500).transfers
    assert [(x.direction, x.nbytes, x.is_in_loop) for x in transfers] == [
        ("to device", u.nbytes, False),
        ("to host", u.nbytes, False),
    ]


def test_small_nests_share_a_launch_unless_they_share_an_element(cuda):
    def apart(a, b, c):
        a[:20] = 1
        b[...] *= 2
        a[20:] = c

    def touching(a, b, c):
        a[:20] = 1
        a[19:-1] = c

    for function, launches in ((apart, 1), (touching, 2)):
        cuda.log.clear()
        check(function, np.zeros(50), np.ones(77), np.ones(30) * 3, compiled=emulator.jit(function))
        assert cuda.counts()["launch"] == launches


def test_given_device_arrays_nothing_moves(cuda):
    def step(w, x):
        w -= 0.1 * x.T @ np.tanh(x @ w) / np.abs(w).sum()
        return w * 2

    arrays = plait.to_device((rng.random((20, 30)), rng.random((40, 20))), "cuda")
    (compiled := plait.jit(step, strict=True))(*arrays)  # the first product in a process waits for its handle
    cuda.log.clear()
    result = compiled(*arrays)
    assert isinstance(result, plait.DeviceArray) and set(cuda.counts()) == {"launch", "product"}
    assert plait.explain(compiled, *arrays).transfers == []


def test_an_elementwise_program_is_one_launch_and_copies_each_array_once(cuda):
    a, b = rng.random((2, 5000))
    check(function := lambda a, b: a * b + np.sqrt(a), a, b, compiled=on_cuda(function))
    assert cuda.counts() == {"to device": 2, "launch": 1, "to host": 1}
    assert (cuda.bytes_moved("to device"), cuda.bytes_moved("to host")) == (80_000, 40_000)


def test_a_while_loop_fetches_only_its_condition(cuda):
    def halve(a):
        steps = 0
        while a.sum() > 1:
            a *= 0.5
            steps += 1
        return steps

    compiled = emulator.jit(halve)
    a = np.ones(1024)
    assert compiled(a) == 10
    assert [amount for kind, amount in cuda.log if kind == "to host"] == [1] * 11 + [a.nbytes]
    (inside,) = (x for x in plait.explain(compiled, a).transfers if x.is_in_loop)
    assert inside.lines[0].text.startswith("while") and "a scalar to the host" in str(inside)


def test_a_library_call_copies_to_the_host_and_back(cuda):
    def ordered(a):
        b = a * 2
        c = np.partition(b, 9)
        return c + 1

    check(ordered, a := rng.random(1000), compiled=(compiled := on_cuda(ordered)))
    transfers = [(x.direction, x.lines[0].text) for x in plait.explain(compiled, a).transfers]
    assert transfers[1:3] == [("to host", "c = np.partition(b, 9)"), ("to device", "return c + 1")]
    assert len(transfers) == cuda.counts()["to host"] + cuda.counts()["to device"] == 4


def test_a_loop_of_tiny_steps_stays_on_the_cpu(cuda):
    def orbit(y, field):
        strength = (field * field).sum()
        for _ in range(5000):
            y += 1e-6 * strength * y[::-1]

    args = np.ones(6), rng.random(4000)
    check(orbit, *args, rtol=1e-12, compiled=(compiled := on_cuda(orbit)))
    assert 0 < cuda.counts()["launch"] <= 2
    reasons = {x.reason for x in plait.explain(compiled, *args).declined if x.optimisation == "GPU"}
    assert reasons == {"each step has too little work for a launch"}


def test_repeated_layers_share_a_kernel():
    def layers(a, weights):
        for w in weights:
            a = np.tanh(a @ w)
        return a

    ptx = plait.explain(on_cuda(layers), np.ones((20, 20)), [np.ones((20, 20)) for _ in range(6)]).stage(
        "ptx"
    )
    assert ptx.count(".entry") == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a * 2,
        lambda a: a.T * 2,
        lambda a: a[1:, 1:] - a[:-1, :-1],
        lambda a: a.sum(),
        lambda a: a.sum(0),
        lambda a: a.sum(1),
        lambda a: a.cumsum(0),
        lambda a: np.exp(a) / np.exp(a).sum(1, keepdims=True),
        lambda a: a @ a[0],
        lambda a: a[:, 0] @ a,
    ],
)
def test_neighbouring_threads_use_neighbouring_addresses(function, cuda):
    on_cuda(function)(a := rng.random((300, 400)))
    first_launch = cuda.traces[-cuda.counts()["launch"]]
    steps = [set(np.diff(addresses).tolist()) for addresses in first_launch if addresses.all()]
    assert {a.itemsize} in steps and all(x in ({0}, {a.itemsize}) for x in steps)


def test_sizes_may_vary_and_the_bits_do_not_depend_on_earlier_calls():
    def sums(a):
        return a.sum(), a.sum(0), a.sum(1)

    compiled = emulator.jit(sums)
    for rows in (3, 50, 51, 200, 0, 17):
        a = rng.random((rows, 45), np.float32)
        assert all(x.tobytes() == y.tobytes() for x, y in zip(compiled(a), emulator.jit(sums)(a)))


def test_profile_and_compare(cuda, monkeypatch):
    monkeypatch.setattr(profiling, "_MATMUL_SIDES", (16, 16))
    monkeypatch.setattr(profiling, "_SECONDS_OF_TIMING", 0)
    monkeypatch.setattr(comparison, "_SECONDS_OF_TIMING", 0)

    def layer(a, w):
        a += 1
        return np.tanh(a @ w)

    for device in ("cpu", "cuda"):
        a, w = plait.to_device((np.ones((20, 30)), np.full((30, 10), 0.01)), device)
        assert plait.compare(on_cuda(layer), a, w).agree
        kernels = plait.profile(on_cuda(layer), a, w).kernels
        assert sorted(x.flops for x in kernels) == [0, 0, 12_000] and all(x.share_of_limit for x in kernels)
        assert a[0, 0] == 1
