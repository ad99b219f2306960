"""Runs a suite's peers one at a time, each in its own process: idle thread pools spin and slow each other."""

import contextlib
import multiprocessing
import sys
import tempfile
from functools import partial
from pathlib import Path

from .case import START_UP, Measurement
from .worker import serve, serve_one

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
                    _show_progress(measurement)
            print(file=sys.stderr)
    return results


def run_each_afresh(measure, names_by_run, time_limit):
    """As `run_suite`, with a new process and an empty disk cache for each `measure(peer, name)`."""
    results = {}
    for run, names in names_by_run.items():
        print(f"measuring {run}", end=" ", file=sys.stderr, flush=True)
        results[run] = measured = {}
        for name in names:
            with (
                tempfile.TemporaryDirectory(prefix="plait-benchmarks-") as scratch,
                _started(serve_one, measure, run.peer, name, scratch) as receive,
            ):
                measured[name], _ = receive(START_UP_LIMIT_SECONDS + time_limit)
            _show_progress(measured[name])
        print(file=sys.stderr)
    return results


def _show_progress(measurement):
    print("x" if measurement.failure else ".", end="", file=sys.stderr, flush=True)


def _one_process(suite, run, names, scratch, time_limit, settings):
    with _started(serve, suite.__name__, run, names, scratch, settings) as receive:
        start_up, _ = receive(START_UP_LIMIT_SECONDS)
        yield START_UP, start_up
        if start_up.failure:
            yield from ((name, start_up) for name in names)
            return
        for name in names:
            measurement, answered = receive(time_limit)
            yield name, measurement
            if not answered:
                return


@contextlib.contextmanager
def _started(target, *arguments):
    """Run `target(connection, *arguments)` in a new process, and give a function that awaits a message."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=target, args=(sender, *arguments))
    process.start()
    sender.close()
    try:
        yield partial(_receive, receiver, process)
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
