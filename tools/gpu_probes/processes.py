"""Calling a function in a fresh interpreter."""

import os
import subprocess
import sys


def command(function, *args):
    module = function.__module__
    return [sys.executable, "-u", "-c", f"import {module}; {module}.{function.__name__}(*{args!r})"]


def in_fresh_process(function, *args, **environment):
    subprocess.run(command(function, *args), env={**os.environ, **environment}, check=True, timeout=60)
