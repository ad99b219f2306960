"""Runs Python for Windows under Wine, or for Linux on Arm under QEMU, on an x86-64 Linux.

    python tools/emulate.py windows -m pytest tests/runtime
    python tools/emulate.py arm -m plait check

The first run sets up `build/windows` or `build/arm`. It takes Python from conda-forge with `micromamba`,
wheels with `pip`, and a missing emulator with `apt-get`. Neither emulator shows speed or weak ordering.
"""

import argparse
import compileall
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VERSION = "{}.{}".format(*sys.version_info)  # this Python's, which can then compile the other's bytecode
REQUIRED = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
WHEELS = [*REQUIRED, "colorama", "mpmath", "pytest>=9", "scipy>=1.13,<2"]


def quietly(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


def install_from_debian(*packages):
    if not shutil.which("apt-get"):
        sys.exit(f"Install what Debian calls {', '.join(packages)}.")
    apt = [*["sudo"] * (os.geteuid() != 0), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    quietly(*apt, "update")
    quietly(*apt, "install", "-y", "--no-install-recommends", *packages)


class Emulated:
    def __init__(self, home):
        self.home, self.python, self.wheels = home, home / "python", home / "wheels"

    def fetch_python(self):
        options = (
            "--yes",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--platform",
            self.conda_platform,
        )
        quietly("micromamba", "create", *options, "--prefix", self.python, f"python={VERSION}")

    def fetch_wheels(self):
        options = "--no-compile", "--only-binary=:all:", *(f"--platform={x}" for x in self.wheel_platforms)
        quietly(sys.executable, "-m", "pip", "install", *options, "--target", self.wheels, *WHEELS)

    def set_up(self):
        record, wanted = self.home / "installed", repr((str(ROOT), VERSION, WHEELS))
        if record.exists() and record.read_text("utf-8") == wanted and self.has_emulator():
            return
        if not shutil.which("micromamba"):
            sys.exit("Put micromamba on PATH. It fetches Python for another system from conda-forge.")
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir(parents=True)
        with ThreadPoolExecutor() as pool:
            for step in list(map(pool.submit, (self.prepare_emulator, self.fetch_python, self.fetch_wheels))):
                step.result()
        # Unlike PYTHONPATH, this reaches every process that a test starts.
        site = self.python / self.site_packages
        paths = (os.path.relpath(x, site) for x in (self.wheels, ROOT / "src"))
        (site / "plait.pth").write_text("\n".join(paths), "utf-8")
        self.finish()
        record.write_text(wanted, "utf-8")


class Windows(Emulated):
    conda_platform, wheel_platforms, site_packages = "win-64", ["win_amd64"], "Lib/site-packages"

    def has_emulator(self):
        return shutil.which("wine")

    def environment(self):
        return {
            **os.environ,
            "WINEPREFIX": str(self.home / "wine"),
            "WINEDEBUG": "-all",
            "WINEPATH": f"Z:{self.python}/Library/bin",
            # Microsoft's own C runtime comes with Python. Wine need not offer to fetch .NET or a browser.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",
            # Pytest's bytecode holds the paths of the system that wrote it.
            "PYTHONPYCACHEPREFIX": f"Z:{self.home}/bytecode",
        }

    def prepare_emulator(self):
        if not self.has_emulator():
            install_from_debian("wine", "wine64")
        silent = subprocess.DEVNULL  # Wine's server outlives the command, and would keep a pipe open
        command = ["wine", "winecfg", "-v", "win10"]
        subprocess.run(
            command, env=self.environment(), stdin=silent, stdout=silent, stderr=silent, check=True
        )

    def finish(self):
        (self.python / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # it ends Wine 8, and is optional

    def run(self, arguments):
        """Under Wine, Python cannot start with a file as its output."""
        command = ["wine", self.python / "python.exe", *arguments]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=self.environment(), bufsize=0, **streams) as process:
            while chunk := process.stdout.read(2**16):
                sys.stdout.buffer.write(chunk)
                sys.stdout.flush()
        return process.returncode


class Arm(Emulated):
    conda_platform, site_packages = "linux-aarch64", f"lib/python{VERSION}/site-packages"
    wheel_platforms = tuple(f"manylinux{x}_aarch64" for x in ("_2_28", "_2_27", "2014"))
    libraries = Path("/usr/aarch64-linux-gnu")

    def has_emulator(self):
        return shutil.which("qemu-aarch64") and (self.libraries / "lib/libstdc++.so.6").exists()

    def prepare_emulator(self):
        if not self.has_emulator():
            install_from_debian("qemu-user", "libc6-arm64-cross", "libstdc++6-arm64-cross")

    def finish(self):
        """The script passes for `sys.executable`, so child processes are emulated too."""
        script, real = self.python / "bin/emulated", shlex.quote(f"{self.python}/bin/python{VERSION}")
        emulator = f'qemu-aarch64 -cpu "${{QEMU_CPU:-neoverse-n1}}" -L {self.libraries} -0 "$0"'
        script.write_text(f'#!/bin/sh\nexec {emulator} {real} "$@"\n', "utf-8")
        script.chmod(0o755)
        for package in ("numpy", "_pytest", "llvmlite"):  # emulated, this would take ten times as long
            compileall.compile_dir(self.wheels / package, quiet=2, rx=re.compile("/(tests|f2py|distutils)/"))

    def run(self, arguments):
        compileall.compile_dir(ROOT / "src", quiet=2)
        return subprocess.run([self.python / "bin/emulated", *arguments]).returncode


def main():
    systems = {"windows": Windows, "arm": Arm}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("system", choices=systems)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for Python")
    options = parser.parse_args()
    system = systems[options.system](ROOT / "build" / options.system)
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    system.set_up()
    return system.run(options.arguments)


if __name__ == "__main__":
    sys.exit(main())
