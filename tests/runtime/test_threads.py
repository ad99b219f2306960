"""How many threads there are, and what they share."""

import ctypes
import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scripts import on_linux, run_script

import plait
from plait.llvm import target
from plait.llvm.builder import I1, I64, PTR, VOID, Module
from plait.runtime import arena, loader, threads
from plait.runtime.systems import control_groups

V1 = "30 20 0:26 {} /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
V2 = "29 20 0:25 {} /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
OTHERS = (
    "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n31 20 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
)


def version_1(folder, quota):
    folder = f"cpu,cpuacct/{folder}"
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "mounts", "files", "expected"),
    [
        ("0::/", V2.format("/"), {"cpu.max": "250000 100000"}, 2.5),
        ("0::/", V2.format("/"), {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", V2.format("/"), {"a/cpu.max": "100 200", "a/b/cpu.max": "400 100"}, 0.5),
        ("0::/a", V2.format("/"), {"other/cpu.max": "100 100"}, math.inf),
        ("3:cpuset:/x\n2:cpu,cpuacct:/pod/c", V1.format("/pod/c"), version_1("", "300000"), 3),
        ("2:cpu,cpuacct:/job\n0::/", V1.format("/") + V2.format("/"), version_1("job", "150000"), 1.5),
        ("2:cpu,cpuacct:/", V1.format("/"), version_1("", "-1"), math.inf),
        ("nonsense", "", {}, math.inf),
    ],
)
def test_the_quota_of_a_container(tmp_path, membership, mounts, files, expected):
    files = {f"sys/fs/cgroup/{name}": text + "\n" for name, text in files.items()}
    for name, text in {
        "proc/self/cgroup": membership,
        "proc/self/mountinfo": OTHERS + mounts,
        **files,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert control_groups.quota(tmp_path) == expected


@pytest.fixture
def restored_threads(monkeypatch):
    before = plait.get_num_threads()
    monkeypatch.setattr(threads, "_chosen", [])
    yield
    plait.set_num_threads(before)


@on_linux
@pytest.mark.usefixtures("restored_threads")
@pytest.mark.parametrize(
    ("own", "openmp", "quota", "expected", "as_a_rank"),
    [
        ("", "", math.inf, 8, 1),
        ("", "", 2.5, 3, 1),
        ("", "5", 2.5, 5, 5),
        ("", " 3,2", math.inf, 3, 3),
        ("", "0", math.inf, 8, 1),
        ("", "many", 0.1, 1, 1),
        ("6", "2", 1, 6, 6),
    ],
)
def test_the_default_number(monkeypatch, own, openmp, quota, expected, as_a_rank):
    monkeypatch.setenv("PLAIT_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(control_groups, "quota", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    threads._start_with_default()
    assert plait.get_num_threads() == expected
    threads.limit_default(1)
    assert plait.get_num_threads() == as_a_rank


def round_upwards(environment):
    ctypes.CDLL(None).fesetround(0x800 if target.host().is_x86 else 0x400000)


def flush_to_zero(environment):
    """The bit is in MXCSR, which is the last word of the environment, or in FPCR, which is the first."""
    word, bit = (7, 15) if target.host().is_x86 else (0, 24)
    changed = type(environment)(*environment)
    changed[word] |= 1 << bit
    ctypes.CDLL(None).fesetenv(changed)


@on_linux
@pytest.mark.usefixtures("restored_threads")
@pytest.mark.parametrize(("change", "value"), [(round_upwards, 1.0), (flush_to_zero, 3e-308)])
def test_workers_follow_the_floating_point_mode(change, value):
    plait.set_num_threads(3)
    third, x = plait.jit(lambda x: x / 3, strict=True), np.full(10**6, value)
    usual, environment = third(x)[0], (ctypes.c_uint32 * 16)()
    ctypes.CDLL(None).fegetenv(environment)
    try:
        change(environment)
        expected = (x[:1] / 3)[0]
        wrong = sum(np.count_nonzero(third(x) != expected) for _ in range(20))
    finally:
        ctypes.CDLL(None).fesetenv(environment)
    assert expected != usual and not wrong
    assert all((third(x) == usual).all() for _ in range(10))


@on_linux
def test_a_fork_finds_no_workers_and_both_sides_start_their_own(tmp_path):
    source = """
        def count():
            return len(os.listdir("/proc/self/task"))

        total, x = plait.jit(lambda x: np.sqrt(x).sum(), strict=True), np.ones(10**6)
        for pause in (0, 0.05):  # while they spin, and once they sleep
            total(x), time.sleep(pause)
            before, child = count(), os.fork()
            if not child:
                os._exit(int(total(x) != 10**6 or count() != 3))
            print(before, os.waitpid(child, 0)[1], count())
    """
    done = run_script(
        tmp_path, source, PLAIT_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1", PYTHONWARNINGS="error"
    )
    assert done.stdout == "3 0 1\n" * 2


def test_no_block_of_the_arena_is_lent_twice():
    """Calls through ctypes hold no GIL, as on a free-threaded Python."""
    rounds, fn = 500_000, Module().function("churn", I64, [I64], exported=True)
    table, one = fn.stack(I64, arena.SLOT_WORDS), fn.index(1)
    with fn.loop(0, rounds) as done:
        fn.call("plait_borrow", VOID, table, one)
        with fn.when(arena.capacity_field(table, 0).load(I64) < 8):
            fn.call("plait_grow", I1, table, one, fn.index(8), fn.const(I1, 0))
        table.load(PTR).store(fn.params[0])
        fn.line("fence seq_cst")
        with fn.when(table.load(PTR).load(I64).ne(fn.params[0])):
            fn.ret(done)
        fn.call("plait_leave", VOID, table, one)
    fn.ret(fn.index(rounds))
    library = loader.load(str(fn.module), {name: arena.library()[name] for name in arena.EXPORTS})
    churn = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library["churn"])
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(churn, range(3))) == [rounds] * 3


def test_calls_from_many_threads_keep_their_own_scratch():
    def mirrored(x):
        running = np.cumsum(x)
        return np.sort(running[::-1] * running)[-1]

    compiled = plait.jit(mirrored, strict=True)

    def results(value):
        x = np.full(50, float(value))
        return {compiled(x) for _ in range(3000)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(results, range(4))) == [{650.0 * k * k} for k in range(4)]


def test_calls_from_many_threads_are_all_counted():
    compiled, x = plait.jit(lambda x: x + 1), np.ones(2)
    compiled(x)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: all(compiled(x)[0] == 2 for _ in range(20_000)), range(4)))
    assert compiled.cache_info() == compiled.cache_info()
    assert compiled.cache_info()[:2] == (80_000, 1)
