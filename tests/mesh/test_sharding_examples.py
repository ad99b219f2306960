"""The examples, and what the manual says about them."""

import importlib
import math
import os
import re
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from job_launcher import ROOT, assert_succeeds, call_on_ranks, rank_and_size

import plait
from plait.mesh.collectives import AllReduce, Exchange

MANUAL = (ROOT / "docs" / "sharding.md").read_text()
EXAMPLES = ("data_parallel_mlp", "tensor_parallel_mlp", "sharded_heat")


def bytes_handed_over(call):
    """What this rank really gives to collectives."""
    operands = []

    def recording(kind):
        communicate = kind.__call__

        def record(self, *arrays):
            operands.extend(arrays)
            return communicate(self, *arrays)

        return mock.patch.object(kind, "__call__", record)

    with recording(AllReduce), recording(Exchange):
        call()
    return sum(array.nbytes for array in operands)


def check_example(name):
    from mpi4py import MPI

    example, ranks = importlib.import_module(name), rank_and_size()[1]
    example.main()
    formula = re.search(rf"^\| `{name}` \| `(.*?)`", MANUAL, re.MULTILINE)[1]
    arguments = example.sharded_problem(ranks)
    collectives = plait.explain(example.step, *arguments).collectives
    depth = collectives[0].iterations
    documented = eval(formula, {**vars(example), "n": ranks, "d": depth, "ceil": math.ceil})
    explained = sum(item.nbytes * ranks for item in collectives if item.kind == "all-reduce")
    for halos in (item for item in collectives if item.kind == "halo exchange"):
        each_way = halos.nbytes // min(ranks - 1, 2)
        explained += 2 * (ranks - 1) * each_way * math.ceil(example.STEPS / depth)
    sent = MPI.COMM_WORLD.allreduce(bytes_handed_over(lambda: example.step(*arguments)))
    assert documented == explained == sent, (name, documented, explained, sent)
    assert not any(item.fallback for item in collectives)


def check_examples():
    for name in EXAMPLES:
        check_example(name)


@pytest.mark.parametrize("ranks", [2, 3] if "PLAIT_ALL_MESHES" in os.environ else [3])
def test_the_examples_agree_with_numpy_and_send_the_documented_bytes(ranks):
    job = call_on_ranks(ranks, check_examples)
    assert_succeeds(job)
    assert job.stdout.count("unsharded\nall-reduce") == 2 and "halo exchange" in job.stdout


def test_the_manual_has_the_model_for_512_ranks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.sharding.scaling import scaling_table

    rows = [line.split() for line in scaling_table([512]).splitlines() if "512 ranks" in line]
    assert len(rows) == 4 and rows == [x.split() for x in MANUAL.splitlines() if "512 ranks |" in x]


def test_the_manual_runs_without_a_launcher(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL))
    assert_succeeds(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True))


@pytest.mark.parametrize("rows", [1024, 700])
def test_a_block_of_any_height_is_tiled_in_time(monkeypatch, rows):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.sharding.programs import jacobi

    assert not plait.explain(jacobi, np.empty((rows, 2048)), np.empty((rows, 2048))).declined
