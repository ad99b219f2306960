"""The disk cache, and the command line that inspects it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scripts import on_unix

import plait
from plait.__main__ import main
from plait.lower import lowering
from plait.runtime import cache

ROOT = Path(__file__).parent.parent
DIGESTS = """
import hashlib, sys, plait
from benchmarks.corpus import PROGRAMS

for name in sorted(PROGRAMS)[:: int(sys.argv[1])]:
    program = PROGRAMS[name]
    code = plait.explain(program.function, *program.arguments(large=False, variation=0)).stage("llvm")
    print(name, hashlib.sha256(code.encode()).hexdigest())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def disk_hits():
    compiled = plait.jit(lambda x: x * 3 + 1, strict=True)
    assert compiled(np.ones(4)).tolist() == [4] * 4
    return compiled.cache_info().disk_hits


def start(script, *arguments, seed):
    environment = {**os.environ, "PYTHONHASHSEED": str(seed), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, script, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def output(process):
    text, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return text


def test_processes_share_it_even_when_they_write_at_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy as np, plait\n"
        "f = plait.jit(lambda x: np.sort(np.exp(x) / x.sum()), strict=True)\n"
        "print(f(np.zeros(3) + 1).shape[0], f.cache_info().disk_hits)\n"
    )
    assert [output(process)[0] for process in [start(script, seed=k) for k in (1, 2)]] == ["3", "3"]
    assert output(start(script, seed=3)) == "3 1\n"


@pytest.fixture
def lowered(monkeypatch):
    """The graphs that have gone through the passes, rather than being found on disk."""
    graphs, lower = [], lowering.lower
    monkeypatch.setattr(lowering, "lower", lambda graph, *rest: graphs.append(graph) or lower(graph, *rest))
    return graphs


def test_mixed_precision_is_cached_by_what_it_narrows(lowered, tmp_path):
    x = np.random.default_rng(0).random((8, 8), np.float32)

    def result(**options):
        policy = plait.MixedPrecision("float16", force=True, **options)
        return plait.jit(lambda x: np.tanh(x @ x) @ x, strict=True, precision=policy)(x).tolist()

    narrow = result()
    assert result(log_dir=tmp_path / "log") == narrow and len(lowered) == 1
    assert list((tmp_path / "log").iterdir())
    assert result(allow_remove="matmul") != narrow and len(lowered) == 2


def test_a_sharded_program_is_cached_with_its_layouts(lowered):
    layout = plait.Layout(("x", None), plait.Mesh(1, "x"))
    x = plait.shard(np.ones((6, 4)), layout)
    for _ in range(2):
        doubled, total = plait.jit(lambda x: (x * 2, x.sum()), strict=True)(x)
        assert (doubled.layout, doubled.shape, float(total), len(lowered)) == (layout, (6, 4), 24, 1)


def test_generated_code_is_the_same_in_every_process(tmp_path):
    script = tmp_path / "digests.py"
    script.write_text(DIGESTS)
    first, second = map(output, [start(script, "6", seed=seed) for seed in (1, 2)])
    assert first.splitlines() == second.splitlines()


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:99] + b"?" + b[100:]]
)
def test_a_damaged_entry_is_replaced(damage):
    assert [disk_hits(), disk_hits()] == [0, 1]
    for path, _ in cache.entries():
        path.write_bytes(damage(path.read_bytes()))
    assert [disk_hits(), disk_hits()] == [0, 1]


def test_an_entry_under_another_name_is_a_miss(folder):
    cache.write("one", b"code")
    (folder / "one.plait").rename(folder / "other.plait")
    assert cache.read("other") is None


def test_readers_see_whole_entries_only():
    def write_and_read(k):
        cache.write("key", bytes([k]) * 50_000)
        return cache.read("key")

    with ThreadPoolExecutor(4) as pool:
        lengths = {found and len(found) for found in pool.map(write_and_read, range(60))}
    assert lengths - {None} == {50_000}
    assert None not in lengths or sys.platform == "win32"  # where a file that is being replaced is a miss


def test_it_is_bounded_and_forgets_what_killed_writers_left(folder, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_MB", "0.1")
    folder.mkdir(mode=0o700)
    abandoned = folder / "key.1.1.plait-partial"
    abandoned.write_bytes(b"half")
    os.utime(abandoned, (0, 0))
    for k in range(200):
        cache.write(str(k), bytes(3000))
    assert sum(path.stat().st_size for path in folder.iterdir()) <= cache.limit_bytes()
    assert cache.read("199") and not cache.read("0") and not abandoned.exists()


@on_unix
@pytest.mark.parametrize("mode", [0o777, 0o770, 0o1777])
def test_a_directory_that_others_can_write_is_not_used(folder, mode):
    disk_hits()
    folder.chmod(mode)
    assert disk_hits() == 0 and "other users" in cache.problem()


@on_unix
def test_an_entry_that_others_can_write_is_not_used():
    disk_hits()
    for path, _ in cache.entries():
        path.chmod(0o666)
    assert disk_hits() == 0


def test_a_read_only_directory_is_still_read(folder):
    disk_hits()
    folder.chmod(0o500)
    try:
        assert disk_hits() == 1
        assert plait.jit(lambda x: x - 17.5, strict=True)(np.zeros(1)) == -17.5
    finally:
        folder.chmod(0o700)


@pytest.mark.parametrize("below", ["", "below"])
def test_a_file_in_place_of_the_directory(folder, monkeypatch, below):
    folder.write_text("in the way")
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(folder / below))
    assert [disk_hits(), disk_hits(), main([]), main(["clear"])] == [0, 0, 0, 0]


@pytest.mark.parametrize("command", ["cache clear", "clear", "--clear-cache", "cache --clear"])
def test_clearing_removes_entries_and_nothing_else(folder, command):
    disk_hits()
    (folder / "notes.txt").write_text("mine")
    assert main(command.split()) == 0
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_the_command_line_describes_the_machine(folder):
    text = subprocess.run([sys.executable, "-m", "plait"], capture_output=True, text=True, check=True).stdout
    assert all(word in text for word in ("CPU", "Vector width", "Threads", str(folder)))
