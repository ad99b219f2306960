"""What a measurement depends on: the machine, its packages and Plait's source."""

import hashlib
import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_PACKAGES = (
    *("NumPy", "SciPy", "numexpr", "Numba", "JAX", "Diffrax"),
    *("torch", "transformers", "Keras", "autograd", "mpi4py"),
)
_FEATURES = {"avx2": "AVX2", "avx512f": "AVX-512", "avx512_bf16": "bfloat16", "amx_tile": "AMX", "sve": "SVE"}


def describe():
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model, words = re.search(r"model name\s*: (.*)", text), set(text.split())
    return {
        "host": platform.node(),
        "processor": model[1] if model else platform.processor() or platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "features": [name for flag, name in _FEATURES.items() if flag in words],
        "is_virtual": "hypervisor" in words,
        "system": platform.system(),
        "versions": {"Python": platform.python_version(), **dict(_installed())},
        "forced_blas_core": os.environ.get("OPENBLAS_CORETYPE"),
    }


def hardware(machine):
    return f"{machine['cores']} {'virtual ' * machine['is_virtual']}cores of {machine['processor']}"


def in_words(machine):
    features, core = ", ".join(machine["features"]), machine["forced_blas_core"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{hardware(machine)}{f' ({features})' if features else ''}, with {machine['system']}, {versions}."
        + (f" OpenBLAS was held to its {core} kernels, which may slow NumPy's products." if core else "")
    )


def load():
    """Thread pools lose whole scheduler ticks to other work, so times from a busy machine mean little."""
    return f"The load average is {os.getloadavg()[0]:.1f}." if hasattr(os, "getloadavg") else ""


def commit():
    """The last that changed Plait itself, with a digest of any changes since."""
    try:
        last, changes = _git("log", "-1", "--format=%h"), _git("diff", "HEAD")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return last.decode().strip() + (f"+{hashlib.sha256(changes).hexdigest()[:7]}" if changes else "")


def _git(*arguments):
    return subprocess.check_output(["git", *arguments, "--", "src"], cwd=ROOT, stderr=subprocess.DEVNULL)


def _installed():
    for name in _PACKAGES:
        try:
            yield name, metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
