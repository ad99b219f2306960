"""Calls all that is public in NumPy and SciPy under `jit` and `grad`: each call must be right or refused."""

import argparse
import collections
import contextlib
import functools
import json
import os
import pathlib
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from generated.worker import Lost, Worker
from swept import calls, catalogue, declarations, judge, sandbox

_SECONDS_FOR_A_JOB = 60
_JOBS_FOR_A_WORKER = 3000
_MODES = {"jit": judge.under_jit, "grad": judge.under_grad, "purity": declarations.as_declared}
_NO_FAULT = (judge.RIGHT, judge.REFUSED, judge.UNCHECKED)


@contextlib.contextmanager
def confined_worker():
    with (
        tempfile.TemporaryDirectory() as folder,
        Worker(_SECONDS_FOR_A_JOB, _JOBS_FOR_A_WORKER, functools.partial(sandbox.enter, folder)) as worker,
    ):
        yield worker


def _is_survived(call, worker):
    """Whether the library by itself can make the call without crashing."""
    try:
        worker.run(judge.repeat_plainly, call)
    except Lost:
        return False
    return True


def verdicts_on(entry, worker, modes):
    """A mode, a call and a verdict for each check; none if no arguments were found."""
    try:
        found = worker.run(calls.calls_of, entry)
    except Lost as loss:  # the library's own doing, on arguments that it does not expect
        print(f"Skipping {entry}: in plain Python, {loss}", file=sys.stderr)
        return []
    verdicts = []
    for call in found:
        for mode in modes:
            try:
                verdicts.append((mode, call, worker.run(_MODES[mode], call)))
            except Lost as loss:
                verdicts.append((mode, call, str(loss) if _is_survived(call, worker) else judge.UNCHECKED))
    return verdicts


def faults_among(verdicts):
    return [f"{mode} of {call}: {verdict}" for mode, call, verdict in verdicts if verdict not in _NO_FAULT]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", help="only names that start so, such as scipy.linalg.")
    parser.add_argument("--modes", nargs="+", choices=_MODES, default=list(_MODES))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--log", type=pathlib.Path, help="keep verdicts here, and skip the names that it shows to be sound"
    )
    options = parser.parse_args()
    entries, log = catalogue.entries(options.prefixes), options.log or pathlib.Path(os.devnull)
    done = dict(map(json.loads, log.read_text().splitlines())) if log.exists() else {}
    pending = iter([entry for entry in entries if entry not in done or faults_among(done[entry])])

    def work(_):
        with confined_worker() as worker:
            for entry in pending:
                done[entry] = verdicts_on(entry, worker, options.modes)
                print(json.dumps([entry, done[entry]]) + "\n", end="", file=file, flush=True)
                print("".join(f"{x[:400]}\n" for x in faults_among(done[entry])), end="", flush=True)

    with (
        tempfile.TemporaryDirectory() as cache,
        log.open("a") as file,
        ThreadPoolExecutor(options.jobs) as pool,
    ):
        os.environ.update(PLAIT_CACHE_DIR=cache, PLAIT_VERIFY="1", OPENBLAS_NUM_THREADS="1")
        list(pool.map(work, range(options.jobs)))
    verdicts = [verdict for entry in entries for verdict in done[entry]]
    print(f"Found arguments for {sum(bool(done[entry]) for entry in entries)} of {len(entries)} names.")
    for mode in options.modes:
        counts = collections.Counter(
            x if x in _NO_FAULT else "wrong" for way, _, x in verdicts if way == mode
        )
        print(f"{mode}: {', '.join(f'{counts[x]} {x}' for x in (*_NO_FAULT, 'wrong'))}")
    return bool(faults_among(verdicts))


if __name__ == "__main__":
    sys.exit(main())
