"""Time Plait against its peers, print the results as Markdown, and save them for `make performance`."""

import argparse
import sys
import time
import traceback
from functools import partial
from pathlib import Path

from . import limits, machine
from .case import SCALES, Settings
from .peers import PEERS
from .record import FOLDER, Record
from .runner import in_own_process, run_suite
from .suites import SUITES, markdown

TIME_LIMIT = 35


def parse_options(argv):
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
    parser.add_argument("--time-limit", type=float, metavar="SECONDS", help="for each program")
    parser.add_argument("--records", type=Path, default=FOLDER, metavar="DIRECTORY", help="where to save")
    parser.add_argument(
        "--scale", choices=SCALES, default="default", help="the sizes in the scientific suite"
    )
    parser.add_argument(
        "--peer-cache",
        type=Path,
        metavar="DIRECTORY",
        help="where Numba and JAX keep compiled code between runs; their first calls are then left out",
    )
    options = parser.parse_args(argv)

    for name in options.suites:
        if name not in SUITES:
            parser.error(f"unknown suite {name!r}; choose from {', '.join(SUITES)}")
    options.suites = options.suites or list(SUITES)
    for part in options.only or ():
        if not any(part in name for suite in options.suites for name in SUITES[suite].CASES):
            parser.error(f"no row of {', '.join(options.suites)} has {part!r} in its name")
    return options


def measure(suite, names, options):
    peers = [peer for peer in PEERS if peer == "numpy" or peer in options.peers]
    time_limit = options.time_limit or getattr(suite, "TIME_LIMIT", TIME_LIMIT)
    settings, began, commit = Settings(options.scale, options.peer_cache), time.monotonic(), machine.commit()
    if hasattr(suite, "measure"):  # it starts its own processes
        results = suite.measure(names, peers, time_limit)
    else:
        results = run_suite(suite, names, peers, time_limit, settings)
    if hasattr(suite, "machine_rates"):
        # OpenBLAS's idle threads would otherwise spin during the next suite.
        results[limits.MACHINE] = in_own_process(partial(suite.machine_rates, names, options.scale))
    is_whole = (len(names), len(peers), settings) == (len(suite.CASES), len(PEERS), Settings())
    return Record(machine.describe(), commit, is_whole, time.monotonic() - began, results)


def main(argv=None):
    options, failed = parse_options(argv), []
    print(f"# Benchmarks\n\n{machine.in_words(machine.describe())} {machine.load()}", flush=True)
    for title in options.suites:
        names = [name for name in SUITES[title].CASES if any(part in name for part in options.only or [""])]
        if not names:
            continue
        try:
            record = measure(SUITES[title], names, options)
            # A part must not replace a whole run.
            path = options.records / ("" if record.is_whole else "partial") / f"{title}.json"
            record.save(path)
            print(f"{title} took {record.seconds:.0f} s, and is saved in {path}", file=sys.stderr)
            print(f"\n{markdown(title, names, record.results)}", flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(title)
    if failed:
        sys.exit(f"These suites failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
