"""Runs generated programs until many in a row agree with NumPy, and prints any that does not, cut down."""

import argparse
import collections
import functools
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import emulator
import tiny
from generated import disagreement, generate, gradient_disagreement, shrink
from generated.aliases import aliasing_script
from generated.call_scripts import call_script
from generated.exports import export_disagreement
from generated.frames import framed_script
from generated.handlers import handler_script
from generated.nests import nest_disagreement
from generated.python_scripts import python_script
from generated.scripts import Verdict, judge_script, shrink_script
from generated.transforms import transform_disagreement
from generated.worker import Lost, Worker

_SECONDS_FOR_A_PROGRAM = 600  # the interpreter takes a minute on the slowest
_PROGRAMS_FOR_A_WORKER = 500

Kind = collections.namedtuple("Kind", "help write judge shrink")
_smooth = functools.partial(generate, smooth=True)
_ARRAYS = Kind("", generate, disagreement, shrink)
_KINDS = {
    "smooth": Kind("use the programs meant for checking gradients", _smooth, disagreement, shrink),
    "gradients": Kind("check both modes on the smooth programs", _smooth, gradient_disagreement, shrink),
    "tiny": Kind("plan for a tiny machine", generate, functools.partial(disagreement, jit=tiny.jit), shrink),
    "transforms": Kind("apply loop transforms at random", int, transform_disagreement, None),
    "nests": Kind("use loop nests, for the passes that change them", int, nest_disagreement, None),
    "gpu": Kind(
        "run on the emulated GPU",
        generate,
        functools.partial(disagreement, jit=emulator.jit, reorders=True),
        shrink,
    ),
    "gpu-nests": Kind(
        "use loop nests, on the emulated GPU",
        int,
        functools.partial(nest_disagreement, jit=emulator.jit),
        None,
    ),
    "export": Kind("export for the first call, and make them all", generate, export_disagreement, shrink),
    "python": Kind(
        "use objects, generators, exceptions and ints", python_script, judge_script, shrink_script
    ),
    "frames": Kind("add statements that Python must run", framed_script, judge_script, shrink_script),
    "handlers": Kind("nest `try`, `with` and loops deeply", handler_script, judge_script, shrink_script),
    "aliases": Kind("keep items of lists under other names", aliasing_script, judge_script, shrink_script),
    "calls": Kind(
        "change arguments and outside state between calls", call_script, judge_script, shrink_script
    ),
}


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    kinds = parser.add_mutually_exclusive_group()
    for name, kind in _KINDS.items():
        kinds.add_argument(f"--{name}", dest="kind", action="store_const", const=kind, help=kind.help)
    parser.add_argument("--keep-going", action="store_true", help="do not stop at the first failure")
    parser.add_argument("--no-shrinking", action="store_true", help="only name the seeds that fail")
    return parser.parse_args()


def main():
    options = _options()
    kind, seeds = options.kind or _ARRAYS, range(options.first_seed, options.first_seed + options.count)
    pending, failed, refusals, began = iter(seeds), [], collections.Counter(), time.monotonic()

    def judge(worker, program):
        try:
            verdict = worker.run(kind.judge, program)
        except Lost as loss:
            verdict = str(loss)
        return verdict if isinstance(verdict, Verdict) else Verdict(verdict)

    def report(worker, program):
        def find_fault(candidate):
            return judge(worker, candidate).fault

        # A nest is short already, and a fault that does not repeat cannot be cut down.
        if kind.shrink and not options.no_shrinking and find_fault(program):
            with running_plainly:
                shortest = kind.shrink(program, find_fault)
                print(f"{shortest}{find_fault(shortest)}\n", flush=True)

    def work(_):
        with Worker(_SECONDS_FOR_A_PROGRAM, _PROGRAMS_FOR_A_WORKER) as worker:
            for done, seed in enumerate(pending, start=1):
                if failed and not options.keep_going:
                    break
                with running_plainly:
                    program = kind.write(seed)
                verdict = judge(worker, program)
                refusals.update([verdict.refusal] if verdict.refusal else [])
                if verdict.fault:
                    failed.append(seed)
                    print(f"seed {seed}: {verdict.fault}", file=output, flush=True)
                    report(worker, program)
                if done % _PROGRAMS_FOR_A_WORKER == 0:
                    print(
                        f"reached seed {seed} after {time.monotonic() - began:.0f} s", file=output, flush=True
                    )

    # Writing and shrinking change the warning filters and `sys.stdout`, which threads share.
    running_plainly, output = threading.Lock(), sys.stdout
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as pool:
        os.environ.update(PLAIT_CACHE_DIR=cache, PLAIT_VERIFY="1")
        list(pool.map(work, range(options.jobs)))
    if refusals:
        print(f"{refusals.total()} programs had a call refused. Most often:")
        print(*(f"{count:7}  {cause}" for cause, count in refusals.most_common(10)), sep="\n")
    print(f"These seeds fail: {sorted(failed)}" if failed else f"{len(seeds)} programs in a row agree.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
