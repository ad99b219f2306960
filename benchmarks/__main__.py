"""Time Plait against its peers and print Markdown tables. In a ratio `peer / plait`, above 1 Plait wins."""

import argparse
from pathlib import Path

from . import (
    applications,
    attention,
    compiling,
    gradients,
    kernels,
    precision,
    programs,
    report,
    scientific,
    sharding,
    solvers,
    sparse,
    spellings,
    training,
)
from .case import SCALES, Settings
from .peers import PEERS
from .runner import run_suite

SUITES = {
    "kernels": kernels,
    "programs": programs,
    "scientific": scientific,
    "spellings": spellings,
    "applications": applications,
    "gradients": gradients,
    "solvers": solvers,
    "sparse": sparse,
    "precision": precision,
    "attention": attention,
    "sharding": sharding,
    "training": training,
    "compiling": compiling,
}


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"{', '.join(SUITES)} (default: all)")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="rows whose name contains one of these")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=PEERS,
        default=PEERS,
        metavar="NAME",
        help=f"{', '.join(PEERS)} (default: all; numpy always runs, as the reference)",
    )
    parser.add_argument("--time-limit", type=float, default=35, metavar="SECONDS", help="for each program")
    parser.add_argument(
        "--scale", choices=SCALES, default="default", help="the sizes in the scientific suite"
    )
    parser.add_argument(
        "--peer-cache",
        type=Path,
        metavar="DIRECTORY",
        help="where Numba and JAX keep compiled code between runs; their first calls are then left out",
    )
    options = parser.parse_args()

    for name in options.suites:
        if name not in SUITES:
            parser.error(f"unknown suite {name!r}; choose from {', '.join(SUITES)}")
    options.suites = options.suites or list(SUITES)
    for part in options.only or ():
        if not any(part in name for suite in options.suites for name in SUITES[suite].CASES):
            parser.error(f"no row of {', '.join(options.suites)} has {part!r} in its name")
    return options


def main():
    options = parse_options()
    peers = [peer for peer in PEERS if peer == "numpy" or peer in options.peers]
    settings = Settings(options.scale, options.peer_cache)
    print(
        f"# Benchmarks\n\n{report.machine(peers)}\n\nIn a ratio `peer / plait`, above 1 Plait wins.",
        flush=True,
    )
    for title in options.suites:
        suite = SUITES[title]
        names = [name for name in suite.CASES if any(part in name for part in options.only or [""])]
        if not names:
            continue
        if hasattr(suite, "measure"):  # it starts its own processes
            results = suite.measure(names, peers, options.time_limit)
        else:
            results = run_suite(suite, names, peers, options.time_limit, settings)
        scale = [options.scale] if hasattr(suite, "CASES_AT") else []
        for section in (
            f"## {title.capitalize()}",
            *suite.tables(names, results, *scale),
            report.failures(results),
        ):
            if section:
                print(f"\n{section}", flush=True)


if __name__ == "__main__":
    main()
