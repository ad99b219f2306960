"""Runs a suite's peers one at a time, each in its own process: idle thread pools spin and slow each other."""

import multiprocessing
import sys
import tempfile
from pathlib import Path

from .case import START_UP, Measurement
from .worker import serve

START_UP_LIMIT_SECONDS = 120


def run_suite(suite, names, peers, time_limit, settings):
    """Return `{run: {name: Measurement}}`."""
    results = {}
    with tempfile.TemporaryDirectory(prefix="plait-benchmarks-") as scratch:
        for run in suite.RUNS:
            if run.peer not in peers:
                continue
            wanted = [name for name in names if run.peer == "plait" or not suite.CASES[name].memory_only]
            if hasattr(suite, "applies"):
                wanted = [name for name in wanted if suite.applies(run, name)]
            if run.mode == "warm":
                wanted = [name for name in wanted if not results[run._replace(mode="value")][name].failure]
            print(f"measuring {run}", end=" ", file=sys.stderr, flush=True)
            results[run] = measured = {}
            # A crash or a time-out costs one program; a new process takes over the rest.
            while remaining := [name for name in wanted if name not in measured]:
                for name, measurement in _one_process(
                    suite, run, remaining, Path(scratch), time_limit, settings
                ):
                    measured.setdefault(name, measurement)
                    print("x" if measurement.failure else ".", end="", file=sys.stderr, flush=True)
            print(file=sys.stderr)
    return results


def _one_process(suite, run, names, scratch, time_limit, settings):
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=serve, args=(sender, suite.__name__, run, names, scratch, settings))
    process.start()
    sender.close()
    try:
        start_up, _ = _receive(receiver, process, START_UP_LIMIT_SECONDS)
        yield START_UP, start_up
        if start_up.failure:
            yield from ((name, start_up) for name in names)
            return
        for name in names:
            measurement, answered = _receive(receiver, process, time_limit)
            yield name, measurement
            if not answered:
                return
        process.join(timeout=5)
    finally:
        process.kill()
        process.join()
        receiver.close()


def _receive(receiver, process, time_limit):
    """The next measurement, and whether it came from the process itself."""
    if not receiver.poll(time_limit):
        return Measurement(failure=f"took more than {time_limit:g} s"), False
    try:
        return receiver.recv(), True
    except EOFError:
        process.join(timeout=5)
        return Measurement(failure=f"the process died with exit code {process.exitcode}"), False
