"""Runs a suite's peers one at a time, each in its own process: idle thread pools spin and slow each other."""

import contextlib
import multiprocessing
import sys
import tempfile
from functools import partial
from pathlib import Path

from .case import START_UP, Measurement
from .worker import serve, serve_afresh, serve_call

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


def run_each_afresh(measure, names_by_run, time_limit, together=()):
    """As `run_suite`, with a new process and an empty disk cache for each `measure(peer, name)`.

    The rows in `together` time no first call, so they share a process.
    """
    results = {}
    for run, names in names_by_run.items():
        print(f"measuring {run}", end=" ", file=sys.stderr, flush=True)
        results[run] = measured = {}
        while remaining := [name for name in names if name not in measured]:
            batch = [x for x in remaining if x in together] if remaining[0] in together else remaining[:1]
            with (
                tempfile.TemporaryDirectory(prefix="plait-benchmarks-") as scratch,
                _started(serve_afresh, measure, run.peer, batch, scratch) as receive,
            ):
                for name in batch:
                    measured[name], answered = receive(START_UP_LIMIT_SECONDS + time_limit)
                    _show_progress(measured[name])
                    if not answered:
                        break
        print(file=sys.stderr)
    return results


def in_own_process(measure):
    """The `{name: Measurement}` that `measure()` returns, or the reason that there is none."""
    with _started(serve_call, measure) as receive:
        found, _ = receive(START_UP_LIMIT_SECONDS)
    return {START_UP: found} if isinstance(found, Measurement) else found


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
        process.kill()
        return Measurement(failure=f"took more than {time_limit:g} s"), False
    try:
        return receiver.recv(), True
    except EOFError:
        process.join(timeout=5)
        return Measurement(failure=f"the process died with exit code {process.exitcode}"), False
