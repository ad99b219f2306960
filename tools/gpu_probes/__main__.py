"""Runs each `probe_` function of each topic in a process of its own, as one may abort or ruin its context."""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile

from .processes import command

TOPICS = (
    *("compiling", "arithmetic", "maths", "bandwidth", "launches", "atomics"),
    *("tensor_cores", "cublas", "memory", "interchange", "pcg64", "faults"),
)


def probes(topic):
    module = importlib.import_module(f"{__package__}.{topic}")
    for name, function in vars(module).items():
        if name.startswith("probe_"):
            yield f"{topic}.{name.removeprefix('probe_')}", function


def finishes(probe, limit):
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "CUDA_CACHE_PATH": cache}
        try:
            status = subprocess.run(command(probe), env=environment, timeout=limit).returncode
        except subprocess.TimeoutExpired:
            status = "out of time"
    if status:
        print(f"FAILED: {status}")
    return not status


def main():
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"a topic or topic.probe; by default {', '.join(TOPICS)}")
    parser.add_argument("--limit", type=float, default=90, help="seconds for each probe")
    options = parser.parse_args()
    known = {name: probe for topic in TOPICS for name, probe in probes(topic)}
    if unknown := set(options.names) - {*TOPICS, *known}:
        parser.error(f"no such probe: {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    failed = []
    for name, probe in known.items():
        if not options.names or {name, name.partition(".")[0]} & set(options.names):
            print(f"\n## {name}", flush=True)
            if not finishes(probe, options.limit):
                failed.append(name)
    if failed:
        sys.exit(f"\nDid not finish: {', '.join(failed)}")


main()
