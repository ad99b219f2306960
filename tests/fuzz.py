"""Runs generated programs until many in a row agree with NumPy, and prints any that does not, cut down."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from generated import disagreement, generate, gradient_disagreement, shrink
from generated.nests import nest_disagreement

_SECONDS_FOR_A_PROGRAM = 600  # the interpreter takes a minute on the slowest
_PROGRAMS_FOR_A_WORKER = 250


def _serve(connection, judge):
    while True:
        connection.send(judge(connection.recv()))


class Worker:
    """Judges programs in another process, so that a crash or a hang is a verdict like any other."""

    def __init__(self, find_fault):
        self.find_fault, self.process = find_fault, None

    def judge(self, program):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, far_end = context.Pipe()
            self.process = context.Process(target=_serve, args=(far_end, self.find_fault), daemon=True)
            self.process.start()
            far_end.close()
        self.connection.send(program)
        try:
            if self.connection.poll(_SECONDS_FOR_A_PROGRAM):
                return self.connection.recv()
            verdict = "the worker: hung"
        except (EOFError, ConnectionError):
            verdict = "the worker: crashed"
        self.stop()
        return verdict

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--smooth", action="store_true", help="use the programs meant for checking gradients")
    parser.add_argument("--gradients", action="store_true", help="check both modes on the smooth programs")
    parser.add_argument(
        "--nests", action="store_true", help="use loop nests, for the passes that change them"
    )
    parser.add_argument("--keep-going", action="store_true", help="do not stop at the first failure")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.count)
    pending, failed, began = iter(seeds), [], time.monotonic()
    find_fault = (
        nest_disagreement if options.nests else gradient_disagreement if options.gradients else disagreement
    )

    def work(_):
        worker = Worker(find_fault)
        for done, seed in enumerate(pending, start=1):
            if failed and not options.keep_going:
                break
            with writing:
                program = seed if options.nests else generate(seed, options.smooth or options.gradients)
            if verdict := worker.judge(program):
                failed.append(seed)
                print(f"seed {seed}: {verdict}", flush=True)
                # A nest is short already, and a fault that does not repeat cannot be cut down.
                if not options.nests and worker.judge(program):
                    shortest = shrink(program, worker.judge)
                    print(f"{shortest}{worker.judge(shortest)}\n", flush=True)
            if done % _PROGRAMS_FOR_A_WORKER == 0:
                worker.stop()
                print(f"reached seed {seed} after {time.monotonic() - began:.0f} s", flush=True)
        worker.stop()

    writing = multiprocessing.Lock()  # the writer changes the warning filters, which threads share
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as pool:
        os.environ.update(PLAIT_CACHE_DIR=cache, PLAIT_VERIFY="1")
        list(pool.map(work, range(options.jobs)))
    print(f"These seeds fail: {sorted(failed)}" if failed else f"{len(seeds)} programs in a row agree.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
