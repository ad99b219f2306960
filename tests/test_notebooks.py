"""Cells that run in a real IPython kernel."""

import os
import sys
import tempfile

import pytest
from jupyter_client.manager import KernelManager

MODULE = """
import plait

@plait.jit(strict=True)
def shifted(x):
    return (x * {0}).sum()

slope = plait.grad(shifted)

@plait.checkpoint
def remade(x):
    return (x * {0}).sum()

class Model:
    @plait.jit(strict=True)
    def energy(self, x):
        return (x * {0}).sum()
"""


@pytest.fixture(scope="module")
def kernel():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        sockets = {} if sys.platform == "win32" else {"transport": "ipc", "ip": os.path.join(folder, "k")}
        manager = KernelManager(**sockets)
        manager.start_kernel(env={**os.environ, "IPYTHONDIR": folder})
        client = manager.client()
        client.start_channels()
        try:
            client.wait_for_ready(timeout=120)
            client.execute_interactive("import numpy as np, plait; x = np.ones(10)", timeout=120)
            yield manager, client
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def run(kernel, cell, on_text=lambda: None):
    """What the cell showed, by the name of the stream or the type of the data."""
    shown = {}

    def note(message):
        content = message["content"]
        if message["msg_type"] == "stream":
            shown[content["name"]] = shown.get(content["name"], "") + content["text"]
            on_text()
        elif message["msg_type"] == "error":
            shown["error"] = content["ename"]
        shown.update(content.get("data", {}))

    kernel[1].execute_interactive(cell, timeout=120, output_hook=note, stop_on_error=False)
    return shown


def value(kernel, cell):
    return run(kernel, cell)["text/plain"]


def test_a_redefined_helper_is_seen(kernel):
    run(kernel, "def helper(x): return x * 2\n@plait.jit(strict=True)\ndef total(x): return helper(x).sum()")
    assert value(kernel, "float(total(x))") == "20.0"
    assert value(kernel, "def helper(x): return x * 3\nfloat(total(x))") == "30.0"


def test_autoreload_renews_what_was_imported_by_name(kernel, tmp_path):
    source = tmp_path / "reloaded.py"
    source.write_text(MODULE.format(2))
    run(kernel, f"%load_ext autoreload\n%autoreload 2\nimport sys; sys.path.append({str(tmp_path)!r})")
    run(kernel, "from reloaded import *\nmodel, outer = Model(), plait.jit(lambda x: shifted(x))")
    cell = "[int(y) for y in (shifted(x), slope(x).sum(), remade(x), model.energy(x), outer(x))]"
    assert value(kernel, cell) == str([20] * 5)
    source.write_text(MODULE.format(30))
    os.utime(source, (later := source.stat().st_mtime + 10, later))
    assert value(kernel, cell) == str([300] * 5)


def test_timeit_compiles_once(kernel):
    run(kernel, "timed = plait.jit(lambda x: x + 1, strict=True)")
    assert "per loop" in run(kernel, "%timeit -n 5 -r 2 timed(x)")["stdout"]
    assert value(kernel, "timed.cache_info()[:2]") == "(9, 1)"


def test_an_interrupt_stops_a_native_loop(kernel):
    spin = "def spin(x):\n    print(flush=True)\n    while x[0] > 0: x[1] = np.sin(x[1])"
    run(kernel, f"@plait.jit(strict=True)\n{spin}\nspin(np.zeros(10))")
    assert run(kernel, "spin(np.ones(10))", kernel[0].interrupt_kernel)["error"] == "KeyboardInterrupt"
    assert value(kernel, "spin(np.zeros(10)); spin.cache_info().compiles") == "1"


@pytest.mark.parametrize("report", ["explain", "profile"])
def test_reports_are_pictures_in_which_source_stays_text(kernel, report):
    picture = run(kernel, f"plait.{report}(lambda x: np.cos(x).sum() * len('<b>'), x)")["text/html"]
    assert "np.cos(x).sum() * len(&#x27;&lt;b&gt;&#x27;)" in picture and "<lambda>" not in picture


def test_a_kernel_counts_as_watched(kernel):
    cell = "import sys; from plait.dispatch import progress; progress._is_watched(sys.stderr)"
    assert value(kernel, cell) == "True"
