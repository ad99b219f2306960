"""`python -m plait`: what Plait finds on this machine, whether it works there, and its disk cache."""

from __future__ import annotations

import argparse
import importlib.metadata
import platform
import sys
from collections.abc import Sequence

from plait.runtime import cache


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def _machine() -> dict[str, str]:
    from plait.llvm import target  # LLVM is slow to load, and the cache's commands do not need it
    from plait.runtime import loader, threads
    from plait.runtime.gpu import registry

    host = target.host()
    others = ", ".join(f"{package} {_version(package)}" for package in ("numpy", "llvmlite"))
    return {
        "Plait": f"{_version('plait')} (Python {platform.python_version()}, {others})",
        "CPU": f"{host.cpu} ({host.triple})",
        "Vector width": f"{host.vector_bytes * 8} bits",
        "Threads": str(threads.get_num_threads()),
        "GPUs": ", ".join(f"{x.name} ({x.model})" for x in registry.usable_devices()) or "none",
        **({"Problem": reason} if (reason := loader.obstacle()) else {}),
    }


def _cache() -> dict[str, str]:
    lengths = [status.st_size for _, status in cache.entries()]
    used, limit = sum(lengths) / 2**20, cache.limit_bytes() / 2**20
    facts = {"Cache": str(cache.directory()), "Cache entries": f"{len(lengths)} ({used:.1f} of {limit:g} MB)"}
    problem = cache.problem()
    return {**facts, "Cache problem": problem} if problem else facts


def _clear() -> int:
    before = len(cache.entries())
    cache.trim(0)
    left = len(cache.entries())
    print(f"Removed {max(before - left, 0)} entries from {cache.directory()}")
    if left:
        print(f"{left} entries could not be removed", file=sys.stderr)
    return int(left > 0)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m plait", description=__doc__)
    parser.add_argument("--clear-cache", action="store_true", help="the same as `cache clear`")
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("info", help="show the CPU, the threads and the cache (the default)")
    inspect = commands.add_parser("cache", help="show the disk cache; `cache clear` empties it")
    inspect.add_argument("action", nargs="?", choices=["info", "clear"], default="info")
    inspect.add_argument("--clear", action="store_const", const=True, help="the same as `cache clear`")
    commands.add_parser("clear", aliases=["clear-cache"], help="the same as `cache clear`")
    check = commands.add_parser("check", help="hold compiled programs against NumPy")
    check.add_argument("--device", help="cpu, cuda, cuda:N or rocm; by default, PLAIT_DEVICE or cpu")
    check.add_argument("--count", type=int, default=90, help="how many calls to make")
    options = parser.parse_args(argv)
    if options.command == "check":
        from plait import DeviceError, selfcheck

        try:
            return selfcheck.main(options.device, options.count)
        except (DeviceError, ValueError) as error:
            parser.error(str(error))
    is_cache = options.command == "cache"
    if options.clear_cache or options.command in ("clear", "clear-cache"):
        return _clear()
    if is_cache and (options.action == "clear" or options.clear):
        return _clear()
    for label, text in (_cache() if is_cache else {**_machine(), **_cache()}).items():
        print(f"{label + ':':15}{text}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
