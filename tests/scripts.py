"""Runs a program in a process of its own, with the usual modules imported."""

import ctypes
import ctypes.util
import os
import subprocess
import sys
import textwrap

import pytest

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's /proc, affinity or clocks")
on_unix = pytest.mark.skipif(sys.platform == "win32", reason="uses fork, timers, modes or accounts")
PRELUDE = "import os, signal, sys, threading, time\nimport numpy as np\nimport plait\n"


def c_library(name):
    """Windows has one in place of `c` and `m`."""
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else ctypes.util.find_library(name))


def run_script(folder, source, check=True, **environment):
    """A variable that is given as None is unset."""
    script = folder / "script.py"
    script.write_text(PRELUDE + textwrap.dedent(source), "utf-8")
    env = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    command = [sys.executable, script]
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, timeout=120)
    assert not check or (done.returncode, done.stderr) == (0, ""), done.stderr
    return done
